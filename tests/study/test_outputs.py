"""A study touches nothing outside its folder, and no output takes the place of an input."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, VOTES, X

import ensunc

pytestmark = pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
QUICK = {"members": 2, "epochs": 2, "folds": 0, "threshold": 0.5, "evidence": False, "quiet": True}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_a_run_in_a_folder_named_findings_stays_in_its_own_folder(tmp_path):
    (tmp_path / "settings.json").write_text(json.dumps({"editor": "mine"}))
    for name in ("features.npz", "table.npz"):
        np.savez(tmp_path / name, precious=np.arange(3))
    before, out = contents(tmp_path), tmp_path / "findings/run1"
    options = QUICK | {"methods": ["uvc"], "two_stage": True, "prepare_only": True}
    ensunc.run_study(VOTES, out, features=X, **options)
    ensunc.Study(out, quiet=True).train()
    assert (out / "features.npz").exists() and (out / "models/base").is_dir()
    shutil.rmtree(out)
    assert contents(tmp_path) == before


@pytest.fixture(scope="module")
def listed_images(pictures, tmp_path_factory):
    """A finished run whose images were named by a table of case and path."""
    folder = tmp_path_factory.mktemp("listed")
    shutil.copytree(pictures / "images", folder / "images")
    cases = [f"im{i}" for i in range(120)]
    table = pd.DataFrame({"case": cases, "path": [f"images/{case}.png" for case in cases]})
    table.to_csv(folder / "scans.csv", index=False)
    options = QUICK | TINY | {"methods": ["dup"], "threshold": 0.3, "thumbnails": False}
    ensunc.run_study(
        pictures / "grades.csv", folder / "run", images=folder / "scans.csv", **options
    )
    return folder


@pytest.mark.parametrize(
    "command", ["refer run --budget 1", "report run", "replay run", "compare run/dup.nc"]
)
@pytest.mark.parametrize("out", ["scans.csv", "images/im3.png"])
def test_a_runs_images_and_their_table_are_not_overwritten(
    listed_images, cli, monkeypatch, command, out
):
    monkeypatch.chdir(listed_images)
    before = contents(listed_images)
    assert "would be lost" in cli(*command.split(), "--out", out, fails=True)
    assert contents(listed_images) == before


def test_a_table_of_images_that_has_grown_since_is_not_overwritten(listed_images, tmp_path, cli):
    folder = shutil.copytree(listed_images, tmp_path / "copy")
    with open(folder / "scans.csv", "a") as table:
        table.write("again,images/im0.png\n")
    said = cli("refer", folder / "run", "--budget", 1, "--out", folder / "scans.csv", fails=True)
    assert "would be lost" in said


def test_dup_alone_has_no_table_of_classifier_quality(listed_images):
    assert (listed_images / "run/comparison.csv").exists()
    assert not (listed_images / "run/quality.csv").exists()


def test_a_list_of_referrals_has_the_format_that_its_name_says(run, cli, tmp_path):
    for name in ("list.csv", "list.nc"):
        cli("refer", run.folder, "--rate", "20%", "--out", tmp_path / name)
    table, ds = pd.read_csv(tmp_path / "list.csv"), ensunc.load(tmp_path / "list.nc")
    np.testing.assert_allclose(ds.score, table.score)
    assert ds.refer.values.tolist() == table.refer.tolist() and ds.attrs["cutoff"] > 0
    assert "written as CSV" in cli("refer", run.folder, "--budget", 1, "--out", tmp_path / "a.xlsx")


def test_a_report_from_the_folder_is_the_one_that_the_study_wrote(run, tmp_path):
    def text(path):
        return [line for line in path.read_text().splitlines() if "data:image" not in line]

    again = ensunc.write_report(run.folder, out=tmp_path / "again.html")
    assert text(again) == text(run.folder / "report.html")


def test_a_report_does_not_replace_another_kind_of_file(run, write, cli):
    config = write("members = 3", "mine.toml")
    assert "not a report" in cli("report", run.folder, "--out", config, fails=True)
    assert config.read_text() == "members = 3"
