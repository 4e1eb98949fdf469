"""Decode a case's DICOM files as views and volumes.

Only pixels, windows and geometry are read, so nothing that identifies a patient is kept.
"""

import io
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ensunc.errors import InputError, format_count, format_list
from ensunc.inputs.images.pixels import DecodedImage, require_within_limits
from ensunc.inputs.images.scans import (
    HeaderWindow,
    LinearWindow,
    LookupWindow,
    Scan,
    SigmoidWindow,
    import_optional,
    orient_axially,
)

if TYPE_CHECKING:
    from pydicom import Dataset

SUFFIXES = (".dcm", ".dicom", ".ima")
_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# From DICOM's axes (left, back and head) to NIfTI's (right, front and head).
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])
# Slices that are closer than this many millimetres are at the same position.
_MIN_SPACING = 1e-3


class _StackKey(NamedTuple):
    """What the slices of one volume have in common."""

    folder: PurePosixPath
    series: str | None
    # The orientation and size of a slice. Any other file has its name here, and so stands alone.
    plane: Hashable


def is_dicom(data: bytes) -> bool:
    return data[128:132] == b"DICM"


def are_same_study(*files: bytes | np.ndarray) -> bool:
    pydicom = import_optional("pydicom")
    tag = "StudyInstanceUID"
    try:
        headers = [
            pydicom.dcmread(io.BytesIO(bytes(data)), force=True, specific_tags=[tag])
            for data in files
        ]
    except Exception:  # Checking the images will name the damaged file.
        return False
    return len({header.get(tag) for header in headers}) == 1


def read_dicom(files: Mapping[str, bytes]) -> list[Scan]:
    """Decode files, given by name. A series of slices is one volume, and any other file a view."""
    stacks: dict[_StackKey, list[Dataset]] = defaultdict(list)
    for name, data in files.items():
        ds = _parse(data)
        if any(tag in ds for tag in _PIXEL_TAGS):
            stacks[_stack_key(name, ds)].append(ds)
        # Reports and directories lie beside images and are skipped, but an image needs pixels.
        elif "SOPClassUID" not in ds or "Image Storage" in ds.SOPClassUID.name:
            raise InputError(f"{name} is cut short, or is not DICOM")
    if not stacks:
        raise InputError("it is DICOM without an image")
    datasets = [ds for stack in stacks.values() for ds in stack]
    largest = max(datasets, key=lambda ds: ds.Rows * ds.Columns)
    require_within_limits(sum(map(_count_frames, datasets)), largest.Rows, largest.Columns)
    for folder in {key.folder for key in stacks}:
        _require_one_series([stack for key, stack in stacks.items() if key.folder == folder])
    views = list(stacks.values())
    if len({(key.folder, key.series) for key in stacks}) == 1:
        # The slices of a series without positions are put in the order of their numbers.
        views.sort(key=lambda stack: int(stack[0].get("InstanceNumber") or 0))
    return [_decode_stack(stack) for stack in views]


def _parse(data: bytes) -> "Dataset":
    pydicom = import_optional("pydicom")
    ds = pydicom.dcmread(io.BytesIO(data), force=True)
    if "TransferSyntaxUID" not in ds.file_meta:  # Old files have no preamble.
        ds.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return ds


def _stack_key(name: str, ds: "Dataset") -> _StackKey:
    is_slice = _count_frames(ds) == 1 and _slice_position(ds, 0) is not None
    plane = (*_direction_cosines(ds).round(2).ravel(), ds.Rows, ds.Columns) if is_slice else name
    return _StackKey(PurePosixPath(name).parent, ds.get("SeriesInstanceUID"), plane)


def _require_one_series(stacks: list[list["Dataset"]]) -> None:
    if len(stacks) > 1 and max(map(len, stacks)) > 1:
        names = (
            f"series {stack[0].get('SeriesNumber', '?')} ({format_count(len(stack), 'file')})"
            for stack in stacks
        )
        raise InputError(
            f"one folder mixes {format_list(names)}; keep the series that was graded, or give "
            "each a subfolder, to make them the case's views"
        )


def _count_frames(ds: "Dataset") -> int:
    return int(ds.get("NumberOfFrames") or 1)


def _functional_group(ds: "Dataset", frame: int, sequence: str) -> "Dataset":
    """Find a frame's tags: in `sequence` for an enhanced multi-frame file, or else at the top."""
    per_frame = ds.get("PerFrameFunctionalGroupsSequence") or []
    shared = ds.get("SharedFunctionalGroupsSequence") or []
    for group in (*per_frame[frame : frame + 1], *shared):
        if group.get(sequence):
            return group.get(sequence)[0]
    return ds


def _read_floats(ds: "Dataset", tag: str) -> np.ndarray:
    value = ds.get(tag)
    return np.array([] if value is None or value == "" else value, dtype=float).ravel()


def _direction_cosines(ds: "Dataset") -> np.ndarray:
    """The directions along a row and down a column, or an empty array if they are not given."""
    group = _functional_group(ds, 0, "PlaneOrientationSequence")
    cosines = _read_floats(group, "ImageOrientationPatient")
    return cosines.reshape(-1, 3) if len(cosines) == 6 else np.empty((0, 3))


def _slice_position(ds: "Dataset", frame: int) -> float | None:
    """A frame's position along the normal of its plane, in millimetres."""
    group = _functional_group(ds, frame, "PlanePositionSequence")
    corner = _read_floats(group, "ImagePositionPatient")
    cosines = _direction_cosines(ds)
    return float(corner @ np.cross(*cosines)) if len(corner) == 3 and len(cosines) else None


