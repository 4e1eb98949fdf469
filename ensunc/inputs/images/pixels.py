"""Decoded pixels, and how they are cropped, resized and converted to RGB from 0 to 1."""

import hashlib
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from PIL import Image

from ensunc.errors import InputError
from ensunc.inputs.images.windows import Windows
from ensunc.storage import limits

_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class DecodedImage:
    """One image, or the slices of one volume."""

    # (frame, height, width, 1 or 3): uint8, float32 from 0 to 1, or values that need a window.
    frames: np.ndarray
    # Whether the values are measurements, such as Hounsfield units, and not yet brightness.
    needs_window: bool = False
    # Whether low values are to be shown as white.
    inverted: bool = False
    # For scans, a pixel's height divided by its width.
    aspect: float | None = None
    # For volumes, each slice's position in millimetres.
    positions: list[float] | None = None
    # For scans, the place of the frames in the patient before any crop or resizing; see `Grid`.
    affine: np.ndarray | None = None
    stored_affine: np.ndarray | None = None

    def crop_and_resize(self, crop: str | None, size: int | None) -> "DecodedImage":
        frames = [self._resize(crop_image(frame, crop), size) for frame in self.frames]
        if len({frame.shape for frame in frames}) > 1:
            raise InputError("The frames differ in size once cropped. Give `image_size`.")
        return replace(self, frames=np.stack(frames))

    def _resize(self, frame: np.ndarray, size: int | None) -> np.ndarray:
        """A photograph is stretched to a square. A scan keeps its proportions, and is padded."""
        if self.aspect is None:
            return frame if size is None else resize(frame, size, size)
        if size is None and not self.positions:
            return frame
        sides = np.array(frame.shape[:2]) * [max(self.aspect, 1), max(1 / self.aspect, 1)]
        if size:
            sides = sides * (size / sides.max())
        height, width = np.maximum(1, np.round(sides))
        frame = resize(frame, int(height), int(width))
        if not size:
            return frame
        # NaN passes through the window and any inversion, and is then made black.
        return _pad_to_square(frame, size, np.nan if self.needs_window else 0)

    def to_rgb(self, windows: Windows) -> np.ndarray:
        if self.needs_window:
            brightness = windows.apply(self.frames)
        elif self.frames.dtype == np.uint8:
            brightness = self.frames * np.float32(1 / 255)
        else:
            brightness = self.frames.clip(0, 1)
        if self.inverted:
            brightness = 1 - brightness
        if self.needs_window:
            brightness = np.nan_to_num(brightness)
        return np.broadcast_to(brightness, (*brightness.shape[:3], 3))

    def nearest_slices(self, spacing: float) -> np.ndarray:
        """The index of the frame nearest to each multiple of `spacing` millimetres."""
        if not self.positions:
            return np.arange(len(self.frames))
        positions = np.array(self.positions) - self.positions[0]
        grid = np.arange(round(positions[-1] / spacing) + 1) * spacing
        return np.searchsorted((positions[1:] + positions[:-1]) / 2, grid)


def require_within_limits(frames: int, height: int = 1, width: int = 1) -> None:
    """Check the sizes in a header, so that a huge file is refused before it is decoded."""
    if min(frames, height, width) < 1:
        raise InputError("its header gives it no pixels; export it again")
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


def is_in_unit_range(pixels: np.ndarray) -> bool:
    return bool(pixels.min() >= -0.01 and pixels.max() <= 1.01)


def as_unit_floats(pixels: np.ndarray) -> np.ndarray:
    if not is_in_unit_range(pixels):
        raise InputError(
            f"Pixels run from {pixels.min():.3g} to {pixels.max():.3g}. Give 8-bit or 16-bit "
            "integers, or floats from 0 to 1 without normalising them. For measured values, such "
            "as Hounsfield units, give `window`."
        )
    return pixels.astype(np.float32)


def as_frames(pixels: np.ndarray) -> np.ndarray:
    """Reshape an image or a stack, channels first or last, to (frame, height, width, channel)."""
    if pixels.ndim == 2:
        return pixels[None, ..., None]
    if pixels.ndim in (3, 4):
        if pixels.shape[-1] not in _CHANNEL_COUNTS and len(pixels) in _CHANNEL_COUNTS:
            pixels = np.moveaxis(pixels, 0, -1)
        if pixels.shape[-1] in _CHANNEL_COUNTS:
            return pixels[None] if pixels.ndim == 3 else pixels
        if pixels.ndim == 3:  # A stack of grey slices.
            return pixels[..., None]
    raise InputError(
        f"An input of shape {pixels.shape} is not an image. Give (height, width, 1 or 3) or a "
        "stack of those, or pass your own module as `Ensemble(network=...)`."
    )


def is_plain_image(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is one 2-D image, and not a stack of slices."""
    if len(shape) == 3:
        return shape[0] in _CHANNEL_COUNTS or shape[2] in _CHANNEL_COUNTS
    return len(shape) == 2


def decode_array(frames: np.ndarray, full_range: bool, has_window: bool) -> DecodedImage:
    """Floats outside 0 to 1 are refused without a window: they are usually normalised already."""
    frames = frames[..., :3]
    if frames.dtype == np.uint8:
        return DecodedImage(frames)
    is_integer = frames.dtype.kind in "iu"
    if full_range and is_integer and frames.itemsize == 2:
        shifted = frames.astype(np.float32) - np.iinfo(frames.dtype).min
        return DecodedImage((shifted / 65535).astype(np.float32))
    if not full_range and (is_integer or has_window):
        return DecodedImage(frames.astype(np.float32), needs_window=True)
    return DecodedImage(as_unit_floats(frames))


def crop_image(pixels: np.ndarray, crop: str | None) -> np.ndarray:
    return CROPS[crop](pixels) if crop else pixels


def _crop_fundus(pixels: np.ndarray) -> np.ndarray:
    """Cut out the square around the lit disc of a retinal photograph, padded with black."""
    brightness = reduce(np.maximum, np.moveaxis(pixels, -1, 0))
    lit = brightness > 0.1 * np.quantile(brightness[::4, ::4], 0.9)
    # A row counts once 5% of it is lit, so that a stamped date does not widen the box.
    rows = np.flatnonzero(lit.mean(axis=1) > 0.05)
    columns = np.flatnonzero(lit.mean(axis=0) > 0.05)
    if not len(rows) or not len(columns):
        return pixels
    disc = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return _pad_to_square(disc, max(disc.shape[:2]), 0)


def _crop_centre(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    return pixels[height // 4 : height - height // 4, width // 4 : width - width // 4]


CROPS = {"fundus": _crop_fundus, "centre": _crop_centre}


def _pad_to_square(pixels: np.ndarray, size: int, value: float) -> np.ndarray:
    gaps = [size - side for side in pixels.shape[:2]]
    margins = [(gap // 2, gap - gap // 2) for gap in gaps]
    return np.pad(pixels, [*margins, (0, 0)], constant_values=value)


def resize(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    # Pillow resizes 8-bit RGB in one go, and anything else only a channel at a time.
    is_rgb = pixels.dtype == np.uint8 and pixels.shape[2] == 3
    planes = [pixels] if is_rgb else list(np.moveaxis(pixels, 2, 0))
    images = (Image.fromarray(np.ascontiguousarray(plane)) for plane in planes)
    return np.dstack(
        [np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)) for image in images]
    )
