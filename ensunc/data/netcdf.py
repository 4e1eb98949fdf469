"""Reading and writing results. docs/file-format.md gives the reasons for each choice."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import one_finding
from ensunc.data.labels import as_text
from ensunc.data.marks import (
    SEEN_CASE,
    SEEN_GROUP,
    SEEN_GROUPS,
    seen_cases,
    seen_group_hashes,
    with_seen_groups,
)
from ensunc.data.netcdf_access import created, readable
from ensunc.errors import InputError
from ensunc.hints import PathLike
from ensunc.measures.spread import blocks
from ensunc.storage.files import damaged, digest, existing, to_json
from ensunc.storage.manifests import check_format
from ensunc.storage.writing import atomic_write, unwritten
from ensunc.version import __version__

if TYPE_CHECKING:
    import netCDF4

Chunks = int | Literal["auto"] | Mapping[str, int] | None
# Format 2 is a group for each finding. A single dataset is still written as format 1.
FORMAT = 2
_FINDINGS = "ensunc_findings"
_CHUNK_CASES = 4096
_BLOCK_CELLS = 1 << 23
_NAME = re.compile(r"[^\W_][^/\x00-\x1f]*(?<! )")
_OWN = {"Conventions": "CF-1.11", "title": "ensunc dataset", "history": f"ensunc {__version__}"}
# HDF5 has no checksum for a long attribute, and these ones decide scores and cut-offs.
_CHECKED = ("validation", "folds", "rater_pairs", "temperatures", "raters_per_case", SEEN_GROUPS)
_CHECKSUMS = "ensunc_checksums"
_LONG_NAMES = {
    "probability": "predicted probability of each class",
    "votes": "number of raters who gave each grade",
    "grade_value": "value or rank of each grade",
    "component_weight": "weight of each component of a panel model",
    "component_probability": "distribution of grades in each component of a panel model",
}


def save(ds: xr.Dataset | xr.DataArray | xr.DataTree, path: PathLike) -> None:
    """Write predictions, grades or any result as NetCDF-4.

    Args:
        ds: Its attributes may be None, booleans, lists and dicts. Dask-backed data is written
            block by block. A tree of findings becomes a group for each.
        path: A file that is there is replaced only once the new one is whole.

    >>> save(xr.Dataset({"score": ("case", [0.1, 0.9])}, {"case": ["a", "b"]}), "scores.nc")
    >>> load("scores.nc").score.sel(case="b").item()
    0.9
    """
    if isinstance(ds, xr.DataTree) and ds.children:
        with appending(path, growing=False) as append:
            append(ds)
        return
    ds = one_finding(ds)
    if isinstance(ds, xr.DataArray):
        ds = with_seen_groups(ds.to_dataset(name=ds.name or "score"), seen_group_hashes(ds))
    if not isinstance(ds, xr.Dataset):
        raise InputError(f"save takes a dataset and then a path, not a {type(ds).__name__} first.")
    lazy = any(v.chunks for v in ds.variables.values()) and bool(ds.sizes.get("case"))
    with appending(path, growing=lazy) as append:
        for piece in case_blocks(ds) if lazy else [ds]:
            append(piece)


def case_blocks(ds: xr.Dataset, path: PathLike | None = None) -> Iterator[xr.Dataset]:
    """A lazy dataset as pieces that fit in memory."""
    cases = ds.sizes["case"]
    # A label costs as much as some tens of numbers.
    cells = sum(
        v.size * (32 if v.dtype.kind in "OUS" else 1)
        for v in ds.variables.values()
        if "case" in v.dims
    )
    for block in blocks(cases, cells // max(cases, 1), _BLOCK_CELLS):
        with reading(path) if path else nullcontext():
            piece = ds.isel(case=block).compute()
        yield piece


@contextmanager
def appending(
    path: PathLike, growing: bool = True
) -> Iterator[Callable[[xr.Dataset | xr.DataTree], None]]:
    """Yield a function that adds a dataset's cases to the file, which appears once all are in."""
    written: Counter[str] = Counter()

    def add(group: "netCDF4.Dataset", ds: xr.Dataset, version: int) -> None:
        if not (start := written[group.path]):
            format_ = {"ensunc_format": np.int32(version)}
            group.setncatts(_OWN | _encode_attributes(ds.attrs) | format_)
        for name, variable in ds.variables.items():
            if not start or "case" in variable.dims:
                _write(group, str(name), variable, start, growing)
        written[group.path] += ds.sizes.get("case", 0)

    def append(ds: xr.Dataset | xr.DataTree) -> None:
        with _writing(path):
            if isinstance(ds, xr.Dataset):
                return add(file, ds, 1)
            add(file, ds.to_dataset().assign_attrs({_FINDINGS: list(ds.children)}), FORMAT)
            for name, node in ds.children.items():
                if node.children or not _NAME.fullmatch(name):
                    raise InputError(
                        f"{name!r} cannot be saved as a finding. Rename or flatten it."
                    )
                add(file.createGroup(name), node.to_dataset(inherit=False), FORMAT)

    with atomic_write(path) as temporary, ExitStack() as opened:
        with _writing(path):
            file = opened.enter_context(created(temporary))
        try:
            yield append
        finally:
            with _writing(path):
                opened.close()


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        raise unwritten(path, error) from error


