"""Save and load results as NetCDF files. docs/file-format.md describes the format."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import count
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import is_tree, one_finding
from ensunc.data.labels import as_text
from ensunc.data.maps import BY_CASE, is_by_case
from ensunc.data.marks import SEEN_CASE, SEEN_GROUP, seen_cases, seen_group_hashes, with_seen_groups
from ensunc.data.netcdf_access import create_netcdf, readable_path
from ensunc.data.netcdf_encoding import (
    INTEGER_LABELS,
    decode_attributes,
    encode_attributes,
    is_valid_name,
    stored_name,
    write_variable,
)
from ensunc.errors import InputError, format_list
from ensunc.hints import PathLike
from ensunc.measures.spread import blocks
from ensunc.storage.files import damaged, existing
from ensunc.storage.manifests import check_format
from ensunc.storage.writing import atomic_write, write_error
from ensunc.version import __version__

if TYPE_CHECKING:
    import netCDF4

Chunks = int | Literal["auto"] | Mapping[str, int] | None
# A file gets the lowest format that describes it, so that earlier releases can read it.
_ONE_DATASET = 1
_GROUP_PER_FINDING = 2
_RENAMED_GROUPS = 3
FORMAT = _RENAMED_GROUPS
# These root attributes list the findings and, in format 3, the group that holds each.
_FINDINGS = "ensunc_findings"
_GROUPS = "ensunc_groups"
_HOW_TO_OPEN = "how_to_open"
_DEFAULT_ATTRS: dict[Hashable, object] = {
    "Conventions": "CF-1.11",
    "title": "ensunc dataset",
    "history": f"ensunc {__version__}",
}
# Section 2.7 of CF allows these attributes only at the root, so a group has them under other names.
_NAME_IN_GROUP: dict[Hashable, Hashable] = {
    "Conventions": "ensunc_conventions",
    "external_variables": "ensunc_external_variables",
}
_BLOCK_CELLS = 1 << 23
# A text label takes about as much memory as this many numbers.
_CELLS_PER_LABEL = 32


def save(ds: xr.Dataset | xr.DataArray | xr.DataTree, path: PathLike) -> None:
    """Write predictions, grades or any result as NetCDF-4.

    Parameters
    ----------
    ds : xarray.Dataset, xarray.DataArray or xarray.DataTree
        What to save. Its attributes may include None, booleans, lists and dicts. A dataset backed
        by Dask is written block by block. A tree is written with one group for each finding.
    path : str or path-like
        The file to write. An existing file is replaced only once the new one is complete.

    Examples
    --------
    >>> save(xr.Dataset({"score": ("case", [0.1, 0.9])}, {"case": ["a", "b"]}), "scores.nc")
    >>> load("scores.nc").score.sel(case="b").item()
    0.9
    """
    if not is_tree(ds):
        ds = one_finding(ds)
    if isinstance(ds, xr.DataArray):
        ds = with_seen_groups(ds.to_dataset(name=ds.name or "score"), seen_group_hashes(ds))
    if not isinstance(ds, xr.Dataset | xr.DataTree):
        raise InputError(f"save takes a dataset and then a path, not a {type(ds).__name__} first.")
    with appending(path, growing=_is_lazy(ds)) as append:
        append(ds)


def _is_lazy(ds: xr.Dataset | xr.DataTree) -> bool:
    if not isinstance(ds, xr.Dataset) or not ds.sizes.get("case"):
        return False
    return any(array.chunks or is_by_case(array) for array in ds.variables.values())


def case_blocks(ds: xr.Dataset, path: PathLike | None = None) -> Iterator[xr.Dataset]:
    """Yield a lazy dataset in blocks of cases that fit in memory. Errors name `path`."""
    n_cases = ds.sizes["case"]
    cells = 0
    for variable in ds.variables.values():
        if "case" in variable.dims:
            is_text = variable.dtype.kind in "OUS"
            cells += variable.size * (_CELLS_PER_LABEL if is_text else 1)
    for rows in blocks(n_cases, cells // max(n_cases, 1), _BLOCK_CELLS):
        with _read_errors(path) if path else nullcontext():
            block = ds.isel(case=rows).compute()
        yield block


class _Writer:
    """Adds datasets, or trees of findings, to an open file."""

    def __init__(self, file: "netCDF4.Dataset", path: PathLike, growing: bool) -> None:
        self.file = file
        self.path = path
        self.growing = growing
        self.cases_written: Counter[str] = Counter()
        self.group_of_finding: dict[str, str] = {}

    def append(self, ds: xr.Dataset | xr.DataTree) -> None:
        if isinstance(ds, xr.DataTree):
            with _write_errors(self.path):
                self._write_tree(ds)
            return
        for block in case_blocks(ds) if _is_lazy(ds) else [ds]:
            with _write_errors(self.path):
                self._write(self.file, block, _DEFAULT_ATTRS | ds.attrs, _ONE_DATASET)

    def _write_tree(self, tree: xr.DataTree) -> None:
        root_attrs = _DEFAULT_ATTRS | tree.attrs
        self._write(self.file, tree.to_dataset(), root_attrs, _GROUP_PER_FINDING)
        for finding, node in tree.children.items():
            if node.children:
                raise InputError(f"{finding!r} cannot be saved as a finding. Flatten it.")
            if finding not in self.group_of_finding:
                self.group_of_finding[finding] = self._choose_group_name(finding)
            group = self.file.createGroup(self.group_of_finding[finding])
            attrs = _DEFAULT_ATTRS | node.attrs
            if attrs["Conventions"] == root_attrs["Conventions"]:
                del attrs["Conventions"]
            attrs = {_NAME_IN_GROUP.get(key, key): value for key, value in attrs.items()}
            self._write(group, node.to_dataset(inherit=False), attrs, _GROUP_PER_FINDING)
        root_attrs[_FINDINGS] = list(self.group_of_finding)
        root_attrs[_HOW_TO_OPEN] = (
            "Each finding is a NetCDF group, so this root looks empty. Open them all with "
            "xarray.open_datatree(path) or ensunc.load(path), or one with "
            f"xarray.open_dataset(path, group={next(iter(self.group_of_finding.values()))!r})."
        )
        version = _GROUP_PER_FINDING
        if any(finding != group for finding, group in self.group_of_finding.items()):
            root_attrs[_GROUPS] = list(self.group_of_finding.values())
            version = _RENAMED_GROUPS
        _write_attributes(self.file, root_attrs, version)

    def _choose_group_name(self, finding: str) -> str:
        """Use the finding's name if NetCDF stores it unchanged, and otherwise a numbered one."""
        taken = {*self.file.groups, *self.file.variables, *self.file.dimensions}
        if is_valid_name(finding) and stored_name(finding) == finding and finding not in taken:
            return finding
        numbered = (f"finding_{number}" for number in count(len(self.file.groups) + 1))
        return next(name for name in numbered if name not in taken)

    def _write(
        self, group: "netCDF4.Dataset", ds: xr.Dataset, attrs: dict[Hashable, object], version: int
    ) -> None:
        first_case = self.cases_written[group.path]
        if first_case == 0:
            _write_attributes(group, attrs, version)
        for name, variable in ds.variables.items():
            if first_case == 0 or "case" in variable.dims:
                write_variable(group, str(name), variable, first_case, self.growing)
        self.cases_written[group.path] += ds.sizes.get("case", 0)


