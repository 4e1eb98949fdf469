"""Each rater's offset and random error, in the model: reading = case + offset + error."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import InputError
from ensunc.grades.votes import group_codes, readings
from ensunc.measures.resample import LEVEL, Estimate
from ensunc.measures.significance import FEWEST_GROUPS
from ensunc.storage import limits

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A rater's error variance is pulled toward the pooled one with the weight of this many readings.
_PRIOR_READINGS = 30
# No rater counts as more than this many average ones.
_MOST_WEIGHT = 4


def compared_readings(
    measurements: xr.Dataset, only_named: bool = False
) -> tuple[pd.DataFrame, np.ndarray]:
    """List each rater's first reading of the cases that have two raters, and the raters' names.

    The columns `case`, `group` and `rater` are numbered from 0. A rater without a name is -1.
    """
    table = readings(measurements)
    is_named = table["rater"] != ""
    table = table[np.where(is_named, ~table.duplicated(["case", "rater"]), not only_named)]
    table = table[table.groupby("case")["case"].transform("size") > 1]
    rater, names = pd.factorize(table["rater"].where(table["rater"] != ""), sort=True)
    numbered = {
        "case": pd.factorize(table["case"])[0],
        "group": pd.factorize(group_codes(measurements)[table["case"]], sort=True)[0],
        "rater": rater,
        "value": table["value"].to_numpy(),
    }
    return pd.DataFrame(numbered), np.asarray(names, dtype=object)


@dataclass(frozen=True)
class RaterEffects:
    """Least-squares estimates, which compare each rater with the others on the same cases."""

    names: np.ndarray
    case: np.ndarray
    group: np.ndarray
    rater: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, measurements: xr.Dataset) -> "RaterEffects | None":
        """Return None unless two named raters share a case."""
        table, names = compared_readings(measurements, only_named=True)
        if len(names) > limits.MEASURING_RATERS:
            raise InputError(
                f"{len(names):,} raters is past the limit of {limits.MEASURING_RATERS:,} for their "
                "offsets. Check `rater`, or remove that column to treat all raters alike."
            )
        return cls(names, *(table[name].to_numpy() for name in table)) if len(names) else None

    @cached_property
    def readings(self) -> np.ndarray:
        return np.bincount(self.rater)

    @cached_property
    def _panel_size(self) -> np.ndarray:
        return np.bincount(self.case)[self.case]

    def _case_mean(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.case, values)[self.case] / self._panel_size

    def _by_rater(self, values: np.ndarray, rows: np.ndarray) -> "csr_array":
        """Sum a value of each reading into a matrix (row, rater)."""
        from scipy.sparse import csr_array

        return csr_array((values, (rows, self.rater)))

    def _shared_cases(self, weights: np.ndarray) -> np.ndarray:
        """Sum the weights of the cases that each two raters share."""
        roots = self._by_rater(np.sqrt(weights), self.case)
        return (roots.T @ roots).toarray()

    @cached_property
    def _deviations(self) -> np.ndarray:
        return self.value - self._case_mean(self.value)

    @cached_property
    def _information(self) -> np.ndarray:
        """The matrix of the offsets' normal equations, once the cases' values are eliminated."""
        return np.diag(self.readings) - self._shared_cases(1 / self._panel_size)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return _pseudo_inverse(self._information)

    @cached_property
    def sets(self) -> np.ndarray:
        """Number the sets of raters who are linked by shared cases. In each, offsets sum to 0."""
        from scipy.sparse.csgraph import connected_components

        return connected_components(self._information != 0)[1]

    @cached_property
    def _offsets(self) -> np.ndarray:
        return self._inverse @ np.bincount(self.rater, self._deviations)

    @cached_property
    def _residuals(self) -> np.ndarray:
        offsets = self._offsets[self.rater]
        return self._deviations - (offsets - self._case_mean(offsets))

    def offsets(self) -> Estimate:
        margin = self._margin(self._inverse, self._residuals)
        return Estimate(self._offsets, self._offsets - margin, self._offsets + margin)

    def error_variances(self) -> Estimate:
        """Grubbs' (1948) estimator, extended to missing readings. Two raters alone get NaN.

        It solves for the variances that make each rater's squared residuals what was observed.
        """
        size, rater = self._panel_size, self.rater
        squares = self._residuals**2 * (self.readings / np.maximum(self.readings - 1, 1))[rater]
        equations = np.diag(np.bincount(rater, 1 - 2 / size)) + self._shared_cases(1 / size**2)
        inverse = _pseudo_inverse(equations)
        variances = inverse @ np.bincount(rater, squares)
        expected = variances[rater] * (1 - 2 / size) + self._case_mean(variances[rater]) / size
        margin = self._margin(inverse, squares - expected)
        is_known = np.isclose((inverse * equations).sum(1), 1) & (self.readings >= FEWEST_GROUPS)
        variances = np.where(is_known, np.maximum(variances, 0), np.nan)
        # An estimate that is too low also has too small a margin, so the upper end is stretched.
        stretch = 1 + margin / np.maximum(np.maximum(variances, margin), np.finfo(float).tiny)
        return Estimate(variances, np.maximum(variances - margin, 0), variances + stretch * margin)

    def _margin(self, inverse: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Half the width of each rater's interval, from a cluster-robust standard error."""
        from scipy.special import stdtrit

        by_group = self._by_rater(residuals, self.group)
        variance = ((inverse @ (by_group.T @ by_group).toarray()) * inverse).sum(1).clip(0)
        groups = (self._by_rater(np.ones(len(residuals)), self.group) > 0).sum(0)
        freedom = np.where(groups >= FEWEST_GROUPS, groups - 1, np.nan)
        return stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(variance * groups / freedom)

    def shrunk(self) -> pd.DataFrame:
        """Return each rater's `offset`, and the `weight` of a reading once that is subtracted.

        Both are pulled toward the average, so that a few readings do not mislead. A reading by an
        unknown rater has the weight 1.
        """
        raters, within_freedom = len(self.names), len(self.case) - self.case.max() - 1
        error_freedom = within_freedom - raters + self.sets.max() + 1
        within = (self._deviations**2).sum() / within_freedom
        if error_freedom < 1 or not within:
            return pd.DataFrame({"offset": 0.0, "weight": 1.0}, self.names)
        error = np.clip((self._residuals**2).sum() / error_freedom, 1e-6 * within, 0.999 * within)
        between = within - error
        inverse = np.linalg.inv(self._information + np.eye(raters) * error / between)
        offset_variance = error * inverse.diagonal() - between / np.bincount(self.sets)[self.sets]
        own = np.nan_to_num(self.error_variances().value, nan=error)
        variance = (self.readings * own + _PRIOR_READINGS * error) / (
            self.readings + _PRIOR_READINGS
        )
        variance = np.maximum(variance, error / _MOST_WEIGHT) + offset_variance.clip(0)
        offsets = inverse @ np.bincount(self.rater, self._deviations)
        return pd.DataFrame({"offset": offsets, "weight": within / variance}, self.names)


def _pseudo_inverse(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(matrix, 1e-10, hermitian=True)
