"""CSV files in which users' text stays text when a spreadsheet opens them."""

import re

import pandas as pd

from ensunc.hints import PathLike
from ensunc.storage.writing import atomic_write

_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?(e-\d+)?$)[=+\-@\t\r]")


def guard(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def guarded(frame: pd.DataFrame) -> pd.DataFrame:
    safe = frame.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else c.map(guard))
    return safe.rename(columns=guard)


def write_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table without its index, so that a spreadsheet runs none of its cells.

    Text that starts like a formula gets an apostrophe, which ensunc's readers take off again.

    Args:
        frame: The table, such as the list from `refer`.
        path: A file that is there is replaced only once the new one is whole.

    >>> write_csv(pd.DataFrame({"case": ["=1+1"]}), "list.csv")
    >>> pd.read_csv("list.csv").case[0]
    "'=1+1"
    """
    with atomic_write(path) as temporary:
        guarded(frame).to_csv(temporary, index=False)
