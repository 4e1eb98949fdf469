import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ensunc
from ensunc.compat import RUN_FORMAT
from ensunc.study import new_cases

pytestmark = pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
QUICK = ("--members", 2, "--epochs", 3, "--no-evidence")


TINY = ("--network", "test_resnet", "--weights", "none", "--image-size", 32)


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture
def study(clinic, tmp_path, cli):
    def study(*flags, out="run", fails=False, grades=clinic / "grades.csv"):
        return cli(
            "study",
            grades,
            "--features",
            clinic / "features.csv",
            "--out",
            tmp_path / out,
            *QUICK,
            *flags,
            fails=fails,
        )

    return study


def test_the_run_folder(run):
    grades, cases = run.grades, table(run.folder / "cases.csv")
    for ds in run.results.values():
        assert set(ds.case.values) == set(grades.case[grades.split == "test"].values)
        assert {"votes", "group", "site"} <= set(ds) and len(ds.attrs["temperatures"]) == 2
    assert cases.groupby("group")["split"].nunique().max() == 1
    assert list(cases.case[:8]) == ["007", "07", "7", "NA", "'=1+1", "<b>x</b>", "$a^$", "../x"]
    assert ((cases.dup != "") == (cases.split == "test")).all()
    comparison = table(run.folder / "comparison.csv")
    assert list(comparison.columns[:5]) == ["target", "score", "auc", "low", "high"]
    assert comparison.target[0] == "pairs" and {"raters", "first_grade_rater"} <= set(
        comparison.score
    )
    assert ensunc.read_features(run.folder / "features.npz").columns == ["a", "b", "c"]
    for path in run.folder.rglob("*.nc"):
        assert (
            b"/home/someone" not in path.read_bytes()
            and bytes(run.folder.parent) not in path.read_bytes()
        )


@pytest.mark.slow
def test_small_data_gets_folds_whose_models_never_saw_the_case(study, clinic, tmp_path):
    assert "5-fold cross-validation" in study("--methods", "uvc")
    ds = ensunc.load(tmp_path / "run/uvc.nc")
    assert (
        ds.sizes["case"] == 900
        and ds.fold.to_series().groupby(ds.group.values).nunique().max() == 1
    )
    # Features of one fold change; the predictions for its other cases must not.
    changed = ds.case.values[ds.fold == 2]
    features = table(clinic / "features.csv")
    features.loc[features.case == changed[0], "a"] = "50"
    other = ensunc.run_study(
        clinic / "grades.csv",
        tmp_path / "b",
        features=features,
        methods=["uvc"],
        members=2,
        epochs=3,
        evidence=False,
    )
    moved = abs(other.results["uvc"].probability - ds.probability).max(["member", "class"]) > 0
    assert not moved.sel(case=changed[1:]).any() and moved[ds.fold == 0].all()
    assert len(other.refer(rate="10%", given=other.grades)) == 900
    assert set(other.refer(rate="10%", features=features).case) == set(ds.case.values[ds.fold == 0])


@pytest.mark.slow
def test_an_own_split(study, clinic, tmp_path):
    grades = table(clinic / "grades.csv")
    grades.assign(part=np.where(grades.patient.astype(int) < 100, "Test", "training")).to_csv(
        tmp_path / "g.csv", index=False
    )
    assert "300 test cases. This follows the split that came" in study(
        "--split", "part", "--methods", "uvc", grades=tmp_path / "g.csv"
    )


@pytest.mark.slow
def test_without_anything_for_dup_it_goes_on(study, tmp_path):
    assert "DUP has nothing to learn from" in study("--threshold", 0.9, "--folds", 0)
    assert (tmp_path / "run/uvc.nc").exists() and not (tmp_path / "run/dup.nc").exists()


@pytest.mark.slow
def test_more_members_keep_the_old_and_changes_are_refused(study, clinic, tmp_path):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("member-*")}

    flags = ("--folds", 0, "--methods", "dup")
    study(*flags)
    before = stamps()
    study(*flags, "--members", 3)
    assert (
        before.items() < stamps().items()
        and ensunc.load(tmp_path / "run/dup.nc").sizes["member"] == 3
    )
    assert "differs in epochs" in study(*flags, "--epochs", 4, fails=True)
    table(clinic / "grades.csv")[1:].to_csv(tmp_path / "g.csv", index=False)
    assert "the grades" in study(*flags, grades=tmp_path / "g.csv", fails=True)


