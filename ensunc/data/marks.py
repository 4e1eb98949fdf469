"""Record which cases and groups an ensemble was fitted on, so that evaluation can exclude them.

A case or group is "seen" if it was used in training or validation. The variables and attributes
that record this are called marks.

Predictions have the variable `split`, and `seen_group` if their inputs named groups. Predictions
and the results computed from them also have the coordinate `seen_case`, which survives arithmetic
and cannot clash with the grades' `split`. The attribute `seen_groups` holds hashes of the training
groups, so that a case can still be checked if its group only becomes known later.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import TypeVar, cast

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text, normalise_text

SEEN_CASE = "seen_case"
SEEN_GROUP = "seen_group"
SEEN_GROUPS = "seen_groups"
# This variable of predictions says whether a feature lies far outside its values in training.
OUT_OF_RANGE = "out_of_range"
HASH_DIGITS = 16
PerCase = xr.Dataset | xr.DataArray
_Result = TypeVar("_Result", bound=PerCase)


def hash_name(name: str) -> str:
    # pandas writes 12 as 12.0 once its column has a blank.
    text = re.sub(r"^(\d+)\.0$", r"\1", normalise_text(name))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:HASH_DIGITS]


def hash_groups(groups: Iterable[str]) -> frozenset[str]:
    return frozenset(hash_name(group) for group in set(groups) if group)


def in_hashed_groups(groups: np.ndarray, hashes: frozenset[str]) -> np.ndarray:
    """Return a mask of the groups whose hash is one of `hashes`."""
    known = {group for group in set(groups) if group and hash_name(group) in hashes}
    return np.fromiter((group in known for group in groups), bool, len(groups))


def has(source: PerCase, name: str) -> bool:
    return name in (source.variables if isinstance(source, xr.Dataset) else source.coords)


def _values_per_case(source: PerCase, name: str) -> np.ndarray:
    return np.broadcast_to(source[name].values, source.sizes["case"])


def marked(source: PerCase, *splits: str) -> np.ndarray:
    """Return a mask of the cases that are in one of these splits."""
    if not has(source, "split"):
        return np.zeros(source.sizes["case"], dtype=bool)
    return np.isin(as_text(_values_per_case(source, "split")), splits)


def flagged(source: PerCase, name: str) -> np.ndarray:
    """Return a boolean variable's values. It counts as false where it is absent or NaN."""
    if not has(source, name):
        return np.zeros(source.sizes["case"], dtype=bool)
    return _values_per_case(source, name) == 1


def seen_cases(source: PerCase) -> np.ndarray:
    return marked(source, "train", "validation") | flagged(source, SEEN_CASE)


def seen_group_hashes(source: PerCase) -> frozenset[str]:
    return frozenset(str(source.attrs.get(SEEN_GROUPS, "")).split())


def with_seen_groups(result: _Result, hashes: frozenset[str]) -> _Result:
    """Set the hashes of the training groups, replacing any that are there.

    A dataset's float variables get them too, so that a variable taken out of it keeps them.
    """
    if not hashes and SEEN_GROUPS not in result.attrs:
        return result
    result = cast(_Result, result.copy(deep=False))
    text = " ".join(sorted(hashes))
    targets: list[PerCase] = [result]
    if isinstance(result, xr.Dataset):
        targets += [
            variable
            for variable in result.data_vars.values()
            if "case" in variable.dims and variable.dtype.kind == "f"
        ]
    for target in targets:
        target.attrs.pop(SEEN_GROUPS, None)
        if text:
            target.attrs[SEEN_GROUPS] = text
    return result


def with_marks(result: _Result, source: PerCase, even_if_none: bool = False) -> _Result:
    """Copy the marks of predictions to a per-case result that was computed from them.

    A mark that is false for every case is copied only with `even_if_none`.
    """
    marks = {}
    if has(source, "split") or has(source, SEEN_CASE):
        marks[SEEN_CASE] = seen_cases(source)
    if has(source, SEEN_GROUP):
        marks[SEEN_GROUP] = flagged(source, SEEN_GROUP)
    coords = {name: ("case", mark) for name, mark in marks.items() if even_if_none or mark.any()}
    if coords:
        result = cast(_Result, result.assign_coords(coords))
    return with_seen_groups(result, seen_group_hashes(source))


def without_marks(ds: xr.Dataset) -> xr.Dataset:
    """Remove the marks, in order to evaluate an ensemble on its validation cases on purpose."""
    unmarked = ds.drop_vars(["split", SEEN_CASE, SEEN_GROUP], errors="ignore")
    return with_seen_groups(unmarked, frozenset())


def without_empty_marks(ds: xr.Dataset) -> xr.Dataset:
    """Drop variables that mark no case. The coordinate stays, so that batches can be joined."""
    empty = [] if seen_cases(ds).any() else ["split"]
    if not flagged(ds, OUT_OF_RANGE).any():
        empty.append(OUT_OF_RANGE)
    return ds.drop_vars(empty, errors="ignore")
