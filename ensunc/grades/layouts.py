"""Rearrange a table of grades into the long, wide or counts layout, with a column of case ids."""

import re
from collections import Counter
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from ensunc.data.labels import as_text, normalise_text, number
from ensunc.errors import InputError, format_list, require_one_of, warn
from ensunc.grades.continuous import loose_numbers
from ensunc.grades.ids import ROW_ID_COLUMN, ensure_case_ids, first_column_holds_grades
from ensunc.grades.roles import (
    ColumnOptions,
    ColumnRoles,
    candidate_columns,
    grade_keys,
)
from ensunc.hints import TableLayout
from ensunc.tables.cells import NO_VALUE, check_size, each_value
from ensunc.tables.columns import (
    FIRST_UNNAMED,
    RATER_COLUMN,
    RATER_NOUNS,
    USUAL,
    case_columns,
    columns,
    describe_row,
    find_role_column,
    find_usual_case,
    format_columns,
    key,
    require_single,
    source,
    usual_column,
)
from ensunc.tables.skipped import note_columns

LAYOUTS = get_args(TableLayout)
# A count with thousands separators. 1.000 and 1,000 are excluded, since they can also mean 1.
_THOUSANDS = re.compile(r"(?!\d+[.,]000$)[1-9]\d{0,2}([.,\s]\d{3})+")
_LIKE_AN_ID = re.compile(r"(?!unnamed ).*(\d.*|\.\w{3,4})")
_COUNT_NAMES = ("count", "n", "freq", "frequency", "votes")
_RATER_WORDS = set(RATER_NOUNS.split())
_GRADE_WORDS = set(USUAL["grade"])
_ROLE_WORDS = {*_RATER_WORDS, *_GRADE_WORDS, "id", "name", "initials", "by"}


def arrange_table(
    frame: pd.DataFrame, requested: ColumnOptions
) -> tuple[pd.DataFrame, ColumnOptions]:
    """Return the rearranged table, and the options that now describe it."""
    if requested.layout is not None:
        require_one_of("layout", requested.layout, LAYOUTS)
    as_long = replace(requested, layout="long", rater="rater", grade="grade", raters=None)
    if requested.layout == "transposed":
        return _from_transposed(frame, requested), replace(as_long, case="case")
    expanded = _expand_frequencies(frame, requested)
    if expanded is not None:
        frame = expanded
        if requested.layout == "counts":
            requested = replace(requested, layout=None)
    frame, requested = ensure_case_ids(frame, requested)
    is_settled = (
        requested.raters is not None or requested.grade is not None or requested.layout == "counts"
    )
    pairs = [] if is_settled else _find_column_pairs(frame)
    if pairs:
        return _from_pairs(frame, pairs), replace(as_long, case=requested.case)
    return frame, requested


def _from_transposed(frame: pd.DataFrame, requested: ColumnOptions) -> pd.DataFrame:
    """Make a table with a row per rater long. Without a header, its cases are 0, 1, ..."""
    if requested.grade is not None or requested.case is not None:
        raise InputError(
            "With `layout='transposed'`, the headers are the cases. Leave `case` and `grade` out; "
            "`raters` picks columns."
        )
    rater = find_role_column(frame, "rater", requested.rater)
    if rater is None and not _first_column_is_a_case(frame, requested.continuous):
        rater = frame.columns[0]
    others = [name for name in frame.columns if name != rater]
    if requested.raters is not None:
        cases = columns(frame, requested.raters, "`raters`")
    else:
        cases = _find_case_columns(frame, others, requested.continuous)
    note_columns([name for name in others if name not in cases], "that is not about a case")
    require_single(frame, cases)
    ids = cases if frame.attrs["has_header"] else as_text(range(len(cases)))
    raters = frame[rater].to_numpy(dtype=object) if rater else as_text(range(1, len(frame) + 1))
    readings = {
        "case": np.tile(np.array(ids, dtype=object), len(frame)),
        "rater": raters.repeat(len(cases)),
        "grade": frame[cases].to_numpy(dtype=object).ravel(),
    }
    long = pd.DataFrame(readings, frame.index.repeat(len(cases)), dtype=object)
    long.attrs = frame.attrs | {"repeated": {}, "orders": _grade_order(frame, cases)}
    return long


