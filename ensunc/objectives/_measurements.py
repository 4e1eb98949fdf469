"""The three methods on continuous measurements. `losses/measurements.py` has their formulas."""

import math
from functools import cached_property

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from ensunc.losses.base import cross_entropy
from ensunc.losses.measurements import MeasurementPanelLoss, MeasurementUVCLoss
from ensunc.measures.differences import share_of_pairs
from ensunc.objectives.base import CompiledLoss, Objective, fit_temperature
from ensunc.predictions.layout import Layout

_LOG_FACTORS = (-7.0, 4.0)


class Regression(Objective):
    """`uvc`: one reading's mean and variance. Its temperature is a factor on that variance."""

    loss_class = MeasurementUVCLoss

    @cached_property
    def _loss(self) -> MeasurementUVCLoss:
        assert self.scale.continuous is not None
        return self.loss_class(self.scale.continuous)

    @property
    def outputs(self) -> int:
        return self._loss.outputs

    def gains(self) -> list[float]:
        assert self.settings.mixture_gain is not None
        return [1.0] + [self.settings.mixture_gain] * (self.outputs - 1)

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        return self._loss.targets(torch.tensor(grades["reading_value"].values)).numpy()

    def loss(self, out: Tensor, target: Tensor) -> Tensor:
        return self._loss.per_case(out, target)

    def temperature(self, out: np.ndarray, target: np.ndarray, weights: np.ndarray) -> float:
        """A network's mean errs less on its training cases, so it learns too small a variance."""
        from scipy.optimize import minimize_scalar

        outputs, targets = torch.tensor(out, dtype=torch.float64), torch.tensor(target)

        def loss(log_factor: float) -> float:
            calibrated = self.calibrated(outputs, outputs.new_tensor(math.exp(log_factor)))
            return float(self.loss(calibrated, targets).numpy() @ weights)

        return math.exp(minimize_scalar(loss, bounds=_LOG_FACTORS).x)

    def calibrated(self, out: Tensor, temperature: Tensor) -> Tensor:
        is_variance = torch.arange(self.outputs, device=out.device) == 1
        return out + is_variance * temperature.log()

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        return self._loss.predict(out)


class RegressionPanel(Regression):
    """`panel`: a case's unseen true value, and the raters' spread around it."""

    layout = Layout.MIXTURE
    loss_class = MeasurementPanelLoss


class DirectTolerancePrediction(Objective):
    """`dup`: the share of a case's pairs of readings that differ by more than the tolerance."""

    layout = Layout.LOW_HIGH

    @property
    def outputs(self) -> int:
        return 2

    @property
    def compiled_loss(self) -> CompiledLoss | None:
        return CompiledLoss()

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        assert self.settings.tolerance is not None
        high = share_of_pairs(grades["reading_value"].values, self.settings.tolerance)
        return np.nan_to_num(np.column_stack([1 - high, high]))

    def loss(self, out: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(out, target)

    def temperature(self, out: np.ndarray, target: np.ndarray, weights: np.ndarray) -> float:
        return fit_temperature(out, target * weights[:, None])

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        return {"probability": out.softmax(-1)}


OBJECTIVES = {"uvc": Regression, "dup": DirectTolerancePrediction, "panel": RegressionPanel}
