"""Split the uncertainty at every position of a map, such as a segmentation's pixels."""

import numpy as np
import xarray as xr

from ensunc.analysis.rater_model import PARTS as PARTS
from ensunc.data.findings import one_finding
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
        return predictions if extra_dims(predictions.probability) else None
    return None


def decompose_maps(ds: xr.Dataset, measure: Measure) -> xr.Dataset:
    p = ds.probability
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
