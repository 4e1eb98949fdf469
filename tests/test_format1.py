"""What the first release stored must open, predict, report, refer and resume as it did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import xarray as xr
from conftest import ROOT
from format1 import make

import ensunc
from ensunc.compat import grades_for_resuming

pytestmark = [
    pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning"),
    pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals"),
]
FORMAT1 = ROOT / "tests/format1"
EXPECTED = np.load(FORMAT1 / "expected.npz")
FINISHED = [name for name in make.STUDIES if name != "stopped"]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT1, tmp_path / "format1"))
    weights = safetensors.torch.load_file("frozen/backbone.safetensors")
    safetensors.torch.save_file(weights, "weights.safetensors")


def assert_predicts_as_it_did(study, name, atol=1e-4):
    for method, path in study.predict("predicted", **make.new_cases(name)).items():
        expected = EXPECTED[f"{name} {method}"]
        predicted = ensunc.load(path).probability[: len(expected)]
        np.testing.assert_allclose(predicted, expected, atol=atol)


def member_files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("member-*")}


def test_a_result_opens():
    ds = ensunc.load("result.nc")
    assert list(ds.case.values) == ["007", "é"] and ds.votes.values.tolist() == [[1, 1], [0, 3]]
    assert ds.attrs["note"] == {"tuned": True, "rate": None}
    np.testing.assert_allclose(ensunc.decompose(ds).epistemic, [1, 0], atol=1e-12)


def test_a_run_on_one_split_predicts_refers_and_reports():
    study = ensunc.Study("run")
    features, stored = ensunc.read_features("run/features.npz"), study.results
    for method, path in study.predict("predicted", features=features).items():
        new = ensunc.load(path).sel(case=stored[method].case)
        np.testing.assert_allclose(new.probability, stored[method].probability, atol=1e-5)
        np.testing.assert_allclose(ensunc.score(new), ensunc.score(stored[method]), atol=1e-5)
    assert study.refer(budget=3).refer.sum() == 3
    before = pd.read_csv("run/comparison.csv")
    study.gather()
    np.testing.assert_allclose(pd.read_csv("run/comparison.csv").auc, before.auc, atol=0.01)
    assert "second opinion" in (study.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_predicts_and_refers(name):
    study = ensunc.Study(name)
    assert_predicts_as_it_did(study, name)
    listed = study.refer(rate="30%", **make.new_cases(name)).sort_values("case")
    np.testing.assert_allclose(listed.score, EXPECTED[f"{name} score"], atol=1e-4)
    np.testing.assert_array_equal(listed.refer, EXPECTED[f"{name} refer"])


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_run_reports_and_gathers_again(name):
    page = ensunc.write_report(name).read_text(encoding="utf-8")
    assert f"{EXPECTED[f'{name} auc'][0]:.3f}" in page
    assert ("image/jpeg" in page) == (name != "folds")
    ensunc.Study(name).gather()
    aucs = pd.read_csv(f"{name}/comparison.csv").auc
    np.testing.assert_allclose(aucs, EXPECTED[f"{name} auc"], atol=0.03)
    assert_predicts_as_it_did(ensunc.Study(name), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_run_takes_another_member_and_keeps_the_old(name):
    before, members = member_files(ensunc.Study(name).folder), make.STUDIES[name]["members"] + 1
    study = make.study(name, name, members=members)
    assert before.items() < member_files(study.folder).items()
    assert {ds.sizes["member"] for ds in study.results.values()} == {members}
    assert_predicts_as_it_did(study, name)


@pytest.mark.parametrize("by_stages", [False, True])
@pytest.mark.slow
def test_a_stopped_run_carries_on_from_its_checkpoint(by_stages, count_epochs):
    if by_stages:
        (study := ensunc.Study("stopped")).train()
        study.gather()
    else:
        study = make.study("stopped", "stopped")
    assert len(count_epochs) == 6
    assert_predicts_as_it_did(study, "stopped", atol=2e-3)


def test_an_ensemble_with_a_users_network_predicts_and_resumes(count_epochs):
    x, votes, new = make.own_data()
    loaded = ensunc.Ensemble.load("own-network", network=make.network)
    np.testing.assert_allclose(loaded.predict(new).probability, EXPECTED["own-network"], atol=1e-5)
    more = ensunc.Ensemble("panel", network=make.network, **make.OWN | {"members": 3})
    predicted = more.fit(x, votes, folder="own-network").predict(new).probability
    np.testing.assert_allclose(predicted[:2], EXPECTED["own-network"], atol=1e-5)
    assert len(count_epochs) == make.OWN["epochs"]


def test_the_fixtures_are_still_format_1():
    stored = [*FORMAT1.rglob("settings.json"), *FORMAT1.rglob("ensemble.json")]
    assert len(stored) > 10 and {json.loads(path.read_text())["format"] for path in stored} == {1}


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_knows_its_own_cases_without_a_stored_record(name):
    study = ensunc.Study(name)
    cases = {"features": "features.csv"} if name == "folds" else {"images": "images.npz"}
    grades = study.grades
    held_out = grades.fold == 0 if name == "folds" else grades.split == "test"
    assert set(study.refer(budget=1, **cases).case) == set(grades.case[held_out].values)


def test_an_ensemble_without_a_record_says_so_and_gains_one(count_epochs):
    x, votes, _ = make.own_data()
    with pytest.warns(ensunc.EnsuncWarning, match="without a record"):
        ensunc.Ensemble.load("own-network", network=make.network)
    ensunc.Ensemble("panel", network=make.network, **make.OWN).fit(x, votes, folder="own-network")
    assert ensunc.Ensemble.load("own-network", network=make.network).predict(x).seen_case.all()
    assert not count_epochs


def test_an_ensemble_on_features_resumes_with_the_scaling_it_began_with(count_epochs):
    grades, options = ensunc.load("stopped/grades.nc"), {"members": 2, "hidden": 4, "epochs": 12}
    model = ensunc.Ensemble("panel", patience=12, **options)
    model.fit("features.csv", grades, folder="stopped/models/panel")
    assert len(count_epochs) == 6 and model.settings["scaling"] == "plain"
    predicted = model.predict("new.csv").probability
    np.testing.assert_allclose(predicted, EXPECTED["stopped panel"], atol=2e-3)


def test_a_run_split_by_part_of_an_id_resumes_and_says_that_it_leaks():
    stored = ensunc.load("folds/grades.nc").drop_vars("group")
    grades = ensunc.read_grades(
        pd.read_csv("grades.csv").rename(columns={"patient": "eye"}), case="eye,case"
    )
    with pytest.warns(ensunc.EnsuncWarning, match="one eye can be in training and test"):
        assert "group" not in grades_for_resuming({"": grades}, {"": stored}, first_format=1)[""]


@pytest.mark.parametrize(
    ("file", "key"),
    [
        ("choice.json", "scores"),
        ("settings.json", "summary"),
        ("settings.json", "options"),
        ("models/panel/ensemble.json", "provenance"),
        ("models/panel/ensemble.json", "typical"),
    ],
)
def test_a_null_in_a_file_without_checksums_is_damage(file, key):
    path = Path("run", file)
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: None}))
    with pytest.raises(ensunc.InputError, match="damaged"):
        ensunc.Study("run").refer(features="run/features.npz", budget=1)


def test_stored_predictions_can_be_joined_with_new_ones():
    new = ensunc.Ensemble.load("folds/models/uvc/fold-0").predict("new.csv")
    stored = ensunc.load("folds/uvc.nc").probability
    assert xr.concat([stored, new.probability], "case").sizes["case"] == 70
