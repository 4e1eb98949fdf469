"""`Ranked.metrics` for large inputs: one walk down the ranking serves a block of resamples."""

from typing import Any

import numpy as np

from ensunc.measures.compiled import jit


@jit
def metrics(counts: Any, group: Any, positive: Any, negative: Any, ends: Any) -> Any:
    n = counts.shape[1]
    hits, misses, new_hits, new_misses = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    area, precision = np.zeros(n), np.zeros(n)
    start = 0
    for end in ends:
        for item in range(start, end + 1):
            drawn, up, down = counts[group[item]], positive[item], negative[item]
            for r in range(n):
                new_hits[r] += drawn[r] * up
                new_misses[r] += drawn[r] * down
        for r in range(n):
            area[r] += new_misses[r] * (hits[r] + new_hits[r] / 2)
            hits[r] += new_hits[r]
            misses[r] += new_misses[r]
            precision[r] += new_hits[r] * hits[r] / (hits[r] + misses[r] + 1e-300)
            new_hits[r] = new_misses[r] = 0
        start = end + 1
    return np.stack((area / (hits * misses), precision / hits))
