"""Where the table is among a file's cells: below its titles and headers, and above its notes."""

import re
from collections import Counter
from itertools import chain

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text, number
from ensunc.errors import InputError, format_list, warn
from ensunc.storage import limits
from ensunc.tables.cells import MISSING, NO_VALUE, Cells, each_value, stripped
from ensunc.tables.columns import is_usual

_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|avg|median|"
    r"st(an)?d(ard)?\.? ?(dev\w*)?|stdev|variance)[.:]?( \D*)?|%.*|percent\D*"
)
# These could be a case or a rater, unless they stand beside one of those above.
_BESIDE_SUMMARY = re.compile(
    r"(s\.?d|se|sem|min(imum)?|max(imum)?|n|count|mode|range|iqr|kappa|all)[.:]?"
)
_HEAD = 200


def table_in(cells: Cells, header: bool | None, name: str) -> pd.DataFrame:
    """Stripped text, indexed by row number. Columns without a header are 1, 2, ...

    `attrs` hold the `first_row` after any header, the file's `last_row`, and `repeated` names.
    """
    lengths = np.array([len(row) for row in cells.rows], dtype=int)
    grid = _grid(cells.rows, lengths, name)
    filled = grid != ""
    used = np.flatnonzero(filled.any(1))
    if not len(used):
        return pd.DataFrame()
    start = 0 if cells.header else _first_row(grid[used[:60]])
    above, used = used[:start], used[start:]
    if header is None:
        header = cells.header or _has_header(grid[used[:_HEAD]], name)
    top, first_row = grid[used[0]], above[-1] + 2 if start else 1
    if header:
        _check_widths(grid, lengths, used, name)
        over = grid[above[-1]] if start and above[-1] + 1 == used[0] else None
        top, headers = _names(over, grid[used[:_HEAD]], used, name)
        first_row = used[headers - 1] + 2
        # Files pasted end to end repeat their header.
        used = used[headers:][(grid[used[headers:]] != grid[used[0]]).any(1)]
    used = _without_footer(grid, lengths, used, name)
    keep = np.flatnonzero(filled[used].any(0) | (top != ""))
    names = [" ".join(top[j].split()) or f"unnamed {j + 1}" if header else str(j + 1) for j in keep]
    frame = pd.DataFrame(grid[np.ix_(used, keep)], index=used + 1, dtype=object)
    frame.attrs = {"first_row": int(first_row), "last_row": len(grid), "has_header": bool(header)}
    return with_names(frame, names)


