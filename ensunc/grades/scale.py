"""Work out a table's grading scale: its grades, their order, and the cells that mean no reading."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import pairwise

import numpy as np
import pandas as pd

from ensunc.data.labels import cell_text, grade_key, normalise_text, number, require_unique
from ensunc.errors import InputError, format_argument, format_list, warn
from ensunc.hints import Grade
from ensunc.storage import limits
from ensunc.tables.cells import NO_VALUE
from ensunc.tables.columns import describe_row
from ensunc.tables.nested import SEPARATOR, has_intervals

_SPREADSHEET_ERROR = re.compile(r"#(ref!|value!|div/0!|name\?|num!|null!|spill!)")
_MISSING_VALUE_CODE = re.compile(r"-?(9+[5-9]?|[678]{2,})|-[789]|-10+")


CONTINUOUS_ADVICE = "If they are measurements, give `continuous=True`."
_BLANK = -1
_UNKNOWN = -2


class NoGrades(InputError):
    """Every cell is blank."""


@dataclass(frozen=True)
class ScaleOptions:
    classes: Sequence[Grade] | None
    ordered: bool | None
    bins: Sequence[float] | None
    missing: Sequence[Grade]

    @property
    def stated(self) -> list[str] | None:
        return None if self.classes is None else [cell_text(x).strip() for x in self.classes]

    def with_stated_order(self, order: list[str] | None) -> "ScaleOptions":
        """Use the order of the table's own categories as the scale, if it has one."""
        if not order:
            return self
        blank = NO_VALUE | set(map(grade_key, self.missing))
        classes = [label for label in order if grade_key(label) not in blank]
        return replace(self, classes=classes, ordered=self.ordered is not False)


