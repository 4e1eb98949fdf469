"""One image as upright RGB between 0 and 1."""

import io
import warnings
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from ensunc import limits
from ensunc.errors import InputError

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_SIGNED = 2


def decode(data: bytes | IO[bytes]) -> np.ndarray:
    """An image file as (height, width, 1 or 3), in uint8 or, if deeper, float32."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image: Image.Image = Image.open(
            io.BytesIO(data) if isinstance(data, bytes) else data, formats=_FORMATS
        )
    if image.width * image.height > limits.PIXELS:
        raise InputError(
            f"{image.width} x {image.height} is past {limits.PIXELS:,} pixels; tile it"
        )
    if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
        raise InputError("a TIFF of several pages; save the graded page alone")
    signed = _SIGNED in getattr(image, "tag_v2", {}).get(339, ())
    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith("I"):
        deep = np.asarray(image).astype(np.float32) + (32768 if signed else 0)
        return _in_range(deep[..., None] / 65535)
    if image.mode == "F":
        return _in_range(np.asarray(image)[..., None])
    return np.asarray(image.convert("RGBA") if image.mode == "P" else image.convert("RGB"))[..., :3]


def _in_range(pixels: np.ndarray) -> np.ndarray:
    if not (pixels.min() >= -0.01 and pixels.max() <= 1.01):
        raise InputError(
            f"Pixels run from {pixels.min():.3g} to {pixels.max():.3g}. Give 8-bit or 16-bit "
            "integers or floats from 0 to 1, without normalising them."
        )
    return pixels.astype(np.float32)


def from_array(pixels: np.ndarray) -> np.ndarray:
    """The same from an array that is grey, or has its channels first or last."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4) and pixels.shape[0] in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise InputError(
            f"An input of shape {pixels.shape} is not an image. Give (height, width, 1 or 3), or "
            "pass your own module as network=."
        )
    pixels = pixels[..., :3]
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind in "iu" and pixels.itemsize == 2:
        return ((pixels.astype(np.float32) - np.iinfo(pixels.dtype).min) / 65535).astype(np.float32)
    return _in_range(pixels)


def crop_fundus(pixels: np.ndarray) -> np.ndarray:
    """The square around the lit disc of a retinal photograph, padded with black."""
    brightness = pixels.max(-1)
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
    """(height, width, 3) float32, stretched to a square of `size` if one is given."""
    if size is not None and pixels.shape[:2] != (size, size):
        whole = pixels.dtype == np.uint8 and pixels.shape[2] == 3
        planes = [pixels] if whole else list(np.moveaxis(pixels, 2, 0))
        images = (Image.fromarray(np.ascontiguousarray(plane)) for plane in planes)
        pixels = np.dstack(
            [np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)) for image in images]
        )
    scaled = pixels * np.float32(1 / 255) if pixels.dtype == np.uint8 else pixels.clip(0, 1)
    return np.broadcast_to(scaled, (*scaled.shape[:2], 3))
