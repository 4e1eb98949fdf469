"""What a score buys in practice: disputes caught for a budget, calibration and a yardstick."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.evaluate.auc import Ranked
from ensunc.evaluate.resample import group_counts, interval
from ensunc.evaluate.trial import Trial
from ensunc.measures.spread import pair_share

BUDGETS = np.round(np.linspace(0, 1, 101), 2)
_RESAMPLES = 400
_HALF = 3


def caught(trial: Trial, names: list[str], seed: int = 0) -> xr.Dataset:
    """The share of all disputes among the top `budget` of cases; tied cases are taken at random."""
    rankings, target = [trial.ranked(name) for name in names], trial.target
    draws = []
    for counts in group_counts(
        target.groups, _RESAMPLES, seed, max(1, 100_000 // len(target.case))
    ):
        curves = [zip(*ranked.curve(counts), strict=True) for ranked in rankings]
        draws.append([[_share_caught(hits, misses) for hits, misses in curve] for curve in curves])
    shares = np.concatenate(draws, axis=1).transpose(0, 2, 1)
    low, high = interval(shares[..., 1:], target.groups)
    dims = ("score", "budget")
    return xr.Dataset(
        {"caught": (dims, shares[..., 0]), "low": (dims, low), "high": (dims, high)},
        {"score": names, "budget": BUDGETS},
    )


def _share_caught(hits: np.ndarray, misses: np.ndarray) -> np.ndarray:
    if not hits[-1]:
        return np.full(len(BUDGETS), np.nan)
    return np.interp(BUDGETS, (hits + misses) / (hits[-1] + misses[-1]), hits / hits[-1])


def calibration(trial: Trial, name: str, bins: int = 10) -> pd.DataFrame:
    """Mean predicted and observed rate of dispute in equal-sized bins of a score."""
    target, order = trial.target, np.argsort(trial.scores[name], kind="stable")
    weight = target.positive + target.negative
    parts = np.array_split(order, max(1, min(bins, len(order) // 20)))
    return pd.DataFrame(
        {
            "predicted": [
                np.average(trial.scores[name][part], weights=weight[part]) for part in parts
            ],
            "observed": [target.positive[part].sum() / weight[part].sum() for part in parts],
        }
    )


def half_panel(trial: Trial, name: str, seed: int = 0) -> dict[str, float] | None:
    """AUC for the pairs in one half of each case's raters: of the other half, and of a score."""
    votes = trial.grades.votes.values[trial.target.case].astype(np.int64)
    rows = np.flatnonzero(votes.sum(1) >= 2 * _HALF)
    if len(rows) < 50:
        return None
    rng = np.random.default_rng(seed)
    half = np.array([rng.multivariate_hypergeometric(row, row.sum() // 2) for row in votes[rows]])
    share, once = pair_share(votes[rows] - half), np.ones((1, 1), dtype=int)
    scores = {"half": pair_share(half), "score": trial.scores[name][rows]}
    found = {
        k: float(Ranked.of(s, share, 1 - share, np.zeros(len(rows), int)).metrics(once)[0, 0])
        for k, s in scores.items()
    }
    return found | {"cases": len(rows), "raters": float(np.median(half.sum(1)))}
