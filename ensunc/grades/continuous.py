"""Read cells as continuous measurements, with their unit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, grade_key, number
from ensunc.errors import InputError, format_list
from ensunc.grades.scale import (
    NoGrades,
    ScaleOptions,
    blank_keys,
    warn_of_missing_codes,
)
from ensunc.storage import limits
from ensunc.tables.cells import each_value
from ensunc.tables.columns import describe_row, key, source
from ensunc.tables.numbers import decimal_mark, is_ambiguous, parse_number

_WITH_UNIT = re.compile(r"(.*\d)\s*((?:[^\W\d_]|[%°/])[^\s\d]*[23]?)")


def split_unit(text: str) -> tuple[str, str]:
    """Split "12 mm" or "55%" into the number and its unit, which is "" if there is none."""
    match = _WITH_UNIT.fullmatch(text) if number(text) is None else None
    return (match[1], match[2]) if match else (text, "")


def loose_numbers(cells: pd.Series | np.ndarray) -> np.ndarray:
    """Return the number in each cell, whatever its unit, and NaN for any other cell."""
    return each_value(cells, lambda text: parse_number(split_unit(text)[0], None), float)


@dataclass(frozen=True)
class NumberFormat:
    """How a table writes its measurements: their unit, their decimal mark, and their blanks."""

    unit: str
    decimal_mark: str | None
    blank: frozenset[str]

    @classmethod
    def of(cls, cells: np.ndarray, options: ScaleOptions) -> "NumberFormat":
        if options.classes is not None or options.bins is not None or options.ordered is False:
            raise InputError(
                "Measurements have no list of grades. With `continuous`, leave out `classes`, "
                "`bins` and `ordered`."
            )
        counts = pd.Series(cells, dtype=object).value_counts()
        blank = blank_keys(counts.index.to_numpy(), options)
        counts = counts[[grade_key(text) not in blank for text in counts.index]]
        if counts.empty:
            raise NoGrades("The table holds no values. Name their column with `grade` or `raters`.")
        warn_of_missing_codes(set(map(grade_key, counts.index)), options.missing)
        parts = pd.DataFrame(
            map(split_unit, counts.index), columns=["number", "unit"], dtype=object
        )
        unit = counts.groupby(parts["unit"].to_numpy()).sum().idxmax()
        return cls(str(unit), decimal_mark(parts[["number"]]), blank)

    def _value(self, text: str) -> float:
        if grade_key(text) in self.blank:
            return np.nan
        digits, unit = split_unit(text)
        value = parse_number(digits, self.decimal_mark)
        if value is None or not np.isfinite(value):
            raise ValueError("is not a number. Correct the cell, or give it to `missing`.")
        if unit.casefold() != self.unit.casefold():
            usual = f"the unit {self.unit}" if self.unit else "no unit"
            raise ValueError(
                f"is unlike most of the values, which have {usual}. Write them all in the same way."
            )
        if self.decimal_mark is None and is_ambiguous(digits):
            raise ValueError(
                "has a comma that could mark decimals or thousands. Save the table with decimal "
                "points and no thousands separators."
            )
        return value

    def parse(
        self, cells: np.ndarray, frame: pd.DataFrame, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each cell's value, or NaN for a blank. `rows` is as in `Scale.encode`."""
        codes, distinct = pd.factorize(cells)
        values = np.empty(len(distinct))
        for code, text in enumerate(distinct):
            try:
                values[code] = self._value(text)
            except ValueError as error:
                first = int(np.argmax(codes == code))
                row = first if rows is None else rows[first]
                raise InputError(f'{describe_row(frame, row)}: "{text}" {error}') from None
        return values[codes]

    def labels_of(self, frame: pd.DataFrame, name: str) -> np.ndarray:
        return as_text(self.parse(frame[name].to_numpy(dtype=object), frame))


def measurement_dataset(
    n_cases: int, case: np.ndarray, order: np.ndarray, values: np.ndarray, raters: np.ndarray | None
) -> xr.Dataset:
    """Put each reading in the slot that its `order` within its case gives, counted from 1."""
    shape = (n_cases, int(order.max(initial=1)))
    if shape[0] * shape[1] > limits.TABLE_CELLS:
        raise InputError(
            f"{shape[0]:,} cases by up to {shape[1]:,} readings is past the limit of "
            f"{limits.TABLE_CELLS:,} values. Check `case`."
        )
    by_slot = np.full(shape, np.nan)
    by_slot[case, order - 1] = values
    ds = xr.Dataset({"reading_value": (("case", "slot"), by_slot)})
    if raters is not None:
        names = np.full(shape, "", dtype=object)
        names[case, order - 1] = raters
        ds["reading_rater"] = xr.Variable(("case", "slot"), names, fastpath=True)
    return ds


def unit_in_column(frame: pd.DataFrame, taken: Sequence[str]) -> str:
    """Return the unit that a column of the table names, or "" if it has no such column."""
    names = [name for name in frame if key(name) in ("unit", "units") and name not in taken]
    units = [unit for name in names for unit in frame[name].unique() if unit]
    if len(set(map(str.casefold, units))) > 1:
        raise InputError(
            f"In {source(frame)}, the column {names[0]} holds {format_list(units)}. Convert the "
            "values to one unit. If that column names no units, rename it."
        )
    return units[0] if units else ""
