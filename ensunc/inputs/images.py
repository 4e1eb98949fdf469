"""`Images`: pictures from folders, zips and arrays, found by case id and read in batches."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import TypeAlias, cast

import numpy as np

from ensunc.errors import InputError, listing, one_of
from ensunc.files import digest, existing, paths_in
from ensunc.hints import ArrayLike, Crop, Indexable, PathLike, Rows
from ensunc.inputs.base import SOLE_PART, Inputs, Parts
from ensunc.inputs.items import carried_ids
from ensunc.inputs.pixels import CROPS, resized
from ensunc.inputs.stores import SUFFIXES, InMemory, Store, open_store
from ensunc.labels import as_ids, as_text, locate, require_unique
from ensunc.measures.spread import blocks
from ensunc.progress import bar

_THUMBNAIL = 8


def stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


def _plain(name: str) -> str:
    # macOS stores accents in file names apart from their letters.
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def locate_files(wanted: ArrayLike, names: Sequence[str], source: str) -> np.ndarray:
    """Find each id among file names, with or without their folders and extension."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        parts = PurePosixPath(_plain(name)).parts
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            for key in {tail, stem(tail)}:
                exact.setdefault(key, []).append(position)
            loose.setdefault(stem(tail).casefold(), []).append(position)
    depth = [len(PurePosixPath(_plain(name)).parts) for name in names]

    def find(case: str) -> list[int]:
        parts = _plain(case).split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            candidates = exact.get(tail) or loose.get(stem(tail).casefold(), [])
            whole = [position for position in candidates if depth[position] == len(parts) - start]
            # An id may have more folders than the file's name has, but never different ones.
            if whole or (candidates and not start):
                return whole or candidates
        return []

    ids = as_text(wanted)
    matches = [find(case) for case in ids]
    if missing := [case for case, candidates in zip(ids, matches, strict=True) if not candidates]:
        raise MissingImages(
            f"{len(missing):,} of {len(ids):,} cases are missing from {source}: "
            f"{listing(missing, 200)}. The names there look like {listing(names[:3])}. Add the "
            "files, or remove those cases.",
            set(missing),
        )
    for case, candidates in zip(ids, matches, strict=True):
        if len(candidates) > 1:
            raise InputError(
                f"Case {case} could be any of {listing(names[i] for i in candidates)}. Put the "
                "folder or the extension in the id, or remove the spare files."
            )
    positions = np.array([candidates[0] for candidates in matches], dtype=int)
    require_unique([names[i] for i in positions], "The files that different cases point to")
    return positions


def _hash_pixels(pixels: np.ndarray) -> str:
    content = pixels.tobytes() + str(pixels.shape).encode()
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


class MissingImages(InputError):
    def __init__(self, message: str, cases: set[str] | None = None) -> None:
        super().__init__(message)
        self.cases = cases or set()


