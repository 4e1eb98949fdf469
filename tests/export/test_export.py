"""`module()` and exported files must predict what `predict` does."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT
from helpers import NEW, TINY, VOTES, X, fitted, own_network
from PIL import Image

import ensunc
from ensunc.export.pixels import prepare_pixels
from ensunc.inputs.images.pixels import crop_image, resize

# It runs where importing ensunc, and for ONNX importing torch too, is an error.
STANDALONE = """
import sys
import numpy as np
sys.modules["ensunc"] = None
model, x = sys.argv[1], np.load("x.npy")
if model.endswith(".onnx"):
    sys.modules["torch"] = None
    import onnxruntime
    session = onnxruntime.InferenceSession(model)
    predict = lambda x: session.run(None, {"x": x})
else:
    import torch
    module = torch.export.load(model).module()
    predict = lambda x: [module(torch.tensor(x)).numpy()]
np.savez("outputs.npz", *predict(x), alone=predict(x[:1])[0])
"""


def run_standalone(model, x):
    np.save(model.parent / "x.npy", x)
    subprocess.run([sys.executable, "-c", STANDALONE, model.name], cwd=model.parent, check=True)
    outputs = dict(np.load(model.parent / "outputs.npz"))
    np.testing.assert_allclose(outputs.pop("alone"), outputs["arr_0"][:, :1], atol=1e-4)
    assert str(ROOT).encode() not in model.read_bytes()
    return list(outputs.values()), json.loads(Path(f"{model}.json").read_text())


def assert_agree(module, tensors, expected, atol=2e-5):
    probability, score = module(*tensors)
    np.testing.assert_allclose(probability, expected.probability, atol=atol)
    np.testing.assert_allclose(score, ensunc.score(expected), atol=atol)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "uvc", "measure": "variance"},
        {"method": "uvc", "measure": "entropy", "diversity": "bootstrap"},
        {"method": "dup", "second_head": True},
        {"method": "panel"},
        {"method": "panel", "network": own_network, "measure": "variance"},
        {"method": "dup", "reads": "prelogits", "network": own_network},
    ],
)
@pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
def test_the_module_predicts_as_the_ensemble_does(options):
    model, new = fitted(**options), np.vstack([NEW, 4 * NEW])
    assert_agree(model.module(score=True), [torch.tensor(new)], model.predict(new))
    assert model.module()(torch.tensor(new)).shape[:2] == (3, 60)


def awkward_table(x):
    table = pd.DataFrame({"a": x[:, 0], "size": abs(x[:, 1]), "same": 1.0, "time": 1.7e9 + x[:, 2]})
    table["ward"] = np.where(x[:, 0] > 0.8, "north", "south")
    table.loc[::7, ["a", "ward"]] = None
    table.loc[3, "size"] = -999
    return table


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
def test_onnx_treats_blanks_codes_categories_and_timestamps_as_predict_does(tmp_path):
    model, table = fitted("panel", x=awkward_table(X)), awkward_table(NEW)
    table.loc[1, "ward"], table.loc[2, "a"] = "west", 1e6
    model.save(tmp_path / "model")
    described = json.loads(model.export(tmp_path / "m.onnx", score=True).read_text())
    (given,) = described["inputs"]
    codes = {name: code for code, name in enumerate(given["categories"]["ward"])} | {"west": -1}
    x = table.assign(ward=table.ward.map(codes))[given["columns"]].to_numpy(given["dtype"])
    (probability, score), _ = run_standalone(tmp_path / "m.onnx", x)
    expected = model.predict(table)
    np.testing.assert_allclose(probability, expected.probability, atol=1e-4)
    np.testing.assert_allclose(score, ensunc.score(expected), atol=1e-4)
    cutoff = ensunc.refer(expected, rate="10%").attrs["cutoff"]
    assert described["referral"]["threshold"] == pytest.approx(cutoff)


@pytest.mark.parametrize("crop", [None, "centre"])
@pytest.mark.parametrize("shape", [(32, 32), (9, 14), (77, 101)])
def test_images_are_resized_as_they_are_read(rng, shape, crop):
    for pixels in (rng.integers(256, size=(*shape, 3), dtype=np.uint8), rng.random((*shape, 3))):
        image = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
        expected = resize(crop_image(image, crop), 32, 32)
        expected = expected / 255 if pixels.dtype == np.uint8 else expected.clip(0, 1)
        ours = prepare_pixels(torch.tensor(image).permute(2, 0, 1), 32, crop == "centre")
        errors = np.abs(ours.permute(1, 2, 0).numpy() - expected)
        assert errors.max() < 0.009 and (errors > 1e-5).mean() < 0.02


def decoded(pictures):
    """Return the files of one size, and their pixels as (case, 3, height, width) from 0 to 1."""
    files = [pictures / f"images/im{i}.png" for i in range(1, 30, 3)]
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    return files, pixels.transpose(0, 3, 1, 2) / np.float32(255)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
@pytest.mark.parametrize(
    ("options", "suffix"),
    [({"network": "test_vit"}, "onnx"), ({"finetune": True}, "onnx"), ({}, "pt2")],
)
def test_files_predict_images_without_ensunc(pictures, tmp_path, options, suffix):
    images = ensunc.read_images(pictures / "images", crop="centre")
    model = ensunc.Ensemble(**TINY | options).fit(images, pictures / "grades.csv")
    model.export(tmp_path / f"model.{suffix}")
    files, pixels = decoded(pictures)
    (probability,), described = run_standalone(tmp_path / f"model.{suffix}", pixels)
    expected = model.predict(files).probability
    assert expected.std("case").min() > 0.002
    np.testing.assert_allclose(probability, expected, atol=2e-4)
    assert described["classes"] == ["0", "1"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
@pytest.mark.parametrize("finetune", [False, True])
def test_volumes_beside_a_table(rng, tmp_path, finetune):
    volumes = rng.integers(1, 256, size=(60, 3, 16, 16), dtype=np.uint8)
    for case, z in np.ndindex(60, 3):
        (tmp_path / f"c{case:02}").mkdir(exist_ok=True)
        Image.fromarray(volumes[case, z]).save(tmp_path / f"c{case:02}/{z}.png")
    inputs = {"scan": ensunc.read_images(tmp_path, case_level=1), "table": X[:60]}
    model = ensunc.Ensemble(**TINY, finetune=finetune).fit(inputs, VOTES[:60])
    tensors = torch.tensor(volumes)[:, None].expand(-1, 3, -1, -1, -1), torch.tensor(X[:60])
    assert_agree(model.module(score=True), tensors, model.predict(inputs), atol=1e-3)
    with pytest.raises(ensunc.InputError, match="takes scan, table"):
        model.module()(tensors[0])
    with pytest.raises(ensunc.InputError, match=r"\(case, 3, (frame|3), height, width\)"):
        model.module()(tensors[0][:, 0], tensors[1])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["uvc", "panel"])
def test_a_studys_file_refers_the_cases_that_the_study_refers(run, clinic, tmp_path, cli, method):
    out = tmp_path / "model.pt2"
    cli("export", run.folder, "--method", method, "--rate", "30%", "--score", "--out", out)
    described = json.loads(Path(f"{out}.json").read_text())
    table = ensunc.read_features(clinic / "features.csv")
    columns = [table.columns.index(name) for name in described["inputs"][0]["columns"]]
    listed = run.refer(features=clinic / "features.csv", method=method, rate="30%")
    x = torch.tensor(table.select(listed.case).values[:, columns])
    probability, score = torch.export.load(out).module()(x)
    np.testing.assert_allclose(score, listed.score, atol=1e-5)
    assert described["referral"]["threshold"] == listed.attrs["cutoff"]
    assert described["classes"] == list(run.grades.grade.values)
    torch.testing.assert_close(run.module(method)(x), probability)


def test_mistakes(run, tmp_path, cli):
    assert ".pt2" in cli("export", run.folder, "--out", tmp_path / "model.pt", fails=True)
    flags = ("--out", tmp_path / "model.pt2", "--finding", "size")
    assert "only one finding" in cli("export", run.folder, *flags, fails=True)

    class Branching(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    model = fitted(network=lambda outputs: Branching(3, outputs), members=1, epochs=1)
    with pytest.raises(ensunc.InputError, match="could not export this network"):
        model.export(tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())
