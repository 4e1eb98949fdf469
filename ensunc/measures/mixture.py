"""Raters as a mixture of multinomials: weights (case, component), p (case, component, grade)."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement
from math import comb, factorial, lgamma, prod

import numpy as np

from ensunc.measures.spread import blocks, is_high, spread

MOST_HISTOGRAMS = 3_000
# Past this many raters, the terms of the exact sum cancel to less than eight good digits.
_MOST_FOR_PATTERNS = 10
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
    many = comb(raters + grades - 1, raters) > MOST_HISTOGRAMS
    if many and measure != "variance" and raters <= _MOST_FOR_PATTERNS:
        return _by_patterns(weight, p, raters, measure, threshold)
    if many:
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


def _patterns(raters: int, most: int) -> Iterator[tuple[int, ...]]:
    """The ways in which raters can fall into camps of at most `most`, the largest first."""
    if not raters:
        yield ()
    for first in range(min(raters, most), 0, -1):
        yield from ((first, *rest) for rest in _patterns(raters - first, first))


@cache
def _as_power_sums(camps: tuple[int, ...]) -> dict[tuple[int, ...], int]:
    """The sum over distinct grades of prod p^camp, as multiples of products of sum(p^k)."""
    if not camps:
        return {(): 1}
    *others, last = camps
    terms: Counter[tuple[int, ...]] = Counter()
    for powers, times in _as_power_sums(tuple(others)).items():
        terms[tuple(sorted((*powers, last)))] += times
    for place in range(len(others)):  # Less the cases in which the last camp has another's grade.
        merged = (*others[:place], others[place] + last, *others[place + 1 :])
        terms.subtract(_as_power_sums(tuple(sorted(merged))))
    return terms


def _by_patterns(
    weight: np.ndarray, p: np.ndarray, raters: int, measure: str, threshold: float
) -> np.ndarray:
    """Exact, for a measure that asks only how large the camps are, and not of which grades.

    With three raters under `disagree`, this is 1 - sum(p^3).
    """
    terms: Counter[tuple[int, ...]] = Counter()
    for camps in _patterns(raters, raters):
        if is_high(spread(np.array(camps) / raters, measure), threshold):
            ways = factorial(raters) // prod(map(factorial, (*camps, *Counter(camps).values())))
            terms.update({powers: ways * n for powers, n in _as_power_sums(camps).items()})
    chance = np.zeros(len(p))
    for block in blocks(len(p), p.shape[1] * p.shape[2], 1 << 16):
        q = p[block].astype(float)
        q /= q.sum(-1, keepdims=True)
        power, sums = q.copy(), {1: np.ones(q.shape[:2])}
        for k in range(2, raters + 1):
            power *= q
            sums[k] = power.sum(-1)
        for powers, times in terms.items():
            chance[block] += times * (weight[block] * prod(sums[k] for k in powers)).sum(-1)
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
