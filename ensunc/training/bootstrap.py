"""Random case weights, which make the members' spread reflect the sampling error of the data.

This is the Bayesian bootstrap (Rubin, 1981) over groups, applied to training and validation alike,
since the stopping epoch and the temperature are estimates too.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ensunc.models.seeds import member_seed

# The usual weights are exponential (gamma with shape 1), and mimic resampling. Weight decay and
# early stopping also bias a model, which resampling cannot show, so a smaller shape adds spread.
_GAMMA_SHAPE = 0.6
# Keeps these random numbers apart from those that shuffle each epoch.
_STREAM = 1 << 30


@lru_cache(64)  # The methods and folds of a study use the same weights.
def _group_weights(groups: int, seed: int, member: int) -> np.ndarray:
    from scipy.special import gammaincinv

    quantiles = np.random.default_rng(member_seed(seed, member // 2, _STREAM)).random(groups)
    return gammaincinv(_GAMMA_SHAPE, 1 - quantiles if member % 2 else quantiles) + 1e-12


def case_weights(
    groups: np.ndarray, parts: Sequence[np.ndarray], seed: int, member: int
) -> np.ndarray:
    """One member's weight for each case: its group's, scaled to a mean of 1 in each of the parts.

    Members 2k and 2k + 1 are antithetic: they take opposite quantiles. Their errors then largely
    cancel in the ensemble's mean, which keeps it nearly as good as one without weights.
    """
    group_weights = _group_weights(int(groups.max()) + 1, seed, member)
    weights = np.zeros(len(groups))
    for rows in parts:
        weights[rows] = group_weights[groups[rows]] / group_weights[groups[rows]].mean()
    return weights
