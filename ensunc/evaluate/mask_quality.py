"""How well predicted maps match the raters' masks: energy distance, soft Dice and calibration."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.mask_model import SAMPLES, MaskModel
from ensunc.evaluate.align import HeldOut
from ensunc.grades.votes import group_codes
from ensunc.measures.overlap import energy_distance, soft_dice
from ensunc.measures.resample import Draws, Estimate, calibration_interval, mean_draws
from ensunc.measures.significance import FEWEST_GROUPS

_BINS = 10
# Pixels with a lower probability are mostly plain background, which would flatter the calibration.
_LOWEST_PROBABILITY = 0.05


@dataclass(frozen=True)
class MaskPredictions:
    metric_names: ClassVar[tuple[str, ...]] = ("ged", "soft_dice", "ece")

    # The energy distance and the soft Dice (metric, case).
    by_case: np.ndarray
    # For each bin of probability: the pixels, their probabilities and their shares of the votes,
    # each summed (sum, bin, case).
    bins: np.ndarray
    group: np.ndarray
    # The number of groups that are resampled. A subgroup keeps that of all the cases.
    groups: int
    left_out: dict[str, int]

    @classmethod
    def from_held_out(cls, held_out: HeldOut, model: MaskModel, seed: int) -> "MaskPredictions":
        by_case, bins = [], []
        for row in range(held_out.grades.sizes["case"]):
            mean = model.probability(row).mean(0)
            drawn = model.rater_masks(row, held_out.grades, row)
            shares = np.array([(drawn == label).mean(0) for label in range(1, len(mean))])
            distance = energy_distance(model.sample(row, mean, SAMPLES, seed), drawn)
            by_case.append([distance, soft_dice(mean[1:], shares)])
            bins.append(_sum_by_bin(mean[1:], shares))
        group = group_codes(held_out.grades)
        groups = int(group.max()) + 1
        return cls(np.transpose(by_case), np.stack(bins, -1), group, groups, held_out.left_out)

    def select(self, rows: np.ndarray) -> "MaskPredictions":
        by_case, bins = self.by_case[:, rows], self.bins[..., rows]
        return replace(self, by_case=by_case, bins=bins, group=self.group[rows])

    @property
    def attributes(self) -> dict[str, object]:
        return {"cases": len(self.group), "groups": len(np.unique(self.group)), **self.left_out}

    def metrics(self, resamples: int, seed: int) -> xr.Dataset:
        return self.summarise(self.draws(resamples, seed), seed)

    def draws(self, resamples: int, seed: int) -> Draws:
        means = mean_draws(self.by_case, self.group, self.groups, None, resamples, seed).values
        error = abs(self._calibration_gaps(resamples, seed)).sum(0)
        return Draws(np.vstack([means, error]), len(np.unique(self.group)))

    def summarise(self, draws: Draws, seed: int) -> xr.Dataset:
        estimate = np.array(draws.estimate())
        resamples = draws.values.shape[-1] - 1
        if draws.groups < FEWEST_GROUPS:
            estimate[1:] = np.nan
        elif resamples:
            gaps = self._calibration_gaps(resamples, seed)
            estimate[1:, -1] = calibration_interval(gaps, draws.groups)
        columns = zip(Estimate._fields, estimate, strict=True)
        variables = {name: ("metric", row) for name, row in columns}
        return xr.Dataset(variables, {"metric": list(self.metric_names)}, self.attributes)

    def _calibration_gaps(self, resamples: int, seed: int) -> np.ndarray:
        """Return each bin's signed part (bin, resample) in the calibration error."""
        pixels, predicted, observed = self.bins
        of_case = pixels.sum(0)
        gaps = (predicted - observed) / np.maximum(of_case, 1)
        return mean_draws(gaps, self.group, self.groups, of_case, resamples, seed).values

    def reliability(self) -> pd.DataFrame:
        pixels, predicted, observed = self.bins.sum(-1)[:, self.bins[0].any(-1)]
        return pd.DataFrame({"predicted": predicted / pixels, "observed": observed / pixels})


def _sum_by_bin(probability: np.ndarray, shares: np.ndarray) -> np.ndarray:
    counted = probability >= _LOWEST_PROBABILITY
    p = probability[counted]
    bin_of = np.minimum(p * _BINS, _BINS - 1).astype(int)
    return np.array([np.bincount(bin_of, weights, _BINS) for weights in (None, p, shares[counted])])
