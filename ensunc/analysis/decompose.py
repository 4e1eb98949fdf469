"""Split an ensemble's uncertainty into its sources, and measure the bias of the UVC score."""

from collections.abc import Container, Hashable, Mapping
from functools import partial
from typing import Literal

import numpy as np
import xarray as xr

from ensunc.analysis.maps import as_maps, decompose_maps
from ensunc.analysis.matching import grades_for
from ensunc.analysis.rater_model import IDENTIFIED, GradeModel, RaterModel, rater_model
from ensunc.analysis.regression_model import regression_model
from ensunc.data.findings import each_finding
from ensunc.data.maps import is_by_case
from ensunc.data.marks import SEEN_CASE, SEEN_GROUP, with_marks, without_marks
from ensunc.errors import InputError, format_list, require_one_of, warn
from ensunc.grades.votes import as_grades, case_coords, values_of
from ensunc.hints import Grades, Measure, Predictions
from ensunc.measures.checks import identical_members
from ensunc.measures.spread import MEASURES, need_order, unbiased_spread
from ensunc.predictions.dataset import class_values, predictions_only
from ensunc.predictions.regression import is_regression, squared


@each_finding
def decompose(ds: Predictions, *, measure: Measure | None = None) -> xr.Dataset | xr.DataTree:
    """Split each case's uncertainty into aleatoric and epistemic parts.

    Parameters
    ----------
    ds : xarray.Dataset, xarray.DataTree or array_like
        Predictions, or probabilities (member, case, class). A dataset backed by Dask gives a lazy
        result. One with further dimensions, such as pixels, gives maps over them.
    measure : {"entropy", "disagree", "variance"}, optional
        The measure of uncertainty U, as in `disagreement`. The default is "entropy", except that
        predictions of measurements have only "variance".

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        `total`, `aleatoric` and `epistemic` along `case`. Entropy is in bits. A `panel` dataset
        under "disagree" or "variance" also has `between_raters` and `hidden`. Columns such as the
        site are kept beside them. Several findings give a tree with one such dataset for each.

    Notes
    -----
    For members' predictions p::

        total = U(mean of p)
        aleatoric = mean of U(p)
        epistemic = total - aleatoric

    On a `dup` dataset, these describe the prediction of low or high disagreement.

    On a `panel` dataset, `between_raters` is the weighted mean of U over the mixture's components.
    `hidden` is the rest of the aleatoric part: what raters know and the input does not show.

    For measurements, this is the law of total variance. `aleatoric` is the mean of the members'
    variances, and `epistemic` is the variance of their means, with the divisor n.

    Examples
    --------
    >>> parts = decompose([[[1.0, 0.0]], [[0.0, 1.0]]])
    >>> [parts[name].item() for name in ("total", "aleatoric", "epistemic")]
    [1.0, 0.0, 1.0]
    """
    parts = decompose_finding(ds, measure)
    return parts.assign(columns_to_keep(ds, parts))


def columns_to_keep(ds: Predictions, parts: Container[Hashable]) -> dict[Hashable, xr.Variable]:
    """Return the case columns of `ds`, such as the site. The marks already tell the split."""
    if not isinstance(ds, xr.Dataset):
        return {}
    marks = ("split", SEEN_CASE, SEEN_GROUP)
    return {
        name: column.variable
        for name, column in ds.data_vars.items()
        if column.dims == ("case",) and name not in parts and name not in marks
    }


def decompose_finding(ds: Predictions, measure: Measure | None) -> xr.Dataset:
    if is_regression(ds):
        if measure not in (None, "variance"):
            raise InputError(
                f"Measurements have a variance, and no {measure}. Leave `measure` out."
            )
        regression = regression_model(ds)
        warn_about_members(regression.ds)
        parts = labelled_parts(regression.parts("variance"), regression, "variance")
        return with_marks(parts, regression.ds)
    measure = measure or "entropy"
    require_one_of("measure", measure, MEASURES)
    maps = as_maps(ds)
    if maps is not None:
        return decompose_maps(maps, measure)
    model = rater_model(ds)
    if measure == "variance":
        need_order(class_values(model.ds), "variance")
    warn_about_members(model.ds)
    if model.ds.probability.chunks is None:
        return with_marks(labelled_parts(model.parts(measure), model, measure), model.ds)
    lazy = without_marks(predictions_only(model.ds))
    lazy = lazy.chunk({dim: -1 for dim in lazy.dims if dim != "case"}).unify_chunks()
    empty = xr.zeros_like(lazy.probability.isel({"member": 0, "class": 0}, drop=True), dtype=float)
    template = labelled_parts(dict.fromkeys(model.part_names(measure), empty.data), model, measure)
    parts = xr.map_blocks(partial(decompose_block, measure=measure), lazy, template=template)
    return with_marks(parts, model.ds)


