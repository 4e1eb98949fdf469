"""What the attributes of a dataset record about the training that produced it."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from ensunc.grades.pairs import PairTable
from ensunc.hints import Measure

LEVELS = np.linspace(0, 1, 201)


class SavedQuantiles(TypedDict):
    """The quantiles at `LEVELS` of the validation cases' score and epistemic uncertainty."""

    members: int
    cases: int
    score: list[float]
    epistemic: list[float]


@dataclass(frozen=True)
class TrainingRecord:
    """Each list has an entry for each fold, or a single entry if there were no folds."""

    method: str
    measure: Measure | None
    threshold: float | None
    tolerance: float | None
    panel_size: int | None
    max_panel_size: int | None
    rater_pairs: list[PairTable | None]
    validation: list[SavedQuantiles]
    shared_backbone: bool
    diversity: str | None
    # Whether most members were still improving when their epochs ran out.
    cut_short: bool
    data_digests: list[str | None]

    @property
    def trained_by_ensunc(self) -> bool:
        return self.data_digests[0] is not None

    @property
    def drawn_together(self) -> bool:
        """Whether the members depend on each other, so that a subset is no smaller ensemble."""
        return self.diversity == "laplace"

    @property
    def validation_cases(self) -> int:
        return sum(saved["cases"] for saved in self.validation)

    def score_quantile(self, level: float) -> float | None:
        return _mean_quantile([saved["score"] for saved in self.validation], level)

    def epistemic_quantile(self, level: float) -> float | None:
        return _mean_quantile([saved["epistemic"] for saved in self.validation], level)


def _mean_quantile(folds: list[list[float]], level: float) -> float | None:
    if not folds:
        return None
    return float(np.mean([np.interp(level, LEVELS, quantiles) for quantiles in folds]))
