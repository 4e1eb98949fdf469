"""`Ranking.auc_and_precision`, compiled with numba for large inputs."""

import numpy as np

from ensunc.measures.compiled import jit


@jit
def auc_and_precision(
    counts: np.ndarray,
    group: np.ndarray,
    positive: np.ndarray,
    negative: np.ndarray,
    tie_ends: np.ndarray,
) -> np.ndarray:
    """Walk down the ranking once for all the resamples in `counts` (group, resample)."""
    resamples = counts.shape[1]
    # The true and false positives above the current run of tied scores, and within it.
    tp, fp = np.zeros(resamples), np.zeros(resamples)
    tied_tp, tied_fp = np.zeros(resamples), np.zeros(resamples)
    area, precision = np.zeros(resamples), np.zeros(resamples)
    start = 0
    for end in tie_ends:
        for item in range(start, end + 1):
            item_counts = counts[group[item]]
            item_positive, item_negative = positive[item], negative[item]
            for r in range(resamples):
                tied_tp[r] += item_counts[r] * item_positive
                tied_fp[r] += item_counts[r] * item_negative
        for r in range(resamples):
            area[r] += tied_fp[r] * (tp[r] + tied_tp[r] / 2)
            tp[r] += tied_tp[r]
            fp[r] += tied_fp[r]
            precision[r] += tied_tp[r] * tp[r] / (tp[r] + fp[r] + 1e-300)
            tied_tp[r] = tied_fp[r] = 0
        start = end + 1
    return np.stack((area / (tp * fp), precision / tp))
