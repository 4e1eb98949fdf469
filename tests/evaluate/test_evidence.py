"""The evidence from extra ensembles, and sentences that are no stronger than that evidence."""

import numpy as np
import pytest
import xarray as xr
from helpers import votes_for
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import ensunc
from ensunc.evaluate import curve, members
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.repeats import widened
from ensunc.evaluate.scored import score_cases
from ensunc.wording.evidence import describe_trend


@pytest.mark.parametrize(
    ("sharpness", "expected"),
    [
        ([0.2, 0.5, 1], "More data should help"),
        ([0.2, 1, 1], "has levelled off"),
        ([1, 1, 1], "did not help"),
    ],
)
def test_advice_follows_the_learning_curve(rng, sharpness, expected):
    logit = rng.normal(0, 2, 2000)
    yes = rng.binomial(3, 1 / (1 + np.exp(-logit)))
    grades = xr.Dataset({"votes": (("case", "grade"), np.stack([3 - yes, yes], 1))})
    by_cases = {
        cases: ensunc.from_arrays(positive=[1 / (1 + np.exp(-k * logit))] * 2)
        for cases, k in zip((100, 200, 400), sharpness, strict=True)
    }
    points = curve.curve_of(by_cases, grades, "disagree", 0.3).assign(method="uvc")
    assert expected in describe_trend(points, "log_loss_gain", True, "the grade")
    assert "did not help" in describe_trend(points, "auc_gain", True, "the grade")
    wide = points.assign(auc_gain_high=0.1)
    assert "too few cases were tested" in describe_trend(wide, "auc_gain", True, "the grade")
    cut_short = describe_trend(points.assign(cut_short=True), "log_loss_gain", True, "the grade")
    assert ("Raise `epochs`" in cut_short) == (expected == "More data should help")
    assert points.log_loss[0] == pytest.approx(ensunc.quality(by_cases[100], grades).value[1])


def test_repeats_add_their_variance(rng):
    """Each run's AUC is the truth, plus an error from the test cases, plus one from training."""
    trials = 300
    values = 0.7 + rng.normal(0, 0.01, trials) + rng.normal(0, 0.02, (5, trials))
    first, *others = (
        xr.Dataset({"auc": auc, "low": auc - 0.0196, "high": auc + 0.0196})
        for auc in xr.DataArray(values, dims=("run", "trial"))
    )
    table = widened(first, others)
    wide, narrow = (((ds.low < 0.7) & (ds.high > 0.7)).mean() for ds in (table, first))
    assert 0.92 < wide < 0.995
    assert narrow < 0.7
    xr.testing.assert_equal(table.auc, first.auc)
    np.testing.assert_allclose(widened(first, [first]).high, first.high, rtol=0, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The predictions of a")
def test_split_half_correlation_and_auc_by_ensemble_size(rng):
    ds, high = ensunc.from_arrays(positive=rng.random((5, 200))), rng.random(200) < 0.5
    scored = score_cases(align_held_out({"a": ds}, votes_for(high)))
    halves = [ensunc.decompose(ds.isel(member=half)).epistemic for half in ([0, 1], [2, 3, 4])]
    agreement = members.split_half_correlation(scored.held_out.models["a"], scored.target)
    assert agreement["epistemic"] == pytest.approx(spearmanr(*halves)[0])
    rows = members.auc_by_ensemble_size(scored, "a", "a").set_index("members")
    assert list(rows.index) == [2, 3, 4, 5] and rows.bits[2] == pytest.approx(halves[0].mean())
    assert rows.score[3] == pytest.approx(
        roc_auc_score(high, ensunc.score(ds.isel(member=[0, 1, 2])))
    )
