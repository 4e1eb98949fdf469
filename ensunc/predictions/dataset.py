"""Build and check a dataset of predictions, and take arrays out of one."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, TypeVar, cast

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
    extra_dims,
    layout_of,
    order_low_high,
    warn_if_high_low,
)
from ensunc.predictions.regression import REGRESSION, is_regression

# What an array of a model's outputs holds. These are the first three arguments of `from_arrays`.
OutputType = Literal["probability", "logits", "positive"]
# The labels along some of the dimensions in `DIMS`.
LabelsByDim = Mapping[str, ArrayLike | None]
# An array with more members than this, and more members than cases, is probably transposed.
_MANY_MEMBERS = 20
_WithCases = TypeVar("_WithCases", bound=xr.Dataset | xr.DataArray)


def to_numpy(array: object) -> np.ndarray:
    """Convert anything like an array, including a tensor on any device, without importing torch."""
    if hasattr(array, "detach"):
        tensor = array.detach().cpu()
        if str(tensor.dtype) == "torch.bfloat16":  # NumPy has no such type.
            tensor = tensor.float()
        return tensor.numpy()
    if isinstance(array, list | tuple) and array and hasattr(array[0], "detach"):
        array = [to_numpy(tensor) for tensor in array]
    try:
        return np.asarray(array)
    except ValueError as error:
        raise InputError(
            "The arrays differ in shape. Give each the same cases and classes."
        ) from error


def build_dataset(
    output_type: OutputType,
    array: ArrayLike,
    labels: LabelsByDim,
    method: str | None = None,
    ordered: bool | None = None,
) -> xr.Dataset:
    """Do the work of `from_arrays`, for one finding and no spatial dimensions."""
    dims = DIMS[:2] if output_type == "positive" else DIMS
    if isinstance(array, xr.DataArray):
        array = transposed(array, dims)
    known_labels = merge_labels(labels, array, dims)
    values = to_numpy(array)
    if values.ndim != len(dims) or not values.size or values.dtype.kind not in "biuf":
        raise InputError(
            f"The array has shape {values.shape} and type {values.dtype}; expected numbers of "
            f"shape ({', '.join(dims)}). Add an axis for one member; pass a sigmoid's output as "
            "`positive`, and maps as (member, case, class, y, x)."
        )
    if output_type == "positive":
        values = _add_negative_class(values.astype(float), known_labels)
    elif values.shape[2] == 1:
        raise InputError("There is only one class. Pass a sigmoid's probabilities as `positive`.")
    coords = build_coords(known_labels, values.shape)
    if not isinstance(array, xr.DataArray) and "member" not in coords and "case" not in coords:
        warn_if_transposed(values.shape)
    if output_type == "logits":
        values = _softmax_in_blocks(values)
    probability = _renormalise(values, coords.get("member"), coords.get("case"))
    ds = assign_method(xr.Dataset({"probability": (DIMS, probability)}, coords), method, ordered)
    return with_marks(ds, array) if isinstance(array, xr.DataArray) else ds


def merge_labels(
    labels: LabelsByDim, array: ArrayLike, dims: Sequence[str] = DIMS
) -> dict[str, np.ndarray]:
    """Take each dimension's labels from `labels`, or else from the coordinates of a DataArray."""
    merged = {}
    for dim in DIMS:
        if labels.get(dim) is not None:
            merged[dim] = to_numpy(labels[dim])
        elif isinstance(array, xr.DataArray) and dim in dims and dim in array.coords:
            merged[dim] = array[dim].values
    return merged


def build_coords(labels: Mapping[str, np.ndarray], shape: Sequence[int]) -> dict[str, np.ndarray]:
    """Check that the labels fit an array of this shape, and make them integers or text."""
    coords = {}
    for dim, values in labels.items():
        if values.shape != (shape[DIMS.index(dim)],):
            raise InputError(
                f"There are {values.size:,} {dim} labels for an array of shape {shape}. Check that "
                "its axes are (member, case, class)."
            )
        coords[dim] = values if values.dtype.kind in "iu" else as_text(values)
        keys = [grade_key(label) for label in coords[dim]] if dim == "class" else coords[dim]
        require_unique(keys, f"The {dim} labels")
    return coords


def warn_if_transposed(shape: tuple[int, ...]) -> None:
    members, cases = shape[:2]
    if members > max(_MANY_MEMBERS, cases):
        warn(
            f"The array is read as {members:,} members and {format_count(cases, 'case')}. If cases "
            "come first, swap the first two axes. If this is right, name them with `cases`."
        )


def assign_method(ds: xr.Dataset, method: str | None, ordered: bool | None) -> xr.Dataset:
    """Record the method, inferring it if it is None, and the values of any ordered grades."""
    classes = as_text(ds["class"].values)
    if method is None:
        keys = tuple(map(normalise_text, classes))
        warn_if_high_low(keys)
        method = Layout.LOW_HIGH.value if keys == LOW_HIGH else Layout.GRADES.value
    require_one_of("method", method, (Layout.GRADES.value, Layout.LOW_HIGH.value))
    ds = ds.assign_attrs(method=method)
    if method == Layout.LOW_HIGH.value:
        if len(classes) != 2:
            raise InputError(
                f"dup has the classes low and high, not {len(classes)}. Use `method='uvc'`."
            )
        return order_low_high(ds)
    values = [number(label) for label in classes]
    is_numeric = None not in values
    has_labels = "class" in ds.coords
    if ordered or (ordered is None and is_numeric and has_labels):
        ds["grade_value"] = ("grade", values if is_numeric else np.arange(1.0, len(values) + 1))
        if has_labels:
            ds = ds.assign_coords(grade=ds["class"].values)
    return ds


