"""The extra ensembles: the learning curve, the withheld kind of case, and repeats."""

import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import TINY
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import ensunc
from ensunc.data.findings import UNNAMED
from ensunc.runs.folder import RunFolder
from ensunc.study.experiments import design_experiments
from ensunc.study.withhold import cases_meeting, outlying_cases

pytestmark = [
    pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning"),
    pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals"),
]
RNG, CASES = np.random.default_rng(0), 800
SITE = np.where(np.arange(CASES) % 5 == 0, "B", "A")  # A patient may be at both.
FEATURES = pd.DataFrame(RNG.normal(size=(CASES, 3)), columns=list("abc"))
FEATURES = FEATURES.assign(c=FEATURES.c + 6 * (SITE == "B"), case=[f"c{i}" for i in range(CASES)])
GIVEN = (2 * FEATURES[["a"]].to_numpy() + RNG.normal(size=(CASES, 3)) > 0) * 1
TABLE = pd.DataFrame(GIVEN, columns=["rater1", "rater2", "rater3"]).assign(
    case=FEATURES.case, patient=np.arange(CASES) // 2, site=SITE
)
GRADES = ensunc.split_cases(ensunc.read_grades(TABLE))
OPTIONS = {"members": 4, "epochs": 12, "methods": ["uvc"], "quiet": True}


def study_of(out, grades=GRADES, features=FEATURES, **options):
    return ensunc.run_study(grades, out, features=features, **OPTIONS | options)


def experiments_of(study):
    folder = RunFolder(study.folder)
    features = ensunc.read_features(folder.features_file)
    return design_experiments(folder.plan, folder.grades_by_finding(), features)


