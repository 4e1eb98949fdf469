"""Decide which columns of a table hold the case, the rater, the grades and so on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ensunc.data.labels import grade_key, normalise_text, number
from ensunc.errors import InputError, format_argument, format_list, warn
from ensunc.grades.continuous import loose_numbers
from ensunc.grades.continuous_checks import has_many_numbers, unlike_columns
from ensunc.grades.scale import CONTINUOUS_ADVICE
from ensunc.hints import Grade
from ensunc.tables.cells import NO_VALUE, each_value
from ensunc.tables.columns import (
    DERIVED_COLUMN,
    RATER_COLUMN,
    RATER_NOUNS,
    USUAL,
    Columns,
    case_columns,
    columns,
    find_column,
    find_role_column,
    format_columns,
    key,
    require_single,
    source,
    usual_column,
)

_MIN_GROUPS = 10
_VALUE_NAMES = ("value", "measurement")
_RATER_TITLE = re.compile(rf"consultant|senior|arbit|attending|{RATER_NOUNS.replace(' ', '|')}")
# The minus in count_-1 belongs to the grade.
COUNT_PREFIX = re.compile(r"(?:counts?|votes?|n)(?:[ _.:]+(?=-\d)|[ _.:-]+(?=\S))", re.IGNORECASE)


@dataclass(frozen=True)
class ColumnOptions:
    """The layout and columns that the user, or the exporting tool, specified. None means detect."""

    layout: str | None = None
    case: Columns = None
    grade: str | None = None
    raters: Columns = None
    rater: str | None = None
    group: str | None = None
    adjudicated: str | None = None
    split: str | None = None
    order: str | None = None
    continuous: bool = False


@dataclass
class ColumnRoles:
    """The layout of a table, and the column or columns that were chosen for each role."""

    case: list[str]
    layout: str = ""
    grades: list[str] = field(default_factory=list)
    rater: str | None = None
    group: str | None = None
    adjudicated: str | None = None
    split: str | None = None
    order: str | None = None

    def taken(self) -> list[str]:
        single = (self.rater, self.group, self.adjudicated, self.split, self.order)
        return [*self.case, *self.grades, *(name for name in single if name)]


def find_roles(
    frame: pd.DataFrame, requested: ColumnOptions, classes: Sequence[Grade] | None
) -> ColumnRoles:
    roles = ColumnRoles(case_columns(frame, requested.case))
    if requested.raters is not None:
        roles.layout = requested.layout or "wide"
        roles.grades = columns(frame, requested.raters, "`raters`")
        if requested.grade is not None or requested.layout == "long":
            raise InputError(
                "`raters` is for a column per rater, `grade` for a row per reading. Give one."
            )
    elif requested.grade is not None:
        roles.layout = "long"
        roles.grades = [find_column(frame, requested.grade, "`grade`")]
    # Roles that the user named come first, so that a guess cannot take their columns.
    other_roles = ("rater", "group", "split", "order", "adjudicated")
    for role in sorted(other_roles, key=lambda role: getattr(requested, role) is None):
        taken = roles.taken()
        if role == "group" and len(roles.case) > 1:
            # A patient can be part of a case's id and still be its group.
            taken = [name for name in taken if name not in roles.case]
        setattr(roles, role, find_role_column(frame, role, getattr(requested, role), taken))
    # Beside reader_1 and reader_2, a column "expert" holds grades and not raters' names.
    numbered = [name for name in frame.columns if RATER_COLUMN.fullmatch(normalise_text(name))]
    if (
        requested.rater is None
        and not roles.grades
        and len(numbered) > 1
        and not frame.duplicated(roles.case).any()
    ):
        _require_not_questions(frame, roles.rater, numbered)
        roles.rater = None
    if roles.group is None and len(roles.case) > 1:
        roles.group = _group_in_id(frame, roles.case)
    if not roles.grades:
        roles.layout, roles.grades = _detect_layout(frame, roles, requested, classes)
    if roles.layout == "counts" and requested.raters is None:
        roles.grades = _drop_total_column(frame, roles.grades)
    if roles.layout != "long":
        roles.rater = roles.order = None
    require_single(frame, roles.taken())
    return roles


def _require_not_questions(frame: pd.DataFrame, rater: str | None, numbered: list[str]) -> None:
    """Beside a column of raters' names, label_1 and label_2 are more likely two questions."""
    if rater is None or not all(key(name).startswith(("label", "rating")) for name in numbered):
        return
    names = grade_keys(frame[rater])
    if not names <= set.union(*(grade_keys(frame[name]) for name in numbered)):
        raise InputError(
            f"In {source(frame)}, {rater} names one rater for each case, so "
            f"{format_list(numbered)} seem to be questions. If they are, give "
            f"{format_columns('findings', numbered)}. If they are raters, give "
            f"{format_columns('raters', numbered)}."
        )