def _add_negative_class(positive: np.ndarray, labels: Mapping[str, np.ndarray]) -> np.ndarray:
    outside = np.argwhere((positive < 0) | (positive > 1))
    if len(outside):
        member, case = outside[0]
        raise InputError(
            f"The score of {place(member, case, labels.get('member'), labels.get('case'))} is "
            f"{positive[member, case]:.3g}, which is not a probability. Such scores can be ranked "
            "by compare but not split; if they are logits, apply a sigmoid or pass `logits`."
        )
    return np.stack([1 - positive, positive], axis=-1)


def _renormalise(probability: np.ndarray, members: Names, cases: Names) -> np.ndarray:
    """Check the probabilities, and rescale rounded rows to sum to 1, copying only if needed."""
    result = probability
    if probability.dtype not in (np.float32, np.float64):
        result = probability.astype(np.float32)
    if cases is None:
        cases = range(probability.shape[1])
    for block in blocks(probability.shape[1], probability[:, 0].size):
        sums = row_sums(result[:, block], members, cases[block])
        if np.abs(sums - 1).max() > 1e-6:
            if result is probability:
                result = probability.copy()
            result[:, block] /= sums[..., None]
    return result


def _softmax_in_blocks(logits: np.ndarray) -> np.ndarray:
    # With two classes the score is one probability, and float32 rounds it to 1 from a logit of 17.
    use_float32 = logits.dtype.kind == "f" and logits.itemsize <= 4 and logits.shape[-1] > 2
    probability = np.empty(logits.shape, dtype=np.float32 if use_float32 else float)
    with np.errstate(invalid="ignore"):
        for block in blocks(logits.shape[1], logits[:, 0].size):
            probability[:, block] = softmax(logits[:, block].astype(float))
    return probability


def transposed(array: xr.DataArray, dims: Sequence[str]) -> xr.DataArray:
    if set(array.dims) == set(dims) - {"member"}:
        array = array.expand_dims("member")
    if set(array.dims) != set(dims):
        raise InputError(
            f"The predictions have the dimensions {array.dims}; expected {tuple(dims)}. Rename "
            "them, or name them with `dims` when reading the predictions from a file."
        )
    return array.transpose(*dims)


def as_predictions(ds: Predictions) -> xr.Dataset:
    """Convert to a checked dataset whose `probability` has the dimensions (member, case, class)."""
    ds = one_finding(ds)
    if isinstance(ds, xr.DataArray):
        ds = with_seen_groups(ds.to_dataset(name="probability"), seen_group_hashes(ds))
    if not isinstance(ds, xr.Dataset):
        return build_dataset("probability", ds, labels={})
    if is_regression(ds):
        raise InputError(
            "The predictions are of measurements, and this works only on predictions of grades. "
            "The manual's page on measurements lists what can be done with them."
        )
    ds = _with_decoded_attributes(ds)
    if "score" in ds and "probability" not in ds:
        raise InputError(
            "Some scores lie outside 0 to 1, so they can be ranked by compare but are no "
            "probabilities. When reading them, leave those models out with `members`, or pass "
            "`logits=True` if they are logits."
        )
    if "probability" not in ds:
        raise InputError(
            f"The dataset has no variable 'probability', only {list(ds.data_vars)}. Build it with "
            "ensunc.from_arrays or ensunc.read_predictions."
        )
    if spatial_dims := extra_dims(ds.probability):
        raise InputError(
            f"The predictions are maps over {format_list(spatial_dims)}, and this works only on "
            "predictions of grades. Select or average over those, or rename them if they are "
            "members. The manual's page on outlines lists what can be done with maps."
        )
    if ds.probability.dims != DIMS:
        ds = _restore_dims(ds)
    if not ds.sizes["member"]:
        raise InputError("The dataset has no members. Select at least one.")
    if layout_of(ds) is Layout.LOW_HIGH:
        return order_low_high(ds)
    if "method" not in ds.attrs and "grade" not in ds.coords:
        warn_if_high_low(tuple(ds["class"].values[:3]))
    return ds


def _with_decoded_attributes(ds: xr.Dataset) -> xr.Dataset:
    """Decode those of a file that was opened by xarray, and not by `ensunc.load`."""
    if "ensunc_json" not in ds.attrs:
        return ds
    return ds.drop_attrs(deep=False).assign_attrs(decode_attributes(ds.attrs))


