"""The loss of `dup`."""

import torch
from torch import Tensor

from ensunc.errors import InputError
from ensunc.hints import Measure
from ensunc.losses.base import Classes, VoteLoss, cross_entropy, spread_of, vote_shares
from ensunc.measures.spread import is_high
from ensunc.predictions.layout import Layout


class DUPLoss(VoteLoss):
    """The cross-entropy of predicting directly whether a case's disagreement is high.

    The network has two outputs, which are the logits of low and of high disagreement. A case with
    fewer than two raters shows no disagreement either way, so it adds nothing.

    Parameters
    ----------
    classes : int, list or xarray.Dataset
        The number of grades, their names in the order of the votes' columns, or the result of
        `read_grades`.
    measure : {"disagree", "variance", "entropy"}, default "disagree"
        How the disagreement among a case's raters is measured. See `ensunc.disagreement`.
    threshold : float, optional
        Disagreement above this is high. By default it is 0.3, 2/9 or 0.7 for the three measures.

    References
    ----------
    Raghu et al. (2019). Direct uncertainty prediction for medical second opinions.

    Examples
    --------
    >>> loss, sure_of_high = DUPLoss(3), torch.tensor([[-5.0, 5.0]])
    >>> [round(loss(sure_of_high, torch.tensor([v])).item()) for v in ([2, 1, 0], [3, 0, 0])]
    [0, 10]
    """

    layout = Layout.LOW_HIGH

    def __init__(
        self, classes: Classes, measure: Measure = "disagree", threshold: float | None = None
    ) -> None:
        super().__init__(classes, measure, threshold)
        if measure == "variance" and self.scale.values is None:
            raise InputError(
                "The variance needs ordered grades, and these have no order. Give `classes` as "
                "numbers, or as the result of read_grades with `ordered=True`."
            )

    @property
    def outputs(self) -> int:
        return 2

    def targets(self, votes: Tensor) -> Tensor:
        # Votes often fall exactly on the threshold, and float32 would round some of them over it.
        # Apple's GPUs have no float64.
        exact = (votes.cpu() if votes.is_mps else votes).double()
        values = None if self.scale.values is None else exact.new_tensor(self.scale.values)
        high = is_high(spread_of(vote_shares(exact), self.measure, values), self.threshold)
        is_known = exact.sum(-1, keepdim=True) > 1
        return (torch.stack([~high, high], dim=-1) & is_known).to(votes)

    def per_case(self, out: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(out, target)

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        return {"probability": out.softmax(-1)}
