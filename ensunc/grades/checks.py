"""Warn or stop when a table of grades seems to have been read in the wrong way."""

import re
from statistics import multimode

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text
from ensunc.errors import InputError, format_argument, format_list, warn
from ensunc.grades.ids import TRANSPOSED_ADVICE
from ensunc.grades.roles import ColumnRoles, candidate_columns, grade_keys
from ensunc.measures.differences import cases_that_vary
from ensunc.tables.columns import (
    FIRST_UNNAMED,
    RATER_COLUMN,
    advise_on_repeats,
    distinguishing_columns,
    format_columns,
    format_condition,
    key,
    source,
    usual_column,
)

_CASE_NAME = re.compile(
    r"(case|image|img|item|scan|patient|subject|sample|slide|lesion|nodule|q)[\W_]*\d.*"
    r"|.*\.(png|jpe?g|tiff?|dcm|nii(\.gz)?)"
)
# Fewer cases than this could show a pattern by chance.
_ENOUGH_CASES = 10
_MOST_GRADES = 10
_CASE_NOUN = re.compile("task|unit|item|case|image|img|file|scan|sample|question|url")
_DERIVED_RATER = re.compile(
    r"(consensus|majority|adjudicat|reference|gold|ground.?truth|truth)\w*( \w+)?"
)
_PART_OF_A_CASE = re.compile(
    r"(lesion|nodule|eye|side|laterality|study|series|exam|visit|tooth|roi|tile|patch|cell|view"
    r"|slice|region|question|finding)(id|no|number|name)?"
)


def check_letter_case(ids: np.ndarray, frame: pd.DataFrame) -> None:
    folded = list(map(str.casefold, ids))
    if len(set(folded)) < len(folded):
        clashing = pd.Index(folded, dtype=object).duplicated(keep=False)
        raise InputError(
            f"{source(frame)} has case ids that differ only in letter case: "
            f"{format_list(sorted(ids[clashing], key=normalise_text))}. Spell each case one way, "
            "or rename different cases."
        )


def check_repeats(
    rows: pd.DataFrame, roles: ColumnRoles, case: np.ndarray, raters: np.ndarray
) -> None:
    """Warn if a rater graded a case twice. If most did, there may be several findings."""
    rater, names = pd.factorize(raters)
    repeated = pd.Index(case * len(names) + rater).duplicated(keep=False) & (names != "")[rater]
    if not repeated.any() or roles.rater is None:
        return
    distinguishing = distinguishing_columns(rows, [*roles.case, roles.rater], roles.grades)
    if repeated.mean() > 0.5 and distinguishing and roles.order not in distinguishing:
        raise InputError(
            f"In {source(rows)}, most raters grade the same case on several rows. "
            f"{advise_on_repeats(rows, roles.case, distinguishing)} If they are repeated readings "
            f"of one question, give {format_argument('order', distinguishing[0])}."
        )
    warn(
        f"{source(rows)}, rows {format_list(rows.index[repeated])}: a rater graded the same case "
        "more than once. Every reading is kept."
    )


def warn_if_cases_are_pooled(frame: pd.DataFrame, roles: ColumnRoles) -> None:
    """Warn if an unused column varies within cases. It may name raters, lesions or questions."""
    unused = [name for name in frame.columns if name not in roles.taken()]
    if not unused:
        return
    if not frame.duplicated(roles.case).any():
        _warn_if_ids_number_readings(frame, roles, unused)
        return
    for name in unused:
        if (
            _PART_OF_A_CASE.fullmatch(key(name))
            and frame.groupby(roles.case)[name].nunique().max() > 1
        ):
            warn(
                f"In {source(frame)}, the rows of a {format_list(roles.case)} count as readings "
                f"of one case, whatever their {name}. If each {name} is a case of its own, give "
                f"{format_columns('case', [*roles.case, name])}."
            )
            return
    if roles.rater or roles.order:
        return
    if distinguishing := distinguishing_columns(frame, roles.case, roles.taken()):
        name = distinguishing[0]
        warn(
            f"Each row of {source(frame)} counts as one reading, whatever its {name}. "
            f"If that column names raters, give {format_argument('rater', name)}; if it names "
            f"cases, {format_columns('case', [*roles.case, name])}; if it names questions, "
            f"{format_condition(frame, name)}."
        )


def warn_if_transposed(frame: pd.DataFrame, roles: ColumnRoles) -> None:
    headers = [normalise_text(name) for name in roles.grades]
    if all(map(RATER_COLUMN.fullmatch, headers)):
        return
    ids = map(normalise_text, frame[roles.case[0]])
    ids_name_raters = all(
        RATER_COLUMN.fullmatch(text) or text.startswith(("dr ", "dr.")) for text in ids
    )
    headers_name_cases = all(map(_CASE_NAME.fullmatch, headers))
    if ids_name_raters or headers_name_cases or len(headers) > max(len(frame), 7):
        warn(
            f"{source(frame)} is read as {len(frame):,} cases by {len(headers):,} raters. "
            f"{TRANSPOSED_ADVICE}. If this is right, {format_columns('case', roles.case)} says so."
        )


