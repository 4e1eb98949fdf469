"""Read one table of grades, or stack the files of several raters into one table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from ensunc.data.labels import grade_key, normalise_text, require_unique
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.exports import Export, is_label_studio_json, recognise_export
from ensunc.grades.ids import add_row_ids, first_column_holds_grades
from ensunc.grades.roles import ColumnOptions
from ensunc.storage.files import as_list, existing, paths_in
from ensunc.tables.cells import each_value
from ensunc.tables.columns import Columns, find_usual_case, key, source, split_names, usual_column
from ensunc.tables.formats import FORMAT_NAMES, choose_tables, is_table, note_other_files, stem
from ensunc.tables.read import Table, read_tables, require_rows
from ensunc.tables.skipped import note_skipped

Tables: TypeAlias = Table | Sequence[Table]
_EXTENSION = re.compile(r"\.[a-zA-Z]{3,4}(\.gz)?$")


def _list_tables(tables: Tables) -> list[Table]:
    files: list[Table] = []
    for table in as_list(tables):
        if not isinstance(table, pd.DataFrame) and not paths_in(table):
            raise InputError(f"Grades are a {type(table).__name__}. Give a path or a DataFrame.")
        if isinstance(table, pd.DataFrame) or not existing(table).is_dir():
            files.append(table)
            continue
        files += _tables_in(existing(table))
    if not files:
        raise InputError(f"There is no {FORMAT_NAMES} file in {tables}. Check the path.")
    return files


def _tables_in(folder: Path) -> list[Path]:
    """List the tables in a folder or, if it has none, those in its subfolders."""
    for pattern in ("[!.]*", "[!._]*/[!.]*"):
        paths = [path for path in sorted(folder.glob(pattern)) if path.is_file()]
        names = [path.relative_to(folder).as_posix() for path in paths]
        tables = [name for name in names if is_table(name, or_text=True)] or choose_tables(names)
        # A JSON file beside other tables is taken to be their metadata.
        tables = [name for name in tables if not name.endswith(".json")] or tables
        if tables:
            note_other_files(folder.name, names, tables)
            return [folder / name for name in tables]
    return []


def _read_filled(
    tables: Tables, header: bool | None, sheet: str | None
) -> list[tuple[Table, pd.DataFrame]]:
    read = [
        (file, frame) for file in _list_tables(tables) for frame in read_tables(file, header, sheet)
    ]
    filled = [(file, frame) for file, frame in read if not frame.empty]
    if not filled:
        require_rows(read[0][1])
    if empty := [source(frame) for _, frame in read if frame.empty]:
        sentence = f"{format_list(empty)} is skipped, because it has no rows below its header."
        note_skipped(sentence, is_doubtful=True)
    frames = [frame for _, frame in filled]
    # Label Studio's storage has a file for each annotation or task, and not for each rater.
    if len(frames) > 1 and all(len(x) == 1 and is_label_studio_json(x) for x in frames):
        return [(filled[0][0], _stack(frames))]
    return filled


def read_and_stack(
    tables: Tables,
    header: bool | None,
    sheet: str | None,
    requested: ColumnOptions,
    findings: Columns,
    filtered: list[str],
) -> Export:
    """Read the tables as one. If several do not name their raters, each file is one rater.

    `filtered` are the columns by which rows are going to be chosen.
    """
    read = _read_filled(tables, header, sheet)
    exports = [recognise_export(frame, requested, findings, len(read) > 1) for _, frame in read]
    first = exports[0]
    if len(exports) == 1:
        return first
    frames = [export.frame for export in exports]
    names = _rater_names(read)
    graded = split_names(findings or [requested.grade or ""], frames[0].columns)
    if requested.case is None and first.case is None and _lack_ids(frames, graded):
        frames = _add_shared_row_ids(frames)
    if first.case is None:
        frames = _with_same_role_names(frames, requested)
        _check_files(frames, requested, filtered)
    stacked = _stack(frames)
    file = np.repeat(np.array(names, dtype=object), [len(frame) for frame in frames])
    if first.local_raters and first.rater and _reuse_rater_numbers(stacked, first, file):
        require_unique(names, "The file names, which name the raters,")
        stacked[first.rater] = _name_raters_by_file(stacked[first.rater], file)
    elif (requested.rater or first.rater or usual_column(stacked, "rater")) is None:
        require_unique(names, "The file names, which name the raters,")
        stacked["rater"] = file
    answers = list(dict.fromkeys(name for export in exports for name in export.answers))
    return replace(first, frame=stacked, answers=answers)


def _rater_names(read: list[tuple[Table, pd.DataFrame]]) -> list[str]:
    """Name each table after its file or, if all files have the same name, after its folder."""
    names = []
    folders = []
    for number, (file, frame) in enumerate(read, 1):
        if isinstance(file, pd.DataFrame):
            names.append(str(number))
        else:
            names.append(stem(source(frame)))
            folders.append((Path(file).absolute().parent / source(frame)).parent.name)
    return folders if len(set(names)) == 1 else names


def _lack_ids(frames: list[pd.DataFrame], graded: list[str]) -> bool:
    """Whether the files have no ids, since even their first column holds grades."""
    if any(map(find_usual_case, frames)):
        return False
    if all(frame.shape[1] == 1 for frame in frames):
        return True
    frame = frames[0]
    first = frame.columns[0]
    usual = {usual_column(frame, "grade"), usual_column(frame, "rater")}
    if set(frame.columns) <= usual or key(first) in map(key, graded):
        return True
    is_repeated = not frame[first].is_unique
    return frame.attrs["has_header"] and is_repeated and first_column_holds_grades(frame)


def _add_shared_row_ids(frames: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Number the rows of files without ids, which must list the same cases in the same order."""
    filled = [frame.index[-1] - frame.attrs["first_row"] + 1 for frame in frames]
    with_blanks = [frame.attrs["last_row"] - frame.attrs["first_row"] + 1 for frame in frames]
    if len(set(filled)) > 1 and max(filled) > min(with_blanks):
        raise InputError(
            "The files have no case ids, so they are joined by row, but they have "
            f"{format_list(filled)} rows. Give each the same cases, or a column of ids."
        )
    return [
        add_row_ids(frame.set_axis(["grade"], axis=1) if frame.shape[1] == 1 else frame)
        for frame in frames
    ]


