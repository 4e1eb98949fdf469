"""Decode a case's DICOM files as views and volumes.

Only pixels, windows and geometry are read, so nothing that identifies a patient is kept.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ensunc.errors import InputError, format_count, format_list
from ensunc.inputs.images import dicom_values
from ensunc.inputs.images.decode_options import FORMAT_2, DecodeOptions
from ensunc.inputs.images.dicom_objects import (
    find_other_objects,
    image_types,
    read_header,
    read_whole,
)
from ensunc.inputs.images.dicom_values import functional_group, read_floats
from ensunc.inputs.images.pixels import DecodedImage, require_within_limits
from ensunc.inputs.images.scans import LPS_TO_RAS, Scan, import_optional, orient
from ensunc.inputs.images.windows import robust_range

if TYPE_CHECKING:
    from pydicom import Dataset

SUFFIXES = (".dcm", ".dicom", ".ima")
_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_UNKNOWN_TO_FORMAT_2 = ("ImageType", "PresentationLUTShape", "PixelPaddingValue")
# Slices that are closer than this many millimetres are at the same position.
_MIN_SPACING = 1e-3


class _StackKey(NamedTuple):
    """What the slices of one volume have in common."""

    folder: PurePosixPath
    series: str | None
    # The orientation and size of a slice. Any other file has its name here, and so stands alone.
    plane: Hashable


class DicomCase(NamedTuple):
    scans: list[Scan]
    # The kind of each file that is not a source image, whether or not it is among the scans.
    other_objects: list[str]


def are_same_study(*files: bytes | np.ndarray) -> bool:
    import_optional("pydicom")
    try:
        return len({read_header(bytes(data)).get("StudyInstanceUID") for data in files}) == 1
    except Exception:  # Checking the images will name the damaged file.
        return False


def read_dicom(
    files: Mapping[str, bytes], options: DecodeOptions, has_other_images: bool
) -> DicomCase:
    """Decode files, given by name. A series of slices is one volume, and any other file a view."""
    headers = {name: read_header(data) for name, data in files.items()}
    others = find_other_objects(headers, has_other_images)
    takes_all = options.dicom in ("all", FORMAT_2)
    chosen = {
        name: header
        for name, header in headers.items()
        if "Rows" in header and (takes_all or name not in others)
    }
    kinds = [kind for name, kind in others.items() if name in chosen or not takes_all]
    if not chosen:
        if has_other_images:
            return DicomCase([], kinds)
        raise _no_image_error(others, any("Rows" in header for header in headers.values()))
    largest = max(chosen.values(), key=lambda ds: ds.Rows * ds.Columns)
    require_within_limits(sum(map(_count_frames, chosen.values())), largest.Rows, largest.Columns)

    stacks: dict[_StackKey, list[Dataset]] = defaultdict(list)
    for name in chosen:
        ds = read_whole(files[name])
        if options.dicom == FORMAT_2:
            for tag in _UNKNOWN_TO_FORMAT_2:
                ds.pop(tag, None)
        if "MOSAIC" in image_types(ds):
            raise InputError(
                "it is a Siemens mosaic, with its slices tiled in one picture; convert it to NIfTI "
                "with dcm2niix"
            )
        if any(tag in ds for tag in _PIXEL_TAGS):
            stacks[_stack_key(name, ds)].append(ds)
        elif name not in others:
            raise InputError(f"{name} is cut short, or is not DICOM")
    for folder in {key.folder for key in stacks}:
        _require_one_series([stack for key, stack in stacks.items() if key.folder == folder])
    views = list(stacks.values())
    if len({(key.folder, key.series) for key in stacks}) == 1:
        # The slices of a series without positions are put in the order of their numbers.
        views.sort(key=lambda stack: int(stack[0].get("InstanceNumber") or 0))
    return DicomCase([_decode_stack(stack, options) for stack in views], kinds)


def _no_image_error(others: Mapping[str, str], has_pixels: bool) -> InputError:
    kinds = format_list(dict.fromkeys(others.values()))
    advice = "; if that is what was graded, give `dicom='all'`" if has_pixels else ""
    return InputError(
        f"it holds no source image, but only this: {kinds}; if it is only a part of a case, give a "
        f"higher `case_level`{advice}"
    )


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


def _direction_cosines(ds: "Dataset") -> np.ndarray:
    """The directions along a row and down a column, or an empty array if they are not given."""
    group = functional_group(ds, 0, "PlaneOrientationSequence")
    cosines = read_floats(group, "ImageOrientationPatient")
    return cosines.reshape(-1, 3) if len(cosines) == 6 else np.empty((0, 3))


def _corner(ds: "Dataset", frame: int) -> np.ndarray:
    return read_floats(functional_group(ds, frame, "PlanePositionSequence"), "ImagePositionPatient")


def _slice_position(ds: "Dataset", frame: int) -> float | None:
    """A frame's position along the normal of its plane, in millimetres."""
    corner = _corner(ds, frame)
    cosines = _direction_cosines(ds)
    return float(corner @ np.cross(*cosines)) if len(corner) == 3 and len(cosines) else None