def grade_keys(cells: pd.Series) -> set[str]:
    return set(map(grade_key, cells.unique())) - NO_VALUE


def candidate_columns(frame: pd.DataFrame, taken: Sequence[str]) -> list[str]:
    """List the columns that could hold grades."""
    # "Agree" is a point on a scale only beside "disagree". Alone, it summarises the raters.
    has_disagree = any("disagree" in key(name) for name in frame.columns)
    summaries = () if has_disagree else ("agree", "agreed", "agreement")
    return [
        name
        for name in frame.columns
        if name not in taken
        and not DERIVED_COLUMN.search(normalise_text(name))
        and not name.startswith("unnamed ")
        and key(name) not in summaries
    ]


def _group_in_id(frame: pd.DataFrame, parts: list[str]) -> str:
    """Choose the id's first column as the group, unless it has too few values to split by."""
    sizes = frame[parts].nunique()
    return parts[0] if sizes[parts[0]] >= _MIN_GROUPS else str(sizes.idxmax())


def _detect_layout(
    frame: pd.DataFrame,
    roles: ColumnRoles,
    requested: ColumnOptions,
    classes: Sequence[Grade] | None,
) -> tuple[str, list[str]]:
    """Return the layout, and the columns that hold grades or counts."""
    layout, candidates = requested.layout, candidate_columns(frame, roles.taken())
    grade = usual_column(frame, "grade", roles.taken())
    if requested.continuous and layout != "counts":
        candidates = [name for name in candidates if not _holds_only_text(frame[name])]
        usual = grade if grade in candidates else None
        grade = next((name for name in candidates if key(name) in _VALUE_NAMES), usual)
    may_be_wide = layout in (None, "wide") and not roles.rater
    if may_be_wide and (raters := _rater_columns(frame, candidates)):
        others = [name for name in candidates if name not in raters]
        _check_further_raters(frame, raters, others, requested.continuous)
        return "wide", raters
    if layout == "long" or (layout is None and (grade or roles.rater or len(candidates) == 1)):
        if grade is None and len(candidates) != 1:
            raise InputError(
                f"No column of {source(frame)} is named like a grade. Give `grade` one of "
                f"{format_list(candidates or frame.columns, 30)}, or `findings` several of them."
                + _advise_on_numbers(frame, candidates, requested)
            )
        if layout is None and grade and not roles.rater:
            _check_single_grade_column(frame, roles, grade, candidates)
        return "long", [grade or candidates[0]]
    counts = _count_columns(candidates, classes)
    if layout != "wide" and counts:
        return "counts", counts
    if layout == "counts":
        return "counts", [name for name in candidates if name != grade]
    _check_all_are_raters(frame, roles, requested, candidates)
    return "wide", candidates


def _holds_only_text(cells: pd.Series) -> bool:
    return bool(grade_keys(cells)) and not np.isfinite(loose_numbers(cells)).any()


def _advise_on_numbers(frame: pd.DataFrame, names: list[str], requested: ColumnOptions) -> str:
    could_be_measured = any(has_many_numbers(frame[name].unique()) for name in names)
    return f" {CONTINUOUS_ADVICE}" if could_be_measured and not requested.continuous else ""


def _check_all_are_raters(
    frame: pd.DataFrame, roles: ColumnRoles, requested: ColumnOptions, candidates: list[str]
) -> None:
    """Refuse to guess that every candidate is a rater if the table could mean something else."""
    values = {name: grade_keys(frame[name]) for name in candidates}
    layout = requested.layout
    could_be_counts = all(value.isdigit() for name in candidates for value in values[name])
    if layout is None and candidates and could_be_counts and not requested.continuous:
        advice = _advise_on_numbers(frame, candidates, requested)
        if candidates[0] == "2" and roles.case == ["1"]:
            raise InputError(
                f"{source(frame)} has no header. Give `grade` one of {format_list(candidates)}, or "
                f"`layout='wide'` if each is a rater.{advice}"
            )
        raise InputError(
            f"In {source(frame)}, the columns {format_list(candidates)} could hold counts of votes "
            "or one rater's grades each. Say which with `layout='counts'` or `layout='wide'`. If "
            f"they are cases, and the rows raters, give `layout='transposed'`.{advice}"
        )
    unlike = [
        name
        for name in candidates
        if not any(values[name] & values[other] for other in candidates if other != name)
    ]
    if requested.continuous:
        unlike = unlike_columns(frame, candidates, candidates)
    if layout == "wide" and len(unlike) == len(candidates) > 1:
        unlike = []
    # In a short table, a rater can share no grade with the others by chance.
    has_unlike = unlike and len(frame) > 5 * len(candidates)
    if len(candidates) < 2 or has_unlike or _mixes_numbers_and_text(values):
        raise InputError(
            f"It is not clear which columns of {source(frame)} hold grades. Name them with "
            f"`raters` or `grade`; the columns are {format_list(frame.columns, 30)}."
            + _advise_on_numbers(frame, candidates, requested)
        )


