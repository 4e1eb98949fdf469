"""Locate the table among a file's cells: below any titles and headers, and above any notes."""

import re
from collections import Counter
from itertools import chain

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text, number
from ensunc.errors import InputError, format_list, warn
from ensunc.storage import limits
from ensunc.tables.cells import MISSING, NO_VALUE, Cells, each_value, strip_cell
from ensunc.tables.columns import is_usual
from ensunc.tables.skipped import note_rows

# The label of a row that summarises those above it.
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|avg|median|"
    r"st(an)?d(ard)?\.? ?(dev\w*)?|stdev|variance)[.:]?( \D*)?|%.*|percent\D*"
)
# These labels could also name a case or a rater, so they need more evidence.
_POSSIBLE_SUMMARY = re.compile(
    r"(s\.?d|se|sem|min(imum)?|max(imum)?|n|count|mode|range|iqr|kappa|all)[.:]?"
)
_SAMPLE_ROWS = 200


def extract_table(cells: Cells, header: bool | None, name: str) -> pd.DataFrame:
    """Return the table as stripped text, indexed by the file's row numbers.

    Without a header, the columns are named 1, 2, ... The frame's `attrs` hold `has_header`, the
    number of the `first_row` of data and of the file's `last_row`, and any `repeated` names.
    """
    grid, lengths = _build_grid(cells.rows, name)
    filled = grid != ""
    rows = np.flatnonzero(filled.any(1))
    if not len(rows):
        return pd.DataFrame()
    n_titles = 0 if cells.header else _count_title_rows(grid[rows[:60]])
    title_rows, rows = rows[:n_titles], rows[n_titles:]
    if header is None:
        header = cells.header or _has_header(grid[rows[:_SAMPLE_ROWS]], name)
    top = grid[rows[0]]
    first_row = title_rows[-1] + 2 if n_titles else 1
    if header:
        _check_widths(grid, lengths, rows, name)
        above = grid[title_rows[-1]] if n_titles and title_rows[-1] + 1 == rows[0] else None
        if above is not None and _is_upper_header(above, top):
            title_rows = title_rows[:-1]
        else:
            above = None
        top, n_headers = _read_header(above, grid[rows[:_SAMPLE_ROWS]], rows, name)
        first_row = rows[n_headers - 1] + 2
        # Files that were pasted end to end repeat their header.
        header_cells, rows = grid[rows[0]], rows[n_headers:]
        is_header = grid[rows, 0] == header_cells[0]
        is_header[is_header] = (grid[rows[is_header]] == header_cells).all(1)
        note_rows(name, rows[is_header] + 1, "the header is repeated there")
        rows = rows[~is_header]
    note_rows(name, title_rows + 1, "the table begins below that")
    rows = _drop_footer(grid, lengths, rows, name)
    columns = np.flatnonzero(filled[rows].any(0) | (top != ""))
    if header:
        names = [" ".join(top[j].split()) or f"unnamed {j + 1}" for j in columns]
    else:
        names = [str(j + 1) for j in columns]
    frame = pd.DataFrame(grid[np.ix_(rows, columns)], index=rows + 1, dtype=object, copy=False)
    frame.attrs = {"first_row": int(first_row), "last_row": len(grid), "has_header": bool(header)}
    return set_column_names(frame, names)


