"""Large JPEGs at reduced size, and the cache that saves decoding twice."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from helpers import TINY
from PIL import Image, ImageFile

import ensunc
from ensunc.inputs.images import loading
from ensunc.storage.manifests import write_json

EMBEDDING = {"network": "test_resnet", "weights": "none", "image_size": 32}
VOTES = np.resize([[2, 0], [1, 1], [0, 2]], (24, 2))


def draw_fundus(rng, disc=500):
    colours = Image.fromarray(rng.integers(90, 255, size=(12, 12, 3), dtype=np.uint8))
    y, x = np.mgrid[:1100, :1500]
    inside = (x - 800) ** 2 + (y - 550) ** 2 < disc**2
    return Image.fromarray(np.asarray(colours.resize((1500, 1100))) * inside[..., None])


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photographs")
    rng = np.random.default_rng(0)
    for number in range(len(VOTES)):
        colours = Image.fromarray(rng.integers(255, size=(40, 40, 3), dtype=np.uint8))
        colours.resize((520, 520)).save(folder / f"{number:02d}.jpg")
    return folder


@pytest.fixture
def decodings(monkeypatch):
    """How often each file was decoded."""
    load = ImageFile.ImageFile.load
    counts = Counter()

    def counting(image):
        if image.tile:
            counts[hash(image.fp.getvalue())] += 1
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", counting)
    return counts


@pytest.mark.parametrize("crop", [None, "centre", "fundus"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_fast_decoding_gives_nearly_the_whole_picture(tmp_path, rng, crop, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    draw_fundus(rng).save(tmp_path / "a.jpg", exif=exif, quality=92)
    fast, full = (
        ensunc.read_images(tmp_path, crop=crop, decoding=decoding).read([0], 96)
        for decoding in (None, "full")
    )
    assert 0 < abs(fast - full).mean() < 0.012


def test_a_small_disc_is_not_enlarged_from_a_reduced_photograph(tmp_path, rng):
    draw_fundus(rng, disc=190).save(tmp_path / "a.jpg")
    fast, full = (ensunc.read_images(tmp_path, crop="fundus", decoding=d) for d in (None, "full"))
    np.testing.assert_array_equal(fast.read([0], 128), full.read([0], 128))


def test_checking_decodes_nothing_but_finds_copies_and_cut_files(tmp_path, rng, decodings):
    picture = draw_fundus(rng)
    picture.save(tmp_path / "a.jpg")
    picture.save(tmp_path / "b.jpg", comment=b"\xff\xd9 a copy")
    draw_fundus(rng).save(tmp_path / "c.jpg")
    a, b, c = ensunc.read_images(tmp_path).row_hashes()
    assert a == b != c and not decodings
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:-3000])
    with pytest.raises(ensunc.InputError, match="b.jpg: .*truncated"):
        ensunc.read_images(tmp_path).check()


def test_threads_keep_the_order(photographs, monkeypatch):
    expected = ensunc.read_images(photographs)
    rows = [5, 3, 3, *range(20)]
    pixels = expected.read(rows, 16)
    hashes = expected.row_hashes()
    monkeypatch.setattr(loading, "threads", lambda: 3)
    images = ensunc.read_images(photographs)
    assert images.row_hashes() == hashes and np.array_equal(images.read(rows, 16), pixels)


def as_format_1(features):
    older = {k: v for k, v in features.backbone.items() if k not in ("decoding", "window")}
    return replace(features, backbone=older)


def test_features_of_another_decoding_name_the_argument(photographs, pictures):
    fast, full = (ensunc.embed(photographs, decoding=d, **EMBEDDING) for d in (None, "full"))
    assert not np.array_equal(fast.values, full.values)
    old, new = (ensunc.Ensemble(epochs=1).fit(x, VOTES) for x in (as_format_1(full), fast))
    with pytest.raises(ensunc.InputError, match="Embed them again with `decoding='full'`"):
        old.predict(fast)
    with pytest.raises(ensunc.InputError, match="`decoding='fast'`"):
        new.predict(as_format_1(full))
    assert old.predict(full).seen_case.all()
    assert old.predict(ensunc.embed(pictures / "images", **EMBEDDING)).sizes["case"] == 120


@pytest.mark.parametrize("finetune", [False, True])
def test_an_ensemble_keeps_its_decoding(photographs, tmp_path, finetune, monkeypatch):
    whole = ensunc.read_images(photographs, decoding="full")
    options = TINY | {"finetune": finetune, "epochs": 1, "members": 1}
    format_1_defaults = {"diversity": "seeds", "scaling": "plain"}
    with monkeypatch.context() as format_1:
        format_1.setattr("ensunc.compat.features_for_resuming", lambda x, *_, **__: x.last_layer())
        model = ensunc.Ensemble(**options | format_1_defaults).fit(whole, VOTES, folder=tmp_path)
    expected = model.predict(whole)
    manifest = json.loads((tmp_path / "ensemble.json").read_text())
    for record in (manifest, manifest["embedding"] or {}):
        record.pop("decoding", None)
        record.pop("window", None)
    write_json(manifest, tmp_path / "ensemble.json")
    loaded = ensunc.Ensemble.load(tmp_path)
    xr.testing.assert_equal(loaded.predict(photographs), expected)
    with pytest.raises(ensunc.InputError, match="`decoding='full'`"):
        loaded.predict(ensunc.read_images(photographs, decoding="fast"))
    resumed = ensunc.Ensemble(**options).fit(photographs, VOTES, folder=tmp_path)
    xr.testing.assert_equal(resumed.predict(photographs), expected)


def test_cached_pixels_are_those_of_the_files(photographs, tmp_path):
    images = ensunc.read_images(photographs, crop="centre").resized(20)
    path = tmp_path / "cache"
    cached = images.cached(path)
    rows = np.array([7, 2])
    expected = images.batch(rows)["x"]
    np.testing.assert_array_equal(cached.take(rows).batch(np.arange(2))["x"], expected)
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    with pytest.raises(ensunc.InputError, match="damaged.*Delete it"):
        images.cached(path).batch(np.arange(1))
    unseen = images.cached(path)
    path.unlink()
    np.testing.assert_array_equal(unseen.batch(rows)["x"], expected)


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_a_fine_tuned_study_decodes_each_image_once(pictures, tmp_path, decodings, cli):
    images = shutil.copytree(pictures / "images", tmp_path / "images")
    run = tmp_path / "run"
    flags = "--network test_resnet --weights none --finetune --members 2 --epochs 2 --folds 2"
    command = ["study", pictures / "grades.csv", "--images", images, "--out", run, *flags.split()]
    command += ["--methods", "uvc", "--image-size", 96]
    assert "Device: cpu" in cli(*command, "--prepare")
    for member in (0, 1):
        assert "Device: cpu" in cli("train", run, "--member", member)
    assert "Device: cpu" in cli("gather", run)
    assert len(decodings) == 120 and set(decodings.values()) == {1}
    assert not (run / "pixels.cache").exists() and "image/jpeg" in (run / "report.html").read_text()
    Image.new("RGB", (24, 24)).save(images / "im0.png")
    assert "inputs have changed" in cli("gather", run, fails=True)
    assert not (run / "pixels.cache").exists()


def test_an_ensemble_decodes_each_image_once(photographs, decodings):
    ensunc.Ensemble(finetune=True, **TINY).fit(photographs, VOTES)
    assert len(decodings) == len(VOTES) and set(decodings.values()) == {1}
