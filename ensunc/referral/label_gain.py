"""`refer(goal="label")` for one finding: where further readings would improve the label most."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.consensus_inputs import background, consensus_inputs
from ensunc.analysis.rater_model import RaterModel, rater_model
from ensunc.data.labels import as_text
from ensunc.errors import InputError
from ensunc.grades.votes import as_grades, readings
from ensunc.hints import Grades, Predictions
from ensunc.latent_class.gain import label_gain
from ensunc.referral.disagreement import in_words


def label_list(
    ds: Predictions | None, given: Grades | None, validation: Predictions | None
) -> pd.DataFrame:
    """A row for each case of `ds` that has a reading or is held out; without `ds`, of `given`."""
    so_far = None if given is None else as_grades(given)
    model = None if ds is None else rater_model(ds, so_far)
    if so_far is None:
        if model is None:
            raise InputError(
                "There are neither predictions nor grades. Give the grades so far (--grades, "
                "given=)."
            )
        so_far = as_grades(model.ds) if "votes" in model.ds else _unread(model)
    ballot = consensus_inputs(so_far, model)
    cases = (so_far if model is None else model.ds)["case"].values
    truth = ballot.with_background(background(validation, so_far)).decide()
    posterior, count = truth.posterior[ballot.rows], ballot.readings.per_case[ballot.rows]
    voted = ballot.readings.has_opinion[ballot.rows]
    known = voted | (count > 0)
    words = in_words(readings(so_far), as_text(so_far["grade"].values), ballot.readings.cases)
    table = pd.DataFrame(
        {
            "case": cases,
            "score": label_gain(posterior, truth.confusion()),
            "refer": False,
            "grades": words[ballot.rows],
            "readings": count.astype(int),
            "label": np.where(known, ballot.scale[posterior.argmax(1)].astype(object), ""),
            "confidence": np.where(known, posterior.max(1), np.nan),
            "model_voted": voted,
        }
    )
    return table if model is None else table[known]


def _unread(model: RaterModel) -> xr.Dataset:
    ds = model.ds
    names = {"case": "case", "grade": "class"}
    coords = {name: ds[dim].values for name, dim in names.items() if dim in ds.coords}
    return xr.Dataset({"votes": (tuple(names), np.zeros(model.mean.shape, dtype=int))}, coords)
