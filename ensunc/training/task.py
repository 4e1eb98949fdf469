"""What members are trained on (`Task`), and how far their training has come (`Progress`)."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ensunc.config.code import UserCode
from ensunc.config.settings import WIDE
from ensunc.models.spec import NetworkSpec
from ensunc.objectives.base import Objective
from ensunc.training.bootstrap import case_weights

# A few validation groups can stop a small head before it has learnt, or give it a temperature that
# flattens its predictions, all the more with bootstrap weights. So early stopping begins only after
# this many steps, and the temperature is shrunk as if `PRIOR_GROUPS` further groups had given 1.
_FEWEST_STEPS = {"laplace": 30, "bootstrap": 100}
PRIOR_GROUPS = 30


@dataclass(frozen=True)
class Task:
    """Everything that a worker needs besides the inputs.

    `train` and `validation` are rows of the inputs. `groups` holds each case's group number, unless
    the members differ by their seeds alone.
    """

    spec: NetworkSpec
    objective: Objective
    targets: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    groups: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    code: UserCode = field(default_factory=UserCode)

    @cached_property
    def has_noisy_validation(self) -> bool:
        """Whether `_FEWEST_STEPS` and `PRIOR_GROUPS` apply: to heads on few features."""
        narrow = self.spec.settings.is_head and self.spec.shape[0] < WIDE
        return self.groups is not None and narrow

    @property
    def fewest_steps(self) -> int:
        """Early stopping begins after this many steps."""
        return _FEWEST_STEPS[str(self.spec.settings.diversity)] if self.has_noisy_validation else -1

    def stacks(self, members: list[int]) -> list[list[int]]:
        """Group members that train together. The user's optimiser might mix their gradients."""
        if self.code.controls_steps:
            return [[member] for member in members]
        return self.spec.stacks(members)

    def temperature_shrinkage(self) -> float:
        """The exponent, from 0 to 1, that pulls a fitted temperature towards 1."""
        if self.groups is None or not self.has_noisy_validation:
            return 1.0
        groups = len(np.unique(self.groups[self.validation]))
        return groups / (groups + PRIOR_GROUPS)

    def weights(self, member: int) -> np.ndarray:
        if self.groups is None or self.spec.settings.diversity != "bootstrap":
            return np.ones(len(self.targets))
        parts = (self.train, self.validation)
        return case_weights(self.groups, parts, self.spec.settings.seed, member)

    @cached_property
    def steps_per_epoch(self) -> int:
        """Batches are of equal size, and avoid having one case, which batch norm refuses."""
        cases = len(self.train)
        batch_size = self.spec.settings.batch_size or 1
        max_steps = cases // 2 if batch_size > 1 else cases
        return max(1, min(math.ceil(cases / batch_size), max_steps))


@dataclass
class Progress:
    """How far a stack has trained, as checkpoints store it.

    Each list has an entry for each member. `scale` is the loss scale of mixed precision.
    """

    members: list[int]
    epoch: int
    best_loss: list[float]
    best_epoch: list[int]
    history: list[list[list[float]]]
    scale: float = 2.0**16

    @classmethod
    def start(cls, members: list[int]) -> "Progress":
        count = len(members)
        return cls(members, 0, [float("inf")] * count, [0] * count, [[] for _ in members])

    def select(self, rows: list[int]) -> "Progress":
        return replace(
            self,
            members=[self.members[row] for row in rows],
            best_loss=[self.best_loss[row] for row in rows],
            best_epoch=[self.best_epoch[row] for row in rows],
            history=[self.history[row] for row in rows],
        )
