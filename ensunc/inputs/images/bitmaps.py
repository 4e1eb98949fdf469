"""PNG, JPEG, TIFF and BMP files as upright pictures."""

import hashlib
import io
import re
import sys
import threading
import warnings
from dataclasses import replace
from itertools import count

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ensunc.errors import InputError
from ensunc.inputs.images.pixels import (
    CROPS,
    Picture,
    in_range,
    is_in_range,
    require_within_limits,
    resized,
)

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_PHOTOMETRIC, _WHITE_IS_ZERO, _SAMPLE_FORMAT, _SIGNED = 262, 0, 339, 2
_SUBFILE, _REDUCED = 254, 1
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
# Up to this many pixels on its shorter side, a JPEG is always decoded whole.
_SMALL_JPEG = 512
# A reduced JPEG stays this much larger than it is wanted, so that resizing still smooths it.
_HEADROOM = 1.5
_OPENING = threading.Lock()  # Filters of warnings are the whole process's.
_END_OF_JPEG = b"\xff\xd9"


def open_bitmap(data: bytes) -> Image.Image:
    """With only its header read."""
    with _OPENING, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    require_within_limits(1, image.height, image.width)
    return image


def decode(data: bytes, full_range: bool) -> tuple[Picture, bool]:
    """A TIFF's pages are frames. Also, whether a fourth channel that varies was left out."""
    image, pages = open_bitmap(data), []
    size, dropped = image.size, False
    for page in range(_count_pages(image)):
        image.seek(page)
        if page and getattr(image, "tag_v2", {}).get(_SUBFILE, 0) & _REDUCED:
            continue
        if page and image.size != size:
            raise InputError("its pages differ in size; save those that were graded as files")
        pages.append(_in_full_range(image) if full_range else _page(image, data))
        if image.mode == "RGBA":
            dropped |= len(set(image.getchannel("A").getextrema())) > 1
    if len({(page.measured, page.frames.dtype, page.frames.shape) for page in pages}) > 1:
        frames = [page.frames.astype(np.float32) for page in pages if page.frames.shape[-1] == 1]
        if image.mode != "F" or len(frames) < len(pages):
            raise InputError("its pages differ in their kind of pixels; save them as files")
        return Picture(np.concatenate(frames), measured=True), dropped
    frames = [page.frames for page in pages]
    return replace(pages[0], frames=np.concatenate(frames) if frames[1:] else frames[0]), dropped


def _count_pages(image: Image.Image) -> int:
    if image.format != "TIFF":
        return 1
    for page in count(1):  # Not all at once: a file may claim millions.
        require_within_limits(page, image.height, image.width)
        try:
            image.seek(page)
        except EOFError:
            break
    return page


def _upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _eight_bits(image: Image.Image) -> Picture:
    if image.mode != "RGB":
        image = image.convert("RGBA" if image.mode == "P" else "RGB")
    return Picture(np.asarray(image)[None, ..., :3])


def _in_full_range(image: Image.Image) -> Picture:
    signed = _SIGNED in getattr(image, "tag_v2", {}).get(_SAMPLE_FORMAT, ())
    image = _upright(image)
    if image.mode.startswith("I"):
        deep = np.asarray(image).astype(np.float32) + (32768 if signed else 0)
        return Picture(in_range(deep[None, ..., None] / 65535))
    if image.mode == "F":
        return Picture(in_range(np.asarray(image)[None, ..., None]))
    return _eight_bits(image)


def _page(image: Image.Image, data: bytes) -> Picture:
    if image.mode.startswith(("I", "F")):
        inverted = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
        values = np.asarray(_upright(image)).astype(np.float32)[None, ..., None]
        return Picture(values, image.mode != "F" or not is_in_range(values), inverted)
    if (low_bytes := _low_bytes(image, data)) is None:
        return _eight_bits(_upright(image))
    high, low = (_eight_bits(_upright(each)).frames for each in (image, low_bytes))
    return Picture(high * np.float32(256) + low, measured=True)


def _low_bytes(image: Image.Image, data: bytes) -> Image.Image | None:
    """Of 16-bit colour Pillow keeps the high bytes. Told the other byte order, it keeps the low."""
    tiles = list(getattr(image, "tile", ()))
    modes = [args if isinstance(args, str) else str((args or [""])[0]) for *_, args in tiles]
    if not modes or not (match := _DEEP_COLOUR.fullmatch(modes[0])):
        return None
    order = sys.byteorder[0].upper() if match[2] == "N" else match[2]
    swapped, again = match[1] + ("L" if order == "B" else "B"), open_bitmap(data)
    again.seek(image.tell())
    arguments = [swapped if isinstance(t[3], str) else (swapped, *t[3][1:]) for t in tiles]
    again.tile = [  # type: ignore[attr-defined]
        tile._replace(args=args) for tile, args in zip(tiles, arguments, strict=True)
    ]
    return again


def large_jpeg_hash(data: bytes) -> str | None:
    """A fingerprint that needs no decoding and ignores metadata; None for any other file."""
    if not data.startswith(b"\xff\xd8"):
        return None
    image = open_bitmap(data)
    if min(image.size) <= _SMALL_JPEG:
        return None
    start = image.fp.tell()  # type: ignore[attr-defined]
    end = data.find(_END_OF_JPEG, start)
    if end < 0:  # Probably cut short, which decoding will tell.
        image.load()
        end = len(data)
    turn = image.getexif().get(ExifTags.Base.Orientation, 1)
    about = (image.size, turn, getattr(image, "quantization", None))
    state = hashlib.sha1(memoryview(data)[start:end], usedforsecurity=False)
    state.update(repr(about).encode())
    return state.hexdigest()


def reduced_jpeg(data: bytes, crop: str | None, size: int) -> Picture | None:
    """A large JPEG, decoded at a half, a quarter or an eighth; None for any other file."""
    if not data.startswith(b"\xff\xd8") or min((image := open_bitmap(data)).size) <= _SMALL_JPEG:
        return None
    side, full = round(size * _HEADROOM) * (2 if crop == "centre" else 1), image.size
    image.draft(None, (side, side))
    was_reduced, (pixels,) = image.size != full, _eight_bits(_upright(image)).frames
    pixels = CROPS[crop](pixels) if crop else pixels
    if was_reduced and min(pixels.shape[:2]) < size:  # A small disc in a large photograph.
        return None
    return Picture(resized(pixels, size)[None])
