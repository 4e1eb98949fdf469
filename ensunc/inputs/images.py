"""`Images`: pictures from folders, zips and arrays, found by case id and read in batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from ensunc.errors import InputError
from ensunc.files import digest
from ensunc.hints import ArrayLike, Crop, Rows
from ensunc.inputs.ahead import ahead
from ensunc.inputs.base import SOLE_PART, Inputs, Parts
from ensunc.inputs.cases import Case, Summary
from ensunc.inputs.items import same_transforms
from ensunc.inputs.locate import MissingImages, locate_files
from ensunc.inputs.pixel_cache import PixelCache, stored_summaries, write_cache
from ensunc.inputs.pixels import Picture, resized
from ensunc.inputs.reading import Reading
from ensunc.inputs.stores import Place, Store
from ensunc.inputs.windows import FULL, STORED, Windows, choose_span
from ensunc.labels import as_text, locate
from ensunc.measures.split import threads
from ensunc.measures.spread import blocks
from ensunc.progress import bar

_THUMBNAIL = 8


_Result = TypeVar("_Result")


def _cause(error: Exception) -> str:
    return "not an image" if "cannot identify" in str(error) else str(error)


def _unreadable(causes: dict[str, str]) -> InputError:
    lines = "".join(f"\n  {name}: {cause}" for name, cause in causes.items())
    return InputError(f"{len(causes):,} images cannot be read. Replace or remove them:{lines}")


@dataclass(frozen=True)
class Images(Inputs):
    """Made by `read_images`. A batch is stretched to squares of `size`, if there is one."""

    stores: tuple[Store, ...] = field(repr=False)
    places: np.ndarray = field(repr=False)
    ids: np.ndarray | None = None
    reading: Reading = field(default_factory=Reading)
    size: int | None = None
    row_labels: np.ndarray | None = field(default=None, repr=False)
    cache: PixelCache | None = field(default=None, repr=False)
    window_was_chosen: bool = False
    # What checking has found, shared with every selection of these images.
    _checked: dict[tuple[Place, bool, bool], Summary] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.places)

    def names(self) -> list[str]:
        return [
            str((self.stores[s].names or range(self.stores[s].count))[i])
            for s, i in self.places.tolist()
        ]

    def take(self, rows: Rows) -> "Images":
        return replace(
            self,
            places=self.places[rows],
            ids=None if self.ids is None else self.ids[rows],
            row_labels=None,
        )

    def select(self, cases: ArrayLike) -> "Images":
        """The images of these cases, in their order."""
        if self.ids is not None and set(as_text(cases)) <= set(self.ids):
            return self.take(locate(cases, self.ids, "the images"))
        try:
            rows = locate_files(cases, self.names(), "the images")
        except MissingImages as error:
            rest = [case for case in as_text(cases) if case not in error.cases]
            try:  # One message for every fault, so that the user mends them in one go.
                self.select(rest).check()
            except InputError as also:
                raise InputError(f"{error}\n{also}") from None
            raise
        return replace(self, places=self.places[rows], ids=as_text(cases))

    @property
    def crop(self) -> Crop | None:
        return cast(Crop | None, self.reading.crop)

    def _place(self, row: int) -> Place:
        store, index = self.places[row].tolist()
        return store, index

    def case(self, row: int) -> Case:
        store, index = self._place(row)
        return Case(self.stores[store].content(index), self.reading)

    def _pictures(self, row: int, size: int | None) -> list[Picture]:
        cache = self.cache
        suits = cache is not None and (cache.crop, cache.size) == (self.crop, size)
        if cache and suits and (pictures := cache.pictures(self._place(row))):
            return pictures
        with self._naming(row):
            return self.case(row).pictures(size)

    @contextmanager
    def _naming(self, row: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.stores[self._place(row)[0]].has_files:
                raise
            raise _unreadable({self.take([row]).names()[0]: _cause(error)}) from error

    def _each(self, work: Callable[[int], _Result], rows: Iterable[int]) -> Iterator[_Result]:
        """Decoding leaves Python free, so files are read in threads, a few ahead."""
        if threads() == 1 or not all(store.has_files for store in self.stores):
            return map(work, rows)
        return ahead(work, rows, threads())

    def read(self, rows: Iterable[int], size: int | None = None) -> np.ndarray:
        """A batch (image, height, width, 3) of float32 from 0 to 1."""
        cases = list(self._each(partial(self._pictures, size=size), rows))
        windows = Windows.of(self.reading.window)
        if not windows.spans and any(picture.measured for case in cases for picture in case):
            windows = Windows.of(self.settled().reading.window)
        batch = [case[0].rgb(windows)[0] for case in cases]
        if len({image.shape for image in batch}) > 1:
            raise InputError("The images differ in size. Give one with --image-size (image_size=).")
        return np.stack(batch)

    def thumbnails(self, rows: Iterable[int], size: int) -> np.ndarray:
        """As `read`, but from any cache that is about large enough, and for looking at."""
        cached = self.cache and self.cache.size
        if not cached or cached < 0.75 * size:
            return self.read(rows, size)
        return np.stack([resized(image, size) for image in self.read(rows, cached)]).clip(0, 1)

    @property
    def repeatable(self) -> bool:
        return all(store.repeatable for store in self.stores)

    def _key(self, row: int) -> tuple[Place, bool, bool]:
        return self._place(row), self.reading.decoding == "full", self.reading.window == FULL

    def _examined(
        self, rows: Sequence[int], progress: bool, keep: bool = False
    ) -> Iterator[tuple[Summary, list[Picture]]]:
        """Each case's summary, and to `keep` its pictures; then one error for all that are bad."""

        def examine(row: int) -> tuple[Summary, list[Picture]] | str:
            try:
                with nullcontext() if self.repeatable else same_transforms():
                    case = self.case(row)
                return case.summary(), case.pictures(self.size) if keep else []
            except Exception as error:  # Each decoder has errors of its own.
                return _cause(error)

        causes = {}
        with bar(len(rows), "checking images", "image", progress and len(rows) > 0) as shown:
            for row, examined in zip(rows, self._each(examine, rows), strict=True):
                if isinstance(examined, str):
                    causes[self.take([row]).names()[0]] = examined
                else:
                    self._checked[self._key(row)] = examined[0]
                    yield examined
                shown.update()
        if causes:
            raise _unreadable(causes)

    def check(self, progress: bool = False) -> None:
        if rows := [row for row in range(len(self)) if self._key(row) not in self._checked]:
            deque(self._examined(rows, progress), maxlen=0)

    def summaries(self) -> list[Summary]:
        self.check()
        return [self._checked[self._key(row)] for row in range(len(self))]

    def settled(self, progress: bool = False) -> "Images":
        self.check(progress)
        windows, summaries = Windows.of(self.reading.window), self.summaries()
        ends = [summary.ends for summary in summaries if summary.ends]
        if windows.spans or not ends:
            return self
        own = any(summary.has_own_window for summary in summaries)
        chosen = Windows((choose_span(ends),), own or self.reading.window is not None)
        return replace(
            self, reading=replace(self.reading, window=str(chosen)), window_was_chosen=True
        )

    def record(self) -> Reading:
        """How these settled images are read, as far as that makes a difference to them."""
        decoding, window, summaries = self.reading.decoding, self.reading.window, self.summaries()
        if decoding != "full":
            decoding = "fast" if any(summary.is_large_jpeg for summary in summaries) else None
        if window != FULL and not any(summary.ends for summary in summaries):
            window = STORED if any(summary.has_own_window for summary in summaries) else None
        return Reading(self.crop, decoding, window)

    def read_as(self, trained: Reading) -> "Images":
        """With the reading of training, unless they were given another, which is an error."""
        given = self.reading
        if trained.crop != "any" and given.crop not in (None, trained.crop):
            raise InputError(
                f"These images have the crop {given.crop}, and those of training had "
                f"{trained.crop or 'none'}. Leave crop out."
            )
        given.require_like(trained, "These images have", "Leave it out, or read them")
        crop = given.crop if trained.crop == "any" else trained.crop
        window = given.window if trained.window in (None, STORED) else trained.window
        reading = Reading(crop, trained.decoding or given.decoding, window or trained.window)
        return replace(self, reading=reading)

    def as_first_release(self) -> "Images":
        window = None if self.window_was_chosen else self.reading.window
        reading = Reading(self.crop, self.reading.decoding or "full", window or FULL)
        return replace(self, reading=reading, cache=None)

    def longest_side(self) -> int:
        """That of the first image."""
        try:
            return self.case(0).longest_side()
        except Exception:
            self.check()  # It names this image with any others that are bad.
            raise

    @property
    def is_worth_caching(self) -> bool:
        if not self.repeatable:
            return False
        if any(store.has_files for store in self.stores):
            return True
        return self.size is not None and self.longest_side() > self.size

    def cached(self, path: Path, progress: bool = False, trusted: bool = False) -> "Images":
        """Checked, and read from a file of resized pixels, which is written unless it is there.

        One that is there is `trusted`, or else compared with the images.
        """
        first_release = self._key(0)[1:]
        key = digest(self.ids, self.crop, self.size, first_release)
        stored = stored_summaries(path, key)
        if stored and trusted:
            self._checked.update(zip(map(self._key, range(len(self))), stored, strict=True))
        elif not stored or [each.hash for each in stored] != self.row_hashes():
            write_cache(path, key, self._examined(range(len(self)), progress, keep=True))
        rows = {self._place(row): row for row in range(len(self))}
        return replace(self, cache=PixelCache(path, self.crop, self.size, rows))

    def remove_cache(self) -> None:
        if self.cache:
            self.cache.remove()

    def row_hashes(self) -> list[str]:
        """A fingerprint of each image's pixels, before any crop or window."""
        return [summary.hash for summary in self.summaries()]

    def digest(self) -> str:
        """Decoding, and a window of the full range, show in the hashes already."""
        window = self.settled().record().window
        return digest(self.row_hashes(), self.crop, *([] if window in (None, FULL) else [window]))

    def points(self) -> np.ndarray:
        """Each image as a row of a few pixels, for distances between cases."""
        every = (range(block.start, block.stop) for block in blocks(len(self), 1, 64))
        return np.concatenate(
            [self.thumbnails(rows, _THUMBNAIL).reshape(len(rows), -1) for rows in every]
        )

    def describe(self) -> str:
        cropped = f", cropped to the {self.crop}" if self.crop else ""
        return f"Inputs: {len(self):,} images{cropped}."

    def batch(self, rows: np.ndarray) -> Parts:
        return {SOLE_PART: self.read(rows, self.size).transpose(0, 3, 1, 2)}

    @property
    def from_images(self) -> bool:
        return True

    def pixel_hashes(self) -> list[str]:
        return self.row_hashes()

    def resized(self, size: int | None) -> "Images":
        return replace(self, size=size)

    def locations(self) -> list[str] | None:
        """Where the files are, unless some of the images are not in files."""
        paths = [str(store.location) for store in self.stores if store.location]
        return paths if len(paths) == len(self.stores) else None
