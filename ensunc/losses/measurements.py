"""The losses of the three methods for continuous measurements."""

import math
from typing import TypeAlias

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from ensunc.continuous.scale import fit_scale
from ensunc.errors import InputError, checked_tolerance
from ensunc.grades.votes import holds_measurements
from ensunc.hints import ArrayLike
from ensunc.losses.base import Loss, cross_entropy
from ensunc.predictions.dataset import to_numpy
from ensunc.predictions.layout import GradeScale, Layout
from ensunc.predictions.offsets import MOST_EXPLAINED
from ensunc.predictions.regression import ContinuousScale

Readings: TypeAlias = xr.Dataset | ArrayLike | ContinuousScale
# Standardised readings and log variances are kept within these, so that float32 cannot overflow.
_FARTHEST = 1e6
_LARGEST_LOG = 20.0


def robust(squares: Tensor, freedom: Tensor | float) -> Tensor:
    """Keep a chi-squared term as it is, unless it is too large for chance. Then it grows slowly.

    For one degree of freedom, that is from four standard deviations on. The further a value lies
    beyond that, the less it pulls on the fit. It never pulls the variance down.
    """
    limit = freedom + 4 * (2 * freedom) ** 0.5 + 10
    ratio = squares / limit
    excess = ratio.clamp(min=1).log()
    return limit * ratio.clamp(max=1) + freedom * excess + (limit - freedom) * excess.log1p()


def _as_scale(readings: Readings) -> ContinuousScale:
    if isinstance(readings, ContinuousScale):
        return readings
    if holds_measurements(readings):
        rows = readings["split"].values == "train" if "split" in readings else slice(None)
        return fit_scale(readings.isel(case=rows))
    values = np.empty(0) if isinstance(readings, xr.Dataset) else to_numpy(readings)
    if values.ndim != 2 or values.dtype.kind not in "iuf":
        raise InputError(
            "`readings` must be the result of read_grades with `continuous=True`, or numbers "
            "(case, reading) with NaN where there is no reading."
        )
    return ContinuousScale.fit(values.astype(float))


class MeasurementLoss(Loss):
    """What the three have in common: they take readings (case, reading), padded with NaN."""

    def __init__(self, continuous: ContinuousScale | None, tolerance: float | None) -> None:
        super().__init__(GradeScale(0, continuous=continuous))
        self.tolerance = None if tolerance is None else checked_tolerance(tolerance)

    @property
    def attributes(self) -> dict[str, object]:
        return {"method": self.layout.value, "tolerance": self.tolerance}

    def case_losses(self, out: Tensor, answers: Tensor) -> Tensor:
        if answers.shape[:-1] not in (out.shape[-2:-1], out.shape[:-1]):
            raise InputError(
                f"The readings have the shape {tuple(answers.shape)}, and the batch has "
                f"{out.shape[-2]} cases. Give them as (case, reading), with NaN where there is no "
                "reading, such as reading_value from read_grades."
            )
        exact = (answers.cpu() if answers.is_mps else answers).double()  # Apple has no float64.
        return self.per_case(out, self.targets(exact).to(out))


class MeasurementUVCLoss(MeasurementLoss):
    """The negative log-likelihood of a case's readings under one normal distribution.

    The network has two outputs, which stand for the mean and the logarithm of the variance. Every
    case with a reading counts the same. A reading that is over four standard deviations away has
    only a limited pull.

    Parameters
    ----------
    readings : xarray.Dataset or array_like
        The training cases' readings: the result of `read_grades(continuous=True)`, or an array
        (case, reading) with NaN for none. They set the scale of the outputs, so give the readings
        in their own unit, and build the loss from the same ones when you predict.
    tolerance : float, optional
        The default tolerance for `score`. It does not change the loss.

    Examples
    --------
    >>> readings = torch.tensor([[11.0, 12.5], [20.0, torch.nan], [16.0, 15.0]])
    >>> loss = MeasurementUVCLoss(readings)
    >>> loss(torch.nn.Linear(4, loss.outputs)(torch.randn(3, 4)), readings).backward()
    """

    layout = Layout.GRADES

    def __init__(self, readings: Readings, *, tolerance: float | None = None) -> None:
        self.continuous = _as_scale(readings)
        super().__init__(self.continuous, tolerance)

    @property
    def outputs(self) -> int:
        return 2

    def targets(self, votes: Tensor) -> Tensor:
        """These are the number of readings, their standardised mean and their sum of squares."""
        values = (votes - self.continuous.centre) / self.continuous.spread
        values = values.clamp(-_FARTHEST, _FARTHEST)
        count = (~values.isnan()).sum(-1)
        mean = values.nansum(-1) / count.clamp(min=1)
        squares = (values - mean[..., None]).square().nansum(-1)
        return torch.stack([count.to(mean), mean, squares], dim=-1)

    def _variance(self, log_factor: Tensor, typical: float) -> Tensor:
        bounded = (log_factor + math.log(typical)).clamp(-_LARGEST_LOG, _LARGEST_LOG)
        return bounded.exp() + self.continuous.least_variance

    def per_case(self, out: Tensor, target: Tensor) -> Tensor:
        count, mean, squares = target.unbind(-1)
        variance = self._variance(out[..., 1], 1.0)
        error = (mean - out[..., 0]).square() + squares / count.clamp(min=1)
        return (count > 0) * (variance.log() + robust(error / variance, 1.0)) / 2

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        scale = self.continuous
        return {
            "mean": scale.centre + scale.spread * out[..., 0],
            "variance": scale.spread**2 * self._variance(out[..., 1], 1.0),
        }


