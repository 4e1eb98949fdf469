"""Parse columns of numbers, with the decimal and thousands marks of different countries."""

import re

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text, number
from ensunc.errors import InputError
from ensunc.tables.cells import NO_VALUE
from ensunc.tables.columns import describe_row, source

_GROUPED = {
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_SPACED = re.compile(r"(?<=\d)[ \xa0\u202f'’](?=\d{3}(\D|$))")


def decimal_mark(frame: pd.DataFrame) -> str | None:
    """Detect the table's decimal mark from the numbers that can be read in only one way."""
    seen = set()
    for text in pd.unique(frame.head(2000).to_numpy().ravel()[:200_000]):
        for mark, other in (".,", ",."):
            if mark not in text:
                continue
            could_group_thousands = _GROUPED[mark].fullmatch(text)
            if _GROUPED[other].fullmatch(text) or (
                number(text) is not None and not could_group_thousands
            ):
                seen.add(mark)
    return seen.pop() if len(seen) == 1 else None


def is_ambiguous(text: str) -> bool:
    """Whether its comma could mark either decimals or thousands."""
    return bool(_GROUPED[","].fullmatch(text))


def parse_number(text: str, mark: str | None) -> float | None:
    """Return NaN for a blank, and None for text. `mark` is the decimal mark, if it is known."""
    if normalise_text(text) in NO_VALUE:
        return np.nan
    text = _SPACED.sub("", normalise_text(text))
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    if text.endswith("%"):
        value = parse_number(text[:-1], mark)
        return None if value is None else value / 100
    grouping = "." if mark == "," else ","
    if _GROUPED[grouping].fullmatch(text):
        text = text.replace(grouping, "")
    return number(text)


def numbers(frame: pd.DataFrame, name: str, mark: str | None) -> np.ndarray | None:
    """Parse a column, with NaN for blanks, or return None if it is mostly text.

    A mostly numeric column with some text in it is an error.
    """
    cells = frame[name].to_numpy(dtype=object)
    if mark != "," and "_" not in "".join(cells):
        try:
            values = cells.astype(float)
            if not np.isinf(values).any():
                return values
        except ValueError:
            pass
    codes, distinct = pd.factorize(cells)
    parsed = [parse_number(text, mark) for text in distinct]
    is_text = np.array([value is None or np.isinf(value) for value in parsed])[codes]
    values = np.array([np.nan if value is None else value for value in parsed])[codes]
    if is_text.sum() >= np.isfinite(values).sum() and is_text.any():
        return None
    if is_text.any():
        row = int(is_text.argmax())
        raise InputError(
            f'{describe_row(frame, row)}: "{cells[row]}" in the numeric column {name} is not a '
            "finite number. Correct the cell or leave it blank."
        )
    unclear = list(filter(is_ambiguous, distinct))
    if mark is None and unclear:
        raise InputError(
            f'{source(frame)}, column {name}: the comma in "{unclear[0]}" could mark decimals '
            "or thousands. Save the table with decimal points and no thousands separators."
        )
    return values
