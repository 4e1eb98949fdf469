import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import ensunc
from ensunc.grades.splits import fold_split


@given(st.integers(0, 1000), st.integers(2, 12))
def test_splits_keep_groups_whole_and_stratify(seed, folds):
    rng = np.random.default_rng(seed)
    group = rng.integers(200, size=600)
    votes = np.eye(2, dtype=int)[(rng.random(1200) < 0.1).astype(int)].reshape(600, 2, 2).sum(1)
    grades = xr.Dataset({"votes": (("case", "grade"), votes), "group": ("case", group)})
    split = ensunc.split_cases(grades, seed=seed)
    high = ensunc.disagreement(grades).values > 0
    assert abs((split.split == "test").mean() - 0.2) < 0.02
    assert abs((split.split == "test")[high].mean() - 0.2) < 0.03
    in_folds = ensunc.split_cases(grades, folds=folds, seed=seed)
    fold_splits = [
        fold_split(in_folds, fold, "disagree", 0.3, seed).split.values for fold in range(folds)
    ]
    for parts in (split.split.values, *fold_splits):
        assert set(parts) == {"train", "validation", "test"}
        assert pd.Series(parts).groupby(group).nunique().max() == 1
    assert ((np.array(fold_splits) == "test").sum(0) == 1).all()
    assert (np.array(fold_splits) == "validation").sum(0).max() == 1


def test_a_given_split_may_not_divide_a_group(write):
    with pytest.raises(ValueError, match="Groups p have cases in more than one split"):
        ensunc.split_cases(
            ensunc.read_grades(write("case,patient,split,grade\na,p,train,1\nb,p,Test,1\n"))
        )


@pytest.mark.parametrize("folds", [None, 2, 3, 5])
def test_one_huge_group_among_small_ones(rng, folds):
    groups = np.append(np.zeros(2000, int), 1 + np.arange(500) // 10)
    votes = (("case", "grade"), rng.multinomial(3, [0.8, 0.2], 2500))
    grades = ensunc.split_cases(
        xr.Dataset({"votes": votes, "group": ("case", groups)}), folds=folds
    )
    splits = [grades]
    if folds:
        splits = [fold_split(grades, fold, "disagree", 0.3, 0) for fold in range(folds)]
    for split in splits:
        assert set(split.split.values) == {"train", "validation", "test"}
        assert split.split.to_series().groupby(groups).nunique().max() == 1
