"""Build one finding's dataset of votes, readings and case variables from its table of text."""

import re
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import cell_text, grade_key, number
from ensunc.errors import InputError, format_list, suppress_warnings
from ensunc.grades import checks
from ensunc.grades.case_columns import (
    read_adjudicated,
    read_case_variables,
)
from ensunc.grades.continuous import NumberFormat, measurement_dataset, unit_in_column
from ensunc.grades.continuous_checks import warn_if_continuous, warn_of_other_unit
from ensunc.grades.layouts import arrange_table, extract_readings, read_counts, stated_order
from ensunc.grades.listed import unwrap_answers
from ensunc.grades.roles import COUNT_PREFIX, ColumnOptions, ColumnRoles, find_roles
from ensunc.grades.scale import CONTINUOUS_ADVICE, Scale, ScaleOptions, find_scale
from ensunc.storage import limits
from ensunc.tables.cells import NO_VALUE, check_size, each_value
from ensunc.tables.columns import case_ids, describe_row, require_one_row_per_case, source
from ensunc.tables.skipped import note_rows

_FLOAT_INTEGER = re.compile(r"-?\d+\.0")
# Rows of counts without an id are skipped if they are at most this share of the others.
_FEW_BLANK_IDS = 0.5


def build_grades(
    frame: pd.DataFrame,
    requested: ColumnOptions,
    options: ScaleOptions,
    adjudicated: pd.DataFrame | str | None,
) -> tuple[xr.Dataset, Scale | NumberFormat]:
    """Build the dataset. `adjudicated` is a column of the table, or a separate table."""
    case_was_named = requested.case is not None
    raters_were_named = requested.raters is not None
    if not isinstance(adjudicated, pd.DataFrame):
        requested = replace(requested, adjudicated=adjudicated)
    frame, requested = arrange_table(frame, requested)
    roles = find_roles(frame, requested, options.classes)
    frame = restore_integers(_drop_rows_without_ids(frame, roles), roles)
    if roles.layout != "long":
        require_one_row_per_case(frame, roles.case, roles.grades)
    if roles.layout == "wide" and not case_was_named and not raters_were_named:
        checks.warn_if_transposed(frame, roles)
    if roles.layout == "wide" and not raters_were_named:
        checks.warn_of_unused_grades(frame, roles)
    if options.classes is None and options.bins is None and not requested.continuous:
        options = options.with_stated_order(stated_order(frame, roles.grades))
    row_case, ids = pd.factorize(case_ids(frame, roles.case))
    checks.check_letter_case(ids, frame)
    if isinstance(adjudicated, pd.DataFrame):
        roles.adjudicated = None
    scale: Scale | NumberFormat
    if requested.continuous:
        scale, ds = _from_measurements(frame, roles, options, row_case, len(ids))
    else:
        scale, ds = _from_grades(frame, roles, options, row_case, ids)
    checks.warn_of_derived_raters(frame, roles)
    if roles.layout == "long" and not (case_was_named and roles.rater):
        checks.warn_if_cases_are_pooled(frame, roles)
    if requested.group is None:
        checks.warn_if_group_splits_patients(frame, roles)
    variables = read_case_variables(frame, roles, row_case, ids, scale)
    if isinstance(adjudicated, pd.DataFrame):
        variables["adjudicated"] = read_adjudicated(adjudicated, roles, ids, scale)
    answers = "reading_value" if requested.continuous else "votes"
    columns = {
        f"column_{name}" if name in ds.dims else name: ("case", values)
        for name, values in variables.items()
    }
    ds = xr.Dataset(
        {answers: ds[answers]} | columns | dict(ds.data_vars),
        coords={"case": ids, **ds.coords},
        attrs={"columns": {role: name for role, name in asdict(roles).items() if name}} | ds.attrs,
    )
    return ds, scale


