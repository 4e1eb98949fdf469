"""Decode PNG, JPEG, TIFF and BMP files, turned upright by their EXIF orientation."""

import hashlib
import io
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ensunc.errors import InputError
from ensunc.inputs.images.pixels import (
    DecodedImage,
    as_unit_floats,
    crop_image,
    is_in_unit_range,
    require_within_limits,
    resize,
)

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
# Values of the TIFF tags PhotometricInterpretation, SampleFormat and NewSubfileType.
_WHITE_IS_ZERO = 0
_SIGNED = 2
_THUMBNAIL = 1
# Pillow's raw modes for 16-bit colour, which end in their byte order.
_16_BIT_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
# Up to this many pixels on its shorter side, a JPEG is always decoded at full size.
_SMALL_JPEG = 512
# A JPEG is decoded this much larger than its final size, so that resizing still smooths it.
_OVERSAMPLING = 1.5
_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
# Warning filters are global to the process, so only one thread may change them at a time.
_FILTER_LOCK = threading.Lock()


def open_bitmap(data: bytes) -> Image.Image:
    """Read only the header, and check the size against the package's limits and not Pillow's."""
    with _FILTER_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    require_within_limits(1, image.height, image.width)
    return image


def decode(data: bytes, full_range: bool) -> tuple[DecodedImage, bool]:
    """Decode a file, and say whether a varying alpha channel was dropped. Pages become frames."""
    image = open_bitmap(data)
    pages = []
    dropped_alpha = False
    for _ in each_page(image, "save those that were graded as files"):
        pages.append(_decode_full_range(image) if full_range else _decode_page(image, data))
        if image.mode == "RGBA":
            dropped_alpha |= len(set(image.getchannel("A").getextrema())) > 1
    return _join_pages(pages, image.mode), dropped_alpha


def each_page(image: Image.Image, advice_on_sizes: str) -> Iterator[Image.Image]:
    """Move the image to each of its pages in turn, except for thumbnails."""
    first_size = image.size
    for index in range(_count_pages(image)):
        image.seek(index)
        if index > 0:
            if _tiff_tags(image).get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL:
                continue
            if image.size != first_size:
                raise InputError(f"its pages differ in size; {advice_on_sizes}")
        yield image


def _join_pages(pages: list[DecodedImage], mode: str) -> DecodedImage:
    if len(pages) == 1:
        return pages[0]
    frames = [page.frames for page in pages]
    if len({(page.needs_window, page.frames.dtype, page.frames.shape) for page in pages}) == 1:
        return replace(pages[0], frames=np.concatenate(frames))
    if mode != "F" or any(frame.shape[-1] != 1 for frame in frames):
        raise InputError("its pages differ in their kind of pixels; save them as files")
    # Some pages of floats happen to lie between 0 and 1, but all are measurements.
    return DecodedImage(np.concatenate(frames, dtype=np.float32), needs_window=True)


def _tiff_tags(image: Image.Image) -> dict:
    return getattr(image, "tag_v2", {})


def _count_pages(image: Image.Image) -> int:
    if image.format != "TIFF":
        return 1
    for pages in count(1):  # One at a time, because a file may claim to have millions.
        require_within_limits(pages, image.height, image.width)
        try:
            image.seek(pages)
        except EOFError:
            break
    return pages


def _turn_upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _decode_rgb(image: Image.Image) -> np.ndarray:
    image = _turn_upright(image)
    if image.mode != "RGB":
        image = image.convert("RGBA" if image.mode == "P" else "RGB")
    return np.asarray(image)[None, ..., :3]


def _decode_grey(image: Image.Image) -> np.ndarray:
    return np.asarray(_turn_upright(image)).astype(np.float32)[None, ..., None]


def _decode_full_range(image: Image.Image) -> DecodedImage:
    if image.mode.startswith("I"):
        offset = 32768 if _SIGNED in _tiff_tags(image).get(ExifTags.Base.SampleFormat, ()) else 0
        return DecodedImage(as_unit_floats((_decode_grey(image) + offset) / 65535))
    if image.mode == "F":
        return DecodedImage(as_unit_floats(_decode_grey(image)))
    return DecodedImage(_decode_rgb(image))


def _decode_page(image: Image.Image, data: bytes) -> DecodedImage:
    if image.mode.startswith(("I", "F")):
        inverted = _tiff_tags(image).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
        values = _decode_grey(image)
        needs_window = image.mode != "F" or not is_in_unit_range(values)
        return DecodedImage(values, needs_window, inverted)
    low_bytes = _open_low_bytes(image, data)
    if low_bytes is None:
        return DecodedImage(_decode_rgb(image))
    values = _decode_rgb(image) * np.float32(256) + _decode_rgb(low_bytes)
    return DecodedImage(values, needs_window=True)


def _open_low_bytes(image: Image.Image, data: bytes) -> Image.Image | None:
    """Open the low bytes of a 16-bit colour image, or return None for any other image.

    Pillow keeps only the high bytes of such an image. Told that the file has the opposite byte
    order, it keeps the low ones.
    """
    tiles = list(getattr(image, "tile", ()))
    if not tiles or not tiles[0].args:
        return None
    raw_mode = tiles[0].args if isinstance(tiles[0].args, str) else str(tiles[0].args[0])
    match = _16_BIT_COLOUR.fullmatch(raw_mode)
    if not match:
        return None
    layout, byte_order = match.groups()
    is_big_endian = byte_order == "B" or (byte_order == "N" and sys.byteorder == "big")
    swapped = layout + ("L" if is_big_endian else "B")
    reopened = open_bitmap(data)
    reopened.seek(image.tell())
    reopened.tile = [  # type: ignore[attr-defined]
        tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
        for tile in tiles
    ]
    return reopened


def _open_large_jpeg(data: bytes) -> Image.Image | None:
    if not data.startswith(_JPEG_START):
        return None
    image = open_bitmap(data)
    return image if min(image.size) > _SMALL_JPEG else None


def hash_large_jpeg(data: bytes) -> str | None:
    """Hash a large JPEG without decoding it, ignoring metadata. Return None for any other file."""
    image = _open_large_jpeg(data)
    if image is None:
        return None
    start = image.fp.tell()  # type: ignore[attr-defined]
    end = data.find(_JPEG_END, start)
    if end < 0:  # The file is probably truncated, in which case decoding raises an error.
        image.load()
        end = len(data)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    header = (image.size, orientation, getattr(image, "quantization", None))
    state = hashlib.sha1(memoryview(data)[start:end], usedforsecurity=False)
    state.update(repr(header).encode())
    return state.hexdigest()


def decode_large_jpeg(data: bytes, crop: str | None, size: int) -> DecodedImage | None:
    """Crop and resize a large JPEG, decoding it at 1/2, 1/4 or 1/8 of its size to save time.

    Return None for any other file, and where the reduced image would have too little detail.
    """
    image = _open_large_jpeg(data)
    if image is None:
        return None
    side = round(size * _OVERSAMPLING) * (2 if crop == "centre" else 1)
    full_size = image.size
    image.draft(None, (side, side))
    was_reduced = image.size != full_size
    pixels = crop_image(_decode_rgb(image)[0], crop)
    if was_reduced and min(pixels.shape[:2]) < size:  # A small disc in a large photograph.
        return None
    return DecodedImage(resize(pixels, size, size)[None])
