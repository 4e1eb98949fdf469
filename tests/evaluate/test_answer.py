"""The report's sentences are no stronger than their evidence."""

import numpy as np
import pytest
import xarray as xr
from helpers import votes_for
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import ensunc
from ensunc.evaluate import curve, members
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.answer import answer
from ensunc.evaluate.repeats import widened
from ensunc.evaluate.scored import score_cases


def test_the_answer_falls_either_way(rng):
    high = rng.random(600) < 0.4

    def table(score, epistemic, distance=0):
        signals = {"dup": score, "e": epistemic, "distance": distance}
        scores = {name: signal * high + rng.normal(size=600) for name, signal in signals.items()}
        return ensunc.compare(scores, votes_for(high))

    assert answer(table(2, 0), table(0, 2), "dup", "e").startswith("Each is better at its own job")
    reverse = answer(table(0, 2), table(0, 1, 3), "dup", "e")
    assert (
        reverse.startswith("Disputed cases are found better by epistemic")
        and "Plain distance" in reverse
    )
    assert "alike, within noise" in answer(table(1, 1), None, "dup", "e")
    assert "even agree more" in answer(table(1, 0), table(0, -1), "dup", "e")
    assert "by neither" in answer(table(-1, -1), None, "dup", "e")


@pytest.mark.parametrize(
    ("sharpness", "words"),
    [
        ([0.2, 0.5, 1], "still improving"),
        ([0.2, 1, 1], "flat at its end"),
        ([1, 1, 1], "is flat, so"),
    ],
)
def test_the_advice_rests_on_the_curve(rng, sharpness, words):
    logit = rng.normal(0, 2, 2000)
    yes = rng.binomial(3, 1 / (1 + np.exp(-logit)))
    grades = xr.Dataset({"votes": (("case", "grade"), np.stack([3 - yes, yes], 1))})
    by_cases = {
        cases: ensunc.from_arrays(positive=[1 / (1 + np.exp(-k * logit))] * 2)
        for cases, k in zip((100, 200, 400), sharpness, strict=True)
    }
    points = curve.curve_of(by_cases, grades, "disagree", 0.3).assign(method="uvc")
    of_loss, of_auc = curve.advice(points, "uvc", "uvc")
    assert words in of_loss and "is flat, so" in of_auc
    wide = points.assign(auc_gain_high=0.1)
    assert "too few cases were tested" in curve.advice(wide, "uvc", "uvc")[1]
    cut_short = curve.advice(points.assign(cut_short=True), "uvc", "uvc")[0]
    assert ("raise --epochs" in cut_short) == (words == "still improving")
    assert points.log_loss[0] == pytest.approx(ensunc.quality(by_cases[100], grades).value[1])


def test_repeats_add_their_variance(rng):
    """Each run's figure is the truth, plus the test cases' error, plus its own luck."""
    covered = []
    for _ in range(300):
        values = 0.7 + rng.normal(0, 0.01) + rng.normal(0, 0.02, 5)
        first, *others = (
            xr.Dataset({"auc": v, "low": v - 0.0196, "high": v + 0.0196}) for v in values
        )
        table = widened(first, others)
        covered.append([bool(each.low < 0.7 < each.high) for each in (table, first)])
    wide, narrow = np.mean(covered, axis=0)
    assert 0.92 < wide < 0.995 and narrow < 0.7 and table.auc == first.auc
    assert widened(first, [first]).high.item() == pytest.approx(first.high.item(), abs=1e-5)


@pytest.mark.filterwarnings("ignore:The predictions of a")
def test_halves_and_numbers_of_members(rng):
    ds, high = ensunc.from_arrays(positive=rng.random((5, 200))), rng.random(200) < 0.5
    scored = score_cases(align_held_out({"a": ds}, votes_for(high)))
    halves = [ensunc.decompose(ds.isel(member=half)).epistemic for half in ([0, 1], [2, 3, 4])]
    agreement = members.between_halves(scored.held_out.models["a"], scored)
    assert agreement["epistemic"] == pytest.approx(spearmanr(*halves)[0])
    rows = members.by_members(scored, "a", "a").set_index("members")
    assert list(rows.index) == [2, 3, 4, 5] and rows.bits[2] == pytest.approx(halves[0].mean())
    assert rows.score[3] == pytest.approx(
        roc_auc_score(high, ensunc.score(ds.isel(member=[0, 1, 2])))
    )
