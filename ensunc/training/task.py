"""`Task`: what members train on. `Progress`: how far a stack of them has come."""

from dataclasses import dataclass, field, replace

import numpy as np

from ensunc.config.settings import WIDE
from ensunc.models.spec import NetworkSpec
from ensunc.objectives.base import Objective
from ensunc.training.augment import AugmentFunction
from ensunc.training.bootstrap import PRIOR_GROUPS, case_weights


@dataclass(frozen=True)
class Task:
    """All that a worker needs beside the inputs. `train` and `validation` are rows of them.

    With `groups`, each case's number, every member gives each group its own weight.
    """

    spec: NetworkSpec
    objective: Objective
    targets: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    groups: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    augment: AugmentFunction | None = None

    @property
    def is_guarded(self) -> bool:
        """Against the noise of few validation groups: for weighted heads on few features."""
        narrow = self.spec.settings.is_head and self.spec.shape[0] < WIDE
        return self.groups is not None and narrow

    def trust_in_validation(self) -> float:
        if self.groups is None or not self.is_guarded:
            return 1.0
        groups = len(np.unique(self.groups[self.validation]))
        return groups / (groups + PRIOR_GROUPS)

    def weights(self, member: int) -> np.ndarray:
        if self.groups is None:
            return np.ones(len(self.targets))
        parts = (self.train, self.validation)
        return case_weights(self.groups, parts, self.spec.settings.seed, member)

    @property
    def steps_an_epoch(self) -> int:
        """For equal batches, so that none is left with one case, which batch norm refuses."""
        cases, size = len(self.train), self.spec.settings.batch_size or 1
        most = cases // 2 if size > 1 else cases
        return max(1, min(-(-cases // size), most))


@dataclass
class Progress:
    """How far a stack has come; each list has an entry for each member. Checkpoints store it."""

    members: list[int]
    epoch: int
    best_loss: list[float]
    best_epoch: list[int]
    scale: float = 2.0**16
    history: list[list[list[float]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.history:  # The first release's checkpoints have none.
            self.history = [[[np.nan] * 2] * self.epoch for _ in self.members]

    @classmethod
    def start(cls, members: list[int]) -> "Progress":
        return cls(members, 0, [float("inf")] * len(members), [0] * len(members))

    def take(self, rows: list[int]) -> "Progress":
        return replace(
            self,
            members=[self.members[row] for row in rows],
            best_loss=[self.best_loss[row] for row in rows],
            best_epoch=[self.best_epoch[row] for row in rows],
            history=[self.history[row] for row in rows],
        )
