"""What the raters gave for each case, whether that is grades or masks.

Both are datasets along `case`, with any group, split and other columns. Grades have `votes`. Masks
have the variables below along `slot`, which numbers each case's readings. An unused slot has -1,
NaN or "".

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

from ensunc.grades.votes import as_grades, holds_masks
from ensunc.hints import Grades
from ensunc.measures.spread import pair_share


@runtime_checkable
class MaskFiles(Protocol):
    """The result of `read_masks`, whose class is in a later layer."""

    def to_answers(self) -> xr.Dataset: ...


def are_masks(answers: object) -> bool:
    return isinstance(answers, MaskFiles) or holds_masks(answers)


def as_answers(answers: Grades | MaskFiles) -> xr.Dataset:
    """Convert one finding's grades, or masks, to a valid dataset."""
    if isinstance(answers, MaskFiles):
        return answers.to_answers()
    return answers if holds_masks(answers) else as_grades(answers)


def count_readings(answers: xr.Dataset) -> np.ndarray:
    if holds_masks(answers):
        return (answers["mask_size"].values >= 0).sum(1)
    return answers["votes"].values.sum(1)


def mask_raters(masks: xr.Dataset) -> set[str]:
    """Return the names of those who drew the masks, as far as they have names."""
    return set(masks["mask_rater"].values.ravel()) - {""}


def pair_disagreement(answers: xr.Dataset) -> np.ndarray:
    """Return how much two raters of each case differ, from 0 to 1, or NaN without two.

    This is the share of pairs with different grades, or the pairs' mean 1 - IoU.
    """
    if not holds_masks(answers):
        return pair_share(answers["votes"].values)
    counts = count_readings(answers)
    sums = np.nansum(answers["mask_disagreement"].values, axis=1)
    return np.where(counts > 1, sums / np.maximum(counts, 1), np.nan)


def raters_vary(answers: xr.Dataset) -> bool:
    panel_size = count_readings(answers)
    return len(np.unique(panel_size[panel_size > 1])) > 1