def _from_grades(
    frame: pd.DataFrame,
    roles: ColumnRoles,
    options: ScaleOptions,
    row_case: np.ndarray,
    ids: np.ndarray,
) -> tuple[Scale, xr.Dataset]:
    if roles.layout == "counts":
        scale, ds = _from_counts(frame, roles, options)
    else:
        scale, ds = _from_readings(frame, roles, options, row_case, ids)
    if roles.layout == "long":
        checks.warn_if_grades_never_differ(frame, roles, ds["votes"].values)
    if options.classes is None and options.bins is None and options.ordered is not False:
        warn_if_continuous(scale, ds["votes"].values)
    ds = ds.assign_coords(grade=np.array(scale.labels, dtype=object))
    if scale.values is not None:
        ds["grade_value"] = ("grade", scale.values)
    if options.bins is not None:
        ds.attrs["bins"] = [float(cut) for cut in options.bins]
    return scale, ds


def _from_measurements(
    frame: pd.DataFrame,
    roles: ColumnRoles,
    options: ScaleOptions,
    row_case: np.ndarray,
    n_cases: int,
) -> tuple[NumberFormat, xr.Dataset]:
    row, cells, raters = extract_readings(frame, roles)
    if roles.layout == "counts":
        counts = read_counts(frame, roles.grades).ravel()
        check_size(source(frame), cells=int(counts.sum()))
        row, cells = row.repeat(counts), np.tile(_counted_grades(roles), len(frame)).repeat(counts)
    cells = unwrap_answers(cells, _describe_columns(frame, roles), keep=set())
    number_format = NumberFormat.of(cells, options)
    values = number_format.parse(cells, frame, row)
    is_read = ~np.isnan(values)
    rows, case = frame.iloc[row[is_read]], row_case[row[is_read]]
    if raters is not None:
        raters = raters[is_read]
        checks.check_repeats(rows, roles, case, raters)
    unit = unit_in_column(frame, roles.taken()) or number_format.unit
    if raters is not None:
        warn_of_other_unit(case, raters, values[is_read])
    order = _reading_order(rows, roles, case)
    ds = measurement_dataset(n_cases, case, order, values[is_read], raters)
    checks.warn_if_values_never_differ(frame, roles, ds["reading_value"].values)
    if unit:
        ds["reading_value"].attrs["units"] = unit
    return number_format, ds.assign_attrs(blank_grades=int((~is_read).sum()))


def _describe_columns(frame: pd.DataFrame, roles: ColumnRoles) -> str:
    return f"The column {format_list(roles.grades, 3)} of {source(frame)}"


def _counted_grades(roles: ColumnRoles) -> np.ndarray:
    """Return the grade that each column of counts is named after."""
    names = [COUNT_PREFIX.sub("", x, count=1) if COUNT_PREFIX.match(x) else x for x in roles.grades]
    return np.array(names, dtype=object)


def _drop_rows_without_ids(frame: pd.DataFrame, roles: ColumnRoles) -> pd.DataFrame:
    """Templates leave empty rows behind. Except among counts, any other blank id is an error."""
    no_id = frame[roles.case].eq("").all(axis=1).to_numpy()
    if not no_id.any():
        return frame
    blank = NO_VALUE | ({"0"} if roles.layout == "counts" else set())
    is_empty = no_id & frame[roles.grades].map(grade_key).isin(blank).all(axis=1).to_numpy()
    note_rows(source(frame), frame.index[is_empty], "there is no case id and no reading")
    if roles.layout != "counts" or (no_id & ~is_empty).sum() > _FEW_BLANK_IDS * (~no_id).sum():
        return frame[~is_empty]
    reason = "the case id is blank. Fill it in if that is a case"
    note_rows(source(frame), frame.index[no_id & ~is_empty], reason, is_doubtful=True)
    return frame[~no_id]


def restore_integers(frame: pd.DataFrame, roles: ColumnRoles) -> pd.DataFrame:
    """Turn 12.0 back into 12, except in ids. pandas writes it so if the column has a blank."""
    for name in frame.columns.drop([*roles.case, *roles.grades]):
        if any(_FLOAT_INTEGER.fullmatch(text) for text in frame[name].unique()):
            restored = each_value(
                frame[name], lambda text: text[:-2] if _FLOAT_INTEGER.fullmatch(text) else text
            )
            frame = frame.assign(**{name: pd.Series(restored, frame.index, dtype=object)})
    return frame


