"""DICOM, NIfTI and deep bitmaps, against their own libraries and known pixels."""

import struct
import sys
import zlib

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut
from scans import volume_of, write_dicom

import ensunc
from ensunc.storage import limits

WIDE = (0, 200_000)


def read(path, size=None, **options):
    return ensunc.read_images(path, **options).read([0], size)[0]


def measured(path, **options):
    return read(path, window=WIDE, **options)[..., 0].astype(float) * WIDE[1] - WIDE[1] / 2


def test_every_real_dicom_file_has_pydicoms_pixels(data):
    files = sorted((data / "medical_files/dicom").iterdir())
    assert len(ensunc.read_images(data / "medical_files/dicom")) == len(files) == 13
    for path in files:
        ds = pydicom.dcmread(path)
        kind = ds.PhotometricInterpretation
        stored = ds.pixel_array
        if not kind.startswith("MONOCHROME"):
            expected = apply_color_lut(stored, ds) >> 8 if kind == "PALETTE COLOR" else stored
            np.testing.assert_allclose(read(path), expected / 255, atol=1e-6)
            continue
        values = apply_modality_lut(stored, ds)
        sign = -1 if kind == "MONOCHROME1" else 1
        np.testing.assert_allclose(sign * measured(path), values, atol=0.05)
        if "WindowCenter" in ds:
            shown = apply_voi_lut(values, ds).ravel()
            assert np.corrcoef(sign * read(path)[..., 0].ravel(), shown)[0, 1] > 0.99999
        assert read(path).std() > 0.03


def test_the_real_series_and_volumes(data):
    folder = data / "medical_files"
    series = ensunc.read_images(folder / "ct_series.zip", case_level=1)
    assert series.read([0], 32).shape == (1, 28, 32, 32, 3)
    for path in (folder / "nifti").iterdir():
        image = nibabel.as_closest_canonical(nibabel.load(path))
        if image.ndim > 3:
            with pytest.raises(ensunc.InputError, match="fourth dimension of .* as 3-D files"):
                read(path)
        else:
            np.testing.assert_allclose(measured(path), image.get_fdata()[::-1, ::-1].T, atol=0.05)


def test_windows(tmp_path):
    units = np.array([[-1000, -600], [40, 140]])
    path = write_dicom(
        tmp_path / "IM1", (units + 1024) // 2, RescaleSlope=2, RescaleIntercept=-1024
    )
    np.testing.assert_allclose(read(path, window="40,400")[..., 0], [[0, 0], [0.5, 0.75]])
    channels = read(path, window=["lung", (40, 400), "bone"])
    np.testing.assert_allclose(channels[0, 1], [0.5, 0, 0])
    np.testing.assert_allclose(channels[1, 0], [0.5 + 640 / 1500, 0.5, 0.3], atol=1e-6)
    write_dicom(path, units, WindowCenter=[40.5, 0], WindowWidth=[401, 5])
    np.testing.assert_allclose(read(path)[..., 0], [[0, 0], [0.5, 0.75]])
    np.testing.assert_allclose(read(path, window="lung")[0, 1], 0.5)
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 1, 8])
    table.add_new("LUTData", "US", [0, 51, 255])
    write_dicom(
        path, [[0, 2], [3, 9]], VOILUTSequence=[table], PhotometricInterpretation="MONOCHROME1"
    )
    np.testing.assert_allclose(read(path)[..., 0], [[1, 0.8], [0, 0]], atol=1e-6)
    for wrong in ("lungs", "40,0", "40", ["lung"] * 4):
        with pytest.raises(ensunc.InputError, match="window"):
            read(path, window=wrong)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1), (1, -1, 1)])
def test_a_volume_is_the_same_however_it_is_stored(tmp_path, rng, order, signs):
    frames = rng.integers(1000, size=(3, 4, 5)).astype(np.int16)
    turned = volume_of(frames, (2.5, 1, 1)).as_reoriented(np.column_stack([order, signs]))
    turned.to_filename(tmp_path / "a.nii.gz")
    np.testing.assert_allclose(measured(tmp_path), frames, atol=0.05)


