"""Simulated DICOM and NIfTI files."""

import nibabel
import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

SECRET = "Zebulon^Secret"


def write_dicom(path, stored, z=None, series="1.2.3", **header):
    ds = pydicom.Dataset()
    ds.SOPClassUID, ds.SOPInstanceUID, ds.PatientName = CTImageStorage, generate_uid(), SECRET
    ds.StudyInstanceUID, ds.SeriesInstanceUID, ds.SeriesNumber = "1.2", series, int(series[-1])
    ds.set_pixel_data(np.asarray(stored, np.int16), "MONOCHROME2", 16, generate_instance_uid=False)
    if z is not None:
        ds.ImagePositionPatient, ds.ImageOrientationPatient = [0, 0, z], [1, 0, 0, 0, 1, 0]
    for key, value in header.items():
        setattr(ds, key, value)
    ds.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    ds.save_as(path, enforce_file_format=True)
    return path


def volume_of(frames, spacing=(1, 1, 1)):
    """From (slice, row, column) as radiologists see it, with the spacing in that order."""
    image = nibabel.Nifti1Image(frames.T, np.diag([-spacing[2], -spacing[1], spacing[0], 1]))
    image.header["descrip"] = SECRET
    return image
