"""The one reader behind every table: grades, features, first grades and predictions."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import TypeAlias

import numpy as np
import pandas as pd

from ensunc import limits
from ensunc.errors import InputError, listing
from ensunc.files import existing
from ensunc.hints import ArrayLike, Grade, PathLike
from ensunc.labels import as_text, grade_key, normalise_text, number
from ensunc.tables.columns import column, is_usual, source
from ensunc.tables.rows import read_rows
from ensunc.tables.write import unguard

Table: TypeAlias = PathLike | pd.DataFrame
Where = Mapping[str, Grade | Sequence[Grade]] | Sequence[str] | str | None
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "#n/a", "<na>", "nan", "null", "-", "--", "–", "—"}
)
_INVISIBLE = " \t\r\n\xa0\u200b\u202f\u3000"
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)


def read_table(table: Table, header: bool | None = None, sheet: str | None = None) -> pd.DataFrame:
    """A frame of stripped text, indexed by row number. Columns without a header are 1, 2, ..."""
    if isinstance(table, pd.DataFrame):
        frame, name = _from_frame(table), "the data frame"
    else:
        path = existing(table)
        frame, name = _from_rows(read_rows(path, sheet), header, path.name), path.name
    if frame.empty:
        raise InputError(f"{name} has no rows of data. Check that it is the right file.")
    if repeated := [key for key, count in Counter(map(normalise_text, frame)).items() if count > 1]:
        raise InputError(f"{name} has two columns named {listing(repeated)}. Rename one.")
    frame.attrs["source"] = name
    return frame


def each_value(
    cells: ArrayLike, function: Callable[[str], object], dtype: type = object
) -> np.ndarray:
    """Map a function over a column, calling it once for each distinct value."""
    codes, distinct = pd.factorize(np.asarray(cells, dtype=object), use_na_sentinel=False)
    return np.array([function(value) for value in distinct], dtype=dtype)[codes]


def is_missing(cells: ArrayLike) -> np.ndarray:
    return each_value(cells, lambda text: normalise_text(text) in MISSING, bool)


def _strip(text: str) -> str:
    return unguard(text.strip(_INVISIBLE))


def _is_fence(text: str) -> bool:
    """The line around a table that was copied out of Markdown."""
    return text.startswith("```")


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    cells = {i: each_value(as_text(frame.iloc[:, i]), _strip) for i in range(frame.shape[1])}
    text = pd.DataFrame(cells, index=np.arange(1, len(frame) + 1), dtype=object)
    return text.set_axis([str(name).strip() for name in frame.columns], axis=1)


def _from_rows(rows: list[list[str]], header: bool | None, name: str) -> pd.DataFrame:
    lengths = np.array([len(row) for row in rows], dtype=int)
    if len(rows) * lengths.max(initial=0) > limits.TABLE_CELLS:
        raise InputError(
            f"{name}, row {lengths.argmax() + 1} has {lengths.max():,} cells, which takes the "
            f"table past the limit of {limits.TABLE_CELLS:,}. Correct that row."
        )
    grid = np.full((len(rows), lengths.max(initial=0)), "", dtype=object)
    grid[np.arange(grid.shape[1]) < lengths[:, None]] = np.fromiter(
        chain.from_iterable(rows), object
    )
    for j in range(grid.shape[1]):
        grid[:, j] = each_value(grid[:, j], _strip)
    if grid.size:
        grid[each_value(grid[:, 0], _is_fence, bool)] = ""
    filled = grid != ""
    used = np.flatnonzero(filled.any(1))
    if not len(used):
        return pd.DataFrame()
    used = used[_first_row(grid[used[:60]]) :]
    if header is None:
        header = _has_header(grid[used[:200]])
    top = grid[used[0]]
    if header:
        _check_widths(grid, lengths, used, name)
        # Files pasted end to end repeat their header.
        used = used[(grid[used] != top).any(1)]
    used = _without_footer(grid, lengths, used)
    keep = np.flatnonzero(filled[used].any(0) | (top != ""))
    names = [" ".join(top[j].split()) if header and top[j] else str(j + 1) for j in keep]
    if header:
        names = [n if top[j] else f"unnamed {n}" for n, j in zip(names, keep, strict=True)]
    return pd.DataFrame(grid[np.ix_(used, keep)], index=used + 1, columns=names, dtype=object)


def _first_row(head: np.ndarray) -> int:
    """Skip titles: rows at the top that leave the columns of the rows below empty."""
    filled = head != ""
    counts = filled.sum(1)
    usual = np.median(counts[len(counts) // 2 :])
    full = [i for i, count in enumerate(counts) if count >= max(min(2, usual), usual - 1)]
    first = full[0]
    # A two-cell title such as "Exported,2024-05-01" can pass for the header of a narrow table.
    for i in full[:6]:
        if counts[i] >= counts[first] and sum(map(is_usual, head[i])) > sum(
            map(is_usual, head[first])
        ):
            first = i
    if not any(map(is_usual, head[first])):
        # In a file with no header, rows that hold only an id are data with blank grades.
        while (
            first
            and counts[first - 1] > 1
            and set(head[first - 1, 1:]) <= {"", *head[first:, 1:].flat}
        ):
            first -= 1
    return first


def _has_header(head: np.ndarray) -> bool:
    if any(map(is_usual, head[0])) or len(head) < 2:
        return True
    columns = range(1 if head.shape[1] > 1 else 0, head.shape[1])
    return not all(
        number(head[0, j]) is not None
        or normalise_text(head[0, j]) in MISSING | set(map(normalise_text, head[1:, j]))
        for j in columns
    )


def _check_widths(grid: np.ndarray, lengths: np.ndarray, used: np.ndarray, name: str) -> None:
    width = lengths[used[0]]
    body = used[1:]
    if len(body) and (lengths[body] == width + 1).all() and (grid[body, width] != "").any():
        raise InputError(
            f"{name}: every row has one cell more than the header, as when R writes row names. "
            "Name the first column, or save with row.names = FALSE."
        )
    # Spreadsheets pad the header of an unnamed column, so a longer row is a stray delimiter.
    over = body[(grid[body, width:] != "").any(1)]
    if len(over) and np.median(lengths[body]) <= width:
        raise InputError(
            f"{name}, row {over[0] + 1} has {lengths[over[0]]} cells and the header has {width}. "
            "Put quotes around a cell that holds the delimiter."
        )


def _without_footer(grid: np.ndarray, lengths: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Drop a row of totals, and notes: a lone cell of prose below the table."""
    while len(used) > 1 and grid.shape[1] > 1:
        cells = [cell for cell in grid[used[-1]] if cell]
        apart = (np.diff(used[-4:]) > 1).any() or lengths[used[-1]] == 1
        note = len(cells) == 1 and (cells[0].startswith("#") or (apart and " " in cells[0]))
        if not note and not _TOTAL.fullmatch(cells[0]):
            break
        used = used[:-1]
    return used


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
                f"{listing(cells.unique(), 20)}."
            )
        frame = frame[np.isin(keys, [grade_key(value) for value in values])]
    return frame
