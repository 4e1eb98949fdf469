"""A case's DICOM files as views and series. Only pixels, windows and geometry are taken."""

import io
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from ensunc.errors import InputError, format_count, format_list
from ensunc.inputs.images.pixels import Picture, require_within_limits
from ensunc.inputs.images.scans import (
    LookupWindow,
    OwnWindow,
    Scan,
    SigmoidWindow,
    axial,
    between,
    library,
)

if TYPE_CHECKING:
    from pydicom import Dataset

SUFFIXES = (".dcm", ".dicom", ".ima")
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# From DICOM's left, back and head to NIfTI's right, front and head.
_TO_RAS = np.diag([-1.0, -1.0, 1.0])
_SAME_PLACE = 1e-3


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def same_study(*files: bytes | np.ndarray) -> bool:
    pydicom, key = library("pydicom"), "StudyInstanceUID"
    try:
        headers = [
            pydicom.dcmread(io.BytesIO(bytes(data)), force=True, specific_tags=[key])
            for data in files
        ]
    except Exception:  # Checking the images will name the damaged file.
        return False
    return len({header.get(key) for header in headers}) == 1


def read_dicom(files: Mapping[str, bytes]) -> list[Scan]:
    """By their names. Single images are views; slices of one series make a volume."""
    stacks: dict[tuple[object, ...], list[Dataset]] = defaultdict(list)
    for name, data in files.items():
        ds = _opened(data)
        has_pixels = any(key in ds for key in _PIXELS)
        if not has_pixels and ("SOPClassUID" not in ds or "Image Storage" in ds.SOPClassUID.name):
            raise InputError(f"{name} is cut short, or is not DICOM")
        if has_pixels:  # Reports and directories lie beside images.
            is_slice = _frames(ds) == 1 and _position(ds, 0) is not None
            plane = (*_cosines(ds).round(2).ravel(), ds.Rows, ds.Columns) if is_slice else name
            stacks[PurePosixPath(name).parent, ds.get("SeriesInstanceUID"), plane].append(ds)
    if not stacks:
        raise InputError("it is DICOM without an image")
    every = [ds for stack in stacks.values() for ds in stack]
    largest = max(every, key=lambda ds: ds.Rows * ds.Columns)
    require_within_limits(sum(map(_frames, every)), largest.Rows, largest.Columns)
    for folder in {key[0] for key in stacks}:
        _require_one_series([stack for key, stack in stacks.items() if key[0] == folder])
    views = list(stacks.values())
    if len({key[:2] for key in stacks}) == 1:  # One series, whose files do not say where they lie.
        views.sort(key=lambda stack: int(stack[0].get("InstanceNumber") or 0))
    return [_scan(stack) for stack in views]


def _opened(data: bytes) -> "Dataset":
    pydicom = library("pydicom")
    ds = pydicom.dcmread(io.BytesIO(data), force=True)
    if "TransferSyntaxUID" not in ds.file_meta:  # Old files have no preamble.
        ds.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return ds


def _require_one_series(stacks: list[list["Dataset"]]) -> None:
    if len(stacks) > 1 and max(map(len, stacks)) > 1:
        names = (
            f"series {s[0].get('SeriesNumber', '?')} ({format_count(len(s), 'file')})"
            for s in stacks
        )
        raise InputError(
            f"one folder mixes {format_list(names)}; keep the series that was graded, or give each a "
            "subfolder, to make them the case's views"
        )


def _frames(ds: "Dataset") -> int:
    return int(ds.get("NumberOfFrames") or 1)


def _holder(ds: "Dataset", frame: int, sequence: str) -> "Dataset":
    """Where an enhanced file keeps these values of a frame; in other files, at the top."""
    own = ds.get("PerFrameFunctionalGroupsSequence") or []
    for group in (*own[frame : frame + 1], *(ds.get("SharedFunctionalGroupsSequence") or [])):
        if group.get(sequence):
            return group.get(sequence)[0]
    return ds


def _numbers(ds: "Dataset", key: str) -> np.ndarray:
    value = ds.get(key)
    return np.array([] if value is None or value == "" else value, dtype=float).ravel()


def _cosines(ds: "Dataset") -> np.ndarray:
    """The directions along a row and down a column, or nothing."""
    cosines = _numbers(_holder(ds, 0, "PlaneOrientationSequence"), "ImageOrientationPatient")
    return cosines.reshape(-1, 3) if len(cosines) == 6 else np.empty((0, 3))


def _position(ds: "Dataset", frame: int) -> float | None:
    """In millimetres, at right angles to the slice."""
    corner = _numbers(_holder(ds, frame, "PlanePositionSequence"), "ImagePositionPatient")
    cosines = _cosines(ds)
    return float(corner @ np.cross(*cosines)) if len(corner) == 3 and len(cosines) else None