class MeasurementPanelLoss(MeasurementUVCLoss):
    """The negative log-likelihood of a case's readings, which share one unseen true value.

    The network has three outputs. They stand for the mean of the true value, the logarithm of its
    variance (`hidden`), and the logarithm of the raters' variance around it (`between_raters`). A
    case with one reading teaches the mean and the sum of the two variances.

    Parameters
    ----------
    readings : xarray.Dataset or array_like
        The training cases' readings, as for `MeasurementUVCLoss`.
    tolerance : float, optional
        The default tolerance for `score`. It does not change the loss.

    Notes
    -----
    Let a case have n readings with the mean y and the sum of squared deviations s. For the
    predicted mean m, hidden variance h and raters' variance b, let ``v = h + b / n``. The loss is
    half of ``(n - 1) log b + s / b + log v + (y - m)^2 / v``. Either of the two squared terms grows
    only logarithmically once it is too large for chance. If named raters have offsets, the part of
    b that these explain is treated as drawn without replacement from that pool of raters.

    Examples
    --------
    >>> readings = torch.tensor([[11.0, 12.5], [20.0, torch.nan], [16.0, 15.0]])
    >>> loss = MeasurementPanelLoss(readings)
    >>> list(loss.predict(torch.zeros(1, loss.outputs)))
    ['mean', 'variance', 'rater_variance']
    """

    layout = Layout.MIXTURE

    @property
    def outputs(self) -> int:
        return 3

    def _between(self, out: Tensor) -> Tensor:
        return self._variance(out[..., 2], self.continuous.within)

    def per_case(self, out: Tensor, target: Tensor) -> Tensor:
        count, mean, squares = target.unbind(-1)
        between, freedom = self._between(out), (count - 1).clamp(min=0)
        offsets = self.continuous.offsets
        # Within a small pool, offsets widen a case's readings, and cancel in their mean.
        explained = (MOST_EXPLAINED * between).clamp(
            max=offsets.variance / self.continuous.spread**2
        )
        of_reading = between + offsets.excess_in_pairs * explained
        uncancelled = (1 - offsets.excess_in_pairs * freedom).clamp(min=0) * explained
        of_errors = (between - explained + uncancelled) / count.clamp(min=1)
        of_mean = self._variance(out[..., 1], 1.0) + of_errors
        within = freedom * of_reading.log() + robust(squares / of_reading, freedom)
        across = of_mean.log() + robust((mean - out[..., 0]).square() / of_mean, 1.0)
        return (count > 0) * (within + across) / 2

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        predicted, between = super().predict(out), self.continuous.spread**2 * self._between(out)
        return predicted | {"variance": predicted["variance"] + between, "rater_variance": between}


class MeasurementDUPLoss(MeasurementLoss):
    """The cross-entropy of predicting whether two readings differ by more than a tolerance.

    The network has two outputs, which are the logits of agreeing and of differing. The target is
    the share of the case's pairs of readings that differ, so a case with one reading adds nothing.

    Parameters
    ----------
    tolerance : float
        The largest difference that counts as agreement, in the unit of the readings.

    Examples
    --------
    >>> loss, sure_to_differ = MeasurementDUPLoss(2), torch.tensor([[-5.0, 5.0]])
    >>> [round(loss(sure_to_differ, torch.tensor([x])).item()) for x in ([10, 13], [10, 12])]
    [0, 10]
    """

    layout = Layout.LOW_HIGH

    def __init__(self, tolerance: float) -> None:
        super().__init__(None, checked_tolerance(tolerance))

    @property
    def outputs(self) -> int:
        return 2

    def targets(self, votes: Tensor) -> Tensor:
        assert self.tolerance is not None
        first, second = votes[..., None], votes[..., None, :]
        # Readings may have come as float32, in which 0.8 - 0.3 is above 0.5 by 1e-8.
        limit = self.tolerance + 2e-7 * torch.maximum(first.abs(), second.abs())
        count = (~votes.isnan()).sum(-1)
        differing = ((first - second).abs() > limit).sum((-1, -2))
        high = differing / (count * (count - 1)).clamp(min=1)
        return torch.stack([1 - high, high], dim=-1) * (count > 1)[..., None]

    def per_case(self, out: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(out, target)

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        return {"probability": out.softmax(-1)}
