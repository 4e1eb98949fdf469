"""Find or create the case ids of a table in which no column is named like an id."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ensunc.data.labels import as_text, grade_key, normalise_text, number
from ensunc.errors import InputError, format_argument
from ensunc.grades.continuous_checks import unlike_columns
from ensunc.grades.roles import ColumnOptions, candidate_columns, grade_keys
from ensunc.tables.cells import NO_VALUE, each_value
from ensunc.tables.columns import (
    FIRST_UNNAMED,
    RATER_COLUMN,
    columns,
    find_usual_case,
    is_usual,
    no_case_column_error,
    source,
    usual_column,
)

ROW_ID_COLUMN = "case"
TRANSPOSED_ADVICE = "If its rows are raters and its columns cases, give `layout='transposed'`"
_WIDE_ADVICE = "If each row is a case and each column a rater, give `layout='wide'`"


def ensure_case_ids(
    frame: pd.DataFrame, requested: ColumnOptions
) -> tuple[pd.DataFrame, ColumnOptions]:
    """Number the rows 0, 1, ... as cases, unless an id column or the first column holds ids."""
    if requested.case is not None or find_usual_case(frame):
        return frame, requested
    has_ids = (
        _first_column_holds_ids if frame.attrs["has_header"] else _headerless_first_column_holds_ids
    )
    if has_ids(frame, requested):
        return frame, requested
    return add_row_ids(frame), replace(requested, case=ROW_ID_COLUMN)


def add_row_ids(frame: pd.DataFrame) -> pd.DataFrame:
    """Use row numbers as ids. Blank rows are counted, so that later cases keep their numbers."""
    return frame.assign(**{ROW_ID_COLUMN: as_text(frame.index - frame.attrs["first_row"])})


def first_column_holds_grades(frame: pd.DataFrame, continuous: bool = False) -> bool:
    """Whether the first column has the same values as the others, and so is not an id."""
    if frame.shape[1] == 1:
        return True
    if frame.columns[0] == FIRST_UNNAMED:
        return False
    if continuous:
        return not unlike_columns(frame, [frame.columns[0]], list(frame.columns[1:200]))
    others = set.union(*(grade_keys(frame[name]) for name in frame.columns[1:200]))
    first = each_value(frame.iloc[:, 0], grade_key)
    return bool(np.isin(first, [*others, *NO_VALUE]).mean() >= 0.75)


def _is_row_per_case(requested: ColumnOptions) -> bool:
    return requested.layout in ("wide", "counts") or requested.raters is not None


def _headerless_first_column_holds_ids(frame: pd.DataFrame, requested: ColumnOptions) -> bool:
    if (
        requested.grade is not None
        or requested.layout == "long"
        or not first_column_holds_grades(frame, requested.continuous)
    ):
        return True
    if not _is_row_per_case(requested):
        raise InputError(
            f"{source(frame)} has no header, and its first column looks like the others. "
            f"{_WIDE_ADVICE}, or `layout='counts'` for counts of votes. {TRANSPOSED_ADVICE}. If "
            f"the first column holds ids, give {format_argument('case', frame.columns[0])}."
        )
    return False


def _first_column_holds_ids(frame: pd.DataFrame, requested: ColumnOptions) -> bool:
    """Return False if row numbers can serve as ids, and raise if another column may hold them."""
    names = candidate_columns(frame, [])
    unnamed = frame.columns[0] == FIRST_UNNAMED
    rater_columns = [name for name in names if RATER_COLUMN.fullmatch(normalise_text(name))]
    row_per_case = _is_row_per_case(requested) or len(rater_columns) > 1
    rater = requested.rater or usual_column(frame, "rater")
    is_long = bool(rater or requested.grade or usual_column(frame, "grade"))
    if unnamed and not _is_row_index(frame[FIRST_UNNAMED], is_long and not row_per_case):
        return True
    grades = [] if requested.raters is None else columns(frame, requested.raters, "`raters`")
    others = [name for name in names if name not in grades]
    if requested.continuous:
        others = unlike_columns(frame, others, names)
    may_be_ids = any(_looks_like_ids(frame, name, names) for name in others)
    if row_per_case and not may_be_ids:
        return unnamed
    if rater or "bookkeeping" in frame.attrs:
        raise no_case_column_error(frame, f" {TRANSPOSED_ADVICE}.")
    raise no_case_column_error(frame, "" if may_be_ids or is_long else f" {_WIDE_ADVICE}.")


def _is_row_index(index: pd.Series, is_long: bool) -> bool:
    """Whether this is the index that pandas or R adds. In a long table it may have gaps."""
    if not index.is_unique or not index.str.isdigit().all():
        return False
    return is_long or bool((np.diff(each_value(index, number, float)) == 1).all())


def _looks_like_ids(frame: pd.DataFrame, name: str, names: list[str]) -> bool:
    """Whether a column's values are unique, and appear in no other column."""
    if is_usual(name) or len(frame) < 2 or not frame[name].is_unique:
        return False
    values = grade_keys(frame[name])
    return not any(values & grade_keys(frame[other]) for other in names if other != name)
