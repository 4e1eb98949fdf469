"""Outlines in every format, and on whatever grid their tool chose."""

import shutil

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import xarray as xr
from PIL import Image
from scans import source_image, volume_of, write_segmentation

import ensunc

pytestmark = pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")
SQUARE = np.pad(np.ones((2, 3), np.uint8), ((1, 2), (3, 1)))


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return np.rot90(SQUARE).copy(), {"exif": exif}


def with_palette():
    image = Image.fromarray(SQUARE)
    image.putpalette([9, 9, 9, 200, 0, 0])
    return image, {}


AS_SAVED = {
    "ones.png": (SQUARE, {}),
    "white.png": (255 * SQUARE, {}),
    "bits.png": (SQUARE > 0, {}),
    "deep.tif": (65535 * SQUARE.astype(np.uint16), {}),
    "floats.tif": (SQUARE.astype(np.float32), {}),
    "rgb.png": (np.dstack([255 * SQUARE] * 3), {}),
    "white on clear.png": (np.dstack([0 * SQUARE + 255, 255 * SQUARE]), {}),
    "black on clear.png": (np.dstack([0 * SQUARE, 255 * SQUARE]), {}),
    "palette.png": with_palette(),
    "turned.png": turned_by_exif(),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_binary_mask_is_the_same_however_it_is_saved(tmp_path, name):
    pixels, options = AS_SAVED[name]
    save(tmp_path / "ann" / name, pixels, **options)
    masks = ensunc.read_masks(tmp_path)
    assert masks.read(name[:-4]).sel(rater="ann").values.tolist() == SQUARE.tolist()


def test_tables_folders_zips_and_arrays_give_the_same_masks(tmp_path, rng):
    values = rng.integers(3, size=(3, 2, 4, 5, 6)).astype(float)
    values[1, 0] = np.nan  # This rater did not see the case, and below one saw nothing.
    values[2, 1] = 0
    array = xr.DataArray(
        values, {"case": ["007", "7", "é"], "rater": ["ann", "bo"]}, ["case", "rater", *"zyx"]
    )
    rows = []
    for (case, rater), mask in (
        array.stack(reading=["case", "rater"]).dropna("reading").groupby("reading")
    ):
        first, *rest = map(Image.fromarray, mask.values[..., 0].astype(np.uint8))
        save(tmp_path / f"all/{rater}/{case}.tif", first, save_all=True, append_images=rest)
        rows.append((case, rater, f"all\\{rater}\\{case}.tif"))
    pd.DataFrame(rows, columns=["Image ID", "Reader", "Mask"]).to_csv(tmp_path / "t.csv", sep=";")
    shutil.make_archive(tmp_path / "all", "zip", tmp_path, "all")
    for source in (array.T, tmp_path / "t.csv", tmp_path / "all", tmp_path / "all.zip"):
        masks = ensunc.read_masks(source, classes=["liver", "tumour"])
        assert sorted(masks.ids) == ["007", "7", "é"]
        for case in masks.ids:
            expected = array.sel(case=case, drop=True).dropna("rater")
            xr.testing.assert_equal(masks.read(case).astype(float), expected)


def test_groups_and_conditions_come_from_either_table(tmp_path):
    for case in "abc":
        save(tmp_path / f"ann/{case}.png", SQUARE * (case == "c"))
    cases = pd.DataFrame({"case": list("cba"), "animal": list("ppq"), "site": list("NSN")})
    masks = ensunc.read_masks(tmp_path, case_table=cases, group="animal", where="site=N")
    assert dict(zip(masks.ids, masks.cases.group.values, strict=True)) == {"a": "q", "c": "p"}
    assert masks.read("c").sum() == 6 and masks.read("a").sum() == 0
    table = cases.assign(path=[tmp_path / f"ann/{case}.png" for case in "cba"])
    masks = ensunc.read_masks(table, group="animal", where="site=N")
    assert list(masks.cases.group.values) == ["p", "q"] and masks.read("c").sum() == 6


@pytest.mark.parametrize(
    ("pixels", "name", "message", "classes"),
    [
        (2 * SQUARE, "a.png", "value 2.*`classes`", {"lesion": 2}),
        (
            np.dstack([255 * SQUARE, 0 * SQUARE, 0 * SQUARE]),
            "a.png",
            "value #ff0000",
            {"x": "#FF0000"},
        ),
        (SQUARE * np.float32(0.4), "a.tif", "threshold it", None),
        (7 + SQUARE, "a.png", "value 7, 8", {"x": 8, "Background": [7, "#010203"]}),
        (255 * SQUARE, "a.jpg", "save it as PNG", None),
    ],
)
def test_unknown_values_name_the_case_and_the_fix(tmp_path, pixels, name, message, classes):
    save(tmp_path / "ann" / name, pixels)
    with pytest.raises(ensunc.InputError, match=f"case a cannot be read.*{message}"):
        ensunc.read_masks(tmp_path).read("a")
    if classes:
        assert (ensunc.read_masks(tmp_path, classes=classes).read("a")[0] == SQUARE).all()


def test_a_table_of_masks_is_not_taken_for_grades_in_silence():
    with pytest.raises(ensunc.EnsuncWarning, match="read_masks"):
        ensunc.read_grades(pd.DataFrame({"case": ["a"], "rater": "ann", "path": "ann/a.png"}))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1)])
