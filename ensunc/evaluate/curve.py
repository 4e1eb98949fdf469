"""The learning curve: ensembles trained on more and more cases, and tested on the same ones."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import GradeModel
from ensunc.analysis.regression_model import RegressionModel
from ensunc.evaluate.align import HeldOut, align_held_out
from ensunc.evaluate.compare import auc_table
from ensunc.evaluate.quality import GradePredictions, log_losses
from ensunc.evaluate.regression_quality import RegressionPredictions
from ensunc.evaluate.scored import score_cases
from ensunc.evaluate.targets import NothingToPredict, renumber
from ensunc.grades.answers import pair_disagreement
from ensunc.grades.votes import group_codes, values_of
from ensunc.measures.resample import RESAMPLES, bootstrap
from ensunc.measures.spread import is_high, vote_spread

# The columns of a study's curve.csv.
COLUMNS = ["method", "cases", "log_loss", "auc", "epistemic"]


def curve_of(
    by_cases: Mapping[int, xr.Dataset], grades: xr.Dataset, target: str, threshold: float
) -> pd.DataFrame:
    """Tabulate one method's learning curve, with a row for each number of training cases.

    `log_loss_gain` and `auc_gain`, each with an interval, say how much better the ensemble that
    was trained on the most cases is than that row's. What cannot be computed is NaN.
    """
    sizes = sorted(by_cases)
    held_out = align_held_out({str(size): by_cases[size] for size in sizes}, grades)
    models = held_out.models
    gains = [gain + end for gain in ("log_loss_gain", "auc_gain") for end in ("", "_low", "_high")]
    columns = {
        "cases": sizes,
        "log_loss": np.nan,
        "auc": np.nan,
        "epistemic": [model.epistemic_bits.mean() for model in models.values()],
        "groups": 0,
        "cut_short": [model.record.cut_short for model in models.values()],
    }
    columns |= dict.fromkeys(gains, np.nan)
    columns |= _log_loss_columns(held_out)
    columns |= _auc_columns(held_out, target, None if target == "pairs" else threshold)
    return pd.DataFrame(columns)


def _log_loss_columns(held_out: HeldOut) -> dict[str, object]:
    results = [_case_losses(held_out, name) for name in held_out.models]
    losses = np.array([case_losses for case_losses, _ in results])
    _, group = results[0]
    if not len(group):
        return {}

    def mean_losses(counts: np.ndarray) -> np.ndarray:
        weights = counts[:, group].astype(float)
        return losses @ weights.T / weights.sum(1)

    draws = bootstrap(mean_losses, int(group.max()) + 1, RESAMPLES, 0, 200_000 // len(group))
    gain = draws.estimate(lambda loss: loss - loss[-1])
    return {
        "log_loss": draws.values[:, 0],
        "groups": draws.groups,
        "log_loss_gain": gain.value,
        "log_loss_gain_low": gain.low,
        "log_loss_gain_high": gain.high,
    }


def _auc_columns(held_out: HeldOut, target: str, threshold: float | None) -> dict[str, object]:
    try:
        scored = score_cases(held_out, target, threshold, with_entropy=False)
    except NothingToPredict:
        return {}
    names = list(held_out.models)
    table = auc_table(scored).sel(score=names, versus=names)
    largest = table.isel(score=-1)
    return {
        "auc": table.auc.values,
        "auc_gain": largest.difference.values,
        "auc_gain_low": largest.difference_low.values,
        "auc_gain_high": largest.difference_high.values,
    }


def _case_losses(held_out: HeldOut, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each case's log loss in bits, and its group.

    For dup, which predicts no grades, the loss is that of its prediction of low or high.
    """
    model = held_out.models[name]
    if isinstance(model, GradeModel):
        predictions = GradePredictions.from_held_out(held_out, name)
        return log_losses(predictions.p, predictions.shares), predictions.group
    if isinstance(model, RegressionModel):
        measured = RegressionPredictions.from_held_out(held_out, model)
        return measured.log_losses(), measured.group
    grades = held_out.grades
    high = pair_disagreement(grades)
    known = ~np.isnan(high)
    if "votes" in grades:
        spread = vote_spread(grades.votes.values, model.measure, values_of(grades))
        high = is_high(spread, model.record.threshold or 0.0).astype(float)
    losses = log_losses(model.mean, np.stack([1 - high, high], axis=1))[known]
    return losses, renumber(group_codes(grades)[known])
