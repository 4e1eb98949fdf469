"""`Picture`: the frames of one image or scan, cropped, resized and turned to RGB from 0 to 1."""

import hashlib
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from PIL import Image

from ensunc.errors import InputError
from ensunc.inputs.windows import Windows


@dataclass(frozen=True)
class Picture:
    """`frames` are (frame, height, width, 1 or 3): uint8, float32 from 0 to 1, or `measured`.

    Measured values still need a window, and where they are `inverted`, low is white.
    """

    frames: np.ndarray
    measured: bool = False
    inverted: bool = False

    def fitted(self, crop: str | None, size: int | None) -> "Picture":
        frames = [resized(CROPS[crop](frame) if crop else frame, size) for frame in self.frames]
        if len({frame.shape for frame in frames}) > 1:
            raise InputError("The frames differ in size once cropped. Give --image-size.")
        return replace(self, frames=np.stack(frames))

    def rgb(self, windows: Windows) -> np.ndarray:
        if self.measured:
            shown = windows.apply(self.frames)
        elif self.frames.dtype == np.uint8:
            shown = self.frames * np.float32(1 / 255)
        else:
            shown = self.frames.clip(0, 1)
        return np.broadcast_to(1 - shown if self.inverted else shown, (*shown.shape[:3], 3))


def hash_pixels(frames: np.ndarray) -> str:
    pixels = frames[0] if len(frames) == 1 else frames
    state = hashlib.sha1(np.ascontiguousarray(pixels).data, usedforsecurity=False)
    state.update(str(pixels.shape).encode())
    return state.hexdigest()


def in_range(pixels: np.ndarray) -> np.ndarray:
    if not is_in_range(pixels):
        raise InputError(
            f"Pixels run from {pixels.min():.3g} to {pixels.max():.3g}. Give 8-bit or 16-bit "
            "integers, or floats from 0 to 1 without normalising them. For measured values, such "
            "as Hounsfield units, give --window."
        )
    return pixels.astype(np.float32)


def is_in_range(pixels: np.ndarray) -> bool:
    return bool(pixels.min() >= -0.01 and pixels.max() <= 1.01)


def channels_last(pixels: np.ndarray) -> np.ndarray:
    """(height, width, channel) from an array that is grey, or has its channels first or last."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4) and pixels.shape[0] in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise InputError(
            f"An input of shape {pixels.shape} is not an image. Give (height, width, 1 or 3), or "
            "pass your own module as network=."
        )
    return pixels


def from_array(pixels: np.ndarray, full_range: bool, windowed: bool) -> Picture:
    """Floats outside 0 to 1 are usually normalised by mistake, unless they are to be `windowed`."""
    frames = pixels[None, ..., :3]
    if frames.dtype == np.uint8:
        return Picture(frames)
    whole = frames.dtype.kind in "iu"
    if whole and frames.itemsize == 2 and full_range:
        shifted = frames.astype(np.float32) - np.iinfo(frames.dtype).min
        return Picture((shifted / 65535).astype(np.float32))
    if not full_range and (whole or windowed):
        return Picture(frames.astype(np.float32), measured=True)
    return Picture(in_range(frames))


def crop_fundus(pixels: np.ndarray) -> np.ndarray:
    """The square around the lit disc of a retinal photograph, padded with black."""
    brightness = reduce(np.maximum, np.moveaxis(pixels, -1, 0))
    lit = brightness > 0.1 * np.quantile(brightness[::4, ::4], 0.9)
    # A row counts once 5% of it is lit, so that a stamped date does not widen the box.
    rows, columns = (np.flatnonzero(lit.mean(axis) > 0.05) for axis in (1, 0))
    if not len(rows) or not len(columns):
        return pixels
    disc = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    gaps = [max(disc.shape[:2]) - length for length in disc.shape[:2]]
    return np.pad(disc, [*((gap // 2, gap - gap // 2) for gap in gaps), (0, 0)])


def crop_centre(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    return pixels[height // 4 : height - height // 4, width // 4 : width - width // 4]


CROPS = {"fundus": crop_fundus, "centre": crop_centre}


def resized(pixels: np.ndarray, size: int | None) -> np.ndarray:
    """Stretched to a square of `size`, if one is given."""
    return pixels if size is None else stretched(pixels, size, size)


def stretched(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    whole = pixels.dtype == np.uint8 and pixels.shape[2] == 3
    planes = [pixels] if whole else list(np.moveaxis(pixels, 2, 0))
    images = (Image.fromarray(np.ascontiguousarray(plane)) for plane in planes)
    return np.dstack(
        [np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)) for image in images]
    )
