"""`consensus`: each case's final label, and how sure it is."""

import numpy as np
import xarray as xr

from ensunc.analysis.consensus_inputs import ConsensusInputs, background, consensus_inputs
from ensunc.analysis.rater_model import rater_model
from ensunc.data.findings import each_finding
from ensunc.grades.votes import as_grades, case_coords
from ensunc.hints import Grades, Predictions
from ensunc.latent_class.fit import LatentClassModel

ANYONE = "(unnamed)"


def consensus(grades: Grades, ds: Predictions | None = None) -> xr.Dataset:
    """Each case's label and confidence, from its readings, its raters' habits and a prediction.

    A case has a true grade, and each rater a confusion matrix (Dawid and Skene, 1979) that is
    shrunk toward the pooled one. The prior on the true grade is the grades' shares or, through a
    fitted link, the prediction. With too few cases that were read twice, habits are assumed.

    Args:
        grades: From `read_grades`, a table or its path, or integer votes (case, grade).
        ds: Predictions of the grades, for some or all of the cases. Those that are marked as seen
            in training do not count. Without any, people alone decide.

    Returns:
        By case: `label`, its `confidence`, the `posterior` over grades, the number of `readings`,
        and `model_voted` where a prediction had a say. `confusion` (rater, truth, grade) holds the
        habits. Readings that differ from their label are listed along `suspect`, the likeliest to
        be wrong first: `suspect_case`, `suspect_rater`, `suspect_grade`, `suspect_readings` and
        `suspect_chance`. `attrs["habits"]` is "learnt" or "assumed".

    >>> labels = consensus([[3, 0], [0, 3]] * 10 + [[1, 2]])
    >>> int(labels.label[-1]), int(labels.suspect_case[0]), bool(labels.model_voted.any())
    (1, 20, False)
    """
    return consensus_beside(grades, ds, None)


@each_finding
def consensus_beside(
    grades: Grades, ds: Predictions | None, validation: Predictions | None
) -> xr.Dataset:
    """Earlier cases with their votes, the `validation`, add to what is learnt of the raters."""
    grades = as_grades(grades)
    ballot = consensus_inputs(grades, None if ds is None else rater_model(ds, grades))
    return _labels(ballot.with_background(background(validation, grades)), grades)


def _labels(ballot: ConsensusInputs, grades: xr.Dataset) -> xr.Dataset:
    """The result for the grades' cases, which are the ballot's first."""
    truth, readings, cases = ballot.decide(), ballot.readings, grades.sizes["case"]
    posterior, count = truth.posterior[:cases], readings.per_case[:cases].astype(np.int32)
    voted = readings.has_opinion[:cases]
    label, confidence = ballot.scale[posterior.argmax(1)], posterior.max(1)
    if (unknown := ~voted & (count == 0)).any():
        label = np.where(unknown, "", label.astype(object))
        confidence[unknown] = np.nan
    names = np.append(readings.names, ANYONE)
    raters = np.unique(readings.rater[readings.case < cases])
    labels = xr.Dataset(
        {
            "label": xr.Variable("case", label, fastpath=True),
            "confidence": ("case", confidence),
            "posterior": (("case", "grade"), posterior),
            "readings": ("case", count),
            "model_voted": ("case", voted),
            "confusion": (("rater", "truth", "grade"), truth.confusion(raters)),
        },
        {"grade": ballot.scale, "truth": ballot.scale, "rater": names[raters]},
        {"habits": "assumed" if truth.assumed else "learnt"},
    )
    return labels.assign_coords(case_coords(grades)).assign(_suspects(ballot, truth, grades))


def _suspects(ballot: ConsensusInputs, truth: LatentClassModel, grades: xr.Dataset) -> xr.Dataset:
    readings = ballot.readings
    differs = readings.grade != truth.posterior.argmax(1)[readings.case]
    odd = readings.only(differs & (readings.case < grades.sizes["case"]))
    chance = 1 - truth.posterior[odd.case, odd.grade]
    order = np.argsort(-chance, kind="stable")
    columns = {
        "case": grades["case"].values[odd.case],
        "rater": np.append(readings.names, ANYONE)[odd.rater],
        "grade": ballot.scale[odd.grade],
        "readings": odd.count.astype(np.int32),
        "chance": chance,
    }
    return xr.Dataset(
        {
            f"suspect_{name}": xr.Variable("suspect", each[order], fastpath=True)
            for name, each in columns.items()
        }
    )
