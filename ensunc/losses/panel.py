"""The loss of `panel`."""

import torch
from torch import Tensor
from torch.nn import functional

from ensunc.errors import require_at_least
from ensunc.hints import Measure
from ensunc.losses.base import Classes, VoteLoss
from ensunc.predictions.layout import Layout

# How far apart the components of one grade start, in the logit of their raters' agreement.
SPACING = 1.0


class PanelLoss(VoteLoss):
    """The negative log-likelihood of each case's votes under a mixture of multinomials.

    The network has more outputs than there are grades, so build it with `outputs`. Cases may have
    any number of raters. One with a single rater teaches only its grade, and one with none adds
    nothing.

    Parameters
    ----------
    classes : int, list or xarray.Dataset
        The number of grades, their names in the order of the votes' columns, or the result of
        `read_grades`.
    raters : int, default 3
        The size of the panel whose disagreement `score` predicts. It does not change the loss.
    components : int, default 8
        The number of components in the mixture.
    measure : {"disagree", "variance", "entropy"}, default "disagree"
        The measure of the panel's disagreement for `score`. It does not change the loss.
    threshold : float, optional
        `score` is the chance that the measure is above this. It does not change the loss.

    Notes
    -----
    The loss is ``-log sum_m w_m prod_l p_ml ^ votes_l``, over the components m and the grades l.

    The mixture is a simple one plus learnt shifts. In the simple one, q is the predicted
    distribution of the grades and r is how strongly raters agree. The component of grade g has
    the weight q_g and the distribution (1 - r) q + r onehot(g). That mixture's mean is q whatever r
    is, so the grade is learnt from every case, and r only from cases with several raters.

    The outputs are q's logits, r's logit, and each component's shifts of r, of its weight and of
    its logits.

    Examples
    --------
    >>> loss = PanelLoss(2)
    >>> net = torch.nn.Linear(4, loss.outputs)
    >>> loss(net(torch.randn(3, 4)), torch.tensor([[2, 1], [0, 1], [0, 0]])).backward()
    """

    layout = Layout.MIXTURE

    def __init__(
        self,
        classes: Classes,
        raters: int = 3,
        *,
        components: int = 8,
        measure: Measure = "disagree",
        threshold: float | None = None,
    ) -> None:
        super().__init__(classes, measure, threshold)
        require_at_least("raters", raters, 2)
        require_at_least("components", components, 1)
        self.raters, self.components = int(raters), int(components)

    @property
    def outputs(self) -> int:
        return self.scale.size + 1 + self.components * (2 + self.scale.size)

    @property
    def attributes(self) -> dict[str, object]:
        return super().attributes | {"raters": self.raters}

    def targets(self, votes: Tensor) -> Tensor:
        return votes

    def per_case(self, out: Tensor, target: Tensor) -> Tensor:
        log_weight, log_p = self._mixture(out)
        return -(log_weight + (log_p * target[..., None, :]).sum(-1)).logsumexp(-1)

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        weight, p = (part.exp() for part in self._mixture(out))
        return {
            "probability": (weight[..., None] * p).sum(-2),
            "component_weight": weight,
            "component_probability": p,
        }

    def _mixture(self, out: Tensor) -> tuple[Tensor, Tensor]:
        grades, count = self.scale.size, self.components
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
        r = (r + r_shift + SPACING * ((copies - 1) / 2 - component // distinct))[..., None]
        rest = log_q[..., None, :] + functional.logsigmoid(-r)
        is_own_grade = grade[..., None] == torch.arange(grades, device=out.device)
        logits = torch.where(is_own_grade, torch.logaddexp(rest, functional.logsigmoid(r)), rest)
        logits = logits + logit_shift.unflatten(-1, (count, grades))
        return weight.log_softmax(-1), logits.log_softmax(-1)
