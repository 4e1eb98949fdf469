"""`compare`: which score best finds the cases that raters disagree on."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.errors import require_at_least
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.auc import bootstrap_auc
from ensunc.evaluate.scored import ScoredCases, score_cases
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.hints import Grade, Grades, Scores, TargetName
from ensunc.measures.resample import RESAMPLES
from ensunc.wording.comparison import describe_comparison


@each_finding
def compare(
    scores: Scores,
    grades: Grades | None = None,
    *,
    target: TargetName | None = None,
    threshold: float | None = None,
    cutoff: Grade | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> xr.Dataset | xr.DataTree:
    """Compare scores by how well they find the cases that raters disagree on.

    Cases that any ensemble saw in training are left out, and so are new cases of groups that it
    saw.

    Parameters
    ----------
    scores : dict, Dataset, DataArray or DataTree
        A dict from names to datasets of predictions, or to arrays with one number for each case.
        A dataset named `a` also gives the scores `a_total`, `a_aleatoric` and `a_epistemic`.
    grades : Dataset, DataTree, DataFrame, path or array, optional
        The raters' grades. By default, the votes in the first dataset that has some.
    target : str, optional
        What counts as disagreement; docs/methods.md defines each choice. Use "disagree",
        "variance" or "entropy" for that measure of the votes being above `threshold`; "pairs",
        "first_two" or "second" for two readings that differ; and "majority", "median",
        "majority_lowest", "median_lowest" or "referable" for votes that differ from the
        adjudicated grade, where tied votes go to the lower grade. The default is "pairs" if cases
        have different numbers of raters, and otherwise "disagree".
    threshold : float, optional
        The value above which a measure is high. The default is 0.3 for "disagree", 2/9 for
        "variance" and 0.7 for "entropy".
    cutoff : str or number, optional
        The first referable grade. With a target of two readings, only differences across the
        cut-off count.
    resamples : int, default 1000
        The number of bootstrap resamples. With 0 there are no intervals.
    seed : int, default 0
        The seed of the bootstrap.

    Returns
    -------
    Dataset or DataTree
        `auc` with the ends `low` and `high` of its 95% interval, and `average_precision` with its
        interval, by `score`. The paired `difference` between two AUCs with `difference_low` and
        `difference_high`, and Spearman's `correlation`, by (`score`, `versus`). The baselines
        `raters`, `first_grade` and `first_grade_rater` are added where they apply.
        `attrs["summary"]` gives the result in words, and `attrs["finding"]` is an alias of it. The
        attributes `seen_cases`, `seen_group_cases` and `not_test_cases` count the cases that were
        left out. Several findings give a tree with one such dataset for each.

    Notes
    -----
    The AUC is the probability that a disputed case has a higher score than an undisputed one, with
    ties counted as one half. The bootstrap resamples whole groups, such as patients.

    Examples
    --------
    >>> votes = [[2, 0], [2, 0], [1, 1], [1, 1]]
    >>> compare({"mine": [1, 1, 1, 2]}, votes).auc.item()
    0.75
    """
    require_at_least("resamples", resamples, 0)
    scored = score_cases(align_held_out(scores, grades), target, threshold, cutoff)
    if scored.target.name != "first_two":
        warn_of_tie_breaks(scored.grades)
    table = auc_table(scored, resamples, seed)
    summary = describe_comparison(table)
    return table.assign_attrs(summary=summary, finding=summary)


def auc_table(scored: ScoredCases, resamples: int = RESAMPLES, seed: int = 0) -> xr.Dataset:
    """Compute the numbers that `compare` returns."""
    target = scored.target
    names = list(scored.scores)
    draws = bootstrap_auc([scored.ranking(name) for name in names], target.groups, resamples, seed)
    auc = draws.estimate(lambda metrics: metrics[0])
    precision = draws.estimate(lambda metrics: metrics[1])
    difference = draws.estimate(lambda metrics: metrics[0][:, None] - metrics[0])
    pairs = ("score", "versus")
    variables = {
        "auc": ("score", auc.value),
        "low": ("score", auc.low),
        "high": ("score", auc.high),
        "average_precision": ("score", precision.value),
        "average_precision_low": ("score", precision.low),
        "average_precision_high": ("score", precision.high),
        "difference": (pairs, difference.value),
        "difference_low": (pairs, difference.low),
        "difference_high": (pairs, difference.high),
        "correlation": (pairs, pd.DataFrame(scored.scores).corr("spearman").to_numpy()),
    }
    attrs = {
        "target": target.name,
        "cases": len(np.unique(target.case)),
        "groups": target.groups,
        "disputed": len(np.unique(target.case[target.positive > 0])),
        "undisputed": len(np.unique(target.case[target.negative > 0])),
        "base_rate": float(target.positive.sum() / (target.positive + target.negative).sum()),
        "resamples": resamples,
    }
    return xr.Dataset(variables, dict.fromkeys(pairs, names), attrs | scored.held_out.left_out)
