"""The options of `read_grades` as flags and TOML keys, and a table that is read with them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import xarray as xr

from ensunc.config.options import Option
from ensunc.config.values import COLUMN, COLUMN_OR_FILE, COLUMNS, CONDITIONS, FLOATS, LIST, PATH
from ensunc.errors import InputError, format_list
from ensunc.grades.read import read_grades
from ensunc.hints import PathLike, TableLayout
from ensunc.masks.classes import parse_classes
from ensunc.masks.read import lists_masks, read_masks

_FOR_ONE_FINDING = " With several findings, put FINDING= in front to set it for one."
MASK_OPTIONS = {"classes", "group", "where", "case_table"}


@dataclass(frozen=True)
class GradeTable:
    """Files of grades or masks, with the keywords of `read_grades` to read them with."""

    paths: list[PathLike]
    options: Mapping[str, Any]

    @cached_property
    def grades(self) -> xr.Dataset | xr.DataTree:
        if self.options.keys() <= MASK_OPTIONS and lists_masks(self.paths):
            return self.masks
        return read_grades(self.paths, **self.options)

    @cached_property
    def masks(self) -> xr.Dataset:
        if unused := [f"`{name}`" for name in self.options if name not in MASK_OPTIONS]:
            raise InputError(f"These are masks, which take no {format_list(unused)}. Leave it out.")
        if len(self.paths) > 1:
            raise InputError("Give the masks as one table, folder or zip.")
        options = dict(self.options)
        if "classes" in options:
            options["classes"] = parse_classes(options["classes"])
        return read_masks(self.paths[0], **options).to_answers()


@dataclass(frozen=True)
class TableOptions:
    case: Annotated[
        list[str] | None,
        Option("The column of case ids, or several columns that together make an id.", COLUMNS),
    ] = None
    where: Annotated[
        list[str] | None, Option("Keep only these rows. It may be repeated.", CONDITIONS)
    ] = None
    finding: Annotated[
        str | None, Option("The column that says which of several findings a row is about.", COLUMN)
    ] = None
    findings: Annotated[
        list[str] | None,
        Option("The columns of several findings or, for refer, the findings that count.", LIST),
    ] = None
    classes: Annotated[
        list[str] | None,
        Option(
            "Every grade of the scale, or the structures in masks, as liver,tumour or as "
            "liver=128,tumour=255." + _FOR_ONE_FINDING,
            LIST,
            by_finding=True,
        ),
    ] = None
    layout: Annotated[
        TableLayout | None,
        Option("A row per reading, a column per rater, counts per grade, or a row per rater."),
    ] = None
    rater: Annotated[str | None, Option("The column that says who read the case.", COLUMN)] = None
    grade: Annotated[str | None, Option("The column of grades.", COLUMN)] = None
    raters: Annotated[
        list[str] | None,
        Option("The columns of a table that has one for each rater or each grade.", COLUMNS),
    ] = None
    case_table: Annotated[
        str | None,
        Option("A separate table with a row for each case: its patient, site or split.", PATH),
    ] = None
    group: Annotated[
        str | None,
        Option("The column of patients or slides, whose cases stay in one split.", COLUMN),
    ] = None
    adjudicated: Annotated[
        str | None, Option("The column, or a separate table, of reference grades.", COLUMN_OR_FILE)
    ] = None
    split: Annotated[
        str | None, Option("A column that says train, validation or test.", COLUMN)
    ] = None
    order: Annotated[
        str | None, Option("The column that gives the order of the readings.", COLUMN)
    ] = None
    ordered: Annotated[
        bool | None,
        Option(
            "Whether the grades run from lowest to highest. The names of findings may follow.",
            by_finding=True,
        ),
    ] = None
    bins: Annotated[
        list[float] | None,
        Option(
            "Cut points that turn scores into grades." + _FOR_ONE_FINDING, FLOATS, by_finding=True
        ),
    ] = None
    continuous: Annotated[
        bool | None,
        Option("The readings are measurements, such as diameters or counts, and not grades."),
    ] = None
    missing: Annotated[
        list[str] | None, Option("Further cell values that mean that there is no reading.", LIST)
    ] = None
    header: Annotated[
        bool | None,
        Option("Whether there is a header row. Without one, the columns are named 1, 2, ..."),
    ] = None
    sheet: Annotated[str | None, Option("The Excel sheet to read.")] = None
