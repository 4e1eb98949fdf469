"""Read a table of raters' grades as a dataset of votes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, as_tree, for_finding, require_findings
from ensunc.data.netcdf import load
from ensunc.errors import InputError, prefix_messages, warn
from ensunc.grades.case_table import CaseTable
from ensunc.grades.dataset import build_grades
from ensunc.grades.findings import FindingTable, align_cases, split_table_by_finding
from ensunc.grades.listed import with_column_per_label
from ensunc.grades.roles import ColumnOptions
from ensunc.grades.scale import NoGrades, ScaleOptions
from ensunc.grades.sources import Tables, read_and_stack
from ensunc.hints import Grade, TableLayout
from ensunc.storage.files import file_digests, paths_in
from ensunc.tables.columns import Columns
from ensunc.tables.formats import is_table
from ensunc.tables.read import (
    Table,
    Where,
    conditions,
    read_tables,
    require_rows,
    select_rows,
    with_row_per_record,
)
from ensunc.tables.skipped import recording_skipped


def read_grades(
    table: Tables,
    *,
    layout: TableLayout | None = None,
    case: Columns = None,
    rater: str | None = None,
    grade: str | None = None,
    raters: Columns = None,
    group: str | None = None,
    adjudicated: Table | None = None,
    split: str | None = None,
    order: str | None = None,
    finding: str | None = None,
    findings: Columns = None,
    classes: Sequence[Grade] | Mapping[str, Sequence[Grade]] | None = None,
    ordered: bool | Mapping[str, bool] | None = None,
    bins: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    missing: Sequence[Grade] = (),
    where: Where = None,
    header: bool | None = None,
    sheet: str | None = None,
    case_table: Table | None = None,
    continuous: bool = False,
) -> xr.Dataset | xr.DataTree:
    """Read raters' grades from a table, or from one table for each rater.

    A table is a DataFrame or a CSV, TSV, XLSX, JSON, JSON Lines or Parquet file, which may be
    compressed. Columns with usual names are found without being named, as are those that Label
    Studio, Mechanical Turk, CrowdFlower, Toloka, Zooniverse, Argilla and Qualtrics export.
    `attrs["columns"]` records which columns were used, and `attrs["skipped"]`, if anything was
    left out, says what and why.

    Parameters
    ----------
    table : path, pandas.DataFrame, or a list of these
        The table, or a list, folder or zip of tables, or a NetCDF file of saved grades.
    layout : {"long", "wide", "counts", "transposed"}, optional
        Whether the table has a row per reading, a column per rater, a column of counts per grade,
        or a row per rater. By default it is detected. Without ids, the rows of a "wide" or
        "counts" table are the cases 0, 1, ...
    case : str or list of str, optional
        The column of case ids, or several columns whose values are joined by "_".
    rater : str, optional
        In a long table, the column that names the rater.
    grade : str, optional
        In a long table, the column of grades.
    raters : str or list of str, optional
        The columns of grades in a wide table, or the columns of counts.
    group : str, optional
        The column of patients or slides. A group is never divided between splits. If there is no
        such column and the id has several, the first of those is used, unless it has few values.
    adjudicated : str, path or pandas.DataFrame, optional
        The column of reference grades, or a separate table of them.
    split : str, optional
        A column that marks each case "train", "validation" or "test".
    order : str, optional
        In a long table, the column of numbers or dates that orders each case's readings.
    finding : str, optional
        For several findings, the column that says which finding a row is about.
    findings : str or list of str, optional
        For several findings, their columns of grades, one for each. If raters list several labels
        in one cell, these are the labels, and each is graded 1 if it is listed and otherwise 0.
    classes : list or dict of lists, optional
        Every grade of the scale, from lowest to highest if `ordered=True`. By default the scale is
        the grades that occur. A dict gives one scale for each finding, with "*" for the others.
    ordered : bool or dict of bools, optional
        Whether the grades have an order. By default numbers and ordered categories do, and other
        text does not. A dict is by finding, as for `classes`.
    bins : list of float or dict of lists, optional
        Cut points that turn scores into grades. A score on a cut point gets the higher grade. A
        dict is by finding, as for `classes`.
    missing : list, default ()
        Values that mean "no reading", in addition to blanks and the usual codes such as NA.
    where : dict, str or list of str, optional
        The rows to keep, as `{"finding": "Edema"}` or `"finding=Edema"`.
    header : bool, optional
        Whether the file has a header row. By default it is detected.
    sheet : str, optional
        The Excel sheet to read, if the workbook holds several tables.
    case_table : path or pandas.DataFrame, optional
        A separate table with a row for each case, and columns such as its patient, site and split.
        `group`, `split`, `adjudicated` and `where` may name its columns.
    continuous : bool, default False
        The readings are measurements, such as diameters or counts, and not grades from a list. If
        their cells name a unit, as in "12 mm", it must be the same in all of them.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        `votes` (case, grade) is the number of raters who gave each grade, and `grade_value`
        (grade) is the value or rank of ordered grades. The table's columns about cases are
        variables along `case`. The single readings are `reading_case`, `reading_grade`,
        `reading_rater` and `reading_order`, along `reading`. With `finding` or `findings`, the
        result is a tree with one such dataset for each finding.

        Measurements have `reading_value` and any `reading_rater` (case, slot) instead. The slots
        hold each case's readings in their order, and an unused one is NaN.

    Examples
    --------
    >>> table = pd.DataFrame({"case": ["a", "a", "b"], "grade": ["Mild", "none", "mild"]})
    >>> read_grades(table).votes.values.tolist()
    [[1, 1], [1, 0]]
    """
    if saved := [path for path in paths_in(table) if str(path).endswith(".nc")]:
        column_options = (case, rater, grade, raters, group, adjudicated, split, order, case_table)
        other_options = (layout, classes, ordered, bins, missing or None, where, header, sheet)
        has_options = any(option is not None for option in column_options + other_options)
        if has_options or len(paths_in(table)) > 1:
            raise InputError(
                f"{saved[0]} holds grades that are read already. Give it alone, without options "
                "for a table."
            )
        return load(saved[0])
    with recording_skipped() as skipped:
        requested = ColumnOptions(
            layout,
            case,
            grade,
            raters,
            rater,
            group,
            split=split,
            order=order,
            continuous=continuous,
        )
        export = read_and_stack(table, header, sheet, requested, findings, list(conditions(where)))
        sources, cases = file_digests(table), None
        if case_table is not None:
            named = {"group": group, "split": split}
            if isinstance(adjudicated, str) and _names_a_column(adjudicated, export.frame):
                named["adjudicated"] = adjudicated
            cases = CaseTable.read(case_table, export.frame, case, named, where)
            sources += file_digests(case_table)
            where = cases.other_conditions(where)
            requested = replace(
                requested,
                group=group if "group" in cases.roles_elsewhere else None,
                split=split if "split" in cases.roles_elsewhere else None,
            )
            if "adjudicated" in named and "adjudicated" not in cases.roles_elsewhere:
                adjudicated = None
        frame = with_column_per_label(select_rows(export.frame, where), findings)
        export.warn_of_unwanted(frame, finding)
        requested = export.fill_in_options(requested, has_findings=findings is not None)
        reference: pd.DataFrame | str | None = None
        if isinstance(adjudicated, str) and _names_a_column(adjudicated, frame):
            reference = adjudicated
        elif adjudicated is not None:
            reference = with_row_per_record(require_rows(read_tables(adjudicated)[0]))
            reference = select_rows(reference, where, only_present=True)
            sources += file_digests(adjudicated)
    attrs = {"sources": sources} if sources else {}
    scale_arguments = {"classes": classes, "ordered": ordered, "bins": bins}
    whole = FindingTable(frame, requested.grade, reference)

    def build(name: str, part: FindingTable) -> xr.Dataset:
        labels = for_finding(classes, name)
        if isinstance(labels, str):
            labels = labels.split(",")
        options = ScaleOptions(labels, for_finding(ordered, name), for_finding(bins, name), missing)
        with recording_skipped() as own:
            ds, scale = build_grades(
                part.frame, replace(requested, grade=part.grade), options, part.adjudicated
            )
            ds = cases.add_to(ds, scale) if cases else ds
        if skipped or own:
            ds.attrs["skipped"] = skipped + own
        return ds.assign_attrs(attrs)

    if finding is None and findings is None:
        for argument, option in scale_arguments.items():
            if isinstance(option, Mapping):
                raise InputError(f"`{argument}` names findings. Give `finding` or `findings` too.")
        return build(UNNAMED, whole)
    with recording_skipped() as unmatched:
        parts = split_table_by_finding(whole, finding, findings)
    skipped += unmatched
    for argument, option in scale_arguments.items():
        require_findings(option, list(parts), argument)
    datasets = {}
    for name, part in parts.items():
        with prefix_messages(name):
            try:
                ds = build(name, part)
            except NoGrades:
                warn("It has no readings, and is left out.")
                continue
        ds.attrs["columns"]["finding"] = name  # This keeps it from being used as a feature.
        datasets[name] = ds.assign_attrs(finding_column=finding)
    if not datasets:
        raise NoGrades("The table holds no grades. Check `finding` and `grade`, or `findings`.")
    return as_tree(align_cases(datasets))


def _names_a_column(text: str, frame: pd.DataFrame) -> bool:
    return text in frame.columns or not (os.path.exists(text) or is_table(text))
