"""`Objective`: what a method trains on, its loss, and how its outputs become probabilities."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import torch
import xarray as xr

from ensunc.config.settings import Settings
from ensunc.errors import InputError, NothingToLearn
from ensunc.losses.base import cross_entropy
from ensunc.predictions.layout import GradeScale, Layout

_TEMPERATURES = (0.05, 20.0)


class CompiledLoss(NamedTuple):
    """A loss that `training/compiled.py` knows: `Panel`'s, or without components cross-entropy."""

    components: int = 0
    spacing: float = 0.0


class Objective(Protocol):
    """A method. A subclass gives `outputs`, `targets`, `loss` and `predict`, at least.

    Outputs are (member, case, output), and `grades` are a dataset from `read_grades`, with each
    reading and its rater.
    """

    layout: ClassVar[Layout] = Layout.GRADES
    # Settings that it is an error to give to another method.
    options: ClassVar[tuple[str, ...]] = ()
    settings: Settings
    scale: GradeScale

    def __init__(self, settings: Settings, scale: GradeScale) -> None:
        self.settings, self.scale = settings, scale

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers a network gives for each case."""

    @abstractmethod
    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        """A row of numbers for each case. Any statistic comes from the rows `train` alone."""

    @abstractmethod
    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """The loss (member, case)."""

    @abstractmethod
    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        """The layout's variables, from outputs that are already `calibrated`."""

    @property
    def compiled_loss(self) -> CompiledLoss | None:
        """The form of the loss, if it is one that the compiled trainer can minimise."""
        return None

    def usable(self, votes: np.ndarray) -> np.ndarray:
        """Which cases it can learn from."""
        return votes.sum(1) >= self.settings.min_raters

    def check(self, votes: np.ndarray) -> None:
        """Raise `NothingToLearn` if these training cases are all alike."""
        if np.count_nonzero(votes.sum(0)) < 2:
            raise NothingToLearn(
                "Every training grade is the same, so there is nothing to learn. Check the grades."
            )

    def validation_loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """The loss that stops training."""
        return self.loss(out, target)

    def class_shares(self, targets: np.ndarray) -> np.ndarray:
        """Each case's share in each class. With `weighted_loss`, it allows class weights."""
        raise InputError(f"{self.settings.method} takes no class_weights. Leave them out.")

    def weighted_loss(
        self, out: torch.Tensor, target: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """The loss with a weight for each class, still lowest at the true probabilities."""
        raise NotImplementedError

    def temperature(self, out: np.ndarray, target: np.ndarray, weights: np.ndarray) -> float:
        """Fit the number that one member's outputs are divided by, on weighted validation cases."""
        return 1.0

    def calibrated(self, out: torch.Tensor, temperature: torch.Tensor) -> torch.Tensor:
        """Apply the members' temperatures (member, 1, 1) to their outputs."""
        return out / temperature

    def gains(self) -> list[float]:
        """How strongly each output of a head depends on the input; see `BatchedMLP`."""
        return [1.0] * self.outputs

    def attributes(self, votes: np.ndarray) -> dict[str, object]:
        """What its predictions record of the training cases' votes."""
        return {}

    def differentiable_score(self, probability: torch.Tensor) -> torch.Tensor:
        """The score of the members' mean (case, class), for saliency maps."""
        raise InputError(
            f"saliency explains uvc and dup scores. Leave the {self.settings.method} ensemble out."
        )


def shares(votes: np.ndarray) -> np.ndarray:
    return votes / np.maximum(votes.sum(1, keepdims=True), 1)


def weighted_cross_entropy(
    logits: torch.Tensor, target: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Adjust the logits by the log of the weights, so that the fitted ones stay unbiased."""
    return cross_entropy(logits + weights.log(), target * weights)


def fit_temperature(logits: np.ndarray, target: np.ndarray) -> float:
    """The T that minimises the cross-entropy of softmax(logits / T) (Guo et al., 2017)."""
    from scipy.optimize import minimize_scalar

    # With the largest logit at 0, no exponential overflows.
    shifted = logits.astype(float) - logits.max(-1, keepdims=True)

    def loss(log_t: float) -> float:
        scaled = shifted / np.exp(log_t)
        log_p = scaled - np.log(np.exp(scaled).sum(-1, keepdims=True))
        return -(target * log_p).sum()

    best = minimize_scalar(
        loss, bounds=np.log(_TEMPERATURES), method="bounded", options={"xatol": 1e-8}
    )
    return float(np.exp(best.x)) if best.fun < loss(0.0) - 1e-12 else 1.0
