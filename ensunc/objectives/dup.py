"""`dup`: a network that predicts directly whether a case's disagreement is high."""

from functools import cached_property

import numpy as np
import torch
import xarray as xr

from ensunc.errors import InputError, NothingToLearn
from ensunc.losses.base import cross_entropy
from ensunc.losses.dup import DUPLoss
from ensunc.measures.spread import is_high, largest, vote_spread
from ensunc.objectives.base import (
    CompiledLoss,
    Objective,
    fit_temperature,
    shares,
    weighted_cross_entropy,
)
from ensunc.predictions.layout import Layout


class DirectPrediction(Objective):
    """The outputs are the logits of low and high, any regression, and any second head's logits.

    The targets are low, high, the standardised measure, whether the measure is known, and for a
    second head the shares of the votes.
    """

    layout = Layout.LOW_HIGH
    options = ("target", "regression", "second_head")

    @cached_property
    def _loss(self) -> DUPLoss:
        return DUPLoss(self.scale, self.settings.measure, self.settings.threshold)

    @property
    def outputs(self) -> int:
        return 2 + bool(self.settings.regression) + self.scale.size * self.settings.second_head

    def _spread(self, votes: np.ndarray) -> np.ndarray:
        spread = vote_spread(votes, self.settings.measure, self.scale.value_array)
        return np.where(votes.sum(1) >= self.settings.min_raters, spread, np.nan)

    def usable(self, votes: np.ndarray) -> np.ndarray:
        return votes.sum(1) > 0 if self.settings.second_head else ~np.isnan(self._spread(votes))

    def check(self, votes: np.ndarray) -> None:
        spread = self._spread(votes)
        high = is_high(spread[~np.isnan(spread)], self.settings.high_threshold)
        if not len(high):
            raise NothingToLearn(
                "DUP has nothing to learn from: no training case has two or more raters. Add such "
                "cases, or use uvc."
            )
        if high.all() or not high.any():
            raise NothingToLearn(
                f"DUP has nothing to learn from: {high.sum():,} of the {len(high):,} training "
                f"cases with two or more raters are high ({self.settings.measure} above "
                f"{self.settings.high_threshold:.3g}). It needs both kinds; change `threshold`, "
                "or use uvc."
            )

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        settings, votes = self.settings, grades.votes.values
        spread = self._spread(votes)
        known = ~np.isnan(spread)
        if settings.target == "soft":
            high = spread / largest(settings.measure, self.scale.size, self.scale.value_array)
        else:
            high = self._loss.targets(torch.tensor(votes))[:, 1].numpy()
        # Zero at the threshold, so that a regression's output reads as a logit of `high`.
        raw = (spread - self.settings.high_threshold) / np.nanstd(spread[train])
        columns = np.nan_to_num(np.stack([1 - high, high, raw, known], axis=1)) * known[:, None]
        return np.hstack([columns, shares(votes)]) if settings.second_head else columns

    def validation_loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if self.settings.target == "raw":
            return (out[..., 1] - out[..., 0] - target[..., 2]) ** 2 * target[..., 3]
        return self._loss.per_case(out[..., :2], target[..., :2])

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        loss = self.validation_loss(out, target)
        if self.settings.regression:
            squared_error = (out[..., 2] - target[..., 2]) ** 2
            loss = loss + self.settings.regression * squared_error * target[..., 3]
        if self.settings.second_head:
            loss = loss + cross_entropy(out[..., -self.scale.size :], target[..., 4:])
        return loss

    @property
    def compiled_loss(self) -> CompiledLoss | None:
        return CompiledLoss() if self.outputs == 2 and self.settings.target != "raw" else None

    def class_shares(self, targets: np.ndarray) -> np.ndarray:
        if self.settings.target == "raw":
            raise InputError("A raw target has no classes. Leave class_weights out.")
        return targets[:, :2]

    def weighted_loss(
        self, out: torch.Tensor, target: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        further_losses = self.loss(out, target) - self.validation_loss(out, target)
        return weighted_cross_entropy(out[..., :2], target[..., :2], weights) + further_losses

    def temperature(self, out: np.ndarray, target: np.ndarray, weights: np.ndarray) -> float:
        return fit_temperature(out[:, :2], target[:, :2] * weights[:, None])

    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        return self._loss.predict(out[..., :2])

    def differentiable_score(self, probability: torch.Tensor) -> torch.Tensor:
        return probability[:, 1]


OBJECTIVE = DirectPrediction
