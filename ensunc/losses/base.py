"""`Loss` and `VoteLoss`: what the losses have in common, which is their checks and their mean."""

from numbers import Integral
from typing import ClassVar, TypeAlias

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from ensunc.data.labels import as_text, grade_key, number, require_unique
from ensunc.errors import InputError
from ensunc.grades.votes import as_grades
from ensunc.hints import ArrayLike, Measure
from ensunc.measures.spread import threshold_for
from ensunc.predictions.dataset import to_numpy
from ensunc.predictions.layout import GradeScale, Layout

Classes: TypeAlias = int | ArrayLike | xr.Dataset | GradeScale


class Loss(nn.Module):
    """A method's loss gives `outputs`, `targets`, `per_case` and `predict`."""

    layout: ClassVar[Layout]

    def __init__(self, scale: GradeScale) -> None:
        super().__init__()
        self.scale = scale

    @property
    def outputs(self) -> int:
        """The number of outputs that the network must give for each case."""
        raise NotImplementedError

    @property
    def attributes(self) -> dict[str, object]:
        """What a dataset of predictions records, so that its cases can be scored."""
        raise NotImplementedError

    def case_losses(self, out: Tensor, answers: Tensor) -> Tensor:
        """Check the raters' answers, and return the loss (..., case) against them."""
        raise NotImplementedError

    def targets(self, votes: Tensor) -> Tensor:
        """Turn the raters' answers into what `per_case` compares the outputs with."""
        raise NotImplementedError

    def per_case(self, out: Tensor, target: Tensor) -> Tensor:
        """Return the loss (..., case), in nats."""
        raise NotImplementedError

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        """Turn a network's outputs into the variables of a dataset, such as `probability`."""
        raise NotImplementedError

    def forward(self, out: Tensor, votes: Tensor, weights: Tensor | None = None) -> Tensor:
        """Compute the mean loss of a batch.

        Parameters
        ----------
        out : torch.Tensor
            The network's raw outputs (case, `outputs`), without a softmax or a sigmoid. There may
            be an axis for the members in front.
        votes : torch.Tensor
            The number of raters who gave each grade (case, class). For measurements, these are the
            readings (case, reading) in their own unit, with NaN where there is none.
        weights : torch.Tensor, optional
            A weight for each case, such as one member's `bootstrap_weights`.

        Returns
        -------
        torch.Tensor
            The mean over all the cases, in nats and in at least float32. A case that has too few
            raters for this loss counts as 0.
        """
        votes = torch.as_tensor(votes.values if isinstance(votes, xr.DataArray) else votes)
        self.check_outputs(out)
        out = out.to(torch.promote_types(out.dtype, torch.float32))
        losses = self.case_losses(out, votes)
        if weights is None:
            return losses.mean()
        weights = torch.as_tensor(weights).to(out)
        if weights.shape not in (losses.shape, losses.shape[-1:]):
            raise InputError(
                f"The weights have the shape {tuple(weights.shape)}, and the batch has "
                f"{out.shape[-2]} cases. Give one member's weight for each case of the batch, such "
                "as weights[member, rows]."
            )
        return (losses * weights).mean()

    def check_outputs(self, out: Tensor) -> None:
        if not isinstance(out, Tensor):
            raise InputError(
                f"The network's output is a {type(out).__name__}. Give the loss its tensor of "
                "logits, such as output.logits."
            )
        if out.ndim < 2 or out.shape[-1] != self.outputs:
            raise InputError(
                f"The network's outputs have the shape {tuple(out.shape)}, and this "
                f"{type(self).__name__} needs (case, {self.outputs}). Give the network's last "
                f"layer loss.outputs = {self.outputs} outputs."
            )

    def extra_repr(self) -> str:
        return f"outputs={self.outputs}"


class VoteLoss(Loss):
    """A loss for votes (case, class)."""

    # Whether the loss depends on the number of raters, so that shares of votes will not do.
    needs_counts: ClassVar[bool] = True

    def __init__(self, classes: Classes, measure: Measure, threshold: float | None) -> None:
        super().__init__(as_scale(classes))
        self.measure, self.threshold = measure, threshold_for(measure, threshold)
        self._has_checked_values = False

    @property
    def attributes(self) -> dict[str, object]:
        return {"method": self.layout.value, "measure": self.measure, "threshold": self.threshold}

    def case_losses(self, out: Tensor, answers: Tensor) -> Tensor:
        self._check_votes(answers, out)
        votes = answers.to(out)
        return self.per_case(out, self.targets(votes)) * (votes.sum(-1) > 0)

    def _check_votes(self, votes: Tensor, out: Tensor) -> None:
        size = self.scale.size
        expected = (out.shape[-2], size)
        if votes.shape not in (expected, (*out.shape[:-1], size)):
            raise InputError(
                f"The votes have the shape {tuple(votes.shape)}, where {expected} was expected: "
                "for each case, the number of raters who gave each grade. Use grades.votes from "
                f"read_grades or, for one label a case, one_hot(labels, {size})."
            )
        # Reading values would break a compiled graph, and would make every step wait for a GPU.
        if torch.compiler.is_compiling() or (self._has_checked_values and not votes.is_cpu):
            return
        values = votes.float()
        if not (values >= 0).all():
            raise InputError("Some votes are negative or NaN. Give 0 for a grade that nobody gave.")
        if self.needs_counts and (values != values.round()).any():
            raise InputError(
                f"{type(self).__name__} needs whole numbers of raters. Pass counts, not shares."
            )
        self._has_checked_values = True

    def extra_repr(self) -> str:
        return f"classes={self.scale.size}, outputs={self.outputs}"


def as_scale(classes: Classes) -> GradeScale:
    if isinstance(classes, GradeScale):
        return classes
    if isinstance(classes, xr.Dataset | xr.DataTree):
        return GradeScale.of(as_grades(classes))
    if isinstance(classes, Integral) and int(classes) >= 2:
        return GradeScale(int(classes), None, np.arange(float(classes)).tolist())
    names = to_numpy(classes)
    if names.ndim != 1 or len(names) < 2:
        raise InputError(
            "`classes` must be the number of grades, which is at least 2, a list of their names, "
            "or the result of read_grades."
        )
    labels = list(as_text(names))
    require_unique([grade_key(label) for label in labels], "The classes")
    values = [value for value in map(number, labels) if value is not None]
    return GradeScale(len(labels), labels, values if len(values) == len(labels) else None)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return -(target * logits.log_softmax(-1)).sum(-1)


def vote_shares(votes: Tensor) -> Tensor:
    total = votes.sum(-1, keepdim=True)
    return votes / torch.where(total > 0, total, 1)


def spread_of(p: Tensor, measure: str, values: Tensor | None) -> Tensor:
    """Compute `measures.spread.spread` in torch. Only the variance needs the grades' `values`."""
    if measure == "disagree":
        return (p * (1 - p)).sum(-1)
    if measure == "entropy":
        return -(p * p.clamp(min=1e-30).log2()).sum(-1)
    assert values is not None
    mean = (p * values).sum(-1, keepdim=True)
    return (p * (values - mean) ** 2).sum(-1)
