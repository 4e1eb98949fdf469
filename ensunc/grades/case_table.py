"""Add a separate table of cases to the grades: their patients, sites, split and other columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, positions, positions_as_saved
from ensunc.errors import InputError, format_list
from ensunc.grades.case_columns import read_case_variables, variable_name
from ensunc.grades.continuous import NumberFormat
from ensunc.grades.dataset import restore_integers
from ensunc.grades.roles import ColumnRoles
from ensunc.grades.scale import Scale
from ensunc.tables.columns import (
    Columns,
    case_ids,
    find_role_column,
    find_usual_case,
    key,
    matching_id_columns,
    require_one_row_per_case,
    source,
    split_names,
)
from ensunc.tables.read import Table, Where, conditions, read_table, select_rows
from ensunc.tables.skipped import note_rows

_ROLES = ("group", "split", "adjudicated")


@dataclass(frozen=True)
class CaseTable:
    frame: pd.DataFrame
    roles: ColumnRoles
    # The conditions of `where` that are about this table's columns.
    where: dict[str, list[str]]
    # The roles that the user gave to columns of the table of grades.
    roles_elsewhere: list[str]

    @classmethod
    def read(
        cls,
        table: Table,
        grades: pd.DataFrame,
        case: Columns,
        named: Mapping[str, str | None],
        where: Where,
    ) -> "CaseTable":
        """`named` has the columns that the user gave for each role, in either table."""
        frame = read_table(table)
        frame = frame[frame.ne("").any(axis=1)].drop_duplicates()
        names = split_names(case or [], grades.columns)
        id_columns = [name for name in grades.columns if key(name) in map(key, names)]
        ids = grades[next(iter(id_columns), find_usual_case(grades) or grades.columns[0])].unique()
        roles = ColumnRoles(matching_id_columns(frame, names, ids))
        require_one_row_per_case(frame, roles.case)
        own, of_grades = ({key(name) for name in each.columns} for each in (frame, grades))
        elsewhere = [role for role, name in named.items() if name and key(name) in of_grades]
        for role in _ROLES:
            if role not in elsewhere:
                setattr(roles, role, find_role_column(frame, role, named.get(role), roles.case))
        conditions_here = {
            name: values
            for name, values in conditions(where).items()
            if key(name) in own - of_grades
        }
        return cls(restore_integers(frame, roles), roles, conditions_here, elsewhere)

    def other_conditions(self, where: Where) -> dict[str, list[str]]:
        """Return the conditions that are left for the table of readings."""
        return {name: x for name, x in conditions(where).items() if name not in self.where}

    def add_to(self, grades: xr.Dataset, scale: Scale | NumberFormat | None) -> xr.Dataset:
        """Return the grades of the cases that meet the conditions, with this table's columns."""
        frame, ids = self.frame, case_ids(self.frame, self.roles.case)
        self._require_cases(as_text(grades["case"].values), ids)
        ungraded = frame.index[positions(ids, grades["case"].values) < 0]
        note_rows(source(frame), ungraded, "no rater graded that case")
        kept = ids[frame.index.isin(select_rows(frame, self.where).index)]
        grades = _of_cases(grades, kept)
        graded = as_text(grades["case"].values)
        rows = frame.iloc[positions(graded, ids)]
        variables = read_case_variables(rows, self.roles, np.arange(len(rows)), graded, scale)

        columns = dict(grades.attrs["columns"])
        if (
            self.roles.group
            and "group" in grades
            and key(columns["group"]) != key(self.roles.group)
        ):
            # Such as slides in the grades, and their patients here.
            grades = grades.assign({variable_name(columns["group"]): grades["group"]})
            grades = grades.drop_vars("group")
        for name, values in variables.items():
            if name in grades:
                variables[name] = self._merged(name, values, as_text(grades[name].values), graded)
        columns |= {role: name for role in _ROLES if (name := getattr(self.roles, role))}
        added = {name: ("case", values) for name, values in variables.items()}
        return grades.assign(added).assign_attrs(columns=columns)

    def _require_cases(self, graded: np.ndarray, ids: np.ndarray) -> None:
        missing = graded[positions(graded, ids) < 0]
        if not missing.size:
            return
        advice = "Add a row for each graded case, with the same id as in the grades."
        matches = [*positions_as_saved(ids, missing), *positions_as_saved(missing, ids)]
        if max(matches) >= 0:
            advice = (
                "A spreadsheet seems to have changed the ids, as by dropping leading zeros. "
                "Restore them, and format that column as text."
            )
        raise InputError(
            f"{source(self.frame)} has no row for {len(missing):,} of the graded cases: "
            f"{format_list(missing)}. Its ids are like {format_list(ids[:2])}. {advice}"
        )

    def _merged(
        self, name: str, values: np.ndarray, earlier: np.ndarray, cases: np.ndarray
    ) -> np.ndarray:
        differs = (values != earlier) & (values != "") & (earlier != "")
        if differs.any():
            row = int(differs.argmax())
            raise InputError(
                f"Case {cases[row]} has the {name} {values[row]} in {source(self.frame)}, and "
                f"{earlier[row]} in the grades. Correct one, or remove that column from one table."
            )
        return np.where(values == "", earlier, values)


def _of_cases(grades: xr.Dataset, cases: np.ndarray) -> xr.Dataset:
    is_kept = positions(grades["case"].values, cases) >= 0
    if is_kept.all():
        return grades
    if not is_kept.any():
        raise InputError("No graded case meets the conditions of `where`. Change them.")
    if "reading_case" in grades:
        grades = grades.isel(reading=positions(grades["reading_case"].values, cases) >= 0)
    return grades.isel(case=is_kept).assign_attrs(blank_grades=0)  # That counted all the cases.
