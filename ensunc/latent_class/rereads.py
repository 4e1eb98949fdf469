"""A rater's repeated readings of one case: how consistent they are, and how much they count."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ensunc.latent_class.readings import Readings

# With fewer cases that have both a reread and another rater, rereads add no evidence.
_FEWEST_TO_COMPARE = 10


class Pairs(NamedTuple):
    """How many pairs of readings there are in each set of readings, and how many of them agree."""

    total: np.ndarray
    agreeing: np.ndarray


def count_pairs(readings: Readings, sets: np.ndarray, size: int) -> Pairs:
    """Count the pairs within each of `size` sets. `sets` holds the set of each entry."""
    cell, cells = pd.factorize(sets * readings.grades + readings.grade)
    in_cell = np.bincount(cell, readings.count)
    in_set = np.bincount(sets, readings.count, size)
    agreeing = np.bincount(cells // readings.grades, in_cell * (in_cell - 1) / 2, size)
    return Pairs(in_set * (in_set - 1) / 2, agreeing)


def same_rater_pairs(readings: Readings, by: np.ndarray, size: int) -> Pairs:
    """Count the pairs of readings that one rater gave to one case, summed by case or by rater."""
    named = readings.rater < len(readings.names)
    own = readings.case_and_rater[named]
    pairs = count_pairs(readings.only(named), own, len(readings.case))
    owner = np.zeros(len(readings.case), dtype=int)
    owner[own] = by[named]
    return Pairs(np.bincount(owner, pairs.total, size), np.bincount(owner, pairs.agreeing, size))


def consistency(readings: Readings) -> np.ndarray:
    """For each rater, the share of their rereads that give the same grade, or NaN without any."""
    pairs = same_rater_pairs(readings, readings.rater, readings.raters)
    return pairs.agreeing / np.where(pairs.total > 0, pairs.total, np.nan)


def weigh_rereads(readings: Readings) -> Readings:
    """Let a rater's k readings of a case count as k / (1 + (k - 1) r), for their correlation r."""
    if not readings.has_rereads:
        return readings
    own = readings.case_and_rater
    repeats = np.where(readings.rater < len(readings.names), np.bincount(own)[own] - 1, 0)
    weight = readings.count / (1 + repeats * _correlation(readings))
    _, first, entry = np.unique(own * readings.grades + readings.grade, True, True)
    return replace(readings.only(first), count=np.bincount(entry, weight))


def _correlation(readings: Readings) -> float:
    """0 if raters differ from themselves as often as from each other, and 1 if they never do."""
    own = same_rater_pairs(readings, readings.case, readings.cases)
    every = count_pairs(readings, readings.case, readings.cases)
    has_both = (own.total > 0) & (every.total > own.total)
    if has_both.sum() < _FEWEST_TO_COMPARE:
        return 1.0
    between = Pairs(every.total - own.total, every.agreeing - own.agreeing)
    own_rate, between_rate = (
        1 - pairs.agreeing[has_both].sum() / pairs.total[has_both].sum() for pairs in (own, between)
    )
    return float(np.clip(1 - own_rate / max(between_rate, 1e-9), 0, 1))
