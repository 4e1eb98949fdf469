"""Estimate each case's final label, and the confidence in it."""

import numpy as np
import xarray as xr

from ensunc.analysis.consensus_inputs import ConsensusInputs, consensus_inputs, validation_inputs
from ensunc.analysis.rater_model import rater_model
from ensunc.data.findings import each_finding
from ensunc.grades.votes import as_grades, case_coords
from ensunc.hints import Grades, Predictions
from ensunc.latent_class.fit import LatentClassModel

_UNNAMED_RATER = "(unnamed)"


def consensus(grades: Grades, ds: Predictions | None = None) -> xr.Dataset | xr.DataTree:
    """Estimate each case's label from its readings, its raters' accuracy and a prediction.

    Parameters
    ----------
    grades : xarray.Dataset, xarray.DataTree, table, path or array_like
        The result of `read_grades`, a table or its path, or integer votes (case, grade).
    ds : xarray.Dataset, xarray.DataTree or array_like, optional
        Predictions of the grades, for some or all of the cases. Those that are marked as seen in
        training do not count. Without predictions, only the readings decide.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        Along `case`: the `label`, its `confidence` (a probability), the number of `readings`, and
        `model_voted` where a prediction counted. `posterior` is (case, grade), and `confusion`
        (rater, truth, grade) holds the confusion matrices. ``attrs["habits"]`` says whether these
        were "learnt" or "assumed".

        The readings that differ from their label lie along `suspect`, with the likeliest error
        first: `suspect_case`, `suspect_rater`, `suspect_grade`, `suspect_readings` and
        `suspect_chance`. Several findings give a tree with one such dataset for each.

    Notes
    -----
    This is a latent class model (Dawid and Skene, 1979). Each case has a true grade, and each rater
    has a confusion matrix, which is shrunk toward the pooled one. If raters err independently::

        P(truth | readings) ~ prior(truth) * product of confusion[rater, truth, grade]

    The prior is the share of each grade, or the prediction after a fitted link. The model allows
    for correlated errors where they improve its fit. If too few cases were read twice, the
    confusion matrices are assumed instead of estimated.

    Examples
    --------
    >>> labels = consensus([[3, 0], [0, 3]] * 10 + [[1, 2]])
    >>> int(labels.label[-1]), int(labels.suspect_case[0]), bool(labels.model_voted.any())
    (1, 20, False)
    """
    return consensus_beside(grades, ds, None)


@each_finding
def consensus_beside(
    grades: Grades, ds: Predictions | None, validation: Predictions | None
) -> xr.Dataset | xr.DataTree:
    """Like `consensus`, but graded `validation` cases help to estimate the confusion matrices."""
    grades = as_grades(grades)
    inputs = consensus_inputs(grades, None if ds is None else rater_model(ds, grades))
    return _fit_labels(inputs.extend(validation_inputs(validation, grades)), grades)


def _fit_labels(inputs: ConsensusInputs, grades: xr.Dataset) -> xr.Dataset:
    """Fit the model, and return the result for the grades' cases, which are the inputs' first."""
    fitted = inputs.fit()
    readings = inputs.readings
    cases = grades.sizes["case"]
    posterior = fitted.posterior[:cases]
    n_readings = readings.per_case[:cases].astype(np.int32)
    has_prediction = readings.has_prediction[:cases]
    label = inputs.scale[posterior.argmax(1)]
    confidence = posterior.max(1)
    unknown = ~has_prediction & (n_readings == 0)
    if unknown.any():
        label = np.where(unknown, "", label.astype(object))
        confidence[unknown] = np.nan
    names = np.append(readings.names, _UNNAMED_RATER)
    raters = np.unique(readings.rater[readings.case < cases])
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
        {"habits": "assumed" if fitted.unlearnable else "learnt", "rules": "H"*fitted.holds_shares+"S"*fitted.shared_errors},
    )
    return labels.assign_coords(case_coords(grades)).assign(_list_suspects(inputs, fitted, grades))


def _list_suspects(
    inputs: ConsensusInputs, fitted: LatentClassModel, grades: xr.Dataset
) -> xr.Dataset:
    readings = inputs.readings
    differs = readings.grade != fitted.posterior.argmax(1)[readings.case]
    differing = readings.only(differs & (readings.case < grades.sizes["case"]))
    chance = 1 - fitted.posterior[differing.case, differing.grade]
    order = np.argsort(-chance, kind="stable")
    columns = {
        "case": grades["case"].values[differing.case],
        "rater": np.append(readings.names, _UNNAMED_RATER)[differing.rater],
        "grade": inputs.scale[differing.grade],
        "readings": differing.count.astype(np.int32),
        "chance": chance,
    }
    return xr.Dataset(
        {
            f"suspect_{name}": xr.Variable("suspect", values[order], fastpath=True)
            for name, values in columns.items()
        }
    )
