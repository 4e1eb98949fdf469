import numpy as np
import pandas as pd
import pytest
import xarray as xr
from designs import Design
from simulated import simulate
from sklearn.metrics import cohen_kappa_score

import ensunc


def test_agreement():
    agreed = ensunc.agreement([[3, 0], [1, 1], [0, 2], [1, 0]])
    assert agreed.alpha == pytest.approx(0.5)
    same = ensunc.agreement([[3, 0], [2, 0]])
    assert np.isnan(same.kappa) and "every grade is the same" in same.attrs["undefined"]
    table = pd.DataFrame({"case": ["a", "b"], "rater1": [1, 1], "rater2": [1, 1], "rater3": [1, 2]})
    assert ensunc.agreement(ensunc.read_grades(table)).agrees.values.tolist() == [0.75, 0.75, 0.5]


def test_ratings_passed_as_votes_warn(rng, recwarn):
    for raters in (3, rng.integers(1, 50, 500)):
        ensunc.agreement(rng.multinomial(raters, [0.2, 0.3, 0.5], 500))
    ensunc.agreement([[1, 1], [3, 0], [1, 0]])
    assert not recwarn
    ratings = (rng.integers(1, 5, (200, 1)) + rng.integers(2, size=(200, 3))).tolist()
    for table in ([[1, 1, 1], [2, 2, 2], [3, 3, 3]], ratings):
        with pytest.warns(ensunc.EnsuncWarning, match="a column for each rater"):
            ensunc.agreement(table)


def test_a_large_table_is_measured_in_blocks(rng):
    votes = rng.multinomial(rng.integers(1, 4, 3000), np.full(200, 1 / 200))
    shares = votes / votes.sum(1, keepdims=True)
    expected = np.where(votes.sum(1) > 1, 1 - (shares**2).sum(1), np.nan)
    np.testing.assert_allclose(ensunc.disagreement(votes), expected, atol=1e-12)


def test_krippendorffs_own_example():
    rows = ["123321412___", "1233224125_3", "_3332342251_", "12332441251_"]
    table = pd.DataFrame([list(row) for row in rows], [f"rater{i}" for i in range(4)]).T.replace(
        "_", ""
    )
    agreed = ensunc.agreement(table.rename_axis("case"), resamples=0)
    alphas = [float(agreed[name]) for name in ("alpha", "alpha_ordinal", "alpha_interval")]
    assert alphas == pytest.approx([0.743, 0.815, 0.849], abs=5e-4)


@pytest.mark.parametrize("weights", [None, "linear", "quadratic"])
def test_weighted_kappa_is_cohens_with_each_pair_in_both_orders(rng, weights):
    first = rng.integers(4, size=200)
    second = np.clip(first + rng.integers(-1, 3, 200), 0, 3)
    votes = np.eye(4, dtype=int)[first] + np.eye(4, dtype=int)[second]
    expected = cohen_kappa_score(np.r_[first, second], np.r_[second, first], weights=weights)
    assert ensunc.agreement(votes, resamples=0)[
        f"kappa_{weights}" if weights else "kappa"
    ] == pytest.approx(expected)


def test_intervals_resample_groups(rng):
    votes = rng.multinomial(3, rng.dirichlet([0.5] * 3, 60))
    copies = xr.Dataset(
        {
            "votes": (("case", "grade"), votes.repeat(9, 0)),
            "group": ("case", np.arange(60).repeat(9)),
        }
    )
    once, grouped, independent = map(ensunc.agreement, (votes, copies, copies.drop_vars("group")))
    assert (
        float(grouped.kappa_low) == pytest.approx(float(once.kappa_low), abs=0.015)
        and "kappa_linear" not in grouped
    )
    assert independent.kappa_high - independent.kappa_low < (once.kappa_high - once.kappa_low) / 2


@pytest.mark.slow
def test_raters_intervals_cover_and_equal_raters_are_not_outliers():
    covered = []
    false_outliers = []
    for seed in range(6):
        simulated = simulate(400, raters=8, readings=4, seed=seed)
        agreed = ensunc.agreement(simulated.grades, resamples=1)
        true = np.einsum("rtt,t->r", simulated.confusion, simulated.shares)
        covered += list((agreed.accuracy_low < true) & (true < agreed.accuracy_high))
        equal = ensunc.agreement(
            simulate(300, raters=40, accuracy=(0.8, 0.8), seed=seed).grades, resamples=1
        )
        false_outliers += [reason for reason in equal.outlier.values if "accurate" in reason]
    assert np.mean(covered) > 0.88 and not false_outliers


def test_accuracy_intervals_cover_when_raters_threshold_a_severity():
    covered = []
    for seed in range(4):
        drawn = Design(errors="threshold", accuracy=0.8).draw(seed)
        agreed = ensunc.agreement(drawn.grades(), resamples=1)
        is_right = drawn.table["grade"] == drawn.truth[drawn.table["case"]]
        true = is_right.groupby(drawn.table["rater"]).mean().to_numpy()
        covered += list((agreed.accuracy_low.values < true) & (true < agreed.accuracy_high.values))
    assert np.mean(covered) >= 0.9


def test_a_rater_of_hard_cases_is_no_outlier_and_a_poor_or_harsh_one_is(rng):
    rows = []
    for case in range(1500):
        hard = case < 400
        truth = rng.integers(3)
        others = rng.choice(["a", "b", "c", "d", "harsh", "poor"], 4 - hard, replace=False)
        for rater in [*others, "specialist"] if hard else others:
            guesses = rng.random() < (0.5 if hard or rater == "poor" else 0.1)
            grade = rng.integers(3) if guesses else truth
            rows.append((case, rater, min(2, grade + (rater == "harsh" and rng.random() < 0.4))))
    agreed = ensunc.agreement(pd.DataFrame(rows, columns=["case", "rater", "grade"]), resamples=1)
    outliers = agreed.outlier.to_series()
    assert outliers["poor"] == "less accurate" and "grades high" in outliers["harsh"]
    assert not outliers.drop(["poor", "harsh"]).any()
    assert agreed.agrees.sel(rater="specialist") < agreed.agrees.sel(rater="a") - 0.1
    assert agreed.lean.sel(rater="harsh") - agreed.lean.sel(rater="a") == pytest.approx(
        0.27, abs=0.06
    )
