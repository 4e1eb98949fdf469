"""Simulated DICOM and NIfTI files."""

import struct
import zlib

import highdicom
import nibabel
import numpy as np
import pydicom
from pydicom.sr.codedict import codes
from pydicom.uid import (
    CTImageStorage,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRLittleEndian,
    generate_uid,
)

# It is put into every header, so that tests can check that no output repeats it.
SECRET = "Zebulon^Secret"


def write_dicom(path, stored, z=None, series="1.2.3", **header):
    ds = pydicom.Dataset()
    ds.SOPClassUID = CTImageStorage
    ds.SOPInstanceUID = generate_uid()
    ds.PatientName = SECRET
    ds.StudyInstanceUID = "1.2"
    ds.SeriesInstanceUID = series
    ds.SeriesNumber = int(series[-1])
    ds.set_pixel_data(np.asarray(stored, np.int16), "MONOCHROME2", 16, generate_instance_uid=False)
    if z is not None:
        ds.ImagePositionPatient = [0, 0, z]
        ds.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    for key, value in header.items():
        setattr(ds, key, value)
    ds.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    ds.save_as(path, enforce_file_format=True)
    return path


def write_deflated(path, **header):
    """Write a small file whose pixels inflate to 2 GiB."""
    ds = pydicom.dcmread(write_dicom(path, np.eye(4), **header), stop_before_pixels=True)
    ds.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    ds.save_as(path, enforce_file_format=True)
    data = path.read_bytes()
    start = 144 + struct.unpack_from("<I", data, 140)[0]
    head = zlib.decompress(data[start:], -15) + b"\xe0\x7f\x10\0OW\0\0" + struct.pack("<I", 1 << 31)
    packer = zlib.compressobj(wbits=-15)
    packed = packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH)
    zeros = packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(data[:start] + packed + zeros * 128 + packer.flush())


def volume_of(frames, spacing=(1, 1, 1)):
    """Make a NIfTI image from axial frames (slice, row, column), with `spacing` in that order."""
    image = nibabel.Nifti1Image(frames.T, np.diag([-spacing[2], -spacing[1], spacing[0], 1]))
    image.header["descrip"] = SECRET
    return image


def write_segmentation(path, sources, labels, names):
    descriptions = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    uids = {"series_instance_uid": highdicom.UID(), "sop_instance_uid": highdicom.UID()}
    maker = dict.fromkeys(
        ("manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"),
        "x",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    highdicom.seg.Segmentation(
        sources, labels, "BINARY", descriptions, series_number=2, instance_number=1, **uids, **maker
    ).save_as(path)


def source_image(path, stored=None, **header):
    stored = np.zeros((8, 8)) if stored is None else stored
    header["Modality"] = "CT"
    blank = (
        "PatientID",
        "PatientBirthDate",
        "PatientSex",
        "AccessionNumber",
        "StudyID",
        "StudyDate",
        "StudyTime",
    )
    return pydicom.dcmread(write_dicom(path, stored, **dict.fromkeys(blank, "") | header))
