"""The cases' ids in a table that has no column named for them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ensunc.data.labels import as_text, grade_key, normalise_text, number
from ensunc.errors import InputError
from ensunc.grades.roles import Asked, free_columns, grade_keys
from ensunc.tables import columns as named
from ensunc.tables.cells import NO_VALUE, each_value
from ensunc.tables.columns import FIRST_UNNAMED, RATER_COLUMN, source

ROW = "case"
IF_TRANSPOSED = "If its rows are raters and its columns cases, give --layout transposed"
_IF_WIDE = "If each row is a case and each column a rater, give --layout wide"


def with_ids(frame: pd.DataFrame, asked: Asked) -> tuple[pd.DataFrame, Asked]:
    """Ids may be in an unnamed first column. Without any, the rows are the cases 0, 1, ..."""
    if asked.case is not None or named.usual_case(frame):
        return frame, asked
    has_ids = _first_holds_ids if frame.attrs["has_header"] else _first_of_bare_holds_ids
    if has_ids(frame, asked):
        return frame, asked
    return with_row_ids(frame), replace(asked, case=ROW)


def with_row_ids(frame: pd.DataFrame) -> pd.DataFrame:
    """A blank row is still a case, so that the later ones keep their numbers."""
    return frame.assign(**{ROW: as_text(frame.index - frame.attrs["first_row"])})


def first_holds_grades(frame: pd.DataFrame) -> bool:
    """Whether the first column is like the others, and so no id."""
    if frame.shape[1] == 1:
        return True
    if frame.columns[0] == FIRST_UNNAMED:
        return False
    others = set.union(*(grade_keys(frame[name]) for name in frame.columns[1:200]))
    return bool(
        np.isin(each_value(frame.iloc[:, 0], grade_key), [*others, *NO_VALUE]).mean() >= 0.75
    )


def _is_row_per_case(asked: Asked) -> bool:
    return asked.layout in ("wide", "counts") or asked.raters is not None


def _first_of_bare_holds_ids(frame: pd.DataFrame, asked: Asked) -> bool:
    if asked.grade is not None or asked.layout == "long" or not first_holds_grades(frame):
        return True
    if not _is_row_per_case(asked):
        raise InputError(
            f"{source(frame)} has no header, and its first column looks like the others. "
            f"{_IF_WIDE}, or --layout counts for counts of votes. {IF_TRANSPOSED}. If the first "
            f"column holds ids, give --case {frame.columns[0]}."
        )
    return False


def _first_holds_ids(frame: pd.DataFrame, asked: Asked) -> bool:
    """False where the rows will do as cases, and an error where the id may be in another column."""
    names, unnamed = free_columns(frame, []), frame.columns[0] == FIRST_UNNAMED
    of_raters = [name for name in names if RATER_COLUMN.fullmatch(normalise_text(name))]
    row_per_case = _is_row_per_case(asked) or len(of_raters) > 1
    rater = asked.rater or named.usual_column(frame, "rater")
    is_long = bool(rater or asked.grade or named.usual_column(frame, "grade"))
    if unnamed and not _numbers_rows(frame[FIRST_UNNAMED], is_long and not row_per_case):
        return True
    grades = [] if asked.raters is None else named.columns(frame, asked.raters, "--raters")
    may_be_ids = any(_is_like_ids(frame, name, names) for name in names if name not in grades)
    if row_per_case and not may_be_ids:
        return unnamed
    if rater or "bookkeeping" in frame.attrs:
        raise named.no_case_column(frame, f" {IF_TRANSPOSED}.")
    raise named.no_case_column(frame, "" if may_be_ids or is_long else f" {_IF_WIDE}.")


def _numbers_rows(index: pd.Series, of_readings: bool) -> bool:
    """Whether it is the index that pandas or R adds, perhaps of a selection of the readings."""
    if not index.is_unique or not index.str.isdigit().all():
        return False
    return of_readings or bool((np.diff(each_value(index, number, float)) == 1).all())


def _is_like_ids(frame: pd.DataFrame, name: str, names: list[str]) -> bool:
    """Whether a column tells every row apart, by values that no other column has."""
    if named.is_usual(name) or len(frame) < 2 or not frame[name].is_unique:
        return False
    own = grade_keys(frame[name])
    return not any(own & grade_keys(frame[other]) for other in names if other != name)
