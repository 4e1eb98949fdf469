"""`uvc`: a classifier, trained by cross-entropy with each case's histogram of grades."""

from functools import cached_property

import numpy as np
import torch
import xarray as xr

from ensunc.losses.base import spread_of
from ensunc.losses.uvc import UVCLoss
from ensunc.measures.spread import need_order
from ensunc.objectives.base import (
    CompiledLoss,
    Objective,
    fit_temperature,
    shares,
    weighted_cross_entropy,
)


class Classifier(Objective):
    @cached_property
    def _loss(self) -> UVCLoss:
        return UVCLoss(self.scale)

    @property
    def outputs(self) -> int:
        return self._loss.outputs

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        return shares(grades.votes.values)

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return self._loss.per_case(out, target)

    @property
    def compiled_loss(self) -> CompiledLoss | None:
        return CompiledLoss()

    def class_shares(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def weighted_loss(
        self, out: torch.Tensor, target: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        return weighted_cross_entropy(out, target, weights)

    def temperature(self, out: np.ndarray, target: np.ndarray, weights: np.ndarray) -> float:
        return fit_temperature(out, target * weights[:, None])

    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        return self._loss.predict(out)

    def differentiable_score(self, probability: torch.Tensor) -> torch.Tensor:
        measure, values = self.settings.measure, None
        if measure == "variance":
            values = probability.new_tensor(need_order(self.scale.value_array, measure))
        return spread_of(probability, measure, values)


OBJECTIVE = Classifier
