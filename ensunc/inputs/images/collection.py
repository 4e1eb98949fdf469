"""`Images`: the image inputs of a set of cases, found by id and read in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text, locate
from ensunc.errors import InputError
from ensunc.hints import ArrayLike, Crop, PathLike, Rows
from ensunc.inputs.base import SOLE_PART, Inputs, Parts
from ensunc.inputs.images.cases import CaseDecoder, CaseSummary
from ensunc.inputs.images.decode_options import FORMAT_2, DecodeOptions
from ensunc.inputs.images.grid import Grid
from ensunc.inputs.images.grouping import Grouping
from ensunc.inputs.images.loading import CheckedCase, check_cases, decode_case, map_cases
from ensunc.inputs.images.locate import MissingImages
from ensunc.inputs.images.pixel_cache import PixelCache, are_current, read_summaries, write_cache
from ensunc.inputs.images.pixels import DecodedImage, resize
from ensunc.inputs.images.stores import CaseFiles, FileStore
from ensunc.inputs.images.windows import FULL, STORED, Windows, fit_window
from ensunc.inputs.images.write import write_maps
from ensunc.inputs.items import reads_differ
from ensunc.measures.spread import blocks
from ensunc.storage.files import digest

_TINY_THUMBNAIL = 8
# A case's files, with the decoding options that change its summary.
_SummaryKey = tuple[CaseFiles, bool, bool, bool, tuple[str, ...]]


class Stacking(NamedTuple):
    """How a case's frames are stacked, for networks that read them together."""

    # The millimetres between slices after resampling, or None to keep the slices as they are.
    step: float | None
    # The number of frames that every case is padded to.
    depth: int


