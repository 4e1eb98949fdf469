"""Divide cases by a column such as the site, and compare a statistic between the subgroups.

Every subgroup is judged on the same bootstrap resamples of whole groups, so the differences are
right even where a patient has cases in several subgroups.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, normalise_text, number
from ensunc.errors import InputError, format_list
from ensunc.grades.case_columns import variable_name
from ensunc.grades.layouts import unify_spelling
from ensunc.grades.votes import case_columns_of
from ensunc.measures.resample import Draws

# A column of numbers with more values than this is cut into quartiles.
_MOST_LEVELS = 20
_MOST_NAMED_LEVELS = 100
# A result's own dimensions and variables, which a column's dimension must not replace.
_TAKEN = {"score", "versus", "metric", "rater", "auc", "value", "low", "high", "cases", "groups"}
_TAKEN |= {"disputed", "undisputed", "difference", "correlation", "base_rate", "referral_rate"}


@dataclass(frozen=True)
class Subgroups:
    # The name of the result's dimension, the subgroups' names, and each case's subgroup.
    dim: str
    levels: list[str]
    of_case: np.ndarray

    @classmethod
    def of(cls, grades: xr.Dataset, by: str, cases: np.ndarray) -> "Subgroups":
        """Only the subgroups that occur among the positions `cases` are listed."""
        column = find_case_column(grades, by)
        of_case, order = _levels(grades[column].values)
        present = set(of_case[cases])
        levels = [level for level in order if level in present]
        if len(levels) > _MOST_NAMED_LEVELS:
            raise InputError(
                f"{by} has {len(levels):,} values, which are too many subgroups. Give `by` a "
                f"column with at most {_MOST_NAMED_LEVELS}."
            )
        return cls(f"column_{column}" if column in _TAKEN else column, levels, of_case)

    def stack(self, tables: Sequence[xr.Dataset], counts: Sequence[str]) -> xr.Dataset:
        """Join the subgroups' tables. The attributes `counts` become variables."""
        stacked = xr.concat(tables, pd.Index(self.levels, name=self.dim, dtype=object))
        by_level = {name: (self.dim, [table.attrs[name] for table in tables]) for name in counts}
        return stacked.assign(by_level).drop_attrs()

    def differences(self, name: str, dim: str, draws: Sequence[Draws]) -> xr.Dataset:
        """Subtract each subgroup's statistic (dim, resample) from that of each other one."""
        estimates = [
            [Draws(a.values - b.values, min(a.groups, b.groups)).estimate() for b in draws]
            for a in draws
        ]
        value, low, high = np.moveaxis(np.array(estimates), 2, 0)
        dims = (self.dim, f"versus_{self.dim}", dim)
        variables = {name: (dims, value), f"{name}_low": (dims, low), f"{name}_high": (dims, high)}
        return xr.Dataset(variables, {dims[1]: np.array(self.levels, dtype=object)})


def find_case_column(grades: xr.Dataset, name: str) -> str:
    columns = case_columns_of(grades)
    if not isinstance(name, str):
        raise InputError(f"`by` is {name!r}. Give the name of one column.")
    by_spelling = {normalise_text(column): column for column in columns}
    if "group" in grades and (group := grades.attrs.get("columns", {}).get("group")):
        by_spelling.setdefault(normalise_text(variable_name(group)), "group")
    found = name if name in columns else by_spelling.get(normalise_text(variable_name(name)))
    if found is None:
        known = f" Give `by` one of {format_list(columns, 30)}." if columns else ""
        raise InputError(
            f"There is no case column {name}.{known} To add a column, put it in the table of "
            "grades or of cases. A study then has to be run again."
        )
    return found


def columns_with_few_values(grades: xr.Dataset) -> list[str]:
    """List the columns that are worth showing unasked. The reference grade is an outcome."""
    return [
        name
        for name in case_columns_of(grades)
        if name not in ("split", "fold", "group", "adjudicated", "out_of_range")
        and 1 < len(pd.unique(as_text(grades.variables[name].values))) <= _MOST_LEVELS
    ]


def _levels(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each case's level as text, and the levels in the order in which they are shown."""
    text = unify_spelling(as_text(values))
    distinct = sorted({value for value in text if value})
    numbers = {value: x for value in distinct if (x := number(value)) is not None}
    if len(numbers) == len(distinct):
        distinct.sort(key=numbers.__getitem__)
        if len(distinct) > _MOST_LEVELS:
            text, distinct = _quartiles(np.array([numbers.get(value, np.nan) for value in text]))
    return np.where(text == "", "(blank)", text), [*distinct, "(blank)"]


def _quartiles(numbers: np.ndarray) -> tuple[np.ndarray, list[str]]:
    codes = pd.qcut(numbers, 4, labels=False, duplicates="drop")
    codes = np.where(np.isnan(numbers), -1, np.nan_to_num(codes)).astype(int)
    names = {
        code: f"{numbers[codes == code].min():g} to {numbers[codes == code].max():g}"
        for code in np.unique(codes[codes >= 0])
    }
    return as_text([names.get(code, "") for code in codes]), list(names.values())
