"""`read_grades`: a table of raters' grades as a dataset of votes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import pandas as pd
import xarray as xr

from ensunc.data.findings import as_tree, for_finding, require_findings
from ensunc.data.netcdf import load
from ensunc.errors import InputError, prefix_messages, warn
from ensunc.grades.dataset import graded
from ensunc.grades.findings import OfFinding, tables_by_finding, with_same_cases
from ensunc.grades.roles import Asked
from ensunc.grades.scale import NoGrades, ScaleOptions
from ensunc.grades.sources import Tables, gather_tables
from ensunc.hints import Grade, PathLike, TableLayout
from ensunc.storage.files import file_digests, paths_in
from ensunc.tables.columns import Columns
from ensunc.tables.formats import is_table
from ensunc.tables.read import Table, Where, read_tables, select_rows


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
) -> xr.Dataset:
    """Read a table or a DataFrame of grades, or a list, folder or zip with one for each rater.

    A table is CSV, TSV, XLSX, JSON, JSON Lines or Parquet, packed or not. Columns with usual names
    are found without being named, as are those of Label Studio, Mechanical Turk, CrowdFlower,
    Toloka and Qualtrics; `attrs["columns"]` says which.

    Args:
        table: The path or DataFrame, or several; or a NetCDF file of grades.
        layout: "long" (a row per reading), "wide" (a column per rater), "counts", or "transposed"
            (a row per rater). Without ids, the rows of "wide" and "counts" are cases 0, 1, ...
        case: The id column, or several to be joined by "_".
        rater, grade, order: In a long table: who read, what they said, and when.
        raters: The columns of grades in a wide table, or of counts.
        group: The column of patients or slides, which never span two splits. Without one, it is
            the first column of an id of several.
        adjudicated: The column of reference grades, or a separate table of them.
        split: A column of "train", "validation" and "test".
        finding, findings: For several findings: the column that says which a row is about, or the
            columns of grades, one for each. The result is then a DataTree, and `classes`, `ordered`
            and `bins` may be dicts by finding, with "*" for the others.
        classes: The whole scale. With `ordered=True`, from lowest to highest.
        ordered: By default numbers and ordered categories are, and other words are not.
        bins: Cut points that turn scores into grades; each belongs to the grade above it.
        missing: Further cells that mean "no reading".
        where: Rows to keep, as {"finding": "Edema"} or "finding=Edema".
        header, sheet: Whether there is a header row, and which Excel sheet to read.

    Returns:
        `votes` (case, grade), `grade_value`, the case columns, and each reading as
        `reading_case`, `reading_grade`, `reading_rater` and `reading_order`.

    >>> table = pd.DataFrame({"case": ["a", "a", "b"], "grade": ["Mild", "none", "mild"]})
    >>> read_grades(table).votes.values.tolist()
    [[1, 1], [1, 0]]
    """
    if stored := [path for path in paths_in(table) if str(path).endswith(".nc")]:
        return _stored(stored[0], table, locals())
    asked = Asked(layout, case, grade, raters, rater, group, split=split, order=order)
    export = gather_tables(table, header, sheet, asked)
    frame = select_rows(export.frame, where)
    export.warn_of_unwanted(frame)
    asked = export.filled_in(asked, of_findings=findings is not None)
    reference: pd.DataFrame | str | None = cast(str | None, adjudicated)
    sources = file_digests(table)
    if adjudicated is not None and _is_table(adjudicated, frame):
        reference = select_rows(read_tables(adjudicated)[0], where, only_present=True)
        sources += file_digests(adjudicated)
    attrs = {"sources": sources} if sources else {}
    scales = {"--classes": classes, "--ordered": ordered, "--bins": bins}

    def read(name: str, part: OfFinding) -> xr.Dataset:
        its_classes = for_finding(classes, name)
        if isinstance(its_classes, str):
            its_classes = its_classes.split(",")
        options = ScaleOptions(
            its_classes, for_finding(ordered, name), for_finding(bins, name), missing
        )
        its = replace(asked, grade=part.grade)
        if isinstance(part.adjudicated, pd.DataFrame):
            return graded(part.frame, its, options, part.adjudicated)
        return graded(part.frame, replace(its, adjudicated=part.adjudicated), options, None)

    if finding is None and findings is None:
        if by_name := [flag for flag, option in scales.items() if isinstance(option, Mapping)]:
            raise InputError(f"{by_name[0]} names findings. Give --finding or --findings too.")
        return read("", OfFinding(frame, asked.grade, reference)).assign_attrs(attrs)
    parts, datasets = tables_by_finding(frame, finding, findings, asked.grade, reference), {}
    for flag, option in scales.items():
        require_findings(option, list(parts), flag)
    for name, part in parts.items():
        with prefix_messages(name):
            try:
                ds = read(name, part)
            except NoGrades:
                warn("It has no readings, and is left out.")
                continue
        ds.attrs["columns"]["finding"] = name  # So that no feature of that name is used.
        datasets[name] = ds.assign_attrs(attrs, finding_column=finding)
    if not datasets:
        raise NoGrades("The table holds no grades. Check --finding and --grade, or --findings.")
    return cast(xr.Dataset, as_tree(with_same_cases(datasets)))


def _stored(path: PathLike, table: Tables, options: Mapping[str, object]) -> xr.Dataset:
    """Grades that were saved, such as a run's, already have their columns, findings and scale."""
    settled = ("table", "stored", "finding", "findings", "missing")
    given = [name for name, value in options.items() if value is not None and name not in settled]
    if given or options["missing"] or len(paths_in(table)) > 1:
        raise InputError(
            f"{path} holds grades that are read already. Give it alone, without flags for a table."
        )
    return load(path)


def _is_table(adjudicated: Table, frame: pd.DataFrame) -> bool:
    if not isinstance(adjudicated, str):
        return True
    like_a_file = os.path.exists(adjudicated) or is_table(adjudicated)
    return like_a_file and adjudicated not in frame.columns