def test_a_series_is_sorted_by_position_and_turned(tmp_path, rng):
    frames = rng.integers(1000, size=(4, 3, 5))
    for name, place in zip("cadb", range(4), strict=True):
        write_dicom(tmp_path / "supine/p1" / name, frames[place], z=3.0 * place)
        prone = {"ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]}
        write_dicom(tmp_path / "turned/p1" / name, frames[place, :, ::-1], z=3.0 * place, **prone)
    for folder in ("supine", "turned"):
        np.testing.assert_allclose(measured(tmp_path / folder), frames, atol=0.05)
    images = ensunc.read_images(tmp_path / "supine")
    assert list(images.ids) == ["p1"]
    assert images.select(["b", "c"]).read([0, 1]).shape == (2, 3, 5, 3)


def test_mixed_series_are_named_or_told_apart(tmp_path):
    for series in ("1.2.3", "1.2.4"):
        for z in (0, 1):
            write_dicom(tmp_path / f"mixed/p/{series}.{z}", np.eye(4), z, series)
            write_dicom(tmp_path / f"apart/p/{series}/{z}", np.eye(4), z, series)
            write_dicom(tmp_path / f"echoes/p/{series}.{z}", np.eye(4), z)
        write_dicom(tmp_path / f"views/p/{series}.dcm", np.eye(4), series=series)
    with pytest.raises(ensunc.InputError, match=r"mixes series 3 \(2 files\), series 4"):
        read(tmp_path / "mixed")
    with pytest.raises(ensunc.InputError, match="several slices in one place"):
        read(tmp_path / "echoes")
    assert ensunc.read_images(tmp_path / "apart").select(["p"]).read([0]).shape[1] == 4
    assert len(read(tmp_path / "views")) == 2


def test_spacing_keeps_proportions_and_depth(tmp_path):
    volume_of(np.full((3, 10, 40), 9, np.int16), (4, 2, 1)).to_filename(tmp_path / "thick.nii")
    volume_of(np.full((5, 20, 40), 9, np.int16), (2, 1, 1)).to_filename(tmp_path / "thin.nii")
    images = ensunc.read_images(tmp_path, window=(0, 10))
    assert images.take([0]).read([0]).shape == (1, 3, 20, 40, 3)
    thick, thin = images.stacked(evenly=True).read([0, 1], 16)
    assert np.array_equal(thick, thin) and thin[:, 4:12].all() and thin.mean() == 0.5


def test_a_table_lists_each_cases_files(tmp_path):
    for level in (10, 20, 30):
        (tmp_path / f"in/{level}").mkdir(parents=True)
        Image.new("L", (4, 4), level).save(tmp_path / f"in/{level}/x.png")
    table = pd.DataFrame(
        {"case": ["007", "b", "007"], "path": ["in/30/x.png", "in/20", "in/10/x.png"]}
    )
    table.to_csv(tmp_path / "list.csv", index=False)
    images = ensunc.read_images(tmp_path / "list.csv").select(["b", "007"])
    np.testing.assert_allclose(
        images.read([0, 1]).mean((2, 3, 4)) * 255, [[20, 0], [30, 10]], atol=1e-3
    )
    with pytest.raises(ensunc.InputError, match="3 paths that cannot be found"):
        ensunc.read_images(table)


def test_limits_are_met_in_the_header(tmp_path, monkeypatch):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, 1000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    write_dicom(tmp_path / "film.dcm", np.eye(4), NumberOfFrames=10**6)
    pages = [Image.new("L", (4, 4), level) for level in range(5)]
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    np.testing.assert_allclose(read(tmp_path / "pages.tif")[:, 0, 0, 0] * 255, range(5), atol=1e-4)
    monkeypatch.setattr(limits, "FRAMES", 4)
    with pytest.raises(ensunc.InputError, match="3 images cannot be read") as error:
        ensunc.read_images(tmp_path).check()
    assert str(error.value).count("voxels a case") == 3


def test_without_the_extra(tmp_path, monkeypatch):
    write_dicom(tmp_path / "a.dcm", np.eye(4))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ensunc.InputError, match=r"^DICOM .* extra \[medical\]"):
        ensunc.read_images(tmp_path).check()


