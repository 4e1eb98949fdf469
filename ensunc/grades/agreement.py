"""Measure how well raters agree with each other. No trained model is involved."""

import numpy as np
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.errors import warn
from ensunc.grades.answers import count_readings, first_two_disagreement, pair_disagreement
from ensunc.grades.pairs import disputed
from ensunc.grades.raters import rater_statistics
from ensunc.grades.votes import (
    as_grades,
    group_codes,
    holds_measurements,
    names_raters,
    states_order,
    values_of,
)
from ensunc.hints import Grades
from ensunc.measures.coefficients import NOMINAL, ORDERED, coefficients
from ensunc.measures.differences import default_tolerance
from ensunc.measures.resample import RESAMPLES, bootstrap
from ensunc.measures.significance import is_clearly_higher


@each_finding
def grade_agreement(
    grades: Grades, resamples: int = RESAMPLES, seed: int = 0
) -> xr.Dataset | xr.DataTree:
    grades = as_grades(grades)
    overall = overall_agreement(grades, resamples, seed)
    if "undefined" in overall.attrs or not names_raters(grades):
        return overall
    by_rater = disputed(grades, np.arange(grades.sizes["grade"])).groupby("rater")["share"]
    observed = xr.Dataset(
        {
            "agrees": ("rater", 1 - by_rater.mean().to_numpy()),
            "readings": ("rater", by_rater.size().to_numpy()),
        },
        {"rater": by_rater.size().index.to_numpy(dtype=object)},
    )
    parts = [overall, observed, rater_statistics(grades, resamples > 0, seed)]
    return xr.merge(parts, join="outer", fill_value={"outlier": ""}, combine_attrs="no_conflicts")


def overall_agreement(grades: xr.Dataset, resamples: int = 0, seed: int = 0) -> xr.Dataset:
    """Compute kappa and alpha, with confidence intervals if there are `resamples`."""
    votes = grades.votes.values
    compared = votes.sum(1) > 1
    if not compared.all():  # Indexing would copy a table that can be very large.
        votes = votes[compared]
    values = values_of(grades)
    names = NOMINAL if values is None else NOMINAL + ORDERED
    suffixes = ("", "_low", "_high") if resamples else ("",)
    if np.count_nonzero(votes.sum(0)) < 2:
        reason = (
            "every grade is the same, so chance agreement is 1"
            if len(votes)
            else "no case has two raters"
        )
        undefined = {name + suffix: np.nan for name in names for suffix in suffixes}
        return xr.Dataset(undefined, attrs={"undefined": reason})
    _, groups = np.unique(group_codes(grades)[compared], return_inverse=True)
    statistic = coefficients(votes, values)
    estimate = bootstrap(
        lambda counts: statistic(counts[:, groups]),
        groups.max() + 1,
        resamples,
        seed,
        500_000 // len(votes),
    ).estimate()
    return xr.Dataset(
        {
            name + suffix: numbers[row]
            for row, name in enumerate(names)
            for suffix, numbers in zip(suffixes, estimate, strict=False)
        }
    )


def _disputes_by_panel_size(grades: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares of differing pairs in cases with over two readings, and with two."""
    panel_size = count_readings(grades)
    if holds_measurements(grades) and "tolerance" not in grades.attrs:
        tolerance = default_tolerance(grades["reading_value"].values)
        grades = grades.assign_attrs(tolerance=tolerance or 0)
    share = first_two_disagreement(grades) if states_order(grades) else pair_disagreement(grades)
    return share[panel_size > 2], share[panel_size == 2]


def has_tie_breaks(grades: xr.Dataset) -> bool:
    return is_clearly_higher(*_disputes_by_panel_size(grades))


def warn_of_tie_breaks(grades: xr.Dataset, biased: str | None = None) -> None:
    """Warn if cases with more than two readings are disputed at another rate than the rest."""
    with_more, with_two = _disputes_by_panel_size(grades)
    if is_clearly_higher(with_more, with_two):
        needs = "" if states_order(grades) else ", which needs the order of readings (`order`)"
        biased = biased or f"every result except those for the target first_two{needs}"
        warn(
            f"Two readers differed in {with_two.mean():.0%} of comparisons on cases with two "
            f"readings, but in {with_more.mean():.0%} on cases with more. If cases were read again "
            f"to break ties, that biases {biased}."
        )
