"""A table of several findings as one table for each, and their datasets on the same cases."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import finding_key
from ensunc.data.labels import as_text, positions
from ensunc.errors import InputError, format_list
from ensunc.grades.layouts import one_spelling
from ensunc.storage import limits
from ensunc.tables import columns as named
from ensunc.tables.columns import Columns

# Every finding must agree on these, since they decide the split.
_OF_THE_SPLIT = ("group", "split", "fold")


class OfFinding(NamedTuple):
    frame: pd.DataFrame
    grade: str | None
    adjudicated: pd.DataFrame | str | None


def rows_by_finding(frame: pd.DataFrame, finding: str) -> dict[str, pd.DataFrame]:
    column = named.column(frame, finding, "--finding")
    if (blank := frame[column] == "").any():
        raise InputError(
            f"{named.source(frame)}, row {format_list(frame.index[blank])}: the {column} is blank. "
            "Fill it in on every row."
        )
    names = one_spelling(frame[column].str.rstrip("."))
    if len(distinct := pd.unique(names)) > limits.FINDINGS:
        raise InputError(
            f"{column} has {len(distinct):,} values, past the limit of {limits.FINDINGS:,} "
            "findings. Check --finding."
        )
    return {name: frame[names == name].drop(columns=column) for name in distinct}


def tables_by_finding(
    frame: pd.DataFrame,
    finding: str | None,
    findings: Columns,
    grade: str | None,
    adjudicated: pd.DataFrame | str | None,
) -> dict[str, OfFinding]:
    """`adjudicated` is a column, or a table that is laid out like the grades."""
    if finding is not None and findings is not None:
        raise InputError(
            "--finding is for a row per finding, --findings for a column each. Give one."
        )
    if finding is not None:
        parts = rows_by_finding(frame, finding)
        if not isinstance(adjudicated, pd.DataFrame):
            return {name: OfFinding(rows, grade, adjudicated) for name, rows in parts.items()}
        if named.key(finding) not in map(named.key, adjudicated.columns):
            raise InputError(
                f"{named.source(adjudicated)} has no column {finding}. Lay it out like the grades, "
                "with a row for each case and finding."
            )
        references = {finding_key(k): v for k, v in rows_by_finding(adjudicated, finding).items()}
        return {
            name: OfFinding(rows, grade, references.get(finding_key(name)))
            for name, rows in parts.items()
        }
    if grade is not None or isinstance(adjudicated, str):
        raise InputError(
            "With --findings, the grades are in those columns. Leave --grade out, and give any "
            "adjudicated grades as a table with the same columns."
        )
    names, tables = named.columns(frame, findings or [], "--findings"), {}
    if isinstance(adjudicated, pd.DataFrame) and not set(names) & set(adjudicated.columns):
        raise InputError(
            f"{named.source(adjudicated)} has none of the columns {format_list(names)}. Lay it out "
            "like the grades, with a column for each finding."
        )
    # One reference column cannot be that of every finding.
    shared = frame.drop(columns=[*names, *filter(None, [named.usual_column(frame, "adjudicated")])])
    for name in names:
        reference = None
        if isinstance(adjudicated, pd.DataFrame) and name in adjudicated:
            others = [other for other in names if other != name and other in adjudicated]
            reference = adjudicated.drop(columns=others).rename(columns={name: "adjudicated"})
        tables[name] = OfFinding(shared.assign(**{name: frame[name]}), name, reference)
    return tables


def with_same_cases(datasets: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Each on the cases of all. Where a finding was not read, it has no votes."""
    if not all("case" in ds.coords for ds in datasets.values()):
        if len({ds.sizes["case"] for ds in datasets.values()}) > 1:
            raise InputError("The findings differ in their number of cases. Give the cases ids.")
        cases = np.arange(next(iter(datasets.values())).sizes["case"])
    else:
        cases = pd.unique(np.concatenate([as_text(ds.case.values) for ds in datasets.values()]))
    rows = {name: positions(cases, ds.case.values) for name, ds in datasets.items()}
    shared = {}
    for key in _OF_THE_SPLIT:
        values, known = np.empty(len(cases), object), np.zeros(len(cases), bool)
        for name, ds in datasets.items():
            if key in ds:
                read, own = rows[name] >= 0, ds[key].values[rows[name]]
                if (clash := read & known & (own != values)).any():
                    raise InputError(
                        f"Cases {format_list(cases[clash])} have another {key} for {name} than for "
                        "other findings. Give each case one."
                    )
                values[read], known = own[read], known | read
        if known.any():
            values[~known] = "" if key == "split" else [f"case {case}" for case in cases[~known]]
            shared[key] = ("case", values.astype(np.int32) if key == "fold" else values)
    return {name: _on_cases(ds, rows[name], cases).assign(shared) for name, ds in datasets.items()}


def _on_cases(ds: xr.Dataset, rows: np.ndarray, cases: np.ndarray) -> xr.Dataset:
    if np.array_equal(rows, np.arange(ds.sizes["case"])):
        return ds
    ds, unread = ds.isel(case=rows).copy(deep=True), rows < 0
    for name, variable in ds.data_vars.items():
        if "case" in variable.dims:
            ds[name][{"case": unread}] = {"O": "", "U": "", "f": np.nan}.get(variable.dtype.kind, 0)
    return ds.assign_coords(case=cases)
