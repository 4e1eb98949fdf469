"""Weighted AUC and average precision, computed for many bootstrap resamples from one sort."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ensunc.measures.resample import Draws, bootstrap
from ensunc.measures.threads import threads

# While scores x items x resamples is below this, NumPy is fast enough and numba is not imported.
COMPILED_FROM = 2_000_000


@dataclass(frozen=True)
class Ranking:
    """Items sorted from the highest score to the lowest, with their groups and class weights.

    `tie_ends` holds the last position of each run of equal scores. In the methods, `counts`
    (resample, group) says how often each resample draws each group.
    """

    group: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    tie_ends: np.ndarray

    @classmethod
    def from_scores(
        cls, score: np.ndarray, positive: np.ndarray, negative: np.ndarray, group: np.ndarray
    ) -> "Ranking":
        order = np.argsort(-score, kind="stable")
        score = score[order]
        tie_ends = np.flatnonzero(np.append(score[1:] != score[:-1], True))
        return cls(
            group[order], positive[order].astype(float), negative[order].astype(float), tie_ends
        )

    def cumulative_weights(self, counts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the true and false positives (resample, threshold), both starting at 0."""
        item_counts = np.ones((1, 1)) if counts is None else counts[:, self.group]

        def accumulate(weight: np.ndarray) -> np.ndarray:
            sums = np.cumsum(item_counts * weight, axis=1)[:, self.tie_ends]
            return np.pad(sums, ((0, 0), (1, 0)))

        return accumulate(self.positive), accumulate(self.negative)

    def auc_and_precision(self, counts: np.ndarray | None = None) -> np.ndarray:
        """Return the AUC and the average precision, stacked as (2, resample)."""
        tp, fp = self.cumulative_weights(counts)
        with np.errstate(invalid="ignore", divide="ignore"):
            auc = (np.diff(fp) * (tp[:, 1:] + tp[:, :-1])).sum(1) / (2 * tp[:, -1] * fp[:, -1])
            precision = tp[:, 1:] / np.maximum(tp[:, 1:] + fp[:, 1:], 1e-300)
            return np.stack([auc, (np.diff(tp) * precision).sum(1) / tp[:, -1]])

    def auc(self) -> float:
        return float(self.auc_and_precision()[0, 0])


def bootstrap_auc(rankings: Sequence[Ranking], groups: int, resamples: int, seed: int) -> Draws:
    """Resample whole groups, and return the AUC and average precision as (2, score, resample)."""
    items = max(len(ranking.group) for ranking in rankings)

    def with_numpy(counts: np.ndarray) -> np.ndarray:
        return np.stack([ranking.auc_and_precision(counts) for ranking in rankings], 1)

    if len(rankings) * items * resamples < COMPILED_FROM:
        return bootstrap(with_numpy, groups, resamples, seed, block=100_000 // items)
    from ensunc.evaluate.compiled import auc_and_precision

    def with_numba(counts: np.ndarray) -> np.ndarray:
        by_group = np.ascontiguousarray(counts.T)
        jobs = [
            pool.submit(auc_and_precision, by_group, r.group, r.positive, r.negative, r.tie_ends)
            for r in rankings
        ]
        return np.stack([job.result() for job in jobs], 1)

    with ThreadPoolExecutor(threads()) as pool:
        return bootstrap(with_numba, groups, resamples, seed, block=64)
