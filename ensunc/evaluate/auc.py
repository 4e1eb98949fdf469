"""Weighted AUC and average precision, for many resamples from one sort."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ensunc.measures.resample import Draws, bootstrap
from ensunc.measures.split import threads

# Below this many score-item-resamples, NumPy takes no time to speak of, and needs no compiler.
COMPILED_FROM = 2_000_000


@dataclass(frozen=True)
class Ranked:
    """Items from highest score to lowest; `ends` is the last position of each run of ties."""

    group: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(
        cls, score: np.ndarray, positive: np.ndarray, negative: np.ndarray, group: np.ndarray
    ) -> "Ranked":
        order = np.argsort(-score, kind="stable")
        ends = np.flatnonzero(np.append(score[order][1:] != score[order][:-1], True))
        return cls(group[order], positive[order].astype(float), negative[order].astype(float), ends)

    def curve(self, counts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Positive and negative weight at or above each distinct score, after a leading 0."""
        drawn = np.ones((1, 1)) if counts is None else counts[:, self.group]
        sums = [
            np.cumsum(drawn * side, axis=1)[:, self.ends] for side in (self.positive, self.negative)
        ]
        return np.pad(sums[0], ((0, 0), (1, 0))), np.pad(sums[1], ((0, 0), (1, 0)))

    def metrics(self, counts: np.ndarray) -> np.ndarray:
        hits, misses = self.curve(counts)
        with np.errstate(invalid="ignore", divide="ignore"):
            area = (np.diff(misses) * (hits[:, 1:] + hits[:, :-1])).sum(1) / (
                2 * hits[:, -1] * misses[:, -1]
            )
            precision = hits[:, 1:] / np.maximum(hits[:, 1:] + misses[:, 1:], 1e-300)
            return np.stack([area, (np.diff(hits) * precision).sum(1) / hits[:, -1]])


def resampled(scores: Sequence[Ranked], groups: int, resamples: int, seed: int) -> Draws:
    """Draws (AUC or average precision, score, resample)."""
    items = len(scores[0].group)

    def with_numpy(counts: np.ndarray) -> np.ndarray:
        return np.stack([ranked.metrics(counts) for ranked in scores], 1)

    if len(scores) * items * resamples < COMPILED_FROM:
        return bootstrap(with_numpy, groups, resamples, seed, block=100_000 // items)
    from ensunc.evaluate.compiled import metrics

    def compiled(counts: np.ndarray) -> np.ndarray:
        across = np.ascontiguousarray(counts.T)
        jobs = [
            pool.submit(metrics, across, s.group, s.positive, s.negative, s.ends) for s in scores
        ]
        return np.stack([job.result() for job in jobs], 1)

    with ThreadPoolExecutor(threads()) as pool:
        return bootstrap(compiled, groups, resamples, seed, block=64)
