from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import votes_for
from sklearn.metrics import average_precision_score, roc_auc_score

import ensunc
from ensunc.evaluate import auc
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.compare import auc_table
from ensunc.evaluate.scored import score_cases
from ensunc.measures.resample import group_counts
from ensunc.wording.comparison import as_lines, score_lines


def test_ties_in_any_row_order():
    for order in map(list, permutations(range(4))):
        table = ensunc.compare(
            {"s": np.array([1, 1, 1, 2])[order]},
            votes_for(np.array([0, 0, 1, 1])[order]),
            resamples=0,
        )
        assert table.auc.item() == 0.75


@pytest.mark.parametrize("compiled", [False, True])
def test_every_resample_agrees_with_scikit_learn(rng, monkeypatch, compiled):
    monkeypatch.setattr(auc, "COMPILED_FROM", 0 if compiled else 1 << 60)
    high, group = rng.random(300) < 0.3, rng.integers(40, size=300)
    score = (high + rng.normal(size=300)).round(1)
    ranking = auc.Ranking.from_scores(score, high, ~high, group)
    draws = auc.bootstrap_auc([ranking], 40, 70, seed=3).values[:, 0]
    for draw, counts in zip(draws.T, next(group_counts(40, 70, 3, 71)), strict=True):
        naive = [
            metric(high, score, sample_weight=counts[group])
            for metric in (roc_auc_score, average_precision_score)
        ]
        np.testing.assert_allclose(draw, naive)


@pytest.mark.slow
def test_intervals_cover_with_correlated_groups(rng):
    """Scores and targets both share a group's effect; the true AUCs come from a huge sample."""

    def draw(groups, size=8):
        effects = rng.normal(size=(3, groups)).repeat(size, 1)
        high = effects[0] + rng.normal(size=groups * size) > 0.5
        scores = {
            "a": high + effects[1] + 0.5 * rng.normal(size=len(high)),
            "b": 0.5 * high + effects[2],
        }
        return scores, high, np.arange(groups).repeat(size)

    scores, high, _ = draw(400_000, 1)
    a, b = (roc_auc_score(high, scores[name]) for name in "ab")
    covered = []
    for seed in range(500):
        scores, high, group = draw(40)
        table = ensunc.compare(scores, votes_for(high, group=group), resamples=400, seed=seed)
        low, high = table.low.values[0], table.high.values[0]
        gap_low, gap_high = table.difference_low.values[0, 1], table.difference_high.values[0, 1]
        covered.append([low <= a <= high, gap_low <= a - b <= gap_high])
    assert all(0.92 <= share <= 0.98 for share in np.mean(covered, axis=0))


def test_pairs_and_second_count_every_ordered_pair(rng):
    votes = rng.multinomial(rng.integers(1, 6, 80), [0.6, 0.3, 0.1])
    p = (votes + 3 * rng.random((2, 80, 3))) / 1.0
    p /= p.sum(-1, keepdims=True)
    pairs = [
        (i, a, a != b, 1 / (row.sum() * (row.sum() - 1)))
        for i, row in enumerate(votes)
        for a, b in permutations(np.repeat(range(3), row), 2)
    ]
    case, first, differ, weight = map(np.array, zip(*pairs, strict=True))
    table = ensunc.compare({"uvc": ensunc.from_arrays(p)}, votes)
    assert table.attrs["target"] == "pairs"
    for name, score in {"uvc": 1 - (p.mean(0) ** 2).sum(1), "raters": votes.sum(1)}.items():
        assert table.auc.sel(score=name) == pytest.approx(
            roc_auc_score(differ, score[case], sample_weight=weight)
        )
    table = ensunc.compare({"uvc": ensunc.from_arrays(p)}, votes, target="second")
    assert table.auc.sel(score="uvc") == pytest.approx(
        roc_auc_score(differ, 1 - p.mean(0)[case, first], sample_weight=weight)
    )
    assert "first_grade" in table.score


def test_the_first_grade_baseline_is_fitted_on_training_cases():
    usual, reversed_ = (
        [[2, 0, 0]] * 30 + [[0, 1, 1]] * 30,
        [[0, 2, 0], [0, 0, 2]] * 15 + [[1, 1, 0], [1, 0, 1]] * 15,
    )
    grades = xr.Dataset(
        {
            "votes": (("case", "grade"), usual + reversed_),
            "split": ("case", ["train"] * 60 + ["test"] * 60),
        }
    )
    table = ensunc.compare({"s": np.arange(120)}, grades, target="second")
    assert table.attrs["cases"] == 60 and table.auc.sel(score="first_grade") < 0.3


def test_nothing_to_predict_and_single_raters():
    with pytest.raises(ValueError, match="no disagreement to predict"):
        ensunc.compare({"s": [1, 2, 3]}, [[2, 0], [0, 3], [1, 0]])
    table = ensunc.compare({"s": [1, 2, 9]}, [[2, 0], [1, 1], [1, 0]])
    assert table.auc.item() == 1 and table.attrs["cases"] == 2


