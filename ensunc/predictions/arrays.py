"""`from_arrays`: turn the outputs of any ensemble into a dataset of predictions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import xarray as xr

from ensunc.data.findings import as_tree, select_findings
from ensunc.data.labels import as_text
from ensunc.data.maps import spatial_dims
from ensunc.data.marks import with_marks
from ensunc.errors import InputError, checked_tolerance, prefix_messages
from ensunc.hints import ArrayLike
from ensunc.measures.checks import softmax
from ensunc.predictions.dataset import (
    LabelsByDim,
    OutputType,
    as_regression,
    assign_method,
    build_coords,
    build_dataset,
    merge_labels,
    same_cases,
    to_numpy,
    transposed,
    warn_if_transposed,
)
from ensunc.predictions.layout import DIMS, extra_dims

FINDING = "finding"


def from_arrays(
    probability: ArrayLike | None = None,
    *,
    logits: ArrayLike | None = None,
    positive: ArrayLike | None = None,
    cases: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    members: ArrayLike | None = None,
    method: Literal["uvc", "dup"] | None = None,
    ordered: bool | None = None,
    findings: Sequence[str] | None = None,
    mean: ArrayLike | None = None,
    variance: ArrayLike | float | None = None,
    tolerance: float | None = None,
) -> xr.Dataset | xr.DataTree:
    """Build a dataset of predictions from the outputs of any ensemble.

    Give exactly one of `probability`, `logits` and `positive` or, for a regression ensemble, `mean`
    and `variance`. For segmentations, the array has the further axes ([z,] y, x), and class 0 is
    the background. A DataArray may have any further named dimensions, and then stays lazy if it is
    backed by Dask.

    Parameters
    ----------
    probability : array_like, optional
        Probabilities of shape (member, case, class). Rows that do not quite sum to 1, because of
        rounding, are renormalised.
    logits : array_like, optional
        Logits of shape (member, case, class), to which a softmax is applied.
    positive : array_like, optional
        The probability of the second of two classes, as a sigmoid gives it, of shape
        (member, case).
    cases : array_like, optional
        The case ids. Without them, cases are matched with other data by position.
    classes : array_like, optional
        The names of the classes. Without them, classes are matched with grades by position.
    members : array_like, optional
        The names of the members.
    method : {"uvc", "dup"}, optional
        "uvc" if the classes are grades, and "dup" if they are low and high disagreement. The
        default is "dup" if the classes are ("low", "high"), and otherwise "uvc".
    ordered : bool, optional
        Whether the classes are in rising order. By default numbers are ordered and words are not.
    findings : sequence of str, optional
        The names of a multi-label model's outputs, of shape (member, case, finding). Each output
        is a sigmoid or its logit, and becomes a finding with two classes.
    mean : array_like, optional
        The predicted mean of a measurement, of shape (member, case), in the raters' own unit.
    variance : array_like or float, optional
        The predicted variance of one reading around that mean, of the same shape. For members
        that predict none, give one number: their mean squared error on validation readings.
    tolerance : float, optional
        With `mean`, the default tolerance for `score`, `compare` and the figures.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        A dataset with ``probability`` (member, case, class). If `findings` is given, or a
        DataArray has a dimension ``finding``, a tree with such a dataset for each finding. A
        regression ensemble gives ``mean`` and ``variance`` (member, case).

    Examples
    --------
    >>> from_arrays(logits=[[[0.2, 0.8]]]).probability.values.round(3).tolist()
    [[[0.354, 0.646]]]
    """
    outputs: dict[OutputType, ArrayLike | None] = {
        "probability": probability,
        "logits": logits,
        "positive": positive,
    }
    given = [(name, array) for name, array in outputs.items() if array is not None]
    labels = {"member": members, "case": cases, "class": classes}
    if any(option is not None for option in (mean, variance, tolerance)):
        for_grades = any(option is not None for option in (classes, method, ordered, findings))
        if given or for_grades or mean is None or variance is None:
            raise InputError(
                "A regression ensemble needs both `mean` and `variance`, and no options for "
                "classes. If it predicts no variance, give its mean squared error on validation "
                "readings."
            )
        return _build_regression(mean, variance, labels, tolerance)
    if len(given) != 1:
        raise InputError("Give exactly one of `probability`, `logits`, `positive` and `mean`.")
    output_type, array = given[0]

    def build(output_type: OutputType, array: ArrayLike) -> xr.Dataset:
        array = _with_named_pixels(output_type, array)
        if isinstance(array, xr.DataArray) and _is_map(output_type, array):
            return assign_method(_build_maps(output_type, array, labels), method, ordered)
        return build_dataset(output_type, array, labels, method, ordered)

    if findings is None and FINDING not in getattr(array, "dims", ()):
        return build(output_type, array)
    datasets = {}
    for name, output in split_findings(array, findings).items():
        with prefix_messages(name):
            if "class" in output.dims:
                datasets[name] = build(output_type, output)
            elif output_type == "logits":
                datasets[name] = build("logits", add_zero_logit(output))
            else:
                datasets[name] = build("positive", output)
    return as_tree(datasets)


def _build_regression(
    mean: ArrayLike, variance: ArrayLike | float, labels: LabelsByDim, tolerance: float | None
) -> xr.Dataset:
    dims = DIMS[:2]
    if isinstance(mean, xr.DataArray):
        mean = transposed(mean, dims)
    if isinstance(variance, xr.DataArray) and variance.ndim:
        variance = transposed(variance, dims)
        if isinstance(mean, xr.DataArray):
            variance = same_cases(variance, mean, "`variance`", "`mean`")
    means, variances = to_numpy(mean), to_numpy(variance)
    are_numbers = {means.dtype.kind, variances.dtype.kind} <= set("iuf")
    if (
        means.ndim != 2
        or variances.shape not in ((), means.shape)
        or not (are_numbers and means.size)
    ):
        raise InputError(
            f"`mean` has the shape {means.shape}, and `variance` {variances.shape}. Give both as "
            "numbers (member, case). Add an axis for one member, and drop a last axis of length 1."
        )
    coords = build_coords(merge_labels(labels, mean, dims), means.shape)
    if not coords and not isinstance(mean, xr.DataArray):
        warn_if_transposed(means.shape)
    variables = {"mean": (dims, means), "variance": (dims, np.broadcast_to(variances, means.shape))}
    ds = as_regression(xr.Dataset(variables, coords, {"method": "uvc"}))
    if tolerance is not None:
        ds.attrs["tolerance"] = checked_tolerance(tolerance)
    return with_marks(ds, mean) if isinstance(mean, xr.DataArray) else ds


def add_zero_logit(logit: xr.DataArray) -> xr.DataArray:
    """Make the logits of two classes, whose softmax equals the sigmoid of this logit."""
    return xr.concat([xr.zeros_like(logit), logit], "class")


def split_findings(array: ArrayLike, names: Sequence[str] | None) -> dict[str, xr.DataArray]:
    """Split an array by finding. `names` label the findings, or select some if they have labels."""
    if not isinstance(array, xr.DataArray):
        values = to_numpy(array)
        if values.ndim not in (3, 4):
            raise InputError(
                f"The array has shape {values.shape}; with findings, expected (member, case, "
                "finding), or that and class. Add an axis for one member."
            )
        array = xr.DataArray(values, dims=("member", "case", FINDING, "class")[: values.ndim])
    if FINDING not in array.dims:
        raise InputError(f"The array has the dimensions {array.dims}. Name one of them {FINDING}.")
    if names is not None and FINDING in array.coords:
        return select_findings(split_findings(array, None), names)
    labels = as_text(array[FINDING].values if names is None else list(names))
    if len(set(labels)) != array.sizes[FINDING] or len(labels) != array.sizes[FINDING]:
        raise InputError(
            f"There are {len(set(labels))} distinct findings for {array.sizes[FINDING]} outputs. "
            "Name each, in order."
        )
    return {name: array.isel({FINDING: i}, drop=True) for i, name in enumerate(labels)}


def _with_named_pixels(output_type: OutputType, array: ArrayLike) -> ArrayLike:
    """Take two or three further axes of a plain array for ([z,] y, x)."""
    if isinstance(array, xr.DataArray):
        return array
    values, dims = to_numpy(array), DIMS[:2] if output_type == "positive" else DIMS
    if values.ndim - len(dims) not in (2, 3):
        return values
    return xr.DataArray(values, dims=(*dims, *spatial_dims(values.ndim - len(dims))))


def _is_map(output_type: OutputType, array: xr.DataArray) -> bool:
    if output_type == "positive" and "class" not in array.dims:
        array = array.expand_dims("class")
    return bool(extra_dims(array))


def _build_maps(output_type: OutputType, array: xr.DataArray, labels: LabelsByDim) -> xr.Dataset:
    """The values are not checked, so a Dask array stays lazy. `decompose` checks them later."""
    if array.dtype not in (np.float32, np.float64):
        array = array.astype(np.float32)
    if "member" not in array.dims:
        array = array.expand_dims("member")
    if output_type == "positive":
        array = xr.concat([1 - array, array], "class")
    if array.sizes["class"] < 2:
        raise InputError(
            "There is only one class. Drop that dimension, as in `positive=p[:, :, 0]`."
        )
    if output_type == "logits":
        array = xr.apply_ufunc(
            softmax,
            array.chunk({"class": -1}) if array.chunks else array,
            input_core_dims=[["class"]],
            output_core_dims=[["class"]],
            dask="parallelized",
            output_dtypes=[array.dtype],
        )
    array = array.transpose(*DIMS, ...)
    array = array.assign_coords(build_coords(merge_labels(labels, array), array.shape))
    return array.drop_attrs(deep=False).to_dataset(name="probability")
