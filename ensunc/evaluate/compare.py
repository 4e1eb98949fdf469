"""`compare`: which score best finds the cases that raters disagree on."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.errors import require_at_least
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.auc import resampled
from ensunc.evaluate.scored import ScoredCases, score_cases
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.hints import Grade, Grades, Scores, TargetName
from ensunc.measures.resample import RESAMPLES
from ensunc.wording.comparison import finding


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
) -> xr.Dataset:
    """AUC and average precision of each score, with 95% intervals that resample whole groups.

    Cases that any ensemble saw in training are left out, and so are new cases of groups that it
    saw. docs/methods.md defines the targets.

    Args:
        scores: Names to datasets or to arrays (case). A dataset under `a` also gives `a_total`,
            `a_aleatoric` and `a_epistemic`.
        grades: By default the votes in the first dataset that has some.
        target: "disagree", "variance" or "entropy" above `threshold`; "pairs", "first_two" or
            "second"; or, against adjudicated grades, "majority", "median", "majority_lowest",
            "median_lowest" or "referable". Tied votes go to the lower grade. By default "pairs"
            if cases have different numbers of raters, and otherwise "disagree".
        threshold: For a measure as the target. By default 0.3, 2/9 or 0.7.
        cutoff: The first referable grade. With a target of pairs, only differences across it count.
        resamples, seed: Of the bootstrap. With no resamples there are no intervals.

    Returns:
        `auc`, `low`, `high` and `average_precision` (score); `difference`, `difference_low`,
        `difference_high` and Spearman's `correlation` (score, versus); and the result in words
        as `attrs["finding"]`. The baselines `raters`, `first_grade` and `first_grade_rater` are
        added where they apply. `attrs` counts what was left out: `seen_cases`, `seen_group_cases`
        and the `not_test_cases` of the grades' split.

    >>> votes = [[2, 0], [2, 0], [1, 1], [1, 1]]
    >>> compare({"mine": [1, 1, 1, 2]}, votes).auc.item()
    0.75
    """
    require_at_least("resamples", resamples, 0)
    scored = score_cases(align_held_out(scores, grades), target, threshold, cutoff)
    if scored.target.name != "first_two":
        warn_of_tie_breaks(scored.grades)
    return auc_table(scored, resamples, seed)


def auc_table(scored: ScoredCases, resamples: int = RESAMPLES, seed: int = 0) -> xr.Dataset:
    target, names = scored.target, list(scored.scores)
    draws = resampled([scored.ranked(name) for name in names], target.groups, resamples, seed)
    table = xr.Dataset(coords={"score": names, "versus": names})
    for key, prefix, estimate in (
        ("auc", "", draws.estimate(lambda both: both[0])),
        ("average_precision", "average_precision_", draws.estimate(lambda both: both[1])),
        ("difference", "difference_", draws.estimate(lambda both: both[0][:, None] - both[0])),
    ):
        dims = ("score", "versus")[: estimate.value.ndim]
        for name, values in zip((key, f"{prefix}low", f"{prefix}high"), estimate, strict=True):
            table[name] = (dims, values)
    table["correlation"] = (
        ("score", "versus"),
        pd.DataFrame(scored.scores).corr("spearman").to_numpy(),
    )
    table.attrs = {
        "target": target.name,
        "cases": len(np.unique(target.case)),
        "groups": target.groups,
        "disputed": target.cases_with(target.positive),
        "undisputed": target.cases_with(target.negative),
        "base_rate": float(target.positive.sum() / (target.positive + target.negative).sum()),
        "resamples": resamples,
    } | scored.held_out.left_out
    return table.assign_attrs(finding=finding(table))