def test_the_summary_is_no_stronger_than_the_evidence(rng):
    high = rng.random(400) < 0.4
    good, noise = high + rng.normal(size=400), rng.normal(size=400)

    def summary(cases=400, **scores):
        scores = {name: values[:cases] for name, values in scores.items()}
        table = ensunc.compare(scores, votes_for(high[:cases]))
        assert table.attrs["finding"] == table.attrs["summary"]
        return table.attrs["summary"]

    assert 'was significantly better than the score "noise"' in summary(good=good, noise=noise)
    assert "not significantly better than" in summary(good=good, twin=good + 0.1 * noise)
    assert "No score was significantly better than chance" in summary(noise=noise)
    assert "No score can be called the best" in summary(30, good=good, noise=noise)


def test_sentences_are_made_from_the_numbers(rng):
    high = rng.random(400) < 0.4
    scores = {"good": high + rng.normal(size=400), "noise": rng.normal(size=400)}
    public = ensunc.compare(scores, votes_for(high), resamples=100)
    table = auc_table(score_cases(align_held_out(scores, votes_for(high))), resamples=100)
    assert set(public.attrs) - set(table.attrs) == {"summary", "finding"}
    _header, row, _, last_line = as_lines(table)
    assert row.startswith("good") and last_line == public.attrs["summary"]


def test_cases_are_aligned_by_id(rng):
    grades = votes_for(rng.random(50) < 0.5).assign_coords(case=[str(i) for i in range(50)])
    score = xr.DataArray(rng.random(50), {"case": np.arange(50)}, "case")
    table = ensunc.compare({"a": score, "b": score[::-1]}, grades)
    assert table.difference.max() == 0 and table.correlation.min() == pytest.approx(1)
    with pytest.raises(ValueError, match="missing from b: 48, 49"):
        ensunc.compare({"a": score, "b": score[:48]}, grades)
    with pytest.raises(ValueError, match="missing from the grades: 0"):
        ensunc.compare({"a": score}, grades.isel(case=slice(1, None)))
    with pytest.raises(ValueError, match="NaN for the cases 3"):
        ensunc.compare({"a": score.where(score.case != 3)}, grades)


def test_mismatched_classes_warn(rng, recwarn):
    p = rng.dirichlet([0.3] * 3, 200)
    votes, members = rng.multinomial(3, p), np.stack([p, 0.9 * p + 0.1 / 3])
    ensunc.compare({"a": ensunc.from_arrays(members)}, votes)
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="no better than chance"):
        ensunc.compare({"a": ensunc.from_arrays(np.roll(members, 1, 2))}, votes)


@pytest.mark.parametrize("held_out", ["every case", "split", "folds"])
def test_on_noise_the_first_grade_baselines_are_no_better_than_chance(rng, held_out):
    """With a few readings a rater, rates that were fitted in sample would score far above 0.5."""
    raters = np.array([rng.choice(400, 2, replace=False) for _ in range(1200)]).ravel()
    table = {
        "case": np.arange(1200).repeat(2),
        "rater": raters,
        "grade": rng.integers(2, size=2400),
    }
    grades = ensunc.read_grades(pd.DataFrame(table))
    if held_out != "every case":
        grades = ensunc.split_cases(grades, folds=3 if held_out == "folds" else None)
    table = ensunc.compare({"s": rng.random(1200)}, grades, target="second", resamples=0)
    assert table.auc.sel(score=["first_grade", "first_grade_rater"]).max() < 0.57


def test_a_series_whose_index_is_the_case_ids_is_matched_by_id(recwarn):
    grades, score = votes_for([1, 1, 0, 0]), pd.Series([1, 2, 3, 4])
    for ids in (list("abcd"), [0, 1, 2, 3]):
        assert ensunc.compare({"s": score}, grades.assign_coords(case=ids)).auc.item() == 0
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="matched with the case ids"):
        assert ensunc.compare({"s": score}, grades.assign_coords(case=list("3210"))).auc.item() == 1


@pytest.mark.parametrize("order", [sorted(range(12), key=str), [1, 0, *range(2, 12)][::-1]])
def test_unnamed_classes_in_another_order_warn(rng, recwarn, order):
    p = rng.dirichlet([0.1] * 12, 400)
    votes, members = rng.multinomial(3, p), np.stack([p, 0.9 * p + 0.1 / 12])
    ensunc.compare({"a": members}, votes)
    assert not recwarn
    swapped = ensunc.from_arrays(members[..., order])
    for use in (ensunc.compare, lambda ds, given: ensunc.score(ds, given=given)):
        with pytest.warns(
            ensunc.EnsuncWarning, match=f"far better as {', '.join(map(str, order))}"
        ):
            use(swapped, votes)


def test_cases_that_were_resampled_by_hand_can_be_compared(rng):
    grades = votes_for([0, 0, 1, 1]).assign_coords(case=list("abcd")).isel(case=[0, 0, 2, 3])
    score = xr.DataArray([1, 1, 2, 0], {"case": grades.case})
    assert ensunc.compare({"s": score}, grades).auc.item() == 0.5


def test_eight_cases_give_an_auc_without_an_interval():
    votes = np.repeat([[2, 0], [1, 1]], 4, axis=0)
    table = ensunc.compare({"mine": np.arange(8) / 8}, votes)
    row = score_lines(table, ["mine"])[1]
    assert "1.000" in row and " to " not in row