def test_a_volume_stays_aligned_with_its_image_and_returns_to_its_grid(tmp_path, rng, order, signs):
    frames = rng.integers(2, size=(3, 4, 5)).astype(np.int16)
    plain = volume_of(frames, (2.5, 1, 0.5))
    turned = plain.as_reoriented(np.column_stack([order, signs]))
    for rater, image in {"ann": turned, "bo": plain}.items():
        (tmp_path / "masks" / rater).mkdir(parents=True)
        image.to_filename(tmp_path / f"masks/{rater}/a.nii.gz")
    masks = ensunc.read_masks(tmp_path / "masks")
    as_image = ensunc.read_images(tmp_path / "masks/ann", window=(0.5, 1)).read([0], None)
    assert masks.read("a").spacing == [2.5, 1, 0.5] and (masks.read("a") == frames).all()
    assert np.array_equal(as_image[0, :, ::2, :, 0] > 0.5, frames)  # Its pixels are made square.
    (path,) = masks.write(ensunc.consensus(masks).label, tmp_path / "out")
    written = nibabel.load(path)
    assert np.array_equal(written.dataobj, turned.dataobj)
    np.testing.assert_allclose(written.affine, turned.affine)
    with pytest.raises(ensunc.InputError, match="later be read as a rater's"):
        masks.write(ensunc.consensus(masks).label, tmp_path / "masks/consensus")
    listed = ensunc.read_masks(
        pd.DataFrame({"case": ["a"], "path": tmp_path / "masks/bo/a.nii.gz"})
    )
    with pytest.raises(ensunc.InputError, match="could be lost"):
        listed.write(ensunc.consensus(listed).label[0], tmp_path / "masks/bo")


@pytest.mark.parametrize("change", ["shape", "spacing", "shift", "half a voxel"])
def test_a_mask_on_another_grid_names_the_case(tmp_path, change):
    frames = np.pad(np.ones((1, 2, 2), np.int16), 2)
    other = volume_of(
        frames[1:] if change == "shape" else frames, (2 if change == "spacing" else 1, 1, 1)
    )
    other.affine[0, 3] += {"shift": 1, "half a voxel": 0.5}.get(change, 0)
    for rater, image in {"ann": volume_of(frames), "bo": other}.items():
        (tmp_path / rater).mkdir()
        image.to_filename(tmp_path / rater / "p7.nii")
    with pytest.raises(ensunc.InputError, match="case p7 are on different grids: bo/p7.nii"):
        ensunc.agreement(ensunc.read_masks(tmp_path))


def test_dicom_segmentations_that_leave_out_slices_share_one_grid(tmp_path, rng):
    header = {"FrameOfReferenceUID": "1.2.9", "PixelSpacing": [1, 1], "SliceThickness": 2}
    sources = [source_image(tmp_path / f"ct/{z}.dcm", z=2 * z, **header) for z in range(6)]
    labels = rng.integers(3, size=(3, 6, 8, 8)).astype(np.uint8)
    labels[0, [0, 2, 4, 5]] = labels[1, :2] = labels[2, [0, 1, 2, 3, 5]] = 0
    write_segmentation(tmp_path / "m/ann/a.dcm", sources, labels[0], ["Liver", "Tumour"])
    write_segmentation(tmp_path / "m/bo/a.dcm", sources, (3 - labels[1]) % 3, ["tumour", "liver"])
    write_segmentation(tmp_path / "m/cy/a.dcm", sources, labels[2], ["Liver", "Tumour"])
    with pytest.raises(ensunc.InputError, match="segments Liver, Tumour; list them as `classes`"):
        ensunc.read_masks(tmp_path / "m").read("a")
    masks = ensunc.read_masks(tmp_path / "m", classes="liver,tumour")
    assert masks.read("a").values.tolist() == labels[:, 1:].tolist()
    assert masks.read("a").spacing == [2, 1, 1]
    (tmp_path / "m/di").mkdir()
    volume_of(labels[0], (2, 1, 1)).to_filename(tmp_path / "m/di/a.nii")
    masks = ensunc.read_masks(tmp_path / "m", classes="liver,tumour")
    assert masks.read("a").values.tolist() == labels[[0, 1, 2, 0]].tolist()


