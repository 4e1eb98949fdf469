"""Matching case ids and grade names between two sources."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from ensunc.errors import InputError, format_list
from ensunc.hints import ArrayLike

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?")


def as_text(labels: ArrayLike) -> np.ndarray:
    """Labels as an object array of str, so that an integer id matches its text."""
    values = np.asarray(labels)
    if values.dtype.kind == "O" and pd.api.types.infer_dtype(values, skipna=False) == "string":
        return values
    text = np.empty(len(values), dtype=object)
    text[:] = [cell_text(value) for value in values.tolist()]
    return text


def cell_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def number(text: str) -> float | None:
    """The value of a cell that holds a number, with a decimal point or comma."""
    text = normalise_text(text).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def normalise_text(text: str) -> str:
    """Text without the differences that typing makes: letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def grade_key(label: object) -> str:
    """The same key for `2`, `2.0` and ` 2 `, and for `Mild` and `mild`."""
    text = cell_text(label)
    text = normalise_text(text)
    value = number(text)
    return (text.rstrip(".") or text) if value is None else f"{value + 0.0:.15g}"


def require_unique(labels: ArrayLike, what: str) -> None:
    index = pd.Index(labels)
    if not index.is_unique:
        repeated = index[index.duplicated()].unique()
        raise InputError(f"{what} repeat: {format_list(repeated)}. Give each its own name.")


def as_ids(labels: ArrayLike) -> np.ndarray:
    """Case ids as text, after checking that each case has its own."""
    ids = as_text(labels)
    if len(blank := np.flatnonzero(ids == "")):
        raise InputError(f"The case ids at positions {format_list(blank)} are blank. Fill them in.")
    require_unique(ids, "The case ids")
    return ids


def positions(wanted: ArrayLike, available: ArrayLike) -> np.ndarray:
    """Where each wanted label is first among the available ones, or -1."""
    known, labels = (pd.Index(as_text(each), dtype=object) for each in (available, wanted))
    if known.is_unique:
        return known.get_indexer(labels)
    first = np.flatnonzero(~known.duplicated())
    return np.append(first, -1)[known[first].get_indexer(labels)]


def locate(wanted: ArrayLike, available: ArrayLike, source: str) -> np.ndarray:
    """The position in `available` of each wanted case id."""
    ids, known = as_text(wanted), as_text(available)
    if np.array_equal(ids, known):
        return np.arange(len(ids))
    require_unique(known, f"Case ids in {source}")
    places = positions(ids, known)
    if (places < 0).any():
        raise InputError(
            f"{(places < 0).sum():,} of {len(ids):,} cases are missing from {source}: "
            f"{format_list(ids[places < 0])}. Its ids look like {format_list(known[:3])}. Correct the "
            "ids, or select the same cases in both."
        )
    return places


def locate_grades(
    wanted: Collection[object], available: Collection[object], source: str
) -> np.ndarray:
    """The position in `available` of each wanted grade."""
    places = {grade_key(label): place for place, label in enumerate(available)}
    if missing := [label for label in wanted if grade_key(label) not in places]:
        raise InputError(
            f"Grade {format_list(missing)} is not in {source}: {format_list(available, 12)}. Use the "
            "same names in both, or list the whole scale with --classes."
        )
    return np.array([places[grade_key(label)] for label in wanted], dtype=int)