def _write(
    file: "netCDF4.Dataset", name: str, variable: xr.Variable, start: int, growing: bool
) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"NetCDF cannot hold a variable named {name!r}. Rename it.")
    values, dims, attrs = (
        variable.values,
        [str(d) for d in variable.dims],
        _encode_attributes(variable.attrs),
    )
    kind = values.dtype.kind
    if kind == "b":
        values, attrs["dtype"] = values.astype(np.int8), "bool"
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    elif kind in "iu" and dims == [name] and not growing and (values[1:] <= values[:-1]).any():
        # CF wants numeric coordinates in order, so shuffled ids go in as text.
        kind, attrs["ensunc_integer"] = "O", "true"
    elif kind in "Mm":
        coded = xr.conventions.encode_cf_variable(xr.Variable(variable.dims, values))
        values, attrs = coded.values, attrs | coded.attrs
    if kind in "OUST":
        text = np.array([label.encode() for label in as_text(values.ravel())], dtype=bytes)
        values = text.view("S1").reshape(*values.shape, text.itemsize)
        dims, attrs["_Encoding"] = [*dims, f"{name}_strlen"], "utf-8"
    if name not in file.variables:
        _define(file, name, values, dims, growing)
        file[name].setncatts({"long_name": _LONG_NAMES.get(name, name.replace("_", " "))} | attrs)
    if values.size:
        offsets = [start if dim == "case" else 0 for dim in dims]
        where = tuple(slice(o, o + n) for o, n in zip(offsets, values.shape, strict=True))
        file[name][where or ...] = values


