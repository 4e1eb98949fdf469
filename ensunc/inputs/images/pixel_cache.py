"""A file of resized pixels, so that no image is decoded twice and none is kept in memory.

The file is an uncompressed zip, whose checksums reveal damage. It has an entry of raw pixels for
each case, named by the case's row, and a JSON index.
"""

import json
import threading
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ensunc.errors import InputError
from ensunc.inputs.images.cases import CaseSummary
from ensunc.inputs.images.loading import CheckedCase
from ensunc.inputs.images.pixels import DecodedImage
from ensunc.inputs.images.stores import CaseFiles
from ensunc.storage.files import to_json
from ensunc.storage.writing import atomic_write

PIXELS = "pixels.cache"
_INDEX = "index.json"
_OPEN_LOCK = threading.Lock()


class _ViewLayout(NamedTuple):
    """What is needed to rebuild a `DecodedImage` from its bytes. It is stored by position."""

    shape: tuple[int, ...]
    dtype: str
    needs_window: bool
    inverted: bool
    positions: list[float] | None


def write_cache(path: Path, key: str, cases: Iterable[CheckedCase]) -> None:
    summaries = []
    layouts = []
    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for row, summary, views in cases:
            archive.writestr(str(row), b"".join(view.frames.tobytes() for view in views))
            summaries.append(summary)
            layouts.append([_describe_layout(view) for view in views])
        archive.writestr(_INDEX, to_json({"key": key, "summaries": summaries, "layouts": layouts}))


def _describe_layout(view: DecodedImage) -> _ViewLayout:
    return _ViewLayout(
        view.frames.shape, view.frames.dtype.name, view.needs_window, view.inverted, view.positions
    )


def read_summaries(path: Path, key: str) -> list[CaseSummary] | None:
    """Return None unless there is a complete cache that was written under this key."""
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read(_INDEX))
        if index["key"] != key:
            return None
        return [CaseSummary(*fields) for fields in index["summaries"]]
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, TypeError):
        return None


def are_current(stored: list[CaseSummary], current: list[CaseSummary]) -> bool:
    if stored[0].header_hash is None:  # Format 2 has no such hashes to compare.
        current = [summary._replace(header_hash=None) for summary in current]
    return to_json(stored) == to_json(current)


@dataclass
class PixelCache:
    """A reader of the cache. It opens the file on first use, so it can be sent to a worker."""

    path: Path
    crop: str | None
    size: int | None
    rows: dict[CaseFiles, int]
    _archive: zipfile.ZipFile | None = None
    _layouts: list[list[_ViewLayout]] = field(default_factory=list)

    def read_case(self, files: CaseFiles) -> list[DecodedImage] | None:
        """Return None if the cache is absent, as it is on a worker that only sees the images."""
        try:
            archive = self._open()
            if archive is None:
                return None
            row = self.rows[files]
            data = archive.read(str(row))
        except zipfile.BadZipFile as error:
            raise InputError(
                f"{self.path} is damaged ({error}). Delete it: it is made again from the images."
            ) from error
        views = []
        offset = 0
        for shape, dtype, needs_window, inverted, positions in self._layouts[row]:
            frames = np.frombuffer(data, dtype, int(np.prod(shape)), offset).reshape(shape)
            views.append(DecodedImage(frames, needs_window, inverted, positions=positions))
            offset += frames.nbytes
        return views

    def _open(self) -> zipfile.ZipFile | None:
        with _OPEN_LOCK, suppress(FileNotFoundError):
            if self._archive is None:
                archive = zipfile.ZipFile(self.path)
                self._layouts = json.loads(archive.read(_INDEX))["layouts"]
                self._archive = archive
        return self._archive

    def remove(self) -> None:
        if self._archive:
            self._archive.close()
        self._archive = None
        with suppress(OSError):  # Windows cannot delete a file that a worker still has open.
            self.path.unlink()

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_archive": None, "_layouts": []}
