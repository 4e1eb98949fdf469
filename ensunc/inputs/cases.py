"""`Case`: what is stored of one case, decoded at most once for its summary and its pictures."""

from typing import NamedTuple

import numpy as np

from ensunc.inputs import bitmaps
from ensunc.inputs.pixels import Picture, channels_last, from_array, hash_pixels
from ensunc.inputs.reading import Reading
from ensunc.inputs.windows import FULL, Windows, extremes


class Summary(NamedTuple):
    """What checking a case finds. `ends` are those of any values that need a window."""

    hash: str
    frames: int = 1
    is_large_jpeg: bool = False
    ends: tuple[float, float] | None = None
    has_own_window: bool = False


class Case:
    """`content` is a file's bytes or an array."""

    def __init__(self, content: bytes | np.ndarray, reading: Reading) -> None:
        self.content, self.reading = content, reading
        self._whole: Picture | None = None

    def whole(self) -> Picture:
        if self._whole is None:
            full_range = self.reading.window == FULL
            if isinstance(self.content, bytes):
                self._whole = bitmaps.decode(self.content, full_range)
            else:
                windowed = bool(Windows.of(self.reading.window).spans)
                self._whole = from_array(channels_last(self.content), full_range, windowed)
        return self._whole

    def _may_reduce(self) -> bytes | None:
        fast = self.reading.decoding != "full"
        return self.content if fast and isinstance(self.content, bytes) else None

    def summary(self) -> Summary:
        if (data := self._may_reduce()) and (hashed := bitmaps.large_jpeg_hash(data)):
            return Summary(hashed, is_large_jpeg=True)
        picture = self.whole()
        ends = extremes(picture.frames) if picture.measured else None
        return Summary(hash_pixels(picture.frames), len(picture.frames), ends=ends)

    def pictures(self, size: int | None) -> list[Picture]:
        """Cropped, and stretched to squares of any `size`."""
        crop, data = self.reading.crop, self._may_reduce()
        reduced = bitmaps.reduced_jpeg(data, crop, size) if data and size else None
        return [reduced or self.whole().fitted(crop, size)]

    def longest_side(self) -> int:
        if isinstance(self.content, bytes) and not self.reading.crop:
            return max(bitmaps.open_bitmap(self.content).size)
        return max(self.pictures(None)[0].frames.shape[1:3])
