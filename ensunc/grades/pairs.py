"""Estimate how often a second reading disputes the first, by first grade and by first rater."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import grade_key, locate_grades
from ensunc.grades.votes import readings
from ensunc.hints import Grade
from ensunc.measures.differences import share_differing
from ensunc.measures.spread import need_order

# Shrinkage: a rate is pulled toward the broader rate with the weight of this many readings.
_PRIOR_READINGS = 10
# A table with the columns rater, grade, second and readings, as lists that JSON can store.
PairTable = dict[str, list[str | float]]


class DisputeRates(NamedTuple):
    """For each first reading, the rate of disputes of its grade: overall, and for its rater."""

    by_grade: np.ndarray
    by_rater: np.ndarray


def sides(labels: np.ndarray, values: np.ndarray | None, cutoff: Grade | None) -> np.ndarray:
    """Code the grades so that two agree if their codes match: by grade, or by side of a cut-off."""
    if cutoff is None:
        return np.arange(len(labels))
    values = need_order(values, "A cut-off")
    (place,) = locate_grades([cutoff], labels, "the scale", "Give `cutoff` one of those.")
    above = values >= values[place]
    return above.astype(int)


def disputed(grades: xr.Dataset, side: np.ndarray) -> pd.DataFrame:
    """List the readings of cases that have several, with the `share` of the others that differ.

    Grades with the same code in `side` count as agreeing. `weight` sums to 1 within each case.
    """
    votes = grades.votes.values
    panel_size = votes.sum(1)
    distinct, codes = np.unique(side, return_inverse=True)
    if len(distinct) == len(codes):
        codes = np.arange(len(codes))
        votes_by_code = votes
    else:
        sums = [votes.sum(1, where=codes == code) for code in range(len(distinct))]
        votes_by_code = np.stack(sums, 1)
    first = readings(grades)
    first = first[panel_size[first["case"]] > 1].reset_index(drop=True)
    n = panel_size[first["case"]]
    share = (n - votes_by_code[first["case"], codes[first["grade"]]]) / (n - 1)
    return first.assign(share=share, weight=first["count"] / n)


def disputed_measurements(measurements: xr.Dataset) -> pd.DataFrame:
    """Do as `disputed` does, by the tolerance. A case's only reading has NaN as its `share`."""
    first, values = readings(measurements), measurements["reading_value"].values
    shares = share_differing(values, measurements.attrs["tolerance"])
    weight = 1 / first.groupby("case")["case"].transform("size")
    return first.assign(share=shares[first["case"], first["slot"]], weight=weight)


def pair_table(grades: xr.Dataset) -> PairTable:
    """Count how often each rater's reading of each grade was paired with each second grade."""
    first = disputed(grades, np.arange(grades.sizes["grade"]))
    votes = grades.votes.values
    seconds = pd.DataFrame(np.argwhere(votes), columns=["case", "second"])
    pairs = first.merge(seconds, on="case")
    others = votes[pairs["case"], pairs["second"]] - (pairs["grade"] == pairs["second"])
    pairs["readings"] = pairs["count"] * others / (votes.sum(1)[pairs["case"]] - 1)
    table = pairs.groupby(["rater", "grade", "second"], as_index=False)["readings"].sum()
    table = table[table["readings"] > 0].round({"readings": 4})
    labels = np.array([grade_key(label) for label in grades.grade.values], dtype=object)
    table = table.assign(grade=labels[table["grade"]], second=labels[table["second"]])
    return table.to_dict("list")


def dispute_rates(
    table: PairTable, labels: np.ndarray, side: np.ndarray, first: pd.DataFrame
) -> DisputeRates:
    """Look up the smoothed rates of dispute of the readings in `first`, in a `pair_table`."""
    pairs = _with_integer_raters(pd.DataFrame(table))
    first = _with_integer_raters(first)
    grade = locate_grades(pairs["grade"], labels, "the scale")
    second = locate_grades(pairs["second"], labels, "the scale")
    pairs = pairs.assign(grade=grade, differ=pairs["readings"] * (side[grade] != side[second]))
    rate = np.full(len(first), (pairs["differ"].sum() + 0.5) / (pairs["readings"].sum() + 1))
    rates = []
    for keys in (["grade"], ["grade", "rater"]):
        sums = pairs.groupby(keys)[["differ", "readings"]].sum()
        index = first.set_index(keys).index
        differ, count = sums.reindex(index).fillna(0).to_numpy(dtype=float).T
        rate = (differ + _PRIOR_READINGS * rate) / (count + _PRIOR_READINGS)
        rates.append(rate)
    return DisputeRates(*rates)


def _with_integer_raters(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn the rater 12.0 into 12. Stored ensembles can have either, as pandas wrote the table."""
    return frame.assign(
        rater=frame["rater"].astype(object).replace(r"^(\d+)\.0$", r"\1", regex=True)
    )


def with_rater(chance: np.ndarray, by_grade: np.ndarray, by_rater: np.ndarray) -> np.ndarray:
    """Adjust a probability of dispute by the odds ratio of this rater against all raters."""
    ratio = by_rater * (1 - by_grade) / (by_grade * (1 - by_rater))
    return chance * ratio / (chance * ratio + 1 - chance)
