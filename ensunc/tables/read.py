"""Read any table (grades, features or predictions) as a data frame of text, and select rows."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from ensunc.data.labels import as_text, grade_key, normalise_text
from ensunc.errors import InputError, format_argument, format_list
from ensunc.hints import Grade, PathLike
from ensunc.storage.files import existing
from ensunc.tables.cells import Cells, each_value, strip_cell
from ensunc.tables.columns import find_column, source, usual_column
from ensunc.tables.formats import read_cells
from ensunc.tables.frames import frame_to_cells
from ensunc.tables.grid import extract_table, set_column_names
from ensunc.tables.nested import ANSWER_NAMES, expand_lists, is_named_like, list_columns
from ensunc.tables.skipped import note_rows

Table: TypeAlias = PathLike | pd.DataFrame
Where = Mapping[str, Grade | Sequence[Grade]] | Sequence[str] | str | None
_FRAME_NAME = "the data frame"


def read_tables(
    table: Table, header: bool | None = None, sheet: str | None = None
) -> list[pd.DataFrame]:
    """Read a table, or all the tables in a zip, even if they have no rows.

    A DataFrame is read as its CSV file would be. Lists stay within their cells.
    """
    if not isinstance(table, pd.DataFrame):
        contents = read_cells(existing(table), sheet)
        return [_to_frame(cells, header, name) for name, cells in contents.items()]
    frame = _to_frame(frame_to_cells(_FRAME_NAME, table), None, _FRAME_NAME)
    if frame.empty:
        return [frame]
    # A DataFrame's header does not count as a row in messages.
    frame.index -= 1
    frame.attrs["first_row"] -= 1
    frame.attrs["last_row"] -= 1
    return [frame]


def _to_frame(cells: Cells, header: bool | None, name: str) -> pd.DataFrame:
    frame = extract_table(cells, cells.header or header, name)
    frame.attrs |= {"source": name, "orders": cells.orders, "has_records": cells.has_records}
    return frame


def read_table(table: Table, sheet: str | None = None) -> pd.DataFrame:
    """Read one table, indexed by row number. A DataFrame keeps every row, even a blank one."""
    if isinstance(table, pd.DataFrame):
        return require_rows(_frame_as_text(table))
    frames = read_tables(table, None, sheet)
    if len(frames) > 1:
        raise InputError(
            f"{table} holds {format_list(map(source, frames))}. Unpack it, and give one."
        )
    return with_row_per_record(require_rows(frames[0]))


def require_rows(frame: pd.DataFrame) -> pd.DataFrame:
    if frame.empty:
        raise InputError(f"{source(frame)} has no rows of data. Check that it is the right file.")
    return frame


def with_row_per_record(frame: pd.DataFrame) -> pd.DataFrame:
    """Expand the lists in a JSON file that is not one of grades, such as each model's score."""
    lists = list_columns(frame) if frame.attrs["has_records"] else {}
    chosen = {name: column for name, column in lists.items() if is_named_like(name, ANSWER_NAMES)}
    if not chosen and len(lists) == 1 and not usual_column(frame, "grade"):
        chosen = lists
    return expand_lists(frame, chosen)[0] if chosen else frame


def _frame_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    cells = {i: each_value(as_text(frame.iloc[:, i]), strip_cell) for i in range(frame.shape[1])}
    text = pd.DataFrame(cells, index=np.arange(1, len(frame) + 1), dtype=object)
    text.attrs["source"] = _FRAME_NAME
    return set_column_names(text, [str(name).strip() for name in frame.columns])


def conditions(where: Where) -> dict[str, list[str]]:
    """Parse "finding=Edema", a list of such strings, or a mapping, into each column's values."""
    if isinstance(where, Mapping):
        return {name: list(as_text(np.atleast_1d(value))) for name, value in where.items()}
    if isinstance(where, str):
        where = [where]
    allowed: dict[str, list[str]] = {}
    for condition in where or []:
        name, equals, value = condition.partition("=")
        if not equals:
            raise InputError(
                f"{format_argument('where', condition)} has no '='. Write it as COLUMN=VALUE."
            )
        allowed.setdefault(name.strip(), []).append(value)
    return allowed


def select_rows(frame: pd.DataFrame, where: Where, only_present: bool = False) -> pd.DataFrame:
    """Keep the rows that match. With `only_present`, ignore conditions on absent columns."""
    for name, values in conditions(where).items():
        if not values:
            raise InputError(f"`where` gives {name} no value, so no row would be kept. Give one.")
        if only_present and normalise_text(name) not in map(normalise_text, frame.columns):
            continue
        cells = frame[find_column(frame, name, "`where`")]
        keys = each_value(cells, grade_key)
        if absent := [value for value in values if grade_key(value) not in set(keys)]:
            raise InputError(
                f"No row of {source(frame)} has {name}={absent[0]}. That column holds "
                f"{format_list(cells.unique(), 20)}."
            )
        is_kept = np.isin(keys, [grade_key(value) for value in values])
        note_rows(
            source(frame), frame.index[~is_kept], f"{name} is not {' or '.join(values)} there"
        )
        frame = frame[is_kept]
    return frame
