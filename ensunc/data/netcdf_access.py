"""Open NetCDF files on file systems without locks, and by non-ASCII paths on Windows."""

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

_LOCKING_VARIABLE = "HDF5_USE_FILE_LOCKING"
_WINDOWS = os.name == "nt"


@cache
def _import_netcdf4() -> ModuleType:
    """Import netCDF4 with HDF5's file locking off, since some clusters have no locks.

    That is safe because a file is only ever replaced whole.
    """
    if _LOCKING_VARIABLE in os.environ:
        return import_module("netCDF4")
    os.environ[_LOCKING_VARIABLE] = "FALSE"
    try:
        return import_module("netCDF4")
    finally:
        del os.environ[_LOCKING_VARIABLE]


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def _ascii_substitute(file: Path, name: str) -> Path | None:
    """Return a path to use instead where netCDF4 cannot open the file's: non-ASCII, on Windows."""
    if not _WINDOWS or str(file.resolve()).isascii():
        return None
    folder = _temporary_folder().name
    if sys.platform == "win32":
        # The folder's path includes the user's name, but its short (8.3) form is ASCII.
        short = ctypes.create_unicode_buffer(1024)
        ctypes.windll.kernel32.GetShortPathNameW(folder, short, len(short))
        folder = short.value or folder
    return Path(folder, f"{name}.nc")


@contextmanager
def _explain_lock_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if has_locks(file):
            raise
        raise InputError(
            f"{file} could not be opened ({error.strerror}), on a file system without locks. Set "
            f"{_LOCKING_VARIABLE}=FALSE before Python starts. If that does not help, the file is "
            "damaged."
        ) from error


@contextmanager
def readable_path(file: Path) -> Iterator[Path]:
    """Yield a path by which netCDF4 can read the file, which may be that of a copy."""
    _import_netcdf4()
    status = file.stat()
    copy = _ascii_substitute(file, digest(str(file.resolve()), status.st_mtime_ns, status.st_size))
    if copy and not copy.exists():
        os.replace(shutil.copyfile(file, copy.with_suffix(".part")), copy)
    with _explain_lock_errors(file):
        yield copy or file


@contextmanager
def create_netcdf(file: Path) -> Iterator["netCDF4.Dataset"]:
    substitute = _ascii_substitute(file, uuid.uuid4().hex)
    with _explain_lock_errors(file):
        dataset = _import_netcdf4().Dataset(substitute or file, "w")
    with dataset:
        yield dataset
    if substitute:
        shutil.move(substitute, file)
