"""Decode NIfTI-1 and NIfTI-2 files as volumes."""

import gzip
import io
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ensunc.errors import InputError
from ensunc.hints import Plane
from ensunc.inputs.images.pixels import DecodedImage, require_within_limits
from ensunc.inputs.images.scans import LinearWindow, Scan, import_optional, orient

# nibabel is optional, and its images' types describe few of their attributes.
_Nifti = Any
SUFFIXES = (".nii", ".nii.gz")
_MILLIMETRES_PER_UNIT = {"meter": 1000, "micron": 0.001}
_GZIP_MAGIC = b"\x1f\x8b"


def open_nifti(data: bytes, advice_on_4d: str) -> tuple[_Nifti, tuple[int, ...]]:
    """Read the header, and check the size. The shape that is returned has three dimensions."""
    nibabel = import_optional("nibabel")
    stream: io.BufferedIOBase = io.BytesIO(data)
    if data.startswith(_GZIP_MAGIC):
        stream = gzip.GzipFile(fileobj=stream)
    reader = nibabel.Nifti2Image if b"n+2" in stream.read(8) else nibabel.Nifti1Image
    stream.seek(0)
    nifti = reader.from_stream(stream)
    shape = (*nifti.shape, 1, 1)[:3]
    if (volumes := int(np.prod(nifti.shape[3:]))) > 1:
        raise InputError(f"it has a fourth dimension of {volumes} volumes; {advice_on_4d}")
    require_within_limits(shape[2] * volumes, shape[0], shape[1])
    return nifti, shape


def affine_in_millimetres(nifti: _Nifti) -> np.ndarray:
    affine = nifti.affine.copy()
    affine[:3] *= _MILLIMETRES_PER_UNIT.get(nifti.header.get_xyzt_units()[0], 1)
    return affine


def read_nifti(data: bytes, plane: Plane | None) -> Scan:
    advice = (
        "save the one that was graded, or put those that matter as 3-D files in a folder named "
        "after the case, to be its views"
    )
    nifti, shape = open_nifti(data, advice)
    dtype = nifti.get_data_dtype()
    if dtype.names:  # RGB or RGBA.
        colours = structured_to_unstructured(np.asarray(nifti.dataobj).reshape(shape))
        image = DecodedImage(colours[..., :3])
    elif dtype.kind in "iuf":
        values = np.asarray(nifti.dataobj, dtype=np.float32).reshape(*shape, 1)
        finite = np.isfinite(values)
        if not finite.all():
            values = np.where(finite, values, values[finite].min() if finite.any() else 0)
        image = DecodedImage(values, needs_window=True)
    else:
        raise InputError(f"its values are {dtype}; save their magnitude")

    display_window = full_range = None
    if dtype.kind in "iu":
        limits = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max])
        full_range = LinearWindow.between(*(limits * nifti.dataobj.slope + nifti.dataobj.inter))
    recommended = LinearWindow(float(nifti.header["cal_min"]), float(nifti.header["cal_max"]))
    if recommended.low < recommended.high:
        display_window = recommended
    elif dtype == np.uint8 and image.frames.max() > 1:  # Such values are brightness already.
        display_window = full_range
    affine = affine_in_millimetres(nifti)
    image, axes = replace(image, stored_affine=affine), affine[:3, :3]
    slice_axis = (
        _acquired_axis(nifti.header.get_dim_info()[2], axes) if plane == "acquired" else None
    )
    return Scan(orient(image, affine, slice_axis), display_window, full_range)


def _acquired_axis(stated: int | None, axes: np.ndarray) -> int:
    """Unless the header says, this is the axis with the longest step, or else the last one."""
    if stated is not None:
        return stated
    steps = np.linalg.norm(axes, axis=0).round(2)
    return 2 - int(steps[::-1].argmax())
