"""`compare`: which score best finds the cases that raters disagree on."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import at_least
from ensunc.evaluate.auc import resampled
from ensunc.evaluate.finding import finding
from ensunc.evaluate.resample import RESAMPLES, interval
from ensunc.evaluate.trial import Trial, make_trial
from ensunc.grades.agreement import warn_of_tie_breaks


def compare(
    scores: Any,
    grades: Any = None,
    *,
    target: str | None = None,
    threshold: float | None = None,
    cutoff: Any = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> xr.Dataset:
    """AUC and average precision of each score, with 95% intervals that resample whole groups.

    Cases marked as training or validation are left out. docs/methods.md defines the targets.

    Args:
        scores: Names to datasets or to arrays (case). A dataset under `a` also gives `a_total`,
            `a_aleatoric` and `a_epistemic`.
        grades: By default the votes in the first dataset that has some.
        target: "disagree", "variance" or "entropy" above `threshold`; "pairs", "first_two" or
            "second"; or, against adjudicated grades, "majority", "median", "majority_lowest",
            "median_lowest" or "referable". Tied votes go to the lower grade. By default "pairs"
            if cases have different numbers of raters, and otherwise "disagree".
        cutoff: The first referable grade. With a target of pairs, only differences across it count.

    Returns:
        `auc`, `low`, `high` and `average_precision` (score); `difference`, `difference_low`,
        `difference_high` and Spearman's `correlation` (score, versus); and the result in words
        as `attrs["finding"]`. The baselines `raters`, `first_grade` and `first_grade_rater` are
        added where they apply.

    >>> votes = [[2, 0], [2, 0], [1, 1], [1, 1]]
    >>> compare({"mine": [1, 1, 1, 2]}, votes).auc.item()
    0.75
    """
    at_least("resamples", resamples, 0)
    trial = make_trial(scores, grades, target, threshold, cutoff)
    if trial.target.name != "first_two":
        warn_of_tie_breaks(trial.grades)
    return judge(trial, resamples, seed)


def judge(trial: Trial, resamples: int = RESAMPLES, seed: int = 0) -> xr.Dataset:
    target, names = trial.target, list(trial.scores)
    auc, precision = resampled(
        [trial.ranked(name) for name in names], target.groups, resamples, seed
    )
    difference = auc[:, None] - auc
    table = xr.Dataset(coords={"score": names, "versus": names})
    for key, prefix, draws in (
        ("auc", "", auc),
        ("average_precision", "average_precision_", precision),
        ("difference", "difference_", difference),
    ):
        dims = ("score", "versus")[: draws.ndim - 1]
        low, high = interval(draws[..., 1:], target.groups)
        table = table.assign(
            {key: (dims, draws[..., 0]), f"{prefix}low": (dims, low), f"{prefix}high": (dims, high)}
        )
    table["correlation"] = (
        ("score", "versus"),
        pd.DataFrame(trial.scores).corr("spearman").to_numpy(),
    )
    table.attrs = {
        "target": target.name,
        "cases": len(np.unique(target.case)),
        "groups": target.groups,
        "disputed": target.cases_with(target.positive),
        "undisputed": target.cases_with(target.negative),
        "base_rate": float(target.positive.sum() / (target.positive + target.negative).sum()),
        "resamples": resamples,
    }
    return table.assign_attrs(finding=finding(table))
