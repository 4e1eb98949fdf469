"""Sensitivity, specificity and predictive values, of a model and of each rater.

The reference is a case's adjudicated grade if it has one. Otherwise each of its readings serves as
the reference in turn, and a rater is never compared with their own.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, locate_grades
from ensunc.errors import InputError
from ensunc.evaluate.targets import find_adjudicated
from ensunc.grades.votes import names_raters, readings
from ensunc.hints import Grade
from ensunc.measures.resample import Draws, Estimate, bootstrap, wilson_interval
from ensunc.wording.names import DIAGNOSTIC_METRICS

# With fewer right or wrong calls than this, a bootstrap's interval is too narrow, or is a point.
_FEWEST_CALLS = 10


def positive_classes(classes: np.ndarray, values: np.ndarray | None, cutoff: Grade) -> np.ndarray:
    """Mark the cutoff and the grades above it or, among unordered grades, that grade alone."""
    (place,) = locate_grades([cutoff], classes, "the scale", "Give `cutoff` one of those.")
    is_positive = np.arange(len(classes)) == place if values is None else values >= values[place]
    if is_positive.all():
        raise InputError(
            f"{cutoff} is the lowest grade, so every case would be positive. Give `cutoff` the "
            "lowest grade that counts as positive."
        )
    return is_positive


@dataclass(frozen=True)
class Calls:
    """One caller's decision on each of some cases, and how far the reference is positive."""

    called: np.ndarray
    reference: np.ndarray
    group: np.ndarray

    def select(self, rows: np.ndarray) -> "Calls":
        return Calls(self.called[rows], self.reference[rows], self.group[rows])

    def _right_and_all(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each case's part in the numerator and the denominator of each metric."""
        true_positive = self.called * self.reference
        true_negative = (1 - self.called) * (1 - self.reference)
        right = np.stack([true_positive, true_negative, true_positive, true_negative])
        return right, np.stack([self.reference, 1 - self.reference, self.called, 1 - self.called])

    def draws(self, groups: int, resamples: int, seed: int) -> Draws:
        """`groups` is the number in the whole set of cases, which all callers resample alike."""
        right, out_of = (
            np.array([np.bincount(self.group, row, groups) for row in parts])
            for parts in self._right_and_all()
        )

        def shares(counts: np.ndarray) -> np.ndarray:
            with np.errstate(invalid="ignore"):
                return right @ counts.T / (out_of @ counts.T)

        values = bootstrap(shares, groups, resamples, seed, 2_000_000 // groups).values
        return Draws(values, len(np.unique(self.group)))

    def estimate(self, draws: Draws) -> Estimate:
        value, low, high = draws.estimate()
        right, out_of = (parts.sum(1) for parts in self._right_and_all())
        wilson_low, wilson_high = wilson_interval(value, out_of)
        is_rare = np.minimum(right, out_of - right) < _FEWEST_CALLS
        low = np.where(is_rare, np.minimum(low, wilson_low), low)
        return Estimate(value, low, np.where(is_rare, np.maximum(high, wilson_high), high))


@dataclass(frozen=True)
class Reference:
    """The grades of some cases, reduced to positive and negative."""

    grades: xr.Dataset
    # For each of the grades' scale, whether it counts as positive.
    is_positive: np.ndarray

    @property
    def _adjudicated(self) -> np.ndarray:
        """1 or 0 for a case that has an adjudicated grade, and NaN for the others."""
        places = find_adjudicated(self.grades)
        if places is None:
            return np.full(self.grades.sizes["case"], np.nan)
        return np.where(places >= 0, self.is_positive[places], np.nan)

    @property
    def description(self) -> str:
        is_adjudicated = ~np.isnan(self._adjudicated[self.grades["votes"].values.any(1)])
        if is_adjudicated.all():
            return "the adjudicated grade"
        if is_adjudicated.any():
            return "the adjudicated grade or, where there is none, each reading in turn"
        return "each reading in turn"

    def for_model(self) -> np.ndarray:
        votes, adjudicated = self.grades["votes"].values, self._adjudicated
        share = votes @ self.is_positive / np.maximum(votes.sum(1), 1)
        return np.where(np.isnan(adjudicated), share, adjudicated)

    def of_raters(self, group: np.ndarray) -> dict[str, Calls]:
        """Return each named rater's calls, on the cases where there is someone to compare with."""
        if not names_raters(self.grades):
            return {}
        table = readings(self.grades)
        table["positive"] = self.is_positive[table["grade"]] * table["count"]
        own = table.groupby(["rater", "case"], as_index=False)[["positive", "count"]].sum()
        votes, case = self.grades["votes"].values, own["case"].to_numpy()
        others = votes.sum(1)[case] - own["count"]
        share = ((votes @ self.is_positive)[case] - own["positive"]) / others.where(others > 0)
        own["reference"] = pd.Series(self._adjudicated[case]).fillna(share)
        own["called"] = own["positive"] / own["count"]
        own = own[own["reference"].notna() & (own["rater"] != "")]
        return {
            str(rater): Calls(
                rows["called"].to_numpy(), rows["reference"].to_numpy(), group[rows["case"]]
            )
            for rater, rows in own.groupby("rater")
        }


def rater_table(calls: dict[str, Calls], resamples: int, seed: int) -> xr.Dataset:
    """Each rater is resampled over their own groups."""
    estimates = []
    for each in calls.values():
        distinct, group = np.unique(each.group, return_inverse=True)
        own = Calls(each.called, each.reference, group)
        estimates.append(own.estimate(own.draws(len(distinct), resamples, seed)))
    value, low, high = np.moveaxis(np.array(estimates), 1, 0)
    dims = ("rater", "metric")
    return xr.Dataset(
        {
            "rater_value": (dims, value),
            "rater_low": (dims, low),
            "rater_high": (dims, high),
            "rater_cases": ("rater", [len(each.called) for each in calls.values()]),
        },
        {"rater": as_text(list(calls)), "metric": list(DIAGNOSTIC_METRICS)},
    )
