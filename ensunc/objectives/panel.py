"""`panel`: a case's votes as draws from a mixture of multinomials."""

import numpy as np
import torch
import xarray as xr
from torch.nn import functional

from ensunc.errors import warn
from ensunc.objectives.base import ClosedForm, Objective, shares
from ensunc.predictions.layout import Layout

_SPACING = 1.0


class Panel(Objective):
    """-log sum_m w_m prod_l p_ml ^ votes_l.

    Any mixture can be expressed, but around a simple one. With q the shared prediction, the
    component of grade g has the weight q_g and the distribution (1 - r) q + r [g]. That mixture's
    mean is q whatever r is, so the grade is learnt from every case and r from raters' agreement.

    Outputs: q's logits, r's logit, and each component's shifts of r, its weight and its logits.
    """

    layout = Layout.MIXTURE

    @property
    def outputs(self) -> int:
        return self.scale.size + 1 + self.settings.components * (2 + self.scale.size)

    def gains(self) -> list[float]:
        of_the_mixture = self.outputs - self.scale.size
        return [1.0] * self.scale.size + [self.settings.mixture_gain or 1.0] * of_the_mixture

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        return grades.votes.values

    def _mixture(self, out: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        grades, count = self.scale.size, self.settings.components
        sizes = [grades, 1, count, count, count * grades]
        shared, r, r_shift, weight_shift, logit_shift = out.split(sizes, -1)
        log_q, place = shared.log_softmax(-1), torch.arange(count, device=out.device)
        # With more grades than components, they go to each case's likeliest grades.
        kinds = grades if grades <= count else count // 2 + 1
        grade = (place % kinds).expand(*out.shape[:-1], count)
        if grades > count:
            grade = log_q.topk(kinds).indices.gather(-1, grade)
        copies = (count - 1 - place % kinds) // kinds + 1
        weight = log_q.gather(-1, grade) - copies.log() + weight_shift
        # Components that start alike stay alike, so those of one grade start at different r.
        r = (r + r_shift + _SPACING * ((copies - 1) / 2 - place // kinds))[..., None]
        rest = log_q[..., None, :] + functional.logsigmoid(-r)
        is_its_grade = grade[..., None] == torch.arange(grades, device=out.device)
        logits = torch.where(is_its_grade, torch.logaddexp(rest, functional.logsigmoid(r)), rest)
        logits = logits + logit_shift.unflatten(-1, (count, grades))
        return weight.log_softmax(-1), logits.log_softmax(-1)

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        log_weight, log_p = self._mixture(out)
        return -(log_weight + (log_p * target[..., None, :]).sum(-1)).logsumexp(-1)

    @property
    def closed_form(self) -> ClosedForm | None:
        return ClosedForm(self.settings.components, _SPACING)

    def class_shares(self, targets: np.ndarray) -> np.ndarray:
        return shares(targets)

    def weighted_loss(
        self, out: torch.Tensor, target: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """A case weighs as its votes do on average, and the model is tilted by the same factor."""
        of_case = (target * weights).sum(-1) / target.sum(-1)
        expected = (self.predict(out)["probability"] * weights).sum(-1)
        return of_case * (self.loss(out, target) + expected.log())

    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        weight, p = (part.exp() for part in self._mixture(out))
        return {
            "probability": (weight[..., None] * p).sum(-2),
            "component_weight": weight,
            "component_probability": p,
        }

    def attributes(self, votes: np.ndarray) -> dict[str, object]:
        sizes = votes.sum(1)
        if sizes.max() < 2:
            warn(
                "No training case has two raters, so panel cannot tell disagreement from hidden "
                "information."
            )
        commonest = np.bincount(sizes[sizes > 1], minlength=1).argmax()
        return {"raters": self.settings.raters or max(2, int(commonest))}


OBJECTIVE = Panel
