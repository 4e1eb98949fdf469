"""Variables with a map for each case, such as masks, of which only one case is in memory at a time.

Such a variable has the dimension `case`, perhaps others, and last ([z,] y, x). A case that is
smaller than the largest is padded at the ends, with NaN or with -1.
"""

import tempfile
import threading
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike
from xarray.backends import BackendArray
from xarray.core import indexing

from ensunc.storage.writing import write_error

SPATIAL = ("z", "y", "x")
# In a variable's encoding, and among its attributes in a file, this marks it as read by case.
BY_CASE = "ensunc_by_case"


def spatial_dims(count: int) -> tuple[str, ...]:
    return SPATIAL[-count:]


def is_by_case(array: xr.Variable | xr.DataArray) -> bool:
    return bool(array.encoding.get(BY_CASE)) and "case" in array.dims


def as_volume(values: np.ndarray, leading: int = 0) -> np.ndarray:
    """Give the values three spatial axes after their `leading` ones, so an image is one slice."""
    return values.reshape(*values.shape[:leading], *(1, 1, *values.shape[leading:])[-3:])


class _MapsByCase(BackendArray):
    """`read` gives one case's values, which have every axis but `case_axis`."""

    def __init__(
        self, read: Callable[[int], np.ndarray], shape: list[int], case_axis: int, dtype: DTypeLike
    ) -> None:
        self.read, self.case_axis = read, case_axis
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)

    def __deepcopy__(self, memo: object) -> "_MapsByCase":
        return self  # It never changes.

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def _select(self, key: tuple) -> np.ndarray:
        chosen = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        result = np.empty([positions.size for positions in chosen], self.dtype)
        by_case = np.moveaxis(result, self.case_axis, 0)
        within = key[: self.case_axis] + key[self.case_axis + 1 :]
        for position, row in enumerate(chosen[self.case_axis].ravel().tolist()):
            values = self._read_padded(row)
            for axis, index in enumerate(within):
                kept = index if isinstance(index, slice) else np.atleast_1d(index)
                values = values[(slice(None),) * axis + (kept,)]
            by_case[position] = values
        return result.reshape([positions.size for positions in chosen if positions.ndim])

    def _read_padded(self, row: int) -> np.ndarray:
        values, shape = self.read(row), np.delete(self.shape, self.case_axis)
        if values.size == shape.prod():
            return values.reshape(shape)
        if values.ndim > len(shape):  # It is a single slice, and the variable has no z.
            values = values.squeeze(-3)
        padded = np.full(shape, np.nan if self.dtype.kind == "f" else -1, self.dtype)
        padded[tuple(map(slice, values.shape))] = values
        return padded


def lazy_maps(
    read: Callable[[int], np.ndarray],
    dims: Sequence[Hashable],
    shapes: Sequence[Sequence[int]],
    dtype: DTypeLike,
) -> xr.Variable:
    """Make a variable that calls `read` for a case only when its values are needed.

    `dims` are all of its dimensions, and `shapes` has the shape of each case. If `dims` lack z,
    a case may still have that axis, with one slice.
    """
    shape = np.max(shapes, axis=0).tolist()
    if len(shape) == len(dims):
        del shape[-3]
    case_axis = list(dims).index("case")
    shape.insert(case_axis, len(shapes))
    array = indexing.LazilyIndexedArray(_MapsByCase(read, shape, case_axis, dtype))
    return xr.Variable(dims, array, encoding={BY_CASE: True})


def read_case(maps: xr.Variable, row: int, leading: Sequence[Hashable]) -> np.ndarray:
    """Return one case's values as (*leading, z, y, x), without any padding."""
    case = maps.isel(case=row)
    others = [dim for dim in case.dims if dim not in leading]
    if set(others) <= set(SPATIAL):
        others.sort(key=SPATIAL.index)
    values = case.values.transpose([case.dims.index(dim) for dim in (*leading, *others)])
    values = as_volume(values, len(leading))
    first = values[(0,) * len(leading)]
    is_filled = ~np.isnan(first) if first.dtype.kind == "f" else first >= 0
    if is_filled[-1, -1, -1] or not is_filled.any():
        return values
    ends = [positions.max() + 1 for positions in np.nonzero(is_filled)]
    return values[..., : ends[0], : ends[1], : ends[2]]


def concat_maps(parts: Sequence[xr.Variable]) -> xr.Variable:
    """Join variables along `case`, without reading them."""
    leading = [dim for dim in parts[0].dims if dim not in ("case", *SPATIAL)]
    places = [(part, row) for part in parts for row in range(part.sizes["case"])]
    shapes = [[part.sizes.get(dim, 1) for dim in (*leading, *SPATIAL)] for part, _ in places]
    dims = max((part.dims for part in parts), key=len)
    return lazy_maps(partial(_read_place, places, leading), dims, shapes, parts[0].dtype)


def _read_place(
    places: Sequence[tuple[xr.Variable, int]], leading: Sequence[Hashable], row: int
) -> np.ndarray:
    return read_case(*places[row], leading)


class _Record(NamedTuple):
    offset: int
    length: int
    shape: tuple[int, ...]
    dtype: np.dtype


class MapStore:
    """Named lists of arrays, compressed in a temporary file that lasts as long as the store."""

    def __init__(self) -> None:
        self._records: dict[str, list[_Record]] = defaultdict(list)
        self._open(b"")

    def _open(self, content: bytes) -> None:
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._write(content)

    def _write(self, content: bytes) -> int:
        try:
            offset = self._file.seek(0, 2)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            place = f"A temporary file in {tempfile.gettempdir()}, which TMPDIR can change,"
            raise write_error(place, error) from error
        return offset

    def __getstate__(self) -> tuple[dict[str, list[_Record]], bytes]:
        """A worker gets its own copy of the file, since it may be on another machine."""
        with self._lock:
            self._file.seek(0)
            return self._records, self._file.read()

    def __setstate__(self, state: tuple[dict[str, list[_Record]], bytes]) -> None:
        self._records, content = state
        self._open(content)

    def append(self, **arrays: np.ndarray) -> None:
        for name, values in arrays.items():
            content = zlib.compress(values.tobytes(), level=1)
            with self._lock:
                offset = self._write(content)
            self._records[name].append(_Record(offset, len(content), values.shape, values.dtype))

    def read(self, name: str, row: int) -> np.ndarray:
        offset, length, shape, dtype = self._records[name][row]
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(length)
        return np.frombuffer(zlib.decompress(content), dtype).reshape(shape)

    def variable(self, name: str, dims: Sequence[str], with_z: bool = False) -> xr.Variable:
        """`dims` come before the spatial ones. The arrays must end in (z, y, x)."""
        shapes = [record.shape for record in self._records[name]]
        spatial = spatial_dims(3 if with_z or any(shape[-3] > 1 for shape in shapes) else 2)
        dtype = self._records[name][0].dtype
        return lazy_maps(partial(self.read, name), (*dims, *spatial), shapes, dtype)
