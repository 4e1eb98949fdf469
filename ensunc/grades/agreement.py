"""How well the raters agree, before any model."""

import numpy as np
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.errors import require_at_least, warn
from ensunc.grades.pairs import disputed
from ensunc.grades.raters import rater_table
from ensunc.grades.votes import (
    as_grades,
    first_votes,
    group_codes,
    names_raters,
    states_order,
    values_of,
)
from ensunc.hints import Grades
from ensunc.measures.coefficients import NOMINAL, ORDERED, coefficients
from ensunc.measures.resample import RESAMPLES, bootstrap
from ensunc.measures.spread import pair_share


@each_finding
def agreement(grades: Grades, *, resamples: int = RESAMPLES, seed: int = 0) -> xr.Dataset:
    """How well the raters agree, and each one's habits.

    A coefficient is 1 - observed / expected distance between two readings, over cases with two or
    more. Fleiss' kappa weighs cases equally, and Krippendorff's alpha readings. Where they are
    undefined they are NaN, and `attrs["undefined"]` gives the reason.

    Args:
        grades: From `read_grades`, a table or its path, or integer votes (case, grade).
        resamples: Of whole groups, for 95% intervals. 0 leaves all intervals and outliers out.
        seed: Of the resamples.

    Returns:
        `kappa` and `alpha`; for ordered grades also `kappa_linear`, `kappa_quadratic`,
        `alpha_ordinal` and `alpha_interval`. For each named rater: their shared `readings`, the
        share of others that `agrees`, their `confusion` (truth, grade) as in `consensus`, and two
        figures that allow for the cases they were given: `accuracy`, and `lean`, how much higher
        than the average rater they grade. `outlier` says how they differ from the median rater
        beyond noise, if they do. An interval's ends are `NAME_low` and `NAME_high`.

    >>> round(float(agreement([[3, 0], [1, 1], [0, 2]]).alpha), 3)
    0.5
    """
    grades = as_grades(grades)
    require_at_least("resamples", resamples, 0)
    overall = overall_agreement(grades, resamples, seed)
    if "undefined" in overall.attrs or not names_raters(grades):
        return overall
    by_rater = disputed(grades, np.arange(grades.sizes["grade"])).groupby("rater")["share"]
    each = xr.Dataset(
        {
            "agrees": ("rater", 1 - by_rater.mean().to_numpy()),
            "readings": ("rater", by_rater.size().to_numpy()),
        },
        {"rater": by_rater.size().index.to_numpy(dtype=object)},
    )
    parts = [overall, each, rater_table(grades, resamples > 0, seed)]
    return xr.merge(parts, join="outer", fill_value={"outlier": ""}, combine_attrs="no_conflicts")


def overall_agreement(grades: xr.Dataset, resamples: int = 0, seed: int = 0) -> xr.Dataset:
    several, values = grades.votes.values.sum(1) > 1, values_of(grades)
    votes = grades.votes.values if several.all() else grades.votes.values[several]
    names = NOMINAL + (ORDERED if values is not None else ())
    ends = ("", "_low", "_high") if resamples else ("",)
    if np.count_nonzero(votes.sum(0)) < 2:
        reason = (
            "every grade is the same, so chance agreement is 1"
            if len(votes)
            else "no case has two raters"
        )
        return xr.Dataset(
            {name + end: np.nan for name in names for end in ends}, attrs={"undefined": reason}
        )
    groups, of_weights = (
        np.unique(group_codes(grades)[several], return_inverse=True)[1],
        coefficients(votes, values),
    )
    draws = bootstrap(
        lambda counts: of_weights(counts[:, groups]),
        groups.max() + 1,
        resamples,
        seed,
        500_000 // len(votes),
    )
    estimate = draws.estimate()
    return xr.Dataset(
        {
            name + end: each[row]
            for row, name in enumerate(names)
            for end, each in zip(ends, estimate, strict=False)
        }
    )


def warn_of_tie_breaks(grades: xr.Dataset) -> None:
    """Warn if cases with more than two readings are disputed at another rate than the rest."""
    votes = grades.votes.values
    raters = votes.sum(1)
    share = pair_share(first_votes(grades, 2) if states_order(grades) else votes)
    two, more = share[raters == 2], share[raters > 2]
    if min(len(two), len(more)) < 5:
        return
    noise = np.sqrt(share[raters > 1].var() * (1 / len(two) + 1 / len(more)))
    if more.mean() - two.mean() > max(0.1, 3 * noise):
        warn(
            f"The number of raters depends on their grades: pairs differ in {two.mean():.0%} of "
            f"cases with two readings and {more.mean():.0%} of those with more. Tie-breaks bias "
            "every target; evaluate on first_two"
            + ("." if states_order(grades) else ", which needs the order of readings (--order).")
        )
