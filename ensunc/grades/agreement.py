"""How well the raters agree, before any model."""

import numpy as np
import xarray as xr

from ensunc.errors import warn
from ensunc.findings import each_finding
from ensunc.grades.pairs import disputed
from ensunc.grades.votes import as_grades, first_votes, names_raters, states_order
from ensunc.hints import Grades
from ensunc.measures.spread import pair_share, spread


@each_finding
def agreement(grades: Grades) -> xr.Dataset:
    """Fleiss' kappa, Krippendorff's alpha and each rater's agreement with the rest.

    Both coefficients are nominal, over cases with two or more raters: 1 - observed / expected
    share of pairs that differ. Kappa weighs cases equally and alpha weighs readings equally.
    Where they are undefined they are NaN, and `attrs["undefined"]` gives the reason.

    Args:
        grades: From `read_grades`, a table or its path, or integer votes (case, grade).

    >>> round(float(agreement([[3, 0], [1, 1], [0, 2]]).alpha), 3)
    0.5
    """
    grades = as_grades(grades)
    votes, raters = grades.votes.values, grades.votes.values.sum(1)
    several = raters > 1
    by_grade = votes.sum(0, where=several[:, None])
    result = xr.Dataset({"kappa": np.nan, "alpha": np.nan})
    if not several.any():
        return result.assign_attrs(undefined="no case has two raters")
    if np.count_nonzero(by_grade) < 2:
        return result.assign_attrs(undefined="every grade is the same, so chance agreement is 1")
    shares = np.einsum("c,cg->g", several / np.maximum(raters, 1), votes) / several.sum()
    differ, raters, total = pair_share(votes)[several], raters[several], by_grade.sum()
    result["kappa"] = 1 - differ.mean() / spread(shares, "disagree")
    expected = spread(by_grade / total, "disagree") * total / (total - 1)
    result["alpha"] = 1 - (differ @ raters / total) / expected
    if names_raters(grades):
        by_rater = disputed(grades, np.arange(votes.shape[1])).groupby("rater")["share"]
        result = result.assign_coords(rater=by_rater.size().index.to_numpy(dtype=object))
        result["agrees"] = ("rater", 1 - by_rater.mean().to_numpy())
        result["readings"] = ("rater", by_rater.size().to_numpy())
    return result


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
