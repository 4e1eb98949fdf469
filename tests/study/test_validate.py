import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import roc_auc_score

import ensunc

pytestmark = pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")


def cohort(seed, n=900, shift=0.0, is_informative=True):
    """Two raters, who differ more often where the feature b is high."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2)) + np.array([0, shift])
    hard = x[:, 1] if is_informative else rng.normal(size=n)
    first = (x[:, 0] > 0).astype(int)
    second = first ^ (rng.random(n) < 1 / (1 + np.exp(2 - 2 * hard)))
    ids = [f"{seed}-{i}" for i in range(n)]
    grades = pd.DataFrame({"case": ids, "rater1": first, "rater2": second, "patient": ids})
    return grades, pd.DataFrame(x, columns=["a", "b"]).assign(case=ids)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    grades, features = cohort(0, 2500)
    options = {"methods": ["panel"], "members": 2, "evidence": False, "quiet": True}
    return ensunc.run_study(grades, tmp_path_factory.mktemp("run"), features=features, **options)


def test_a_cohort_like_the_study_gets_its_own_auc_and_no_alarm(study, tmp_path):
    grades, features = cohort(1)
    changes = study.validate(grades, tmp_path, features=features).set_index("measure")
    ds = ensunc.load(tmp_path / "panel.nc").sel(case=grades.case.values)
    differs = grades.rater1 != grades.rater2
    assert changes.external["auc"] == pytest.approx(roc_auc_score(differs, ensunc.score(ds)))
    assert changes.external["disagreement"] == pytest.approx(differs.mean())
    own = pd.read_csv(study.folder / "comparison.csv").set_index(["target", "score"])
    assert changes.study["auc"] == pytest.approx(own.auc["disagree", "panel"], abs=1e-4)
    listed = study.refer(features=features, rate="10%")
    assert changes.external["referred"] == pytest.approx(listed.refer.mean())
    assert changes.change_low["auc"] < 0 < changes.change_high["auc"]
    page = (tmp_path / "report.html").read_text()
    assert "significantly less well" not in page and "without any change" in page


def test_a_loss_and_a_shift_are_reported(study, tmp_path, cli):
    for name, table in zip(("g", "f"), cohort(2, shift=1, is_informative=False), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    inputs = ("--grades", tmp_path / "g.csv", "--features", tmp_path / "f.csv")
    said = cli("validate", study.folder, *inputs, "--out", tmp_path / "out")
    assert "not predicted significantly better than chance" in said and "plan the workload" in said
    changes = pd.read_csv(tmp_path / "out/changes.csv", index_col="measure")
    assert changes.change_high["auc"] < -0.2 and changes.change_low["referred"] > 0.15
    assert "would be overwritten" in cli(
        "validate", study.folder, *inputs, "--out", study.folder, fails=True
    )


def test_training_cases_are_left_out_of_the_cohort(study, tmp_path):
    grades, features = (pd.concat(x) for x in zip(cohort(0, 2500), cohort(1), strict=True))
    with pytest.warns(ensunc.EnsuncWarning, match="seen in training"):
        mixed = study.validate(grades, tmp_path, features=features).set_index("measure")
    unseen = ~grades.case.isin(study.grades.case.values[study.grades.split != "test"])
    expected = (grades.rater1 != grades.rater2)[unseen].mean()
    assert mixed.external["disagreement"] == pytest.approx(expected)


def test_single_readings_give_a_referral_rate_and_no_auc(study, tmp_path):
    grades, features = cohort(3)
    grades = grades.drop(columns="rater2").rename(columns={"rater1": "grade"})
    with pytest.warns(ensunc.EnsuncWarning, match="only what can be judged"):
        changes = study.validate(grades, tmp_path, features=features)
    assert "referred" in set(changes.measure) and "auc" not in set(changes.measure)
    assert "cannot be judged" in (tmp_path / "report.html").read_text()


def test_a_colleague_reads_the_scores_with_xarray_alone(study):
    panel = study.results["panel"]
    with xr.open_dataset(study.folder / "scores.nc") as ds:
        row = ds.sel(model="panel")
        assert row.score.values == pytest.approx(ensunc.score(panel).values)
        assert row.epistemic.values == pytest.approx(ensunc.decompose(panel).epistemic, abs=1e-5)
        assert row.case.values.tolist() == panel.case.values.tolist()
        assert row.recommended and row.epistemic.units == "bit" and "group" in ds


def test_the_whole_report_uses_one_target_and_checks_the_probabilities(study, tmp_path, rng):
    grades, features = cohort(4)
    grades["rater3"] = rng.integers(2, size=len(grades))
    auc = study.validate(grades, tmp_path, features=features).set_index("measure").external["auc"]
    page = (tmp_path / "report.html").read_text()
    assert f"predicted with an AUC of {auc:.2f}" in page
    assert "to predict whether two readers of a case give different grades" in page
    assert "the predictions were significantly off" in page
