"""`Case`: what is stored of one case, decoded at most once for its summary and its pictures."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ensunc.errors import InputError
from ensunc.inputs.images import bitmaps, dicom, nifti
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.images.pixels import (
    Picture,
    as_frames,
    from_array,
    hash_pixels,
    require_within_limits,
)
from ensunc.inputs.images.scans import OwnWindow, Scan
from ensunc.inputs.images.windows import FULL, Windows, extremes
from ensunc.storage.files import digest

Content = bytes | np.ndarray


class Summary(NamedTuple):
    """What checking a case finds.

    `ends` are those of any values that need a window. `volumes` have each one's length and its
    usual step between slices, in millimetres; `loose_frames` are those of its other views.
    """

    hash: str
    frames: int = 1
    is_large_jpeg: bool = False
    ends: tuple[float, float] | None = None
    has_own_window: bool = False
    has_fourth_channel: bool = False
    volumes: tuple[tuple[float, float], ...] = ()
    loose_frames: int = 1
    has_gap: bool = False
    # A fingerprint of what, beside the pixels, changes what a network sees: geometry, a file's own
    # window, inversion and the order of views. It is empty for one plain image, and None in the
    # summaries of a format 2 pixel cache.
    header_hash: str | None = None

    def frames_at(self, step: float | None) -> int:
        if step is None:
            return self.frames
        return self.loose_frames + sum(round(length / step) + 1 for length, _ in self.volumes)


class Case:
    """`contents` are arrays, or files' bytes by their names."""

    def __init__(self, contents: Mapping[str, Content], reading: DecodeOptions) -> None:
        self.reading, self.windows = reading, Windows.of(reading.window)
        self._dicom = {
            name: data
            for name, data in contents.items()
            if isinstance(data, bytes) and _is_dicom(name, data)
        }
        self._others = {name: data for name, data in contents.items() if name not in self._dicom}
        self._decoded: dict[str | None, list[Scan]] = {}
        self._has_fourth_channel = False

    def _scans(self, name: str | None) -> list[Scan]:
        """Those of a file or array; for None, of the DICOM files, which are read together."""
        if name not in self._decoded:
            self._decoded[name] = self._decode(name)
        return self._decoded[name]

    def _decode(self, name: str | None) -> list[Scan]:
        if name is None:
            return dicom.read_dicom(self._dicom) if self._dicom else []
        content, full_range = self._others[name], self.reading.window == FULL
        if isinstance(content, np.ndarray):
            frames = as_frames(content)
            self._has_fourth_channel |= frames.shape[-1] == 4 and np.ptp(frames[..., 3]) > 0
            return [Scan(from_array(frames, full_range, bool(self.windows.spans)))]
        if name.lower().endswith(nifti.SUFFIXES):
            return [nifti.read_nifti(content)]
        picture, dropped = bitmaps.decode(content, full_range)
        self._has_fourth_channel |= dropped
        return [Scan(picture)]

    def _header_window(self, scan: Scan) -> OwnWindow | None:
        """The window from the scan's file that these options apply, if any."""
        if not scan.picture.measured:
            return None
        if self.reading.window == FULL:
            return scan.full or scan.own
        return scan.own if self.windows.stored else None

    def _describe_header(self, scan: Scan) -> dict[str, object]:
        """Whatever changes how the pixels are shown. For a plain image, that is nothing."""
        picture = scan.picture
        header: dict[str, object] = {}
        if picture.aspect is not None:
            header["aspect"] = picture.aspect
        if picture.places:
            # In whole micrometres, so that every machine's arithmetic gives the same.
            header["positions"] = [round(1000 * position) for position in picture.places]
        if picture.inverted:
            header["inverted"] = True
        if window := self._header_window(scan):
            header["window"] = window._asdict()
        return header

    def _shown(self, scan: Scan) -> Picture:
        picture = scan.through(self._header_window(scan))
        if self.reading.window == FULL and picture.measured:
            raise InputError(
                "its values are floats, which have no full range; give another --window"
            )
        return picture

    def _reducible(self, name: str | None) -> bytes:
        content = self._others[name] if name is not None else None
        return content if isinstance(content, bytes) and self.reading.decoding != "full" else b""

    def summary(self) -> Summary:
        hashes: list[str] = []
        headers: list[dict[str, object]] = []
        scans: list[Scan] = []
        for name in (None, *self._others):
            if hashed := bitmaps.large_jpeg_hash(self._reducible(name)):
                hashes.append(hashed)
                headers.append({})
                continue
            for scan in self._scans(name):
                hashes.append(hash_pixels(scan.picture.frames))
                headers.append(self._describe_header(scan))
                scans.append(scan)
        jpegs = len(hashes) - len(scans)
        pictures = [scan.picture for scan in scans]
        frames = jpegs + sum(len(picture.frames) for picture in pictures)
        require_within_limits(frames, 1, 1)
        owned = [self.windows.stored and s.own is not None and s.picture.measured for s in scans]
        ends = [
            extremes(picture.frames)
            for picture, has_own in zip(pictures, owned, strict=True)
            if picture.measured and not has_own
        ]
        stacks = [picture.places for picture in pictures if picture.places and picture.places[1:]]
        joined = hashlib.sha1("".join(sorted(hashes)).encode(), usedforsecurity=False)
        return Summary(
            hash=joined.hexdigest() if hashes[1:] else hashes[0],
            frames=frames,
            is_large_jpeg=jpegs > 0,
            ends=(min(ends)[0], max(high for _, high in ends)) if ends else None,
            has_own_window=any(owned),
            has_fourth_channel=bool(self._has_fourth_channel),
            volumes=tuple((each[-1], float(np.median(np.diff(each)))) for each in stacks),
            loose_frames=frames - sum(map(len, stacks)),
            has_gap=any(map(_has_gap, stacks)),
            header_hash="" if headers == [{}] else digest(hashes, headers),
        )

    def pictures(self, size: int | None) -> list[Picture]:
        """Each view, cropped and made a square of any `size`."""
        crop, pictures = self.reading.crop, []
        for name in (None, *self._others):
            if size and (reduced := bitmaps.reduced_jpeg(self._reducible(name), crop, size)):
                pictures.append(reduced)
            else:
                pictures += [self._shown(scan).fitted(crop, size) for scan in self._scans(name)]
        return pictures

    def longest_side(self) -> int:
        name, content = next(iter(self._others.items()), ("", None))
        is_bitmap = isinstance(content, bytes) and not name.lower().endswith(nifti.SUFFIXES)
        if isinstance(content, bytes) and is_bitmap and not self.reading.crop:
            return max(bitmaps.open_bitmap(content).size)
        return max(self.pictures(None)[0].frames.shape[1:3])


def _has_gap(places: list[float]) -> bool:
    """Whether one step is far longer than those beside it."""
    steps = np.pad(np.diff(places), 1)
    return len(places) > 3 and bool((steps[1:-1] > 1.8 * np.maximum(steps[:-2], steps[2:])).any())


def _is_dicom(name: str, data: bytes) -> bool:
    return dicom.is_dicom(data) or name.lower().endswith(dicom.SUFFIXES)
