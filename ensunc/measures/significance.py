"""Decisions about evaluated results: is there enough data, and which differences are significant?

A comparison `table` is a result of `compare`. "Significant" means that a 95% interval excludes
the value that would hold if there were no effect.
"""

from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.measures.resample import LEVEL, Z

# With fewer disputed or undisputed cases, or fewer groups, bootstrap intervals are unreliable.
FEWEST_CASES = 20
FEWEST_GROUPS = 10
# A gain from doubling the training data that would be worth having, in bits and in AUC.
_WORTHWHILE_GAIN = {"log_loss_gain": 0.05, "auc_gain": 0.03}

Trend = Literal["too_few_cases", "improving", "inconclusive", "levelled_off", "flat"]


def value_at(table: xr.Dataset, name: str, **labels: str) -> float:
    """Return `table[name].sel(**labels)` as a number, at a tenth of the cost of `sel`."""
    variable = table.variables[name]
    position = tuple(table.indexes[dim].get_loc(labels[str(dim)]) for dim in variable.dims)
    return float(variable.values[position])


def estimate_of(table: xr.Dataset, name: str, **labels: str) -> tuple[float, float, float]:
    """Return a variable's value, with the ends of its interval in `NAME_low` and `NAME_high`."""
    value, low, high = (value_at(table, name + end, **labels) for end in ("", "_low", "_high"))
    return value, low, high


def has_too_few_cases(table: xr.Dataset) -> bool:
    return min(table.attrs["disputed"], table.attrs["undisputed"]) < FEWEST_CASES


def has_too_few_groups(table: xr.Dataset) -> bool:
    return table.attrs["groups"] < FEWEST_GROUPS


def has_reliable_intervals(table: xr.Dataset) -> bool:
    if has_too_few_cases(table) or has_too_few_groups(table):
        return False
    return bool(table.attrs["resamples"])


def beats(table: xr.Dataset, score: str, versus: str) -> bool:
    """Tell whether the AUC of `score` is significantly higher than that of `versus`."""
    if not has_reliable_intervals(table):
        return False
    return value_at(table, "difference_low", score=score, versus=versus) > 0


def beats_chance(table: xr.Dataset, score: str) -> bool:
    return has_reliable_intervals(table) and value_at(table, "low", score=score) > 0.5


def is_worse_than_chance(table: xr.Dataset, score: str) -> bool:
    return has_reliable_intervals(table) and value_at(table, "high", score=score) < 0.5


def contenders(table: xr.Dataset) -> list[str]:
    """List the scores that could be named the best, from the highest AUC to the lowest.

    An ensemble's total and aleatoric entropy often rank cases almost as its score does, so they
    are listed only if they are significantly better than the best of the other scores.
    """
    order = (-table["auc"].values).argsort(kind="stable")
    names = [str(name) for name in table["score"].values[order]]
    redundant = {f"{name}_{part}" for name in names for part in ("total", "aleatoric")}
    best = next(name for name in names if name not in redundant)
    return [name for name in names if name not in redundant or beats(table, name, best)]


def curve_trend(points: pd.DataFrame, gain: str) -> Trend:
    """Classify one method's learning curve by a column of gains, such as "auc_gain".

    Each row holds what training on all the cases gains over training on that row's.
    """
    if len(points) < 2 or points["groups"].min() < FEWEST_GROUPS or points[gain].isna().any():
        return "too_few_cases"
    smallest, second_largest = points.iloc[0], points.iloc[-2]
    if second_largest[f"{gain}_low"] > 0:
        return "improving"
    if second_largest[f"{gain}_high"] > _WORTHWHILE_GAIN[gain]:
        return "inconclusive"
    if smallest[f"{gain}_low"] > 0:
        return "levelled_off"
    return "flat"


def is_clearly_higher(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether one set of shares has a mean that is higher by 0.1, and by three standard errors."""
    if min(len(values), len(others)) < 5:
        return False
    variance = np.concatenate([values, others]).var() * (1 / len(values) + 1 / len(others))
    return bool(values.mean() - others.mean() > max(0.1, 3 * np.sqrt(variance)))


def is_significant_among(value: float, low: float, high: float, comparisons: int) -> bool:
    """Whether a difference with this 95% interval is significant, by Bonferroni's correction."""
    from scipy.special import ndtri

    towards_zero = value - low if value > 0 else high - value
    return bool(abs(value) > towards_zero / Z * ndtri(1 - (1 - LEVEL) / 2 / max(comparisons, 1)))


class SubgroupGap(NamedTuple):
    """The difference between two subgroups, with the higher one first."""

    higher: str
    lower: str
    value: float
    low: float
    high: float


def subgroup_gaps(table: xr.Dataset, name: str, score: str) -> list[SubgroupGap]:
    """List the differences in `name` between the subgroups that are large enough to be judged."""
    levels, enough = table[table.attrs["by"]].values, judged_subgroups(table, name)
    value, low, high = (
        table[f"{name}_difference{end}"].sel(score=score).values for end in ("", "_low", "_high")
    )
    gaps = []
    for a, b in combinations(np.flatnonzero(enough), 2):
        a, b = (a, b) if value[a, b] >= 0 else (b, a)
        gaps.append(SubgroupGap(levels[a], levels[b], value[a, b], low[a, b], high[a, b]))
    return sorted(gaps, key=lambda gap: -gap.value)


def has_enough_cases(table: xr.Dataset, name: str) -> np.ndarray:
    """Mark the subgroups that have enough cases for an interval of the "auc" or another rate."""
    cases = np.minimum(table["disputed"], table["undisputed"]) if name == "auc" else table["cases"]
    return (np.asarray(cases) >= FEWEST_CASES) & (table["groups"].values >= FEWEST_GROUPS)


def judged_subgroups(table: xr.Dataset, name: str = "auc") -> np.ndarray:
    return has_enough_cases(table, name) & bool(table.attrs["resamples"])
