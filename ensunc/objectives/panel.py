"""`panel`: a case's votes as draws from a mixture of multinomials."""

import numpy as np
import torch
import xarray as xr
from torch.nn import functional

from ensunc.errors import warn
from ensunc.objectives.base import CompiledLoss, Objective, shares
from ensunc.predictions.layout import Layout

_SPACING = 1.0


class Panel(Objective):
    """The loss is the negative log-likelihood of the votes, -log sum_m w_m prod_l p_ml ^ votes_l.

    The mixture is a simple one plus learnt shifts. In the simple one, q is the predicted
    distribution of the grades and r is how strongly raters agree. The component of grade g has
    the weight q_g and the distribution (1 - r) q + r onehot(g). That mixture's mean is q whatever r
    is, so the grade is learnt from every case, and r only from cases with several raters.

    Outputs: q's logits, r's logit, and each component's shifts of r, its weight and its logits.
    """

    layout = Layout.MIXTURE

    @property
    def outputs(self) -> int:
        return self.scale.size + 1 + self.settings.components * (2 + self.scale.size)

    def gains(self) -> list[float]:
        assert self.settings.mixture_gain is not None
        mixture_outputs = self.outputs - self.scale.size
        return [1.0] * self.scale.size + [self.settings.mixture_gain] * mixture_outputs

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        return grades.votes.values

    def _mixture(self, out: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        grades, count = self.scale.size, self.settings.components
        widths = [grades, 1, count, count, count * grades]
        shared, r, r_shift, weight_shift, logit_shift = out.split(widths, -1)
        log_q, component = shared.log_softmax(-1), torch.arange(count, device=out.device)
        # With more grades than components, each case's likeliest grades get the components.
        distinct = grades if grades <= count else count // 2 + 1
        grade = (component % distinct).expand(*out.shape[:-1], count)
        if grades > count:
            grade = log_q.topk(distinct).indices.gather(-1, grade)
        copies = (count - 1 - component % distinct) // distinct + 1
        weight = log_q.gather(-1, grade) - copies.log() + weight_shift
        # Components that start alike stay alike, so those of one grade start at different r.
        r = (r + r_shift + _SPACING * ((copies - 1) / 2 - component // distinct))[..., None]
        rest = log_q[..., None, :] + functional.logsigmoid(-r)
        is_own_grade = grade[..., None] == torch.arange(grades, device=out.device)
        logits = torch.where(is_own_grade, torch.logaddexp(rest, functional.logsigmoid(r)), rest)
        logits = logits + logit_shift.unflatten(-1, (count, grades))
        return weight.log_softmax(-1), logits.log_softmax(-1)

    def loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        log_weight, log_p = self._mixture(out)
        return -(log_weight + (log_p * target[..., None, :]).sum(-1)).logsumexp(-1)

    @property
    def compiled_loss(self) -> CompiledLoss | None:
        return CompiledLoss(self.settings.components, _SPACING)

    def class_shares(self, targets: np.ndarray) -> np.ndarray:
        return shares(targets)

    def weighted_loss(
        self, out: torch.Tensor, target: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """A case weighs as its votes do on average, and the model is tilted by the same factor."""
        case_weight = (target * weights).sum(-1) / target.sum(-1)
        expected = (self.predict(out)["probability"] * weights).sum(-1)
        return case_weight * (self.loss(out, target) + expected.log())

    def predict(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        weight, p = (part.exp() for part in self._mixture(out))
        return {
            "probability": (weight[..., None] * p).sum(-2),
            "component_weight": weight,
            "component_probability": p,
        }

    def attributes(self, votes: np.ndarray) -> dict[str, object]:
        panel_sizes = votes.sum(1)
        if panel_sizes.max() < 2:
            warn(
                "No training case has two raters, so panel cannot tell disagreement from hidden "
                "information."
            )
        commonest = np.bincount(panel_sizes[panel_sizes > 1], minlength=1).argmax()
        return {"raters": self.settings.raters or max(2, int(commonest))}


OBJECTIVE = Panel
