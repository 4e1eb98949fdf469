"""Splits with some training cases left out, for the learning curve and the withheld kind."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from ensunc.grades.votes import group_codes

SHARES = {"eighth": 1 / 8, "quarter": 1 / 4, "half": 1 / 2}
FEWEST_TRAINING_CASES = 16
# Folds are added until they test this many cases.
_ENOUGH_TEST_CASES = 1500
_UNUSED = "unused"


def judged_splits(every: Iterable[xr.Dataset]) -> list[xr.Dataset]:
    """The splits that the extra ensembles are trained on: the only one, or the first folds'."""
    splits, tested = [], 0
    for split in every:
        splits.append(split)
        tested += int((split.split == "test").sum())
        if tested >= _ENOUGH_TEST_CASES:
            break
    return splits


def without(split: xr.Dataset, left_out: np.ndarray) -> xr.Dataset:
    """The split in which these cases neither train nor validate. Its test cases stay."""
    parts = split.split.values
    return split.assign(split=("case", np.where(left_out & (parts != "test"), _UNUSED, parts)))


def share_of(split: xr.Dataset, share: float, seed: int) -> xr.Dataset:
    """That share of the training groups, and of the validation groups. Larger shares hold it."""
    groups, left_out = group_codes(split), np.zeros(split.sizes["case"], dtype=bool)
    order = np.random.default_rng([seed, 1]).permutation(groups.max() + 1)
    for part in ("train", "validation"):
        in_part = order[np.isin(order, groups[split.split.values == part])]
        left_out |= np.isin(groups, in_part[int(np.ceil(share * len(in_part))) :])
    return without(split, left_out)


def unusable(kind: np.ndarray, splits: list[xr.Dataset]) -> str | None:
    """Why this kind of case cannot be withheld from these splits, if it cannot."""
    tested = np.any([split.split.values == "test" for split in splits], axis=0)
    if not kind[tested].any() or kind[tested].all():
        return f"{kind[tested].sum():,} of the {tested.sum():,} test cases are of that kind"
    for split in splits:
        left = split.split.values[~kind]
        if (left == "train").sum() < FEWEST_TRAINING_CASES or "validation" not in left:
            return "too few training or validation cases would be left"
    return None