def _spacing(ds: "Dataset") -> np.ndarray:
    """Between rows, and between columns."""
    for key in ("PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"):
        spacing = _numbers(_holder(ds, 0, "PixelMeasuresSequence"), key)
        if len(spacing) == 2 and (spacing > 0).all():
            return spacing
    return np.ones(2)


def _scan(stack: list["Dataset"]) -> Scan:
    stack = sorted(stack, key=lambda ds: _position(ds, 0) or 0)
    middle, spacing = stack[len(stack) // 2], _spacing(stack[0])
    frames = np.concatenate([_values(ds) for ds in stack])
    picture = Picture(
        frames,
        measured=frames.dtype != np.uint8,
        inverted=middle.get("PhotometricInterpretation") == "MONOCHROME1",
        aspect=round(float(spacing[0] / spacing[1]), 4),
    )
    places = np.array([_position(ds, i) for ds in stack for i in range(_frames(ds))], dtype=float)
    order = np.argsort(places, kind="stable")
    steps = np.diff(places[order])
    if len(stack) > 1 and steps.min() < _SAME_PLACE:
        raise InputError(
            "its series has several slices in one place, as of echoes, phases or copies; give "
            "each set a subfolder, to make them the case's views"
        )
    if (
        len(steps) and steps.min() >= _SAME_PLACE
    ):  # Otherwise a film, or one image, as it is stored.
        along, down = _cosines(middle)
        axes = [np.cross(along, down) * np.median(steps), down * spacing[0], along * spacing[1]]
        picture = replace(picture, frames=frames[order], places=places[order].tolist())
        picture = axial(picture, _TO_RAS @ np.array(axes).T)
    full = _full_range(middle)
    own = _own_window(middle) or (full if _bits(middle) <= 8 else None)
    return Scan(picture, own, full)


def _values(ds: "Dataset") -> np.ndarray:
    """(frame, height, width, channel): RGB in 8 bits, or else rescaled values."""
    pixels = library("pydicom.pixels")
    try:
        stored = ds.pixel_array
    except RuntimeError as error:
        raise InputError(
            f"its {ds.file_meta.TransferSyntaxUID.name} could not be decoded "
            f"({' '.join(str(error).split())[:150]}); the extra [medical] has the decoders"
        ) from error
    frames = stored.reshape(_frames(ds), ds.Rows, ds.Columns, -1)
    if ds.get("PhotometricInterpretation") == "PALETTE COLOR":
        colours = pixels.apply_color_lut(frames[..., 0], ds)[..., :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    if frames.shape[-1] > 1:
        return frames if frames.dtype == np.uint8 else frames.astype(np.float32)
    return np.stack([_rescaled(ds, i, frame) for i, frame in enumerate(frames)])


def _rescaled(ds: "Dataset", frame: int, stored: np.ndarray) -> np.ndarray:
    holder = _holder(ds, frame, "PixelValueTransformationSequence")
    if holder.get("ModalityLUTSequence"):
        return library("pydicom.pixels").apply_modality_lut(stored, holder).astype(np.float32)
    slope, intercept = holder.get("RescaleSlope") or 1, holder.get("RescaleIntercept") or 0
    return (stored * float(slope) + float(intercept)).astype(np.float32)


def _bits(ds: "Dataset") -> int:
    return min(32, int(ds.get("BitsStored") or ds.BitsAllocated))


def _full_range(ds: "Dataset") -> OwnWindow:
    levels = 2 ** _bits(ds)
    ends = np.array([0, levels - 1]) - levels // 2 * bool(ds.get("PixelRepresentation"))
    return between(*_rescaled(ds, 0, ends))


def _own_window(ds: "Dataset") -> OwnWindow | None:
    """The first lookup table or window, by DICOM's PS3.3, C.11.2."""
    holder = _holder(ds, _frames(ds) // 2, "FrameVOILUTSequence")
    if tables := holder.get("VOILUTSequence"):
        _, first, bits = tables[0].LUTDescriptor
        entries = tables[0].LUTData
        if isinstance(entries, bytes):
            entries = np.frombuffer(
                entries, "<u2" if ds.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
            )
        return LookupWindow(first, np.ravel(entries) / (2**bits - 1))
    centres, widths = (_numbers(holder, key) for key in ("WindowCenter", "WindowWidth"))
    if not len(centres) or not len(widths) or widths[0] <= 0:
        return None
    centre, width, shape = centres[0], widths[0], holder.get("VOILUTFunction") or "LINEAR"
    if shape == "SIGMOID":
        return SigmoidWindow(centre, width)
    return between(centre - width / 2, centre + width / 2 - (shape == "LINEAR"))
