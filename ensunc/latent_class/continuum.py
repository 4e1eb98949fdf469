"""How accurate raters are if their grades are thresholds on a continuum, and not true classes."""

import numpy as np

from ensunc.latent_class.readings import Readings
from ensunc.latent_class.shares import reading_shares
from ensunc.measures.spread import pair_share

_SEVERITIES = 1000


def accuracy_on_a_continuum(shared: Readings, values: np.ndarray) -> float:
    """The mean accuracy of raters who agree this often, if each sees a severity with normal noise.

    The true grade is the one that a rater without noise would give. Such raters agree on borderline
    cases that they both get wrong, so they are less accurate than latent classes make them seem.
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr, ndtri

    shares = reading_shares(shared)[np.argsort(values)]
    cuts = ndtri(np.clip(shares.cumsum()[:-1], 1e-9, 1 - 1e-9))
    severity = ndtri((np.arange(_SEVERITIES) + 0.5) / _SEVERITIES)

    def grade_chances(loading: float) -> np.ndarray:
        below = ndtr((cuts - loading * severity[:, None]) / np.sqrt(1 - loading**2))
        return np.diff(below, prepend=0, append=1)

    def agreement(loading: float) -> float:
        return float((grade_chances(loading) ** 2).sum(1).mean())

    highest = 1 - 1e-9
    observed = 1 - np.nanmean(pair_share(shared.votes))
    observed = np.clip(observed, agreement(0), agreement(highest))
    loading = brentq(lambda loading: agreement(loading) - observed, 0, highest)
    return float(grade_chances(loading)[np.arange(_SEVERITIES), np.digitize(severity, cuts)].mean())
