"""What a score buys in practice: disputes caught for a budget, calibration and a yardstick."""

from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import PanelModel
from ensunc.evaluate.auc import Ranked
from ensunc.evaluate.scored import ScoredCases
from ensunc.hints import Measure
from ensunc.measures.resample import bootstrap
from ensunc.measures.spread import pair_share

BUDGETS = np.round(np.linspace(0, 1, 101), 2)
_RESAMPLES = 400
_HALF = 3


def caught(
    scored: ScoredCases, names: list[str], seed: int = 0, resamples: int = _RESAMPLES
) -> xr.Dataset:
    """The share of all disputes among the top `budget` of cases; tied cases are taken at random."""
    rankings, target = [scored.ranked(name) for name in names], scored.target

    def shares(counts: np.ndarray) -> np.ndarray:
        by_score = [list(map(_share_caught, *ranked.curve(counts))) for ranked in rankings]
        return np.transpose(by_score, (0, 2, 1))

    draws = bootstrap(shares, target.groups, resamples, seed, 100_000 // len(target.case))
    estimate, dims = draws.estimate(), ("score", "budget")
    return xr.Dataset(
        {
            "caught": (dims, estimate.value),
            "low": (dims, estimate.low),
            "high": (dims, estimate.high),
        },
        {"score": names, "budget": BUDGETS},
    )


def _share_caught(hits: np.ndarray, misses: np.ndarray) -> np.ndarray:
    if not hits[-1]:
        return np.full(len(BUDGETS), np.nan)
    return np.interp(BUDGETS, (hits + misses) / (hits[-1] + misses[-1]), hits / hits[-1])


def calibration(scored: ScoredCases, name: str, bins: int = 10) -> pd.DataFrame:
    """Mean predicted and observed rate of dispute in equal-sized bins of a score."""
    target, chance = scored.target, _chance(scored, name)
    order, weight = np.argsort(chance, kind="stable"), target.positive + target.negative
    parts = np.array_split(order, max(1, min(bins, len(order) // 20)))
    return pd.DataFrame(
        {
            "predicted": [np.average(chance[part], weights=weight[part]) for part in parts],
            "observed": [target.positive[part].sum() / weight[part].sum() for part in parts],
        }
    )


def _chance(scored: ScoredCases, name: str) -> np.ndarray:
    """A panel's score is for one size, but each case was high or low with the raters it had."""
    target, source = scored.target, scored.held_out.sources.get(name)
    if not isinstance(source, PanelModel) or target.threshold is None:
        return scored.scores[name]
    raters = scored.grades.votes.values.sum(1)[target.case]
    if (raters == source.record.panel_size).all():
        return scored.scores[name]
    return source.chance_high_with(
        target.case, raters, cast(Measure, target.name), target.threshold
    )


def half_panel(scored: ScoredCases, name: str, seed: int = 0) -> dict[str, float] | None:
    """AUC for the pairs in one half of each case's raters: of the other half, and of a score."""
    votes = scored.grades.votes.values[scored.target.case].astype(np.int64)
    rows = np.flatnonzero(votes.sum(1) >= 2 * _HALF)
    if len(rows) < 50:
        return None
    rng = np.random.default_rng(seed)
    half = np.array([rng.multivariate_hypergeometric(row, row.sum() // 2) for row in votes[rows]])
    share, once = pair_share(votes[rows] - half), np.ones((1, 1), dtype=int)
    scores = {"half": pair_share(half), "score": scored.scores[name][rows]}
    aucs = {
        k: float(Ranked.of(s, share, 1 - share, np.zeros(len(rows), int)).metrics(once)[0, 0])
        for k, s in scores.items()
    }
    return aucs | {"cases": len(rows), "raters": float(np.median(half.sum(1)))}
