"""The scale of a table: which grades there are, their order, and which cells hold none."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import pairwise

import numpy as np
import pandas as pd

from ensunc.data.labels import cell_text, grade_key, normalise_text, number, require_unique
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.sources import Places
from ensunc.hints import Grade
from ensunc.storage import limits
from ensunc.tables.cells import NO_VALUE

_OF_A_SPREADSHEET = re.compile(r"#(ref!|value!|div/0!|name\?|num!|null!|spill!)")
_CODE = re.compile(r"-?(9+[5-9]?|[678]{2,})|-[789]|-10+")


class NoGrades(InputError):
    """Every cell is blank."""


@dataclass(frozen=True)
class ScaleOptions:
    classes: Sequence[Grade] | None
    ordered: bool | None
    bins: Sequence[float] | None
    missing: Sequence[Grade]

    def with_order(self, order: list[str]) -> "ScaleOptions":
        blank = NO_VALUE | set(map(grade_key, self.missing))
        classes = [label for label in order if grade_key(label) not in blank]
        return replace(self, classes=classes, ordered=self.ordered is not False)


@dataclass(frozen=True)
class Scale:
    labels: list[str]
    values: np.ndarray | None
    blank: frozenset[str]
    bins: np.ndarray | None = None

    def _code(self, text: str, places: dict[str, int]) -> int:
        key, value = grade_key(text), number(text)
        if key in self.blank:
            return -1
        if self.bins is not None and value is not None:
            return int(np.searchsorted(self.bins, value, side="right"))
        return places.get(key, -2)

    def codes(self, cells: np.ndarray, rows: Places) -> np.ndarray:
        """Each cell's place in the scale, or -1 where it holds no grade."""
        places = {grade_key(label): place for place, label in enumerate(self.labels)}
        which, distinct = pd.factorize(cells)
        codes = np.array([self._code(text, places) for text in distinct], dtype=int)[which]
        if (codes == -2).any():
            first = int(np.argmax(codes == -2))
            raise InputError(
                f'{rows[first]}: grade "{cells[first]}" is not one of {format_list(self.labels, 12)}. '
                "Correct the cell, list the scale with --classes, or give it to --missing."
            )
        return codes


def find_scale(cells: np.ndarray, options: ScaleOptions) -> Scale:
    classes, ordered, bins = options.classes, options.ordered, options.bins
    stated = None if classes is None else [cell_text(label).strip() for label in classes]
    blank = (NO_VALUE - {normalise_text(label) for label in stated or ()}) | {
        grade_key(m) for m in options.missing
    }
    keys = set(map(grade_key, pd.unique(cells))) - set(map(grade_key, options.missing))
    if stated is None and "+" in keys:  # Beside a plus, a minus is a grade.
        blank -= keys & {"-", "--", "–"}
    if errors := sorted(filter(_OF_A_SPREADSHEET.fullmatch, keys)):
        warn(
            f"Cells with the spreadsheet's error {format_list(errors).upper()} count as no reading. "
            "Mend their formulas."
        )
        blank |= set(errors)
    if stated is None or bins is not None:
        _query_far_codes(keys - blank, options.missing)
    if bins is not None:
        return _binned(np.asarray(bins, dtype=float), stated, blank)
    labels = _labels_in(cells, blank) if stated is None else stated
    require_unique([grade_key(label) for label in labels], "The classes")
    if len(labels) > limits.GRADES:
        raise InputError(
            f"There are {len(labels):,} distinct grades, past the limit of {limits.GRADES:,}. "
            "Name the right column with --grade, or group scores with --bins."
        )
    values = [number(label) for label in labels]
    if None not in values:
        return Scale(labels, None if ordered is False else np.array(values), blank)
    if ordered and stated is None:
        raise InputError(
            f"The order of {format_list(labels)} is unknown. List them from lowest to highest with "
            "--classes."
        )
    return Scale(labels, np.arange(1.0, len(labels) + 1) if ordered else None, blank)


def _query_far_codes(keys: set[str], missing: Sequence[Grade]) -> None:
    """A number such as -99 or 9, far from all the other grades, often stands for no reading."""
    values = {key: number(key) for key in keys}
    numeric = {key: value for key, value in values.items() if value is not None}
    rest = [value for key, value in numeric.items() if not _CODE.fullmatch(key)]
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
        codes = ",".join([*map(cell_text, missing), *sorted(far)])
        warn(
            f"{format_list(sorted(far))} counts as a grade, far from the others ({low:g} to "
            f"{high:g}). If it means no reading, give --missing {shlex.quote(codes)}."
        )


def _binned(cuts: np.ndarray, stated: list[str] | None, blank: frozenset[str]) -> Scale:
    if cuts.ndim != 1 or not len(cuts) or not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
        raise InputError(f"--bins is {cuts}; give cut points in rising order, such as 25,50,75.")
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    labels = stated or [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]
    if len(labels) != len(cuts) + 1:
        raise InputError(f"{len(cuts)} cut points need {len(cuts) + 1} --classes; correct either.")
    return Scale(labels, np.arange(1.0, len(labels) + 1), blank, cuts)


def _labels_in(cells: np.ndarray, blank: frozenset[str]) -> list[str]:
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    # The commonest spelling of a grade names it.
    for text, count in pd.Series(cells, dtype=object).value_counts().items():
        if (key := grade_key(text)) not in blank:
            spellings.setdefault(key, text if number(text) is None else key)
            counts[key] += count
    if not counts:
        raise NoGrades("The table holds no grades. Name their column with --grade or --raters.")
    numeric = sum(count for key, count in counts.items() if number(key) is not None)
    if numeric > counts.total() / 2:  # The few words are slips, which `codes` will point out.
        labels = sorted(
            (label for label in spellings.values() if number(label) is not None), key=float
        )
        if 30 < len(labels) <= limits.GRADES and any("." in label for label in labels):
            warn(
                f"The grades take {len(labels)} values. If they are scores, group them with --bins."
            )
        return labels
    usual = [key for key, _ in counts.most_common(50)]
    for key, count in counts.most_common()[-50:]:
        if like := get_close_matches(
            key, [other for other in usual if counts[other] >= 50 * count], 1, 0.75
        ):
            warn(
                f'"{spellings[key]}" counts as a grade of its own. If it means '
                f'"{spellings[like[0]]}", correct it.'
            )
    return [spellings[key] for key in sorted(spellings)]
