"""Decide which of a study's cases are for training, for validation and for testing."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.config.settings import Settings
from ensunc.errors import InputError, warn
from ensunc.grades.answers import count_readings
from ensunc.grades.shared_split import Findings, split_together
from ensunc.grades.splits import check_groups, fold_split, split_dataset
from ensunc.grades.votes import group_codes, holds_masks

# If fewer cases than this have two raters, a fifth of them is too small a test set.
_FEWEST_WITHOUT_FOLDS = 2000
_DEFAULT_FOLDS = 5


def split_findings(findings: Findings, folds: int | None, settings: Settings) -> Findings:
    """Give every finding the same `split` or, for cross-validation, the same `fold`."""
    return split_together(findings, partial(_split, folds=folds, settings=settings))


def is_split_given(grades: xr.Dataset, folds: int | None) -> bool:
    """Say whether a study will use the split, or the folds, that came with these grades."""
    if "split" in grades:
        return True
    return "fold" in grades and folds in (None, pd.Series(grades.fold.values).nunique())


def count_folds(grades: xr.Dataset) -> int:
    return int(grades.fold.max()) + 1 if "fold" in grades else 0


def each_split(grades: xr.Dataset, settings: Settings) -> list[np.ndarray]:
    """Return each case's part, such as "train": once, or once for each fold."""
    if "fold" not in grades:
        return [grades.split.values]
    stratify_by = (settings.measure, settings.high_threshold)
    folds = range(count_folds(grades))
    return [fold_split(grades, fold, *stratify_by, settings.seed).split.values for fold in folds]


def split_anew(grades: xr.Dataset, folds: int, settings: Settings) -> xr.Dataset:
    return split_dataset(
        grades,
        folds=folds or None,
        measure=settings.measure,
        threshold=settings.threshold,
        seed=settings.seed,
    )


def _split(grades: xr.Dataset, folds: int | None, settings: Settings) -> xr.Dataset:
    if "fold" in grades and "split" not in grades:
        numbers, names = pd.factorize(grades.fold.values, sort=True)
        if len(names) < 2 or (numbers < 0).any():
            raise InputError("Every case needs a fold, of two or more. Use split_cases(folds=).")
        if is_split_given(grades, folds):
            check_groups(grades, "fold")
            return grades.assign(fold=("case", numbers.astype(np.int32)))
        warn(f"The grades' {len(names)} folds are not used, since `folds` is {folds}.")
    if folds and "split" in grades:
        raise InputError(
            "The grades have their own split, and folds were asked for too. Leave out one."
        )
    if folds is None:
        folds = _default_folds(grades)
    grades = split_anew(grades.drop_vars("fold", errors="ignore"), folds, settings)
    if not folds and "test" not in grades.split.values:
        raise InputError("No case is marked 'test'. Correct the split column.")
    return grades


def _default_folds(grades: xr.Dataset) -> int:
    read_twice = (count_readings(grades) > 1).sum()
    # Each fold of a study of masks takes as long as a whole study does.
    if "split" in grades or holds_masks(grades) or read_twice >= _FEWEST_WITHOUT_FOLDS:
        return 0
    if "group" in grades:
        return min(_DEFAULT_FOLDS, int(group_codes(grades).max()) + 1)
    return _DEFAULT_FOLDS
