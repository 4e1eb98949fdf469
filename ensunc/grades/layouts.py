"""Which column of a grades table holds what, and the table as a row per reading."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
import pandas as pd

from ensunc.errors import InputError, listing, one_of
from ensunc.hints import Grade, TableLayout
from ensunc.labels import grade_key, normalise_text, number
from ensunc.tables import columns as named
from ensunc.tables.columns import DERIVED_COLUMN, RATER_COLUMN, Columns, source
from ensunc.tables.read import MISSING, each_value

LAYOUTS = get_args(TableLayout)
_FEWEST_GROUPS = 10
# Not 1.000 or 1,000, which is also how a spreadsheet shows the count 1.
_THOUSANDS = re.compile(r"(?!\d+[.,]000$)[1-9]\d{0,2}([.,\s]\d{3})+")
COUNT_PREFIX = re.compile(r"(?:counts?|votes?|n)[ _.:-]+(?=\S)", re.IGNORECASE)


@dataclass
class Roles:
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
    frame: pd.DataFrame,
    layout: str | None,
    case: Columns,
    grade: str | None,
    raters: Columns,
    others: dict[str, str | None],
    classes: Sequence[Grade] | None,
) -> Roles:
    if layout is not None:
        one_of("layout", layout, LAYOUTS)
    roles = Roles(named.case_columns(frame, case))
    if raters is not None:
        roles.layout, roles.grades = layout or "wide", named.columns(frame, raters, "--raters")
    elif grade is not None:
        roles.layout, roles.grades = "long", [named.column(frame, grade, "--grade")]
    if raters is not None and (grade is not None or layout == "long"):
        raise InputError(
            "--raters is for a column per rater, --grade for a row per reading. Give one."
        )
    for role, name in sorted(others.items(), key=lambda item: item[1] is None):
        # A patient can be part of a case's id and still be its group.
        taken = [
            n for n in roles.taken() if role != "group" or [n] == roles.case or n not in roles.case
        ]
        setattr(roles, role, named.role_column(frame, role, name, taken))
    if roles.group is None and len(roles.case) > 1:
        roles.group = _group_in_id(frame, roles.case)
    if not roles.grades:
        roles.layout, roles.grades = _layout(frame, roles, layout, classes)
    if roles.layout != "long":
        roles.rater = roles.order = None
        named.require_one_row_per_case(frame, roles.case, roles.grades)
    return roles


def _group_in_id(frame: pd.DataFrame, parts: list[str]) -> str:
    """The first part of an id of several, unless it has too few values to split by."""
    sizes = frame[parts].nunique()
    return parts[0] if sizes[parts[0]] >= _FEWEST_GROUPS else str(sizes.idxmax())


def _layout(
    frame: pd.DataFrame, roles: Roles, layout: str | None, classes: Sequence[Grade] | None
) -> tuple[str, list[str]]:
    free = [
        name
        for name in frame.columns
        if name not in roles.taken()
        and not DERIVED_COLUMN.search(normalise_text(name))
        and not name.startswith("unnamed ")
    ]
    grade = named.usual_column(frame, "grade", roles.taken())
    if layout in (None, "wide") and not roles.rater and (raters := _rater_columns(frame, free)):
        return "wide", raters
    if layout == "long" or (layout is None and (grade or roles.rater or len(free) == 1)):
        if grade is None and len(free) != 1:
            raise InputError(
                f"No column of {source(frame)} is named like a grade. Give --grade one of "
                f"{listing(free or frame.columns, 30)}."
            )
        if layout is None and grade and not roles.rater:
            _check_lone_grade(frame, roles, grade, free)
        return "long", [grade or free[0]]
    if layout != "wide" and (counts := _count_columns(free, classes)):
        return "counts", counts
    if layout == "counts":
        return "counts", [name for name in free if name != grade]
    seen = {name: set(each_value(frame[name], grade_key)) - MISSING for name in free}
    if layout is None and free and all(key.isdigit() for keys in seen.values() for key in keys):
        if free[0] == "2" and roles.case == ["1"]:
            raise InputError(f"{source(frame)} has no header. Give --grade one of {listing(free)}.")
        raise InputError(
            f"In {source(frame)}, the columns {listing(free)} could hold counts of votes or one "
            "rater's grades each. Say which with --layout counts or --layout wide."
        )
    strangers = [n for n in free if not any(seen[n] & seen[m] for m in free if m != n)]
    if len(free) < 2 or (strangers and len(frame) > 5 * len(free)) or _mixed_kinds(seen):
        raise InputError(
            f"It is not clear which columns of {source(frame)} hold grades. Name them with "
            f"--raters or --grade; the columns are {listing(frame.columns, 30)}."
        )
    return "wide", free


def _check_lone_grade(frame: pd.DataFrame, roles: Roles, grade: str, free: list[str]) -> None:
    """On a row per case, a column `label` may be the only reading, or a summary of the others."""
    if len(free) < 3 or frame.duplicated(roles.case).any():
        return
    seen = {name: set(each_value(frame[name], grade_key)) - MISSING for name in free}
    grades = seen.pop(grade, set())
    alike = [
        n for n, keys in seen.items() if keys & grades or (keys and all(map(str.isdigit, keys)))
    ]
    if len(alike) > 1:
        raise InputError(
            f"In {source(frame)}, the grades could be in {grade} or in {listing(alike)}. Say which "
            f"with --grade {grade}, or with --raters (and --layout counts for counts of votes)."
        )


def _mixed_kinds(seen: dict[str, set[str]]) -> bool:
    return len({all(number(key) is None for key in keys) for keys in seen.values() if keys}) > 1


def _rater_columns(frame: pd.DataFrame, free: list[str]) -> list[str]:
    questions: dict[str, list[str]] = {}
    for name in free:
        if match := RATER_COLUMN.fullmatch(normalise_text(name)):
            questions.setdefault(match[1], []).append(name)
    sets = [names for names in questions.values() if len(names) > 1]
    if len(sets) > 1:
        choices = " or ".join(f"--raters {','.join(names)}" for names in sets)
        raise InputError(
            f"{source(frame)} has raters' answers to several questions. Give {choices}."
        )
    if not sets:
        return []
    # A column under another name that holds the same grades may be one more rater.
    grades = {key for name in sets[0] for key in each_value(frame[name], grade_key)} - MISSING
    for name in free:
        its_grades = set(each_value(frame[name], grade_key)) - MISSING
        if (
            name not in sets[0]
            and named.key(name) not in named.USUAL["grade"]
            and len(its_grades) > 1
            and its_grades <= grades
        ):
            raise InputError(
                f"In {source(frame)}, {name} holds the same grades as {listing(sets[0])}. Say "
                f"which columns are raters, such as --raters {','.join(sets[0])}."
            )
    return sets[0]


def _count_columns(free: list[str], classes: Sequence[Grade] | None) -> list[str]:
    prefixed = [
        n
        for n in free
        if COUNT_PREFIX.match(n) and not re.search("raters|votes$", normalise_text(n))
    ]
    if len(prefixed) > 1:
        return prefixed
    # Numbers as headers could equally be raters 1, 2 and 3.
    keys = {grade_key(label) for label in classes or () if number(str(label)) is None}
    return [name for name in free if grade_key(name) in keys]


def unstack(frame: pd.DataFrame, roles: Roles) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """For each cell that could hold a grade: its row's position, its text and its rater."""
    cells = frame[roles.grades].to_numpy(dtype=object).ravel()
    row = np.repeat(np.arange(len(frame)), len(roles.grades))
    if roles.layout == "wide":
        return row, cells, np.tile(np.array(roles.grades, dtype=object), len(frame))
    return row, cells, one_spelling(frame[roles.rater]) if roles.rater else None


def one_spelling(cells: pd.Series) -> np.ndarray:
    """Names of people or groups, with those that differ only in letter case made the same."""
    spelling: dict[str, str] = {}
    for text in pd.Series(cells).value_counts().index:
        spelling.setdefault(normalise_text(text), text)
    return each_value(cells, lambda text: spelling[normalise_text(text)])


def read_counts(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    def count(text: str) -> float:
        whole = re.sub(r"\D", "", text) if _THOUSANDS.fullmatch(text) else text
        value = 0 if normalise_text(text) in MISSING else number(whole)
        return value if value is not None and 0 <= value < 2**31 and value % 1 == 0 else -1

    counts = np.stack([each_value(frame[name], count, np.int64) for name in names], axis=1)
    if (counts < 0).any():
        row, place = np.argwhere(counts < 0)[0]
        raise InputError(
            f'{source(frame)}, row {frame.index[row]}: "{frame[names[place]].iloc[row]}" under '
            f"{names[place]} is not a count. Correct it, or name the count columns with --raters."
        )
    return counts
