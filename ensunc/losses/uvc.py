"""The loss of `uvc`."""

from torch import Tensor

from ensunc.hints import Measure
from ensunc.losses.base import Classes, VoteLoss, cross_entropy, vote_shares
from ensunc.predictions.layout import Layout


class UVCLoss(VoteLoss):
    """The cross-entropy between a classifier's prediction and the shares of each case's votes.

    The network has one output for each grade. Every case with a reading counts the same, whatever
    its number of raters, and a case without one adds nothing.

    Parameters
    ----------
    classes : int, list or xarray.Dataset
        The number of grades, their names in the order of the votes' columns, or the result of
        `read_grades`.
    measure : {"disagree", "variance", "entropy"}, default "disagree"
        The measure by which `score` ranks the predictions. It does not change the loss.
    threshold : float, optional
        The value above which `compare` counts that measure as high. It does not change the loss.

    Examples
    --------
    >>> import torch
    >>> loss = UVCLoss(2)
    >>> round(loss(torch.zeros(1, loss.outputs), torch.tensor([[2, 1]])).item(), 3)
    0.693
    """

    layout = Layout.GRADES
    needs_counts = False

    def __init__(
        self, classes: Classes, *, measure: Measure = "disagree", threshold: float | None = None
    ) -> None:
        super().__init__(classes, measure, threshold)

    @property
    def outputs(self) -> int:
        return self.scale.size

    def targets(self, votes: Tensor) -> Tensor:
        return vote_shares(votes)

    def per_case(self, out: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(out, target)

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        return {"probability": out.softmax(-1)}
