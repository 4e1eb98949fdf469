"""What DICOM and NIfTI files share: optional libraries, windows in headers, and orientation."""

from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from ensunc.errors import InputError
from ensunc.inputs.images.pixels import DecodedImage

# DICOM's axes point to the patient's left, back and head, and NIfTI's to the right, front and head.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


class MissingExtra(InputError):
    """An optional library is not installed. This is reported once, and not for each file."""


def import_optional(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingExtra(
            f"DICOM and NIfTI need {name.partition('.')[0]}. Install ensunc with the extra "
            "[medical]."
        ) from error


class LinearWindow(NamedTuple):
    low: float
    high: float

    @classmethod
    def between(cls, first: float, second: float) -> "LinearWindow":
        return cls(*sorted((first, second)))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - np.float32(self.low)) / np.float32(max(self.high - self.low, 1e-6))


class HeaderWindow(Protocol):
    """A window from a file's header, which maps measured values to brightness from 0 to 1.

    The names of its fields go into stored digests, so they must not change.
    """

    def apply(self, values: np.ndarray) -> np.ndarray: ...

    def _asdict(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Scan:
    """A decoded image with the windows that its header defines."""

    image: DecodedImage
    # The window that the file recommends for display.
    display_window: HeaderWindow | None = None
    # The whole range of the file's data type.
    full_range: HeaderWindow | None = None
    # For a file with padding, the range of its other values.
    value_range: tuple[float, float] | None = None

    def apply_window(self, window: HeaderWindow) -> DecodedImage:
        brightness = window.apply(self.image.frames).clip(0, 1).astype(np.float32)
        if self.image.inverted:
            brightness = 1 - brightness
        return replace(self.image, frames=brightness, needs_window=False, inverted=False)


def orient(image: DecodedImage, affine: np.ndarray, slice_axis: int | None) -> DecodedImage:
    """Turn a volume to the radiological convention, by flipping and swapping its axes.

    Slices then run from the feet up, with the patient's front at the top and their right at the
    left. `affine` maps the indices of the frames to millimetres toward the
    patient's right, front and head (RAS). An oblique volume gets the nearest such orientation.

    With a `slice_axis`, slices stay across that axis. Coronal and sagittal ones have the head at
    the top.
    """
    axes = affine[:3, :3]
    spacing = np.linalg.norm(axes, axis=0)
    if not (np.isfinite(axes).all() and spacing.all() and np.linalg.det(axes / spacing)):
        raise InputError("its orientation or its spacing is not valid")
    directions, signs = import_optional("nibabel").io_orientation(affine).T
    # The axes that become slices (toward the head), rows (the back) and columns (the left).
    order = [int(np.flatnonzero(directions == direction)[0]) for direction in (2, 1, 0)]
    flipped = tuple(
        axis for axis, sign in zip(order, (1, -1, -1), strict=True) if signs[axis] != sign
    )
    shape, reversed_axes = image.frames.shape, set(flipped)
    if shape[order[0]] > 1 and 1 in shape[:3]:  # A single slice stays one frame.
        reversed_axes ^= {order[0]}
        order.sort(key=lambda axis: shape[axis] > 1)
    elif slice_axis not in (None, order[0]) and shape[order[0]] > 1:
        reversed_axes ^= {order[0]}
        order.sort(key=lambda axis: axis != slice_axis)
    frames, moved = np.flip(image.frames, tuple(reversed_axes)), affine.copy()
    for axis in reversed_axes:
        moved[:, 3] += moved[:, axis] * (shape[axis] - 1)
        moved[:, axis] *= -1
    slice_axis, row_axis, column_axis = order

    positions = np.arange(frames.shape[slice_axis]) * spacing[slice_axis]
    if image.positions and slice_axis == 0:
        positions = np.sort(np.array(image.positions) * (-1 if 0 in flipped else 1))
    aspect = round(float(spacing[row_axis] / spacing[column_axis]), 4)
    if not 1 / 100 <= aspect <= 100:
        raise InputError(f"its pixels are {aspect:g} times as high as wide; correct its spacing")
    return replace(
        image,
        frames=np.ascontiguousarray(frames.transpose(*order, 3)),
        aspect=aspect,
        affine=moved[:, [*order, 3]],
        positions=(positions - positions[0]).tolist(),
    )
