"""Fit the Gaussian process whose posterior spreads the members (see `models/posterior.py`).

Around the members' mean prediction, the likelihood of the logits is close to Gaussian: this is
Laplace's approximation. The process's prior is chosen by the marginal likelihood of the training
cases. A case counts as one observation, however many raters it has, and the noise of cases and of
groups is estimated too. So what raters know and the input lacks is noise, and is not epistemic.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from ensunc.models.posterior import Basis, Distance, Posterior, distance_factor
from ensunc.models.seeds import member_seed

_MOST_COLUMNS = 384
_WAVES = 256
# Further training cases enter only through their number.
MOST_CASES = 20_000
# The priors that are tried: the variance of the linear part over that of the noise, the variance
# of the curved part over that of the linear part, and that of a group over that of the noise.
_AMPLITUDES = np.geomspace(1e-5, 1e3, 81)[:, None]
_CURVATURES = (0.01, 0.1, 1.0)
_GROUP_VARIANCES = (0.0, 0.3, 3.0)
# Keeps a case that was confidently mispredicted from having a residual without bound.
_LEAST_WEIGHT = 0.1
# Keeps these random numbers apart from those of the epochs and of the bootstrap.
_STREAM = 1 << 29
# The networks err more than an exact posterior would. This factor on the variance brings the
# epistemic entropy nearest to their true excess loss, in simulations.
_INFLATION = 1.5


@dataclass(frozen=True)
class Cases:
    """Inputs (case, feature), and the predicted and the observed shares (case, class)."""

    x: torch.Tensor
    predicted: np.ndarray
    observed: np.ndarray
    groups: np.ndarray


class _Fit(NamedTuple):
    log_evidence: float
    root: np.ndarray


def fit_posterior(
    train: Cases, total: int, overview_width: int | None, members: int, seed: int
) -> Posterior:
    """`train` are up to `MOST_CASES` of the `total` number of training cases."""
    basis = _random_basis(train.x)
    values = basis(train.x).numpy()
    regression = _Regression(values, train, total)
    group_variances = _GROUP_VARIANCES if regression.has_groups else (0.0,)
    fits = (regression.fit(*prior) for prior in product(_CURVATURES, group_variances))
    root = max(fits, key=lambda fit: fit.log_evidence).root

    # The factor for distance moves variance between the training cases, and adds none to them.
    distance = Distance.fit(train.x, overview_width or train.x.shape[1])
    factors = distance_factor(distance(train.x).clamp(max=2)).numpy()
    root *= np.sqrt(_INFLATION / np.average(factors, weights=((values @ root) ** 2).sum(1)))

    shape = (len(root), train.observed.shape[1])
    draws = [
        np.random.default_rng(member_seed(seed, member, _STREAM)).standard_normal(shape)
        for member in range(members)
    ]
    return Posterior(
        basis,
        distance,
        root=torch.from_numpy(root).float(),
        draws=torch.from_numpy(np.array(draws)).float(),
        shares=torch.from_numpy(train.predicted.mean(0)),
    )


def _random_basis(x: torch.Tensor) -> Basis:
    """It is the same for every seed, since it is part of the prior and not of the draws."""
    rng = np.random.default_rng(0)
    width = min(x.shape[1], _MOST_COLUMNS)
    typical_length = x.square().sum(1).mean().sqrt().item()
    return Basis(
        columns=torch.from_numpy(rng.permutation(x.shape[1]) % width),
        factors=torch.from_numpy(rng.choice([-1, 1], x.shape[1]) / typical_length).float(),
        frequencies=torch.from_numpy(rng.standard_normal((width, _WAVES))).float(),
        phases=torch.from_numpy(rng.uniform(0, 2 * np.pi, _WAVES)),
    )


class _Regression:
    """A weighted, Bayesian linear regression of each class's logit on the basis functions."""

    def __init__(self, values: np.ndarray, cases: Cases, total: int) -> None:
        p = cases.predicted.clip(1e-12)
        self.cases, self.free_classes = len(p), p.shape[1] - 1
        self.repeats = total / len(p)
        # These are the weights and the working responses of iteratively reweighted least squares.
        weights = (1 - (p**2).sum(1)).clip(1e-9) / self.free_classes
        weights += _LEAST_WEIGHT * weights.mean()
        logits = np.log(p) - np.log(p).mean(1, keepdims=True)
        responses = logits + (cases.observed - p) / weights[:, None]
        weights /= weights.mean()

        self.size = values.shape[1] - 1
        table = np.hstack([values[:, 1:], responses])
        means = weights @ table / len(table)
        self.centre = means[: self.size]
        table = (table - means) * np.sqrt(weights)[:, None]
        self.products = table.T @ table

        _, groups = np.unique(cases.groups, return_inverse=True)
        self.group_weights = np.bincount(groups, weights)
        self.has_groups = len(self.group_weights) < len(groups)
        weighted = torch.from_numpy(table * np.sqrt(weights)[:, None])
        sums = weighted.new_zeros(len(self.group_weights), table.shape[1])
        self.group_sums = sums.index_add(0, torch.from_numpy(groups), weighted).numpy()

    def fit(self, curvature: float, group_variance: float) -> _Fit:
        """Fit with one prior. The amplitudes are averaged over, each by its evidence."""
        size, products = self.size, self.products
        inflation = 1 + group_variance * self.group_weights
        if group_variance:
            products = products - group_variance * (self.group_sums.T / inflation) @ self.group_sums
        prior = np.append(np.ones(size - _WAVES), np.full(_WAVES, np.sqrt(curvature)))
        information, axes = np.linalg.eigh(products[:size, :size] * np.outer(prior, prior))
        information = information.clip(0)
        projections = (((axes.T * prior) @ products[:size, size:]) ** 2).sum(1)

        shrinkage = _AMPLITUDES / (1 + _AMPLITUDES * information)
        residual = np.trace(products[size:, size:]) - shrinkage @ projections
        freedom = max(self.cases - 1, 1)
        noise = (residual / freedom / self.free_classes).clip(1e-9)
        complexity = np.log1p(_AMPLITUDES * information).sum(1) + np.log(inflation).sum()
        misfit = freedom * np.log(noise)
        # Beforehand, every size of the logits is equally likely.
        log_evidence = (np.log(_AMPLITUDES[:, 0]) - self.free_classes * (misfit + complexity)) / 2
        belief = np.exp(log_evidence - log_evidence.max())
        belief /= belief.sum()

        variances = (belief * noise) @ (
            _AMPLITUDES / (1 + _AMPLITUDES * information * self.repeats)
        )
        constant = belief @ noise / (self.group_weights / inflation).sum() / self.repeats
        root = np.zeros((size + 1, size + 1))
        root[1:, 1:] = prior[:, None] * (axes * np.sqrt(variances)) @ axes.T
        root[0] = np.append(np.sqrt(constant), -self.centre @ root[1:, 1:])
        return _Fit(log_evidence.max(), root)
