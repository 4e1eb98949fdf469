"""Write CSV files in which no cell is run as a formula when a spreadsheet opens them."""

import re

import pandas as pd

from ensunc.hints import PathLike
from ensunc.storage.writing import atomic_write

_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?(e-\d+)?$)[=+\-@\t\r]")


def escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def guarded(frame: pd.DataFrame) -> pd.DataFrame:
    def escape(column: pd.Series) -> pd.Series:
        return column if pd.api.types.is_numeric_dtype(column) else column.map(escape_formula)

    return frame.apply(escape).rename(columns=escape_formula)


def write_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table as CSV, so that a spreadsheet runs none of its cells as a formula.

    Text that starts like a formula gets a leading apostrophe, which ensunc removes when it reads
    the file. The index is not written.

    Parameters
    ----------
    frame : pandas.DataFrame
        The table, such as the list from `refer`.
    path : str or path-like
        The file to write. An existing file is replaced only once the new one is complete.

    Examples
    --------
    >>> write_csv(pd.DataFrame({"case": ["=1+1"]}), "list.csv")
    >>> pd.read_csv("list.csv").case[0]
    "'=1+1"
    """
    with atomic_write(path) as temporary:
        guarded(frame).to_csv(temporary, index=False)
