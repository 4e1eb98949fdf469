"""Opening NetCDF files where their C library alone cannot: without locks, and on Windows."""

import ctypes
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ensunc.errors import InputError
from ensunc.storage.files import digest
from ensunc.storage.writing import has_locks

if TYPE_CHECKING:
    import netCDF4

_LOCKING = "HDF5_USE_FILE_LOCKING"
_WINDOWS = os.name == "nt"


@cache
def _library() -> ModuleType:
    """Loaded without HDF5's locks, which some clusters lack. Files here are only replaced whole."""
    if _LOCKING in os.environ:
        return import_module("netCDF4")
    os.environ[_LOCKING] = "FALSE"
    try:
        return import_module("netCDF4")
    finally:
        del os.environ[_LOCKING]


@cache
def _spare_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def _stand_in(file: Path, name: str) -> Path | None:
    """On Windows, the library cannot open a path with letters beyond ASCII."""
    if not _WINDOWS or str(file.resolve()).isascii():
        return None
    folder = _spare_folder().name
    if sys.platform == "win32":  # The temporary folder holds the user's name, but has a short one.
        short = ctypes.create_unicode_buffer(1024)
        ctypes.windll.kernel32.GetShortPathNameW(folder, short, len(short))
        folder = short.value or folder
    return Path(folder, f"{name}.nc")


@contextmanager
def _blaming_locks(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if has_locks(file):
            raise
        raise InputError(
            f"{file} could not be opened ({error.strerror}), on a file system without locks. Set "
            f"{_LOCKING}=FALSE before Python starts. If that does not help, the file is damaged."
        ) from error


@contextmanager
def readable(file: Path) -> Iterator[Path]:
    """The path to open the file by, in this context."""
    _library()
    about = file.stat()
    copy = _stand_in(file, digest(str(file.resolve()), about.st_mtime_ns, about.st_size))
    if copy and not copy.exists():
        os.replace(shutil.copyfile(file, copy.with_suffix(".part")), copy)
    with _blaming_locks(file):
        yield copy or file


@contextmanager
def created(file: Path) -> Iterator["netCDF4.Dataset"]:
    stand_in = _stand_in(file, uuid.uuid4().hex)
    with _blaming_locks(file):
        dataset = _library().Dataset(stand_in or file, "w")
    with dataset:
        yield dataset
    if stand_in:
        shutil.move(stand_in, file)
