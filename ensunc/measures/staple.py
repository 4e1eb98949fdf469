"""STAPLE (Warfield, Zou and Wells, 2004): a true mask and its raters' errors, by EM."""

from typing import NamedTuple

import numpy as np

_MOST_STEPS = 1000
_TOLERANCE = 1e-8


class Staple(NamedTuple):
    """Pixels on which the raters gave the same classes share a pattern, and are computed once."""

    # Each pixel's pattern, and each pattern's probability of each true class.
    pattern: np.ndarray
    posterior: np.ndarray
    # The expected number of pixels (rater, truth, class).
    counts: np.ndarray


def staple(masks: np.ndarray, classes: int, omitted: int = 0) -> Staple:
    """`masks` (rater, ...) holds class numbers. The prior is each class's share of all of them.

    `omitted` is the number of further pixels that nobody marked.
    """
    flat = masks.reshape(len(masks), -1)
    marked = flat.any(0)
    patterns, inverse, sizes = np.unique(
        flat[:, marked].T, axis=0, return_inverse=True, return_counts=True
    )
    # Pattern 0 is that of the pixels that nobody marked, which are most of them.
    patterns = np.vstack([np.zeros(len(masks), patterns.dtype), patterns])
    sizes = np.append(np.count_nonzero(~marked) + omitted, sizes)
    pattern = np.zeros(flat.shape[1], np.min_scalar_type(len(patterns)))
    pattern[marked] = inverse.ravel() + 1

    given = np.eye(classes)[patterns]  # (pattern, rater, class)
    posterior = given.mean(1)
    prior = sizes @ posterior / sizes.sum()
    for _ in range(_MOST_STEPS):
        counts = np.einsum("pt,prc->rtc", sizes[:, None] * posterior, given)
        confusion = counts / np.maximum(counts.sum(2, keepdims=True), np.finfo(float).tiny)
        log_confusion = np.log(np.maximum(confusion, np.finfo(float).tiny))
        log_joint = np.einsum("prc,rtc->pt", given, log_confusion)
        joint = prior * np.exp(log_joint - log_joint[:, prior > 0].max(1, keepdims=True))
        before, posterior = posterior, joint / joint.sum(1, keepdims=True)
        if np.abs(posterior - before).max() < _TOLERANCE:
            break
    return Staple(pattern.reshape(masks.shape[1:]), posterior, counts)
