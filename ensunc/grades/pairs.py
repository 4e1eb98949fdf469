"""Ordered pairs of a case's readings: how often a first grade, or its rater, is disputed."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import grade_key, locate_grades
from ensunc.grades.votes import readings
from ensunc.hints import Grade
from ensunc.measures.spread import need_order

# A rate starts as if this many readings had shown the rate of the level above it.
_PRIOR_READINGS = 10
# The columns rater, grade, second and readings, in a form that JSON holds.
PairTable = dict[str, list[str | float]]


class DisputeRates(NamedTuple):
    """For each first reading, how often its grade is disputed: from anyone, and from its rater."""

    by_grade: np.ndarray
    by_rater: np.ndarray


def sides(labels: np.ndarray, values: np.ndarray | None, cutoff: Grade | None) -> np.ndarray:
    """For each grade, a number that it shares with the grades that count as agreeing with it."""
    if cutoff is None:
        return np.arange(len(labels))
    values = need_order(values, "A cut-off")
    above = values >= values[locate_grades([cutoff], labels, "the scale")[0]]
    return above.astype(int)


def disputed(grades: xr.Dataset, side: np.ndarray) -> pd.DataFrame:
    """Readings of cases with two or more, with the `share` of the others that differ.

    `weight` sums to 1 over each case.
    """
    votes = grades.votes.values
    raters, (sides_used, side) = votes.sum(1), np.unique(side, return_inverse=True)
    if len(sides_used) == len(side):
        alike, side = votes, np.arange(len(side))
    else:
        alike = np.stack([votes.sum(1, where=side == each) for each in range(len(sides_used))], 1)
    first = readings(grades)
    first = first[raters[first["case"]] > 1].reset_index(drop=True)
    n = raters[first["case"]]
    share = (n - alike[first["case"], side[first["grade"]]]) / (n - 1)
    return first.assign(share=share, weight=first["count"] / n)


def pair_table(grades: xr.Dataset) -> PairTable:
    """How many of each rater's readings of each grade were followed by each grade."""
    first = disputed(grades, np.arange(grades.sizes["grade"]))
    votes = grades.votes.values
    seconds = pd.DataFrame(np.argwhere(votes), columns=["case", "second"])
    pairs = first.merge(seconds, on="case")
    others = votes[pairs["case"], pairs["second"]] - (pairs["grade"] == pairs["second"])
    pairs["readings"] = pairs["count"] * others / (votes.sum(1)[pairs["case"]] - 1)
    table = pairs.groupby(["rater", "grade", "second"], as_index=False)["readings"].sum()
    table = table[table["readings"] > 0].round({"readings": 4})
    labels = np.array([grade_key(label) for label in grades.grade.values], dtype=object)
    return table.assign(grade=labels[table["grade"]], second=labels[table["second"]]).to_dict(
        "list"
    )


def dispute_rates(
    table: PairTable, labels: np.ndarray, side: np.ndarray, first: pd.DataFrame
) -> DisputeRates:
    # An earlier version recorded the rater 12 as 12.0 where pandas had written that.
    seen, first = (
        each.assign(rater=each["rater"].astype(object).replace(r"^(\d+)\.0$", r"\1", regex=True))
        for each in (pd.DataFrame(table), first)
    )
    grade, second = (locate_grades(seen[key], labels, "the scale") for key in ("grade", "second"))
    seen = seen.assign(grade=grade, differ=seen["readings"] * (side[grade] != side[second]))
    rate = np.full(len(first), (seen["differ"].sum() + 0.5) / (seen["readings"].sum() + 1))
    rates = []
    for keys in (["grade"], ["grade", "rater"]):
        sums = seen.groupby(keys)[["differ", "readings"]].sum()
        index = first.set_index(keys).index
        differ, count = sums.reindex(index).fillna(0).to_numpy(dtype=float).T
        rate = (differ + _PRIOR_READINGS * rate) / (count + _PRIOR_READINGS)
        rates.append(rate)
    return DisputeRates(*rates)


def with_rater(chance: np.ndarray, by_grade: np.ndarray, by_rater: np.ndarray) -> np.ndarray:
    """Scale the odds of a dispute by how this rater's grade compares with anyone's."""
    ratio = by_rater * (1 - by_grade) / (by_grade * (1 - by_rater))
    return chance * ratio / (chance * ratio + 1 - chance)
