"""Matching case ids and grade names between two sources."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from ensunc.errors import InputError, listing

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?")


def as_text(labels: Any) -> np.ndarray:
    """Labels as an object array of str, so that an integer id matches its text."""
    values = np.asarray(labels)
    if values.dtype.kind == "O" and pd.api.types.infer_dtype(values) == "string":
        return values
    text = np.empty(len(values), dtype=object)
    text[:] = [cell_text(value) for value in values.tolist()]
    return text


def cell_text(value: Any) -> str:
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
    text = fold(text).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def fold(text: str) -> str:
    """Text without the differences that typing makes: letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def grade_key(label: Any) -> str:
    """The same key for `2`, `2.0` and ` 2 `, and for `Mild` and `mild`."""
    text = cell_text(label)
    text = fold(text)
    value = number(text)
    return (text.rstrip(".") or text) if value is None else f"{value + 0.0:.15g}"


def require_unique(labels: Any, what: str) -> None:
    index = pd.Index(labels)
    if not index.is_unique:
        repeated = index[index.duplicated()].unique()
        raise InputError(f"{what} repeat: {listing(repeated)}. Give each its own name.")


def locate(wanted: Any, available: Any, source: str) -> np.ndarray:
    """The position in `available` of each wanted case id."""
    ids, known = as_text(wanted), as_text(available)
    if np.array_equal(ids, known):
        return np.arange(len(ids))
    require_unique(known, f"Case ids in {source}")
    found = pd.Index(known, dtype=object).get_indexer(pd.Index(ids, dtype=object))
    if (found < 0).any():
        raise InputError(
            f"{(found < 0).sum():,} of {len(ids):,} cases are missing from {source}: "
            f"{listing(ids[found < 0])}. Its ids look like {listing(known[:3])}. Correct the "
            "ids, or select the same cases in both."
        )
    return found


def locate_grades(wanted: Any, available: Any, source: str) -> np.ndarray:
    """The position in `available` of each wanted grade."""
    places = {grade_key(label): place for place, label in enumerate(available)}
    if missing := [label for label in wanted if grade_key(label) not in places]:
        raise InputError(
            f"Grade {listing(missing)} is not in {source}: {listing(available, 12)}. Use the "
            "same names in both, or list the whole scale with --classes."
        )
    return np.array([places[grade_key(label)] for label in wanted], dtype=int)
