"""Studies of volumes, views and tables beside images."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import TINY
from scans import SECRET, volume_of, write_dicom
from sklearn.metrics import roc_auc_score
from torch import nn

import ensunc
from ensunc.inputs.features import Features

pytestmark = pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
QUICK = {"folds": 0, "methods": "uvc", "evidence": False, "quiet": True}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Series of 2 to 9 slices. Simulated raters differ where one slice has a bright lesion."""
    folder, rng, cases = tmp_path_factory.mktemp("scans"), np.random.default_rng(0), 100
    lesion, ids = rng.random(cases) < 0.5, [f"p{i}" for i in range(cases)]
    (folder / "nifti").mkdir()
    for case, has_one in zip(ids, lesion, strict=True):
        frames = rng.normal(-800, 30, (rng.integers(2, 10), 16, 16)).astype(np.int16)
        frames[rng.integers(len(frames)), 4:12, 4:12] += 800 * has_one
        volume_of(frames, (2, 1, 1)).to_filename(folder / f"nifti/{case}.nii.gz")
        for z, frame in enumerate(frames):
            write_dicom(folder / f"dicom/{case}/series/{9 - z}", frame, 2.0 * z)
    grades = pd.DataFrame({"case": ids, "rater1": 0, "rater2": 1 * lesion})
    grades.to_csv(folder / "grades.csv", index=False)
    pd.DataFrame({"case": ids, "age": rng.normal(size=cases)})[::-1].to_csv(
        folder / "table.csv", index=False
    )
    return folder


@pytest.mark.slow
def test_a_study_of_series(clinic, tmp_path, cli):
    flags = (
        "--network test_resnet --weights none --image-size 32 --members 2 --methods uvc --folds 0"
    )
    run, dicom = tmp_path / "run", clinic / "dicom"
    said = cli(
        "study",
        clinic / "grades.csv",
        "--images",
        dicom,
        "--out",
        run,
        *flags.split(),
        "--no-evidence",
    )
    assert "Window: -900 to 100 (--window -400,1000)" in said
    assert pd.read_csv(run / "comparison.csv").auc[0] > 0.95
    assert "image/jpeg" in (run / "report.html").read_text()
    assert not any(SECRET.encode() in file.read_bytes() for file in run.rglob("*.*"))
    held_out = ensunc.load(run / "uvc.nc")
    for case in held_out.case.values[:2]:  # Alone, each would choose another window.
        shutil.copytree(dicom / case, tmp_path / "new" / case)
        shutil.copy(clinic / f"nifti/{case}.nii.gz", tmp_path)
    for new in (["new"], [f"{case}.nii.gz", "--case-level", "0"]):
        cli("predict", run, "--out", tmp_path / "out", "--images", tmp_path / new[0], *new[1:])
        predicted = ensunc.load(tmp_path / "out/uvc.nc").probability
        np.testing.assert_allclose(
            predicted, held_out.probability.sel(case=predicted.case), atol=1e-4
        )
    embedding = ["embed", "--images", tmp_path / "new", "--out", tmp_path / "f.npz"]
    embedding += flags.split()[:6]
    cli(*embedding, "--window", "-600,1500", "--case-level", 2)
    said = cli(
        "refer",
        run,
        "--features",
        tmp_path / "f.npz",
        "--budget",
        3,
        "--out",
        tmp_path / "a.csv",
        fails=True,
    )
    assert "again with --window -400,1000" in said
    cli(*embedding)
    grades = ensunc.read_grades(clinic / "grades.csv").sel(case=held_out.case.values[:2])
    with pytest.raises(ensunc.InputError, match="`case_level=2`"):
        ensunc.Ensemble().fit(tmp_path / "f.npz", grades)


class Reader(nn.Module):
    shapes = set()  # noqa: RUF012

    def __init__(self, outputs):
        super().__init__()
        self.of_image, self.of_table = nn.Conv3d(3, outputs, 1), nn.Linear(1, outputs)

    def forward(self, table, image):
        self.shapes.add(image.shape[1:])
        return self.of_image(image).amax((2, 3, 4)) + self.of_table(table)


