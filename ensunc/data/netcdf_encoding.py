"""Convert xarray's variables and attributes to the types that a NetCDF file can hold."""

import json
import re
import unicodedata
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text
from ensunc.data.maps import BY_CASE, is_by_case
from ensunc.data.marks import SEEN_GROUPS
from ensunc.errors import InputError
from ensunc.storage.files import digest, to_json

if TYPE_CHECKING:
    import netCDF4

# This attribute marks integer labels that are stored as text.
INTEGER_LABELS = "ensunc_integer"
# The most cases, cells and entries along any other dimension in one HDF5 chunk.
_CHUNK_CASES = 4096
_CHUNK_CELLS = 1 << 20
_CHUNK_OTHER_DIMS = 1 << 16
# A NetCDF name starts with a letter or digit, has no slash or control character, and does not end
# in a space.
_NAME = re.compile(r"[^\W_][^/\x00-\x1f\x7f\ud800-\udfff]*(?<! )")
# The netCDF library accepts a name of 256 bytes, but then cannot open the file.
_MAX_NAME_BYTES = 255
# HDF5 has no checksum for a long attribute, and these ones decide scores and cut-offs.
_CHECKED = (
    *("validation", "folds", "rater_pairs", "rater_offsets"),
    *("temperatures", "raters_per_case", SEEN_GROUPS),
)
_CHECKSUMS = "ensunc_checksums"
_JSON_KEYS = "ensunc_json"
_LONG_NAMES = {
    "probability": "predicted probability of each class",
    "votes": "number of raters who gave each grade",
    "reading_value": "each measurement of the case",
    "rater_variance": "predicted variance between the raters of a case",
    "grade_value": "value or rank of each grade",
    "component_weight": "weight of each component of a panel model",
    "component_probability": "distribution of grades in each component of a panel model",
}


def stored_name(name: str) -> str:
    """Return a name as the netCDF library stores it, which is in composed Unicode."""
    return unicodedata.normalize("NFC", name)


def is_valid_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and len(stored_name(name).encode()) <= _MAX_NAME_BYTES


def write_variable(
    group: "netCDF4.Dataset", name: str, variable: xr.Variable, first_case: int, growing: bool
) -> None:
    """Write a variable from `first_case` on. With `growing`, more cases can be added later."""
    values, dims, attrs = _encode_variable(name, variable, growing)
    if not all(map(is_valid_name, [name, *dims])):
        raise InputError(f"NetCDF cannot hold a variable named {name!r}. Rename it.")
    if name not in group.variables:
        _create_variable(group, name, values, dims, growing)
        long_name = _LONG_NAMES.get(name, name.replace("_", " "))
        group[name].setncatts({"long_name": long_name} | attrs)
    if values.size:
        region = tuple(
            slice(first_case, first_case + size) if dim == "case" else slice(0, size)
            for dim, size in zip(dims, values.shape, strict=True)
        )
        group[name][region or ...] = values  # A scalar has an empty region.


def _encode_variable(
    name: str, variable: xr.Variable, growing: bool
) -> tuple[np.ndarray, list[str], dict[str, object]]:
    values = variable.values
    dims = [str(dim) for dim in variable.dims]
    attrs = encode_attributes(variable.attrs)
    if is_by_case(variable):
        attrs[BY_CASE] = "true"
    dtype = values.dtype
    is_text = dtype.kind in "OUST"
    if dtype.kind == "b":
        values = values.astype(np.int8)
        attrs["dtype"] = "bool"
    elif dtype == np.float16:
        values = values.astype(np.float32)
    elif dtype.kind in "iu" and dims == [name] and not growing:
        if (values[1:] <= values[:-1]).any():
            # CF requires numeric coordinates to be in order, so shuffled ids are stored as text.
            is_text = True
            attrs[INTEGER_LABELS] = "true"
    elif dtype.kind in "Mm":
        encoded = xr.conventions.encode_cf_variable(xr.Variable(variable.dims, values))
        values = encoded.values
        attrs |= encoded.attrs
    if is_text:
        text = np.array([label.encode() for label in as_text(values.ravel())], dtype=bytes)
        values = text.view("S1").reshape(*values.shape, text.itemsize)
        dims.append(f"{name}_strlen")
        attrs["_Encoding"] = "utf-8"
    return values, dims, attrs


def _create_variable(
    group: "netCDF4.Dataset", name: str, values: np.ndarray, dims: list[str], growing: bool
) -> None:
    is_map = {"y", "x"} <= set(dims)
    chunks = []
    for dim, size in zip(dims, values.shape, strict=True):
        if dim not in group.dimensions:
            unlimited = growing and "case" in dims and dim in ("case", f"{name}_strlen")
            group.createDimension(dim, None if unlimited else size)
        largest_chunk = _CHUNK_OTHER_DIMS
        if is_map and dim in ("case", "z"):  # Maps are read a case or a slice at a time.
            largest_chunk = 1
        elif dim == "case":
            cells_per_case = max(1, values.size // max(1, size))
            largest_chunk = min(_CHUNK_CASES, _CHUNK_CELLS // cells_per_case)
        chunks.append(max(1, min(size, largest_chunk)))
    stored = group.createVariable(
        name, values.dtype, dims, zlib=is_map, chunksizes=chunks or None, fletcher32=bool(dims)
    )
    if is_map:  # Nothing is read back, so a cache would only take memory.
        stored.set_var_chunk_cache(size=_CHUNK_CELLS)
    stored.set_auto_maskandscale(False)
    stored.set_auto_chartostring(False)


def _is_native_attribute(value: object) -> bool:
    if isinstance(value, str):
        return value != "" and value.isascii() and value.isprintable()
    return isinstance(value, float | np.number) or (type(value) is int and abs(value) < 2**63)


def encode_attributes(attrs: Mapping[Hashable, object]) -> dict[str, object]:
    """Store as JSON whatever is not a number or plain text, and add checksums."""
    encoded: dict[str, object] = {}
    json_keys = []
    for key, value in attrs.items():
        name = stored_name(str(key))
        if not _NAME.fullmatch(name):
            raise InputError(f"NetCDF cannot hold an attribute named {key!r}. Rename it.")
        if _is_native_attribute(value):
            encoded[name] = value
        else:
            encoded[name] = to_json(value)
            json_keys.append(name)
    if json_keys:
        encoded[_JSON_KEYS] = json.dumps(json_keys)
    if checked := [name for name in _CHECKED if isinstance(encoded.get(name), str)]:
        encoded[_CHECKSUMS] = json.dumps({name: digest(encoded[name]) for name in checked})
    return encoded


def decode_attributes(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Undo `encode_attributes`, and verify the checksums."""
    decoded = {
        key: value.item() if isinstance(value, np.generic) else value
        for key, value in attrs.items()
    }
    for key, checksum in json.loads(decoded.pop(_CHECKSUMS, "{}")).items():
        if key in decoded and digest(decoded[key]) != checksum:
            raise ValueError(f"the checksum of its attribute {key} is wrong")
    for key in json.loads(decoded.pop(_JSON_KEYS, "[]")):
        if key in decoded:
            decoded[key] = json.loads(decoded[key])
    return decoded