@dataclass(frozen=True)
class Images(Inputs):
    """The images of a set of cases, as `read_images` returns them. They are decoded on demand."""

    grouping: Grouping = field(repr=False)
    ids: np.ndarray | None = None
    decode_options: DecodeOptions = field(default_factory=DecodeOptions)
    # If given, the images of a batch are resized to squares with this side.
    size: int | None = None
    row_labels: np.ndarray | None = field(default=None, repr=False)
    cache: PixelCache | None = field(default=None, repr=False)
    # Whether the window was fitted to these images, and not given by the user.
    window_was_chosen: bool = False
    # Whether case ids have decided the grouping, so that the files must not be grouped again.
    is_matched: bool = False
    stacking: Stacking | None = None
    # False gives the digest of formats 1 and 2, which left out geometry, the files' own windows,
    # inversion and the order of views.
    digest_covers_headers: bool = True
    # Every selection of these images shares this dict, so that a case is only checked once.
    _summaries: dict[_SummaryKey, CaseSummary] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.grouping.files)

    def names(self) -> list[str]:
        """The name of each case's file or folder."""
        return list(self.grouping.names)

    def count_files(self) -> int:
        return sum(map(len, self.grouping.files))

    def take(self, rows: Rows) -> "Images":
        return replace(
            self,
            grouping=self.grouping.take(rows),
            ids=None if self.ids is None else self.ids[rows],
            row_labels=None,
        )

    def select(self, cases: ArrayLike) -> "Images":
        """Select the images of some cases by id.

        Parameters
        ----------
        cases : array_like
            Case ids. Each names a file, with or without its folders and extension, or a folder.

        Returns
        -------
        Images
            The images of these cases, in their order.
        """
        if self.ids is not None and set(as_text(cases)) <= set(self.ids):
            return replace(self.take(locate(cases, self.ids, "the images")), is_matched=True)
        try:
            grouping = self.grouping.match_cases(cases)
        except MissingImages as missing:
            present = [case for case in as_text(cases) if case not in missing.cases]
            try:  # Report unreadable files too, so that the user can mend everything in one go.
                self.select(present).check()
            except InputError as unreadable:
                raise InputError(f"{missing}\n{unreadable}") from None
            raise
        return replace(self, grouping=grouping, ids=as_text(cases), is_matched=True)

    @property
    def crop(self) -> Crop | None:
        return cast(Crop | None, self.decode_options.crop)

    def _load_views(self, row: int, size: int | None) -> list[DecodedImage]:
        views = None
        if self.cache and (self.cache.crop, self.cache.size) == (self.crop, size):
            views = self.cache.read_case(self.grouping.files[row])
        return views or decode_case(self.grouping, self.decode_options, row, size)

    def frames(
        self, rows: Iterable[int], size: int | None = None, step: float | None = None
    ) -> Iterator[np.ndarray]:
        """Yield each case as (frame, height, width, 3), with one view after another.

        If a `step` is given, volumes are resampled to slices that many millimetres apart.
        """
        return map_cases(self.grouping, partial(self._frames_of, size=size, step=step), rows)

    def _frames_of(self, row: int, size: int | None, step: float | None) -> np.ndarray:
        views = self._load_views(row, size)
        windows = self._windows_for(views)
        stacks = []
        for view in views:
            rgb = view.to_rgb(windows)
            stacks.append(rgb[view.nearest_slices(step)] if step else rgb)
        _require_one_size(stacks)
        return np.concatenate(stacks) if len(stacks) > 1 else stacks[0]

    def _windows_for(self, views: list[DecodedImage]) -> Windows:
        windows = Windows.parse(self.decode_options.window)
        if not windows.spans and any(view.needs_window for view in views):
            return self._fitted_windows
        return windows

    def whole(self, row: int) -> tuple[np.ndarray, Grid]:
        """Return a case's brightness (z, y, x, 3) on the grid of its file, and that grid."""
        views = CaseDecoder(self.grouping.read_case(row), self.decode_options).decode_whole()
        if len(views) > 1:
            raise InputError(
                f"{self.grouping.names[row]} holds {len(views)} images, and a mask belongs to one. "
                "Give each case one image, one DICOM series, or its slices as one TIFF or NIfTI."
            )
        (view,) = views
        shape = view.frames.shape[:3]
        is_plain = shape[0] == 1 and view.affine is None
        grid = Grid(shape[1:] if is_plain else shape, view.affine, view.stored_affine)
        return view.to_rgb(self._windows_for(views)), grid

    def write(self, maps: xr.DataArray, folder: PathLike) -> list[Path]:
        """Write a map for each case, on the grid and in the orientation of that case's image.

        Parameters
        ----------
        maps : xarray.DataArray
            Values (case, [z,] y, x), such as the `epistemic` map of `decompose`.
        folder : path
            The folder for the files, which are named after the cases.

        Returns
        -------
        list of pathlib.Path
            The files. A scan gives NIfTI, an image's class numbers PNG, and anything else TIFF.
        """
        images = self
        if self.ids is not None and "case" in getattr(maps, "coords", ()):
            images = self.select(np.atleast_1d(maps["case"].values))
        images = images.with_fitted_window()
        ids = as_text(range(len(self))) if images.ids is None else images.ids
        folders = [
            (store.root / name).parent
            for store in self.grouping.stores
            if isinstance(store, FileStore)
            for name in store.names
        ]
        return write_maps(maps, folder, ids, lambda row: images.whole(row)[1], folders)

    @cached_property
    def _fitted_windows(self) -> Windows:
        return Windows.parse(self.with_fitted_window().decode_options.window)

    def read(self, rows: Iterable[int], size: int | None = None) -> np.ndarray:
        """Decode some of the cases.

        Parameters
        ----------
        rows : iterable of int
            The positions of the cases.
        size : int, optional
            Resize each image to a square with this many pixels a side.

        Returns
        -------
        numpy.ndarray
            Brightness from 0 to 1 in float32, as (case, height, width, 3). If cases have several
            slices or views, the shape is (case, frame, height, width, 3), padded with 0.
        """
        step, depth = self.stacking or (None, 1)
        cases = list(self.frames(rows, size, step))
        _require_one_size(cases)
        depth = max(depth, *map(len, cases))
        if depth == 1:
            return np.concatenate(cases)
        batch = np.zeros((len(cases), depth, *cases[0].shape[1:]), np.float32)
        for row, frames in enumerate(cases):
            batch[row, : len(frames)] = frames
        return batch

    def most_frames(self, step: float | None = None) -> int:
        """The largest number of frames in a case, with slices `step` millimetres apart if given."""
        return max(summary.count_frames(step) for summary in self.summaries())

    def stacked(self, evenly: bool) -> "Images":
        """Pad every case to one depth. With `evenly`, first resample to the thinnest slices."""
        spacings = [spacing for summary in self.summaries() for _, spacing in summary.volumes]
        step = min(spacings) if spacings and evenly else None
        return replace(self, stacking=Stacking(step, self.most_frames(step)))

    @property
    def is_ragged(self) -> bool:
        if self.stacking is None:
            return False
        return self.most_frames(self.stacking.step) > self.stacking.depth

    def thumbnails(self, rows: Iterable[int], size: int) -> np.ndarray:
        """Each case's middle frame. It comes from the cache if that is nearly large enough."""
        decoded_size = size
        if self.cache and self.cache.size and self.cache.size >= 0.75 * size:
            decoded_size = self.cache.size
        middles = (frames[len(frames) // 2] for frames in self.frames(rows, decoded_size))
        return np.stack([resize(frame, size, size) for frame in middles]).clip(0, 1)

    @property
    def repeatable(self) -> bool:
        return self.grouping.repeatable

    def varies(self, row: int) -> bool:
        store, index = self.grouping.files[row][0]
        source = self.grouping.stores[store]
        return not source.repeatable and reads_differ(lambda: np.asarray(source.read(index)))

    def _summary_keys(self) -> list[_SummaryKey]:
        window = self.decode_options.window
        prefers_header = window is None or window.startswith(STORED)
        options = (self.decode_options.decoding == "full", window == FULL, prefers_header)
        return [(files, *options, self._scan_options) for files in self.grouping.files]

    @cached_property
    def _scan_options(self) -> tuple[str, ...]:
        """Those of the options for scans that are not at their defaults, and have an effect."""
        plane, dicom = self.decode_options.plane, self.decode_options.dicom
        options = [plane, dicom if self.grouping.has_dicom else None]
        return tuple(option for option in options if option and option not in ("axial", "source"))

    def _remember(self, summaries: list[CaseSummary]) -> None:
        self._summaries.update(zip(self._summary_keys(), summaries, strict=True))

    def _check_cases(
        self, rows: Sequence[int], progress: bool, keep_pixels: bool
    ) -> Iterator[CheckedCase]:
        keys = self._summary_keys()
        cases = check_cases(
            self.grouping, self.decode_options, rows, progress, self.size, keep_pixels
        )
        for case in cases:
            self._summaries[keys[case.row]] = case.summary
            yield case

    def check(self, progress: bool = False) -> None:
        rows = [row for row, key in enumerate(self._summary_keys()) if key not in self._summaries]
        if rows:
            list(self._check_cases(rows, progress, keep_pixels=False))

    def summaries(self) -> list[CaseSummary]:
        self.check()
        return [self._summaries[key] for key in self._summary_keys()]

    def with_fitted_window(self, progress: bool = False) -> "Images":
        self.check(progress)
        summaries = self.summaries()
        ranges = [summary.value_range for summary in summaries if summary.value_range]
        if Windows.parse(self.decode_options.window).spans or not ranges:
            return self
        has_header_window = any(summary.has_header_window for summary in summaries)
        prefer_header = has_header_window or self.decode_options.window is not None
        options = replace(
            self.decode_options, window=str(Windows((fit_window(ranges),), prefer_header))
        )
        fitted = replace(self, decode_options=options, window_was_chosen=True)
        fitted._remember(summaries)
        return fitted

    def decode_options_used(self) -> DecodeOptions:
        """The options that affect these images, to be recorded. Fit the window before calling."""
        summaries = self.summaries()
        decoding = self.decode_options.decoding
        if decoding != "full":
            decoding = "fast" if any(summary.has_large_jpeg for summary in summaries) else None
        window = self.decode_options.window
        if window != FULL and not any(summary.value_range for summary in summaries):
            window = STORED if any(summary.has_header_window for summary in summaries) else None
        level = self.grouping.level
        if level == 0 and self.most_frames() > 1:
            level = None  # A volume in one file says nothing of how a new case's slices are stored.
        plane, dicom = self.decode_options.plane or "axial", self.decode_options.dicom or "source"
        return DecodeOptions(
            self.crop,
            decoding,
            window,
            level,
            plane if any(summary.volumes for summary in summaries) else None,
            dicom if self.grouping.has_dicom else None,
        )

    def read_as(self, trained: DecodeOptions) -> "Images":
        """Decode as in training, and group as in training unless ids or the user have decided."""
        images = replace(self, decode_options=self.decode_options.inherit_from(trained))
        is_decided = self.is_matched or self.grouping.is_fixed or self.grouping.level is None
        if is_decided or trained.level is None or trained.level == self.grouping.level:
            return images
        grouping = self.grouping.regroup_as_in_training(trained.level)
        return replace(images, grouping=grouping, ids=grouping.infer_ids())

    def longest_side(self) -> int:
        """The longer side of the first image, in pixels."""
        try:
            return CaseDecoder(self.grouping.read_case(0), self.decode_options).longest_side()
        except Exception:
            self.check()  # Its error names this image, together with any other bad ones.
            raise

    @property
    def is_worth_caching(self) -> bool:
        if not self.repeatable:
            return False
        if self.grouping.has_files:
            return True
        return self.size is not None and self.longest_side() > self.size

    def cached(self, path: Path, progress: bool = False, trusted: bool = False) -> "Images":
        """Check the images, and read them from a cache of resized pixels from now on.

        The cache is written if it is absent or out of date. With `trusted`, an existing cache is
        used without comparing it with the images.
        """
        is_full_size = self.decode_options.decoding == "full"
        is_full_range = self.decode_options.window == FULL
        chosen = [option for option in self._scan_options if option != FORMAT_2]
        key = digest(self.ids, self.crop, self.size, is_full_size, is_full_range, *chosen)
        stored = read_summaries(path, key)
        if stored and stored[0].header_hash is None and self.digest_covers_headers:
            stored = None  # A format 2 cache does not say which headers it was made with.
        if stored and trusted:
            self._remember(stored)
        elif not stored or not are_current(stored, self.summaries()):
            write_cache(path, key, self._check_cases(range(len(self)), progress, keep_pixels=True))
        rows = {files: row for row, files in enumerate(self.grouping.files)}
        return replace(self, cache=PixelCache(path, self.crop, self.size, rows))

    def remove_cache(self) -> None:
        if self.cache:
            self.cache.remove()

    def row_hashes(self) -> list[str]:
        """A fingerprint of each image's pixels, before any crop or window."""
        return [summary.pixel_hash for summary in self.summaries()]

    def digest(self) -> str:
        """A fingerprint of the pixels and of everything that changes how a network sees them."""
        window = self.with_fitted_window().decode_options_used().window
        parts: list[object] = [self.row_hashes(), self.crop]
        # The decoding, and a window of the full range, show in the hashes already.
        if window not in (None, FULL):
            parts.append(window)
        header_hashes = [summary.header_hash for summary in self.summaries()]
        if self.digest_covers_headers and any(header_hashes):
            parts.append(header_hashes)
        return digest(*parts)

    def points(self) -> np.ndarray:
        """Each case as a flattened thumbnail of a few pixels, for distances between cases."""
        thumbnails = [
            self.thumbnails(range(block.start, block.stop), _TINY_THUMBNAIL)
            for block in blocks(len(self), 1, 64)
        ]
        return np.concatenate(thumbnails).reshape(len(self), -1)

    def describe(self) -> str:
        files = self.count_files()
        noun = "images" if files == len(self) else f"cases in {files:,} files"
        cropped = f", cropped to the {self.crop}" if self.crop else ""
        return f"{len(self):,} {noun}{cropped}"

    def batch(self, rows: np.ndarray) -> Parts:
        return {SOLE_PART: np.moveaxis(self.read(rows, self.size), -1, 1)}

    @property
    def from_images(self) -> bool:
        return True

    def pixel_hashes(self) -> list[str]:
        return self.row_hashes()

    def resized(self, size: int | None) -> "Images":
        return replace(self, size=size)

    def locations(self) -> list[str] | None:
        """The paths that the images were read from, or None if any of them are in memory."""
        paths = [str(store.location) for store in self.grouping.stores if store.location]
        return list(dict.fromkeys(paths)) if len(paths) == len(self.grouping.stores) else None


def _require_one_size(stacks: Sequence[np.ndarray]) -> None:
    if len({frames.shape[1:] for frames in stacks}) > 1:
        raise InputError("The images differ in size. Give one with `image_size`.")
