"""How well predicted means and variances match single readings: error, CRPS and coverage."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import xarray as xr

from ensunc.analysis.regression_model import RegressionModel
from ensunc.errors import InputError
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.targets import renumber
from ensunc.grades.votes import group_codes
from ensunc.measures.differences import Moments
from ensunc.measures.resample import Draws, Estimate, mean_draws
from ensunc.measures.significance import FEWEST_GROUPS

_LEVELS = (0.5, 0.9, 0.95)


@dataclass(frozen=True)
class RegressionPredictions:
    metric_names: ClassVar[tuple[str, ...]] = (
        *("mae", "rmse", "r2", "crps"),
        *(f"coverage_{100 * level:.0f}" for level in _LEVELS),
    )

    # The members' means and variances (member, case), and the readings (case, slot).
    means: np.ndarray
    variances: np.ndarray
    values: np.ndarray
    group: np.ndarray
    # The number of groups that are resampled. A subgroup keeps that of all the cases.
    groups: int
    left_out: dict[str, int]

    @classmethod
    def from_held_out(cls, held_out: HeldOut, model: RegressionModel) -> "RegressionPredictions":
        values = held_out.grades["reading_value"].values
        read = ~np.isnan(values).all(1)
        if not read.any():
            raise InputError("No held-out case has a reading. Check the measurements.")
        group = renumber(group_codes(held_out.grades)[read])
        means, variances = (model.ds[name].values[:, read] for name in ("mean", "variance"))
        return cls(means, variances, values[read], group, int(group.max()) + 1, held_out.left_out)

    def select(self, rows: np.ndarray) -> "RegressionPredictions":
        means, variances = self.means[:, rows], self.variances[:, rows]
        return replace(
            self, means=means, variances=variances, values=self.values[rows], group=self.group[rows]
        )

    @property
    def attributes(self) -> dict[str, object]:
        return {"cases": len(self.group), "groups": len(np.unique(self.group)), **self.left_out}

    def metrics(self, resamples: int, seed: int) -> xr.Dataset:
        return self.summarise(self.draws(resamples, seed), seed)

    def quantiles(self) -> np.ndarray:
        """Return each reading's quantile (case, slot) in the mixture of the members."""
        from scipy.special import ndtr

        members = zip(self.means[..., None], np.sqrt(self.variances)[..., None], strict=True)
        return np.mean([ndtr((self.values - mean) / sd) for mean, sd in members], axis=0)

    def crps(self) -> np.ndarray:
        """This is E|X - y| - E|X - X'| / 2, which has a closed form (Grimit et al., 2006)."""
        to_readings, to_itself = np.zeros(self.values.shape), np.zeros(len(self.values))
        for mean, variance in zip(self.means, self.variances, strict=True):
            to_readings += _mean_absolute(self.values - mean[:, None], variance[:, None])
            to_itself += _mean_absolute(self.means - mean, self.variances + variance).mean(0)
        return (np.nanmean(to_readings, axis=1) - to_itself / 2) / len(self.means)

    def log_losses(self) -> np.ndarray:
        """Return each case's loss in bits. A mistyped value has only a limited effect."""
        variance = (self.variances.mean(0) + self.means.var(0))[:, None]
        squares = np.minimum((self.values - self.means.mean(0)[:, None]) ** 2 / variance, 25)
        return np.nanmean(np.log(2 * np.pi * variance) + squares, axis=1) / 2 / np.log(2)

    def draws(self, resamples: int, seed: int) -> Draws:
        errors = self.values - self.means.mean(0)[:, None]
        centred = self.values - np.nanmedian(self.values)
        from_middle = abs(self.quantiles() - 0.5)
        covered = [np.where(np.isnan(errors), np.nan, from_middle <= x / 2) for x in _LEVELS]
        by_reading = [abs(errors), errors**2, centred, centred**2, *covered]
        by_case = np.array([self.crps(), *(Moments.of(each).mean for each in by_reading)])
        means = mean_draws(by_case, self.group, self.groups, None, resamples, seed).values
        crps, absolute, squared, first, second, *coverage = means
        variance = np.where(second - first**2 > 1e-12 * second, second - first**2, np.nan)
        rows = [absolute, np.sqrt(squared), 1 - squared / variance, crps, *coverage]
        return Draws(np.array(rows), len(np.unique(self.group)))

    def summarise(self, draws: Draws, seed: int) -> xr.Dataset:
        estimate = np.array(draws.estimate())
        if draws.groups < FEWEST_GROUPS:
            estimate[1:] = np.nan
        columns = zip(Estimate._fields, estimate, strict=True)
        variables = {name: ("metric", row) for name, row in columns}
        return xr.Dataset(variables, {"metric": list(self.metric_names)}, self.attributes)


def _mean_absolute(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the expected absolute value of a normal variable."""
    from scipy.special import erf

    z = mean / np.sqrt(2 * variance)
    return mean * erf(z) + np.sqrt(2 * variance / np.pi) * np.exp(-(z**2))
