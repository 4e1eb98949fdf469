"""Stores of images: folders, zips, NumPy files, and arrays or Datasets in memory."""

import re
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Generic, TypeVar

import numpy as np

from ensunc.data.labels import as_text
from ensunc.errors import InputError, format_list
from ensunc.hints import Indexable
from ensunc.inputs.images import bitmaps, dicom, nifti
from ensunc.inputs.images.dicom_objects import is_dicom
from ensunc.inputs.items import item
from ensunc.storage import limits
from ensunc.storage.files import damaged, open_zip, read_arrays
from ensunc.storage.writing import DISK_FULL

SUFFIXES = (*bitmaps.SUFFIXES, *nifti.SUFFIXES, *dicom.SUFFIXES)
# The names under which an NPZ file may hold its case ids.
ID_ARRAYS = ("case", "cases", "id", "ids")
# The index of a store, and the index of a file or an array within that store.
FileIndex = tuple[int, int]
CaseFiles = tuple[FileIndex, ...]
# DICOM files often have no extension, or a name of numbers and dots.
_WITHOUT_EXTENSION = re.compile(r"[^.]*|.*\.\d+")
_DICOM_PREAMBLE_BYTES = 132
# The index of a medium, under its standard name and under that of Philips.
_DIRECTORY_FILES = ("DICOMDIR", "DIRFILE")
_OPEN_LOCK = threading.Lock()
_Handle = TypeVar("_Handle")


def _find_images(names: Iterable[str], open_file: Callable[[str], IO[bytes]]) -> list[str]:
    """Pick out the images: by extension, or by their first bytes if they have none."""
    images = []
    truncated = []
    for name in names:
        parts = PurePosixPath(name).parts
        if (
            any(map(_is_hidden, parts))
            or name.endswith("/")
            or parts[-1].upper() in _DIRECTORY_FILES
        ):
            continue
        if _WITHOUT_EXTENSION.fullmatch(parts[-1]):
            with suppress(OSError), open_file(name) as file:
                preamble = file.read(_DICOM_PREAMBLE_BYTES)
                if is_dicom(preamble):
                    images.append(name)
                elif len(preamble) < _DICOM_PREAMBLE_BYTES and name[-1].isdigit():
                    truncated.append(name)
        elif name.lower().endswith(SUFFIXES):
            images.append(name)
    # Beside DICOM files, a nearly empty numbered file is a slice whose copying failed. It is kept,
    # so that checking the images reports it.
    dicom_folders = {PurePosixPath(name).parent for name in images if is_dicom_name(name)}
    images += [name for name in truncated if PurePosixPath(name).parent in dicom_folders]
    return sorted(images)


def _is_hidden(part: str) -> bool:
    return part == "__MACOSX" or (part.startswith(".") and part != "..")


def is_image_file(path: Path) -> bool:
    return bool(_find_images([path.name], lambda _: open(path, "rb")))


def is_dicom_name(name: str) -> bool:
    """Whether a file that is already known to be an image is DICOM."""
    return not name.lower().endswith((*bitmaps.SUFFIXES, *nifti.SUFFIXES))


def _require_small(size: int) -> None:
    if size > limits.IMAGE_BYTES:
        raise InputError("larger than 1 GiB; tile it")


class Store:
    """A numbered collection of image files or arrays."""

    count = 0
    # The names of the files or the ids of the arrays, or None if the images have only positions.
    names: list[str] | None = None
    # Put before the names if they would otherwise repeat those of another store.
    prefix = ""
    location: Path | None = None
    has_files = False
    # Whether an image is the same each time it is read, and threads may read at the same time.
    repeatable = True

    def read(self, index: int) -> bytes | np.ndarray:
        raise NotImplementedError


class _SingleFileStore(Store, Generic[_Handle]):
    """It opens its file on first use and is pickled without it, so it can be sent to a worker."""

    _handle: _Handle | None = None

    def _open(self) -> _Handle:
        raise NotImplementedError

    def handle(self) -> _Handle:
        with _OPEN_LOCK:
            if self._handle is None:
                self._handle = self._open()
        return self._handle

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_handle": None}


