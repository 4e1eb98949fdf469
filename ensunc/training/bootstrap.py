"""The weights that make members differ as much as the data leaves open.

This is the Bayesian bootstrap (Rubin, 1981) over groups, applied to training and validation alike,
since stopping and temperatures are estimates too.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ensunc.models.seeds import member_seed

# Exponential weights, of shape 1, vary a model as resampling would. Decay and early stopping also
# hold it back from the truth, which resampling cannot show, so these gamma weights vary more.
_SHAPE = 0.6
# Tells this stream from those of the epochs.
_STREAM = 1 << 30
# A few weighted validation groups can stop a small head before it has learnt, or flatten it by its
# temperature. Members then err alike, so they take this many steps before an epoch can be kept,
# and a temperature counts as if this many further groups had found 1.
FIRST_STEPS = 100
PRIOR_GROUPS = 30


@lru_cache(64)  # Every method and fold of a study has the same.
def _group_weights(groups: int, seed: int, member: int) -> np.ndarray:
    from scipy.special import gammaincinv

    quantiles = np.random.default_rng(member_seed(seed, member // 2, _STREAM)).random(groups)
    return gammaincinv(_SHAPE, 1 - quantiles if member % 2 else quantiles) + 1e-12


def case_weights(
    groups: np.ndarray, parts: Sequence[np.ndarray], seed: int, member: int
) -> np.ndarray:
    """One member's weight for each case: its group's, scaled to a mean of 1 in each of the parts.

    Members 2k and 2k + 1 take opposite quantiles. Their errors then largely cancel in the
    ensemble's mean, which keeps it nearly as good as one without weights.
    """
    of_groups, weights = _group_weights(int(groups.max()) + 1, seed, member), np.zeros(len(groups))
    for rows in parts:
        weights[rows] = of_groups[groups[rows]] / of_groups[groups[rows]].mean()
    return weights