def _pixel_spacing(ds: "Dataset") -> np.ndarray:
    """The distance between rows, and that between columns."""
    for tag in ("PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"):
        spacing = read_floats(functional_group(ds, 0, "PixelMeasuresSequence"), tag)
        if len(spacing) == 2 and (spacing > 0).all():
            return spacing
    return np.ones(2)


def _affine(ds: "Dataset", corner: np.ndarray, steps: list[float]) -> np.ndarray:
    """`steps` are the distances between slices, between rows and between columns."""
    along_row, down_column = _direction_cosines(ds)
    affine = np.eye(4)
    affine[:3, :3] = np.array([np.cross(along_row, down_column), down_column, along_row]).T * steps
    affine[:3, 3] = corner
    return LPS_TO_RAS @ affine


def _decode_stack(stack: list["Dataset"], options: DecodeOptions) -> Scan:
    stack = sorted(stack, key=lambda ds: _slice_position(ds, 0) or 0)
    middle = stack[len(stack) // 2]
    spacing = _pixel_spacing(stack[0])
    inverted = dicom_values.is_inverted(middle)
    frames, value_range = _decode_without_padding(stack, inverted)
    image = DecodedImage(
        frames,
        needs_window=frames.dtype != np.uint8,
        inverted=inverted,
        aspect=round(float(spacing[0] / spacing[1]), 4),
    )
    places = [(ds, frame) for ds in stack for frame in range(_count_frames(ds))]
    positions = np.array([_slice_position(*place) for place in places], float)
    order = np.argsort(positions, kind="stable")
    steps = np.diff(positions[order])
    if len(stack) > 1 and steps.min() < _MIN_SPACING:
        raise InputError(
            "its series has several slices in one place, as of echoes, phases or copies; give "
            "each set a subfolder, to make them the case's views"
        )
    has_repeats = len(steps) and steps.min() < _MIN_SPACING <= steps.max()
    if has_repeats and options.dicom != FORMAT_2:
        raise InputError(
            "its frames visit each place several times, as of echoes or phases; convert it to "
            "NIfTI with dcm2niix, and save each volume that was graded as a 3-D file"
        )
    # Only a volume is reoriented. A cine loop or a single image stays as it is stored.
    if len(steps) and steps.min() >= _MIN_SPACING:
        affine = _affine(middle, _corner(*places[order[0]]), [np.median(steps), *spacing])
        image = replace(image, frames=frames[order], positions=positions[order].tolist())
        image = orient(image, affine, slice_axis=0 if options.plane == "acquired" else None)
    elif not len(steps) and not np.isnan(positions[0]):
        image = replace(image, affine=_affine(middle, _corner(middle, 0), [1.0, *spacing]))
    full_range = dicom_values.full_range(middle)
    display_window = dicom_values.display_window(middle, _count_frames(middle) // 2)
    if display_window is None and dicom_values.bits_stored(middle) <= 8:
        display_window = full_range
    return Scan(image, display_window, full_range, value_range)


def _decode_without_padding(
    stack: list["Dataset"], inverted: bool
) -> tuple[np.ndarray, tuple[float, float] | None]:
    """Darken any padding, and return the range of the other values if there was some."""
    frames = np.concatenate([_decode_frames(ds) for ds in stack])
    masks = [dicom_values.find_padding(ds, ds.pixel_array) for ds in stack]
    if frames.shape[-1] > 1 or any(mask is None for mask in masks):
        return frames, None
    is_padding = np.concatenate([np.ravel(mask) for mask in masks if mask is not None])
    is_padding = is_padding.reshape(frames.shape)
    if is_padding.all() or not is_padding.any():
        return frames, None
    values = frames[~is_padding]
    darker, darkest = (np.maximum, values.max()) if inverted else (np.minimum, values.min())
    frames[is_padding] = darker(frames[is_padding], darkest)
    return frames, robust_range(values)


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
    return np.stack([dicom_values.rescale(ds, index, x) for index, x in enumerate(frames)])
