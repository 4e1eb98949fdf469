"""`from_arrays`: anyone's outputs as a dataset, as a tree of findings, or as maps."""

from collections.abc import Sequence
from typing import Literal, cast

import numpy as np
import xarray as xr

from ensunc.data.findings import as_tree, only
from ensunc.data.labels import as_text
from ensunc.errors import InputError, prefix_messages
from ensunc.hints import ArrayLike
from ensunc.measures.checks import softmax
from ensunc.predictions.dataset import dataset_of, labels_of, to_numpy, with_method
from ensunc.predictions.layout import DIMS, further_dims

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
) -> xr.Dataset:
    """A dataset from any ensemble's outputs. Give exactly one of the first three.

    A DataArray may have further named dimensions, as a segmentation's (member, case, class, y, x)
    has, and stays lazy if it is backed by Dask. Its dimension `finding` gives a tree.

    Args:
        probability: (member, case, class). Rows that rounding took off 1 are renormalised.
        logits: (member, case, class), to go through a softmax.
        positive: (member, case), the second class's probability, as from a sigmoid.
        cases, classes, members: Labels. Without them, matching is by position.
        method: "uvc" if the classes are grades, "dup" if they are low and high disagreement.
            By default "dup" for the classes ("low", "high") alone.
        ordered: Whether the classes rise in order. By default numbers do and words do not.
        findings: The names of a multi-label model's outputs (member, case, finding). Each is a
            sigmoid, or its logit, and the result is a tree with two classes for each finding.

    >>> from_arrays(logits=[[[0.2, 0.8]]]).probability.values.round(3).tolist()
    [[[0.354, 0.646]]]
    """
    kinds = {"probability": probability, "logits": logits, "positive": positive}
    given = {kind: array for kind, array in kinds.items() if array is not None}
    if len(given) != 1:
        raise InputError("Give exactly one of probability, logits= and positive=.")
    ((kind, array),) = given.items()
    labels = {"member": members, "case": cases, "class": classes}

    def one(kind: str, array: ArrayLike) -> xr.Dataset:
        if isinstance(array, xr.DataArray) and _is_map(array, kind):
            return with_method(_maps(array, kind, labels), method, ordered)
        return dataset_of(kind, array, labels, method, ordered)

    if findings is None and FINDING not in getattr(array, "dims", ()):
        return one(kind, array)
    datasets = {}
    for name, of_finding in split_findings(array, findings).items():
        with prefix_messages(name):
            if "class" in of_finding.dims:
                datasets[name] = one(kind, of_finding)
            elif kind == "logits":
                datasets[name] = one(kind, with_zero_logit(of_finding))
            else:
                datasets[name] = one("positive", of_finding)
    return cast(xr.Dataset, as_tree(datasets))


def with_zero_logit(logit: xr.DataArray) -> xr.DataArray:
    """The logits of two classes whose softmax is the sigmoid of this one."""
    return xr.concat([xr.zeros_like(logit), logit], "class")


def split_findings(array: ArrayLike, names: Sequence[str] | None) -> dict[str, xr.DataArray]:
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
        return only(split_findings(array, None), names)
    labels = as_text(array[FINDING].values if names is None else list(names))
    if len(set(labels)) != array.sizes[FINDING] or len(labels) != array.sizes[FINDING]:
        raise InputError(
            f"There are {len(set(labels))} distinct findings for {array.sizes[FINDING]} outputs. "
            "Name each, in order."
        )
    return {name: array.isel({FINDING: i}, drop=True) for i, name in enumerate(labels)}


def _is_map(array: xr.DataArray, kind: str) -> bool:
    if kind == "positive" and "class" not in array.dims:
        array = array.expand_dims("class")
    return bool(further_dims(array))


def _maps(array: xr.DataArray, kind: str, labels: dict[str, ArrayLike | None]) -> xr.Dataset:
    """Nothing is computed here; `decompose` checks the values as it reads them."""
    if array.dtype not in (np.float32, np.float64):
        array = array.astype(np.float32)
    if "member" not in array.dims:
        array = array.expand_dims("member")
    if kind == "positive":
        array = xr.concat([1 - array, array], "class")
    if array.sizes["class"] < 2:
        raise InputError("There is only one class. Drop that dimension, and pass positive=.")
    if kind == "logits":
        array = xr.apply_ufunc(
            softmax,
            array.chunk({"class": -1}) if array.chunks else array,
            input_core_dims=[["class"]],
            output_core_dims=[["class"]],
            dask="parallelized",
            output_dtypes=[array.dtype],
        )
    array = array.transpose(*DIMS, ...)
    for dim in DIMS:
        names = array[dim].values if labels[dim] is None and dim in array.coords else labels[dim]
        if names is not None:
            array = array.assign_coords({dim: labels_of(dim, names, array.shape)})
    return array.drop_attrs(deep=False).to_dataset(name="probability")
