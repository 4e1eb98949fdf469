"""What the second release stored must predict, refer, report and resume as it did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from conftest import ROOT
from format2 import make

import ensunc

pytestmark = [
    pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning"),
    pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals"),
]
FORMAT2 = ROOT / "tests/format2"
# The predictions are those of one member more than is stored, as that release went on to train it.
EXPECTED = np.load(FORMAT2 / "expected.npz")
FINISHED = [name for name in make.STUDIES if name != "stopped"]


@pytest.fixture(autouse=True)
def in_a_copy(request, tmp_path, monkeypatch):
    """Work beside copies of the inputs, and of the stored folder that the test names."""
    for path in FORMAT2.glob("*.*"):
        shutil.copy(path, tmp_path)
    if "name" in request.fixturenames:
        name = request.getfixturevalue("name")
        shutil.copytree(FORMAT2 / name, tmp_path / name)
    weights = safetensors.torch.load_file(FORMAT2 / "frozen/backbone.safetensors")
    safetensors.torch.save_file(weights, tmp_path / "weights.safetensors")
    monkeypatch.chdir(tmp_path)


def member_files(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("member-*")}


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_predicts_and_refers(name):
    study, members = ensunc.Study(name), make.STUDIES[name]["members"]
    np.testing.assert_allclose(
        make.predict(study, name, "new"), EXPECTED[name][:members], atol=1e-4
    )
    listed = study.refer(rate="30%", **make.new_cases(name)).sort_values("case")
    np.testing.assert_allclose(listed.score, EXPECTED[f"{name} score"], atol=1e-4)
    np.testing.assert_array_equal(listed.refer, EXPECTED[f"{name} refer"])


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_run_reports_and_its_own_config_trains_nothing(name, cli, count_epochs):
    page = ensunc.write_report(name).read_text(encoding="utf-8")
    assert f"{EXPECTED[f'{name} auc'][0]:.3f}" in page
    tables = {path: pd.read_csv(path) for path in Path(name).glob("*.csv")}
    cli("study", "--config", f"{name}/study.toml")
    assert not count_epochs
    for path, stored in tables.items():
        if len(stored):  # That release wrote a quality.csv without rows for dup alone.
            now = pd.read_csv(path)
            if "metric" in stored:  # Its interval of the calibration error was wrong.
                for table in (now, stored):
                    table.loc[table.metric == "ece", ["low", "high"]] = 0
            pd.testing.assert_frame_equal(now, stored, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_run_takes_another_member_as_it_would_have(name):
    before = member_files(name)
    study = make.study(name, name, members=make.STUDIES[name]["members"] + 1)
    assert before.items() < member_files(name).items()
    # Fine-tuning amplifies the differences in rounding between one processor and another.
    tolerance = 0.03 if name in ("two-stage", "tuned") else 5e-3
    np.testing.assert_allclose(make.predict(study, name, "new"), EXPECTED[name], atol=tolerance)


@pytest.mark.parametrize("name", ["stopped"])
def test_a_stopped_run_carries_on_from_its_checkpoint(name, count_epochs):
    study = ensunc.Study(name)
    study.train()
    study.gather()
    assert len(count_epochs) == 6
    np.testing.assert_allclose(make.predict(study, name, "new"), EXPECTED[name][:2], atol=2e-3)


@pytest.mark.parametrize("name", make.ENSEMBLES)
def test_an_ensemble_predicts_and_takes_another_member(name):
    loaded = ensunc.Ensemble.load(name).predict("new-features.csv")
    np.testing.assert_allclose(make.probabilities(loaded), EXPECTED[name][:2], atol=1e-4)
    larger = make.fit(name, name, members=3).predict("new-features.csv")
    np.testing.assert_allclose(make.probabilities(larger), EXPECTED[name], atol=2e-3)


@pytest.mark.parametrize("name", ["frozen"])
def test_cases_embedded_anew_with_the_same_command_are_predicted(name, cli):
    """The run's features.npz is a file as that release's `embed` wrote it."""
    command = "embed --network test_efficientnet --weights weights.safetensors --image-size 32"
    cli(*command.split(), "--crop", "centre", "--images", "new-images.npz", "--out", "new.npz")
    stored, new = (ensunc.read_features(path) for path in ("frozen/features.npz", "new.npz"))
    assert new.values.shape[1] > stored.values.shape[1]
    written = ensunc.Study(name).predict("predicted", features="new.npz")
    np.testing.assert_allclose(ensunc.load(written["panel"]).probability, EXPECTED[name][:1], 1e-4)
    model = ensunc.Ensemble(members=2, epochs=1).fit("frozen/features.npz", "grades.csv")
    assert model.predict("new.npz").sizes["case"] == len(new)


def test_a_typed_config_gives_the_same_study_with_that_releases_members(cli):
    cli("study", "--config", "typed.toml", "--diversity", "bootstrap")
    aucs = pd.read_csv("configured/comparison.csv").auc
    np.testing.assert_allclose(aucs, EXPECTED["typed auc"], atol=0.02)


def test_the_fixtures_are_still_format_2():
    stored = [*FORMAT2.rglob("settings.json"), *FORMAT2.rglob("ensemble.json")]
    assert len(stored) > 30 and {json.loads(path.read_text())["format"] for path in stored} == {2}