def _define(
    file: "netCDF4.Dataset", name: str, values: np.ndarray, dims: list[str], growing: bool
) -> None:
    chunks = []
    per_case = (
        max(1, values.size // max(1, values.shape[dims.index("case")])) if "case" in dims else 1
    )
    for dim, size in zip(dims, values.shape, strict=True):
        if dim not in file.dimensions:
            grows = growing and "case" in dims and dim in ("case", f"{name}_strlen")
            file.createDimension(dim, None if grows else size)
        most = min(_CHUNK_CASES, max(1, (1 << 20) // per_case)) if dim == "case" else 1 << 16
        chunks.append(max(1, min(size, most)))
    stored = file.createVariable(
        name, values.dtype, dims, chunksizes=chunks or None, fletcher32=bool(dims)
    )
    stored.set_auto_maskandscale(False)
    stored.set_auto_chartostring(False)


def _encode_attributes(attrs: Mapping[Hashable, object]) -> dict[str, object]:
    encoded: dict[str, object] = {}
    as_json = []
    for key, value in attrs.items():
        if not _NAME.fullmatch(str(key)):
            raise InputError(f"NetCDF cannot hold an attribute named {key!r}. Rename it.")
        number = isinstance(value, float | np.number) or (type(value) is int and abs(value) < 2**63)
        if number or (isinstance(value, str) and value.isascii() and value.isprintable() and value):
            encoded[str(key)] = value
        else:
            encoded[str(key)] = to_json(value)
            as_json.append(key)
    if as_json:
        encoded["ensunc_json"] = json.dumps(as_json)
    if checked := [key for key in _CHECKED if isinstance(encoded.get(key), str)]:
        encoded[_CHECKSUMS] = json.dumps({key: digest(encoded[key]) for key in checked})
    return encoded


def decode_attributes(attrs: dict[Any, Any]) -> dict[Any, Any]:
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in attrs.items()}
    for key, checksum in json.loads(plain.pop(_CHECKSUMS, "{}")).items():
        if key in plain and digest(plain[key]) != checksum:
            raise ValueError(f"the checksum of its attribute {key} is wrong")
    for key in json.loads(plain.pop("ensunc_json", "[]")):
        if key in plain:
            plain[key] = json.loads(plain[key])
    return plain


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn the many ways in which a bad file fails into one message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, KeyError, AttributeError) as error:
        raise damaged(path, error) from error


def open_lazily(path: PathLike, chunks: Chunks = None, group: str | None = None) -> xr.Dataset:
    """A file's dataset with nothing read yet, not even the ids."""
    file = existing(path)
    with reading(path):
        with readable(file) as source:
            ds = xr.open_dataset(
                source,
                engine="netcdf4",
                group=group,
                chunks=chunks,
                cache=False,
                create_default_indexes=False,
            )
        try:
            check_format(ds.attrs.get("ensunc_format", FORMAT), FORMAT, path)
            ds.attrs = decode_attributes(ds.attrs)
            for variable in ds.variables.values():
                variable.attrs, variable.encoding = decode_attributes(variable.attrs), {}
        except BaseException:
            ds.close()
            raise
    return ds


def load(path: PathLike, *, chunks: Chunks = None) -> xr.Dataset:
    """Read a file written by `save`, whole, and close it. Several findings come back as a tree.

    Args:
        path: The NetCDF file.
        chunks: With these, such as {"case": 100_000}, the arrays stay on disk as Dask arrays.

    >>> save(xr.Dataset(attrs={"tuned": {"rate": None}}), "empty.nc")
    >>> load("empty.nc").attrs["tuned"]
    {'rate': None}
    """
    root = _loaded(path, chunks, None)
    if not (names := root.attrs.pop(_FINDINGS, None)):
        return root
    nodes = {name: _loaded(path, chunks, name) for name in names}
    return cast(xr.Dataset, xr.DataTree.from_dict({"/": root} | nodes))


def lists_findings(ds: xr.Dataset) -> bool:
    """Of a file that is opened lazily."""
    return _FINDINGS in ds.attrs


def _loaded(path: PathLike, chunks: Chunks, group: str | None) -> xr.Dataset:
    ds = open_lazily(path, chunks, group)
    with reading(path):
        if chunks is None:
            with ds:
                ds = ds.compute()
        for dim in [dim for dim in ds.dims if dim in ds.variables]:
            labels, attrs = ds[dim].values, dict(ds[dim].attrs)
            if attrs.pop("ensunc_integer", None):
                labels = labels.astype(np.int64)
            elif labels.dtype.kind in "OSU":
                labels = pd.Index(as_text(labels), dtype=object)
            ds = ds.assign_coords({dim: (dim, labels, attrs)})
    if (
        "probability" in ds
        and "data_digest" in ds.attrs
        and SEEN_CASE not in ds
        and "case" in ds.dims
    ):
        ds[SEEN_CASE] = ("case", seen_cases(ds))  # So that it can be joined with new predictions.
    marks = (SEEN_CASE,) if "probability" in ds else (SEEN_CASE, SEEN_GROUP)
    return ds.set_coords([name for name in marks if name in ds])
