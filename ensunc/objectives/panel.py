"""`panel`: a case's votes as draws from a mixture of multinomials."""

from functools import cached_property

import numpy as np
import torch
import xarray as xr

from ensunc.errors import warn
from ensunc.losses.panel import SPACING, PanelLoss
from ensunc.objectives.base import CompiledLoss, Objective, shares
from ensunc.predictions.layout import Layout


class Panel(Objective):
    layout = Layout.MIXTURE

    @cached_property
    def _loss(self) -> PanelLoss:
        return PanelLoss(self.scale, components=self.settings.components)

    @property
    def outputs(self) -> int:
        return self._loss.outputs

    def gains(self) -> list[float]:
        assert self.settings.mixture_gain is not None
        mixture_outputs = self.outputs - self.scale.size
        return [1.0] * self.scale.size + [self.settings.mixture_gain] * mixture_outputs

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        return grades.votes.values

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return self._loss.per_case(out, target)

    @property
    def compiled_loss(self) -> CompiledLoss | None:
        return CompiledLoss(self.settings.components, SPACING)

    def class_shares(self, targets: np.ndarray) -> np.ndarray:
        return shares(targets)

    def weighted_loss(
        self, out: torch.Tensor, target: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """A case weighs as its votes do on average, and the model is tilted by the same factor."""
        case_weight = (target * weights).sum(-1) / target.sum(-1)
        expected = (self.predict(out)["probability"] * weights).sum(-1)
        return case_weight * (self.loss(out, target) + expected.log())

    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        return self._loss.predict(out)

    def attributes(self, votes: np.ndarray) -> dict[str, object]:
        panel_sizes = votes.sum(1)
        if panel_sizes.max() < 2:
            warn(
                "No training case has two raters, so panel cannot tell disagreement from hidden "
                "information."
            )
        commonest = np.bincount(panel_sizes[panel_sizes > 1], minlength=1).argmax()
        return {"raters": self.settings.raters or max(2, int(commonest))}


OBJECTIVE = Panel
