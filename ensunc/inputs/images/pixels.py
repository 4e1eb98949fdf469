"""`Picture`: the frames of one image or scan, cropped, resized and turned to RGB from 0 to 1."""

import hashlib
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from PIL import Image

from ensunc.errors import InputError
from ensunc.inputs.images.windows import Windows
from ensunc.storage import limits


@dataclass(frozen=True)
class Picture:
    """`frames` are (frame, height, width, 1 or 3): uint8, float32 from 0 to 1, or `measured`.

    Measured values still need a window, and where they are `inverted`, low is white. A scan has
    the `aspect` of its pixels, height over width, and perhaps its frames' `places` in millimetres.
    """

    frames: np.ndarray
    measured: bool = False
    inverted: bool = False
    aspect: float | None = None
    places: list[float] | None = None

    def fitted(self, crop: str | None, size: int | None) -> "Picture":
        frames = [self._fit(CROPS[crop](frame) if crop else frame, size) for frame in self.frames]
        if len({frame.shape for frame in frames}) > 1:
            raise InputError("The frames differ in size once cropped. Give --image-size.")
        return replace(self, frames=np.stack(frames))

    def _fit(self, frame: np.ndarray, size: int | None) -> np.ndarray:
        """A photograph is stretched to a square. A scan keeps its proportions, and is padded."""
        if self.aspect is None or (size is None and not self.places):
            return resized(frame, size)
        sides = np.array(frame.shape[:2]) * [max(self.aspect, 1), max(1 / self.aspect, 1)]
        height, width = np.maximum(1, np.round(sides * (size / sides.max() if size else 1)))
        frame = stretched(frame, int(height), int(width))
        gaps = [(size or side) - side for side in frame.shape[:2]]
        margins = [*((gap // 2, gap - gap // 2) for gap in gaps), (0, 0)]
        return np.pad(frame, margins, constant_values=np.nan if self.measured else 0)

    def rgb(self, windows: Windows) -> np.ndarray:
        if self.measured:
            shown = windows.apply(self.frames)
        elif self.frames.dtype == np.uint8:
            shown = self.frames * np.float32(1 / 255)
        else:
            shown = self.frames.clip(0, 1)
        if self.inverted:
            shown = 1 - shown
        if self.measured:
            shown = np.nan_to_num(shown)
        return np.broadcast_to(shown, (*shown.shape[:3], 3))

    def at_step(self, step: float | None) -> np.ndarray:
        """The frame nearest to every multiple of `step` millimetres."""
        if step is None or not self.places:
            return np.arange(len(self.frames))
        places = np.array(self.places) - self.places[0]
        grid = np.arange(round(places[-1] / step) + 1) * step
        return np.searchsorted((places[1:] + places[:-1]) / 2, grid)


def require_within_limits(frames: int, height: int, width: int) -> None:
    """Asked of a header, before anything is decoded."""
    if height * width > limits.PIXELS:
        raise InputError(f"{width} x {height} is past {limits.PIXELS:,} pixels; tile it")
    if frames > limits.FRAMES or frames * height * width > limits.VOXELS:
        raise InputError(
            f"{frames:,} frames of {width} x {height} are past {limits.FRAMES:,} frames or "
            f"{limits.VOXELS:,} voxels a case; crop or thin them"
        )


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


def as_frames(pixels: np.ndarray) -> np.ndarray:
    """(frame, height, width, channel) from an image or a stack, wherever its channels are."""
    channels = (1, 3, 4)
    if pixels.ndim == 2:
        return pixels[None, ..., None]
    if pixels.ndim in (3, 4) and pixels.shape[-1] not in channels and len(pixels) in channels:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim == 3:
        return pixels[None] if pixels.shape[-1] in channels else pixels[..., None]
    if pixels.ndim != 4 or pixels.shape[-1] not in channels:
        raise InputError(
            f"An input of shape {pixels.shape} is not an image. Give (height, width, 1 or 3) or a "
            "stack of those, or pass your own module as network=."
        )
    return pixels


def is_plain_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))


def from_array(stack: np.ndarray, full_range: bool, windowed: bool) -> Picture:
    """Floats outside 0 to 1 are usually normalised by mistake, unless they are to be `windowed`."""
    frames = stack[..., :3]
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
