"""Write CSV files in which no cell is run as a formula when a spreadsheet opens them."""

import re
from collections.abc import Mapping

import pandas as pd

from ensunc.data.findings import UNNAMED
from ensunc.errors import InputError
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


def join_findings(by_finding: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Stack the tables of several findings, with a first column that names the finding."""
    if UNNAMED in by_finding:
        return by_finding[UNNAMED]
    # A column that some findings lack would otherwise turn the others' whole numbers into floats.
    frames = {
        name: frame.astype(dict.fromkeys(frame.select_dtypes("integer"), "Int64"))
        for name, frame in by_finding.items()
    }
    joined = pd.concat(frames, names=["finding"]).rename(columns={"finding": "column_finding"})
    return joined.reset_index(0)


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
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"write_csv takes a DataFrame, and this is a {type(frame).__name__}. Save a dataset "
            "with ensunc.save."
        )
    with atomic_write(path) as temporary:
        guarded(frame).to_csv(temporary, index=False)
