"""Which column of a grades table holds what."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ensunc.data.labels import grade_key, normalise_text, number
from ensunc.errors import InputError, format_list, warn
from ensunc.hints import Grade
from ensunc.tables import columns as named
from ensunc.tables.cells import NO_VALUE, each_value
from ensunc.tables.columns import DERIVED_COLUMN, RATER_COLUMN, Columns, source

_FEWEST_GROUPS = 10
_SENIOR = re.compile(rf"consultant|senior|arbit|attending|{named.PEOPLE.replace(' ', '|')}")
COUNT_PREFIX = re.compile(r"(?:counts?|votes?|n)[ _.:-]+(?=\S)", re.IGNORECASE)


@dataclass(frozen=True)
class Asked:
    """What the user, or the tool that wrote a table, says of its layout and columns."""

    layout: str | None = None
    case: Columns = None
    grade: str | None = None
    raters: Columns = None
    rater: str | None = None
    group: str | None = None
    adjudicated: str | None = None
    split: str | None = None
    order: str | None = None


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


def find_roles(frame: pd.DataFrame, asked: Asked, classes: Sequence[Grade] | None) -> Roles:
    roles = Roles(named.case_columns(frame, asked.case))
    if asked.raters is not None:
        roles.layout, roles.grades = (
            asked.layout or "wide",
            named.columns(frame, asked.raters, "--raters"),
        )
    elif asked.grade is not None:
        roles.layout, roles.grades = "long", [named.column(frame, asked.grade, "--grade")]
    if asked.raters is not None and (asked.grade is not None or asked.layout == "long"):
        raise InputError(
            "--raters is for a column per rater, --grade for a row per reading. Give one."
        )
    others = ("rater", "group", "split", "order", "adjudicated")
    for role in sorted(others, key=lambda role: getattr(asked, role) is None):
        # A patient can be part of a case's id and still be its group.
        taken = [
            n for n in roles.taken() if role != "group" or [n] == roles.case or n not in roles.case
        ]
        setattr(roles, role, named.role_column(frame, role, getattr(asked, role), taken))
    # Beside reader_1 and reader_2, a column `expert` is one more of them.
    numbered = [name for name in frame.columns if RATER_COLUMN.fullmatch(normalise_text(name))]
    if (
        asked.rater is None
        and not roles.grades
        and len(numbered) > 1
        and not frame.duplicated(roles.case).any()
    ):
        roles.rater = None
    if roles.group is None and len(roles.case) > 1:
        roles.group = _group_in_id(frame, roles.case)
    if not roles.grades:
        roles.layout, roles.grades = _layout(frame, roles, asked.layout, classes)
    if roles.layout == "counts" and asked.raters is None:
        roles.grades = _without_sum(frame, roles.grades)
    if roles.layout != "long":
        roles.rater = roles.order = None
    named.require_single(frame, roles.taken())
    return roles


def grade_keys(cells: pd.Series) -> set[str]:
    return set(map(grade_key, cells.unique())) - NO_VALUE


def free_columns(frame: pd.DataFrame, taken: Sequence[str]) -> list[str]:
    """Those that could hold grades."""
    keys = set(map(named.key, frame.columns))
    # Without its opposite, "agree" is no point of a scale but a summary of the raters.
    summaries = (
        set() if any("disagree" in key for key in keys) else {"agree", "agreed", "agreement"}
    )
    return [
        name
        for name in frame.columns
        if name not in taken
        and not DERIVED_COLUMN.search(normalise_text(name))
        and not name.startswith("unnamed ")
        and named.key(name) not in summaries
    ]


def flag_value(names: Sequence[str]) -> str:
    return shlex.quote(",".join(names))


def _group_in_id(frame: pd.DataFrame, parts: list[str]) -> str:
    """The first part of an id of several, unless it has too few values to split by."""
    sizes = frame[parts].nunique()
    return parts[0] if sizes[parts[0]] >= _FEWEST_GROUPS else str(sizes.idxmax())


def _layout(
    frame: pd.DataFrame, roles: Roles, layout: str | None, classes: Sequence[Grade] | None
) -> tuple[str, list[str]]:
    free = free_columns(frame, roles.taken())
    grade = named.usual_column(frame, "grade", roles.taken())
    if layout in (None, "wide") and not roles.rater and (raters := _rater_columns(frame, free)):
        return "wide", raters
    if layout == "long" or (layout is None and (grade or roles.rater or len(free) == 1)):
        if grade is None and len(free) != 1:
            raise InputError(
                f"No column of {source(frame)} is named like a grade. Give --grade one of "
                f"{format_list(free or frame.columns, 30)}, or --findings several of them."
            )
        if layout is None and grade and not roles.rater:
            _check_lone_grade(frame, roles, grade, free)
        return "long", [grade or free[0]]
    if layout != "wide" and (counts := _count_columns(free, classes)):
        return "counts", counts
    if layout == "counts":
        return "counts", [name for name in free if name != grade]
    seen = {name: grade_keys(frame[name]) for name in free}
    if layout is None and free and all(key.isdigit() for keys in seen.values() for key in keys):
        if free[0] == "2" and roles.case == ["1"]:
            raise InputError(
                f"{source(frame)} has no header. Give --grade one of {format_list(free)}, or --layout "
                "wide if each is a rater."
            )
        raise InputError(
            f"In {source(frame)}, the columns {format_list(free)} could hold counts of votes or one "
            "rater's grades each. Say which with --layout counts or --layout wide. If they are "
            "cases, and the rows raters, give --layout transposed."
        )
    strangers = [n for n in free if not any(seen[n] & seen[m] for m in free if m != n)]
    if layout == "wide" and len(strangers) == len(free) > 1:
        strangers = []
    if len(free) < 2 or (strangers and len(frame) > 5 * len(free)) or _mixed_kinds(seen):
        raise InputError(
            f"It is not clear which columns of {source(frame)} hold grades. Name them with "
            f"--raters or --grade; the columns are {format_list(frame.columns, 30)}."
        )
    return "wide", free


def _check_lone_grade(frame: pd.DataFrame, roles: Roles, grade: str, free: list[str]) -> None:
    """On a row per case, a column `label` may be the only reading, or a summary of the others."""
    if len(free) < 3 or frame.duplicated(roles.case).any():
        return
    seen = {name: grade_keys(frame[name]) for name in free}
    grades = seen.pop(grade, set())
    alike = [
        n for n, keys in seen.items() if keys & grades or (keys and all(map(str.isdigit, keys)))
    ]
    if len(alike) > 1:
        raise InputError(
            f"In {source(frame)}, the grades could be in {grade} or in {format_list(alike)}. Say which "
            f"with --grade {flag_value([grade])}, or with --raters (and --layout counts for "
            "counts of votes)."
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
        choices = " or ".join(f"--raters {flag_value(names)}" for names in sets)
        raise InputError(
            f"{source(frame)} has raters' answers to several questions. Give {choices}."
        )
    if sets:
        _check_further_raters(frame, sets[0], [name for name in free if name not in sets[0]])
    return sets[0] if sets else []


def _check_further_raters(frame: pd.DataFrame, raters: list[str], others: list[str]) -> None:
    """Columns under other names that hold much the same grades may be further raters."""
    grades = set.union(*(grade_keys(frame[name]) for name in raters))
    keys = {
        name: grade_keys(frame[name])
        for name in others
        if named.key(name) not in named.USUAL["grade"]
    }
    alike = [
        name
        for name, its in keys.items()
        if its and len(its - grades) <= 1 and (its & grades or _SENIOR.search(normalise_text(name)))
    ]
    if not alike:
        return
    doubt = (
        f"In {source(frame)}, {format_list(alike)} holds grades like {format_list(raters)}. "
        f"If that is of raters too, give --raters {flag_value([*raters, *alike])}; if not, "
        f"--raters {flag_value(raters)}."
    )
    if any(len(keys[name]) > 1 and keys[name] <= grades for name in alike):
        raise InputError(doubt)
    warn(f"{doubt} For now it is left out.")


def _without_sum(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """A last column with such a name may be a grade, unless it adds up the others."""
    if len(names) < 3 or named.key(COUNT_PREFIX.sub("", names[-1])) not in ("all", "sum", "n"):
        return names
    counts = np.nan_to_num([each_value(frame[name], number, float) for name in names])
    return names[:-1] if (counts[:-1].sum(0) == counts[-1]).all() else names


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
