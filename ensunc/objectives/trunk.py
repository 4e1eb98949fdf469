"""The trunk that several findings share: a classifier with a softmax for each. Not a method."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
import xarray as xr

from ensunc.objectives.base import Objective, cross_entropy, shares


def side_by_side(findings: Sequence[xr.Dataset]) -> xr.Dataset:
    """The votes of findings with the same cases. A grade's name begins with its finding's place."""
    first = findings[0]
    labels = [f"{i}:{grade}" for i, ds in enumerate(findings) for grade in range(ds.sizes["grade"])]
    votes = np.hstack([ds.votes.values for ds in findings])
    kept = first[[name for name in ("group", "split") if name in first]]
    return kept.assign(votes=(("case", "grade"), votes)).assign_coords(grade=labels)


class Trunk(Objective):
    """The mean over findings of the cross-entropy. One that a case lacks adds nothing."""

    @property
    def _sizes(self) -> list[int]:
        by_finding = groupby(self.scale.labels or [], lambda label: label.partition(":")[0])
        return [len(list(grades)) for _, grades in by_finding]

    @property
    def outputs(self) -> int:
        return self.scale.size

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        each = np.split(grades.votes.values, np.cumsum(self._sizes)[:-1], axis=1)
        return np.hstack([shares(votes) for votes in each])

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        pairs = zip(out.split(self._sizes, -1), target.split(self._sizes, -1), strict=True)
        return torch.stack([cross_entropy(*pair) for pair in pairs]).mean(0)

    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        each = [logits.softmax(-1) for logits in out.split(self._sizes, -1)]
        return {"probability": torch.cat(each, -1) / len(each)}


OBJECTIVE = Trunk
