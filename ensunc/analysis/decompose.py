"""`decompose` and `bias`: where an ensemble's uncertainty comes from."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import numpy as np
import xarray as xr

from ensunc.analysis.maps import as_maps, decompose_maps
from ensunc.analysis.matching import grades_for
from ensunc.analysis.rater_model import IDENTIFIED, GradeModel, RaterModel, rater_model
from ensunc.data.findings import each_finding
from ensunc.data.marks import with_marks, without_marks
from ensunc.errors import InputError, format_list, require_one_of, warn
from ensunc.grades.votes import as_grades, case_coords, values_of
from ensunc.hints import Grades, Measure, Predictions
from ensunc.measures.checks import copies
from ensunc.measures.spread import MEASURES, need_order, unbiased_spread
from ensunc.predictions.dataset import class_values, predictions_only


@each_finding
def decompose(ds: Predictions, *, measure: Measure = "entropy") -> xr.Dataset:
    """Split each case's uncertainty into its sources. Entropy is in bits.

    For a measure U: total = U(mean of members), aleatoric = mean of U(member), and
    epistemic = total - aleatoric. On a `dup` dataset they describe the low/high prediction.

    On a `panel` dataset, under `disagree` or `variance`, the aleatoric part splits again:
    `between_raters` is the weighted mean of U(component), and `hidden` is the rest, what raters
    know and the input does not show.

    Args:
        ds: A dataset of predictions, or probabilities (member, case, class). A Dask-backed
            dataset gives a lazy result, and one with further dimensions gives maps over them.
        measure: The measure U, as in `disagreement`.

    >>> parts = decompose([[[1.0, 0.0]], [[0.0, 1.0]]])
    >>> [parts[name].item() for name in ("total", "aleatoric", "epistemic")]
    [1.0, 0.0, 1.0]
    """
    require_one_of("measure", measure, MEASURES)
    if (maps := as_maps(ds)) is not None:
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
    parts = xr.map_blocks(partial(unchecked_parts, measure=measure), lazy, template=template)
    return with_marks(parts, model.ds)


def warn_about_members(ds: xr.Dataset) -> None:
    if ds.sizes["member"] < 2:
        warn("Epistemic uncertainty needs at least two members; with one it is 0 by construction.")
        return
    if ds.probability.chunks is not None or not ds.sizes["case"]:
        return
    if identical := copies(ds.probability.values):
        names = "; ".join(format_list(ds["member"].values[same]) for same in identical)
        warn(
            "These members are copies of each other, which understates epistemic "
            f"uncertainty: {names}."
        )


def unchecked_parts(ds: xr.Dataset, measure: Measure) -> xr.Dataset:
    """`decompose` of a further block of cases, without its checks and marks."""
    model = rater_model(ds)
    return labelled_parts(model.parts(measure), model, measure)


def labelled_parts(
    parts: Mapping[str, np.ndarray], model: RaterModel, measure: Measure
) -> xr.Dataset:
    units = {"units": "bit"} if measure == "entropy" else {}
    variables = {name: ("case", part, units) for name, part in parts.items()}
    attrs = {"measure": measure, "method": model.record.method}
    return xr.Dataset(variables, case_coords(model.ds), attrs)


@each_finding
def bias(
    ds: Predictions,
    grades: Grades | None = None,
    *,
    measure: Literal["disagree", "variance"] = "disagree",
) -> xr.DataArray:
    """How far the UVC score overstates each case's disagreement (Raghu et al., Corollary 1).

    Args:
        ds: A `uvc` or `panel` dataset, or probabilities (member, case, class).
        grades: With them, the bias is measured: U(mean prediction) - n / (n - 1) U(votes), NaN
            under two raters, and only its mean is informative. Without, it comes from a `panel`
            dataset's components: the sum of Var(p_l), or Var(sum c_l p_l) for `variance`.
        measure: The measure U.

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
