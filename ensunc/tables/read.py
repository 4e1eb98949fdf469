"""The one reader behind every table: grades, features, first grades and predictions."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from ensunc.data.labels import as_text, grade_key, normalise_text
from ensunc.errors import InputError, format_list
from ensunc.hints import Grade, PathLike
from ensunc.storage.files import existing
from ensunc.tables.cells import each_value, stripped
from ensunc.tables.columns import column, source
from ensunc.tables.formats import read_cells
from ensunc.tables.frames import frame_cells
from ensunc.tables.grid import table_in, with_names

Table: TypeAlias = PathLike | pd.DataFrame
Where = Mapping[str, Grade | Sequence[Grade]] | Sequence[str] | str | None
FRAME = "the data frame"


def read_tables(
    table: Table, header: bool | None = None, sheet: str | None = None
) -> list[pd.DataFrame]:
    """Frames of stripped text: one, or those in a zip. A DataFrame is read as its file would be."""
    if isinstance(table, pd.DataFrame):
        contents, header = {FRAME: frame_cells(FRAME, table)}, None
    else:
        contents = read_cells(existing(table), sheet)
    frames = []
    for name, cells in contents.items():
        frames.append(_named(table_in(cells, cells.header or header, name), name))
        frames[-1].attrs["orders"] = cells.orders
    if isinstance(table, pd.DataFrame):
        frames[0].index -= 1
        frames[0].attrs["first_row"] -= 1
        frames[0].attrs["last_row"] -= 1
    return frames


def read_table(table: Table, sheet: str | None = None) -> pd.DataFrame:
    """One table, indexed by row number. Every row of a DataFrame stays, even a blank one."""
    if isinstance(table, pd.DataFrame):
        return _named(_from_frame(table), FRAME)
    frames = read_tables(table, None, sheet)
    if len(frames) > 1:
        raise InputError(
            f"{table} holds {format_list(map(source, frames))}. Unpack it, and give one."
        )
    return frames[0]


def _named(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    if frame.empty:
        raise InputError(f"{name} has no rows of data. Check that it is the right file.")
    frame.attrs["source"] = name
    return frame


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    cells = {i: each_value(as_text(frame.iloc[:, i]), stripped) for i in range(frame.shape[1])}
    text = pd.DataFrame(cells, index=np.arange(1, len(frame) + 1), dtype=object)
    return with_names(text, [str(name).strip() for name in frame.columns])


def conditions(where: Where) -> dict[str, list[str]]:
    """`"finding=Edema"`, a list of those or a mapping, as the values allowed in each column."""
    if isinstance(where, Mapping):
        return {key: list(as_text(np.atleast_1d(value))) for key, value in where.items()}
    allowed: dict[str, list[str]] = {}
    for condition in [where] if isinstance(where, str) else where or []:
        key, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"--where {condition} has no '='. Write it as COLUMN=VALUE.")
        allowed.setdefault(key.strip(), []).append(value)
    return allowed


def select_rows(frame: pd.DataFrame, where: Where, only_present: bool = False) -> pd.DataFrame:
    for key, values in conditions(where).items():
        if only_present and normalise_text(key) not in map(normalise_text, frame.columns):
            continue
        cells = frame[column(frame, key, "--where")]
        keys = each_value(cells, grade_key)
        if absent := [value for value in values if grade_key(value) not in set(keys)]:
            raise InputError(
                f"No row of {source(frame)} has {key}={absent[0]}. That column holds "
                f"{format_list(cells.unique(), 20)}."
            )
        frame = frame[np.isin(keys, [grade_key(value) for value in values])]
    return frame