def test_other_peoples_folders_are_left_alone(study, write, tmp_path, cli):
    mine = write('{"format": 1}', "run/settings.json")
    assert "not an ensunc run" in study(fails=True) and "not an ensunc run" in cli(
        "demo", "--out", mine.parent, fails=True
    )
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == '{"format": 1}'


def test_two_studies_cannot_share_a_folder(study, tmp_path):
    from ensunc.runs.folder import RunFolder

    with RunFolder(tmp_path / "run").lock():
        assert "Another process" in study(fails=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": RUN_FORMAT + 1}, "Upgrade"), ({"methods": ["../x"]}, "damaged")],
)
def test_a_newer_or_tampered_folder(run, tmp_path, cli, change, message):
    path = shutil.copytree(run.folder, tmp_path / "run") / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert message in cli("report", path.parent, fails=True)


def test_predict_streams_and_matches_the_held_out_file(run, clinic, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(new_cases, "BLOCK", 256)
    cli("predict", run.folder, "--features", clinic / "features.csv", "--out", tmp_path)
    for method, held_out in run.results.items():
        new = ensunc.load(tmp_path / f"{method}.nc")
        assert new.sizes["case"] == 900
        xr.testing.assert_allclose(
            new.probability.sel(case=held_out.case), held_out.probability, atol=1e-6
        )
    assert "run folder" in cli(
        "predict",
        run.folder,
        "--features",
        clinic / "features.csv",
        "--out",
        run.folder,
        fails=True,
    )


def test_compare_on_the_command_line(run, clinic, tmp_path, cli):
    files = [run.folder / f"{method}.nc" for method in ("uvc", "dup", "panel")]
    cli("compare", *files, "--grades", clinic / "grades.csv", "--out", tmp_path / "t.csv")
    stored = pd.read_csv(run.folder / "comparison.csv").query("target == 'pairs'")
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "t.csv")[["auc", "low"]], stored[["auc", "low"]]
    )
    truth = table(clinic / "grades.csv").drop_duplicates("case", keep="last")[["case", "grade"]]
    truth.to_csv(tmp_path / "truth.csv", index=False)
    flags = ("--grades", clinic / "grades.csv", "--adjudicated", tmp_path / "truth.csv")
    assert "majority differs from the reference" in cli(
        "compare", *files, *flags, "--target", "majority"
    )
    assert "worth" in cli("compare", *files, *flags, "--distance", "binary")


@pytest.mark.slow
@pytest.mark.parametrize("route", [(), ("--finetune",), ("--two-stage",)])
def test_image_studies(pictures, tmp_path, cli, route):
    run, images = tmp_path / "run", ("--images", pictures / "images")
    cli(
        "study", pictures / "grades.csv", *images, "--out", run, "--folds", 0, *QUICK, *TINY, *route
    )
    page = (run / "report.html").read_text()
    assert "image/jpeg" in page and ("same fixed image features" in page) == (not route)
    cli("predict", run, *images, "--out", tmp_path / "new")
    held_out = ensunc.load(run / "panel.nc").probability
    np.testing.assert_allclose(
        ensunc.load(tmp_path / "new/panel.nc").probability.sel(case=held_out.case),
        held_out,
        atol=1e-4,
    )
    cli("report", run, "--no-thumbnails")
    assert "image/jpeg" not in (run / "report.html").read_text()


def test_identical_images_in_different_splits_warn(pictures, tmp_path, cli):
    shutil.copytree(pictures / "images", tmp_path / "images")
    for copy in range(1, 30):
        shutil.copy(tmp_path / "images/im0.png", tmp_path / f"images/im{copy}.png")
    said = cli(
        "study",
        pictures / "grades.csv",
        "--images",
        tmp_path / "images",
        "--out",
        tmp_path / "run",
        "--prepare",
        *TINY,
    )
    assert "Identical images" in said and "im0 = im1" in said
