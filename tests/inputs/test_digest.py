"""The digest of images changes with everything that a network would see, headers included."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from scans import volume_of, write_dicom

import ensunc
from ensunc.storage.files import digest

VOXELS = np.arange(3 * 8 * 12, dtype=np.int16).reshape(3, 8, 12) * 7 % 200


def write_nifti(folder, spacing=(1, 1, 1), **header):
    volume = volume_of(VOXELS, spacing)
    for key, value in header.items():
        volume.header[key] = value
    volume.to_filename(folder / "a.nii")


def write_slice(folder, **header):
    write_dicom(folder / "a.dcm", VOXELS[0], **{"WindowCenter": 50, "WindowWidth": 100} | header)


def write_series(folder, positions=(0, 2, 4)):
    for number, position in enumerate(positions):
        write_dicom(folder / f"{number}.dcm", VOXELS[number], position)


def write_lookup_table(folder, entries=(0, 50, 255)):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 6, 8])
    table.add_new("LUTData", "US", list(entries))
    write_slice(folder, VOILUTSequence=[table])


def write_tiff(folder, photometric=1):
    Image.fromarray(np.uint16(VOXELS[0])).save(folder / "a.tif", tiffinfo={262: photometric})


def write_views(folder, names="LR"):
    for name, pixels in zip(names, VOXELS, strict=False):
        Image.fromarray(np.uint8(pixels)).save(folder / f"{name}.png")


def without_headers(images):
    return replace(images, digest_covers_headers=False)


@pytest.mark.parametrize(
    ("write", "change", "window"),
    [
        (write_nifti, {"spacing": (3, 1, 1)}, None),
        (write_nifti, {"spacing": (1, 2, 1)}, None),
        (write_series, {"positions": (0, 1, 4)}, None),
        (write_slice, {"PixelSpacing": [2, 1]}, None),
        (write_slice, {"WindowCenter": 70}, None),
        (write_slice, {"VOILUTFunction": "SIGMOID"}, None),
        (write_slice, {"BitsStored": 12, "HighBit": 11}, "full"),
        (write_slice, {"PhotometricInterpretation": "MONOCHROME1"}, None),
        (write_lookup_table, {"entries": (0, 90, 255)}, None),
        (write_tiff, {"photometric": 0}, None),
        (write_views, {"names": "RL"}, None),
    ],
)
def test_a_header_changes_the_digest_and_not_the_pixel_hashes(tmp_path, write, change, window):
    def read():
        images = ensunc.read_images(tmp_path, case_level=1, window=window).stacked(evenly=False)
        return images, images.read([0], 16), next(images.frames([0], step=1.0))

    write(tmp_path)
    before, *seen_before = read()
    write(tmp_path)
    assert read()[0].digest() == before.digest()
    write(tmp_path, **change)
    after, *seen_after = read()
    assert not all(map(np.array_equal, seen_before, seen_after))
    assert after.digest() != before.digest()
    assert after.row_hashes() == after.pixel_hashes() == before.row_hashes()
    assert without_headers(after).digest() == without_headers(before).digest()


def test_a_window_that_is_overridden_does_not_change_the_digest(tmp_path):
    digests = set()
    for highest in (100, 150):
        write_nifti(tmp_path, cal_max=highest)
        digests.add(ensunc.read_images(tmp_path, window="lung").digest())
    assert len(digests) == 1


def test_plain_bitmaps_and_arrays_are_identified_by_their_pixels(tmp_path):
    write_views(tmp_path)
    for source in (tmp_path, np.uint8(VOXELS)):
        images = ensunc.read_images(source)
        assert images.digest() == digest(images.row_hashes(), None)


def test_embedding_again_after_correcting_the_spacing_gives_new_features(tmp_path):
    features = []
    for spacing in ((1, 1, 1), (1, 3, 1)):
        write_nifti(tmp_path, spacing)
        features.append(
            ensunc.embed(tmp_path, network="test_resnet", weights="none", image_size=32)
        )
    assert not np.allclose(features[0].values, features[1].values)
    assert features[0].pixel_hashes() == features[1].pixel_hashes()


@pytest.mark.slow
def test_a_study_refuses_a_rerun_after_the_spacing_is_corrected(tmp_path, rng, write, cli):
    images = tmp_path / "images"
    images.mkdir()
    volumes = rng.integers(200, size=(60, 2, 8, 8), dtype=np.int16)
    for case, voxels in enumerate(volumes):
        volume_of(voxels).to_filename(images / f"c{case}.nii")
    rows = [f"c{case},{case % 2},{case // 2 % 2}\n" for case in range(len(volumes))]
    grades = write("case,rater1,rater2\n" + "".join(rows))
    flags = "--network test_resnet --weights none --image-size 32 --methods uvc --prepare"
    command = ["study", grades, "--images", images, "--out", tmp_path / "run", *flags.split()]
    cli(*command)
    cli(*command)
    volume_of(volumes[0], spacing=(1, 3, 1)).to_filename(images / "c0.nii")
    assert "differs in the inputs" in cli(*command, fails=True)


@pytest.mark.parametrize("trusted", [False, True])
def test_a_format_2_pixel_cache_still_opens(tmp_path, trusted):
    def read():
        return ensunc.read_images(tmp_path / "a.nii").resized(16)

    write_nifti(tmp_path)
    expected = read().cached(tmp_path / "new").read([0], 16)
    path = tmp_path / "old"
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(path, "w") as old:
        index = json.loads(new.read("index.json"))
        index["summaries"] = [summary[:9] for summary in index["summaries"]]
        old.writestr("0", new.read("0"))
        old.writestr("index.json", json.dumps(index))
    written = path.read_bytes()
    for images in (without_headers(read()), read()):
        assert path.read_bytes() == written
        cached = images.cached(path, trusted=trusted)
        assert np.array_equal(cached.read([0], 16), expected)
        assert (
            cached.digest()
            == replace(read(), digest_covers_headers=images.digest_covers_headers).digest()
        )


def test_a_pixel_cache_is_rewritten_when_a_header_changes(tmp_path):
    batches = []
    for centre in (50, 70):
        write_slice(tmp_path, WindowCenter=centre)
        images = ensunc.read_images(tmp_path / "a.dcm").resized(16).cached(tmp_path / "cache")
        batches.append(images.read([0], 16))
    assert not np.array_equal(*batches)