def warn_about_members(ds: xr.Dataset) -> None:
    if ds.sizes["member"] < 2:
        warn("Epistemic uncertainty needs at least two members; with one it is 0 by construction.")
        return
    predicted = ds["mean"].expand_dims("class", -1) if is_regression(ds) else ds["probability"]
    if predicted.chunks is not None or is_by_case(predicted) or not ds.sizes["case"]:
        return
    if identical := identical_members(predicted.values):
        names = "; ".join(format_list(ds["member"].values[same]) for same in identical)
        warn(
            "These members are copies of each other, which understates epistemic "
            f"uncertainty: {names}."
        )


def decompose_block(ds: xr.Dataset, measure: Measure) -> xr.Dataset:
    """Decompose one block of a larger dataset, without repeating the checks and marks."""
    model = rater_model(ds)
    return labelled_parts(model.parts(measure), model, measure)


def labelled_parts(
    parts: Mapping[str, np.ndarray], model: RaterModel, measure: Measure
) -> xr.Dataset:
    units = {"units": "bit"} if measure == "entropy" else {}
    if is_regression(model.ds) and (unit := model.ds["mean"].attrs.get("units")):
        units = {"units": squared(unit)}
    variables = {name: ("case", part, units) for name, part in parts.items()}
    attrs = {"measure": measure, "method": model.record.method}
    return xr.Dataset(variables, case_coords(model.ds), attrs)


@each_finding
def bias(
    ds: Predictions,
    grades: Grades | None = None,
    *,
    measure: Literal["disagree", "variance"] = "disagree",
) -> xr.DataArray | xr.DataTree:
    """Estimate how far the UVC score overstates each case's disagreement.

    Parameters
    ----------
    ds : xarray.Dataset, xarray.DataTree or array_like
        Predictions of a `uvc` or `panel` ensemble, or probabilities (member, case, class).
    grades : xarray.Dataset, xarray.DataTree, table, path or array_like, optional
        The grades to measure the bias against. Without them, `ds` must be a `panel` dataset.
    measure : {"disagree", "variance"}, default "disagree"
        The measure of disagreement U.

    Returns
    -------
    xarray.DataArray or xarray.DataTree
        `bias` along `case`, in the units of the measure. Several findings give a tree.

    Notes
    -----
    With grades, a case with n readings has the bias ``U(mean prediction) - n / (n - 1) U(votes)``.
    It is NaN for fewer than two readings, and so noisy that only its mean is informative.

    Without grades, the bias comes from the components of the panel model (Raghu et al., Corollary
    1). It is the sum over grades l of ``Var(p_l)`` for "disagree", and ``Var(sum of c_l p_l)`` for
    "variance", where c_l is the value of grade l.

    Examples
    --------
    >>> bias([[[0.5, 0.5], [0.5, 0.5]]], [[2, 0], [0, 2]]).values.tolist()
    [0.5, 0.5]
    """
    model = rater_model(ds)
    require_one_of("measure", measure, IDENTIFIED)
    if not isinstance(model, GradeModel):
        raise InputError("A dup dataset predicts low or high, not grades. Pass a uvc or panel one.")
    parts = labelled_parts(model.parts(measure), model, measure)
    if grades is None:
        if "hidden" not in parts:
            raise InputError("The bias of a uvc dataset has to be measured. Pass the grades too.")
        return with_marks(parts["hidden"].rename("bias"), model.ds)
    graded = grades_for(model.ds, as_grades(grades))
    observed = unbiased_spread(graded.votes.values, measure, values_of(graded))
    return with_marks((parts["total"] - observed).rename("bias"), model.ds)