class FileStore(Store):
    """Files on disk, whose names are absolute or relative to `root`."""

    has_files = True

    def __init__(self, root: Path, names: list[str], location: Path | None) -> None:
        self.root = root
        self.names: list[str] = names
        self.count = len(names)
        self.location = location

    def read(self, index: int) -> bytes:
        path = self.root / self.names[index]
        _require_small(path.stat().st_size)
        return path.read_bytes()


def list_images(folder: Path) -> list[str]:
    """The images at any depth in a folder, by their paths relative to it."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    return _find_images(names, lambda name: (folder / name).open("rb"))


class ZipStore(_SingleFileStore[zipfile.ZipFile]):
    has_files = True

    def __init__(self, path: Path) -> None:
        self.location = self.path = path
        self.names: list[str] = _find_images(self.handle().namelist(), self.handle().open)
        self.count = len(self.names)

    def _open(self) -> zipfile.ZipFile:
        return open_zip(self.path)

    def read(self, index: int) -> bytes:
        _require_small(self.handle().getinfo(self.names[index]).file_size)
        return self.handle().read(self.names[index])


class NumpyStore(_SingleFileStore[np.ndarray]):
    """An array of images in an NPY or NPZ file. It is memory-mapped, and never loaded whole."""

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
            with open_zip(self.path) as archive, archive.open(self._find_entry(archive)) as entry:
                return self._unpack(entry)
        except InputError:
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            if isinstance(error, OSError) and error.errno in DISK_FULL:
                raise OSError(
                    f"{self.path} could not be unpacked into {tempfile.gettempdir()} "
                    f"({error.strerror}). Free some space, or name another folder in TMPDIR."
                ) from error
            raise damaged(self.path, error) from error

    def _find_entry(self, archive: zipfile.ZipFile) -> str:
        names = [name for name in archive.namelist() if name.removesuffix(".npy") not in ID_ARRAYS]
        if "images.npy" in names:
            return "images.npy"
        if len(names) != 1:
            raise InputError(
                f"{self.path} holds {format_list(names)}. Name the array of pixels 'images'."
            )
        return names[0]

    def _unpack(self, entry: IO[bytes]) -> np.ndarray:
        """Copy an entry of the archive to a temporary file, since only a file can be mapped."""
        if np.lib.format.read_magic(entry) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(entry)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(entry)
        if dtype.kind not in "biuf":
            raise InputError(f"{self.path} holds {dtype}, not pixels. Save one array of numbers.")
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(entry, unpacked, 1 << 20)
            unpacked.flush()
            return np.memmap(unpacked, dtype, "r", shape=shape, order="F" if is_fortran else "C")

    def read(self, index: int) -> np.ndarray:
        return np.asarray(self.handle()[index])


class MemoryStore(Store):
    """An array or a torch Dataset."""

    def __init__(self, data: Indexable) -> None:
        self.data = data
        self.count = len(data)
        # A Dataset may draw random transforms, or share one open file among its items.
        self.repeatable = getattr(data, "repeatable", False) or hasattr(data, "__array__")

    def read(self, index: int) -> np.ndarray:
        return item(self.data, index)


def open_store(path: Path) -> Store:
    store: Store
    if path.is_dir():
        store = FileStore(path, list_images(path), location=path)
    elif is_image_file(path):
        store = FileStore(path.parent, [path.name], location=path)
    elif path.suffix in (".npz", ".npy"):
        store = NumpyStore(path)
    elif path.suffix.lower() == ".zip":
        store = ZipStore(path)
    else:
        raise InputError(f"{path} is not a folder, zip, NPZ or image. For a table, use `features`.")
    if not store.count:
        raise InputError(
            f"{path} holds no PNG, JPEG, TIFF, DICOM or NIfTI. Check the path, or convert them. "
            "Zips in a folder are not opened; name them one by one."
        )
    return store
