"""What the raters gave for each case, whether that is grades, measurements or masks.

All are datasets along `case`, with any group, split and other columns. Grades have `votes`. The
others have variables along `slot`, which numbers each case's readings. An unused slot has -1, NaN
or "". Measurements have `reading_value` and any `reading_rater`, and once it is decided, the
attribute `tolerance`. Masks have these:

- `mask` (case, slot, [z,] y, x): the positions of the classes in `grade`.
- `mask_rater`: who drew it.
- `mask_size`: the number of pixels that it marks.
- `mask_disagreement`: its mean 1 - IoU with the case's other masks.
- `mask_checksum`: a hash of its pixels.
- `mask_affine` (case, affine_row, affine_column) and `mask_scan_pixels`: see `Grid`.
"""

from typing import Protocol, runtime_checkable

import numpy as np
import xarray as xr

from ensunc.data.findings import one_finding
from ensunc.grades.read import read_grades
from ensunc.grades.votes import (
    as_grades,
    first_votes,
    holds_masks,
    holds_measurements,
    require_order,
)
from ensunc.hints import AnswerKind, Grades
from ensunc.measures.differences import share_of_pairs
from ensunc.measures.spread import pair_share
from ensunc.storage.files import paths_in


@runtime_checkable
class MaskFiles(Protocol):
    """The result of `read_masks`, whose class is in a later layer."""

    def to_answers(self) -> xr.Dataset: ...


def are_masks(answers: object) -> bool:
    return isinstance(answers, MaskFiles) or holds_masks(answers)


def read_if_path(answers: Grades) -> Grades:
    """A saved file can hold any kind of answer, so it is opened before the kind is decided."""
    return read_grades(answers) if paths_in(answers) else answers


def as_answers(answers: Grades | MaskFiles) -> xr.Dataset:
    """Convert one finding's grades, measurements or masks to a valid dataset."""
    if isinstance(answers, MaskFiles):
        return answers.to_answers()
    answers = one_finding(read_if_path(answers))
    if holds_masks(answers) or holds_measurements(answers):
        return answers
    return as_grades(answers)


def kind_of(answers: xr.Dataset) -> AnswerKind:
    if holds_masks(answers):
        return "masks"
    return "measurements" if holds_measurements(answers) else "grades"


def has_answers(ds: xr.Dataset) -> bool:
    """Whether predictions come with their cases' votes or measurements."""
    return "votes" in ds or "reading_value" in ds


def unit_of(measurements: xr.Dataset) -> str:
    return measurements["reading_value"].attrs.get("units", "")


def count_readings(answers: xr.Dataset) -> np.ndarray:
    if holds_measurements(answers):
        return (~np.isnan(answers["reading_value"].values)).sum(1)
    if holds_masks(answers):
        return (answers["mask_size"].values >= 0).sum(1)
    return answers["votes"].values.sum(1)


def mask_raters(masks: xr.Dataset) -> set[str]:
    """Return the names of those who drew the masks, as far as they have names."""
    return set(masks["mask_rater"].values.ravel()) - {""}


def pair_disagreement(answers: xr.Dataset) -> np.ndarray:
    """Return how much two raters of each case differ, from 0 to 1, or NaN without two.

    This is the share of pairs with different grades, the share of pairs of measurements that
    differ by more than any tolerance, or the mean 1 - IoU of the pairs of masks.
    """
    if holds_measurements(answers):
        return share_of_pairs(answers["reading_value"].values, answers.attrs.get("tolerance") or 0)
    if not holds_masks(answers):
        return pair_share(answers["votes"].values)
    counts = count_readings(answers)
    sums = np.nansum(answers["mask_disagreement"].values, axis=1)
    return np.where(counts > 1, sums / np.maximum(counts, 1), np.nan)


def first_two_disagreement(answers: xr.Dataset) -> np.ndarray:
    """Return `pair_disagreement` for each case's first two grades or measurements."""
    if not holds_measurements(answers):
        return pair_share(first_votes(answers, 2))
    require_order(answers)
    return pair_disagreement(answers.isel(slot=slice(2)))


def raters_vary(answers: xr.Dataset) -> bool:
    panel_size = count_readings(answers)
    return len(np.unique(panel_size[panel_size > 1])) > 1
