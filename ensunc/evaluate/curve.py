"""The learning curve: ensembles trained on more and more cases, judged on the same ones."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import GradeModel
from ensunc.evaluate.align import HeldOut, align_held_out
from ensunc.evaluate.compare import auc_table
from ensunc.evaluate.quality import Classified, log_losses
from ensunc.evaluate.scored import score_cases
from ensunc.evaluate.targets import NothingToPredict
from ensunc.grades.votes import group_codes, values_of
from ensunc.measures.resample import RESAMPLES, Estimate, bootstrap
from ensunc.measures.spread import is_high, vote_spread
from ensunc.wording.comparison import FEWEST_GROUPS

COLUMNS = ["method", "cases", "log_loss", "auc", "epistemic"]
# A gain from doubling the data that would be worth having, in bits and in AUC.
_LARGE = {"log_loss_gain": 0.05, "auc_gain": 0.03}


def curve_of(
    by_cases: Mapping[int, xr.Dataset], grades: xr.Dataset, target: str, threshold: float
) -> pd.DataFrame:
    """One method's curve, a row for each number of training cases.

    `log_loss_gain` and `auc_gain`, with their `_low` and `_high`, are what all the cases gain over
    that row.
    """
    names = [str(cases) for cases in sorted(by_cases)]
    held_out = align_held_out({name: by_cases[int(name)] for name in names}, grades)
    losses, group = zip(*(_log_losses(held_out, name) for name in names), strict=True)
    per_case, groups = np.array(losses), len(set(group[0]))

    def means(counts: np.ndarray) -> np.ndarray:
        weights = counts[:, group[0]].astype(float)
        return per_case @ weights.T / weights.sum(1)

    missing = np.full(len(names), np.nan)
    log_loss, loss_gain = missing, Estimate(missing, missing, missing)
    if groups:
        draws = bootstrap(means, groups, RESAMPLES, 0, 200_000 // len(group[0]))
        log_loss, loss_gain = draws.estimate().value, draws.estimate(lambda each: each - each[-1])
    try:
        scored = score_cases(
            held_out, target, None if target == "pairs" else threshold, parts=False
        )
    except NothingToPredict:
        auc, auc_gain = missing, Estimate(missing, missing, missing)
    else:
        table = auc_table(scored).sel(score=names, versus=names)
        gains = table.sel(score=names[-1])
        auc = table.auc.values
        auc_gain = Estimate(
            gains.difference.values, gains.difference_low.values, gains.difference_high.values
        )
    columns = {
        "cases": sorted(by_cases),
        "log_loss": log_loss,
        "auc": auc,
        "epistemic": [model.entropy["epistemic"].mean() for model in held_out.models.values()],
        "groups": groups,
        "cut_short": [model.record.cut_short for model in held_out.models.values()],
    }
    for name, gain in {"log_loss_gain": loss_gain, "auc_gain": auc_gain}.items():
        columns |= dict(zip((name, f"{name}_low", f"{name}_high"), gain, strict=True))
    return pd.DataFrame(columns)


def _log_losses(held_out: HeldOut, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each case's loss in bits, of the grade or else of low and high, and its group."""
    model, grades = held_out.models[name], held_out.grades
    if isinstance(model, GradeModel):
        classified = Classified.of(held_out, name)
        return log_losses(classified.p, classified.shares), classified.group
    spread = vote_spread(grades.votes.values, model.measure, values_of(grades))
    known = ~np.isnan(spread)
    high = is_high(spread[known], model.record.threshold or 0.0)
    group = np.unique(group_codes(grades)[known], return_inverse=True)[1]
    return log_losses(model.mean[known], np.stack([~high, high], axis=1)), group


def advice(curve: pd.DataFrame, classifier: str, score: str) -> list[str]:
    """Whether more training cases would help the classifier, and the score."""
    return [
        _trend(curve[curve["method"] == classifier], "log_loss_gain", f"{classifier}'s log loss"),
        _trend(curve[curve["method"] == score], "auc_gain", f"{score}'s AUC for disputes"),
    ]


def _trend(points: pd.DataFrame, gain: str, what: str) -> str:
    if len(points) < 2 or points["groups"].min() < FEWEST_GROUPS or points[gain].isna().any():
        return f"There are too few test cases or groups to judge the curve of {what}."
    unit, most = " bits" if gain == "log_loss_gain" else "", points["cases"].iloc[-1]

    def step(row: pd.Series) -> str:
        interval = f"{row[f'{gain}_low']:z.3f} to {row[f'{gain}_high']:z.3f}"
        return (
            f"from {row['cases']:,} to {most:,} cases it gained {row[gain]:z.3f}{unit} ({interval})"
        )

    first, last = points.iloc[0], points.iloc[-2]
    if last[f"{gain}_low"] > 0 and last["cut_short"]:
        return (
            f"The curve of {what} is still improving: {step(last)}. But members ran out of epochs, "
            "and fewer cases give fewer steps, so raise --epochs before you collect more data."
        )
    if last[f"{gain}_low"] > 0:
        return f"More data should help {what}, which is still improving: {step(last)}."
    if last[f"{gain}_high"] > _LARGE[gain]:
        return (
            f"The curve of {what} is flat at its end within noise, but too few cases were tested "
            f"to rule out a gain from more data: {step(last)}."
        )
    if first[f"{gain}_low"] > 0:
        return (
            f"The curve of {what} is flat at its end, within noise: {step(last)}, though "
            f"{step(first)}. Expect no large gain from doubling the data."
        )
    return f"The curve of {what} is flat, so it gives no reason to add such cases: {step(first)}."
