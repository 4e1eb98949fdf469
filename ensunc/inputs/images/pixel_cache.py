"""Resized pictures in a file, so that no image is decoded twice and none is kept in memory."""

import json
import threading
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ensunc.errors import InputError
from ensunc.inputs.images.cases import Summary
from ensunc.inputs.images.pixels import Picture
from ensunc.inputs.images.stores import Files
from ensunc.storage.files import to_json
from ensunc.storage.writing import atomic_write

PIXELS = "pixels.cache"
_INDEX = "index.json"
_OPENING = threading.Lock()
# A picture's shape and type, whether it is measured and inverted, and its places.
_Layout = tuple[list[int], str, bool, bool, list[float] | None]


def write_cache(path: Path, key: str, cases: Iterable[tuple[Summary, list[Picture]]]) -> None:
    """A zip without compression, whose checksums tell of damage."""
    summaries, layouts = [], []
    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for row, (summary, pictures) in enumerate(cases):
            archive.writestr(str(row), b"".join(picture.frames.tobytes() for picture in pictures))
            summaries.append(summary)
            layouts.append(
                [
                    (p.frames.shape, p.frames.dtype.name, p.measured, p.inverted, p.places)
                    for p in pictures
                ]
            )
        archive.writestr(_INDEX, to_json({"key": key, "summaries": summaries, "layouts": layouts}))


def stored_summaries(path: Path, key: str) -> list[Summary] | None:
    """Those of a whole cache that was written under this key, if there is one."""
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read(_INDEX))
        return [Summary(*each) for each in index["summaries"]] if index["key"] == key else None
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, TypeError):
        return None


@dataclass
class PixelCache:
    """It opens its file when first read, so it can travel to a worker."""

    path: Path
    crop: str | None
    size: int | None
    rows: dict[Files, int]
    _archive: zipfile.ZipFile | None = None
    _layouts: list[list[_Layout]] = field(default_factory=list)

    def pictures(self, place: Files) -> list[Picture] | None:
        """None if the file is not there, as on a worker that sees the images alone."""
        try:
            if (archive := self._opened()) is None:
                return None
            data, start, pictures = archive.read(str(row := self.rows[place])), 0, []
        except zipfile.BadZipFile as error:
            raise InputError(
                f"{self.path} is damaged ({error}). Delete it: it is made again from the images."
            ) from error
        for shape, kind, measured, inverted, places in self._layouts[row]:
            frames = np.frombuffer(data, kind, int(np.prod(shape)), start).reshape(shape)
            pictures.append(Picture(frames, measured, inverted, places=places))
            start += frames.nbytes
        return pictures

    def _opened(self) -> zipfile.ZipFile | None:
        with _OPENING, suppress(FileNotFoundError):
            if self._archive is None:
                archive = zipfile.ZipFile(self.path)
                self._archive, self._layouts = archive, json.loads(archive.read(_INDEX))["layouts"]
        return self._archive

    def remove(self) -> None:
        if self._archive:
            self._archive.close()
        self._archive = None
        with suppress(OSError):  # Windows keeps a file that a worker still has open.
            self.path.unlink()

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_archive": None, "_layouts": []}
