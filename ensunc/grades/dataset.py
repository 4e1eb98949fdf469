"""One finding's table of text as a dataset of votes, readings and case columns."""

import re
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import grade_key, number
from ensunc.errors import InputError, suppress_warnings
from ensunc.grades import checks as doubts
from ensunc.grades.case_columns import align_adjudicated, case_variables, read_adjudicated
from ensunc.grades.layouts import arranged, read_counts, stated_order, unstack
from ensunc.grades.roles import COUNT_PREFIX, Asked, Roles, find_roles
from ensunc.grades.scale import Scale, ScaleOptions, find_scale
from ensunc.grades.sources import Places
from ensunc.storage import limits
from ensunc.tables import columns as named
from ensunc.tables.cells import NO_VALUE, each_value

_WHOLE = r"-?\d+\.0"


def graded(
    frame: pd.DataFrame, asked: Asked, options: ScaleOptions, reference: pd.DataFrame | None
) -> xr.Dataset:
    """`reference` is a separate table of adjudicated grades."""
    as_given = asked
    frame, asked = arranged(frame, asked)
    roles = find_roles(frame, asked, options.classes)
    frame = _with_whole_numbers(_without_empty_rows(frame, roles), roles)
    if roles.layout != "long":
        named.require_one_row_per_case(frame, roles.case, roles.grades)
    if roles.layout == "wide" and as_given.case is None and as_given.raters is None:
        doubts.warn_if_transposed(frame, roles)
    if (
        options.classes is None
        and options.bins is None
        and (order := stated_order(frame, roles.grades))
    ):
        options = options.with_order(order)
    row_case, ids = pd.factorize(named.case_ids(frame, roles.case))
    doubts.check_letter_case(ids, frame)
    if reference is not None:
        roles.adjudicated = None
    if roles.layout == "counts":
        scale, ds = _from_counts(frame, roles, options)
    else:
        scale, ds = _from_readings(frame, roles, options, row_case, ids)
        doubts.warn_of_derived_raters(frame, roles)
        if roles.layout == "long" and (as_given.case is None or not roles.rater):
            doubts.check_pooled(frame, roles)
    variables = case_variables(frame, roles, row_case, ids, scale)
    if reference is not None:
        variables["adjudicated"] = align_adjudicated(read_adjudicated(reference, roles), ids, scale)
    ds = xr.Dataset(
        {"votes": ds["votes"]}
        | {name: ("case", values) for name, values in variables.items()}
        | dict(ds.data_vars),
        coords={"case": ids, "grade": np.array(scale.labels, dtype=object)},
        attrs={"columns": {k: v for k, v in asdict(roles).items() if v}} | ds.attrs,
    )
    if scale.values is not None:
        ds["grade_value"] = ("grade", scale.values)
    if options.bins is not None:
        ds.attrs["bins"] = [float(cut) for cut in options.bins]
    return ds


def _without_empty_rows(frame: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """A row with neither an id nor a reading is what a template or a formula left."""
    no_id = (frame[roles.case] == "").all(axis=1)
    if not no_id.any():
        return frame
    nothing = NO_VALUE | ({"0"} if roles.layout == "counts" else set())
    return frame[~(no_id & frame[roles.grades].map(grade_key).isin(nothing).all(axis=1))]


def _with_whole_numbers(frame: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """pandas writes 12 as 12.0 once its column has a blank. Ids stay as they are written."""
    for name in frame.columns.drop([*roles.case, *roles.grades]):
        if any(re.fullmatch(_WHOLE, text) for text in frame[name].unique()):
            plain = each_value(
                frame[name], lambda text: text[:-2] if re.fullmatch(_WHOLE, text) else text
            )
            frame = frame.assign(**{name: pd.Series(plain, frame.index, dtype=object)})
    return frame


def _from_counts(
    frame: pd.DataFrame, roles: Roles, options: ScaleOptions
) -> tuple[Scale, xr.Dataset]:
    names = np.array(
        [COUNT_PREFIX.sub("", n, count=1) if COUNT_PREFIX.match(n) else n for n in roles.grades],
        dtype=object,
    )
    if options.classes is None and all(number(name) is None for name in names):
        options = replace(options, classes=list(names))
    scale = find_scale(names, options)
    votes = _no_votes(len(frame), scale)
    header = frame.iloc[:1].set_axis(["of headers"])
    codes = scale.codes(names, Places(header, np.zeros(len(names), dtype=int)))
    for code, counts in zip(codes, read_counts(frame, roles.grades).T, strict=True):
        if code >= 0:
            votes[:, code] += counts
    return scale, xr.Dataset({"votes": (("case", "grade"), votes)}, attrs={"blank_grades": 0})


def _from_readings(
    frame: pd.DataFrame, roles: Roles, options: ScaleOptions, row_case: np.ndarray, ids: np.ndarray
) -> tuple[Scale, xr.Dataset]:
    row, cells, who = unstack(frame, roles)
    try:
        scale = find_scale(cells, options)
        codes = scale.codes(cells, Places(frame, row))
    except InputError:
        if who is not None:  # If these are several findings, that is the better advice.
            with suppress_warnings():
                doubts.check_repeats(frame.iloc[row], roles, row_case[row], who)
        raise
    read = codes >= 0
    rows, case, codes = frame.iloc[row[read]], row_case[row[read]], codes[read]
    votes = _no_votes(len(ids), scale)
    np.add.at(votes, (case, codes), 1)
    readings = {
        "reading_case": ids[case],
        "reading_grade": np.array(scale.labels, dtype=object)[codes],
        "reading_order": _order(rows, roles, case),
    }
    if who is not None:
        readings["reading_rater"] = who[read]
        doubts.check_repeats(rows, roles, case, who[read])
    variables = {name: ("reading", values) for name, values in readings.items()}
    return scale, xr.Dataset(
        {"votes": (("case", "grade"), votes), **variables},
        attrs={"blank_grades": int((~read).sum())},
    )


def _no_votes(cases: int, scale: Scale) -> np.ndarray:
    if cases * len(scale.labels) > limits.VOTE_CELLS:
        raise InputError(
            f"{cases:,} cases by {len(scale.labels):,} grades is past the limit of "
            f"{limits.VOTE_CELLS:,} counts. Check --grade, or group scores with --bins."
        )
    return np.zeros((cases, len(scale.labels)), dtype=np.int32)


def _order(rows: pd.DataFrame, roles: Roles, case: np.ndarray) -> np.ndarray:
    """Each reading's place among those of its case, from 1: as stated, or else as listed."""
    when = np.zeros(len(rows))
    if roles.order:
        cells = rows[roles.order]
        when = each_value(cells, number, float)
        if np.isnan(when).all():
            dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
            when = dates.rank().to_numpy()
        if np.isnan(when).any():
            row = int(np.isnan(when).argmax())
            raise InputError(
                f'{Places(rows)[row]}: {roles.order} "{cells.iloc[row]}" cannot be put in order. '
                "Use numbers, or dates such as 2024-05-31 14:00."
            )
    return pd.Series(when).groupby(case).rank(method="first").to_numpy(dtype=np.int32)
