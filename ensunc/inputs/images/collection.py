"""`Images`: pictures from folders, zips and arrays, found by case id and read in batches."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from ensunc.data.labels import as_text, locate
from ensunc.errors import InputError
from ensunc.hints import ArrayLike, Crop, Rows
from ensunc.inputs.base import SOLE_PART, Inputs, Parts
from ensunc.inputs.images.cases import Case, Summary
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.images.grouping import Grouping
from ensunc.inputs.images.loading import Examined, each_case, examine, pictures_of
from ensunc.inputs.images.locate import MissingImages
from ensunc.inputs.images.pixel_cache import PixelCache, stored_summaries, write_cache
from ensunc.inputs.images.pixels import Picture, resized
from ensunc.inputs.images.stores import Files
from ensunc.inputs.images.windows import FULL, STORED, Windows, choose_span
from ensunc.measures.spread import blocks
from ensunc.storage.files import digest, to_json

_THUMBNAIL = 8


class Stacking(NamedTuple):
    step: float | None
    depth: int


def _require_one_size(stacks: Sequence[np.ndarray]) -> None:
    if len({frames.shape[1:] for frames in stacks}) > 1:
        raise InputError("The images differ in size. Give one with --image-size (image_size=).")


def _same_summaries(stored: list[Summary], current: list[Summary]) -> bool:
    if stored[0].header_hash is None:
        current = [summary._replace(header_hash=None) for summary in current]
    return to_json(stored) == to_json(current)


@dataclass(frozen=True)
class Images(Inputs):
    """Made by `read_images`. A batch is stretched to squares of `size`, if there is one."""

    grouping: Grouping = field(repr=False)
    ids: np.ndarray | None = None
    reading: DecodeOptions = field(default_factory=DecodeOptions)
    size: int | None = None
    row_labels: np.ndarray | None = field(default=None, repr=False)
    cache: PixelCache | None = field(default=None, repr=False)
    window_was_chosen: bool = False
    # Whether ids have said what a case is, so that the files are not to be grouped again.
    is_matched: bool = False
    # For networks that read a case's frames together: how many, and the millimetres between them.
    stacking: Stacking | None = None
    # False gives the digest of formats 1 and 2, which left out geometry, the files' own windows,
    # inversion and the order of views.
    digest_covers_headers: bool = True
    # What checking has found, shared with every selection of these images.
    _checked: dict[tuple[Files, bool, bool, bool], Summary] = field(
        default_factory=dict, repr=False
    )

    def __len__(self) -> int:
        return len(self.grouping.files)

    def names(self) -> list[str]:
        return list(self.grouping.names)

    def take(self, rows: Rows) -> "Images":
        return replace(
            self,
            grouping=self.grouping.take(rows),
            ids=None if self.ids is None else self.ids[rows],
            row_labels=None,
        )

    def select(self, cases: ArrayLike) -> "Images":
        """The images of these cases, in their order."""
        if self.ids is not None and set(as_text(cases)) <= set(self.ids):
            return replace(self.take(locate(cases, self.ids, "the images")), is_matched=True)
        try:
            grouping = self.grouping.matching(cases)
        except MissingImages as error:
            rest = [case for case in as_text(cases) if case not in error.cases]
            try:  # One message for every fault, so that the user mends them in one go.
                self.select(rest).check()
            except InputError as also:
                raise InputError(f"{error}\n{also}") from None
            raise
        return replace(self, grouping=grouping, ids=as_text(cases), is_matched=True)

    @property
    def crop(self) -> Crop | None:
        return cast(Crop | None, self.reading.crop)

    def _pictures(self, row: int, size: int | None) -> list[Picture]:
        cache = self.cache
        suits = cache is not None and (cache.crop, cache.size) == (self.crop, size)
        if cache and suits and (pictures := cache.pictures(self.grouping.files[row])):
            return pictures
        return pictures_of(self.grouping, self.reading, row, size)

    def frames(
        self, rows: Iterable[int], size: int | None = None, step: float | None = None
    ) -> Iterator[np.ndarray]:
        """Each case's (frame, height, width, 3), view after view; with slices at any `step`."""
        windows = Windows.of(self.reading.window)
        for pictures in each_case(self.grouping, partial(self._pictures, size=size), rows):
            if not windows.spans and any(picture.measured for picture in pictures):
                windows = Windows.of(self.with_fitted_window().reading.window)
            views = [picture.rgb(windows) for picture in pictures]
            if step:
                views = [view[p.at_step(step)] for view, p in zip(views, pictures, strict=True)]
            _require_one_size(views)
            yield np.concatenate(views) if views[1:] else views[0]

    def read(self, rows: Iterable[int], size: int | None = None) -> np.ndarray:
        """A batch (image, height, width, 3) of float32 from 0 to 1.

        With several slices or views a case, (case, frame, height, width, 3), padded with 0.
        """
        step, depth = self.stacking or (None, 1)
        cases = list(self.frames(rows, size, step))
        _require_one_size(cases)
        depth = max(depth, *map(len, cases))
        if depth == 1:
            return np.concatenate(cases)
        batch = np.zeros((len(cases), depth, *cases[0].shape[1:]), np.float32)
        for place, frames in zip(batch, cases, strict=True):
            place[: len(frames)] = frames
        return batch

    def most_frames(self, step: float | None = None) -> int:
        return max(summary.frames_at(step) for summary in self.summaries())

    def stacked(self, evenly: bool) -> "Images":
        """For training. `evenly` repeats thick slices, until all are as thin as the thinnest."""
        steps = [step for summary in self.summaries() for _, step in summary.volumes]
        step = min(steps) if steps and evenly else None
        return replace(self, stacking=Stacking(step, self.most_frames(step)))

    @property
    def is_ragged(self) -> bool:
        return (
            self.stacking is not None and self.most_frames(self.stacking.step) > self.stacking.depth
        )

    def thumbnails(self, rows: Iterable[int], size: int) -> np.ndarray:
        """Each case's middle frame, from any cache that is about large enough."""
        cached = (self.cache and self.cache.size) or 0
        cases = self.frames(rows, cached if cached >= 0.75 * size else size)
        return np.stack([resized(frames[len(frames) // 2], size) for frames in cases]).clip(0, 1)

    @property
    def repeatable(self) -> bool:
        return self.grouping.repeatable

    def _key(self, row: int) -> tuple[Files, bool, bool, bool]:
        """With what of the reading changes a summary."""
        decoding, window = self.reading.decoding, self.reading.window
        takes_own = window is None or window.startswith(STORED)
        return self.grouping.files[row], decoding == "full", window == FULL, takes_own

    def _examined(
        self, rows: Sequence[int], progress: bool, keep: bool = False
    ) -> Iterator[Examined]:
        def pictures(case: Case) -> list[Picture]:
            return case.pictures(self.size) if keep else []

        for row, examined in examine(self.grouping, self.reading, rows, progress, pictures):
            self._checked[self._key(row)] = examined[0]
            yield examined

    def check(self, progress: bool = False) -> None:
        if rows := [row for row in range(len(self)) if self._key(row) not in self._checked]:
            deque(self._examined(rows, progress), maxlen=0)

    def summaries(self) -> list[Summary]:
        self.check()
        return [self._checked[self._key(row)] for row in range(len(self))]

    def with_fitted_window(self, progress: bool = False) -> "Images":
        self.check(progress)
        windows, summaries = Windows.of(self.reading.window), self.summaries()
        ends = [summary.ends for summary in summaries if summary.ends]
        if windows.spans or not ends:
            return self
        own = any(summary.has_own_window for summary in summaries)
        chosen = Windows((choose_span(ends),), own or self.reading.window is not None)
        reading = replace(self.reading, window=str(chosen))
        settled = replace(self, reading=reading, window_was_chosen=True)
        self._checked.update(zip(map(settled._key, range(len(self))), summaries, strict=True))
        return settled

    def decode_options_used(self) -> DecodeOptions:
        """How these settled images are read, as far as that makes a difference to them."""
        decoding, window, summaries = self.reading.decoding, self.reading.window, self.summaries()
        if decoding != "full":
            decoding = "fast" if any(summary.is_large_jpeg for summary in summaries) else None
        if window != FULL and not any(summary.ends for summary in summaries):
            window = STORED if any(summary.has_own_window for summary in summaries) else None
        # A volume in one file says nothing of how a new case's slices are stored.
        are_volumes = self.grouping.level == 0 and self.most_frames() > 1
        return DecodeOptions(
            self.crop, decoding, window, None if are_volumes else self.grouping.level
        )

    def read_as(self, trained: DecodeOptions) -> "Images":
        """With the reading of training, and its grouping unless ids or the user have given one."""
        images, grouping = replace(self, reading=self.reading.adopting(trained)), self.grouping
        is_decided = self.is_matched or grouping.is_fixed or grouping.level is None
        if is_decided or trained.level in (None, grouping.level):
            return images
        grouping = grouping.as_in_training(cast(int, trained.level))
        return replace(images, grouping=grouping, ids=grouping.ids())

    def as_first_release(self) -> "Images":
        window = None if self.window_was_chosen else self.reading.window
        reading = DecodeOptions(self.crop, self.reading.decoding or "full", window or FULL)
        return replace(self, reading=reading, cache=None)

    def longest_side(self) -> int:
        """That of the first image."""
        try:
            return Case(self.grouping.contents(0), self.reading).longest_side()
        except Exception:
            self.check()  # It names this image with any others that are bad.
            raise

    @property
    def is_worth_caching(self) -> bool:
        if not self.repeatable:
            return False
        if self.grouping.has_files:
            return True
        return self.size is not None and self.longest_side() > self.size

    def cached(self, path: Path, progress: bool = False, trusted: bool = False) -> "Images":
        """Checked, and read from a file of resized pixels, which is written unless it is there.

        One that is there is `trusted`, or else compared with the images.
        """
        window = self.reading.window
        key = digest(
            self.ids, self.crop, self.size, self.reading.decoding == "full", window == FULL
        )
        stored = stored_summaries(path, key)
        if stored and stored[0].header_hash is None and self.digest_covers_headers:
            stored = None  # A format 2 cache does not say which headers it was made with.
        if stored and trusted:
            self._checked.update(zip(map(self._key, range(len(self))), stored, strict=True))
        elif not stored or not _same_summaries(stored, self.summaries()):
            write_cache(path, key, self._examined(range(len(self)), progress, keep=True))
        rows = {self.grouping.files[row]: row for row in range(len(self))}
        return replace(self, cache=PixelCache(path, self.crop, self.size, rows))

    def remove_cache(self) -> None:
        if self.cache:
            self.cache.remove()

    def row_hashes(self) -> list[str]:
        """A fingerprint of each image's pixels, before any crop or window."""
        return [summary.hash for summary in self.summaries()]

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
        """Each image as a row of a few pixels, for distances between cases."""
        every = (range(block.start, block.stop) for block in blocks(len(self), 1, 64))
        return np.concatenate(
            [self.thumbnails(rows, _THUMBNAIL).reshape(len(rows), -1) for rows in every]
        )

    def describe(self) -> str:
        cropped = f", cropped to the {self.crop}" if self.crop else ""
        files = sum(map(len, self.grouping.files))
        what = "images" if files == len(self) else f"cases in {files:,} files"
        return f"{len(self):,} {what}{cropped}"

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
        """Where the files are, unless some of the images are not in files."""
        paths = [str(store.location) for store in self.grouping.stores if store.location]
        return paths if len(paths) == len(self.grouping.stores) else None
