"""Convert case ids and grade names to text, and match them between two sources."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from ensunc.errors import InputError, format_list
from ensunc.hints import ArrayLike

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?")


def as_text(labels: ArrayLike) -> np.ndarray:
    """Convert labels to an object array of str, so that an integer id matches its text."""
    values = np.asarray(labels)
    if values.dtype.kind == "O" and pd.api.types.infer_dtype(values, skipna=False) == "string":
        return values
    text = np.empty(len(values), dtype=object)
    text[:] = [cell_text(value) for value in values.tolist()]
    return text


def cell_text(value: object) -> str:
    """Convert a table's cell to text. A missing value gives "", and 2.0 gives "2"."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if value is None or value is pd.NA or value != value:  # The last is true of NaN and NaT.
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def number(text: str) -> float | None:
    """Parse a number with a decimal point or comma. Return None for any other text."""
    text = normalise_text(text).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def normalise_text(text: str) -> str:
    """Remove differences of letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def grade_key(label: object) -> str:
    """Return a key that is the same for `2`, `2.0` and ` 2 `, and for `Mild` and `mild`."""
    text = normalise_text(cell_text(label))
    value = number(text)
    if value is None:
        return text.rstrip(".") or text
    return f"{value + 0.0:.15g}"  # Adding zero turns -0.0 into 0.0.


def require_unique(labels: ArrayLike, what: str) -> None:
    index = pd.Index(labels)
    if not index.is_unique:
        repeated = index[index.duplicated()].unique()
        raise InputError(f"{what} repeat: {format_list(repeated)}. Give each its own name.")


def as_ids(labels: ArrayLike) -> np.ndarray:
    """Convert case ids to text, and check that they are unique and not blank."""
    ids = as_text(labels)
    blank = np.flatnonzero(ids == "")
    if len(blank):
        raise InputError(f"The case ids at positions {format_list(blank)} are blank. Fill them in.")
    require_unique(ids, "The case ids")
    return ids


def positions(wanted: ArrayLike, available: ArrayLike) -> np.ndarray:
    """Return the first position of each wanted label among the available ones, or -1."""
    known = pd.Index(as_text(available), dtype=object)
    labels = pd.Index(as_text(wanted), dtype=object)
    if known.is_unique:
        return known.get_indexer(labels)
    first = np.flatnonzero(~known.duplicated())
    among_first = known[first].get_indexer(labels)
    return np.where(among_first < 0, -1, first[among_first])


def positions_as_saved(wanted: np.ndarray, available: np.ndarray) -> np.ndarray:
    """Like `positions`, but an id also matches as a spreadsheet saves it, such as 7 for 007."""
    rows = positions(wanted, available)
    if (rows < 0).any():
        keys = pd.Series([grade_key(label) for label in available], dtype=object)
        unambiguous = keys.mask(keys.duplicated(keep=False), "")
        rows[rows < 0] = positions([grade_key(label) for label in wanted[rows < 0]], unambiguous)
    return rows


def locate(wanted: ArrayLike, available: ArrayLike, source: str) -> np.ndarray:
    """Return the position in `available` of each wanted case id. All must be there."""
    ids = as_text(wanted)
    known = as_text(available)
    if np.array_equal(ids, known):
        return np.arange(len(ids))
    require_unique(known, f"Case ids in {source}")
    rows = positions(ids, known)
    missing = ids[rows < 0]
    if len(missing):
        raise InputError(
            f"{len(missing):,} of {len(ids):,} cases are missing from {source}: "
            f"{format_list(missing)}. Its ids look like {format_list(known[:3])}. Correct the "
            "ids, or select the same cases in both."
        )
    return rows


def locate_grades(
    wanted: Collection[object],
    available: Collection[object],
    source: str,
    advice: str = "Use the same names in both, or list the whole scale with `classes`.",
) -> np.ndarray:
    """Return the position in `available` of each wanted grade. All must be there."""
    position_of = {grade_key(label): position for position, label in enumerate(available)}
    if missing := [label for label in wanted if grade_key(label) not in position_of]:
        raise InputError(
            f"Grade {format_list(missing)} is not in {source}: {format_list(available, 12)}. "
            f"{advice}"
        )
    return np.array([position_of[grade_key(label)] for label in wanted], dtype=int)