def _role_column(frame: pd.DataFrame, role: str, requested: ColumnOptions) -> str | None:
    name = getattr(requested, role)
    named = [column for column in frame.columns if key(column) == key(str(name or ""))]
    return named[0] if named else usual_column(frame, role)


def _with_same_role_names(
    frames: list[pd.DataFrame], requested: ColumnOptions
) -> list[pd.DataFrame]:
    """Name every file's columns of cases, raters and grades as the fullest file does."""
    fullest = max(frames, key=lambda frame: frame.shape[1])
    for role in ("case", "rater", "grade"):
        names = [_role_column(frame, role, requested) for frame in frames]
        given = [name for name in names if name and name == getattr(requested, role)]
        shared = given[0] if given else _role_column(fullest, role, requested)
        frames = [
            frame.rename(columns={name: shared}) if shared and shared not in frame else frame
            for frame, name in zip(frames, names, strict=True)
        ]
    return frames


def _check_files(frames: list[pd.DataFrame], requested: ColumnOptions, filtered: list[str]) -> None:
    """A file may lack columns that describe the cases, but none that its readings need."""
    fullest = max(frames, key=lambda frame: frame.shape[1])
    case, rater, grade = (_role_column(fullest, x, requested) for x in ("case", "rater", "grade"))
    expected = set(map(normalise_text, fullest.columns))
    needed = expected
    if case and (grade or rater):
        needed = expected & {normalise_text(name or "") for name in (case, rater, grade, *filtered)}
    for frame in frames:
        if not needed <= set(map(normalise_text, frame.columns)) <= expected:
            raise InputError(
                f"{source(frame)} has the columns {format_list(frame.columns)}, but "
                f"{source(fullest)} has {format_list(fullest.columns)}. Give every file the "
                "same, and `header=False` if they have no header."
            )
        if grade in frame and not frame[grade].any():
            warn(f"{source(frame)} holds no grades. Check that it was filled in and saved.")
    if case:
        _warn_of_changed_ids([frame[case] for frame in frames if case in frame])


def _warn_of_changed_ids(ids_by_file: list[pd.Series]) -> None:
    """Warn of ids such as 007 and 7, unless one file has both and so means two cases."""
    ids = pd.concat(ids_by_file, keys=range(len(ids_by_file)), names=["file", "row"])
    table = ids.reset_index("file", name="id").drop_duplicates()
    table["key"] = each_value(table["id"], lambda text: grade_key(_EXTENSION.sub("", text)))
    together = table["key"][table.duplicated(["file", "key"])]
    spellings = table[~table["key"].isin(together)].drop_duplicates("id")
    changed = spellings[spellings.duplicated("key", keep=False)].sort_values("key", kind="stable")
    if len(changed):
        warn(
            f"The ids {format_list(changed['id'], 6)} count as different cases. If one file has "
            "lost their leading zeros or their extension, write them in the same way in every file."
        )


def _stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
    names = {normalise_text(name): name for frame in reversed(frames) for name in frame.columns}
    stacked = pd.concat(
        frame.set_axis([f"{row} of {source(frame)}" for row in frame.index]).rename(
            columns=lambda name: names[normalise_text(name)]
        )
        for frame in frames
    ).fillna("")
    stacked.attrs = frames[0].attrs | {"source": f"the {len(frames)} files"}
    return stacked


def _reuse_rater_numbers(stacked: pd.DataFrame, export: Export, file: np.ndarray) -> bool:
    """Whether the files seem to use the same rater numbers for different people.

    They do if one number grades the same case in several files, or is the only number in all.
    """
    numbered = stacked.assign(file_name=file)[stacked[export.rater].str.isdigit()]
    if numbered["file_name"].nunique() < 2:
        return False
    if numbered.groupby([export.case, export.rater])["file_name"].nunique().max() > 1:
        return True
    single_number = numbered[export.rater].nunique() == 1
    if single_number:
        warn(
            f"Every file says {export.rater} {numbered[export.rater].iloc[0]}, and each is taken "
            "for another rater. If they are one person's, join them into one file."
        )
    return single_number


def _name_raters_by_file(raters: pd.Series, file: np.ndarray) -> np.ndarray:
    """Name each rater after their file, adding their number if the file has several."""
    several = raters.mask(raters == "").groupby(file).transform("nunique") > 1
    return np.where(several, file + " " + raters.to_numpy(dtype=object), file)
