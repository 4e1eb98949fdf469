"""What a study says about its own epistemic entropy, and what it then refuses to conclude."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import spearmanr

import ensunc
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.reliability import reliability_of
from ensunc.measures.reliability import Size

pytestmark = pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
RNG = np.random.default_rng(1)
X = RNG.normal(size=(3000, 60))
VOTES = RNG.multinomial(3, softmax(X @ RNG.normal(0, 0.2, (60, 3)), 1))
NO_CONCLUSION = "no conclusion is drawn"


def study_of(out, capsys, **options):
    """The study, its checks, its warnings, what it printed, and its page."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        study = ensunc.run_study(VOTES, out, features=X, methods=["dup", "uvc"], **options)
    checks = pd.read_csv(out / "epistemic.csv", index_col="check")
    page = (out / "report.html").read_text(encoding="utf-8")
    printed = " ".join(capsys.readouterr().out.split())
    return study, checks, " ".join(str(w.message) for w in caught), printed, page


@pytest.mark.slow
def test_a_default_study_measures_both_and_draws_its_conclusion(tmp_path, capsys):
    study, checks, warned, printed, page = study_of(tmp_path, capsys)
    assert list(checks.verdict) == ["good", "right"] and "epistemic" not in warned
    assert "is repeatable" in page and "right within a factor" in page
    for text in (printed, page):
        assert "own uncertainty did (AUC" in text and NO_CONCLUSION not in text
    curve = pd.read_csv(tmp_path / "curve.csv").query("method == 'uvc'")
    fall = curve.iloc[0, 2:] - curve.iloc[-1, 2:]
    assert checks.value["size"] == pytest.approx(fall.epistemic / fall.log_loss)
    other = ensunc.Ensemble(seed=1_000_000).fit(X, study.grades.drop_vars("case"))
    tested = other.predict(X[study.grades.split.values == "test"])
    entropies = [ensunc.decompose(ds).epistemic for ds in (tested, study.results["uvc"])]
    assert checks.value["repeatability"] == pytest.approx(spearmanr(*entropies)[0], abs=1e-3)
    assert [path.name for path in (tmp_path / "models/extra/reseeded").iterdir()] == ["uvc"]


@pytest.mark.slow
def test_plain_members_get_warnings_and_no_conclusion(tmp_path, capsys):
    study, checks, warned, printed, page = study_of(tmp_path, capsys, diversity="seeds", members=3)
    assert list(checks.verdict) == ["poor", "too small"]
    for text in (warned, page):
        assert "depends too much on chance" in text and "too small to show what more data" in text
    rewritten = ensunc.write_report(study, out=tmp_path.parent / "again.html").read_text("utf-8")
    for text in (printed, page, rewritten):
        assert NO_CONCLUSION in text and "own uncertainty did (AUC" not in text
    assert "draw no conclusion from its share" in page and "default `diversity`" in warned
    assert "Do not use the model&#39;s own uncertainty to choose cases" in page


@pytest.mark.parametrize("members", [5, 10, 30])
def test_halves_predict_the_agreement_of_two_independent_ensembles(rng, members):
    spread = np.exp(0.3 * rng.normal(size=(3000, 1)) - 1)
    first, second = (
        ensunc.from_arrays(softmax(spread * rng.normal(size=(members, 3000, 3)), -1)) for _ in "ab"
    )
    truth = spearmanr(*(ensunc.decompose(ds).epistemic for ds in (first, second)))[0]
    held_out = align_held_out(
        {"mine": first}, rng.multinomial(50, first.probability.values.mean(0))
    )
    assert reliability_of(held_out).repeatability.correlation == pytest.approx(truth, abs=0.08)


def test_members_that_were_drawn_together_are_not_judged_by_their_halves():
    ds = ensunc.Ensemble(epochs=2).fit(X[:300], VOTES[:300]).predict(X[300:400])
    assert reliability_of(align_held_out({"uvc": ds}, VOTES[300:400])).repeatability is None


@pytest.mark.parametrize(
    ("epistemic", "log_loss", "verdict"),
    [
        (0.08, (0.1, 0.06, 0.14), "right"),
        (0.02, (0.1, 0.06, 0.14), "too small"),
        (-0.01, (0.1, 0.06, 0.14), "too small"),
        (0.04, (0.1, 0.01, 0.19), "unknown"),
        (0.3, (0.1, 0.06, 0.14), "too large"),
        (0.2, (0.0, -0.02, 0.02), "too large"),
        (0.005, (0.0, -0.001, 0.001), "unknown"),
        (0.07, (-0.08, -0.25, 0.06), "unknown"),
        (0.03, (0.03, -0.02, 0.08), "unknown"),
    ],
)
def test_a_size_is_judged_only_as_far_as_the_curve_allows(epistemic, log_loss, verdict):
    assert Size(100, 800, epistemic, *log_loss).verdict == verdict
