"""How far a case's readings spread, estimated with help from all the other cases.

Two or three readings say little about their own variance. So the cases' variances are taken to
come from one scaled inverse chi-squared distribution, as in Smyth's (2004) moderated t statistic.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ensunc.measures.differences import Moments, case_medians
from ensunc.measures.significance import FEWEST_CASES

_FREEDOMS = (2, 3, 4, 6, 9, 14, 25, 60, 200)
_MOST_CASES = 20_000
# The largest variances count only as being large, so that mistyped values cannot hide themselves.
_CENSORED_SHARE = 0.02
_CASES_IN_BIN = 50
_MOST_BINS = 10
# The spread depends on the size if it is significantly uneven, and varies by this factor.
_NOTABLE_RATIO = 1.5


class VariancePrior(NamedTuple):
    variance: float
    freedom: float

    @classmethod
    def fit(cls, squares: np.ndarray, freedom: np.ndarray) -> "VariancePrior":
        """Fit it to cases' sums of squares, by maximum likelihood. Without any, it is NaN."""
        from scipy.optimize import minimize_scalar
        from scipy.stats import f

        if not len(squares):
            return cls(np.nan, np.nan)
        rows = np.argsort(squares / freedom, kind="stable")[:: len(squares) // _MOST_CASES + 1]
        variances, freedom = (squares / freedom)[rows], freedom[rows]
        typical = float(np.median(variances))
        variances /= typical
        kept = len(rows) - int(np.ceil(_CENSORED_SHARE * len(rows))) * (len(rows) >= 5)

        def cost(log_scale: float, prior_freedom: float) -> float:
            scale = np.exp(log_scale)
            observed = f.logpdf(variances[:kept], freedom[:kept], prior_freedom, scale=scale)
            censored = f.logsf(variances[kept - 1], freedom[kept:], prior_freedom, scale=scale)
            return -observed.sum() - np.maximum(censored, -700).sum()

        fits = {each: minimize_scalar(cost, bounds=(-6, 4), args=(each,)) for each in _FREEDOMS}
        best = min(fits, key=lambda each: fits[each].fun)
        # The prior is itself an estimate, and cannot be surer than the data that it came from.
        return cls(typical * np.exp(fits[best].x), 1 / (1 / best + 1 / freedom.sum()))

    def moderate(self, squares: np.ndarray, freedom: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the variance of cases with these sums of squares, and its degrees of freedom."""
        total = self.freedom + freedom
        return (self.freedom * self.variance + squares) / total, total


def spread_by_size(values: np.ndarray) -> pd.DataFrame | None:
    """Tabulate the typical `sd` of readings (case, slot) by their `size`, if it depends on that."""
    from scipy.stats import kruskal

    moments, sizes = Moments.of(values), case_medians(values)
    rows = np.flatnonzero(moments.readings > 1)
    rows = rows[np.argsort(sizes[rows], kind="stable")]
    deviations = np.sqrt(moments.variance)
    if len(rows) < 3 * FEWEST_CASES or not np.ptp(deviations[rows]):
        return None
    bins = np.array_split(rows, np.clip(len(rows) // _CASES_IN_BIN, 3, _MOST_BINS))
    parts = [deviations[each] for each in bins]
    typical = np.array([part.clip(max=np.quantile(part, 0.9)).mean() for part in parts])
    if typical.max() <= _NOTABLE_RATIO * typical.min() or kruskal(*parts).pvalue > 0.001:
        return None
    middles = [np.median(sizes[each]) for each in bins]
    return pd.DataFrame({"size": middles, "sd": typical.clip(typical.mean() / 10)})


def relative_variances(values: np.ndarray) -> np.ndarray:
    """Return the factor on each case's variance that its size leads one to expect."""
    trend = spread_by_size(values)
    if trend is None:
        return np.ones(len(values))
    sizes, deviations = trend["size"].to_numpy(), trend["sd"].to_numpy()
    medians = np.nan_to_num(case_medians(values))
    expected = np.interp(medians, sizes, deviations)
    if sizes[-1] > sizes[0] and deviations[-1] == deviations.max():  # The spread goes on growing.
        slope = (deviations[-1] - deviations[0]) / (sizes[-1] - sizes[0])
        expected += slope * np.maximum(medians - sizes[-1], 0)
    return (expected / deviations.mean()) ** 2


@dataclass(frozen=True)
class WeightedReadings:
    """Values and their weights (case, slot). An unused slot has the weight 0."""

    values: np.ndarray
    weights: np.ndarray

    @cached_property
    def count(self) -> np.ndarray:
        return np.count_nonzero(self.weights, axis=1)

    @cached_property
    def total_weight(self) -> np.ndarray:
        return np.where(self.count > 0, self.weights.sum(1), np.nan)

    @cached_property
    def mean(self) -> np.ndarray:
        return np.nansum(self.weights * self.values, axis=1) / self.total_weight

    @cached_property
    def squares(self) -> np.ndarray:
        return np.nansum(self.weights * (self.values - self.mean[:, None]) ** 2, axis=1)

    def prior(self, varies: np.ndarray) -> VariancePrior:
        """`varies` marks the cases whose readings are not all equal. Ties come from rounding."""
        rows = varies & (self.count > 1) & (self.squares > 0)
        return VariancePrior.fit(self.squares[rows], self.count[rows] - 1)

    def against_others(self, prior: VariancePrior) -> np.ndarray:
        """Return each reading's two-sided p-value, given the other readings of its case, or NaN."""
        from scipy.special import stdtr

        has_others = (self.weights > 0) & (self.count[:, None] > 1)
        weights, total = np.where(has_others, self.weights, np.nan), self.total_weight[:, None]
        own_squares = (self.values - self.mean[:, None]) ** 2 * weights * total / (total - weights)
        other_squares = np.maximum(self.squares[:, None] - own_squares, 0)
        variance, freedom = prior.moderate(other_squares, np.maximum(self.count[:, None] - 2, 0))
        return 2 * stdtr(freedom, -np.sqrt(own_squares / variance))


def describe_uneven_spread(values: np.ndarray) -> str:
    """Say on which values the readers differ most, or return "" if all are alike."""
    trend = spread_by_size(values)
    if trend is None:
        return ""
    most, least = (trend["size"][row] for row in (trend["sd"].idxmax(), trend["sd"].idxmin()))
    return (
        f"Readers differed more on values near {most:.3g} than on values near {least:.3g}, so one "
        "pair of limits does not suit every case."
    )
