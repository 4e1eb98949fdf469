"""The first stage that several findings share: one classifier, with a softmax for each finding."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
import xarray as xr

from ensunc.losses.base import cross_entropy
from ensunc.objectives.base import Objective, shares, weighted_cross_entropy


def concatenate_votes(findings: Sequence[xr.Dataset]) -> xr.Dataset:
    """Put the findings' votes side by side, and name each column "FINDING:GRADE" by numbers."""
    first = findings[0]
    labels = [f"{i}:{grade}" for i, ds in enumerate(findings) for grade in range(ds.sizes["grade"])]
    votes = np.hstack([ds.votes.values for ds in findings])
    cases = first[[name for name in ("group", "split") if name in first]]
    return cases.assign(votes=(("case", "grade"), votes)).assign_coords(grade=labels)


class Trunk(Objective):
    """The loss is the mean cross-entropy over findings. One with too few raters adds nothing."""

    @property
    def _grades_per_finding(self) -> list[int]:
        by_finding = groupby(self.scale.labels or [], lambda label: label.partition(":")[0])
        return [len(list(grades)) for _, grades in by_finding]

    def split_by_finding(self, columns: np.ndarray) -> list[np.ndarray]:
        return np.split(columns, np.cumsum(self._grades_per_finding)[:-1], axis=1)

    @property
    def outputs(self) -> int:
        return self.scale.size

    def usable(self, votes: np.ndarray) -> np.ndarray:
        enough = [Objective.usable(self, finding) for finding in self.split_by_finding(votes)]
        return np.any(enough, axis=0)

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        findings = self.split_by_finding(grades.votes.values)
        return np.hstack([shares(v) * Objective.usable(self, v)[:, None] for v in findings])

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return torch.stack([cross_entropy(*each) for each in self._split(out, target)]).mean(0)

    def weighted_loss(
        self, out: torch.Tensor, target: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        losses = [weighted_cross_entropy(*each) for each in self._split(out, target, weights)]
        return torch.stack(losses).mean(0)

    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        by_finding = [logits.softmax(-1) for (logits,) in self._split(out)]
        return {"probability": torch.cat(by_finding, -1) / len(by_finding)}

    def _split(self, *tensors: torch.Tensor) -> list[tuple[torch.Tensor, ...]]:
        """Return, for each finding, its columns of each tensor."""
        pieces = [tensor.split(self._grades_per_finding, -1) for tensor in tensors]
        return list(zip(*pieces, strict=True))


OBJECTIVE = Trunk