def test_deep_bitmaps_of_every_kind(tmp_path, rng):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    values = rng.integers(4096, size=(8, 8, 3))
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    (tmp_path / "colour.png").write_bytes(png)
    np.testing.assert_allclose(read(tmp_path / "colour.png"), values / 4095, atol=1e-6)
    grey = values[..., 0]
    Image.fromarray(np.int32(grey // 16)).save(tmp_path / "wide.tif")
    np.testing.assert_allclose(read(tmp_path / "wide.tif")[..., 0], grey // 16 / 255, atol=1e-6)
    Image.fromarray(np.uint16(grey)).save(tmp_path / "white.tif", tiffinfo={262: 0})
    np.testing.assert_allclose(read(tmp_path / "white.tif")[..., 0], 1 - grey / 4095, atol=1e-6)


def test_unused_parts_of_an_input_give_a_warning(rng):
    with pytest.warns(ensunc.EnsuncWarning, match="fourth channel is left out of 2 images"):
        ensunc.read_images(rng.random((2, 8, 8, 4))).check()
    with pytest.warns(ensunc.EnsuncWarning, match="part 1 is left out"):
        ensunc.read_images([(rng.random((8, 8)), rng.random(3), 1)] * 2)


def test_damaged_and_missing_slices_are_named(tmp_path):
    for z in (0, 1, 2, 5, 6):
        write_dicom(tmp_path / f"p/IM{z}", np.eye(4), z)
    with pytest.warns(ensunc.EnsuncWarning, match=r"missing from 1 case \(p\)"):
        ensunc.read_images(tmp_path).check()
    whole = (tmp_path / "p/IM1").read_bytes()
    for length in (0, 100, 200, len(whole) - 50):
        (tmp_path / "p/IM1").write_bytes(whole[:length])
        with pytest.raises(ensunc.InputError, match="cannot be read"):
            ensunc.read_images(tmp_path).check()


def test_slices_without_positions_keep_their_order(tmp_path):
    (tmp_path / "png/p").mkdir(parents=True)
    for number in range(12):
        write_dicom(
            tmp_path / f"dicom/p/{20 - number}", np.full((2, 2), number), InstanceNumber=number
        )
        Image.new("L", (2, 2), number).save(tmp_path / f"png/p/s{number}.png")
    for kind in ("dicom", "png"):
        assert (np.diff(read(tmp_path / kind, case_level=1)[:, 0, 0, 0]) > 0).all()


def test_new_cases_are_never_merged_or_split_silently(tmp_path):
    for case in "ab":
        (tmp_path / "eyes" / case).mkdir(parents=True)
        for name in (f"eyes/{case}/L.png", f"eyes/{case}/R.png"):
            Image.new("L", (2, 2)).save(tmp_path / name)
        for z in range(2):
            write_dicom(tmp_path / f"series/{case}/{z}", np.eye(4), z)
    volume_of(np.ones((2, 4, 4), np.int16)).to_filename(tmp_path / "v.nii")
    of_folders = ensunc.read_images(tmp_path / "eyes").select(["a", "b"]).decode_options_used()
    of_volumes = ensunc.read_images(tmp_path / "v.nii").decode_options_used()
    given = [tmp_path / "eyes/a", tmp_path / "eyes/b"]
    assert list(ensunc.read_images(given).read_as(of_folders).ids) == ["a", "b"]
    assert list(ensunc.read_images(tmp_path / "series").read_as(of_volumes).ids) == ["a", "b"]
    assert list(ensunc.read_images(tmp_path / "series/a").read_as(of_folders).ids) == ["a"]
    with pytest.raises(ensunc.InputError, match="`case_level=0` for each file, or 1 if they"):
        ensunc.read_images(given[0]).read_as(of_folders)
