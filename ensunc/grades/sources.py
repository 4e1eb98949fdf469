"""One table of grades from one file, or from a file per rater."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text, require_unique
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.exports import Export, as_export
from ensunc.grades.ids import with_row_ids
from ensunc.grades.roles import Asked
from ensunc.storage.files import as_list, existing, paths_in
from ensunc.tables.columns import source, usual_case, usual_column
from ensunc.tables.formats import FORMATS, is_table, stem
from ensunc.tables.read import Table, read_tables

Tables: TypeAlias = Table | Sequence[Table]


def _files(tables: Tables) -> list[Table]:
    files: list[Table] = []
    for table in as_list(tables):
        if not isinstance(table, pd.DataFrame) and not paths_in(table):
            raise InputError(f"Grades are a {type(table).__name__}. Give a path or a DataFrame.")
        if isinstance(table, pd.DataFrame) or not existing(table).is_dir():
            files.append(table)
            continue
        top, below = (
            [path for path in sorted(existing(table).glob(pattern)) if is_table(path, or_text=True)]
            for pattern in ("*", "[!._]*/*")
        )
        inside = top or below
        # Beside other tables, a JSON file is their description.
        files += [path for path in inside if path.suffix != ".json"] or inside
    if not files:
        raise InputError(f"There is no {FORMATS} file in {tables}. Check the path.")
    return files


def gather_tables(tables: Tables, header: bool | None, sheet: str | None, asked: Asked) -> Export:
    read = [(file, frame) for file in _files(tables) for frame in read_tables(file, header, sheet)]
    exports = [as_export(frame) for _, frame in read]
    first, frames = exports[0], [each.frame for each in exports]
    if len(frames) == 1:
        return first
    stems = _stems(read)
    if asked.case is None and first.case is None and all(map(_lacks_ids, frames)):
        frames = _by_row(frames)
    joined = _stacked(frames, all_columns=first.case is not None)
    file = np.repeat(np.array(stems, dtype=object), [len(frame) for frame in frames])
    if first.local_raters and first.rater and _are_other_people(joined, first, file):
        require_unique(stems, "The file names, which name the raters,")
        joined[first.rater] = _by_file(joined[first.rater], file)
    elif (asked.rater or first.rater or usual_column(joined, "rater")) is None:
        require_unique(stems, "The file names, which name the raters,")
        joined["rater"] = file
    return replace(first, frame=joined)


def _stems(read: list[tuple[Table, pd.DataFrame]]) -> list[str]:
    """The files' names or, if those are all one, their folders'."""
    stems, folders = [], []
    for number, (file, frame) in enumerate(read, 1):
        if isinstance(file, pd.DataFrame):
            stems.append(str(number))
        else:
            stems.append(stem(source(frame)))
            folders.append((Path(file).absolute().parent / source(frame)).parent.name)
    return folders if len(set(stems)) == 1 else stems


def _lacks_ids(frame: pd.DataFrame) -> bool:
    usual = {usual_column(frame, "grade"), usual_column(frame, "rater")}
    return not usual_case(frame) and (frame.shape[1] == 1 or set(frame.columns) <= usual)


def _by_row(frames: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Files without ids hold the same cases in the same rows."""
    filled = [frame.index[-1] - frame.attrs["first_row"] + 1 for frame in frames]
    every = [frame.attrs["last_row"] - frame.attrs["first_row"] + 1 for frame in frames]
    if len(set(filled)) > 1 and max(filled) > min(every):
        raise InputError(
            "The files have no case ids, so they are joined by row, but they have "
            f"{format_list(filled)} rows. Give each the same cases, or a column of ids."
        )
    return [
        with_row_ids(frame.set_axis(["grade"], axis=1) if frame.shape[1] == 1 else frame)
        for frame in frames
    ]


def _stacked(frames: list[pd.DataFrame], all_columns: bool) -> pd.DataFrame:
    """With `all_columns`, a file may lack some: a tool leaves out an unanswered question."""
    names = {normalise_text(name): name for frame in reversed(frames) for name in frame.columns}
    attrs = frames[0].attrs | {"source": f"the {len(frames)} files"}
    expected = set(map(normalise_text, frames[0].columns))
    for frame in () if all_columns else frames:
        if set(map(normalise_text, frame.columns)) != expected:
            raise InputError(
                f"{source(frame)} has the columns {format_list(frame.columns)}, but "
                f"{source(frames[0])} has {format_list(frames[0].columns)}. Give every file the same, "
                "and --no-header if they have no header."
            )
    joined = pd.concat(
        frame.set_axis([f"{row} of {source(frame)}" for row in frame.index]).rename(
            columns=lambda name: names[normalise_text(name)]
        )
        for frame in frames
    )
    joined = joined.fillna("") if all_columns else joined
    joined.attrs = attrs
    return joined


def _are_other_people(joined: pd.DataFrame, export: Export, file: np.ndarray) -> bool:
    """Whether one number reads a case in several files, or is the only one in them all."""
    read = joined.assign(file_name=file)[joined[export.rater].str.isdigit()]
    if read["file_name"].nunique() < 2:
        return False
    if read.groupby([export.case, export.rater])["file_name"].nunique().max() > 1:
        return True
    if alike := read[export.rater].nunique() == 1:
        warn(
            f"Every file says {export.rater} {read[export.rater].iloc[0]}, and each is taken for "
            "another rater. If they are one person's, join them into one file."
        )
    return alike


def _by_file(raters: pd.Series, file: np.ndarray) -> np.ndarray:
    """The file's name, and after it the rater's number if the file has several."""
    several = raters.mask(raters == "").groupby(file).transform("nunique") > 1
    return np.where(several, file + " " + raters.to_numpy(dtype=object), file)


class Places:
    """Row positions as words for a message, made only when one is asked for."""

    def __init__(self, frame: pd.DataFrame, rows: np.ndarray | None = None) -> None:
        self.frame, self.rows = frame, rows

    def __getitem__(self, cell: int) -> str:
        row = cell if self.rows is None else self.rows[cell]
        return f"{source(self.frame)}, row {self.frame.index[row]}"
