"""Split the uncertainty at every position of a map, such as a segmentation's pixels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from ensunc.analysis.rater_model import PARTS as PARTS
from ensunc.data.findings import one_finding
from ensunc.data.maps import BY_CASE, SPATIAL, MapStore, is_by_case, lazy_maps, read_case
from ensunc.errors import warn
from ensunc.hints import Measure, Predictions
from ensunc.measures.decomposition import decompose_array
from ensunc.measures.spread import need_order
from ensunc.predictions.arrays import from_arrays
from ensunc.predictions.dataset import class_values
from ensunc.predictions.layout import extra_dims


def as_maps(predictions: Predictions) -> xr.Dataset | None:
    if isinstance(predictions, xr.DataArray) and extra_dims(predictions):
        return one_finding(from_arrays(predictions))
    if isinstance(predictions, xr.Dataset) and "probability" in predictions:
        has_pixels = {"class", "y", "x"} <= set(predictions.probability.dims)
        return predictions if has_pixels or extra_dims(predictions.probability) else None
    return None


def decompose_maps(ds: xr.Dataset, measure: Measure) -> xr.Dataset:
    p = ds.probability
    if p.encoding.get(BY_CASE) and "case" not in p.dims:  # One case was selected, with its padding.
        for dim in set(SPATIAL) & set(p.dims):
            p = p.dropna(dim, how="all")
    values = class_values(ds)
    if measure == "variance":
        need_order(values, "variance")
    if "member" not in p.dims:
        p = p.expand_dims("member")
    if p.sizes["member"] < 2:
        warn("Epistemic uncertainty needs at least two members; with one it is 0 by construction.")
    dtype = np.result_type(p.dtype, np.float32)

    def split_block(block: np.ndarray) -> tuple[np.ndarray, ...]:
        flat = np.moveaxis(block, -2, 0).reshape(block.shape[-2], -1, block.shape[-1])
        names = np.broadcast_to("unknown (one place of a map)", flat.shape[1])
        parts = decompose_array(flat, measure, values, cases=names)
        return tuple(part.reshape(block.shape[:-2]).astype(dtype) for part in parts)

    if is_by_case(p) and {"y", "x"} <= set(p.dims):
        parts = _split_by_case(p, split_block)
    else:
        parts = xr.apply_ufunc(
            split_block,
            p.chunk({"member": -1, "class": -1}) if p.chunks else p,
            input_core_dims=[["member", "class"]],
            output_core_dims=[[], [], []],
            dask="parallelized",
            output_dtypes=[dtype] * 3,
            keep_attrs=False,
        )
    units = {"units": "bit"} if measure == "entropy" else {}
    named = {name: part.assign_attrs(units) for name, part in zip(PARTS, parts, strict=True)}
    result = xr.Dataset(named, attrs={"measure": measure, "method": ds.attrs.get("method", "uvc")})
    return result.assign_coords({name: ds[name] for name in result.coords})


def _split_by_case(
    p: xr.DataArray, split_block: Callable[[np.ndarray], tuple[np.ndarray, ...]]
) -> list[xr.DataArray]:
    store, cases = MapStore(), p.sizes["case"]
    for row in range(cases):
        by_pixel = np.moveaxis(read_case(p.variable, row, ["member", "class"]), (0, 1), (-2, -1))
        store.append(**dict(zip(PARTS, split_block(by_pixel), strict=True)))
    dims = ["case", *(dim for dim in SPATIAL if dim in p.dims)]
    shapes = [[p.sizes.get(dim, 1) for dim in SPATIAL]] * cases
    coords = p.isel({"member": 0, "class": 0}, drop=True).coords
    parts = {name: lazy_maps(partial(store.read, name), dims, shapes, p.dtype) for name in PARTS}
    return list(xr.Dataset(parts, coords).data_vars.values())
