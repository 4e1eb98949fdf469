"""Building, checking and joining datasets of predictions."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np
import xarray as xr

from ensunc.data.findings import one_finding
from ensunc.data.labels import (
    as_text,
    grade_key,
    locate,
    locate_grades,
    normalise_text,
    number,
    require_unique,
)
from ensunc.data.marks import (
    SEEN_CASE,
    SEEN_GROUP,
    seen_group_hashes,
    with_marks,
    with_seen_groups,
)
from ensunc.data.netcdf import decode_attributes
from ensunc.errors import InputError, format_count, format_list, require_one_of, warn
from ensunc.hints import ArrayLike, Predictions
from ensunc.measures.checks import Names, normalised, place, row_sums, softmax
from ensunc.measures.spread import blocks
from ensunc.predictions.layout import (
    DIMS,
    LOW_HIGH,
    PREDICTED,
    Layout,
    further_dims,
    layout_of,
    low_then_high,
    warn_if_high_low,
)

_MANY_MEMBERS = 20
_Cases = TypeVar("_Cases", bound=xr.Dataset | xr.DataArray)


def to_numpy(array: Any) -> np.ndarray:
    """An array from anything like one, tensors on any device included, without importing torch."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        return (array.float() if str(array.dtype) == "torch.bfloat16" else array).numpy()
    if isinstance(array, list | tuple) and array and hasattr(array[0], "detach"):
        array = [to_numpy(item) for item in array]
    try:
        return np.asarray(array)
    except ValueError as error:
        raise InputError(
            "The arrays differ in shape. Give each the same cases and classes."
        ) from error


def dataset_of(
    kind: str,
    array: ArrayLike,
    labels: dict[str, ArrayLike | None],
    method: str | None = None,
    ordered: bool | None = None,
) -> xr.Dataset:
    """`from_arrays` for one finding, with no further dimensions. `labels` are by dimension."""
    dims = DIMS[:2] if kind == "positive" else DIMS
    named = array if isinstance(array, xr.DataArray) else None
    if isinstance(array, xr.DataArray):
        array = _in_order(array, dims)
        labels = labels | {
            d: array[d].values for d in dims if labels[d] is None and d in array.coords
        }
    p = to_numpy(array)
    if p.ndim != len(dims) or not p.size or p.dtype.kind not in "biuf":
        raise InputError(
            f"The array has shape {p.shape} and type {p.dtype}; expected numbers of shape "
            f"({', '.join(dims)}). Add an axis for one member; pass a sigmoid's output as "
            "positive=, and maps as a DataArray with named dimensions."
        )
    if kind == "positive":
        p = _two_classes(p.astype(float), labels)
    elif p.shape[2] == 1:
        raise InputError("There is only one class. Pass a sigmoid's probabilities as positive=.")
    coords = {
        dim: labels_of(dim, names, p.shape) for dim, names in labels.items() if names is not None
    }
    names = coords.get("member"), coords.get("case")
    if named is None and labels["member"] is None and labels["case"] is None:
        _warn_if_transposed(p.shape)
    p = _checked(p, *names) if kind != "logits" else _from_logits(p, *names)

    ds = xr.Dataset({"probability": (DIMS, p)}, coords)
    ds = with_method(ds, method, ordered)
    return ds if named is None else with_marks(ds, named)


def _warn_if_transposed(shape: tuple[int, ...]) -> None:
    if shape[0] > max(_MANY_MEMBERS, shape[1]):
        warn(
            f"The array is read as {shape[0]:,} members and {format_count(shape[1], 'case')}. If cases "
            "come first, swap the first two axes. If this is right, name them with cases=."
        )


