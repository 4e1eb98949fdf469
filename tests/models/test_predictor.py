import numpy as np
import pytest
import xarray as xr
from helpers import MIXTURE, NEW, TINY, fitted, own_network

import ensunc


@pytest.mark.parametrize("network", [None, own_network])
def test_save_and_load(tmp_path, network):
    fitted("uvc", network=network).save(tmp_path)
    (model := fitted("panel", network=network)).save(tmp_path)
    xr.testing.assert_equal(
        ensunc.Ensemble.load(tmp_path, network=network).predict(NEW), model.predict(NEW)
    )
    files = sorted(tmp_path.glob("*.safetensors"))
    assert len(files) == (3 if network else 4)  # Heads also have a posterior.
    files[0].write_bytes(files[0].read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(ValueError, match="damaged"):
        ensunc.Ensemble.load(tmp_path, network=network)


def test_unlike_cases_warn(recwarn):
    model = fitted()
    model.predict(MIXTURE.sample(300, seed=5)[0])
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="unlike the training data"):
        model.predict(NEW + 3)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"finetune": True}, {"method": "Disagree-PC"}])
def test_images_train_save_and_explain(pictures, tmp_path, settings):
    grades, images = (
        ensunc.read_grades(pictures / "grades.csv"),
        ensunc.read_images(pictures / "images"),
    )
    model = ensunc.Ensemble(**TINY | settings).fit(images, grades)
    model.save(tmp_path)
    few = images.select(["im1", "im2"])
    ds = ensunc.Ensemble.load(tmp_path).predict(few)
    np.testing.assert_allclose(ds.probability, model.predict(few).probability, atol=1e-6)
    assert ds.attrs["shared_backbone"] == (not settings)
    maps = ensunc.saliency({"a": model}, few, samples=400)
    # The maps leave out the doubt that a black image gets for being unlike the training data.
    object.__setattr__(model._only_predictor(), "posterior", None)
    change = ensunc.score(ds) - ensunc.score(model.predict(np.zeros((1, 32, 32, 3)))).item()
    np.testing.assert_allclose(maps.integrated.sum(["x", "y"])[0], change, rtol=0.1, atol=2e-3)
    assert maps.smoothgrad.min() >= 0 and maps.smoothgrad.max() > 0


def test_the_crop_of_training_holds(pictures, tmp_path):
    options = {key: TINY[key] for key in ("network", "weights", "image_size")}
    cropped, whole = (
        ensunc.embed(pictures / "images", crop=c, **options) for c in ("centre", None)
    )
    model = ensunc.Ensemble(members=1, epochs=1).fit(cropped, pictures / "grades.csv")
    with pytest.raises(ensunc.InputError, match="crop none, and those of training with centre"):
        model.predict(whole)
    images = ensunc.read_images(pictures / "images", crop="centre")
    for finetune in (False, True):
        model = ensunc.Ensemble(**TINY | {"members": 1, "epochs": 1}, finetune=finetune)
        model.fit(images, pictures / "grades.csv").save(tmp_path)
        loaded = ensunc.Ensemble.load(tmp_path)
        xr.testing.assert_equal(loaded.predict(pictures / "images"), model.predict(images))
        with pytest.raises(ensunc.InputError, match="crop fundus"):
            loaded.predict(ensunc.read_images(pictures / "images", crop="fundus"))