def _check_single_grade_column(
    frame: pd.DataFrame, roles: ColumnRoles, grade: str, candidates: list[str]
) -> None:
    """With a row per case, a column "label" could be a summary of other columns of grades."""
    if len(candidates) < 3 or frame.duplicated(roles.case).any():
        return
    values = {name: grade_keys(frame[name]) for name in candidates}
    grades = values.pop(grade, set())
    alike = [
        name
        for name, keys in values.items()
        if keys & grades or (keys and all(map(str.isdigit, keys)))
    ]
    if len(alike) > 1:
        raise InputError(
            f"In {source(frame)}, the grades could be in {grade} or in {format_list(alike)}. "
            f"Say which with {format_argument('grade', grade)}, or with `raters` (and "
            "`layout='counts'` for counts of votes)."
        )


def _mixes_numbers_and_text(values: dict[str, set[str]]) -> bool:
    is_text = {all(number(cell) is None for cell in cells) for cells in values.values() if cells}
    return len(is_text) > 1


def _rater_columns(frame: pd.DataFrame, candidates: list[str]) -> list[str]:
    questions: dict[str, list[str]] = {}
    for name in candidates:
        if match := RATER_COLUMN.fullmatch(normalise_text(name)):
            questions.setdefault(match[1], []).append(name)
    sets = [names for names in questions.values() if len(names) > 1]
    if len(sets) > 1:
        choices = " or ".join(format_columns("raters", names) for names in sets)
        raise InputError(
            f"{source(frame)} has raters' answers to several questions. Give {choices}."
        )
    return sets[0] if sets else []


def _check_further_raters(
    frame: pd.DataFrame, raters: list[str], others: list[str], continuous: bool
) -> None:
    """Ask about other columns that hold much the same grades, since they may be raters too."""
    grades = set.union(*(grade_keys(frame[name]) for name in raters))
    values = {name: grade_keys(frame[name]) for name in others if key(name) not in USUAL["grade"]}
    alike = [
        name
        for name, cells in values.items()
        if cells
        and len(cells - grades) <= 1
        and (cells & grades or _RATER_TITLE.search(normalise_text(name)))
    ]
    if continuous:
        unlike = unlike_columns(frame, list(values), raters)
        alike = [name for name in values if name not in unlike]
    if not alike:
        return
    message = (
        f"In {source(frame)}, {format_list(alike)} holds grades like {format_list(raters)}. "
        f"If those are raters too, give {format_columns('raters', [*raters, *alike])}; if not, "
        f"{format_columns('raters', raters)}."
    )
    if any(len(values[name]) > 1 and values[name] <= grades for name in alike):
        raise InputError(message)
    warn(f"{message} For now it is left out.")


def _drop_total_column(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """Drop a last column named "all", "sum" or "n", if it is the total of the others."""
    if len(names) < 3 or key(COUNT_PREFIX.sub("", names[-1])) not in ("all", "sum", "n"):
        return names
    counts = np.nan_to_num([each_value(frame[name], number, float) for name in names])
    return names[:-1] if (counts[:-1].sum(0) == counts[-1]).all() else names


def _count_columns(candidates: list[str], classes: Sequence[Grade] | None) -> list[str]:
    prefixed = [
        name
        for name in candidates
        if COUNT_PREFIX.match(name) and not re.search("raters|votes$", normalise_text(name))
    ]
    if len(prefixed) > 1:
        return prefixed
    # Numbers as headers could equally be raters 1, 2 and 3.
    keys = {grade_key(label) for label in classes or () if number(str(label)) is None}
    return [name for name in candidates if grade_key(name) in keys]
