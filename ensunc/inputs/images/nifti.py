"""NIfTI-1 and NIfTI-2 files as volumes."""

import gzip
import io

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ensunc.errors import InputError
from ensunc.inputs.images.pixels import Picture, require_within_limits
from ensunc.inputs.images.scans import Scan, axial, between, library

SUFFIXES = (".nii", ".nii.gz")
_MILLIMETRES = {"meter": 1000, "micron": 0.001}


def read_nifti(data: bytes) -> Scan:
    nibabel, packed = library("nibabel"), data.startswith(b"\x1f\x8b")
    stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if packed else io.BytesIO(data)
    is_second = b"n+2" in stream.read(8)
    stream.seek(0)
    image = (nibabel.Nifti2Image if is_second else nibabel.Nifti1Image).from_stream(stream)
    shape = (*image.shape, 1, 1)[:3]
    if (volumes := int(np.prod(image.shape[3:]))) > 1:
        raise InputError(
            f"it has a fourth dimension of {volumes} volumes; save the one that was graded, or put "
            "those that matter as 3-D files in a folder named after the case, to be its views"
        )
    require_within_limits(shape[2], shape[0], shape[1])
    kind, proxy = image.get_data_dtype(), image.dataobj
    if kind.names:
        picture = Picture(structured_to_unstructured(np.asarray(proxy).reshape(shape))[..., :3])
    elif kind.kind in "iuf":
        values = np.asarray(proxy, dtype=np.float32).reshape(*shape, 1)
        if not (known := np.isfinite(values)).all():
            values = np.where(known, values, values[known].min() if known.any() else 0)
        picture = Picture(values, measured=True)
    else:
        raise InputError(f"its values are {kind}; save their magnitude")
    own = full = None
    if kind.kind in "iu":
        full = between(
            *(np.array([np.iinfo(kind).min, np.iinfo(kind).max]) * proxy.slope + proxy.inter)
        )
    if (low := float(image.header["cal_min"])) < (high := float(image.header["cal_max"])):
        own = between(low, high)
    elif kind == np.uint8 and picture.frames.max() > 1:  # Already made for looking at.
        own = full
    unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1)
    return Scan(axial(picture, image.affine[:3, :3] * unit), own, full)