def _from_counts(
    frame: pd.DataFrame, roles: ColumnRoles, options: ScaleOptions
) -> tuple[Scale, xr.Dataset]:
    names = _counted_grades(roles)
    if options.classes is None and all(number(name) is None for name in names):
        options = replace(options, classes=list(names))
    scale = find_scale(names, options)
    votes = _zero_votes(len(frame), scale)
    header = frame.iloc[:1].set_axis(["of headers"])
    codes = scale.encode(names, header, np.zeros(len(names), dtype=int))
    for code, counts in zip(codes, read_counts(frame, roles.grades).T, strict=True):
        if code >= 0:
            votes[:, code] += counts
    return scale, xr.Dataset({"votes": (("case", "grade"), votes)}, attrs={"blank_grades": 0})


def _from_readings(
    frame: pd.DataFrame,
    roles: ColumnRoles,
    options: ScaleOptions,
    row_case: np.ndarray,
    ids: np.ndarray,
) -> tuple[Scale, xr.Dataset]:
    row, cells, raters = extract_readings(frame, roles)
    stated = set(map(cell_text, options.classes or ()))
    cells = unwrap_answers(cells, _describe_columns(frame, roles), keep=stated)
    try:
        scale = find_scale(cells, options)
        codes = scale.encode(cells, frame, row)
    except InputError:
        if raters is not None:  # A table of several findings needs different advice.
            with suppress_warnings():
                checks.check_repeats(frame.iloc[row], roles, row_case[row], raters)
        raise
    has_grade = codes >= 0
    rows = frame.iloc[row[has_grade]]
    case = row_case[row[has_grade]]
    codes = codes[has_grade]
    votes = _zero_votes(len(ids), scale)
    np.add.at(votes.reshape(-1), case * votes.shape[1] + codes, np.int32(1))
    readings = {
        "reading_case": ids[case],
        "reading_grade": np.array(scale.labels, dtype=object)[codes],
        "reading_order": _reading_order(rows, roles, case),
    }
    if raters is not None:
        readings["reading_rater"] = raters[has_grade]
        checks.check_repeats(rows, roles, case, raters[has_grade])
    # Without `fastpath`, xarray would convert each column of text to pandas' strings and back.
    variables = {
        name: xr.Variable("reading", values, fastpath=True) for name, values in readings.items()
    }
    return scale, xr.Dataset(
        {"votes": (("case", "grade"), votes), **variables},
        attrs={"blank_grades": int((~has_grade).sum())},
    )


def _zero_votes(n_cases: int, scale: Scale) -> np.ndarray:
    if n_cases * len(scale.labels) > limits.VOTE_CELLS:
        raise InputError(
            f"{n_cases:,} cases by {len(scale.labels):,} grades is past the limit of "
            f"{limits.VOTE_CELLS:,} counts. Check `grade`, or group scores with `bins`. "
            f"{CONTINUOUS_ADVICE}"
        )
    return np.zeros((n_cases, len(scale.labels)), dtype=np.int32)


def _reading_order(rows: pd.DataFrame, roles: ColumnRoles, case: np.ndarray) -> np.ndarray:
    """Number each case's readings from 1, by the column of order or else by row."""
    time = np.zeros(len(rows))
    if roles.order:
        cells = rows[roles.order]
        time = each_value(cells, number, float)
        if np.isnan(time).all():
            dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
            time = dates.rank().to_numpy()
        if np.isnan(time).any():
            row = int(np.isnan(time).argmax())
            raise InputError(
                f'{describe_row(rows, row)}: {roles.order} "{cells.iloc[row]}" cannot be put in '
                "order. Use numbers, or dates such as 2024-05-31 14:00."
            )
    return pd.Series(time).groupby(case).rank(method="first").to_numpy(dtype=np.int32)
