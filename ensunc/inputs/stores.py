"""Places that hold images. Each opens its files when first read, so it can travel to a worker."""

import shutil
import tempfile
import threading
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ensunc.errors import InputError, listing
from ensunc.files import damaged, open_zip, read_arrays
from ensunc.hints import Indexable
from ensunc.inputs.items import item
from ensunc.labels import as_text
from ensunc.writing import NO_ROOM

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
ID_ARRAYS = ("case", "cases", "id", "ids")
# A store's number, and that of an image in it.
Place = tuple[int, int]
_LARGEST_FILE = 1 << 30
_OPENING = threading.Lock()


def _is_image(name: str) -> bool:
    hidden = any(
        part == "__MACOSX" or (part[0] == "." and part != "..")
        for part in PurePosixPath(name).parts
    )
    return name.lower().endswith(SUFFIXES) and not hidden


def _require_small(size: int) -> None:
    if size > _LARGEST_FILE:
        raise InputError("larger than 1 GiB; tile it")


class Store:
    """`names` are file names inside the store, or ids; None if the images have only positions."""

    names: list[str] | None = None
    location: Path | None = None
    has_files = False
    # Whether an image is the same at every reading, and threads may read side by side.
    repeatable = True
    count = 0
    _handle: Any = None

    def content(self, index: int) -> bytes | np.ndarray:
        raise NotImplementedError

    def _open(self) -> Any:
        raise NotImplementedError

    def handle(self) -> Any:
        with _OPENING:
            if self._handle is None:
                self._handle = self._open()
        return self._handle

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_handle": None}


class Folder(Store):
    has_files = True

    def __init__(self, path: Path) -> None:
        self.location = path
        self.root = path if path.is_dir() else path.parent
        files = [p for p in path.rglob("*") if not p.is_dir()] if path.is_dir() else [path]
        self.names: list[str] = sorted(
            filter(_is_image, (p.relative_to(self.root).as_posix() for p in files))
        )
        self.count = len(self.names)

    def content(self, index: int) -> bytes:
        path = self.root / self.names[index]
        _require_small(path.stat().st_size)
        return path.read_bytes()


class Zip(Store):
    has_files = True

    def __init__(self, path: Path) -> None:
        self.location = self.path = path
        self.names: list[str] = sorted(filter(_is_image, self.handle().namelist()))
        self.count = len(self.names)

    def _open(self) -> zipfile.ZipFile:
        return open_zip(self.path)

    def content(self, index: int) -> bytes:
        _require_small(self.handle().getinfo(self.names[index]).file_size)
        return self.handle().read(self.names[index])


class Npz(Store):
    """An array of images, unpacked to a temporary file and mapped, never held in memory."""

    def __init__(self, path: Path) -> None:
        self.location = self.path = path
        self.count = len(self.handle())
        if path.suffix == ".npz":
            for ids in read_arrays(path, only=ID_ARRAYS).values():
                self.names = list(as_text(ids.ravel()))
        if self.names is not None and len(self.names) != self.count:
            raise InputError(
                f"{path} has {len(self.names)} ids for {self.count} images. Correct it."
            )

    def _open(self) -> np.ndarray:
        try:
            if self.path.suffix == ".npy":
                return np.load(self.path, mmap_mode="r", allow_pickle=False)
            with open_zip(self.path) as archive, tempfile.TemporaryFile() as unpacked:
                with archive.open(self._entry(archive)) as packed:
                    first = np.lib.format.read_magic(packed) == (1, 0)
                    read = (
                        np.lib.format.read_array_header_1_0
                        if first
                        else np.lib.format.read_array_header_2_0
                    )
                    shape, fortran, dtype = read(packed)
                    if dtype.kind not in "biuf":
                        raise InputError(
                            f"{self.path} holds {dtype}, not pixels. Save one array of numbers."
                        )
                    shutil.copyfileobj(packed, unpacked, 1 << 20)
                unpacked.flush()
                return np.memmap(unpacked, dtype, "r", shape=shape, order="F" if fortran else "C")
        except InputError:
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise OSError(
                    f"{self.path} could not be unpacked into {tempfile.gettempdir()} "
                    f"({error.strerror}). Free some space, or name another folder in TMPDIR."
                ) from error
            raise damaged(self.path, error) from error

    def _entry(self, archive: zipfile.ZipFile) -> str:
        names = [name for name in archive.namelist() if name.removesuffix(".npy") not in ID_ARRAYS]
        if "images.npy" not in names and len(names) != 1:
            raise InputError(
                f"{self.path} holds {listing(names)}. Name the array of pixels 'images'."
            )
        return "images.npy" if "images.npy" in names else names[0]

    def content(self, index: int) -> np.ndarray:
        return np.asarray(self.handle()[index])


class InMemory(Store):
    def __init__(self, data: Indexable) -> None:
        self.data, self.count = data, len(data)
        # A Dataset may draw random transforms, or share one open file among its items.
        self.repeatable = getattr(data, "repeatable", False) or hasattr(data, "__array__")

    def content(self, index: int) -> np.ndarray:
        return item(self.data, index)


def open_store(path: Path) -> Store:
    if path.is_dir() or path.suffix.lower() in SUFFIXES:
        store: Store = Folder(path)
    elif path.suffix in (".npz", ".npy"):
        store = Npz(path)
    elif path.suffix.lower() == ".zip":
        store = Zip(path)
    else:
        raise InputError(f"{path} is not a folder, zip, NPZ or image. For a table, use --features.")
    if not store.count:
        raise InputError(
            f"{path} holds no PNG, JPEG or TIFF images. Check the path, or convert them."
        )
    return store