def _first_column_is_a_case(frame: pd.DataFrame, continuous: bool) -> bool:
    """Raters may be named, or numbered from 0 or 1."""
    if not continuous:
        return first_column_holds_grades(frame)
    values = loose_numbers(frame.iloc[:, 0])
    is_numbering = values[0] in (0, 1) and (np.diff(values) == 1).all()
    return frame.columns[0] != FIRST_UNNAMED and np.isfinite(values).any() and not is_numbering


def _find_case_columns(frame: pd.DataFrame, names: list[str], continuous: bool) -> list[str]:
    """Leave out a column such as "mean" or "comment" only if its values are not grades either."""
    names = [name for name in names if name not in frame.attrs.get("bookkeeping", ())]
    candidates = set(candidate_columns(frame, []))
    values = {name: grade_keys(frame[name]) for name in names}
    if continuous:  # Measurements seldom repeat, so all numbers count as one value.
        numeric = [
            name
            for name in candidates & set(names)
            if np.isfinite(loose_numbers(frame[name])).any()
        ]
        values |= {name: {"a number"} for name in numeric}
    grades = set().union(*(values[name] for name in names if name in candidates))

    like_ids = {name for name in names if _LIKE_AN_ID.fullmatch(name)}
    with_grades = {name for name in names if values[name] and values[name] <= grades}
    kept = candidates | like_ids | with_grades
    cases = [name for name in names if name in kept]
    n_columns = Counter(value for name in cases for value in values[name])
    doubtful = [
        name
        for name in cases
        if name not in like_ids
        and values[name]
        and (name not in candidates or all(n_columns[value] == 1 for value in values[name]))
    ]
    if 0 < len(doubtful) < len(cases):
        rest = [name for name in cases if name not in doubtful]
        advice = format_columns("raters", rest) if len(rest) <= 20 else "`raters`"
        warn(
            f"In {source(frame)}, {format_list(doubtful)} counts as a case, though it is unlike "
            f"the others. If it is about the raters, name the cases' columns with {advice}, and "
            "the raters' with `rater`."
        )
    return cases


def _expand_frequencies(frame: pd.DataFrame, requested: ColumnOptions) -> pd.DataFrame | None:
    """Repeat each row of a frequency table `n` times, or return None for any other table.

    A row of `case, grade, n` stands for n readings, and a row of `rater1, rater2, n` for n cases.
    """
    count = next((name for name in frame.columns if key(name) in _COUNT_NAMES), None)
    if (
        count is None
        or requested.rater
        or usual_column(frame, "rater")
        or not frame[count].str.isdigit().all()
    ):
        return None
    has_ids = requested.case is not None or find_usual_case(frame)
    if has_ids:
        case = case_columns(frame, requested.case)
        grade = find_role_column(frame, "grade", requested.grade, [count])
        # A column that is constant within each case is its panel size, and not a frequency.
        if (
            grade in (None, count)
            or frame.duplicated([*case, grade]).any()
            or frame.groupby(case)[count].nunique().max() < 2
        ):
            return None
    elif frame.drop(columns=count).duplicated().any() or not all(
        RATER_COLUMN.fullmatch(normalise_text(name)) for name in candidate_columns(frame, [count])
    ):
        return None
    times = read_counts(frame, [count])[:, 0]
    check_size(source(frame), cells=int(times.sum()) * frame.shape[1])
    rows = frame.drop(columns=count).iloc[np.arange(len(frame)).repeat(times)]
    if has_ids:
        return rows
    rows = rows.drop(columns=FIRST_UNNAMED, errors="ignore")
    return rows.assign(**{ROW_ID_COLUMN: as_text(range(len(rows)))})


def _grade_order(frame: pd.DataFrame, column_names: list[str]) -> dict[str, list[str]]:
    order = stated_order(frame, column_names)
    return {"grade": order} if order else {}


