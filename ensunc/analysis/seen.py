"""Find the cases, and the groups of cases, that an ensemble saw in training."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text, positions
from ensunc.data.marks import (
    SEEN_GROUP,
    PerCase,
    flagged,
    has,
    hash_groups,
    in_hashed_groups,
    seen_cases,
    seen_group_hashes,
)


class Marks(NamedTuple):
    """Whether each case, and its group, was seen. `group` is None if that is unknown."""

    case: np.ndarray
    group: np.ndarray | None


def marks_of(source: PerCase, grades: xr.Dataset | None, obey_split: bool = False) -> Marks:
    """The `grades` can supply each case's group and, with `obey_split`, the training groups."""
    case = seen_cases(source)
    group = flagged(source, SEEN_GROUP) if has(source, SEEN_GROUP) else None
    groups = _groups_of(source, grades)
    if groups is None:
        return Marks(case, group)
    hashes = seen_group_hashes(source) | hash_groups(groups[case])
    if obey_split and grades is not None and "group" in grades:
        hashes |= hash_groups(as_text(grades.group.values)[seen_cases(grades)])
    if hashes:
        group = flagged(source, SEEN_GROUP) | in_hashed_groups(groups, hashes)
    return Marks(case, group)


def _groups_of(source: PerCase, grades: xr.Dataset | None) -> np.ndarray | None:
    """Each case's group, blank where it is unknown."""
    recorded = as_text(source["group"].values) if has(source, "group") else None
    if grades is None or "group" not in grades:
        return recorded
    graded = as_text(grades.group.values)
    if "case" in source.coords and "case" in grades.coords:
        rows = positions(source["case"].values, grades.case.values)
        return np.where(rows >= 0, graded[rows], "" if recorded is None else recorded)
    return graded if len(graded) == source.sizes["case"] else recorded