def set_column_names(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Name the columns, numbering any repeats. A repeat is only an error if it is later used."""
    occurrences = Counter(map(normalise_text, names))
    seen: Counter[str] = Counter()
    unique_names = []
    repeated = {}
    for name in names:
        key = normalise_text(name)
        seen[key] += 1
        unique_names.append(name if seen[key] == 1 else f"{name} ({seen[key]})")
        if occurrences[key] > 1:
            repeated[unique_names[-1]] = name
    frame.attrs["repeated"] = repeated
    return frame.set_axis(unique_names, axis=1)


def _build_grid(rows: list[list[str]] | np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the stripped cells, and how many of them each row had."""
    if isinstance(rows, np.ndarray):
        grid, lengths = rows.copy(), np.full(len(rows), rows.shape[1])
    else:
        lengths = np.array([len(row) for row in rows], dtype=int)
        grid = _padded(rows, lengths, name)
    for position, column in enumerate(grid.T):
        distinct = set(column.tolist())
        stripped = set(map(strip_cell, distinct))
        if stripped != distinct:
            column[:] = each_value(column, strip_cell)
        if position == 0 and any(map(_is_code_fence, stripped)):
            grid[each_value(column, _is_code_fence, bool)] = ""
    return grid, lengths


def _padded(rows: list[list[str]], lengths: np.ndarray, name: str) -> np.ndarray:
    if len(rows) * lengths.max(initial=0) > limits.TABLE_CELLS:
        raise InputError(
            f"{name}, row {lengths.argmax() + 1} has {lengths.max():,} cells, which takes the "
            f"table past the limit of {limits.TABLE_CELLS:,}. Correct that row."
        )
    grid = np.full((len(rows), lengths.max(initial=0)), "", dtype=object)
    grid[np.arange(grid.shape[1]) < lengths[:, None]] = np.fromiter(
        chain.from_iterable(rows), object
    )
    return grid


def _is_code_fence(text: str) -> bool:
    """Whether this is a line that surrounds a table copied from Markdown."""
    return text.startswith("```")


def _count_title_rows(head: np.ndarray) -> int:
    """Count the rows at the top that leave empty the columns that later rows fill."""
    counts = (head != "").sum(1)
    typical = np.median(counts[len(counts) // 2 :])
    full_rows = [i for i, count in enumerate(counts) if count >= max(min(2, typical), typical - 1)]
    first = full_rows[0]
    # A two-cell title such as "Exported,2024-05-01" can pass for the header of a narrow table.
    if counts[first] <= 3 or counts[first] < typical:
        for i in full_rows[:6]:
            more_like_a_header = _count_usual_names(head[i:]) > _count_usual_names(head[first:])
            if counts[i] >= counts[first] and more_like_a_header:
                first = i
    if not _count_usual_names(head[first:]):
        # A header is shorter than its rows if they have notes in columns without a name.
        usual_above = _count_usual_names(head[first - 1 :]) if first else 0
        if usual_above > 1 or (usual_above and counts[first - 1] > 2):
            return first - 1
        # In a file with no header, rows that hold only an id are data with blank grades.
        while (
            first
            and counts[first - 1] > 1
            and set(head[first - 1, 1:]) <= {"", *head[first:, 1:].flat}
        ):
            first -= 1
    return first


def _count_usual_names(head: np.ndarray) -> int:
    """Count the first row's usual column names. One that recurs below, such as r1, is a rater."""
    below = head[1:][(head[1:] != head[0]).any(1)]
    return sum(
        is_usual(cell) and cell not in column for cell, column in zip(head[0], below.T, strict=True)
    )


def _has_header(head: np.ndarray, name: str) -> bool:
    if _count_usual_names(head) or len(head) < 2:
        return True
    labels = list(head[0, 1:] if head[0, 0] == "" else head[0])
    if head[0, 0] == "" and head[1:, 0].all() and len(set(labels) - set(head[1:].flat)) > 1:
        return True  # An empty corner, with labels along the top and down the side.
    is_sequence = any(labels == [str(j + start) for j in range(len(labels))] for start in (0, 1))
    if len(labels) > 1 and is_sequence:
        # The row numbers the columns, unless the rows below hold such numbers too.
        if head[0, 0] == "" or (len(labels) > 2 and not set(labels[1:]) <= set(head[1:].flat)):
            return True
        if len(labels) > 2:
            warn(
                f"The first row of {name} counts as data. If it numbers the columns, give "
                "`header=True`; if not, `header=False`."
            )
    columns = range(1 if head.shape[1] > 1 else 0, head.shape[1])
    below = set(map(normalise_text, head[1:, columns].flat)) | NO_VALUE
    return not all(
        number(head[0, j]) is not None or normalise_text(head[0, j]) in below for j in columns
    )


def _read_header(
    above: np.ndarray | None, head: np.ndarray, rows: np.ndarray, name: str
) -> tuple[np.ndarray, int]:
    """Return the columns' names and the number of header rows. `above` is an upper half."""
    top = head[0]
    if above is not None:
        return _join_headers(above, top), 1
    n_headers = _count_header_rows(head)
    has_gaps = len(head) > 2 and ((top == "") & (head[1] != ""))[1:].any()
    if has_gaps and (n_headers == 2 or (top[0] and not head[1, 0] and head[2, 0])):
        return _join_headers(top, head[1]), 2
    if n_headers > 1:
        reason = f"that is a further header ({format_list(filter(None, head[1]), 3)})"
        note_rows(name, rows[1:n_headers] + 1, reason, is_doubtful=True)
    return top, n_headers


def _count_header_rows(head: np.ndarray) -> int:
    # Qualtrics follows the row of names with a row of questions, and then with a row of ids.
    for row in range(1, min(3, len(head))):
        if any(cell.startswith('{"ImportId"') for cell in head[row]):
            return row + 1
    return 2 if _is_second_header(head) else 1


def _is_upper_header(above: np.ndarray, header: np.ndarray) -> bool:
    """Whether the row above a header is the header's upper half, and not a title."""
    if not np.count_nonzero(above[1:]):
        return False
    names = [name for name in header if name]
    if len(set(names)) < len(names):
        return True
    is_incomplete = header[0] == "" or all(len(name) < 3 for name in header[1:])
    return is_incomplete and any(is_usual(cell.rstrip("s")) for cell in above)


def _join_headers(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Join a header of two rows. An upper cell also covers the blank cells to its right."""
    spanning = pd.Series(upper).mask(upper == "").ffill().fillna("")
    names = [
        " ".join(dict.fromkeys(filter(None, (span, lower_cell)))) if lower_cell else upper_cell
        for upper_cell, span, lower_cell in zip(upper, spanning, lower, strict=True)
    ]
    return np.array(names, dtype=object)


def _is_second_header(head: np.ndarray) -> bool:
    """Whether the second row has new text in the columns that hold numbers or categories below."""
    if len(head) < 4:
        return False
    row, body = head[1], head[2:]
    body_values = set(map(normalise_text, body.flat))
    labels = []
    for cell, column in zip(row, body.T, strict=True):
        values = [value for value in column if normalise_text(value) not in MISSING]
        numeric = values and all(number(value) is not None for value in values[:20])
        if normalise_text(cell) in NO_VALUE or not (numeric or len(set(values)) < len(values)):
            continue
        if number(cell) is not None or normalise_text(cell) in body_values:
            return False
        labels.append((cell, bool(numeric)))
    like_a_header = row[0] == "" or is_usual(row[0]) or sum(map(is_usual, row)) > 1
    is_data = sum(numeric for _, numeric in labels) < 2 or len(set(labels)) < len(labels)
    return bool(labels) and (like_a_header or not is_data)


def _check_widths(grid: np.ndarray, lengths: np.ndarray, rows: np.ndarray, name: str) -> None:
    width = lengths[rows[0]]
    body = rows[1:]
    if len(body) and (lengths[body] == width + 1).all() and (grid[body, width] != "").any():
        raise InputError(
            f"{name}: every row has one cell more than the header, as when R writes row names. "
            "Name the first column, or save with row.names = FALSE."
        )
    # Spreadsheets pad the header of an unnamed column, so a longer row has an unquoted delimiter.
    too_long = body[(grid[body, width:] != "").any(1)]
    if len(too_long) and np.median(lengths[body]) <= width:
        raise InputError(
            f"{name}, row {too_long[0] + 1} has {lengths[too_long[0]]} cells and the header has "
            f"{width}. Put quotes around a cell that holds the delimiter."
        )


def _drop_footer(grid: np.ndarray, lengths: np.ndarray, rows: np.ndarray, name: str) -> np.ndarray:
    """Drop summaries, such as totals and means, and notes from the end of the table.

    A doubtful row is dropped only if a row above it is certainly part of the footer.
    """
    if grid.shape[1] == 1:
        return rows
    footer_start = len(rows)
    summary_labels = {}
    for position in range(len(rows) - 1, 0, -1):
        row = grid[rows[position]]
        earlier = rows[:position]
        column = int((row != "").argmax())
        label = normalise_text(row[column])
        is_note = np.count_nonzero(row) == 1 and (" " in label or label.startswith("#"))
        named_like_summary = _SUMMARY.fullmatch(label) or _POSSIBLE_SUMMARY.fullmatch(label)
        if named_like_summary and not _is_ordinary_label(label, grid[earlier, column]):
            summary_labels[position] = row[column]
            if _holds_summary_values(label, row, grid[earlier]):
                footer_start = position
        elif _holds_far_counts(row, grid[earlier[-_SAMPLE_ROWS:]]):
            summary_labels[position], footer_start = row[column], position
        elif is_note:
            after_blank_row = (np.diff(rows[: position + 1][-4:]) > 1).any()
            if after_blank_row or lengths[rows[position]] == 1 or label.startswith("#"):
                footer_start = position
        else:
            break
    summaries = sorted(position for position in summary_labels if position >= footer_start)
    labels = format_list(summary_labels[position] for position in summaries)
    note_rows(name, rows[summaries] + 1, f"{labels} is a summary, and not a case", is_doubtful=True)
    notes = np.setdiff1d(rows[footer_start:], rows[summaries])
    note_rows(name, notes + 1, "that is a note below the table")
    return rows[:footer_start]


def _is_ordinary_label(label: str, above: np.ndarray) -> bool:
    """Whether earlier rows have such labels too, like a rater Max or a case "median nerve a"."""
    earlier = [normalise_text(cell) for cell in pd.unique(above)]
    first_word = label.partition(" ")[0]
    # The last few may be further summaries, such as "total positive" and "total negative".
    return label in earlier or any(text.partition(" ")[0] == first_word for text in earlier[:-3])


def _holds_far_counts(row: np.ndarray, above: np.ndarray) -> bool:
    """Whether the row has a count below each of several columns of grades, whatever its name."""
    filled = np.flatnonzero(row != "")[1:]
    if len(filled) < 2 or len(above) < 10 or not all(map(str.isdecimal, row[filled])):
        return False
    values = each_value(above[:, filled].ravel(), number, float)
    highest = np.nanmax(values, initial=0)
    return bool(0 < highest <= 10 and min(map(int, row[filled])) > 2 * highest + 1)


def _holds_summary_values(label: str, row: np.ndarray, above: np.ndarray) -> bool:
    """A name alone is not enough, since a case can be called "median" or "sum"."""
    if label == "all":
        return (number(row[-1]) or 0) == np.nansum(each_value(above[:, -1], number, float))
    if not _SUMMARY.fullmatch(label):
        return label == "sd" and any((number(cell) or 0) % 1 for cell in row)
    filled = np.flatnonzero(row != "")[1:]
    if not set(row[filled]) <= set(above[:, filled].flat):
        return True
    for column in filled:
        value, values = number(row[column]), pd.Series(each_value(above[:, column], number, float))
        if value is None or min(abs(value - values.agg(["sum", "mean", "median"]))) > 0.5:
            return False
    return True
