"""Read the columns that describe a case: its group, split, adjudicated grade and any others."""

import re

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text, positions, positions_as_saved
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.continuous import NumberFormat
from ensunc.grades.layouts import unify_spelling
from ensunc.grades.roles import ColumnRoles
from ensunc.grades.scale import Scale
from ensunc.tables.cells import each_value, is_missing
from ensunc.tables.columns import (
    case_ids,
    describe_row,
    matching_id_columns,
    require_one_row_per_case,
    require_single,
    source,
    usual_column,
)
from ensunc.tables.skipped import note_columns, note_skipped

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev", "tune"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "held-out"), "test"),
}
_RESERVED = re.compile(
    r"case|class|grade|member|component|reading|votes|probability|grade_value|fold|group|split"
    r"|adjudicated|(component|reading)_.*|.*_strlen|[^a-zA-Z].*|"
)


def variable_name(column: str) -> str:
    """Turn a column's name into a valid NetCDF name that the file format does not reserve."""
    name = re.sub(r"[^a-zA-Z0-9]+", "_", column).strip("_")[:100]
    return f"column_{name}" if _RESERVED.fullmatch(name) else name


def _first_values(
    cells: np.ndarray, case: np.ndarray, n_cases: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each case's first value that is not blank, and the rows that contradict it."""
    filled = np.flatnonzero(cells != "")[::-1]
    values = np.full(n_cases, "", dtype=object)
    values[case[filled]] = cells[filled]
    return values, np.flatnonzero((cells != "") & (cells != values[case]))


def _one_value_per_case(
    frame: pd.DataFrame, name: str, cells: np.ndarray, case: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    values, clashes = _first_values(cells, case, len(ids))
    if len(clashes):
        row = clashes[0]
        raise InputError(
            f"{describe_row(frame, row)}: case {ids[case[row]]} has {name} {cells[row]}, but "
            f"{values[case[row]]} on an earlier row. Correct one, or add {name} to `case`."
        )
    return values


def read_case_variables(
    frame: pd.DataFrame,
    roles: ColumnRoles,
    case: np.ndarray,
    ids: np.ndarray,
    scale: Scale | NumberFormat | None,
) -> dict[str, np.ndarray]:
    """Masks have no `scale`, and no adjudicated grade."""
    variables = {}
    if roles.group:
        cells = np.where(is_missing(frame[roles.group]), "", unify_spelling(frame[roles.group]))
        if (cells == "").all():
            cells = frame[roles.group].to_numpy(dtype=object)
        variables["group"] = _one_value_per_case(frame, roles.group, cells, case, ids)
        blank = variables["group"] == ""
        if blank.any():
            warn(
                f"Cases {format_list(ids[blank])} have no {roles.group}; each counts as its own "
                "group."
            )
            variables["group"][blank] = "case " + ids[blank]
    if roles.adjudicated and scale:
        cells = scale.labels_of(frame, roles.adjudicated)
        variables["adjudicated"] = _one_value_per_case(frame, roles.adjudicated, cells, case, ids)
    if roles.split:
        cells = each_value(
            frame[roles.split], lambda text: _SPLIT_NAMES.get(normalise_text(text), text)
        )
        variables["split"] = _one_value_per_case(frame, roles.split, cells, case, ids)
        if unknown := set(variables["split"]) - set(_SPLIT_NAMES):
            raise InputError(
                f"Column {roles.split} of {source(frame)} holds "
                f"{format_list(map(repr, sorted(unknown)))}. "
                "Mark every case train, validation or test, or rename the column."
            )
    unnamed, varying = [], []
    for name in frame.columns:
        if name in roles.taken() and (name not in roles.case or len(roles.case) == 1):
            continue
        values, clashes = _first_values(frame[name].to_numpy(dtype=object), case, len(ids))
        if name.startswith("unnamed "):
            unnamed.append(name)
        elif len(clashes):
            varying.append(name)
        else:
            variable = variable_name(name)
            while variable in variables:
                variable += "_"
            variables[variable] = values
    note_columns(unnamed, "there is no header")
    note_columns(varying, "the value differs between the readings of a case")
    return variables


def read_adjudicated(
    frame: pd.DataFrame, roles: ColumnRoles, ids: np.ndarray, scale: Scale | NumberFormat
) -> np.ndarray:
    """Read a separate table of adjudicated grades, and return one grade, or "", for each id."""
    id_columns = matching_id_columns(frame, roles.case, ids)
    column = usual_column(frame, "adjudicated", id_columns) or usual_column(
        frame, "grade", id_columns
    )
    if column is None:
        others = [name for name in frame.columns if name not in id_columns]
        if len(others) != 1:
            raise InputError(
                f"It is not clear which column of {source(frame)} holds the adjudicated grade. "
                f"Rename one of {format_list(others)} to 'adjudicated'."
            )
        column = others[0]
    unused = [name for name in frame.columns if name not in (column, *id_columns)]
    note_columns(unused, f"only {column} is read from {source(frame)}")
    require_single(frame, [column])
    require_one_row_per_case(frame, id_columns, [column])
    adjudicated_ids = case_ids(frame, id_columns)
    case = positions(adjudicated_ids, ids)
    known = case >= 0
    if not known.all():
        ungraded = format_list(adjudicated_ids[~known])
        message = f"{source(frame)} has cases that no rater graded: {ungraded}."
        if (positions_as_saved(adjudicated_ids[~known], ids) >= 0).any():
            message += (
                " Their grades are not used. A spreadsheet seems to have changed these ids, as by "
                "dropping leading zeros. Restore them, and format that column as text."
            )
        if not known.any():
            raise InputError(f"{message} Use the same ids in both tables.")
        note_skipped(message, is_doubtful=True)
    adjudicated = np.full(len(ids), "", dtype=object)
    adjudicated[case[known]] = scale.labels_of(frame, column)[known]
    return adjudicated
