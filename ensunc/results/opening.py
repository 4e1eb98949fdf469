"""Opening NetCDF files, through memory where the C library cannot reach them.

It cannot on a file system without locks, or under a Windows path with letters beyond ASCII.
"""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from ensunc.writing import has_locks

if TYPE_CHECKING:
    import netCDF4

_IN_MEMORY = "in-memory.nc"


def _is_reachable(file: Path) -> bool:
    return (sys.platform != "win32" or str(file.resolve()).isascii()) and has_locks(file)


def source_of(file: Path) -> "Path | xr.backends.NetCDF4DataStore":
    """What xarray can open."""
    import netCDF4

    if _is_reachable(file):
        return file
    with open(file, "rb") as opened:
        mapped = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    return xr.backends.NetCDF4DataStore(netCDF4.Dataset(_IN_MEMORY, memory=mapped))


@contextmanager
def created(file: Path) -> Iterator["netCDF4.Dataset"]:
    import netCDF4

    file.touch()
    if _is_reachable(file):
        with netCDF4.Dataset(file, "w") as dataset:
            yield dataset
        return
    dataset = netCDF4.Dataset(_IN_MEMORY, "w", memory=1)
    try:
        yield dataset
    finally:
        content = dataset.close()
    file.write_bytes(content)