def with_method(ds: xr.Dataset, method: str | None, ordered: bool | None) -> xr.Dataset:
    named, classes = "class" in ds.coords, as_text(ds["class"].values)
    keys = tuple(map(normalise_text, classes))
    if method is None:
        warn_if_high_low(keys)
        method = Layout.LOW_HIGH.value if keys == LOW_HIGH else Layout.GRADES.value
    require_one_of("method", method, (Layout.GRADES.value, Layout.LOW_HIGH.value))
    ds = ds.assign_attrs(method=method)
    if method == Layout.LOW_HIGH.value:
        if len(classes) != 2:
            raise InputError(
                f"dup has the classes low and high, not {len(classes)}. Use method='uvc'."
            )
        return low_then_high(ds)
    values = [number(label) for label in classes]
    numeric = None not in values
    if ordered or (ordered is None and numeric and named):
        ds["grade_value"] = ("grade", values if numeric else np.arange(1.0, len(values) + 1))
        ds = ds.assign_coords(grade=ds["class"].values) if named else ds
    return ds


def labels_of(dim: str, labels: ArrayLike, shape: Sequence[int]) -> np.ndarray:
    values = to_numpy(labels)
    if values.shape != (shape[DIMS.index(dim)],):
        raise InputError(
            f"There are {values.size:,} {dim} labels for an array of shape {shape}. Check that its "
            "axes are (member, case, class)."
        )
    values = values if values.dtype.kind in "iu" else as_text(values)
    require_unique(
        [grade_key(v) for v in values] if dim == "class" else values, f"The {dim} labels"
    )
    return values


def _two_classes(p: np.ndarray, labels: dict[str, ArrayLike | None]) -> np.ndarray:
    if len(outside := np.argwhere((p < 0) | (p > 1))):
        member, case = outside[0]
        names = (None if labels[dim] is None else to_numpy(labels[dim]) for dim in DIMS[:2])
        raise InputError(
            f"The score of {place(member, case, *names)} is {p[member, case]:.3g}, which is not a "
            "probability. Such scores can be ranked by compare but not split; if they are "
            "logits, apply a sigmoid or pass logits= (--logits)."
        )
    return np.stack([1 - p, p], axis=-1)


def _checked(p: np.ndarray, members: Names, cases: Names) -> np.ndarray:
    fixed = p if p.dtype in (np.float32, np.float64) else p.astype(np.float32)
    for block in blocks(p.shape[1], len(p) * p.shape[2]):
        sums = row_sums(
            fixed[:, block], members, (range(p.shape[1]) if cases is None else cases)[block]
        )
        if np.abs(sums - 1).max() > 1e-6:
            fixed = p.copy() if fixed is p else fixed
            fixed[:, block] /= sums[..., None]
    return fixed


def _from_logits(logits: np.ndarray, members: Names, cases: Names) -> np.ndarray:
    # With two classes the score is one probability, and float32 rounds it to 1 from a logit of 17.
    single = logits.dtype.kind == "f" and logits.itemsize <= 4 and logits.shape[-1] > 2
    p = np.empty(logits.shape, dtype=np.float32 if single else float)
    with np.errstate(invalid="ignore"):
        for block in blocks(logits.shape[1], logits[:, 0].size):
            p[:, block] = softmax(logits[:, block].astype(float))
    return _checked(p, members, cases)


def _in_order(array: xr.DataArray, dims: Sequence[str]) -> xr.DataArray:
    if set(array.dims) == set(dims) - {"member"}:
        array = array.expand_dims("member")
    if set(array.dims) != set(dims):
        raise InputError(
            f"The predictions have the dimensions {array.dims}; expected {tuple(dims)}. Rename "
            "them, or name them with ensunc.read_predictions(dims=) or --dims."
        )
    return array.transpose(*dims)


