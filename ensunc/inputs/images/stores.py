"""Places that hold images. Each opens its files when first read, so it can travel to a worker."""

import re
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from ensunc.data.labels import as_text
from ensunc.errors import InputError, format_list
from ensunc.hints import Indexable
from ensunc.inputs.images import dicom, nifti
from ensunc.inputs.items import item
from ensunc.storage.files import damaged, open_zip, read_arrays
from ensunc.storage.writing import NO_ROOM

BITMAPS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
SUFFIXES = (*BITMAPS, *nifti.SUFFIXES, *dicom.SUFFIXES)
# DICOM files often have no extension, or a name of numbers and dots.
_WITHOUT_EXTENSION = re.compile(r"[^.]*|.*\.\d+")
ID_ARRAYS = ("case", "cases", "id", "ids")
# Those of one case: each a store's number, and that of a file or array in it.
Files = tuple[tuple[int, int], ...]
_LARGEST_FILE = 1 << 30
_OPENING = threading.Lock()


def _images_among(names: Iterable[str], opened: Callable[[str], IO[bytes]]) -> list[str]:
    def is_image(name: str) -> bool:
        parts = PurePosixPath(name).parts
        hidden = any(part == "__MACOSX" or (part[0] == "." and part != "..") for part in parts)
        if hidden or name.endswith("/") or parts[-1] == "DICOMDIR":
            return False
        if not _WITHOUT_EXTENSION.fullmatch(parts[-1]):
            return name.lower().endswith(SUFFIXES)
        with suppress(OSError), opened(name) as file:
            start = file.read(132)
            if len(start) < 132 and parts[-1][-1].isdigit():
                cut_short.append(name)
            return dicom.is_dicom(start)
        return False

    cut_short: list[str] = []
    images = list(filter(is_image, names))
    # Beside DICOM files, a numbered one that is all but empty is a slice whose copying failed.
    with_dicom = {PurePosixPath(name).parent for name in images if is_dicom_name(name)}
    return sorted(images + [name for name in cut_short if PurePosixPath(name).parent in with_dicom])


def is_image_file(path: Path) -> bool:
    return bool(_images_among([path.name], lambda _: open(path, "rb")))


def is_dicom_name(name: str) -> bool:
    """Of the names in a store."""
    return not name.lower().endswith((*BITMAPS, *nifti.SUFFIXES))


def _require_small(size: int) -> None:
    if size > _LARGEST_FILE:
        raise InputError("larger than 1 GiB; tile it")


class Store:
    """`names` are file names inside the store, or ids; None if the images have only positions."""

    names: list[str] | None = None
    location: Path | None = None
    has_files = False
    # Put before its names where they would repeat those of another store.
    prefix = ""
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
        names = (file.relative_to(self.root).as_posix() for file in files)
        self.names: list[str] = _images_among(names, lambda name: (self.root / name).open("rb"))
        self.count = len(self.names)

    def content(self, index: int) -> bytes:
        path = self.root / self.names[index]
        _require_small(path.stat().st_size)
        return path.read_bytes()


class Listed(Folder):
    """The files that a table names, each relative to the table's folder or absolute."""

    def __init__(self, root: Path, names: list[str], table: Path | None) -> None:
        self.root, self.names, self.count, self.location = root, names, len(names), table


class Zip(Store):
    has_files = True

    def __init__(self, path: Path) -> None:
        self.location = self.path = path
        self.names: list[str] = _images_among(self.handle().namelist(), self.handle().open)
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
                f"{self.path} holds {format_list(names)}. Name the array of pixels 'images'."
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
    if path.is_dir() or is_image_file(path):
        store: Store = Folder(path)
    elif path.suffix in (".npz", ".npy"):
        store = Npz(path)
    elif path.suffix.lower() == ".zip":
        store = Zip(path)
    else:
        raise InputError(f"{path} is not a folder, zip, NPZ or image. For a table, use --features.")
    if not store.count:
        raise InputError(
            f"{path} holds no PNG, JPEG, TIFF, DICOM or NIfTI. Check the path, or convert them. "
            "Zips in a folder are not opened; name them one by one."
        )
    return store
