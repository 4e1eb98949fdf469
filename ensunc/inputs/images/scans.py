"""What DICOM and NIfTI share: their libraries, their own windows and one orientation."""

from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ensunc.errors import InputError
from ensunc.inputs.images.pixels import Picture


class LinearWindow(NamedTuple):
    low: float
    high: float

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - np.float32(self.low)) / np.float32(max(self.high - self.low, 1e-6))


class SigmoidWindow(NamedTuple):
    centre: float
    width: float

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(2 * (values - self.centre) / self.width)) / 2


class LookupWindow(NamedTuple):
    first_value: int
    table: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.first_value + np.arange(len(self.table)), self.table)


# A window from a file's header. It maps measured values to brightness from 0 to 1.
OwnWindow = LinearWindow | SigmoidWindow | LookupWindow


class MissingExtra(InputError):
    """It concerns every scan, so it is said once."""


def library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingExtra(
            f"DICOM and NIfTI need {name.partition('.')[0]}. Install ensunc with the extra "
            "[medical]."
        ) from error


@dataclass(frozen=True)
class Scan:
    """A picture with the windows that its file has: its `own`, and the `full` range of its type."""

    picture: Picture
    own: OwnWindow | None = None
    full: OwnWindow | None = None

    def through(self, window: OwnWindow | None) -> Picture:
        picture = self.picture
        if window is None or not picture.measured:
            return picture
        shown = window.apply(picture.frames).clip(0, 1).astype(np.float32)
        frames = 1 - shown if picture.inverted else shown
        return replace(picture, frames=frames, measured=False, inverted=False)


def between(low: float, high: float) -> OwnWindow:
    return LinearWindow(*sorted((low, high)))


def axial(picture: Picture, axes: np.ndarray) -> Picture:
    """As radiologists look: slices from the feet up, the front at the top, the right at the left.

    Column i of `axes` is one step along the frames' axis i, in millimetres toward the patient's
    right, front and head. Voxels are only flipped and swapped, to the nearest such orientation.
    """
    spacing = np.linalg.norm(axes, axis=0)
    if not (np.isfinite(axes).all() and spacing.all() and np.linalg.det(axes / spacing)):
        raise InputError("its orientation or its spacing is not valid")
    affine = np.eye(4)
    affine[:3, :3] = axes
    toward, signs = library("nibabel").io_orientation(affine).T
    order = [int(np.flatnonzero(toward == axis)[0]) for axis in (2, 1, 0)]
    flipped = tuple(
        axis for axis, sign in zip(order, (1, -1, -1), strict=True) if signs[axis] != sign
    )
    frames = np.flip(picture.frames, flipped)
    if frames.shape[order[0]] > 1 and 1 in frames.shape[:3]:  # One upright slice, head at the top.
        frames = np.flip(frames, order[0])
        order.sort(key=lambda axis: frames.shape[axis] > 1)
    places = np.arange(frames.shape[order[0]]) * spacing[order[0]]
    if picture.places and order[0] == 0:
        places = np.sort(np.array(picture.places) * (-1 if 0 in flipped else 1))
    aspect = round(float(spacing[order[1]] / spacing[order[2]]), 4)
    if not 1 / 100 <= aspect <= 100:
        raise InputError(f"its pixels are {aspect:g} times as high as wide; correct its spacing")
    turned = np.ascontiguousarray(frames.transpose(*order, 3))
    return replace(picture, frames=turned, aspect=aspect, places=(places - places[0]).tolist())
