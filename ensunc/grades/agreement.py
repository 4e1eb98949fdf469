"""Measure how well raters agree with each other. No trained model is involved."""

import numpy as np
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.errors import require_at_least, warn
from ensunc.grades.pairs import disputed
from ensunc.grades.raters import rater_statistics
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
from ensunc.measures.significance import is_clearly_higher
from ensunc.measures.spread import pair_share


@each_finding
def agreement(
    grades: Grades, *, resamples: int = RESAMPLES, seed: int = 0
) -> xr.Dataset | xr.DataTree:
    """Measure how well the raters agree, overall and for each named rater.

    Parameters
    ----------
    grades : xarray.Dataset, xarray.DataTree, pandas.DataFrame, path or array-like
        The result of `read_grades`, a table or its path, or integer votes (case, grade).
    resamples : int, default 1000
        The number of bootstrap resamples of whole groups, for 95% confidence intervals. With 0,
        all intervals and `outlier` are left out.
    seed : int, default 0
        The seed of the resampling.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        The variables below, or a tree of such datasets for several findings. The ends of a
        variable's confidence interval are `NAME_low` and `NAME_high`.

        - `kappa`, `alpha`: Fleiss' kappa and Krippendorff's alpha.
        - `kappa_linear`, `kappa_quadratic`, `alpha_ordinal`, `alpha_interval`: their weighted
          forms, for ordered grades only.
        - `readings` (rater): the number of readings of cases that have another reading.
        - `agrees` (rater): the mean share of the case's other readings that give the same grade.
        - `confusion` (rater, truth, grade): the confusion matrix, as in `consensus`.
        - `accuracy` (rater): the estimated share of correct readings, adjusted for the cases that
          the rater was given.
        - `lean` (rater): how much higher than the average rater they grade, in the units of the
          scale, with the same adjustment.
        - `outlier` (rater): how they differ significantly from the median rater, or "".

    Notes
    -----
    Each coefficient is `1 - observed / expected` distance between two readings, over the cases
    that have at least two. Kappa gives each case the same weight, and alpha each reading. If the
    coefficients are undefined they are NaN, and `attrs["undefined"]` gives the reason.

    Examples
    --------
    >>> round(float(agreement([[3, 0], [1, 1], [0, 2]]).alpha), 3)
    0.5
    """
    grades = as_grades(grades)
    require_at_least("resamples", resamples, 0)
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
    votes = grades.votes.values
    panel_size = votes.sum(1)
    share = pair_share(first_votes(grades, 2) if states_order(grades) else votes)
    return share[panel_size > 2], share[panel_size == 2]


def has_tie_breaks(grades: xr.Dataset) -> bool:
    return is_clearly_higher(*_disputes_by_panel_size(grades))


def warn_of_tie_breaks(grades: xr.Dataset) -> None:
    """Warn if cases with more than two readings are disputed at another rate than the rest."""
    with_more, with_two = _disputes_by_panel_size(grades)
    if is_clearly_higher(with_more, with_two):
        needs = "" if states_order(grades) else ", which needs the order of readings (`order`)"
        warn(
            f"Two readers differed in {with_two.mean():.0%} of comparisons on cases with two "
            f"readings, but in {with_more.mean():.0%} on cases with more. If cases were read again "
            "to break ties, that biases every result except those for the target first_two"
            f"{needs}."
        )
