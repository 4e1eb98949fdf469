"""Probabilities of a panel's votes under a mixture of multinomials.

Throughout, `weight` is (case, component) and `p` is (case, component, grade).
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement
from math import comb, factorial, lgamma, prod

import numpy as np

from ensunc.measures.spread import blocks, is_high, spread

_MAX_HISTOGRAMS = 3_000
# Past this many raters, the terms of the exact sum cancel to less than eight good digits.
_MAX_PARTITIONED_PANEL = 10
_DRAWS = 2_000
_TINY = 1e-300


def high_histograms(
    panel_size: int, grades: int, measure: str, threshold: float, values: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """List the votes (histogram, grade) with a high measure, and each one's log of orderings."""
    picks = combinations_with_replacement(range(grades), panel_size)
    possible = np.array([np.bincount(pick, minlength=grades) for pick in picks])
    high = possible[is_high(spread(possible / panel_size, measure, values), threshold)]
    log_factorial = np.array([lgamma(count + 1) for count in range(panel_size + 1)])
    return high, log_factorial[panel_size] - log_factorial[high].sum(-1)


def chance_high(
    weight: np.ndarray,
    p: np.ndarray,
    panel_size: int,
    measure: str,
    threshold: float,
    values: np.ndarray | None,
    seed: int = 0,
) -> np.ndarray:
    """The chance that a panel's votes have a high measure: exact if feasible, or else sampled."""
    if comb(panel_size + p.shape[2] - 1, panel_size) <= _MAX_HISTOGRAMS:
        chance = _sum_over_histograms(weight, p, panel_size, measure, threshold, values)
    elif measure != "variance" and panel_size <= _MAX_PARTITIONED_PANEL:
        chance = _sum_over_partitions(weight, p, panel_size, measure, threshold)
    else:
        chance = np.empty(len(p))
        for case in range(len(p)):
            # The same stream for each case: its score must not depend on its neighbours.
            rng = np.random.default_rng(seed)
            draws = np.maximum(8, np.ceil(weight[case] * _DRAWS)).astype(int)
            q = p[case].astype(float)
            votes = rng.multinomial(panel_size, np.repeat(q / q.sum(-1)[:, None], draws, axis=0))
            high = is_high(spread(votes / panel_size, measure, values), threshold)
            chance[case] = high @ np.repeat(weight[case] / draws, draws)
    return chance.clip(0, 1)


def _sum_over_histograms(
    weight: np.ndarray,
    p: np.ndarray,
    panel_size: int,
    measure: str,
    threshold: float,
    values: np.ndarray | None,
) -> np.ndarray:
    cases, components, grades = p.shape
    chance = np.empty(cases)
    high, log_ways = high_histograms(panel_size, grades, measure, threshold, values)
    for block in blocks(cases, components * max(len(high), grades)):
        log_p = np.log(np.maximum(p[block].astype(float), _TINY))
        chance[block] = (weight[block] * np.exp(log_p @ high.T + log_ways).sum(-1)).sum(-1)
    return chance


def _partitions(panel_size: int, largest: int) -> Iterator[tuple[int, ...]]:
    """The integer partitions of `panel_size` into descending parts of at most `largest`."""
    if not panel_size:
        yield ()
    for first in range(min(panel_size, largest), 0, -1):
        yield from ((first, *rest) for rest in _partitions(panel_size - first, first))


@cache
def _as_power_sums(sizes: tuple[int, ...]) -> dict[tuple[int, ...], int]:
    """The sum over distinct grades of prod p^size, as multiples of products of sum(p^k)."""
    if not sizes:
        return {(): 1}
    *others, last = sizes
    terms: Counter[tuple[int, ...]] = Counter()
    for powers, coefficient in _as_power_sums(tuple(others)).items():
        terms[tuple(sorted((*powers, last)))] += coefficient
    for index in range(len(others)):  # Subtract the terms in which two of the grades coincide.
        merged = (*others[:index], others[index] + last, *others[index + 1 :])
        terms.subtract(_as_power_sums(tuple(sorted(merged))))
    return terms


def _sum_over_partitions(
    weight: np.ndarray, p: np.ndarray, panel_size: int, measure: str, threshold: float
) -> np.ndarray:
    """For a measure that depends only on the counts of votes, and not on which grades got them.

    With three raters under `disagree`, this is 1 - sum(p^3).
    """
    terms: Counter[tuple[int, ...]] = Counter()
    for sizes in _partitions(panel_size, panel_size):
        if is_high(spread(np.array(sizes) / panel_size, measure), threshold):
            ways = factorial(panel_size) // prod(map(factorial, (*sizes, *Counter(sizes).values())))
            terms.update({powers: ways * n for powers, n in _as_power_sums(sizes).items()})
    chance = np.zeros(len(p))
    for block in blocks(len(p), p.shape[1] * p.shape[2], 1 << 16):
        q = p[block].astype(float)
        q /= q.sum(-1, keepdims=True)
        power = q.copy()
        sums = {1: np.ones(q.shape[:2])}
        for k in range(2, panel_size + 1):
            power *= q
            sums[k] = power.sum(-1)
        for powers, coefficient in terms.items():
            chance[block] += coefficient * (weight[block] * prod(sums[k] for k in powers)).sum(-1)
    return chance


def mean_spread(
    weight: np.ndarray, p: np.ndarray, measure: str, values: np.ndarray | None
) -> np.ndarray:
    """The weighted mean of the components' measure: the spread among one case's raters."""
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