@dataclass(frozen=True)
class Images(Inputs):
    """Made by `read_images`. A batch is stretched to squares of `size`, if there is one."""

    stores: tuple[Store, ...] = field(repr=False)
    places: np.ndarray = field(repr=False)
    ids: np.ndarray | None = None
    crop: Crop | None = None
    size: int | None = None
    row_labels: np.ndarray | None = field(default=None, repr=False)
    _hashes: dict[tuple[int, int], str] = field(default_factory=dict, repr=False)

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

    def pixels(self, row: int) -> np.ndarray:
        store, index = self.places[row]
        pixels = self.stores[store].pixels(int(index))
        return CROPS[self.crop](pixels) if self.crop else pixels

    def read(self, rows: Iterable[int], size: int | None = None) -> np.ndarray:
        """A batch (image, height, width, 3) of float32 from 0 to 1."""
        batch = [resized(self.pixels(row), size) for row in rows]
        if len({image.shape for image in batch}) > 1:
            raise InputError("The images differ in size. Give one with --image-size (image_size=).")
        return np.stack(batch)

    def batch(self, rows: np.ndarray) -> Parts:
        return {SOLE_PART: self.read(rows, self.size).transpose(0, 3, 1, 2)}

    @property
    def repeatable(self) -> bool:
        return True

    def check(self, progress: bool = False) -> None:
        broken = {}
        with bar(len(self), "checking images", "image", progress) as shown:
            for row, (store, index) in enumerate(self.places.tolist()):
                if (store, index) not in self._hashes:
                    try:
                        self._hashes[store, index] = _hash_pixels(self.stores[store].pixels(index))
                    except Exception as error:  # Each decoder has errors of its own.
                        unknown = "cannot identify" in str(error)
                        broken[row] = "not an image" if unknown else str(error)
                shown.update()
        if broken:
            names = self.names()
            lines = "".join(f"\n  {names[row]}: {cause}" for row, cause in broken.items())
            raise InputError(
                f"{len(broken):,} images cannot be read. Replace or remove them:{lines}"
            )

    def row_hashes(self) -> list[str]:
        """A fingerprint of each image's pixels, before any crop."""
        self.check()
        return [self._hashes[store, index] for store, index in self.places.tolist()]

    @property
    def from_images(self) -> bool:
        return True

    def pixel_hashes(self) -> list[str]:
        return self.row_hashes()

    def resized(self, size: int | None) -> "Images":
        return replace(self, size=size)

    def points(self) -> np.ndarray:
        """Each image as a row of a few pixels, for distances between cases."""
        rows = (np.arange(block.start, block.stop) for block in blocks(len(self), 1, 256))
        return np.concatenate([self.read(each, _THUMBNAIL).reshape(len(each), -1) for each in rows])

    def describe(self) -> str:
        cropped = f", cropped to the {self.crop}" if self.crop else ""
        return f"Inputs: {len(self):,} images{cropped}."

    def locations(self) -> list[str] | None:
        """Where the files are, unless some of the images are not in files."""
        paths = [str(store.location) for store in self.stores if store.location]
        return paths if len(paths) == len(self.stores) else None

    def digest(self) -> str:
        return digest(self.row_hashes(), self.crop)


def read_images(
    source: PathLike | Sequence[PathLike] | Indexable,
    *,
    cases: ArrayLike | None = None,
    crop: Crop | None = None,
) -> Images:
    """Images in folders, zips or NPZ files, or in an array or torch Dataset. None is read yet.

    A file's id is its name without the extension, with its folders if names repeat.

    Args:
        source: One path or several, or the array or Dataset. An NPZ holds `images` and `case`.
        cases: The ids of an array's or Dataset's images.
        crop: "fundus" cuts out a retina's disc; "centre" keeps the middle half of each side.

    >>> read_images(np.zeros((2, 8, 8), np.uint8), cases=["a", "b"]).select(["b"]).read([0]).shape
    (1, 8, 8, 3)
    """
    one_of("crop", crop, (None, *CROPS))
    row_labels = None
    if paths := paths_in(source):
        stores = tuple(open_store(existing(path).resolve()) for path in paths)
    else:
        stores = (InMemory(data := cast(Indexable, source)),)
        if cases is None:
            cases, row_labels = carried_ids(data)
    if cases is not None:
        if len(stores) != 1 or len(cases) != stores[0].count:
            raise InputError(
                f"There are {len(cases):,} ids for {stores[0].count:,} images. Give one each."
            )
        stores[0].names = list(as_ids(cases))
    places = np.array(
        [(s, i) for s, store in enumerate(stores) for i in range(store.count)], dtype=int
    )
    images = Images(stores, places.reshape(-1, 2), None, crop, row_labels=row_labels)
    if any(store.names is None for store in stores):
        return images
    ids = names = images.names()
    if all(store.has_files for store in stores):
        for shorten in (stem, lambda name: stem(name.rpartition("/")[2])):
            short = [shorten(name) for name in names]
            counts = Counter(short)
            ids = [s if counts[s] == 1 else long for s, long in zip(short, ids, strict=True)]
    require_unique(ids, "The images' names")
    return replace(images, ids=as_text(np.array(ids, dtype=object)))


ImagesLike: TypeAlias = Images | PathLike | Sequence[PathLike] | Indexable


def as_images(images: ImagesLike, crop: Crop | None) -> Images:
    if isinstance(images, Images):
        return replace(images, crop=crop) if crop else images
    return read_images(images, crop=crop)