def stated_order(frame: pd.DataFrame, column_names: list[str]) -> list[str] | None:
    """Return the order of these columns' ordered categories, which must fit within one order."""
    orders = [frame.attrs["orders"][name] for name in column_names if name in frame.attrs["orders"]]
    longest = max(orders, key=len, default=None)
    if any(order != [label for label in longest or () if label in order] for order in orders):
        raise InputError(
            f"The raters' columns of {source(frame)} have different ordered categories. Give the "
            "scale with `classes`."
        )
    return longest


def _find_column_pairs(frame: pd.DataFrame) -> list[tuple[str, str]]:
    """Find (rater, grade) pairs of columns, such as reader_1 and grade_1."""
    # A pair's names share the words that are not about roles, such as "1" or "first".
    by_suffix: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}
    for name in frame.columns:
        words = re.findall(r"[^\W\d_]+|\d+", normalise_text(name))
        suffix = tuple(word for word in words if word not in _ROLE_WORDS)
        if suffix and set(words) & (_RATER_WORDS | _GRADE_WORDS):
            raters, grades = by_suffix.setdefault(suffix, ([], []))
            (grades if set(words) & _GRADE_WORDS else raters).append(name)
    pairs = [
        (raters[0], grades[0])
        for raters, grades in by_suffix.values()
        if len(raters) == len(grades) == 1
    ]
    if len(pairs) < 2:
        return []
    # A case's two raters are different people, so columns that often match must hold grades.
    first, second = (frame[rater] for rater, _ in pairs[:2])
    both = (first != "") & (second != "")
    return [] if (first == second)[both].mean() > 0.2 else pairs


def _from_pairs(frame: pd.DataFrame, pairs: list[tuple[str, str]]) -> pd.DataFrame:
    raters = [rater for rater, _ in pairs]
    grades = [grade for _, grade in pairs]
    require_single(frame, raters + grades)
    rest = frame.drop(columns=raters + grades).rename(
        columns={"rater": "rater_", "grade": "grade_"}
    )
    long = rest.iloc[np.arange(len(frame)).repeat(len(pairs))].assign(
        rater=frame[raters].to_numpy(dtype=object).ravel(),
        grade=frame[grades].to_numpy(dtype=object).ravel(),
    )
    long.attrs = frame.attrs | {"orders": _grade_order(frame, grades)}
    return long


def extract_readings(
    frame: pd.DataFrame, roles: ColumnRoles
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the row position, the text and the rater of each cell that could hold a grade."""
    cells = frame[roles.grades].to_numpy(dtype=object).ravel()
    row = np.repeat(np.arange(len(frame)), len(roles.grades))
    if roles.layout == "wide":
        return row, cells, np.tile(np.array(roles.grades, dtype=object), len(frame))
    return row, cells, unify_spelling(frame[roles.rater]) if roles.rater else None


def unify_spelling(cells: pd.Series | np.ndarray) -> np.ndarray:
    """Replace names that differ only in letter case or spacing by their commonest spelling."""
    codes, names = pd.factorize(np.asarray(cells, dtype=object))
    spelling: dict[str, str] = {}
    for text in names[np.argsort(-np.bincount(codes), kind="stable")]:
        spelling.setdefault(normalise_text(text), text)
    return np.array([spelling[normalise_text(text)] for text in names], dtype=object)[codes]


def read_counts(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    def count(text: str) -> float:
        whole = re.sub(r"\D", "", text) if _THOUSANDS.fullmatch(text) else text
        value = 0 if normalise_text(text) in NO_VALUE else number(whole)
        return value if value is not None and 0 <= value < 2**31 and value % 1 == 0 else -1

    counts = np.stack([each_value(frame[name], count, np.int64) for name in names], axis=1)
    if (counts < 0).any():
        row, column = np.argwhere(counts < 0)[0]
        raise InputError(
            f'{describe_row(frame, row)}: "{frame[names[column]].iloc[row]}" under '
            f"{names[column]} is not a count. Correct it, or name the count columns with `raters`."
        )
    return counts
