"""Decode the files of one case, at most once, for both its summary and its pixels."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ensunc.errors import InputError
from ensunc.inputs.images import bitmaps, dicom, nifti
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.images.dicom_objects import is_dicom
from ensunc.inputs.images.pixels import (
    DecodedImage,
    as_frames,
    decode_array,
    hash_pixels,
    require_within_limits,
)
from ensunc.inputs.images.scans import HeaderWindow, Scan
from ensunc.inputs.images.windows import FULL, Windows, robust_range
from ensunc.storage.files import digest


class CaseSummary(NamedTuple):
    """What checking a case finds. Pixel caches store these fields by position: add to the end."""

    # It depends on the pixels alone, and not on the order of the views.
    pixel_hash: str
    frames: int
    has_large_jpeg: bool
    # The range of any values that need a window and have none in their header.
    value_range: tuple[float, float] | None
    has_header_window: bool
    has_fourth_channel: bool
    # Each volume's length and median slice spacing, in millimetres.
    volumes: tuple[tuple[float, float], ...]
    frames_outside_volumes: int
    has_missing_slices: bool
    # A fingerprint of what, beside the pixels, changes what a network sees: geometry, a file's own
    # window, inversion and the order of views. It is empty for one plain image, and None in the
    # summaries of a format 2 pixel cache.
    header_hash: str | None = None
    # The kind of each DICOM file that is not a source image.
    other_objects: Sequence[str] = ()

    def count_frames(self, spacing: float | None) -> int:
        """The number of frames once the volumes are resampled to this slice spacing, if any."""
        if spacing is None:
            return self.frames
        slices = sum(round(length / spacing) + 1 for length, _ in self.volumes)
        return self.frames_outside_volumes + slices


class CaseDecoder:
    """Decodes one case, whose `contents` are arrays, or the bytes of files, by name."""

    def __init__(self, contents: Mapping[str, bytes | np.ndarray], options: DecodeOptions) -> None:
        self.options = options
        self.windows = Windows.parse(options.window)
        # DICOM files are decoded together, since several may make one volume.
        self._dicom_files = {
            name: content
            for name, content in contents.items()
            if isinstance(content, bytes)
            and (is_dicom(content) or name.lower().endswith(dicom.SUFFIXES))
        }
        self._views = {
            name: content for name, content in contents.items() if name not in self._dicom_files
        }
        self._dicom = dicom.DicomCase([], [])
        self._decoded_views: dict[str, Scan] = {}
        self._has_fourth_channel = False

    def summarise(self) -> CaseSummary:
        scans = list(self._decode_dicom().scans)
        hashes = [hash_pixels(scan.image.frames) for scan in scans]
        headers = [self._describe_header(scan) for scan in scans]
        for name in self._views:
            if jpeg_hash := bitmaps.hash_large_jpeg(self._bytes_for_fast_decoding(name)):
                hashes.append(jpeg_hash)
                headers.append({})
            else:
                scan = self._decode_view(name)
                scans.append(scan)
                hashes.append(hash_pixels(scan.image.frames))
                headers.append(self._describe_header(scan))
        large_jpegs = len(hashes) - len(scans)
        frames = large_jpegs + sum(len(scan.image.frames) for scan in scans)
        require_within_limits(frames)

        measured = [scan for scan in scans if scan.image.needs_window]
        ranges = [
            scan.value_range or robust_range(scan.image.frames)
            for scan in measured
            if not (self.windows.prefer_header and scan.display_window)
        ]
        positions = [scan.image.positions or [] for scan in scans]
        volumes = [slices for slices in positions if len(slices) > 1]
        return CaseSummary(
            pixel_hash=_combine_hashes(hashes),
            frames=frames,
            has_large_jpeg=large_jpegs > 0,
            value_range=(float(np.min(ranges)), float(np.max(ranges))) if ranges else None,
            has_header_window=len(ranges) < len(measured),
            has_fourth_channel=bool(self._has_fourth_channel),
            volumes=tuple((slices[-1], float(np.median(np.diff(slices)))) for slices in volumes),
            frames_outside_volumes=frames - sum(map(len, volumes)),
            has_missing_slices=any(map(_has_missing_slices, volumes)),
            header_hash="" if headers == [{}] else digest(hashes, headers),
            other_objects=self._dicom.other_objects,
        )

    def decode(self, size: int | None) -> list[DecodedImage]:
        """Decode each view, crop it, and resize it to a square of `size` if that is given."""
        images = [self._preprocess(scan, size) for scan in self._decode_dicom().scans]
        for name in self._views:
            image = None
            if size:
                data = self._bytes_for_fast_decoding(name)
                image = bitmaps.decode_large_jpeg(data, self.options.crop, size)
            images.append(image or self._preprocess(self._decode_view(name), size))
        return images

    def decode_whole(self) -> list[DecodedImage]:
        """Decode each view on its own grid, even if its pixels are not square."""
        scans = [*self._decode_dicom().scans, *map(self._decode_view, self._views)]
        return [self._apply_header_window(scan) for scan in scans]

    def longest_side(self) -> int:
        name, content = next(iter(self._views.items()), ("", None))
        if isinstance(content, bytes) and not _is_nifti(name) and not self.options.crop:
            return max(bitmaps.open_bitmap(content).size)  # The header is enough.
        return max(self.decode(None)[0].frames.shape[1:3])

    def _decode_dicom(self) -> dicom.DicomCase:
        if self._dicom_files:
            self._dicom = dicom.read_dicom(self._dicom_files, self.options, bool(self._views))
            self._dicom_files = {}
        return self._dicom

    def _decode_view(self, name: str) -> Scan:
        if name in self._decoded_views:
            return self._decoded_views[name]
        content = self._views[name]
        full_range = self.options.window == FULL
        if isinstance(content, np.ndarray):
            frames = as_frames(content)
            self._has_fourth_channel |= frames.shape[-1] == 4 and np.ptp(frames[..., 3]) > 0
            scan = Scan(decode_array(frames, full_range, has_window=bool(self.windows.spans)))
        elif _is_nifti(name):
            scan = nifti.read_nifti(content, self.options.plane)
        else:
            image, dropped_alpha = bitmaps.decode(content, full_range)
            self._has_fourth_channel |= dropped_alpha
            scan = Scan(image)
        self._decoded_views[name] = scan
        return scan

    def _bytes_for_fast_decoding(self, name: str) -> bytes:
        """A view's bytes; or none, if it is an array or has to be decoded at full size."""
        content = self._views[name]
        return content if isinstance(content, bytes) and self.options.decoding != "full" else b""

    def _header_window(self, scan: Scan) -> HeaderWindow | None:
        """The window from the scan's file that these options apply, if any."""
        if not scan.image.needs_window:
            return None
        if self.options.window == FULL:
            return scan.full_range or scan.display_window
        return scan.display_window if self.windows.prefer_header else None

    def _describe_header(self, scan: Scan) -> dict[str, object]:
        """Whatever changes how the pixels are shown. For a plain image, that is nothing."""
        image = scan.image
        header: dict[str, object] = {}
        if image.aspect is not None:
            header["aspect"] = image.aspect
        if image.positions:
            # In whole micrometres, so that every machine's arithmetic gives the same.
            header["positions"] = [round(1000 * position) for position in image.positions]
        if image.inverted:
            header["inverted"] = True
        if window := self._header_window(scan):
            header["window"] = window._asdict()
        return header

    def _preprocess(self, scan: Scan, size: int | None) -> DecodedImage:
        return self._apply_header_window(scan).crop_and_resize(self.options.crop, size)

    def _apply_header_window(self, scan: Scan) -> DecodedImage:
        window = self._header_window(scan)
        image = scan.apply_window(window) if window else scan.image
        if self.options.window == FULL and image.needs_window:
            raise InputError(
                "its values are floats, which have no full range; give another `window`"
            )
        return image


def _is_nifti(name: str) -> bool:
    return name.lower().endswith(nifti.SUFFIXES)


def _combine_hashes(hashes: list[str]) -> str:
    if len(hashes) == 1:
        return hashes[0]
    return hashlib.sha1("".join(sorted(hashes)).encode(), usedforsecurity=False).hexdigest()


def _has_missing_slices(positions: list[float]) -> bool:
    """Whether one step between slices is far longer than those on both sides of it."""
    steps = np.pad(np.diff(positions), 1)
    neighbours = np.maximum(steps[:-2], steps[2:])
    return len(positions) > 3 and bool((steps[1:-1] > 1.8 * neighbours).any())