def _write_attributes(
    group: "netCDF4.Dataset", attrs: dict[Hashable, object], version: int
) -> None:
    group.setncatts(encode_attributes(attrs) | {"ensunc_format": np.int32(version)})


@contextmanager
def appending(
    path: PathLike, growing: bool = True
) -> Iterator[Callable[[xr.Dataset | xr.DataTree], None]]:
    """Yield a function that adds cases to a file. The file appears when the block ends.

    With `growing=False`, the dimensions have fixed sizes and the function may be called only once.
    """
    with atomic_write(path) as temporary, ExitStack() as stack:
        with _write_errors(path):
            file = stack.enter_context(create_netcdf(temporary))
        try:
            yield _Writer(file, path, growing).append
        finally:
            with _write_errors(path):
                stack.close()


@contextmanager
def _write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        raise write_error(path, error) from error


@contextmanager
def _read_errors(path: PathLike) -> Iterator[None]:
    """Turn the many ways in which a bad file fails into one message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, KeyError, AttributeError) as error:
        raise damaged(path, error) from error


def open_lazily(path: PathLike, chunks: Chunks = None, group: str | None = None) -> xr.Dataset:
    """Open a file without reading any array, not even the case ids."""
    file = existing(path)
    with _read_errors(path):
        with readable_path(file) as source:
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
                variable.attrs = decode_attributes(variable.attrs)
                variable.encoding = {BY_CASE: True} if variable.attrs.pop(BY_CASE, None) else {}
        except BaseException:
            ds.close()
            raise
    return ds


def load(path: PathLike, *, chunks: Chunks = None) -> xr.Dataset | xr.DataTree:
    """Read a file that `save` wrote.

    Parameters
    ----------
    path : str or path-like
        The NetCDF file.
    chunks : int, "auto" or dict, optional
        Chunk sizes, such as `{"case": 100_000}`. With them, the arrays stay on disk as Dask arrays.
        By default the whole file is read into memory and closed, except that the masks and maps
        that ensunc made stay on disk until they are needed.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        What was saved. A file of several findings gives a tree with one dataset for each.

    Examples
    --------
    >>> save(xr.Dataset(attrs={"tuned": {"rate": None}}), "empty.nc")
    >>> load("empty.nc").attrs["tuned"]
    {'rate': None}
    """
    root = _load_group(path, chunks, None)
    findings = root.attrs.pop(_FINDINGS, None)
    if not findings:
        return root
    root.attrs.pop(_HOW_TO_OPEN, None)
    original_names = {in_group: name for name, in_group in _NAME_IN_GROUP.items()}
    inherited = {key: value for key, value in root.attrs.items() if key == "Conventions"}
    children = {}
    with _read_errors(path):
        groups = root.attrs.pop(_GROUPS, None) or map(stored_name, findings)
        for finding, group in zip(findings, groups, strict=True):
            ds = _load_group(path, chunks, group)
            attrs = {original_names.get(key, key): value for key, value in ds.attrs.items()}
            ds.attrs = inherited | attrs
            children[finding] = xr.DataTree(ds)
    return xr.DataTree(root, children)


def load_dataset(path: PathLike) -> xr.Dataset:
    """Read a file that must hold one dataset, and not a tree of findings."""
    loaded = load(path)
    if isinstance(loaded, xr.DataTree):
        raise InputError(
            f"{path} holds the findings {format_list(loaded.children)}, where one is needed. "
            "Give a file of one finding."
        )
    return loaded


def lists_findings(ds: xr.Dataset) -> bool:
    """Whether a dataset from `open_lazily` is the root of a file of several findings."""
    return _FINDINGS in ds.attrs


def _load_group(path: PathLike, chunks: Chunks, group: str | None) -> xr.Dataset:
    ds = open_lazily(path, chunks, group)
    with _read_errors(path):
        if chunks is None and any(map(is_by_case, ds.variables.values())):
            for variable in ds.variables.values():
                if not is_by_case(variable):
                    variable.load()
        elif chunks is None:
            with ds:
                ds = ds.compute()
        for dim in [dim for dim in ds.dims if dim in ds.variables]:
            labels = ds[dim].values
            attrs = dict(ds[dim].attrs)
            if attrs.pop(INTEGER_LABELS, None):
                labels = labels.astype(np.int64)
            elif labels.dtype.kind in "OSU":
                labels = pd.Index(as_text(labels), dtype=object)
            ds = ds.assign_coords({dim: (dim, labels, attrs)})
    are_predictions = "probability" in ds or ("mean" in ds and "member" in ds["mean"].dims)
    from_ensemble = are_predictions and "data_digest" in ds.attrs
    if from_ensemble and SEEN_CASE not in ds and "case" in ds.dims:
        # New predictions have this coordinate, and can only be joined with others that have it.
        ds[SEEN_CASE] = ("case", seen_cases(ds))
    marks = (SEEN_CASE,) if are_predictions else (SEEN_CASE, SEEN_GROUP)
    return ds.set_coords([name for name in marks if name in ds])
