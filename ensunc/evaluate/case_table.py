"""A table with a row for each case of a study: its columns, its votes and its held-out scores."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.regression_model import RegressionModel
from ensunc.data.labels import locate
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.scored import case_score, entropy_scores
from ensunc.grades.answers import count_readings, pair_disagreement
from ensunc.grades.votes import holds_masks, holds_measurements
from ensunc.measures.differences import Moments


def case_table(
    grades: xr.Dataset, held_out: HeldOut, target: str, threshold: float
) -> pd.DataFrame:
    """The scores are blank for cases that were not held out."""
    if holds_masks(grades):
        computed = {"readings": count_readings(grades), "disagreement": pair_disagreement(grades)}
    elif holds_measurements(grades):
        moments = Moments.of(grades["reading_value"].values)
        computed = {
            "readings": moments.readings,
            "mean_reading": moments.mean,
            "sd_of_readings": np.sqrt(moments.variance),
            "pairs_differing": pair_disagreement(grades),
        }
    else:
        votes = grades.votes.values
        computed = {f"votes_{grade}": votes[:, i] for i, grade in enumerate(grades.grade.values)}
        computed["pairs_differing"] = pair_disagreement(grades)
    rows = locate(held_out.grades.case.values, grades.case.values, "the grades")
    for method, model in held_out.models.items():
        scores = {method: case_score(model, target, threshold)} | entropy_scores(method, model)
        if isinstance(model, RegressionModel):
            scores[f"{method}_mean"] = model.mean
        for name, values in scores.items():
            computed[name] = np.full(grades.sizes["case"], np.nan)
            computed[name][rows] = values
    # With folds there is no `split` to replace this, since every case is a test case once.
    columns: dict[str, object] = {"case": grades.case.values, "split": "test"}
    for column, variable in grades.data_vars.items():
        if variable.dims == ("case",):
            columns[f"column_{column}" if column in computed else str(column)] = variable.values
    return pd.DataFrame(columns | computed)
