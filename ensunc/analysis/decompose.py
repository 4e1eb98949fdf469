"""`decompose` and `bias`: where an ensemble's uncertainty comes from."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ensunc.errors import InputError, listing, one_of, warn
from ensunc.grades.votes import as_grades, case_coords, select_cases, values_of
from ensunc.measures.checks import copies
from ensunc.measures.mixture import mean_spread
from ensunc.measures.split import split
from ensunc.measures.spread import MEASURES, need_order, unbiased_spread
from ensunc.results.dataset import (
    as_predictions,
    class_values,
    components,
    method_of,
    predictions_only,
    same_cases,
)

PARTS = ("total", "aleatoric", "epistemic")
IDENTIFIED = ("disagree", "variance")


def decompose(ds: Any, *, measure: str = "entropy") -> xr.Dataset:
    """Split each case's uncertainty into its sources. Entropy is in bits.

    For a measure U: total = U(mean of members), aleatoric = mean of U(member), and
    epistemic = total - aleatoric. On a `dup` dataset they describe the low/high prediction.

    On a `panel` dataset, under `disagree` or `variance`, the aleatoric part splits again:
    `between_raters` is the weighted mean of U(component), and `hidden` is the rest, what raters
    know and the input does not show. A Dask-backed dataset gives a lazy result.

    >>> parts = decompose([[[1.0, 0.0]], [[0.0, 1.0]]])
    >>> [parts[name].item() for name in ("total", "aleatoric", "epistemic")]
    [1.0, 0.0, 1.0]
    """
    ds = as_predictions(ds)
    one_of("measure", measure, MEASURES)
    if measure == "variance":
        need_order(class_values(ds), "variance")
    warn_about_members(ds)
    if ds.probability.chunks is None:
        return parts_of(ds, measure)
    ds = predictions_only(ds)
    ds = ds.chunk({dim: -1 for dim in ds.dims if dim != "case"}).unify_chunks()
    empty = xr.zeros_like(ds.probability.isel({"member": 0, "class": 0}, drop=True), dtype=float)
    names = PARTS + (("between_raters", "hidden") if _splits_again(ds, measure) else ())
    template = _labelled(dict.fromkeys(names, empty.data), ds, measure)
    return xr.map_blocks(partial(parts_of, measure=measure), ds, template=template)


def warn_about_members(ds: xr.Dataset) -> None:
    if ds.sizes["member"] < 2:
        warn("Epistemic uncertainty needs at least two members; with one it is 0 by construction.")
    elif (
        ds.probability.chunks is None
        and ds.sizes["case"]
        and (found := copies(ds.probability.values))
    ):
        names = "; ".join(listing(ds["member"].values[same]) for same in found)
        warn(
            "These members are copies of each other, which understates epistemic "
            f"uncertainty: {names}."
        )


def parts_of(ds: xr.Dataset, measure: str, exact: bool = False) -> xr.Dataset:
    values = class_values(ds)
    members, cases = (ds[dim].values if dim in ds.coords else None for dim in ("member", "case"))
    parts = dict(
        zip(
            PARTS, split(ds.probability.values, measure, values, members, cases, exact), strict=True
        )
    )
    if _splits_again(ds, measure):
        between = np.minimum(mean_spread(*components(ds), measure, values), parts["aleatoric"])
        parts |= {"between_raters": between, "hidden": parts["aleatoric"] - between}
    return _labelled(parts, ds, measure)


def _splits_again(ds: xr.Dataset, measure: str) -> bool:
    return method_of(ds) == "panel" and measure in IDENTIFIED


def _labelled(parts: dict[str, Any], ds: xr.Dataset, measure: str) -> xr.Dataset:
    units = {"units": "bit"} if measure == "entropy" else {}
    variables = {name: ("case", part, units) for name, part in parts.items()}
    return xr.Dataset(variables, case_coords(ds), {"measure": measure, "method": method_of(ds)})


def bias(ds: Any, grades: Any = None, *, measure: str = "disagree") -> xr.DataArray:
    """How far the UVC score overstates each case's disagreement (Raghu et al., Corollary 1).

    With `grades`, it is measured: U(mean prediction) - n / (n - 1) U(votes), NaN under two
    raters, and only its mean is informative. Without, it comes from a `panel` dataset's
    components: the sum of Var(p_l) for `disagree`, and Var(sum c_l p_l) for `variance`.

    >>> bias([[[0.5, 0.5], [0.5, 0.5]]], [[2, 0], [0, 2]]).values.tolist()
    [0.5, 0.5]
    """
    ds = as_predictions(ds)
    one_of("measure", measure, IDENTIFIED)
    if method_of(ds) == "dup":
        raise InputError("A dup dataset predicts low or high, not grades. Pass a uvc or panel one.")
    parts = parts_of(ds, measure)
    if grades is None:
        if "hidden" not in parts:
            raise InputError("The bias of a uvc dataset has to be measured. Pass the grades too.")
        return parts["hidden"].rename("bias")
    grades = grades_for(ds, as_grades(grades))
    return (
        parts["total"] - unbiased_spread(grades.votes.values, measure, values_of(grades))
    ).rename("bias")


def grades_for(ds: xr.Dataset | xr.DataArray, grades: xr.Dataset) -> xr.Dataset:
    """The grades of the dataset's cases, in its order."""
    if "case" in ds.coords and "case" in grades.coords:
        return select_cases(grades, ds["case"].values)
    return same_cases(grades, ds, "the grades", "the predictions")