def test_a_dicom_segmentation_of_a_radiograph(tmp_path, rng):
    source = source_image(
        tmp_path / "a.dcm", SOPClassUID=pydicom.uid.ComputedRadiographyImageStorage
    )
    labels = rng.integers(2, size=(1, 8, 8)).astype(np.uint8)
    write_segmentation(tmp_path / "m/ann/a.dcm", [source], labels, ["lung"])
    assert ensunc.read_masks(tmp_path / "m").read("a").values.tolist() == labels.tolist()


def test_omitted_slices_change_neither_the_consensus_nor_the_distance(tmp_path, rng):
    header = {"FrameOfReferenceUID": "1.2.9", "PixelSpacing": [1, 1], "SliceThickness": 1}
    sources = [source_image(tmp_path / f"ct/{z}.dcm", z=z, **header) for z in range(12)]
    labels = np.zeros((5, 12, 8, 8), np.uint8)
    labels[:, 4] = rng.random((5, 8, 8)) < 0.4
    for rater, mask in enumerate(labels):
        write_segmentation(tmp_path / f"m/{rater}/a.dcm", sources, mask, ["nodule"])
    cropped, whole = ensunc.read_masks(tmp_path / "m"), ensunc.read_masks(labels[None])
    distances = [ensunc.agreement(each).surface_distance for each in (cropped, whole)]
    assert distances[0] == pytest.approx(distances[1])
    ours, expected = (ensunc.consensus(each).confidence.values for each in (cropped, whole))
    np.testing.assert_allclose(ours[0, 0], expected[0, 4], atol=1e-6)
    write_segmentation(tmp_path / "m/0/a.dcm", sources, labels[0], ["liver"])
    with pytest.raises(ensunc.EnsuncWarning, match="liver, nodule count as one structure"):
        cropped.read("a")
    only = ensunc.read_masks(tmp_path / "m", classes={"nodule": 1, "background": ["Liver"]})
    assert only.read("a").any(["z", "y", "x"]).values.tolist() == [False] + [True] * 4


def test_slips_in_a_folder_are_named(tmp_path):
    save(tmp_path / "ann/a.png", 255 - 255 * SQUARE)
    with pytest.raises(ensunc.EnsuncWarning, match="ann/a.png.*whole border"):
        ensunc.read_masks(tmp_path).read("a")
    masks = ensunc.read_masks(tmp_path, classes={"lesion": 0, "background": 255})
    assert (masks.read("a")[0] == SQUARE).all()
    for name in ("ann/a.png", "bo/a.png", "cy/a_mask.png"):
        save(tmp_path / name, 255 * SQUARE)
    (tmp_path / "di").mkdir()
    (tmp_path / "di/a.nrrd").write_text("NRRD0004")
    with pytest.warns(ensunc.EnsuncWarning) as warnings:
        ensunc.agreement(ensunc.read_masks(tmp_path, classes=["lesion"]))
    said = " ".join(str(each.message) for each in warnings)
    assert "If each subfolder is a case" in said and "di holds no PNG" in said
    assert "cy shares no case" in said
    with pytest.raises(ensunc.InputError, match="works only on grades"):
        ensunc.disagreement(masks)


def test_a_scaled_nifti_file_has_whole_values(tmp_path):
    image = volume_of(np.stack([SQUARE] * 2).astype(float))
    image.set_data_dtype("u1")
    (tmp_path / "ann").mkdir()
    image.to_filename(tmp_path / "ann/a.nii")
    assert (ensunc.read_masks(tmp_path).read("a") == SQUARE).all()