@dataclass(frozen=True)
class Scale:
    """The grades, their numeric `values` if they are ordered, and the keys of blank cells."""

    labels: list[str]
    values: np.ndarray | None
    blank: frozenset[str]
    bins: np.ndarray | None = None

    def _code(self, text: str, code_of: dict[str, int]) -> int:
        key = grade_key(text)
        value = number(text)
        if key in self.blank:
            return _BLANK
        if self.bins is not None and value is not None:
            return int(np.searchsorted(self.bins, value, side="right"))
        return code_of.get(key, _UNKNOWN)

    def encode(
        self, cells: np.ndarray, frame: pd.DataFrame, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each cell's position on the scale, or -1 if it holds no grade.

        An error names the cell's row in `frame`. `rows` gives it, if cells are not one to a row.
        """
        code_of = {grade_key(label): code for code, label in enumerate(self.labels)}
        inverse, distinct = pd.factorize(cells)
        codes = np.array([self._code(text, code_of) for text in distinct], dtype=int)[inverse]
        if (codes == _UNKNOWN).any():
            first = int(np.argmax(codes == _UNKNOWN))
            row = first if rows is None else rows[first]
            raise InputError(
                f'{describe_row(frame, row)}: grade "{cells[first]}" is not one of '
                f"{format_list(self.labels, 12)}. Correct the cell, list the scale with `classes`, "
                "or give it to `missing`."
            )
        return codes

    def labels_of(self, frame: pd.DataFrame, name: str) -> np.ndarray:
        """Return the grade in each cell of a column, or "" for none."""
        codes = self.encode(frame[name].to_numpy(dtype=object), frame)
        return np.array([*self.labels, ""], dtype=object)[codes]


def blank_keys(texts: np.ndarray, options: ScaleOptions) -> frozenset[str]:
    """Return the keys that mean no reading, in a table with these distinct cells."""
    stated, missing = options.stated, set(map(grade_key, options.missing))
    blank = (NO_VALUE - set(map(normalise_text, stated or ()))) | missing
    keys = set(map(grade_key, texts)) - missing
    minuses = keys & {"-", "--", "–"} if stated is None else set()
    if any(re.fullmatch(r"[+/-]*\+[+/-]*", key) for key in keys):  # Beside these, it is a grade.
        blank -= minuses
    elif minuses and any(key.endswith("+") for key in keys):
        warn(
            'A "-" counts as no reading. If it means negative, list the scale with `classes`. If '
            "it does not, give it to `missing`."
        )
    if errors := sorted(filter(_SPREADSHEET_ERROR.fullmatch, keys)):
        warn(
            f"Cells with the spreadsheet's error {format_list(errors).upper()} count as no "
            "reading. Mend their formulas."
        )
        blank |= set(errors)
    return blank


def find_scale(cells: np.ndarray, options: ScaleOptions) -> Scale:
    texts, stated = pd.unique(cells), options.stated
    blank = blank_keys(texts, options)
    if stated is None or options.bins is not None:
        warn_of_missing_codes(set(map(grade_key, texts)) - blank, options.missing)
    if options.bins is not None:
        return _binned_scale(np.asarray(options.bins, dtype=float), stated, blank)
    if stated is None:
        _warn_of_unlikely_grades(texts)
    labels = _labels_in(cells, blank) if stated is None else stated
    require_unique([grade_key(label) for label in labels], "The classes")
    if len(labels) > limits.GRADES:
        raise InputError(
            f"There are {len(labels):,} distinct grades, past the limit of {limits.GRADES:,}. "
            "Name the right column with `grade`, or group scores with `bins`. "
            f"{CONTINUOUS_ADVICE}"
        )
    values = [number(label) for label in labels]
    if None not in values:
        return Scale(labels, None if options.ordered is False else np.array(values), blank)
    if options.ordered and stated is None:
        raise InputError(
            f"The order of {format_list(labels)} is unknown. List them from lowest to highest with "
            "`classes`."
        )
    return Scale(labels, np.arange(1.0, len(labels) + 1) if options.ordered else None, blank)


def _warn_of_unlikely_grades(texts: np.ndarray) -> None:
    """Warn of a grade that names a file, is in brackets, or has parts that recur in others."""
    parts = {key: SEPARATOR.split(key) for key in map(grade_key, texts)}
    n_grades = Counter(part for each in parts.values() for part in set(each))
    for text in () if has_intervals(texts) else texts:
        if text.lower().endswith((".png", ".tif", ".tiff", ".nii", ".nii.gz", ".dcm")):
            warn(f'The file name "{text}" counts as a grade. Outlines are read by read_masks.')
            return
        if text.startswith("[") and " ... " in text:
            raise InputError(f"The list {text[:60]} was shortened when it was saved. Use Parquet.")
        own = parts[grade_key(text)]
        recur = all(n_grades[part] > 1 or number(part) is not None for part in own)
        if text.startswith(("[", "{")) or (len(own) > 1 and recur):
            warn(
                f'"{text[:60]}" counts as one grade, though it looks like a list. If it holds one '
                "rater's several labels, name those with `findings`. If it holds several "
                "readings, write it as in [1, 2] or ['no', 'yes']. If it is one grade, list the "
                "scale with `classes`."
            )
            return


def warn_of_missing_codes(keys: set[str], missing: Sequence[Grade]) -> None:
    """Warn of a number such as -99 or 9, far from the other grades, which may mean no reading."""
    values = {key: number(key) for key in keys}
    numeric = {key: value for key, value in values.items() if value is not None}
    rest = [value for key, value in numeric.items() if not _MISSING_VALUE_CODE.fullmatch(key)]
    if not rest:
        return
    low, high = min(rest), max(rest)
    far = [
        key
        for key, value in numeric.items()
        if max(low - value, value - high) >= max(high - low, 3)
    ]
    far += [key for key, value in numeric.items() if value < -8 < 0 <= low and key not in far]
    if far:
        codes = [*map(cell_text, missing), *sorted(far)]
        warn(
            f"{format_list(sorted(far))} counts as a reading, far from the others ({low:g} to "
            f"{high:g}). If it means no reading, give {format_argument('missing', codes)}."
        )


def _binned_scale(cuts: np.ndarray, stated: list[str] | None, blank: frozenset[str]) -> Scale:
    if cuts.ndim != 1 or not len(cuts) or not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
        raise InputError(
            f"`bins` is {cuts}; give cut points in rising order, such as `bins=[25, 50, 75]`."
        )
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    labels = stated or [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]
    if len(labels) != len(cuts) + 1:
        raise InputError(f"{len(cuts)} cut points need {len(cuts) + 1} `classes`; correct either.")
    return Scale(labels, np.arange(1.0, len(labels) + 1), blank, cuts)


def _labels_in(cells: np.ndarray, blank: frozenset[str]) -> list[str]:
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    # The commonest spelling of a grade names it.
    for text, count in pd.Series(cells, dtype=object).value_counts().items():
        key = grade_key(text)
        if key not in blank:
            spellings.setdefault(key, text if number(text) is None else key)
            counts[key] += count
    if not counts:
        raise NoGrades("The table holds no grades. Name their column with `grade` or `raters`.")
    numeric = sum(count for key, count in counts.items() if number(key) is not None)
    if numeric > counts.total() / 2:  # Any text is then a typing error, which `encode` reports.
        return sorted((x for x in spellings.values() if number(x) is not None), key=float)
    usual = [key for key, _ in counts.most_common(50)]
    for key, count in counts.most_common()[-50:]:
        much_commoner = [other for other in usual if counts[other] >= 50 * count]
        if similar := get_close_matches(key, much_commoner, n=1, cutoff=0.75):
            warn(
                f'"{spellings[key]}" counts as a grade of its own. If it means '
                f'"{spellings[similar[0]]}", correct it.'
            )
    return [spellings[key] for key in sorted(spellings)]
