"""What a grades table says of each case beside its votes."""

import re

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text, positions
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.layouts import one_spelling
from ensunc.grades.roles import Roles
from ensunc.grades.scale import Scale
from ensunc.grades.sources import Places
from ensunc.tables import columns as named
from ensunc.tables.cells import each_value, is_missing

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev", "tune"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "held-out"), "test"),
}
_RESERVED = re.compile(
    r"case|class|grade|member|component|reading|votes|probability|grade_value|fold|group|split"
    r"|adjudicated|(component|reading)_.*|.*_strlen|[^a-zA-Z].*|"
)


def variable_name(column: str) -> str:
    """A column's name as NetCDF allows it, and clear of the format's own names."""
    name = re.sub(r"[^a-zA-Z0-9]+", "_", column).strip("_")[:100]
    return f"column_{name}" if _RESERVED.fullmatch(name) else name


def _per_case(cells: np.ndarray, case: np.ndarray, cases: int) -> tuple[np.ndarray, np.ndarray]:
    """Each case's first value that is not blank, and the rows that contradict it."""
    filled = np.flatnonzero(cells != "")[::-1]
    values = np.full(cases, "", dtype=object)
    values[case[filled]] = cells[filled]
    return values, np.flatnonzero((cells != "") & (cells != values[case]))


def _constant(
    frame: pd.DataFrame, name: str, cells: np.ndarray, case: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    values, clashes = _per_case(cells, case, len(ids))
    if len(clashes):
        row = clashes[0]
        raise InputError(
            f"{Places(frame)[row]}: case {ids[case[row]]} has {name} {cells[row]}, but "
            f"{values[case[row]]} on an earlier row. Correct one, or add {name} to --case."
        )
    return values


def _graded(frame: pd.DataFrame, name: str, scale: Scale) -> np.ndarray:
    codes = scale.codes(frame[name].to_numpy(dtype=object), Places(frame))
    return np.array([*scale.labels, ""], dtype=object)[codes]


def case_variables(
    frame: pd.DataFrame, roles: Roles, case: np.ndarray, ids: np.ndarray, scale: Scale
) -> dict[str, np.ndarray]:
    variables = {}
    if roles.group:
        cells = np.where(is_missing(frame[roles.group]), "", one_spelling(frame[roles.group]))
        if (cells == "").all():
            cells = frame[roles.group].to_numpy(dtype=object)
        variables["group"] = _constant(frame, roles.group, cells, case, ids)
        if (blank := variables["group"] == "").any():
            warn(
                f"Cases {format_list(ids[blank])} have no {roles.group}; each counts as its own group."
            )
            variables["group"][blank] = "case " + ids[blank]
    if roles.adjudicated:
        cells = _graded(frame, roles.adjudicated, scale)
        variables["adjudicated"] = _constant(frame, roles.adjudicated, cells, case, ids)
    if roles.split:
        cells = each_value(frame[roles.split], lambda text: SPLITS.get(normalise_text(text), text))
        variables["split"] = _constant(frame, roles.split, cells, case, ids)
        if odd := set(variables["split"]) - set(SPLITS):
            raise InputError(
                f"Column {roles.split} of {named.source(frame)} holds "
                f"{format_list(map(repr, sorted(odd)))}. "
                "Mark every case train, validation or test, or rename the column."
            )
    for name in frame.columns:
        if name not in roles.taken() or (name in roles.case and len(roles.case) > 1):
            values, clashes = _per_case(frame[name].to_numpy(dtype=object), case, len(ids))
            if not len(clashes) and not name.startswith("unnamed "):
                key = variable_name(name)
                while key in variables:
                    key += "_"
                variables[key] = values
    return variables


def read_adjudicated(frame: pd.DataFrame, roles: Roles) -> tuple[pd.DataFrame, np.ndarray, str]:
    """A separate table of adjudicated grades, its case ids and the column of grades."""
    case = named.case_columns(frame, roles.case, or_usual=True)
    rest = [name for name in frame.columns if name not in case]
    name = named.usual_column(frame, "adjudicated") or named.usual_column(frame, "grade")
    if name is None and len(rest) != 1:
        raise InputError(
            f"It is not clear which column of {named.source(frame)} holds the adjudicated grade. "
            f"Rename one of {format_list(rest)} to 'adjudicated'."
        )
    named.require_single(frame, [name or rest[0]])
    named.require_one_row_per_case(frame, case, [name or rest[0]])
    return frame, named.case_ids(frame, case), name or rest[0]


def align_adjudicated(
    table: tuple[pd.DataFrame, np.ndarray, str], ids: np.ndarray, scale: Scale
) -> np.ndarray:
    frame, its_ids, name = table
    place = positions(its_ids, ids)
    if (place < 0).any():
        message = f"{named.source(frame)} has cases that no rater graded: {format_list(its_ids[place < 0])}."
        if (place < 0).all():
            raise InputError(f"{message} Use the same ids in both tables.")
        warn(message)
    adjudicated = np.full(len(ids), "", dtype=object)
    adjudicated[place[place >= 0]] = _graded(frame, name, scale)[place >= 0]
    return adjudicated