def _pixel_spacing(ds: "Dataset") -> np.ndarray:
    """The distance between rows, and that between columns."""
    for tag in ("PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"):
        spacing = _read_floats(_functional_group(ds, 0, "PixelMeasuresSequence"), tag)
        if len(spacing) == 2 and (spacing > 0).all():
            return spacing
    return np.ones(2)


def _decode_stack(stack: list["Dataset"]) -> Scan:
    stack = sorted(stack, key=lambda ds: _slice_position(ds, 0) or 0)
    middle = stack[len(stack) // 2]
    row_spacing, column_spacing = _pixel_spacing(stack[0])
    frames = np.concatenate([_decode_frames(ds) for ds in stack])
    image = DecodedImage(
        frames,
        needs_window=frames.dtype != np.uint8,
        inverted=middle.get("PhotometricInterpretation") == "MONOCHROME1",
        aspect=round(float(row_spacing / column_spacing), 4),
    )
    positions = np.array(
        [_slice_position(ds, frame) for ds in stack for frame in range(_count_frames(ds))], float
    )
    order = np.argsort(positions, kind="stable")
    steps = np.diff(positions[order])
    if len(stack) > 1 and steps.min() < _MIN_SPACING:
        raise InputError(
            "its series has several slices in one place, as of echoes, phases or copies; give "
            "each set a subfolder, to make them the case's views"
        )
    # Only a volume is reoriented. A cine loop or a single image stays as it is stored.
    if len(steps) and steps.min() >= _MIN_SPACING:
        along_row, down_column = _direction_cosines(middle)
        normal = np.cross(along_row, down_column)
        axes = [normal * np.median(steps), down_column * row_spacing, along_row * column_spacing]
        image = replace(image, frames=frames[order], positions=positions[order].tolist())
        image = orient_axially(image, _LPS_TO_RAS @ np.array(axes).T)
    full_range = _full_range(middle)
    display_window = _display_window(middle)
    if display_window is None and _bits_stored(middle) <= 8:
        display_window = full_range
    return Scan(image, display_window, full_range)


def _decode_frames(ds: "Dataset") -> np.ndarray:
    """Return (frame, height, width, channel): 8-bit RGB, or else rescaled values in float32."""
    pixel_tools = import_optional("pydicom.pixels")
    try:
        stored = ds.pixel_array
    except RuntimeError as error:
        raise InputError(
            f"its {ds.file_meta.TransferSyntaxUID.name} could not be decoded "
            f"({' '.join(str(error).split())[:150]}); the extra [medical] has the decoders"
        ) from error
    frames = stored.reshape(_count_frames(ds), ds.Rows, ds.Columns, -1)
    if ds.get("PhotometricInterpretation") == "PALETTE COLOR":
        colours = pixel_tools.apply_color_lut(frames[..., 0], ds)[..., :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    if frames.shape[-1] > 1:
        return frames if frames.dtype == np.uint8 else frames.astype(np.float32)
    return np.stack([_rescale(ds, index, frame) for index, frame in enumerate(frames)])


def _rescale(ds: "Dataset", frame: int, stored: np.ndarray) -> np.ndarray:
    """Convert stored values to the modality's units, such as Hounsfield units."""
    group = _functional_group(ds, frame, "PixelValueTransformationSequence")
    if group.get("ModalityLUTSequence"):
        values = import_optional("pydicom.pixels").apply_modality_lut(stored, group)
    else:
        slope = float(group.get("RescaleSlope") or 1)
        values = stored * slope + float(group.get("RescaleIntercept") or 0)
    return values.astype(np.float32)


def _bits_stored(ds: "Dataset") -> int:
    return min(32, int(ds.get("BitsStored") or ds.BitsAllocated))


def _full_range(ds: "Dataset") -> LinearWindow:
    levels = 2 ** _bits_stored(ds)
    lowest = -(levels // 2) if ds.get("PixelRepresentation") else 0  # 1 means signed.
    return LinearWindow.between(*_rescale(ds, 0, np.array([lowest, lowest + levels - 1])))


def _display_window(ds: "Dataset") -> HeaderWindow | None:
    """The file's first VOI lookup table or window, as defined in DICOM PS3.3, C.11.2."""
    group = _functional_group(ds, _count_frames(ds) // 2, "FrameVOILUTSequence")
    if tables := group.get("VOILUTSequence"):
        _, first_value, bits = tables[0].LUTDescriptor
        entries = tables[0].LUTData
        if isinstance(entries, bytes):
            dtype = "<u2" if ds.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
            entries = np.frombuffer(entries, dtype)
        return LookupWindow(first_value, np.ravel(entries) / (2**bits - 1))
    centres = _read_floats(group, "WindowCenter")
    widths = _read_floats(group, "WindowWidth")
    if not len(centres) or not len(widths) or widths[0] <= 0:
        return None
    centre, width = centres[0], widths[0]
    function = group.get("VOILUTFunction") or "LINEAR"
    if function == "SIGMOID":
        return SigmoidWindow(centre, width)
    high = centre + width / 2
    if function == "LINEAR":  # Unlike LINEAR_EXACT, it reaches white one value earlier.
        high -= 1
    return LinearWindow.between(centre - width / 2, high)
