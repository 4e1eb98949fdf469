"""Signs that a table of grades means something other than it is read as."""

import re

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.ids import IF_TRANSPOSED
from ensunc.grades.layouts import LIKE_A_CASE
from ensunc.grades.roles import Roles, flag_value
from ensunc.tables import columns as named
from ensunc.tables.columns import RATER_COLUMN, source

_OF_A_CASE = re.compile("task|unit|item|case|image|img|file|scan|sample|question|url")
_NO_RATER = re.compile(
    r"(consensus|majority|adjudicat|reference|gold|ground.?truth|truth)\w*( \w+)?"
)
_PART = re.compile(
    r"(lesion|nodule|eye|side|laterality|study|series|exam|visit|tooth|roi|tile|patch|cell|view|slice|region|question|finding)(id|no|number|name)?"
)


def check_letter_case(ids: np.ndarray, frame: pd.DataFrame) -> None:
    alike = pd.Index([text.casefold() for text in ids], dtype=object).duplicated(keep=False)
    if alike.any():
        raise InputError(
            f"{named.source(frame)} has case ids that differ only in letter case: "
            f"{format_list(sorted(ids[alike], key=normalise_text))}. Spell each case one way, or "
            "rename different cases."
        )


def check_repeats(rows: pd.DataFrame, roles: Roles, case: np.ndarray, who: np.ndarray) -> None:
    again = pd.DataFrame({"case": case, "rater": who}).duplicated(keep=False).to_numpy() & (
        who != ""
    )
    if not again.any() or roles.rater is None:
        return
    apart = named.telling_apart(rows, [*roles.case, roles.rater], roles.grades)
    if again.mean() > 0.5 and apart and roles.order not in apart:
        raise InputError(
            f"In {named.source(rows)}, most raters grade the same case on several rows. "
            f"{named.advice(rows, roles.case, apart)} If they are repeated readings of one "
            f"question, give --order {flag_value(apart[:1])}."
        )
    warn(
        f"{named.source(rows)}, rows {format_list(rows.index[again])}: a rater graded the same case "
        "more than once. Every reading is kept."
    )


def check_pooled(frame: pd.DataFrame, roles: Roles) -> None:
    """A column that tells a case's rows apart may be its raters, its lesions or its questions."""
    free = [name for name in frame.columns if name not in roles.taken()]
    if not frame.duplicated(roles.case).any():
        _check_row_ids(frame, roles, free)
        return
    for name in free:
        if _PART.fullmatch(named.key(name)) and frame.groupby(roles.case)[name].nunique().max() > 1:
            warn(
                f"In {named.source(frame)}, the rows of a {format_list(roles.case)} count as readings "
                f"of one case, whatever their {name}. If each {name} is a case of its own, give "
                f"--case {flag_value([*roles.case, name])}."
            )
            return
    if roles.rater or roles.order:
        return
    if apart := named.telling_apart(frame, roles.case, roles.taken()):
        first = f"{apart[0]}={frame[apart[0]].iloc[0]}"
        warn(
            f"Each row of {named.source(frame)} counts as one reading, whatever its {apart[0]}. "
            f"If that column names raters, give --rater {flag_value(apart[:1])}; if it names "
            f"cases, --case {flag_value([*roles.case, apart[0]])}; if it names questions, --where "
            f"{flag_value([first])}."
        )


def warn_if_transposed(frame: pd.DataFrame, roles: Roles) -> None:
    ids = frame[roles.case[0]].map(normalise_text)
    like_raters = ids.map(
        lambda text: bool(RATER_COLUMN.fullmatch(text)) or text.startswith(("dr ", "dr."))
    ).all()
    like_cases = all(LIKE_A_CASE.fullmatch(normalise_text(name)) for name in roles.grades)
    of_raters = all(RATER_COLUMN.fullmatch(normalise_text(name)) for name in roles.grades)
    if not of_raters and (like_raters or like_cases or len(roles.grades) > max(len(frame), 7)):
        warn(
            f"{source(frame)} is read as {len(frame):,} cases by {len(roles.grades):,} raters. "
            f"{IF_TRANSPOSED}. If this is right, --case {flag_value(roles.case)} says so."
        )


def _check_row_ids(frame: pd.DataFrame, roles: Roles, free: list[str]) -> None:
    """A column `id` that never repeats may number the readings."""
    repeating = [
        name
        for name in free
        if _OF_A_CASE.match(named.key(name)) and 1 < frame[name].nunique() < len(frame)
    ]
    if repeating and named.key(roles.case[0]) in ("id", "uid"):
        warn(
            f"Each row of {source(frame)} counts as a case, by its {roles.case[0]}. If the cases "
            f"are named in {repeating[0]}, give --case {flag_value(repeating[:1])}."
        )


def warn_of_derived_raters(frame: pd.DataFrame, roles: Roles) -> None:
    names = frame[roles.rater].unique() if roles.rater else ()
    if derived := [name for name in names if _NO_RATER.fullmatch(normalise_text(name))]:
        warn(
            f"In {source(frame)}, the rows of {format_list(derived)} count as a rater's readings. If "
            "they sum up the others, move them to a table for --adjudicated."
        )
