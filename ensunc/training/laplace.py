"""Fit the Gaussian process whose posterior spreads the members (see `models/posterior.py`).

Around the members' mean prediction, the likelihood of the logits is close to Gaussian: this is
Laplace's approximation. The process's prior is chosen by the marginal likelihood of the training
cases. A case counts as one observation, however many raters it has, and the noise of cases and of
groups is estimated too. So what raters know and the input lacks is noise, and is not epistemic.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ensunc.models.posterior import Basis, Distance, Posterior
from ensunc.models.seeds import member_seed

_MOST_COLUMNS = 384
_FOURIER_FEATURES = 256
# Further training cases enter only through their number.
MOST_CASES = 20_000
# The priors that are tried: the variance of the linear part over that of the noise, the variance
# of the curved part over that of the linear part, and that of a group over that of the noise.
_AMPLITUDES = torch.logspace(-5, 3, 81, dtype=torch.float64)[:, None]
_CURVATURES = (0.01, 0.1, 1.0)
_GROUP_VARIANCES = (0.0, 0.3, 3.0)
# Keeps a case that was confidently mispredicted from having a residual without bound.
_LEAST_WEIGHT = 0.1
# A measurement that is further than this from its prediction may be mistyped.
_MOST_DEVIATIONS = 4
# The networks err more than an exact posterior would. This factor on the variance brings the
# epistemic entropy nearest to their true excess loss, in simulations.
_INFLATION = 1.7
# Keeps these random numbers apart from those of the epochs and of the bootstrap.
_STREAM = 1 << 29


@dataclass(frozen=True)
class Cases:
    """Inputs (case, feature), the predicted and the observed shares (case, class), and groups."""

    x: Tensor
    predicted: Tensor
    observed: Tensor
    groups: Tensor

    @property
    def outputs(self) -> int:
        return self.observed.shape[1]

    def as_regression(self) -> "WorkingData":
        """These are the weights and responses of iteratively reweighted least squares."""
        p, free_classes = self.predicted.clamp(min=1e-12), self.outputs - 1
        weights = (1 - p.square().sum(1, keepdim=True)).clamp(min=1e-9) / free_classes
        weights += _LEAST_WEIGHT * weights.mean()
        responses = p.log() - p.log().mean(1, keepdim=True) + (self.observed - p) / weights
        return WorkingData(weights, responses, free_classes)


@dataclass(frozen=True)
class MeasuredCases:
    """Inputs and groups, with the predicted `mean` and `variance` of each `observed` mean."""

    x: Tensor
    mean: Tensor
    variance: Tensor
    observed: Tensor
    groups: Tensor
    outputs = 1

    def as_regression(self) -> "WorkingData":
        limit = _MOST_DEVIATIONS * self.variance.sqrt()
        responses = self.mean + (self.observed - self.mean).clamp(-limit, limit)
        weights = 1 / (self.variance + _LEAST_WEIGHT * self.variance.mean())
        unit = self.variance.mean().sqrt().item()
        return WorkingData(weights[:, None], responses[:, None] / unit, 1, unit)


class WorkingData(NamedTuple):
    """Weights (case, 1), and responses (case, output) in multiples of `unit`."""

    weights: Tensor
    responses: Tensor
    free_outputs: int
    unit: float = 1.0


def fit_posterior(
    train: Cases | MeasuredCases, total: int, overview_width: int | None, members: int, seed: int
) -> Posterior:
    """`train` are up to `MOST_CASES` of the `total` number of training cases."""
    basis = _random_basis(train.x)
    x = train.x.double()
    values = basis(x)
    root = _best_fit(Regression(values[:, 1:], train, total)).root

    # The factor for distance moves variance between the training cases, and adds none to them.
    distance = Distance.fit(x, overview_width or x.shape[1])
    variances = (values @ root).square().sum(1)
    factors = distance.factor(distance(x).clamp(max=2))
    root *= (_INFLATION * variances.sum() / (variances @ factors)).sqrt()

    shape = (len(root), train.outputs)
    draws = [
        np.random.default_rng(member_seed(seed, member, _STREAM)).standard_normal(shape, np.float32)
        for member in range(members)
    ]
    return Posterior(basis, distance, root.float(), torch.from_numpy(np.array(draws)))


def _random_basis(x: Tensor) -> Basis:
    """It is the same for every seed, since it is part of the prior and not of the draws."""
    rng = np.random.default_rng(0)
    width = min(x.shape[1], _MOST_COLUMNS)
    typical_length = x.double().square().sum(1).mean().sqrt().item() or 1.0
    return Basis(
        columns=torch.from_numpy(rng.permutation(x.shape[1]) % width),
        factors=torch.from_numpy(rng.choice([-1, 1], x.shape[1]) / typical_length).float(),
        frequencies=torch.from_numpy(rng.standard_normal((width, _FOURIER_FEATURES))).float(),
        phases=torch.from_numpy(rng.uniform(0, 2 * np.pi, _FOURIER_FEATURES)),
    )


class Fit(NamedTuple):
    log_evidence: float
    # A square root of the covariance of the constant and of the other coefficients.
    root: Tensor


class Regression:
    """A weighted, Bayesian linear regression of each output on the basis functions."""

    def __init__(self, values: Tensor, cases: Cases | MeasuredCases, total: int) -> None:
        weights, responses, self.free_outputs, self.unit = cases.as_regression()
        self.cases, self.size = values.shape
        self.repeats = total / self.cases
        weights = weights / weights.mean()

        table = torch.cat([values, responses], dim=1)
        means = (weights * table).mean(0)
        self.centre = means[: self.size]
        table -= means
        weighted = weights * table
        self.products = weighted.T @ table

        groups = cases.groups.unique(return_inverse=True)[1]
        self.group_weights = groups.bincount(weights[:, 0])
        self.has_groups = len(self.group_weights) < len(groups)
        sums = weighted.new_zeros(len(self.group_weights), table.shape[1])
        self.group_sums = sums.index_add(0, groups, weighted)

    def fit(self, curvature: float, group_variance: float) -> Fit:
        """Fit with one prior. The amplitudes are averaged over, each by its evidence."""
        size, products = self.size, self.products
        design_effects = 1 + group_variance * self.group_weights
        if group_variance:
            of_groups = (self.group_sums.T / design_effects) @ self.group_sums
            products = products - group_variance * of_groups
        prior = products.new_ones(size)
        prior[-_FOURIER_FEATURES:] = math.sqrt(curvature)
        information, axes = torch.linalg.eigh(products[:size, :size] * prior.outer(prior))
        precisions = 1 + _AMPLITUDES * information.clamp(min=0)

        projections = ((axes.T * prior) @ products[:size, size:]).square().sum(1)
        residual = products[size:, size:].trace() - (_AMPLITUDES / precisions) @ projections
        freedom = max(self.cases - 1, 1)
        noise = (residual / freedom / self.free_outputs).clamp(min=1e-9)
        cost = freedom * noise.log() + precisions.log().sum(1) + design_effects.log().sum()
        # Beforehand, every standard deviation of the logits is equally likely.
        log_evidence = (_AMPLITUDES[:, 0].log() - self.free_outputs * cost) / 2
        expected_noise = log_evidence.softmax(0) * noise

        variances = expected_noise @ (_AMPLITUDES / (1 + (precisions - 1) * self.repeats))
        effective_cases = (self.group_weights / design_effects).sum() * self.repeats
        root = products.new_zeros(size + 1, size + 1)
        root[1:, 1:] = prior[:, None] * (axes * variances.sqrt()) @ axes.T
        root[0, 0] = (expected_noise.sum() / effective_cases).sqrt()
        root[0, 1:] = -self.centre @ root[1:, 1:]
        return Fit(log_evidence.max().item(), root * self.unit)


def _best_fit(regression: Regression) -> Fit:
    """Choose the variance of groups first, and then the curvature."""
    fit = cache(regression.fit)
    group_variances = _GROUP_VARIANCES if regression.has_groups else (0.0,)
    chosen = max(group_variances, key=lambda variance: fit(_CURVATURES[1], variance).log_evidence)
    fits = (fit(curvature, chosen) for curvature in _CURVATURES)
    return max(fits, key=lambda each: each.log_evidence)
