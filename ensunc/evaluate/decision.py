"""What a score is worth in practice: disputes caught for a budget, and its calibration."""

from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import PanelModel
from ensunc.evaluate.auc import Ranking
from ensunc.evaluate.scored import ScoredCases
from ensunc.hints import Measure
from ensunc.measures.resample import bootstrap
from ensunc.measures.spread import pair_share

_BUDGETS = np.round(np.linspace(0, 1, 101), 2)
_MOST_BINS = 10
_FEWEST_IN_BIN = 20
# Splitting the panel in two needs this many raters in each half, on this many cases.
_FEWEST_RATERS_IN_HALF = 3
_FEWEST_SPLIT_CASES = 50


def budget_curves(scored: ScoredCases, names: list[str], resamples: int = 400) -> xr.Dataset:
    """Find the share of all disputes that lies in the top `budget` share of cases, by each score.

    Cases with equal scores count as if they were taken in a random order.
    """
    target = scored.target
    rankings = [scored.ranking(name) for name in names]

    def shares(counts: np.ndarray) -> np.ndarray:
        by_score = [list(map(_share_caught, *r.cumulative_weights(counts))) for r in rankings]
        return np.transpose(by_score, (0, 2, 1))

    draws = bootstrap(shares, target.groups, resamples, seed=0, block=100_000 // len(target.case))
    caught, low, high = draws.estimate()
    dims = ("score", "budget")
    return xr.Dataset(
        {"caught": (dims, caught), "low": (dims, low), "high": (dims, high)},
        {"score": names, "budget": _BUDGETS},
    )


def _share_caught(true_positives: np.ndarray, false_positives: np.ndarray) -> np.ndarray:
    if not true_positives[-1]:
        return np.full(len(_BUDGETS), np.nan)
    flagged = true_positives + false_positives
    return np.interp(_BUDGETS, flagged / flagged[-1], true_positives / true_positives[-1])


def calibration_bins(scored: ScoredCases, name: str) -> pd.DataFrame:
    """Tabulate the mean predicted and observed rate of dispute, in equally large bins."""
    target = scored.target
    probability = _dispute_probability(scored, name)
    weight = target.positive + target.negative
    observed = target.positive if target.observed is None else target.observed * weight
    order = np.argsort(probability, kind="stable")
    bins = np.array_split(order, max(1, min(_MOST_BINS, len(order) // _FEWEST_IN_BIN)))
    return pd.DataFrame(
        {
            "predicted": [np.average(probability[rows], weights=weight[rows]) for rows in bins],
            "observed": [observed[rows].sum() / weight[rows].sum() for rows in bins],
        }
    )


def _dispute_probability(scored: ScoredCases, name: str) -> np.ndarray:
    """A panel model's score assumes one panel size, so it is recomputed for each case's own."""
    target = scored.target
    source = scored.held_out.sources.get(name)
    if not isinstance(source, PanelModel) or target.threshold is None:
        return scored.scores[name]
    panel_sizes = scored.grades.votes.values.sum(1)[target.case]
    if (panel_sizes == source.record.panel_size).all():
        return scored.scores[name]
    measure = cast(Measure, target.name)
    return source.chance_high_with(target.case, panel_sizes, measure, target.threshold)


def split_panel_auc(scored: ScoredCases, name: str) -> dict[str, float] | None:
    """Compare a score with half of each case's raters, at predicting the other half's disputes.

    Return None if too few cases have enough raters.
    """
    votes = scored.grades.votes.values[scored.target.case].astype(np.int64)
    rows = np.flatnonzero(votes.sum(1) >= 2 * _FEWEST_RATERS_IN_HALF)
    if len(rows) < _FEWEST_SPLIT_CASES:
        return None
    rng = np.random.default_rng(0)
    half = np.array([rng.multivariate_hypergeometric(row, row.sum() // 2) for row in votes[rows]])
    disputed = pair_share(votes[rows] - half)

    def auc(score: np.ndarray) -> float:
        return Ranking.from_scores(score, disputed, 1 - disputed, np.arange(len(rows))).auc()

    return {
        "raters_auc": auc(pair_share(half)),
        "score_auc": auc(scored.scores[name][rows]),
        "panel_size": float(np.median(half.sum(1))),
    }


def rates_by_fifth(scored: ScoredCases, name: str) -> np.ndarray:
    """Return the rate of disagreement in each fifth of the cases, from the lowest scores up.

    Cases with equal scores count as if they were taken in a random order.
    """
    (disputes,), (agreements,) = scored.ranking(name).cumulative_weights()
    cases = disputes + agreements
    edges = np.linspace(0, cases[-1], 6)
    return (np.diff(np.interp(edges, cases, disputes)) / np.diff(edges))[::-1]