def as_predictions(ds: Predictions) -> xr.Dataset:
    """A dataset whose `probability` is ordered (member, case, class)."""
    ds = one_finding(ds)
    if isinstance(ds, xr.DataArray):
        ds = with_seen_groups(ds.to_dataset(name="probability"), seen_group_hashes(ds))
    if not isinstance(ds, xr.Dataset):
        return dataset_of("probability", ds, dict.fromkeys(DIMS))
    if "ensunc_json" in ds.attrs:  # It was opened by xarray, and not by `load`.
        ds = ds.drop_attrs(deep=False).assign_attrs(decode_attributes(ds.attrs))
    if "score" in ds and "probability" not in ds:
        raise InputError(
            "Some scores lie outside 0 to 1, so they can be ranked by compare but are no "
            "probabilities. Leave those models out with --models, or pass --logits if they are."
        )
    if "probability" not in ds:
        raise InputError(
            f"The dataset has no variable 'probability', only {list(ds.data_vars)}. Build it with "
            "ensunc.from_arrays or ensunc.read_predictions."
        )
    if further := further_dims(ds.probability):
        raise InputError(
            f"The predictions are maps over {format_list(further)}, which only decompose, save and "
            "plot.maps take. Select or average over those, or rename them if they are members."
        )
    if ds.probability.dims != DIMS:
        for dim in ("member", "case"):  # Selecting a single one drops its dimension.
            if dim not in ds.dims and (dim == "member" or dim in ds.coords):
                lacking = [
                    name
                    for name in ds.data_vars
                    if name in PREDICTED or (dim == "case" and name != "grade_value")
                ]
                ds = ds.drop_vars([*lacking, dim], errors="ignore").assign(
                    ds[lacking].expand_dims(dim)
                )
        ds = ds.assign(probability=_in_order(ds.probability, DIMS))
    if not ds.sizes["member"]:
        raise InputError("The dataset has no members. Select at least one.")
    if layout_of(ds) is Layout.LOW_HIGH:
        return low_then_high(ds)
    if "method" not in ds.attrs and "grade" not in ds.coords:
        warn_if_high_low(tuple(ds["class"].values[:3]))
    return ds


def predictions_only(ds: xr.Dataset) -> xr.Dataset:
    """The dataset without votes and case columns, but for the marks of cases that were seen."""
    kept = (*PREDICTED, "grade_value", "split", SEEN_CASE, SEEN_GROUP)
    return ds.drop_vars([name for name in ds.data_vars if name not in kept])


def class_values(ds: xr.Dataset) -> np.ndarray | None:
    """The value of each class, if the classes are ordered."""
    if layout_of(ds) is Layout.LOW_HIGH:
        return np.array([0.0, 1.0])
    if "grade_value" not in ds:
        return None
    if "class" not in ds.coords or "grade" not in ds.coords:
        return ds.grade_value.values
    return ds.grade_value.values[locate_grades(ds["class"].values, ds.grade.values, "grade_value")]


def components(ds: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """All members' components as one mixture: (case, component) and (case, component, class)."""
    weight = ds.component_weight.transpose("case", "member", "component").values.astype(float)
    p = ds.component_probability.transpose("case", "member", "component", "class").values
    if len(broken := np.argwhere(~np.isfinite(weight.sum(-1) + p.sum((-1, -2))))):
        where = place(broken[0][1], broken[0][0], ds["member"].values, ds["case"].values)
        raise InputError(f"The components of {where} are NaN. Repair or drop that member or case.")
    weight = weight.reshape(len(weight), p.shape[1] * p.shape[2])
    return weight / weight.sum(-1, keepdims=True), p.reshape(*weight.shape, p.shape[3])


def same_cases(ds: _Cases, like: xr.Dataset | xr.DataArray, name: str, other: str) -> _Cases:
    """`ds` with its cases in the order of `like`: by id if both have ids, else by position."""
    if "case" in ds.coords and "case" in like.coords:
        order = locate(like["case"].values, ds["case"].values, name)
        if len(order) != ds.sizes["case"]:
            locate(ds["case"].values, like["case"].values, other)
        return ds if (order == np.arange(len(order))).all() else cast(_Cases, ds.isel(case=order))
    if ds.sizes["case"] != like.sizes["case"]:
        raise InputError(
            f"There are {ds.sizes['case']:,} cases in {name} and {like.sizes['case']:,} in "
            f"{other}. "
            "Without ids they are matched by position: give ids to both, or the same cases."
        )
    return ds


def mean_prediction(ds: xr.Dataset) -> np.ndarray:
    """The members' mean (case, class) in float64, after checking that each is a distribution."""
    p, members, cases = ds.probability.values, ds["member"].values, ds["case"].values
    mean = np.empty(p.shape[1:])
    for block in blocks(p.shape[1], len(p) * p.shape[2]):
        mean[block] = normalised(p[:, block], members, cases[block]).mean(0)
    return mean
