"""Marks that say which cases, and which groups, an ensemble was fitted on.

Predictions have `split`, and `seen_group` if their inputs named groups. They and their results have
the coordinate `seen_case`, which survives arithmetic and cannot clash with the grades' `split`.
The attribute `seen_groups` holds the hashes of the groups, for cases whose group is known later.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import TypeVar, cast

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text, normalise_text

SEEN_CASE, SEEN_GROUP, SEEN_GROUPS = "seen_case", "seen_group", "seen_groups"
# A variable of predictions: whether a feature lies far outside its values in training.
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


def among(groups: np.ndarray, hashes: frozenset[str]) -> np.ndarray:
    """Which of these groups have one of the hashes."""
    known = {group for group in set(groups) if group and hash_name(group) in hashes}
    return np.fromiter((group in known for group in groups), bool, len(groups))


def has(source: PerCase, name: str) -> bool:
    return name in (source.variables if isinstance(source, xr.Dataset) else source.coords)


def _each_case(source: PerCase, name: str) -> np.ndarray:
    return np.broadcast_to(source[name].values, source.sizes["case"])


def marked(source: PerCase, *splits: str) -> np.ndarray:
    """Which cases are marked as one of these splits."""
    if not has(source, "split"):
        return np.zeros(source.sizes["case"], dtype=bool)
    return np.isin(as_text(_each_case(source, "split")), splits)


def flagged(source: PerCase, name: str) -> np.ndarray:
    """A true-or-false variable. Where it is absent, or was filled in with NaN, it is false."""
    if not has(source, name):
        return np.zeros(source.sizes["case"], dtype=bool)
    return _each_case(source, name) == 1


def seen_cases(source: PerCase) -> np.ndarray:
    return marked(source, "train", "validation") | flagged(source, SEEN_CASE)


def seen_group_hashes(source: PerCase) -> frozenset[str]:
    return frozenset(str(source.attrs.get(SEEN_GROUPS, "")).split())


def with_seen_groups(result: _Result, hashes: frozenset[str]) -> _Result:
    """With these hashes in place of any others: on a dataset, and on what is picked out of one."""
    if not hashes and SEEN_GROUPS not in result.attrs:
        return result
    result, text = cast(_Result, result.copy(deep=False)), " ".join(sorted(hashes))
    holders: list[PerCase] = [result]
    if isinstance(result, xr.Dataset):
        holders += [
            v for v in result.data_vars.values() if "case" in v.dims and v.dtype.kind == "f"
        ]
    for holder in holders:
        holder.attrs.pop(SEEN_GROUPS, None)
        holder.attrs.update({SEEN_GROUPS: text} if text else {})
    return result


def with_marks(result: _Result, source: PerCase, even_if_none: bool = False) -> _Result:
    """A per-case result with the marks of the predictions that it came from."""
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
    """For judging an ensemble on its validation cases, on purpose."""
    unmarked = ds.drop_vars(["split", SEEN_CASE, SEEN_GROUP], errors="ignore")
    return with_seen_groups(unmarked, frozenset())


def without_empty_marks(ds: xr.Dataset) -> xr.Dataset:
    """Without variables that mark no case. The coordinate stays, so that batches can be joined."""
    empty = [] if seen_cases(ds).any() else ["split"]
    if not flagged(ds, OUT_OF_RANGE).any():
        empty.append(OUT_OF_RANGE)
    return ds.drop_vars(empty, errors="ignore")
