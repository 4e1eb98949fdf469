"""Verdicts on an ensemble's epistemic entropy: is it repeatable, and is it rightly sized?"""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

# Below this rank correlation, chance decides so much of the ranking that its AUCs are too low.
LEAST_REPEATABILITY = 0.8
# The epistemic entropy is rightly sized if it falls as far as the log loss, within this factor.
SIZE_FACTOR = 2
# A fall in epistemic entropy of fewer bits than this misleads nobody.
_NEGLIGIBLE_FALL = 0.01

SizeVerdict = Literal["right", "too small", "too large", "unknown"]


@dataclass(frozen=True)
class Repeatability:
    """The Spearman correlation between the epistemic entropies of two such ensembles."""

    correlation: float
    # Whether it is estimated from the ensemble's own halves, for want of a second ensemble.
    from_halves: bool = False

    @property
    def is_poor(self) -> bool:
        return not self.correlation >= LEAST_REPEATABILITY  # Identical members give NaN.


@dataclass(frozen=True)
class Size:
    """The falls in bits, from the fewest training cases of a learning curve to the most."""

    fewest: int
    most: int
    epistemic: float
    log_loss: float
    log_loss_low: float
    log_loss_high: float

    @property
    def ratio(self) -> float:
        """It is NaN unless the log loss fell significantly."""
        return self.epistemic / self.log_loss if self.log_loss_low > 0 else float("nan")

    @property
    def verdict(self) -> SizeVerdict:
        """A size is called wrong only if it is so for every fall in the log loss's interval."""
        if 1 / SIZE_FACTOR <= self.ratio <= SIZE_FACTOR:
            return "right"
        if self.log_loss_low > 0 and self.epistemic < self.log_loss_low / SIZE_FACTOR:
            return "too small"
        if self.epistemic > max(SIZE_FACTOR * self.log_loss_high, _NEGLIGIBLE_FALL):
            return "too large"
        return "unknown"

    @property
    def is_poor(self) -> bool:
        return self.verdict in ("too small", "too large")


@dataclass(frozen=True)
class Reliability:
    """What is known of one classifier's epistemic entropy. None means that it was not measured."""

    method: str
    repeatability: Repeatability | None
    size: Size | None
    # Whether the members differ by their seeds alone, though the default would do better.
    is_plain: bool

    @property
    def ranks_poorly(self) -> bool:
        return self.repeatability is not None and self.repeatability.is_poor

    @property
    def is_poorly_sized(self) -> bool:
        return self.size is not None and self.size.is_poor

    def frame(self) -> pd.DataFrame:
        """Return a row for each check that was made."""
        rows = []
        if check := self.repeatability:
            verdict = "poor" if check.is_poor else "good"
            name = "repeatability_from_halves" if check.from_halves else "repeatability"
            rows.append((self.method, name, check.correlation, verdict))
        if self.size:
            rows.append((self.method, "size", self.size.ratio, self.size.verdict))
        return pd.DataFrame(rows, columns=["method", "check", "value", "verdict"])


def may_judge_epistemic(reliability: Reliability | None) -> bool:
    """Whether conclusions may be drawn from the epistemic ranking. A single member has none."""
    return reliability is not None and not reliability.ranks_poorly
