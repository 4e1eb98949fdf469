"""Test grades may decide nothing, and validation cases alone set temperatures and cut-offs."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import log_softmax

import ensunc
from ensunc.training.bootstrap import case_weights

pytestmark = [
    pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning"),
    pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals"),
]
CASES = 900
SPLIT = np.repeat(["train", "validation", "test"], CASES // 3)
IDS = np.array([f"c{i}" for i in range(CASES)])
FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(CASES, 6))).assign(case=IDS)


def study_of(given, out, **options):
    table = pd.DataFrame(given, columns=["rater1", "rater2", "rater3"]).assign(
        case=IDS, split=SPLIT
    )
    return ensunc.run_study(
        table, out, features=FEATURES, members=2, epochs=4, quiet=True, evidence=False, **options
    )


@pytest.fixture(scope="module")
def given():
    """Grades that follow the first feature, with disputes that nothing predicts."""
    rng = np.random.default_rng(1)
    truth = (FEATURES[0].to_numpy() > 0)[:, None]
    return (truth ^ (rng.random((CASES, 3)) < 0.2)).astype(int)


@pytest.fixture(scope="module")
def study(given, tmp_path_factory):
    return study_of(given, tmp_path_factory.mktemp("study"))


def test_other_test_grades_change_no_weight_cut_off_or_choice(study, given, tmp_path):
    rival = next(method for method in ("dup", "uvc") if method != study.chosen["unread"])
    score = ensunc.score(study.results[rival]).values
    rigged = given.copy()
    rigged[SPLIT == "test"] = np.where((score > np.median(score))[:, None], [0, 1, 1], 0)
    other = study_of(rigged, tmp_path)
    assert ensunc.compare(other.results).auc.sel(score=rival) == 1
    assert other.chosen == study.chosen
    for method, ds in study.results.items():
        xr.testing.assert_equal(other.results[method].probability, ds.probability)
        for name in ("temperatures", "epochs_trained", "validation", "rater_pairs"):
            assert other.results[method].attrs.get(name) == ds.attrs.get(name)
    first = ensunc.read_grades(pd.DataFrame({"case": IDS, "rater": "rater1", "grade": given[:, 0]}))
    for options in ({}, {"given": first}):
        before, after = (run.refer(rate="20%", **options) for run in (study, other))
        assert before.attrs["cutoff"] == after.attrs["cutoff"]
        pd.testing.assert_series_equal(before.score, after.score)


@pytest.mark.parametrize("method", ["uvc", "dup"])
def test_temperatures_are_the_best_for_validation_cases(given, tmp_path, method):
    """Under each member's weights, and drawn toward 1 by thirty groups."""
    study = study_of(given, tmp_path, diversity="bootstrap", methods=[method])
    ds = ensunc.load(study.folder / f"validation/{method}.nc")
    rows = np.flatnonzero(SPLIT == "validation")
    assert list(ds.case.values) == list(IDS[rows])
    disputed = ds.votes.values.max(1) < 3
    target = ds.votes.values / 3 if method == "uvc" else np.stack([~disputed, disputed], 1)
    for member, temperature in enumerate(ds.attrs["temperatures"]):
        logits = np.log(ds.probability.values[member]) * temperature
        weights = case_weights(np.arange(CASES), [rows], 0, member)[rows, None]
        tried = np.geomspace(0.05, 20, 3000)
        losses = [-(weights * target * log_softmax(logits / t, 1)).sum() for t in tried]
        assert temperature == pytest.approx(tried[np.argmin(losses)] ** (300 / 330), rel=0.002)


def test_cut_offs_are_quantiles_of_validation_cases(study):
    for method, held_out in study.results.items():
        validation = ensunc.load(study.folder / f"validation/{method}.nc")
        scores = ensunc.score(validation).values
        for listed in (study.refer(rate=0.2, method=method), ensunc.refer(held_out, rate=0.2)):
            assert (scores > listed.attrs["cutoff"]).mean() == pytest.approx(0.2, abs=0.004)
        limit = np.quantile(ensunc.decompose(validation).epistemic, 0.95)
        assert ensunc.trust(held_out).attrs["epistemic_cutoff"] == pytest.approx(limit, rel=1e-3)