def as_regression(ds: xr.Dataset) -> xr.Dataset:
    """Check a dataset of means and variances, and give them the dimensions (member, case)."""
    ds = _with_decoded_attributes(ds)
    names: list[Hashable] = [name for name in REGRESSION if name in ds]
    if "member" not in ds["mean"].dims:
        ds = expand_variables(ds, "member", names)
    if "case" not in ds.dims and "case" in ds.coords:
        ds = expand_variables(ds, "case", list(ds.data_vars))
    for name in names:
        if set(ds[name].dims) != set(DIMS[:2]) or not ds.sizes["member"]:
            raise InputError(f"`{name}` has the sizes {dict(ds[name].sizes)}. Give (member, case).")
        ds = ds.assign({name: ds[name].transpose(*DIMS[:2]).astype(float)})
        values = ds[name].values
        if len(bad := np.argwhere(~np.isfinite(values) | ((values <= 0) & (name != "mean")))):
            member, case = bad[0]
            where = place(member, case, ds["member"].values, ds["case"].values)
            raise InputError(
                f"The {name} of {where} is {values[member, case]:.3g}. Means must be finite, and "
                "variances above 0. If you have the logarithm of the variance, apply exp first."
            )
    return ds


def checked(ds: xr.Dataset) -> xr.Dataset:
    """Refuse predictions that a network has just made, if any is not a finite number."""
    if is_regression(ds):
        return as_regression(ds)
    if ds["probability"].dims == DIMS:
        row_sums(ds["probability"].values, ds["member"].values, ds["case"].values)
    return ds


def _restore_dims(ds: xr.Dataset) -> xr.Dataset:
    """Put back a dimension that was dropped by selecting one member or one case, and transpose."""
    if "member" not in ds.dims:
        ds = expand_variables(ds, "member", [name for name in ds.data_vars if name in PREDICTED])
    if "case" not in ds.dims and "case" in ds.coords:
        ds = expand_variables(ds, "case", [name for name in ds.data_vars if name != "grade_value"])
    return ds.assign(probability=transposed(ds.probability, DIMS))


def expand_variables(ds: xr.Dataset, dim: str, names: list[Hashable]) -> xr.Dataset:
    return ds.drop_vars([*names, dim], errors="ignore").assign(ds[names].expand_dims(dim))


def predictions_only(ds: xr.Dataset) -> xr.Dataset:
    """Drop the votes and case columns, but keep the record of which cases were seen in training."""
    kept = (
        *PREDICTED,
        *(REGRESSION if is_regression(ds) else ()),
        "grade_value",
        "split",
        SEEN_CASE,
        SEEN_GROUP,
    )
    return ds.drop_vars([name for name in ds.data_vars if name not in kept])


def class_values(ds: xr.Dataset) -> np.ndarray | None:
    """The numeric value of each class, or None if the classes are not ordered."""
    if layout_of(ds) is Layout.LOW_HIGH:
        return np.array([0.0, 1.0])
    if "grade_value" not in ds:
        return None
    if "class" not in ds.coords or "grade" not in ds.coords:
        return ds.grade_value.values
    return ds.grade_value.values[locate_grades(ds["class"].values, ds.grade.values, "grade_value")]


def components(ds: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Pool all the members' components into one mixture.

    Return the weights (case, component) and the probabilities (case, component, class).
    """
    weight = ds.component_weight.transpose("case", "member", "component").values.astype(float)
    probability = ds.component_probability.transpose("case", "member", "component", "class").values
    not_finite = np.argwhere(~np.isfinite(weight.sum(-1) + probability.sum((-1, -2))))
    if len(not_finite):
        case, member = not_finite[0]
        where = place(member, case, ds["member"].values, ds["case"].values)
        raise InputError(f"The components of {where} are NaN. Repair or drop that member or case.")
    cases, members, per_member, classes = probability.shape
    weight = weight.reshape(cases, members * per_member)
    return weight / weight.sum(-1, keepdims=True), probability.reshape(*weight.shape, classes)


def same_cases(
    ds: _WithCases, like: xr.Dataset | xr.DataArray, name: str, other: str
) -> _WithCases:
    """Put the cases in the order of `like`: by id if both have ids, or else by position.

    Errors refer to `ds` as `name`, and to `like` as `other`.
    """
    if "case" in ds.coords and "case" in like.coords:
        order = locate(like["case"].values, ds["case"].values, name)
        if len(order) != ds.sizes["case"]:  # This raises an error that names the extra cases.
            locate(ds["case"].values, like["case"].values, other)
        if (order == np.arange(len(order))).all():
            return ds
        return cast(_WithCases, ds.isel(case=order))
    if ds.sizes["case"] != like.sizes["case"]:
        raise InputError(
            f"There are {ds.sizes['case']:,} cases in {name} and {like.sizes['case']:,} in "
            f"{other}. Without ids they are matched by position: give ids to both, or the "
            "same cases."
        )
    return ds


def mean_prediction(ds: xr.Dataset) -> np.ndarray:
    """The members' mean (case, class) in float64, after checking that each is a distribution."""
    probability = ds.probability.values
    members = ds["member"].values
    cases = ds["case"].values
    mean = np.empty(probability.shape[1:])
    for block in blocks(len(cases), len(members) * ds.sizes["class"]):
        mean[block] = normalised(probability[:, block], members, cases[block]).mean(0)
    return mean