@pytest.mark.slow
def test_a_users_module_gets_volumes_whole_with_their_table(clinic, tmp_path):
    inputs = {"images": clinic / "nifti", "features": clinic / "table.csv"}
    options = {"network": Reader, "members": 1, "epochs": 2}
    ensunc.run_study(clinic / "grades.csv", tmp_path, prepare_only=True, **inputs | options | QUICK)
    study = ensunc.Study(tmp_path, network=Reader, quiet=True)
    study.train(), study.gather()
    assert Reader.shapes == {(3, 9, 16, 16)}
    held_out, every = (
        study.results["uvc"],
        ensunc.load(study.predict(tmp_path / "new", **inputs)["uvc"]),
    )
    np.testing.assert_allclose(
        every.probability.sel(case=held_out.case), held_out.probability, atol=1e-5
    )
    assert every.seen_case.sum() == 100 - held_out.sizes["case"]
    with pytest.raises(ensunc.InputError, match="image, table together"):
        study.predict(tmp_path / "new", images=clinic / "nifti")


def test_a_users_module_gets_arrays_unchanged_in_a_study(tmp_path, rng):
    x, seen = rng.normal(size=(60, 2, 5, 6, 7)).astype(np.float32), []

    def network(outputs):
        net = nn.Sequential(nn.Flatten(), nn.Linear(420, outputs))
        net.register_forward_pre_hook(lambda _, batch: seen.append(batch[0]))
        return net

    options = {"network": network, "members": 1, "epochs": 1, "prepare_only": True}
    ensunc.run_study([[2, 0], [1, 1]] * 30, tmp_path, images=x, **options | QUICK).train()
    assert any(torch.equal(case, torch.from_numpy(x[0])) for batch in seen for case in batch)


@pytest.mark.parametrize("finetune", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_volumes_and_a_table_are_saved_and_loaded(clinic, tmp_path, finetune):
    inputs = {"image": clinic / "nifti", "table": clinic / "table.csv"}
    model = ensunc.Ensemble(finetune=finetune, **TINY | {"members": 1, "epochs": 1})
    expected = model.fit(inputs, clinic / "grades.csv", folder=tmp_path / "model").predict(inputs)
    loaded = ensunc.Ensemble.load(tmp_path / "model")
    few = inputs | {"image": ensunc.read_images(clinic / "nifti").select(["p3", "p1"])}
    xr.testing.assert_allclose(
        loaded.predict(few).probability, expected.probability.sel(case=["p3", "p1"]), atol=1e-5
    )
    older = inputs | {"table": pd.read_csv(clinic / "table.csv").eval("age = age + 1")}
    assert abs(loaded.predict(older).probability - expected.probability).max() > 1e-4


@pytest.mark.slow
def test_one_column_does_not_drown_among_image_features():
    rng, cases = np.random.default_rng(0), 4000
    hidden, column = rng.normal(size=(cases, 30)), rng.normal(size=cases)
    image = hidden @ rng.normal(size=(30, 1000)) + rng.normal(size=(cases, 1000))
    logit = 1.2 * (hidden[:, 0] + column) - 0.5
    high = rng.random(cases) < 1 / (1 + np.exp(-logit))
    votes, table = (
        np.stack([2 - high, 1 * high], 1),
        np.column_stack([column, rng.normal(size=(cases, 4))]),
    )
    train, test = (
        {"image": Features(np.float32(image[rows])), "table": table[rows]}
        for rows in (slice(2500), slice(2500, None))
    )
    score = ensunc.score(ensunc.Ensemble("dup").fit(train, votes[:2500]).predict(test))
    assert roc_auc_score(high[2500:], score) > roc_auc_score(high[2500:], logit[2500:]) - 0.02


@pytest.mark.parametrize("finetune", [False, True])
def test_new_cases_get_the_window_of_training(tmp_path, rng, finetune):
    deep = rng.integers(4000, size=(30, 32, 32)).astype(np.uint16)
    model = ensunc.Ensemble(finetune=finetune, **TINY | {"members": 1, "epochs": 1})
    model.fit(deep, [[2, 0], [1, 1]] * 15).save(tmp_path)
    loaded, dark = ensunc.Ensemble.load(tmp_path), deep[:2] // 16
    among_others = loaded.predict(np.concatenate([dark, deep])).probability[:, :2]
    np.testing.assert_allclose(loaded.predict(dark).probability, among_others, atol=1e-6)
