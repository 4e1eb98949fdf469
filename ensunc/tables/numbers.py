"""Columns of numbers, as people in different countries write them."""

import re

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text, number
from ensunc.errors import InputError
from ensunc.tables.cells import NO_VALUE
from ensunc.tables.columns import source

_GROUPED = {
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_SPACED = re.compile(r"(?<=\d)[ \xa0\u202f'’](?=\d{3}(\D|$))")


def decimal_mark(frame: pd.DataFrame) -> str | None:
    """The table's decimal mark, judged by numbers that can be read only one way."""
    seen = set()
    for text in pd.unique(frame.head(2000).to_numpy().ravel()[:200_000]):
        for mark, other in (".,", ",."):
            if mark in text and (
                _GROUPED[other].fullmatch(text)
                or (number(text) is not None and not _GROUPED[mark].fullmatch(text))
            ):
                seen.add(mark)
    return seen.pop() if len(seen) == 1 else None


def _value(text: str, mark: str | None) -> float | None:
    if normalise_text(text) in NO_VALUE:
        return np.nan
    text = _SPACED.sub("", normalise_text(text))
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    if text.endswith("%"):
        value = _value(text[:-1], mark)
        return None if value is None else value / 100
    grouping = "." if mark == "," else ","
    if _GROUPED[grouping].fullmatch(text):
        text = text.replace(grouping, "")
    return number(text)


def numbers(frame: pd.DataFrame, name: str, mark: str | None) -> np.ndarray | None:
    """A column's values, NaN where blank; None for a column of words. A mix is an error."""
    cells = frame[name].to_numpy(dtype=object)
    if mark != "," and "_" not in "".join(cells):
        try:
            values = cells.astype(float)
            if not np.isinf(values).any():
                return values
        except ValueError:
            pass
    codes, distinct = pd.factorize(cells)
    parsed = [_value(text, mark) for text in distinct]
    word = np.array([value is None or np.isinf(value) for value in parsed])[codes]
    values = np.array([np.nan if value is None else value for value in parsed])[codes]
    if word.sum() >= np.isfinite(values).sum() and word.any():
        return None
    if word.any():
        raise InputError(
            f'{source(frame)}, row {frame.index[word.argmax()]}: "{cells[word.argmax()]}" in '
            f"the numeric column {name} is not a finite number. Correct the cell or leave it blank."
        )
    if mark is None and (unclear := [t for t in distinct if _GROUPED[","].fullmatch(t)]):
        raise InputError(
            f'{source(frame)}, column {name}: the comma in "{unclear[0]}" could mark decimals '
            "or thousands. Save the table with decimal points and no thousands separators."
        )
    return values