def by_hand(left_out):
    """An ensemble that is fitted without these cases, on the study's test cases."""
    grades = GRADES.assign(split=GRADES.split.where(~left_out, "test"))
    model = ensunc.Ensemble(members=4, epochs=12, diversity="seeds")
    return model.fit(FEATURES, grades.drop_vars("group")).predict(
        FEATURES[GRADES.split.values == "test"]
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return study_of(tmp_path_factory.mktemp("evidence"), withhold="site=B", diversity="seeds")


def test_the_curve_is_of_nested_groups_and_the_same_test_cases(study):
    experiments, curve = experiments_of(study), pd.read_csv(study.folder / "curve.csv")
    assert list(curve.columns) == ["method", "cases", "log_loss", "auc", "epistemic"]
    assert list(curve.cases) == [72, 144, 288, 576]
    splits = [each.splits[0] for each in (*experiments.curve, experiments.main)]
    for smaller, larger in pairwise(splits):
        assert ((smaller == larger) | (smaller == "unused")).all()
        assert (smaller == "validation").sum() == (larger == "validation").sum() // 2
        assert (smaller[::2] == smaller[1::2]).all() and (smaller == "test").sum() == 160
    for row, ds in ((0, by_hand(splits[0] == "unused")), (3, study.results["uvc"])):
        log_loss = ensunc.quality(ds, GRADES).value.sel(metric="log_loss")
        expected = [
            log_loss,
            ensunc.compare(ds, GRADES).auc[0],
            ensunc.decompose(ds).epistemic.mean(),
        ]
        np.testing.assert_allclose(curve.iloc[row, 2:].astype(float), expected, rtol=1e-4)


def test_the_withheld_kind_is_judged_within_the_test_groups(study):
    table = pd.read_csv(study.folder / "withheld.csv", index_col="score")
    assert list(table.columns) == ["auc", "low", "high"]
    ds, split = by_hand(SITE == "B"), GRADES.split.values
    x, train = FEATURES[list("abc")].to_numpy(), (split == "train") & (SITE == "A")
    x = (x - x[train].mean(0)) / x[train].std(0)
    scores = {
        "uvc": ensunc.score(ds),
        "uvc_epistemic": ensunc.decompose(ds).epistemic,
        "distance": cdist(x[split == "test"], x[train]).min(1),
    }
    for name, score in scores.items():
        assert table.auc[name] == pytest.approx(
            roc_auc_score(SITE[split == "test"] == "B", score), abs=1e-3
        )
    assert table.low["distance"] > 0.95
    assert "cases with site = B" in (study.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_cases_that_are_left_out_affect_nothing(tmp_path):
    """Not the scaling, the stopping, the temperatures or the weights."""
    honest = study_of(tmp_path / "a", withhold="site=B")
    changed = (SITE == "B") & (GRADES.split.values != "test")
    grades = GRADES.assign(votes=GRADES.votes.where(xr.DataArray(~changed, dims="case"), 2))
    features = FEATURES.assign(b=FEATURES.b + 3 * changed)
    other = study_of(tmp_path / "b", grades, features, withhold="site=B")
    assert not other.results["uvc"].probability.equals(honest.results["uvc"].probability)
    assert (other.folder / "withheld.csv").read_text() == (
        honest.folder / "withheld.csv"
    ).read_text()


def test_the_evidence_can_change_and_go_while_the_study_stays(study, tmp_path, count_epochs):
    out = shutil.copytree(study.folder, tmp_path / "run")
    study_of(out, diversity="seeds")
    assert len(count_epochs) <= 12 and "principal component" in (out / "report.html").read_text(
        encoding="utf-8"
    )
    without = study_of(out, diversity="seeds", evidence=False)
    assert not [*out.glob("curve.csv"), *out.glob("withheld.csv"), *out.glob("evidence/*")]
    xr.testing.assert_equal(without.results["uvc"], study.results["uvc"])


def test_the_tables_of_quality_and_history(study):
    quality = pd.read_csv(study.folder / "quality.csv")
    assert list(quality.columns) == ["method", "metric", "value", "low", "high"]
    np.testing.assert_allclose(quality.low, ensunc.quality(study.results["uvc"]).low)
    history = pd.read_csv(study.folder / "history.csv")
    stored = ensunc.Ensemble.load(study.folder / "models/uvc").history.to_dataframe().dropna()
    np.testing.assert_allclose(history.validation_loss, stored.validation_loss)


@pytest.mark.slow
@pytest.mark.parametrize("folds", [0, 2])
def test_repeats_widen_the_intervals_by_studies_with_later_seeds(tmp_path, folds):
    options, heard = {"grades": TABLE, "folds": folds, "members": 2, "epochs": 2}, []
    once = study_of(tmp_path / "once", **options)
    thrice = study_of(tmp_path / "thrice", repeats=3, callback=heard.append, **options)
    later = study_of(tmp_path / "later", seed=2, evidence=False, **options).results["uvc"]
    xr.testing.assert_equal(ensunc.load(thrice.folder / "evidence/repeat-2-uvc.nc"), later)
    for name, value in {"comparison": "auc", "withheld": "auc", "quality": "value"}.items():
        narrow, wide = (pd.read_csv(run.folder / f"{name}.csv") for run in (once, thrice))
        assert wide[value].equals(narrow[value]) and (wide.low <= narrow.low + 1e-9).all()
        assert (wide.high - wide.low).mean() > 1.05 * (narrow.high - narrow.low).mean()
    assert "from 3 runs" in ensunc.write_report(thrice).read_text(encoding="utf-8")
    assert [epoch["fold"] for epoch in heard] == [0] * 4 + [1] * (4 if folds else 0)


@pytest.mark.slow
def test_costly_members_get_evidence_on_request(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("ensunc.study.experiments._FEWEST_FOR_CURVE", 30)
    options = TINY | {"finetune": True, "epochs": 1, "methods": ["uvc"], "folds": 0, "quiet": True}
    for evidence in (None, True):
        ensunc.run_study(
            pictures / "grades.csv",
            tmp_path,
            images=pictures / "images",
            evidence=evidence,
            **options,
        )
        assert (
            (tmp_path / "curve.csv").exists()
            == (tmp_path / "withheld.csv").exists()
            == bool(evidence)
        )


def test_conditions():
    features = ensunc.read_features(FEATURES.assign(ward=np.where(SITE == "B", "East", None)))
    for condition, expected in {
        "a>0.5": FEATURES.a > 0.5,
        " A <= -1 ": FEATURES.a <= -1,
        "Site!=b": SITE == "A",
        "ward=east": SITE == "B",
        "patient<3": np.arange(CASES) < 6,
    }.items():
        np.testing.assert_array_equal(
            cases_meeting(condition, {UNNAMED: GRADES}, features).cases, expected
        )


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("a", "needs the quotes"),
        ("size>1", "neither a case column nor a feature"),
        ("site=C", "Use one of A, B"),
        ("site>1", "compares numbers"),
        ("a>100", "0 of the 160 test cases"),
    ],
)
def test_a_kind_that_cannot_be_withheld_is_refused_before_anything_is_written(
    tmp_path, condition, message
):
    with pytest.raises(ensunc.InputError, match=message):
        study_of(tmp_path / "run", withhold=condition)
    assert not (tmp_path / "run").exists()


def test_the_default_region_is_far_from_the_other_cases():
    skewed = FEATURES.assign(c=-np.exp(FEATURES.a), b=FEATURES.a + 0.1 * FEATURES.b)
    kind = outlying_cases(ensunc.read_features(skewed), np.arange(CASES))
    assert kind.cases.mean() == pytest.approx(0.15) and FEATURES.a[kind.cases].min() > 0.5
    assert "component 1" in kind.description and "low c" in kind.description


def test_a_code_for_missing_is_of_no_kind():
    features = ensunc.read_features(FEATURES.assign(a=FEATURES.a.mask(SITE == "B", -999)))
    np.testing.assert_array_equal(
        cases_meeting("a<0", {UNNAMED: GRADES}, features).cases, (FEATURES.a < 0) & (SITE == "A")
    )


def test_the_curve_knows_when_members_ran_out_of_epochs(study):
    curve = ensunc.load(study.folder / "evidence/curve.nc")
    at_the_cap = np.equal(study.results["uvc"].attrs["epochs_trained"], OPTIONS["epochs"])
    assert curve.cut_short[0] and curve.cut_short[-1] == (at_the_cap.mean() > 0.5)
