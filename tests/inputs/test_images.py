"""Reading bitmaps from folders, zips and NPZ files."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image

import ensunc
from ensunc.storage import limits


def read(path, **options):
    return ensunc.read_images(path, **options).read([0])[0]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_images_keep_their_contrast_and_share_a_window(tmp_path, name):
    twelve_bits = np.uint16([[0, 255], [1000, 4000]])
    Image.fromarray(twelve_bits).save(tmp_path / name)
    Image.fromarray(twelve_bits // 8).save(tmp_path / f"dark-{name}")
    both = ensunc.read_images(tmp_path).read([0, 1])[..., 1]
    np.testing.assert_allclose(both, np.stack([twelve_bits, twelve_bits // 8]) / 4095, atol=1e-6)
    np.testing.assert_allclose(read(tmp_path, window="full")[..., 1], twelve_bits / 65535)
    np.testing.assert_allclose(read(tmp_path, window=(500, 1000))[..., 1], [[0, 0.255], [1, 1]])


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "LA", "RGB"])
def test_every_mode_becomes_rgb(tmp_path, mode):
    Image.new("RGB", (4, 2), (102, 102, 102)).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_allclose(read(tmp_path), np.full((2, 4, 3), 0.4), atol=1e-6)


def test_exif_rotation(tmp_path):
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[:, :16] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    upright = read(tmp_path)
    assert upright.shape == (32, 16, 3) and upright[:12].min() > 0.9 and upright[20:].max() < 0.1


def test_folders_zips_and_npz_agree(tmp_path, rng):
    pixels = rng.integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    names = ["x/a.1.png", "x/b.png", "y/b.png"]
    for name, image in zip(names, pixels, strict=True):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "in" / name)
    (tmp_path / "in/__MACOSX").mkdir()
    for junk in (".DS_Store", "__MACOSX/b.png", "x/._b.png"):
        (tmp_path / "in" / junk).write_text("junk")
    np.savez_compressed(tmp_path / "in.npz", images=pixels, case=names)
    for source in (
        tmp_path / "in",
        shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in"),
        tmp_path / "in.npz",
    ):
        images = ensunc.read_images(source)
        np.testing.assert_allclose(
            images.select(["y/b", "a.1", "data/x/b.png"]).read([0, 1, 2]),
            pixels[[2, 0, 1]] / 255,
            atol=1e-6,
        )
        with pytest.raises(ValueError, match="could be any of x/b.png, y/b.png"):
            images.select(["b"])
        with pytest.raises(ValueError, match="missing from the images: y/a.1"):
            images.select(["y/a.1"])
    assert list(ensunc.read_images(tmp_path / "in").ids) == ["a.1", "x/b", "y/b"]


def test_every_bad_image_is_listed_before_training(pictures, tmp_path, cli):
    shutil.copytree(pictures / "images", tmp_path / "images")
    for name in ("im3", "im77"):
        (tmp_path / f"images/{name}.png").unlink()
    for name in ("im5", "im99"):
        path = tmp_path / f"images/{name}.png"
        path.write_bytes(path.read_bytes()[:300])
    flags = ["--images", tmp_path / "images", "--out", tmp_path / "run"]
    output = cli("study", pictures / "grades.csv", *flags, fails=True)
    assert all(name in output for name in ("im3", "im77", "im5.png", "im99.png"))


def test_limits(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PIXELS", 100)
    with pytest.raises(ValueError, match="past 100 pixels"):
        ensunc.read_images(pictures / "images").check()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.png", "x")
        archive.infolist()[0].file_size = 1 << 40
    with pytest.raises(ValueError, match="unpacks to"):
        ensunc.read_images(tmp_path / "a.zip")


def test_crops():
    y, x = np.mgrid[:100, :160]
    photograph = 200 * np.uint8((x - 90) ** 2 + (y - 50) ** 2 < 40**2)
    disc = read(photograph[None], crop="fundus")
    assert disc.shape == (79, 79, 3) and (disc > 0).mean() == pytest.approx(np.pi / 4, abs=0.03)
    assert read(photograph[None], crop="centre").shape == (50, 80, 3)