def with_names(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A name that repeats gets a number. That is an error only once such a column is used."""
    times, seen = Counter(map(normalise_text, names)), Counter[str]()
    distinct, repeated = [], {}
    for name in names:
        seen[key := normalise_text(name)] += 1
        distinct.append(name if seen[key] == 1 else f"{name} ({seen[key]})")
        if times[key] > 1:
            repeated[distinct[-1]] = name
    frame.attrs["repeated"] = repeated
    return frame.set_axis(distinct, axis=1)


def _grid(rows: list[list[str]], lengths: np.ndarray, name: str) -> np.ndarray:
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
        grid[:, j] = each_value(grid[:, j], stripped)
    if grid.size:
        grid[each_value(grid[:, 0], _is_fence, bool)] = ""
    return grid


def _is_fence(text: str) -> bool:
    """The line around a table that was copied out of Markdown."""
    return text.startswith("```")


def _first_row(head: np.ndarray) -> int:
    """Skip titles: rows at the top that leave the columns of the rows below empty."""
    filled = head != ""
    counts = filled.sum(1)
    usual = np.median(counts[len(counts) // 2 :])
    full = [i for i, count in enumerate(counts) if count >= max(min(2, usual), usual - 1)]
    first = full[0]
    # A two-cell title such as "Exported,2024-05-01" can pass for the header of a narrow table.
    for i in full[:6] if counts[first] <= 3 or counts[first] < usual else ():
        if counts[i] >= counts[first] and _usual_names(head[i:]) > _usual_names(head[first:]):
            first = i
    if not _usual_names(head[first:]):
        # In a file with no header, rows that hold only an id are data with blank grades.
        while (
            first
            and counts[first - 1] > 1
            and set(head[first - 1, 1:]) <= {"", *head[first:, 1:].flat}
        ):
            first -= 1
    return first


def _usual_names(head: np.ndarray) -> int:
    """In the first row. One such as r1 that comes again below is a rater, and no column's name."""
    below = head[1:][(head[1:] != head[0]).any(1)]
    return sum(
        is_usual(cell) and cell not in column for cell, column in zip(head[0], below.T, strict=True)
    )


def _has_header(head: np.ndarray, name: str) -> bool:
    if _usual_names(head) or len(head) < 2:
        return True
    labels = list(head[0, 1:] if head[0, 0] == "" else head[0])
    if head[0, 0] == "" and head[1:, 0].all() and len(set(labels) - set(head[1:].flat)) > 1:
        return True  # The corner of a table with names along both sides.
    if len(labels) > 1 and any(
        labels == [str(j + start) for j in range(len(labels))] for start in (0, 1)
    ):
        # Numbered columns, unless the rows below hold such numbers too.
        if head[0, 0] == "" or (len(labels) > 2 and not set(labels[1:]) <= set(head[1:].flat)):
            return True
        if len(labels) > 2:
            warn(
                f"The first row of {name} counts as data. If it numbers the columns, give "
                "--header; if not, --no-header."
            )
    columns = range(1 if head.shape[1] > 1 else 0, head.shape[1])
    below = set(map(normalise_text, head[1:, columns].flat)) | NO_VALUE
    return not all(
        number(head[0, j]) is not None or normalise_text(head[0, j]) in below for j in columns
    )


def _names(
    over: np.ndarray | None, head: np.ndarray, rows: np.ndarray, name: str
) -> tuple[np.ndarray, int]:
    """The columns' names, and how many rows of `head` are headers. `over` is the row above it."""
    top = head[0]
    if over is not None and _spans(over, top):
        return _joined(over, top), 1
    # Qualtrics follows each column's name with its question, and then with its id.
    of_ids = [
        row
        for row in range(1, min(3, len(head)))
        if any(cell.startswith('{"ImportId"') for cell in head[row])
    ]
    headers = of_ids[0] + 1 if of_ids else 1 + _is_second_header(head)
    spanned = len(head) > 2 and ((top == "") & (head[1] != ""))[1:].any()
    if spanned and (headers == 2 or (top[0] and not head[1, 0] and head[2, 0])):
        return _joined(top, head[1]), 2
    if headers > 1:
        skipped = (
            f"row {rows[1] + 1} is a further header"
            if headers == 2
            else f"rows {format_list(rows[1:headers] + 1)} are further headers"
        )
        warn(f"In {name}, {skipped} ({format_list(filter(None, head[1]), 3)}), and skipped.")
    return top, headers


def _spans(over: np.ndarray, top: np.ndarray) -> bool:
    """Whether the row above a header is its upper half, and no title."""
    names = [name for name in top if name]
    if not np.count_nonzero(over[1:]):
        return False
    needs_more = top[0] == "" or all(len(name) < 3 for name in top[1:])
    return len(set(names)) < len(names) or (
        needs_more and any(is_usual(cell.rstrip("s")) for cell in over)
    )


def _joined(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """A header of two rows. An upper cell spans the blank ones to its right."""
    spanning = pd.Series(upper).mask(upper == "").ffill().fillna("")
    names = [
        " ".join(dict.fromkeys(filter(None, (span, low)))) if low else own
        for own, span, low in zip(upper, spanning, lower, strict=True)
    ]
    return np.array(names, dtype=object)


def _is_second_header(head: np.ndarray) -> bool:
    """Whether the second row has words of its own wherever those below have numbers or repeat."""
    if len(head) < 4:
        return False
    row, body = head[1], head[2:]
    everywhere, words = set(map(normalise_text, body.flat)), []
    for cell, column in zip(row, body.T, strict=True):
        values = [value for value in column if normalise_text(value) not in MISSING]
        numeric = values and all(number(value) is not None for value in values[:20])
        if normalise_text(cell) in NO_VALUE or not (numeric or len(set(values)) < len(values)):
            continue
        if number(cell) is not None or normalise_text(cell) in everywhere:
            return False
        words.append((cell, bool(numeric)))
    like_a_header = row[0] == "" or is_usual(row[0]) or sum(map(is_usual, row)) > 1
    is_data = sum(numeric for _, numeric in words) < 2 or len(set(words)) < len(words)
    return bool(words) and (like_a_header or not is_data)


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


def _without_footer(
    grid: np.ndarray, lengths: np.ndarray, used: np.ndarray, name: str
) -> np.ndarray:
    """Drop rows of totals and means, and notes: a lone cell of prose below the table."""
    end, kept, labels = len(used), len(used), {}
    while end > 1 and grid.shape[1] > 1:
        row = grid[used[end - 1]]
        column = int((row != "").argmax())
        label = normalise_text(row[column])
        is_prose = np.count_nonzero(row) == 1 and (" " in label or label.startswith("#"))
        is_named_so = _SUMMARY.fullmatch(label) or _BESIDE_SUMMARY.fullmatch(label)
        if is_named_so and not _names_others_too(label, grid[used[: end - 1], column]):
            labels[end - 1] = row[column]
            surely = bool(_SUMMARY.fullmatch(label)) or _sums_up(label, row, grid[used[: end - 1]])
        elif is_prose:
            apart = (np.diff(used[:end][-4:]) > 1).any() or lengths[used[end - 1]] == 1
            surely = bool(apart) or label.startswith("#")
        else:
            break
        end -= 1
        kept = end if surely else kept
    if skipped := [label for place, label in sorted(labels.items()) if place >= kept]:
        warn(
            f"At the end of {name}, {format_list(skipped)} is a summary and no case, and is skipped."
        )
    return used[:kept]


def _names_others_too(label: str, above: np.ndarray) -> bool:
    """As with the rater Max, or the cases "median nerve a" and "median nerve b"."""
    earlier = [normalise_text(cell) for cell in pd.unique(above)]
    first_word = label.partition(" ")[0]
    # The last few may be further summaries, such as "total positive" and "total negative".
    return label in earlier or any(text.partition(" ")[0] == first_word for text in earlier[:-3])


def _sums_up(label: str, row: np.ndarray, above: np.ndarray) -> bool:
    last = number(row[-1]) or 0
    if label == "all":
        return last == np.nansum(each_value(above[:, -1], number, float))
    return label == "sd" and any((number(cell) or 0) % 1 for cell in row)
