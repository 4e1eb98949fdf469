"""One table of grades from one file, or from a file per rater."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from ensunc.errors import InputError, listing
from ensunc.files import as_list, existing, paths_in
from ensunc.labels import normalise_text, require_unique
from ensunc.tables.columns import source, usual_column
from ensunc.tables.read import Table, read_table

Tables: TypeAlias = Table | Sequence[Table]
_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")


def _files(tables: Tables) -> list[Table]:
    files: list[Table] = []
    for table in as_list(tables):
        if not isinstance(table, pd.DataFrame) and not paths_in(table):
            raise InputError(f"Grades are a {type(table).__name__}. Give a path or a DataFrame.")
        if isinstance(table, pd.DataFrame) or not existing(table).is_dir():
            files.append(table)
        else:
            inside = sorted(existing(table).iterdir())
            files += [p for p in inside if p.suffix.lower() in _SUFFIXES and p.name[0] not in ".~"]
    if not files:
        raise InputError(f"There is no CSV, TSV or XLSX file in {tables}. Check the path.")
    return files


def gather_tables(
    tables: Tables, header: bool | None, sheet: str | None, rater: str | None
) -> pd.DataFrame:
    files = _files(tables)
    frames = [read_table(file, header, sheet) for file in files]
    if len(frames) == 1:
        return frames[0]
    names = {normalise_text(name): name for name in frames[0].columns}
    for frame in frames:
        if set(map(normalise_text, frame.columns)) != set(names):
            raise InputError(
                f"{source(frame)} has the columns {listing(frame.columns)}, but "
                f"{source(frames[0])} has {listing(names.values())}. Give every file the same, "
                "and --no-header if they have no header."
            )
        frame.columns = [names[normalise_text(name)] for name in frame.columns]
        frame.index = [f"{row} of {source(frame)}" for row in frame.index]
    joined = pd.concat(frames)
    if rater is None and usual_column(joined, "rater") is None:
        stems = [
            str(i + 1) if isinstance(f, pd.DataFrame) else Path(f).stem for i, f in enumerate(files)
        ]
        require_unique(stems, "The file names, which name the raters,")
        joined["rater"] = np.repeat(np.array(stems, dtype=object), [len(f) for f in frames])
    joined.attrs["source"] = f"the {len(files)} files"
    return joined


class Places:
    """Row positions as words for a message, made only when one is asked for."""

    def __init__(self, frame: pd.DataFrame, rows: np.ndarray | None = None) -> None:
        self.frame, self.rows = frame, rows

    def __getitem__(self, cell: int) -> str:
        row = cell if self.rows is None else self.rows[cell]
        return f"{source(self.frame)}, row {self.frame.index[row]}"
