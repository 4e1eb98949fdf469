"""Score one finding's cases by how much further readings would improve their labels."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.consensus_inputs import consensus_inputs, validation_inputs
from ensunc.analysis.rater_model import RaterModel
from ensunc.errors import InputError, warn
from ensunc.grades.votes import has_adjudicated, readings
from ensunc.latent_class.gain import label_gain
from ensunc.referral.disagreement import format_readings
from ensunc.referral.request import Request


def label_gain_table(request: Request) -> pd.DataFrame:
    """A row for each predicted case that has a reading or is held out, with none referred yet.

    Without predictions, there is a row for each case of the grades.
    """
    model = None if request.ds is None else request.model
    grades = request.grades
    if grades is None:
        if model is None:
            raise InputError(
                "There are neither predictions nor grades. Give the grades so far with `given`."
            )
        grades = _empty_grades(model)
    if has_adjudicated(grades):
        warn("The list does not use the adjudicated grades. Leave out the cases that have one.")
    inputs = consensus_inputs(grades, model)
    fitted = inputs.extend(validation_inputs(request.validation, grades)).fit()
    rows = inputs.rows
    posterior = fitted.posterior[rows]
    n_readings = inputs.readings.per_case[rows]
    has_prediction = inputs.readings.has_prediction[rows]
    has_label = has_prediction | (n_readings > 0)
    texts = format_readings(readings(grades), grades["grade"].values, inputs.readings.cases)
    table = pd.DataFrame(
        {
            "case": (grades if model is None else model.ds)["case"].values,
            "score": label_gain(posterior, fitted.confusion()),
            "refer": False,
            "grades": texts[rows],
            "readings": n_readings.astype(int),
            "label": np.where(has_label, inputs.scale[posterior.argmax(1)].astype(object), ""),
            "confidence": np.where(has_label, posterior.max(1), np.nan),
            "model_voted": has_prediction,
        }
    )
    return table if model is None else table[has_label]


def _empty_grades(model: RaterModel) -> xr.Dataset:
    ds = model.ds
    dims = {"case": "case", "grade": "class"}
    coords = {name: ds[dim].values for name, dim in dims.items() if dim in ds.coords}
    return xr.Dataset({"votes": (tuple(dims), np.zeros(model.mean.shape, dtype=int))}, coords)