def warn_of_unused_grades(frame: pd.DataFrame, roles: ColumnRoles) -> None:
    """Check the values of the columns that were passed over for names such as "final" or none."""
    candidates = candidate_columns(frame, [])
    passed_over = [name for name in frame.columns if name not in (*candidates, *roles.taken())]
    if not passed_over:
        return
    grades = set.union(*(grade_keys(frame[name]) for name in roles.grades))
    for name in passed_over:
        values = grade_keys(frame[name])
        if name == FIRST_UNNAMED or len(values) < 2 or not values <= grades:
            continue
        if not _follows_from_readings(frame, name, roles.grades):
            warn(
                f"In {source(frame)}, {name} holds grades, and is not a summary of the raters. If "
                f"it is a rater too, give {format_columns('raters', [*roles.grades, name])}; if "
                f"not, {format_columns('raters', roles.grades)}. For now it is left out."
            )


def _follows_from_readings(frame: pd.DataFrame, name: str, raters: list[str]) -> bool:
    """Whether cases with the same readings have the same value, except where those are tied."""
    value_by_readings: dict[tuple[str, ...], str] = {}
    for value, *cells in frame[[name, *raters]].drop_duplicates().to_numpy():
        readings = tuple(sorted(filter(None, cells)))
        is_tied = len(multimode(readings)) > 1
        if value and not is_tied and value_by_readings.setdefault(readings, value) != value:
            return False
    return True


def _warn_if_ids_number_readings(
    frame: pd.DataFrame, roles: ColumnRoles, unused: list[str]
) -> None:
    """Warn if the id is a column "id" that never repeats, while a case-like column does repeat."""
    if key(roles.case[0]) not in ("id", "uid"):
        return

    def could_be_case(name: str) -> bool:
        is_read_once_each = roles.rater and not frame.duplicated([name, roles.rater]).any()
        is_mostly_reread = _ENOUGH_CASES <= frame[name].nunique() <= len(frame) / 2
        return bool(_CASE_NOUN.match(key(name)) or (is_read_once_each and is_mostly_reread))

    repeating = [
        name for name in unused if 1 < frame[name].nunique() < len(frame) and could_be_case(name)
    ]
    if repeating:
        warn(
            f"Each row of {source(frame)} counts as a case, by its {roles.case[0]}. If the cases "
            f"are named in {repeating[0]}, give {format_argument('case', repeating[0])}."
        )


def warn_of_derived_raters(frame: pd.DataFrame, roles: ColumnRoles) -> None:
    names = frame[roles.rater].unique() if roles.rater else ()
    if derived := [name for name in names if _DERIVED_RATER.fullmatch(normalise_text(name))]:
        warn(
            f"In {source(frame)}, the rows of {format_list(derived)} count as a rater's readings. "
            "If they sum up the others, move them to a table for `adjudicated`."
        )


def warn_if_grades_never_differ(frame: pd.DataFrame, roles: ColumnRoles, votes: np.ndarray) -> None:
    """A column such as "label" can be the question, or a reference, and not the rater's answer."""
    if (votes.sum(1) > 1).sum() < _ENOUGH_CASES or (votes.max(1) < votes.sum(1)).any():
        return
    for name in frame.columns.drop(roles.taken()):
        if frame[name].nunique() > _MOST_GRADES:
            continue
        by_case = frame.groupby(roles.case)[name].nunique()
        if by_case.min() == 1 < by_case.max():
            warn(
                f"In {source(frame)}, the raters never differ in {roles.grades[0]}, but they do in "
                f"{name}. If that holds their answers, give {format_argument('grade', name)}."
            )
            return


def warn_if_values_never_differ(
    frame: pd.DataFrame, roles: ColumnRoles, values: np.ndarray
) -> None:
    """A column such as "grade" can be a fact about the case, and not what was measured."""
    is_compared = (~np.isnan(values)).sum(1) > 1
    if is_compared.sum() >= _ENOUGH_CASES and not cases_that_vary(values).any():
        warn(
            f"In {source(frame)}, the raters never differ in {format_list(roles.grades)}. If their "
            "own measurements are elsewhere, name those with `grade` or `raters`."
        )


def warn_if_group_splits_patients(frame: pd.DataFrame, roles: ColumnRoles) -> None:
    """A column "group" can be a study's arm or batch."""
    other = usual_column(frame, "group", roles.taken())
    if key(roles.group or "") != "group" or other is None:
        return
    if frame[frame[other] != ""].groupby(other)[roles.group].nunique().max() > 1:
        warn(
            f"Cases are split by {roles.group}, so one {other} can be in both training and "
            f"testing. To prevent that, give {format_argument('group', other)}."
        )
