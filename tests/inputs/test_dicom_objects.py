"""Which DICOM files become inputs, and how their values are shown."""

import json

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from scans import volume_of, write_dicom

import ensunc
from ensunc.inputs.images.dicom_objects import SOURCE_UIDS
from ensunc.storage.manifests import write_json

pytestmark = pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")
OTHERS = {
    "Segmentation": {"SOPClassUID": uid.SegmentationStorage},
    "RT Dose": {"SOPClassUID": uid.RTDoseStorage},
    "Parametric Map": {"SOPClassUID": uid.ParametricMapStorage},
    "secondary capture": {"SOPClassUID": uid.SecondaryCaptureImageStorage},
    "screen capture": {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
    "localizer": {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
}


def read(path, **options):
    """Read a folder as one case, with values from 0 to 100."""
    options = {"window": (50, 100), "case_level": 1} | options
    return (100 * ensunc.read_images(path, **options).read([0])[0, ..., 0]).round(2)


def item(**elements):
    ds = pydicom.Dataset()
    for name, value in elements.items():
        setattr(ds, name, value)
    return ds


def test_every_source_class_is_an_image_class_of_the_standard():
    names = [uid.UID(each).name for each in SOURCE_UIDS]
    assert all("Image Storage" in name or name == "Enhanced US Volume Storage" for name in names)


@pytest.mark.parametrize("kind", OTHERS)
def test_other_objects_are_left_out_and_counted_unless_asked_for(tmp_path, kind):
    write_dicom(tmp_path / "p/scan.dcm", np.full((4, 4), 20))
    write_dicom(tmp_path / "p/other.dcm", np.full((4, 4), 90), series="1.2.4", **OTHERS[kind])
    images = ensunc.read_images(tmp_path, window=(50, 100))
    with pytest.warns(ensunc.EnsuncWarning, match=rf"{kind} \(1\).*left out.*dicom='all'"):
        images.check()
    np.testing.assert_allclose(images.read([0]), np.full((1, 4, 4, 3), 0.2))
    assert sorted(read(tmp_path, dicom="all")[:, 0, 0]) == [20, 90]
    (tmp_path / "p/scan.dcm").unlink()
    if kind != "secondary capture":
        with pytest.raises(ensunc.InputError, match=f"only this: {kind}.*dicom='all'"):
            read(tmp_path)
    assert read(tmp_path, dicom=None if kind == "secondary capture" else "all")[0, 0] == 90


def test_an_mr_localizer_and_a_slice_that_is_cut_within_its_class(tmp_path):
    path = write_dicom(tmp_path / "p/scan.dcm", np.eye(4), Modality="MR", SeriesDescription="T2")
    write_dicom(tmp_path / "p/b.dcm", np.eye(4), Modality="MR", SeriesDescription="3 Plane Loc")
    assert read(tmp_path).shape == (4, 4)
    data = path.read_bytes()
    (tmp_path / "p/cut.dcm").write_bytes(data[: data.rindex(uid.CTImageStorage.encode()) + 11])
    with pytest.raises(ensunc.InputError, match="cut.dcm is cut short"):
        read(tmp_path)


def test_objects_and_masks_beside_other_formats(tmp_path):
    write_dicom(tmp_path / "p/seg.dcm", np.eye(4), **OTHERS["Segmentation"])
    Image.new("L", (4, 4)).save(tmp_path / "p/photo.png")
    assert read(tmp_path).shape == (4, 4)
    Image.new("L", (4, 4)).save(tmp_path / "p/photo_mask.png")
    with pytest.warns(ensunc.EnsuncWarning) as warnings:
        ensunc.read_images(tmp_path, case_level=1).check()
    assert "such as photo_mask.png" in str(warnings[1].message)


def test_a_directory_file_is_skipped_under_any_name(tmp_path):
    for z in (0, 1):
        write_dicom(tmp_path / f"p/IM{z}", np.eye(4), z)
    index = item(FileSetID="x")
    index.file_meta = pydicom.dataset.FileMetaDataset()
    index.file_meta.MediaStorageSOPClassUID = uid.MediaStorageDirectoryStorage
    index.file_meta.MediaStorageSOPInstanceUID = "1.2.3"
    index.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    for name in ("DIRFILE", "p/DIRFILE", "p/INDEX"):
        index.save_as(tmp_path / name, implicit_vr=False, enforce_file_format=True)
    assert len(ensunc.read_images(tmp_path, case_level=1)) == 1 and len(read(tmp_path)) == 2


def test_mosaics_and_repeated_positions_name_a_converter(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", np.eye(4), ImageType=["ORIGINAL", "M", "MOSAIC"])
    with pytest.raises(ensunc.InputError, match="mosaic.*dcm2niix"):
        read(path)

    def write_frames(positions):
        planes = [[item(ImagePositionPatient=[0, 0, z])] for z in positions]
        groups = [item(PlanePositionSequence=plane) for plane in planes]
        frames = np.ones((4, 2, 2)) * np.reshape([10, 20, 30, 40], (4, 1, 1))
        header = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        return write_dicom(path, frames, PerFrameFunctionalGroupsSequence=groups, **header)

    assert list(read(write_frames([3, 0, 2, 1]))[:, 0, 0]) == [20, 40, 30, 10]
    assert list(read(write_frames([5, 5, 5, 5]))[:, 0, 0]) == [10, 20, 30, 40]
    with pytest.raises(ensunc.InputError, match="each place several times.*dcm2niix"):
        read(write_frames([0, 1, 0, 1]))


@pytest.mark.parametrize("words", [np.uint8, "<u2"])
def test_tables_of_8_bits_are_read_packed_or_not(tmp_path, words):
    table = item()
    table.add_new("LUTDescriptor", "US", [400, 10, 8])
    table.add_new("LUTData", "OW", (np.arange(400) // 2).astype(words).tobytes())
    stored, expected = [[0, 112], [316, 999]], np.array([[0, 51], [153, 199]])
    path = write_dicom(tmp_path / "a.dcm", stored, VOILUTSequence=[table])
    np.testing.assert_allclose(read(path, window=None), expected / 2.55, atol=0.01)
    write_dicom(path, stored, ModalityLUTSequence=[table])
    np.testing.assert_allclose(read(path, window=(100, 200)), expected / 2)


def test_a_window_under_a_width_of_one_is_exact(tmp_path):
    header = {"RescaleSlope": 0.001, "RescaleIntercept": 0, "WindowCenter": 0.2, "WindowWidth": 0.4}
    path = write_dicom(tmp_path / "a.dcm", [[0, 100], [300, 500]], **header)
    assert read(path, window=None).tolist() == [[0, 25], [75, 100]]


@pytest.mark.parametrize("colours", ["MONOCHROME1", "MONOCHROME2"])
def test_inverse_is_applied_once(tmp_path, colours):
    header = {"PhotometricInterpretation": colours, "PresentationLUTShape": "INVERSE"}
    assert read(write_dicom(tmp_path / "a.dcm", [[10, 20]], **header)).tolist() == [[90, 80]]


@pytest.mark.parametrize("padding", [-30000, 30000])
def test_padding_is_dark_and_stays_out_of_the_window(tmp_path, padding):
    stored = np.arange(100).reshape(10, 10) * 2
    plain = read(write_dicom(tmp_path / "a.dcm", stored), window=None)
    padded = np.pad(stored, 3, constant_values=padding)
    shown = read(write_dicom(tmp_path / "a.dcm", padded, PixelPaddingValue=padding), window=None)
    assert shown.tolist() == np.pad(plain, 3).tolist() and plain.max() > 75


def test_a_sagittal_series_can_keep_its_plane(tmp_path, rng):
    frames = rng.integers(100, size=(3, 4, 5))  # From right to left, head down and nose back.
    for x, frame in enumerate(frames):
        place = {
            "ImagePositionPatient": [3 * x, 0, 0],
            "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
        }
        write_dicom(tmp_path / f"dicom/{x}.dcm", frame, **place)
    axial = frames[:, ::-1].transpose(1, 2, 0).astype(np.int16)
    volume_of(axial, (1, 1, 3)).to_filename(tmp_path / "a.nii")
    assert nibabel.load(tmp_path / "a.nii").header.get_zooms() == (3, 1, 1)
    for path in (tmp_path / "dicom", tmp_path / "a.nii"):
        assert read(path, plane="acquired").tolist() == frames.tolist()
        assert len(read(path)) == 4


@pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
def test_a_model_keeps_the_options_that_it_was_trained_with(tmp_path, rng):
    import torch

    for case in range(12):
        for x in range(3):
            place = {
                "ImagePositionPatient": [x, 0, 0],
                "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
            }
            stored = rng.integers(100, size=(4, 4))
            write_dicom(
                tmp_path / f"in/{case}/{x}.dcm", stored, PresentationLUTShape="INVERSE", **place
            )

    def network(outputs):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 3 * 64, outputs))

    def predict(**options):
        model = ensunc.Ensemble.load(tmp_path / "model", network=network)
        return model.predict(ensunc.read_images(tmp_path / "in", **options)).probability.values

    images = ensunc.read_images(tmp_path / "in", plane="acquired", window=(50, 100))
    model = ensunc.Ensemble(
        "uvc", network=network, members=2, epochs=1, image_size=8, progress=False
    )
    model.fit(images, rng.multinomial(3, [0.5, 0.5], 12)).save(tmp_path / "model")
    trained = model.predict(images).probability.values
    np.testing.assert_allclose(predict(), trained)
    with pytest.raises(ensunc.InputError, match="plane='acquired'"):
        predict(plane="axial")
    # The second release recorded no such option, and did not invert these files.
    manifest = tmp_path / "model/ensemble.json"
    write_json(
        json.loads(manifest.read_text().replace('"dicom": "source"', '"unused": 0')), manifest
    )
    assert not np.allclose(predict(), trained)
    np.testing.assert_allclose(predict(dicom="source"), trained)
