"""What each method trains on, its loss, and how its outputs become probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ensunc.errors import InputError
from ensunc.measures.spread import is_high, largest, vote_spread
from ensunc.train.settings import Settings

_SPACING = 1.0
_TEMPERATURES = (0.05, 20.0)


class NothingToLearn(InputError):
    """The training cases hold no contrast for this method."""


def fit_temperature(logits: np.ndarray, target: np.ndarray) -> float:
    """The T that minimises the cross-entropy of softmax(logits / T) (Guo et al., 2017)."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    def loss(log_t: float) -> float:
        return -(target * log_softmax(logits.astype(float) / np.exp(log_t), axis=-1)).sum()

    found = minimize_scalar(
        loss, bounds=np.log(_TEMPERATURES), method="bounded", options={"xatol": 1e-8}
    )
    return float(np.exp(found.x)) if found.fun < loss(0.0) - 1e-12 else 1.0


@dataclass(frozen=True)
class Objective:
    """`uvc`: cross-entropy with each case's histogram. Targets are one row of numbers a case."""

    settings: Settings
    grades: int
    values: Any = None

    @property
    def classes(self) -> int:
        return self.grades

    @property
    def outputs(self) -> int:
        return self.classes

    def usable(self, votes: np.ndarray) -> np.ndarray:
        return votes.sum(1) >= self.settings.min_raters

    def check(self, votes: np.ndarray) -> None:
        if np.count_nonzero(votes.sum(0)) < 2:
            raise NothingToLearn(
                "Every training grade is the same, so there is nothing to learn. Check the grades."
            )

    def targets(self, votes: np.ndarray, train: np.ndarray) -> np.ndarray:
        return votes / np.maximum(votes.sum(1, keepdims=True), 1)

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """(member, case), from outputs (member, case, output)."""
        return -(target * out.log_softmax(-1)).sum(-1)

    def validation_loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return self.loss(out, target)

    def temperature(self, out: np.ndarray, target: np.ndarray) -> float:
        if not self.settings.calibrate:
            return 1.0
        return fit_temperature(out[:, : self.classes], target[:, : self.classes])

    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        """From outputs already divided by their temperature."""
        return {"probability": out[..., : self.classes].softmax(-1)}


class Dup(Objective):
    """Outputs: low, high, the raw measure if regressed, then the grades if there is a second head.

    Targets: low, high, the standardised measure, whether it is known, then the histogram.
    """

    @property
    def classes(self) -> int:
        return 2

    @property
    def outputs(self) -> int:
        return 2 + bool(self.settings.regression) + self.grades * self.settings.second_head

    def _spread(self, votes: np.ndarray) -> np.ndarray:
        found = vote_spread(votes, self.settings.measure, self.values)
        return np.where(votes.sum(1) >= self.settings.min_raters, found, np.nan)

    def _high(self, found: np.ndarray) -> np.ndarray:
        return is_high(found, self.settings.threshold or 0.0)

    def usable(self, votes: np.ndarray) -> np.ndarray:
        return votes.sum(1) > 0 if self.settings.second_head else ~np.isnan(self._spread(votes))

    def check(self, votes: np.ndarray) -> None:
        found = self._spread(votes)
        high = self._high(found[~np.isnan(found)])
        if high.all() or not high.any():
            raise NothingToLearn(
                f"DUP has nothing to learn from: {high.sum():,} of the {len(high):,} training "
                "cases "
                f"with two or more raters are high ({self.settings.measure} above "
                f"{self.settings.threshold:.3g}). It needs both kinds; change --threshold, or use "
                "uvc."
            )

    def targets(self, votes: np.ndarray, train: np.ndarray) -> np.ndarray:
        settings, found = self.settings, self._spread(votes)
        known = ~np.isnan(found)
        high = (
            found / largest(settings.measure, self.grades, self.values)
            if settings.target == "soft"
            else self._high(found)
        )
        # Zero at the threshold, so that a regression's output reads as a logit of `high`.
        raw = (found - (settings.threshold or 0.0)) / np.nanstd(found[train])
        own = np.nan_to_num(np.stack([1 - high, high, raw, known], axis=1)) * known[:, None]
        return np.hstack([own, super().targets(votes, train)]) if settings.second_head else own

    def validation_loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if self.settings.target == "raw":
            return (out[..., 1] - out[..., 0] - target[..., 2]) ** 2 * target[..., 3]
        return super().loss(out[..., :2], target[..., :2])

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        loss = self.validation_loss(out, target)
        if self.settings.regression:
            loss = (
                loss
                + self.settings.regression * (out[..., 2] - target[..., 2]) ** 2 * target[..., 3]
            )
        if self.settings.second_head:
            loss = loss + super().loss(out[..., -self.grades :], target[..., 4:])
        return loss


class Panel(Objective):
    """-log sum_m w_m prod_l p_ml ^ votes_l.

    Any mixture can be expressed, but around a simple one. With q the shared prediction, the
    component of grade g has the weight q_g and the distribution (1 - r) q + r [g]. That mixture's
    mean is q whatever r is, so the grade is learnt from every case and r from raters' agreement.

    Outputs: q's logits, r's logit, and each component's own changes to r, weight and logits.
    """

    @property
    def outputs(self) -> int:
        return self.grades + 1 + self.settings.components * (2 + self.grades)

    def targets(self, votes: np.ndarray, train: np.ndarray) -> np.ndarray:
        return votes

    def _mixture(self, out: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        grades, count = self.grades, self.settings.components
        shared, r, own_r, own_weight, own = out.split([grades, 1, count, count, count * grades], -1)
        log_q, place = shared.log_softmax(-1), torch.arange(count, device=out.device)
        # With more grades than components, they go to each case's likeliest grades.
        kinds = grades if grades <= count else count // 2 + 1
        grade = (place % kinds).expand(*out.shape[:-1], count)
        if grades > count:
            grade = log_q.topk(kinds).indices.gather(-1, grade)
        copies = (count - 1 - place % kinds) // kinds + 1
        weight = log_q.gather(-1, grade) - copies.log() + own_weight
        # Components that start alike stay alike, so those of one grade start at different r.
        r = (r + own_r + _SPACING * ((copies - 1) / 2 - place // kinds))[..., None]
        rest = log_q[..., None, :] + functional.logsigmoid(-r)
        is_own = grade[..., None] == torch.arange(grades, device=out.device)
        logits = torch.where(is_own, torch.logaddexp(rest, functional.logsigmoid(r)), rest)
        return weight.log_softmax(-1), (logits + own.unflatten(-1, (count, grades))).log_softmax(-1)

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        log_weight, log_p = self._mixture(out)
        return -(log_weight + (log_p * target[..., None, :]).sum(-1)).logsumexp(-1)

    def temperature(self, out: np.ndarray, target: np.ndarray) -> float:
        return 1.0

    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        weight, p = (part.exp() for part in self._mixture(out))
        return {
            "probability": (weight[..., None] * p).sum(-2),
            "component_weight": weight,
            "component_probability": p,
        }


def objective_for(settings: Settings, grades: int, values: Any) -> Objective:
    return {"uvc": Objective, "dup": Dup, "panel": Panel}[settings.method](settings, grades, values)
