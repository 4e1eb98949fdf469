"""Estimate each case's final label, and the confidence in it."""

import numpy as np
import xarray as xr

from ensunc.analysis.consensus_inputs import ConsensusInputs, consensus_inputs, validation_inputs
from ensunc.analysis.rater_model import rater_model
from ensunc.data.findings import each_finding
from ensunc.errors import warn
from ensunc.grades.raters import UNNAMED_RATER
from ensunc.grades.votes import as_grades, case_coords, has_adjudicated
from ensunc.hints import Grades, Predictions
from ensunc.latent_class.fit import LatentClassModel
from ensunc.latent_class.rereads import consistency
from ensunc.wording.labels import describe_labels

_CAUSES = ["majority", "tie", "accuracy", "model", "adjudication"]


@each_finding
def consensus_beside(
    grades: Grades, ds: Predictions | None, validation: Predictions | None, use_adjudicated: bool
) -> xr.Dataset | xr.DataTree:
    """Graded `validation` cases help to estimate the confusion matrices."""
    grades = as_grades(grades)
    inputs = consensus_inputs(grades, None if ds is None else rater_model(ds, grades))
    if use_adjudicated and has_adjudicated(grades):
        inputs = inputs.with_adjudicated(grades)
    elif use_adjudicated:
        warn("No case has an adjudicated grade. Name their column or table with `adjudicated`.")
    elif has_adjudicated(grades):
        warn(
            "The labels do not use the adjudicated grades, and may contradict them. To use them, "
            "give `use_adjudicated=True`."
        )
    return _fit_labels(inputs.extend(validation_inputs(validation, grades)), grades)


def _fit_labels(inputs: ConsensusInputs, grades: xr.Dataset) -> xr.Dataset:
    """Fit the model, and return the result for the grades' cases, which are the inputs' first."""
    fitted = inputs.fit()
    readings = inputs.readings
    cases = grades.sizes["case"]
    posterior = fitted.posterior[:cases]
    n_readings = readings.per_case[:cases].astype(np.int32)
    is_adjudicated = readings.is_adjudicated[:cases]
    has_prediction = readings.has_prediction[:cases] & ~is_adjudicated
    label = inputs.scale[posterior.argmax(1)]
    confidence = posterior.max(1)
    unknown = ~has_prediction & ~is_adjudicated & (n_readings == 0)
    if unknown.any():
        label = np.where(unknown, "", label.astype(object))
        confidence[unknown] = np.nan
    names = np.append(readings.names, UNNAMED_RATER)
    raters = np.flatnonzero(np.bincount(readings.rater[readings.case < cases]))
    labels = xr.Dataset(
        {
            "label": xr.Variable("case", label, fastpath=True),
            "confidence": ("case", confidence),
            "posterior": (("case", "grade"), posterior),
            "readings": ("case", n_readings),
            "model_voted": ("case", has_prediction),
            "confusion": (("rater", "truth", "grade"), fitted.confusion(raters)),
        },
        {"grade": inputs.scale, "truth": inputs.scale, "rater": names[raters]},
        {"habits": "assumed" if fitted.unlearnable else "learnt", "rules": ", ".join(fitted.rules)},
    )
    if "group" in grades:
        labels["group"] = grades["group"].variable
    if is_adjudicated.any():
        labels["is_adjudicated"] = ("case", is_adjudicated)
    if readings.has_rereads:
        labels["consistency"] = ("rater", consistency(readings)[raters])
    labels = labels.assign_coords(case_coords(grades)).assign(
        _list_suspects(inputs, fitted, grades)
    )
    is_tied = (fitted.readings.leading[:cases].sum(1) > 1) & (n_readings > 0) & ~is_adjudicated
    return labels.assign_attrs(summary=describe_labels(labels, ties=int(is_tied.sum())))


def _causes(fitted: LatentClassModel) -> np.ndarray:
    """For each case, the position in `_CAUSES` of what decided its label."""
    readings, label = fitted.readings, fitted.posterior.argmax(1)
    is_leading = readings.leading[np.arange(readings.cases), label]
    shares = fitted.posterior[readings.per_case > 0].sum(0) + 1e-9
    without_model = (fitted.log_likelihood + np.log(shares)).argmax(1)
    conditions = {
        "adjudication": readings.is_adjudicated,
        "majority": is_leading & (readings.leading.sum(1) == 1),
        "tie": is_leading,
        "model": readings.has_prediction & (without_model != label),
    }
    causes = [_CAUSES.index(cause) for cause in conditions]
    return np.select(list(conditions.values()), causes, _CAUSES.index("accuracy"))


def _list_suspects(
    inputs: ConsensusInputs, fitted: LatentClassModel, grades: xr.Dataset
) -> xr.Dataset:
    readings = inputs.readings
    differs = readings.grade != fitted.posterior.argmax(1)[readings.case]
    differing = readings.only(differs & (readings.case < grades.sizes["case"]))
    chance = 1 - fitted.posterior[differing.case, differing.grade]
    order = np.argsort(-chance, kind="stable")
    cause, names = _causes(fitted)[differing.case], np.array(_CAUSES, dtype=object)
    columns = {
        "case": grades["case"].values[differing.case],
        "rater": np.append(readings.names, UNNAMED_RATER)[differing.rater],
        "grade": inputs.scale[differing.grade],
        "readings": differing.count.astype(np.int32),
        "chance": chance,
        "cause": names[cause],
    }
    suspects = xr.Dataset(
        {
            f"suspect_{name}": xr.Variable("suspect", values[order], fastpath=True)
            for name, values in columns.items()
        }
    )
    overturned = np.bincount(cause, differing.count, len(names)).astype(np.int32)
    return suspects.assign(overturned=xr.DataArray(overturned, {"cause": names}, "cause"))
