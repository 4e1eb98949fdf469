"""Split a table of several findings into one table for each, and align the findings' cases."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import finding_key
from ensunc.data.labels import as_text, positions
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.layouts import unify_spelling
from ensunc.storage import limits
from ensunc.tables.columns import Columns, columns, find_column, is_usual, key, source, usual_column
from ensunc.tables.skipped import note_columns, note_skipped

# These decide the split, so they must be the same for every finding.
_SPLIT_VARIABLES = ("group", "split", "fold")


class FindingTable(NamedTuple):
    """One finding's rows, its column of grades, and its column or table of adjudicated grades."""

    frame: pd.DataFrame
    grade: str | None
    adjudicated: pd.DataFrame | str | None


def rows_by_finding(frame: pd.DataFrame, finding: str) -> dict[str, pd.DataFrame]:
    column = find_column(frame, finding, "`finding`")
    blank = frame[column] == ""
    if blank.any():
        raise InputError(
            f"{source(frame)}, row {format_list(frame.index[blank])}: the {column} is blank. "
            "Fill it in on every row."
        )
    names = unify_spelling(frame[column].str.rstrip("."))
    distinct = pd.unique(names)
    _require_few(len(distinct), f"values in {column}", "finding")
    return {name: frame[names == name].drop(columns=column) for name in distinct}


def _require_few(count: int, what: str, argument: str) -> None:
    if count > limits.FINDINGS:
        raise InputError(
            f"There are {count:,} {what}, past the limit of {limits.FINDINGS:,} findings. Check "
            f"`{argument}`."
        )


def _warn_of_unmatched(reference: pd.DataFrame, unused: list[str], lacking: list[str]) -> None:
    if unused and lacking:
        warn(
            f"{source(reference)} has no reference grades for {format_list(lacking)}, and its "
            f"{format_list(unused)} is not used. Spell each finding in the same way in both tables."
        )


def split_table_by_finding(
    table: FindingTable, finding: str | None, findings: Columns
) -> dict[str, FindingTable]:
    """Split by the values of the column `finding`, or into the columns `findings`."""
    if finding is not None and findings is not None:
        raise InputError(
            "`finding` is for a row per finding, `findings` for a column each. Give one."
        )
    if finding is not None:
        return _split_rows(table, finding)
    return _split_columns(table, findings or [])


def _split_rows(table: FindingTable, finding: str) -> dict[str, FindingTable]:
    frame, grade, adjudicated = table
    parts = rows_by_finding(frame, finding)
    if not isinstance(adjudicated, pd.DataFrame):
        return {name: FindingTable(rows, grade, adjudicated) for name, rows in parts.items()}
    if key(finding) not in map(key, adjudicated.columns):
        raise InputError(
            f"{source(adjudicated)} has no column {finding}. Lay it out like the grades, "
            "with a row for each case and finding."
        )
    by_name = rows_by_finding(adjudicated, finding)
    references = {finding_key(name): rows for name, rows in by_name.items()}
    unused = [name for name in by_name if finding_key(name) not in map(finding_key, parts)]
    lacking = [name for name in parts if finding_key(name) not in references]
    _warn_of_unmatched(adjudicated, unused, lacking)
    if unused:
        note_skipped(f"The reference for {format_list(unused)} is skipped, since nobody graded it.")
    return {
        name: FindingTable(rows, grade, references.get(finding_key(name)))
        for name, rows in parts.items()
    }


def _split_columns(table: FindingTable, findings: str | Sequence[str]) -> dict[str, FindingTable]:
    frame, grade, adjudicated = table
    if grade is not None or isinstance(adjudicated, str):
        raise InputError(
            "With `findings`, the grades are in those columns. Leave `grade` out, and give any "
            "adjudicated grades as a table with the same columns."
        )
    names = columns(frame, findings, "`findings`")
    _require_few(len(names), "columns in `findings`", "findings")
    if adjudicated is not None:
        spelling = {key(name): name for name in names}
        adjudicated = adjudicated.rename(columns=lambda name: spelling.get(key(name), name))
        unused = [name for name in adjudicated.columns if name not in frame and not is_usual(name)]
        _warn_of_unmatched(adjudicated, unused, [name for name in names if name not in adjudicated])
    if adjudicated is not None and not set(names) & set(adjudicated.columns):
        raise InputError(
            f"{source(adjudicated)} has none of the columns {format_list(names)}. Lay it out "
            "like the grades, with a column for each finding."
        )
    single = [name for name in [usual_column(frame, "adjudicated")] if name and name not in names]
    note_columns(single, "one reference cannot apply to every finding")
    shared = frame.drop(columns=[*names, *single])
    tables = {}
    for name in names:
        reference = None
        if adjudicated is not None and name in adjudicated:
            others = [other for other in names if other != name and other in adjudicated]
            reference = adjudicated.drop(columns=others).rename(columns={name: "adjudicated"})
        tables[name] = FindingTable(shared.assign(**{name: frame[name]}), name, reference)
    return tables


def align_cases(datasets: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Give every finding the cases of all. A case that was not read for a finding has no votes."""
    if all("case" in ds.coords for ds in datasets.values()):
        cases = pd.unique(np.concatenate([as_text(ds.case.values) for ds in datasets.values()]))
    else:
        sizes = {ds.sizes["case"] for ds in datasets.values()}
        if len(sizes) > 1:
            raise InputError("The findings differ in their number of cases. Give the cases ids.")
        cases = np.arange(sizes.pop())
    rows = {name: positions(cases, ds.case.values) for name, ds in datasets.items()}
    shared = {}
    for variable in _SPLIT_VARIABLES:
        values = np.empty(len(cases), object)
        known = np.zeros(len(cases), bool)
        for name, ds in datasets.items():
            if variable not in ds:
                continue
            present = rows[name] >= 0
            new_values = ds[variable].values[rows[name]]
            clash = present & known & (new_values != values)
            if clash.any():
                raise InputError(
                    f"Cases {format_list(cases[clash])} have another {variable} for {name} than "
                    "for other findings. Give each case one."
                )
            values[present] = new_values[present]
            known |= present
        if known.any():
            values[~known] = (
                "" if variable == "split" else [f"case {case}" for case in cases[~known]]
            )
            shared[variable] = ("case", values.astype(np.int32) if variable == "fold" else values)
    return {
        name: _reindex_cases(ds, rows[name], cases).assign(shared) for name, ds in datasets.items()
    }


def _reindex_cases(ds: xr.Dataset, rows: np.ndarray, cases: np.ndarray) -> xr.Dataset:
    if np.array_equal(rows, np.arange(ds.sizes["case"])):
        return ds
    ds = ds.isel(case=rows).copy(deep=True)
    unread = rows < 0
    for name, variable in ds.data_vars.items():
        if "case" in variable.dims:
            ds[name][{"case": unread}] = {"O": "", "U": "", "f": np.nan}.get(variable.dtype.kind, 0)
    return ds.assign_coords(case=cases)
