"""`uvc`: a classifier, trained by cross-entropy with each case's histogram of grades."""

import numpy as np
import torch
import xarray as xr

from ensunc.measures.spread import need_order
from ensunc.objectives.base import (
    CompiledLoss,
    Objective,
    cross_entropy,
    fit_temperature,
    shares,
    weighted_cross_entropy,
)


class Classifier(Objective):
    @property
    def outputs(self) -> int:
        return self.scale.size

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        return shares(grades.votes.values)

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return cross_entropy(out, target)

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
        return {"probability": out.softmax(-1)}

    def differentiable_score(self, probability: torch.Tensor) -> torch.Tensor:
        if self.settings.measure == "variance":
            values = probability.new_tensor(need_order(self.scale.value_array, "variance"))
            return probability @ values**2 - (probability @ values) ** 2
        if self.settings.measure == "disagree":
            return 1 - (probability**2).sum(1)
        return -(probability * probability.clamp(min=1e-30).log2()).sum(1)


OBJECTIVE = Classifier
