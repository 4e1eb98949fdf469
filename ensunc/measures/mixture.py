"""Raters as a mixture of multinomials: weights (case, component), p (case, component, grade)."""

from itertools import combinations_with_replacement
from math import comb, lgamma

import numpy as np

from ensunc.measures.spread import blocks, is_high, spread

MOST_HISTOGRAMS = 3_000
_DRAWS = 2_000
_TINY = 1e-300


def histograms(raters: int, grades: int) -> np.ndarray:
    picks = combinations_with_replacement(range(grades), raters)
    return np.array([np.bincount(pick, minlength=grades) for pick in picks])


def chance_high(
    weight: np.ndarray,
    p: np.ndarray,
    raters: int,
    measure: str,
    threshold: float,
    values: np.ndarray | None,
    seed: int = 0,
) -> np.ndarray:
    """The chance that the votes of `raters` raters have a high measure."""
    cases, components, grades = p.shape
    chance = np.empty(cases)
    if comb(raters + grades - 1, raters) > MOST_HISTOGRAMS:
        for case in range(cases):
            # The same stream for each case: its score must not depend on its neighbours.
            rng = np.random.default_rng(seed)
            draws = np.maximum(8, np.ceil(weight[case] * _DRAWS)).astype(int)
            q = p[case].astype(float)
            votes = rng.multinomial(raters, np.repeat(q / q.sum(-1)[:, None], draws, axis=0))
            high = is_high(spread(votes / raters, measure, values), threshold)
            chance[case] = high @ np.repeat(weight[case] / draws, draws)
        return chance.clip(0, 1)
    every = histograms(raters, grades)
    high = every[is_high(spread(every / raters, measure, values), threshold)]
    log_factorial = np.array([lgamma(count + 1) for count in range(raters + 1)])
    ways = log_factorial[raters] - log_factorial[high].sum(-1)
    for block in blocks(cases, components * max(len(high), grades)):
        log_p = np.log(np.maximum(p[block].astype(float), _TINY))
        chance[block] = (weight[block] * np.exp(log_p @ high.T + ways).sum(-1)).sum(-1)
    return chance.clip(0, 1)


def mean_spread(
    weight: np.ndarray, p: np.ndarray, measure: str, values: np.ndarray | None
) -> np.ndarray:
    """The weighted mean of the components' measure: what raters of one case differ by."""
    mean = np.empty(len(p))
    for block in blocks(len(p), p.shape[1] * p.shape[2]):
        mean[block] = (weight[block] * spread(p[block], measure, values)).sum(-1)
    return mean


def next_grade(weight: np.ndarray, p: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """The distribution of one more reading, with components weighed by the votes so far."""
    p = p.astype(float)
    evidence = np.log(np.maximum(weight, _TINY))
    evidence += np.einsum("nmg,ng->nm", np.log(np.maximum(p, _TINY)), votes)
    posterior = np.exp(evidence - evidence.max(-1, keepdims=True))
    mixed = np.einsum("nm,nmg->ng", posterior, p)
    return mixed / mixed.sum(-1, keepdims=True)
