"""How far an ensemble's epistemic entropy can be trusted: is it repeatable, and rightly sized?"""

from dataclasses import dataclass
from typing import Literal

import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import RaterModel
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.members import spearman, split_halves
from ensunc.measures.significance import FEWEST_CASES, FEWEST_GROUPS

# Below this rank correlation, chance decides so much of the ranking that its AUCs are too low.
LEAST_REPEATABILITY = 0.8
# The epistemic entropy is rightly sized if it falls as far as the log loss, within this factor.
_SIZE_FACTOR = 2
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
        """A size is called wrong only if it also lies outside the log loss's interval."""
        if 1 / _SIZE_FACTOR <= self.ratio <= _SIZE_FACTOR:
            return "right"
        if self.ratio < 1 / _SIZE_FACTOR and self.epistemic < self.log_loss_low:
            return "too small"
        if self.epistemic > max(_SIZE_FACTOR * self.log_loss, self.log_loss_high, _NEGLIGIBLE_FALL):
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


def reliability_of(
    held_out: HeldOut, reseeded: xr.Dataset | None = None, curve: pd.DataFrame | None = None
) -> Reliability | None:
    """Judge the classifier, if there is one with several members.

    `reseeded` holds its correlation with a second ensemble that has another seed.
    """
    method = held_out.classifier
    if method is None or held_out.models[method].ds.sizes["member"] < 2:
        return None
    model = held_out.models[method]
    if model.ds.sizes["case"] < FEWEST_CASES:
        repeatability = None
    elif reseeded is not None and method in reseeded:
        repeatability = Repeatability(float(reseeded[method]))
    else:
        repeatability = _from_halves(model)
    size = None if curve is None else _size(curve[curve["method"] == method])
    return Reliability(method, repeatability, size)


def _from_halves(model: RaterModel) -> Repeatability | None:
    """Step the halves' correlation up to the whole ensemble, by the Spearman-Brown formula.

    A variance from n members has n - 1 degrees of freedom, and those count as the length.
    """
    halves = split_halves(model)
    if halves is None:
        return None
    correlation = max(spearman(*(half.entropy["epistemic"] for half in halves)), 0.0)
    members = model.ds.sizes["member"]
    length = (members - 1) / (members / 2 - 1)
    return Repeatability(length * correlation / (1 + (length - 1) * correlation), from_halves=True)


def _size(points: pd.DataFrame) -> Size | None:
    if len(points) < 2 or points["groups"].min() < FEWEST_GROUPS:
        return None
    first, last = points.iloc[0], points.iloc[-1]
    return Size(
        fewest=int(first["cases"]),
        most=int(last["cases"]),
        epistemic=float(first["epistemic"] - last["epistemic"]),
        log_loss=float(first["log_loss_gain"]),
        log_loss_low=float(first["log_loss_gain_low"]),
        log_loss_high=float(first["log_loss_gain_high"]),
    )
