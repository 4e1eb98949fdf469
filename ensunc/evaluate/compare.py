"""`compare`: which score best finds the cases that raters disagree on."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.errors import InputError, require_at_least
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.auc import bootstrap_auc
from ensunc.evaluate.ranking import weighted_spearman
from ensunc.evaluate.scored import ScoredCases, score_cases
from ensunc.evaluate.subgroups import Subgroups
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.grades.answers import MaskFiles, unit_of
from ensunc.grades.votes import holds_masks, holds_measurements
from ensunc.hints import Grade, Grades, Scores, TargetName
from ensunc.measures.resample import RESAMPLES, Draws, bootstrap, mean_draws
from ensunc.referral.request import parse_amount
from ensunc.wording.comparison import describe_comparison
from ensunc.wording.subgroups import describe_subgroups


@each_finding
def compare(
    scores: Scores,
    grades: Grades | MaskFiles | None = None,
    *,
    target: TargetName | None = None,
    threshold: float | None = None,
    cutoff: Grade | None = None,
    by: str | None = None,
    budget: float | str = "10%",
    resamples: int = RESAMPLES,
    seed: int = 0,
    tolerance: float | None = None,
) -> xr.Dataset | xr.DataTree:
    """Compare scores by how well they find the cases that raters disagree on.

    Cases that any ensemble saw in training are left out, and so are new cases of groups that it
    saw.

    Parameters
    ----------
    scores : dict, Dataset, DataArray or DataTree
        A dict from names to datasets of predictions, or to arrays with one number for each case.
        A dataset named `a` also gives the scores `a_total`, `a_aleatoric` and `a_epistemic`.
    grades : Dataset, DataTree, DataFrame, path, array or Masks, optional
        The raters' grades, or their masks. By default, the votes in the first dataset that has
        some.
    target : str, optional
        What counts as disagreement; the manual defines each choice. Use "disagree",
        "variance" or "entropy" for that measure of the votes being above `threshold`; "pairs",
        "first_two" or "second" for two readings that differ; and "majority", "median",
        "majority_lowest", "median_lowest" or "referable" for votes that differ from the
        adjudicated grade, where tied votes go to the lower grade. The default is "pairs" if cases
        have different numbers of raters, and otherwise "disagree". For masks it is "overlap", for
        a mean 1 - IoU above `threshold`, and "second" is the same once one outline is known.
        Measurements have "pairs", which is their default, "first_two" and "second".
    threshold : float, optional
        The value above which a measure is high. The default is 0.3 for "disagree", 2/9 for
        "variance" and 0.7 for "entropy". For masks, it is the median of the cases.
    cutoff : str or number, optional
        The first referable grade. With a target of two readings, only differences across the
        cut-off count.
    by : str, optional
        A column of the grades, such as "site", to give the results for each subgroup. A column of
        numbers with over 20 values is cut into quartiles.
    budget : str or float, default "10%"
        With `by`, the share of all the cases that is referred, for the subgroups' referral rates.
    resamples : int, default 1000
        The number of bootstrap resamples. With 0 there are no intervals.
    seed : int, default 0
        The seed of the bootstrap.
    tolerance : float, optional
        Two measurements differ if they are further apart than this. By default it is the tolerance
        that the predictions record.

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

        Masks add `spearman`, each score's rank correlation with the raters' 1 - IoU, and
        `expected_ratio`, a model's mean score over the raters' mean 1 - IoU. Both have `NAME_low`
        and `NAME_high`. The baselines are `predicted_size`, `summed_entropy` and, for "second",
        `first_outline_size`. A size counts upward or downward, whichever does better.

        Measurements have the baselines `predicted_value` and, for "second", `first_value`. Each is
        the best parabola in the rank of that value, on these same cases.

        With `by`, every variable also has a dimension with that column's name. There are then also
        each subgroup's `cases`, `base_rate` of disagreement and `referral_rate`. The differences
        between subgroups are `auc_difference` and `referral_rate_difference`, by (column,
        `versus_` column, `score`). Each of these last three has `NAME_low` and `NAME_high`.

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
    scored = score_cases(align_held_out(scores, grades, tolerance), target, threshold, cutoff)
    if scored.target.name != "first_two" and not holds_masks(scored.grades):
        warn_of_tie_breaks(scored.grades)
    if by is None:
        table = auc_table(scored, resamples, seed)
        summary = describe_comparison(table)
    else:
        table = subgroup_table(scored, by, _as_share(budget), resamples, seed)
        summary = describe_subgroups(table)
    return table.assign_attrs(summary=summary, finding=summary)


def _as_share(budget: float | str) -> float:
    share = parse_amount(budget, None)
    if isinstance(share, int) or not 0 < share < 1:
        raise InputError(f"`budget` is {budget!r}. Give a share of the cases, such as 10%.")
    return share


def auc_table(scored: ScoredCases, resamples: int = RESAMPLES, seed: int = 0) -> xr.Dataset:
    """Compute the numbers that `compare` returns."""
    rankings = [scored.ranking(name) for name in scored.scores]
    table = _with_counts(scored, bootstrap_auc(rankings, scored.target.groups, resamples, seed))
    if scored.target.observed is None:
        return table
    return table.assign(_against_observed(scored, scored.target.observed, resamples, seed))


def _against_observed(
    scored: ScoredCases, observed: np.ndarray, resamples: int, seed: int
) -> dict[str, tuple[str, np.ndarray]]:
    """Compare the scores with how much the raters differ, and not only with whether they do."""
    target, scores = scored.target, list(scored.scores.values())
    is_prediction = [[name in scored.held_out.models] for name in scored.scores]
    predicted = np.where(is_prediction, scores, np.nan)

    def statistics(counts: np.ndarray) -> np.ndarray:
        weights = counts[:, target.group] * (target.positive + target.negative)
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio = predicted @ weights.T / (weights @ observed)
        return np.stack([weighted_spearman(scores, observed, weights), ratio])

    draws = bootstrap(statistics, target.groups, resamples, seed, 500_000 // len(observed))
    return {
        name + end: ("score", values[row])
        for row, name in enumerate(("spearman", "expected_ratio"))
        for end, values in zip(("", "_low", "_high"), draws.estimate(), strict=True)
    }


def table_of_draws(names: list[str], draws: Draws) -> xr.Dataset:
    """Summarise the draws of `bootstrap_auc` for the scores with these names."""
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
    }
    return xr.Dataset(variables, dict.fromkeys(pairs, names))


def _with_counts(scored: ScoredCases, draws: Draws) -> xr.Dataset:
    table = table_of_draws(list(scored.scores), draws)
    correlation = pd.DataFrame(scored.scores).corr("spearman").to_numpy()
    table["correlation"] = (("score", "versus"), correlation)
    return table.assign_attrs(_attributes(scored, resamples=draws.values.shape[-1] - 1))


def _attributes(scored: ScoredCases, resamples: int) -> dict[str, object]:
    target = scored.target
    base_rate = float(target.positive.sum() / (target.positive + target.negative).sum())
    about: dict[str, object] = {
        "target": target.name,
        **target.counts,
        "base_rate": base_rate,
        "resamples": resamples,
    }
    if target.observed is not None:
        about["threshold"] = target.threshold
    if holds_measurements(scored.grades):
        about |= {"tolerance": scored.grades.attrs["tolerance"], "unit": unit_of(scored.grades)}
    return about | scored.held_out.left_out


def subgroup_table(
    scored: ScoredCases, by: str, budget: float, resamples: int = RESAMPLES, seed: int = 0
) -> xr.Dataset:
    """Compute the numbers that `compare` returns with `by`."""
    target = scored.target
    subgroups = Subgroups.of(scored.grades, by, target.case)
    weights = target.positive + target.negative
    referred = np.array([_referred(score, weights, budget) for score in scored.scores.values()])
    tables, aucs, rates = [], [], []
    for level in subgroups.levels:
        items = subgroups.of_case[target.case] == level
        scores = {name: score[items] for name, score in scored.scores.items()}
        part = ScoredCases(target.select(items), scores, scored.held_out)
        rankings = [part.ranking(name) for name in scores]
        groups = part.target.counts["groups"]
        draws = Draws(bootstrap_auc(rankings, target.groups, resamples, seed).values, groups)
        rate = mean_draws(referred, target.group, target.groups, weights * items, resamples, seed)
        aucs.append(Draws(draws.values[0], groups))
        rates.append(Draws(rate.values, groups))
        ends = zip(("", "_low", "_high"), rates[-1].estimate(), strict=True)
        rate_variables = {f"referral_rate{end}": ("score", values) for end, values in ends}
        tables.append(_with_counts(part, draws).assign(rate_variables))
    parts = [
        subgroups.stack(tables, ["cases", "groups", "disputed", "undisputed", "base_rate"]),
        subgroups.differences("auc_difference", "score", aucs),
        subgroups.differences("referral_rate_difference", "score", rates),
    ]
    return xr.merge(parts).assign_attrs(
        _attributes(scored, resamples), by=subgroups.dim, budget=budget
    )


def _referred(score: np.ndarray, weights: np.ndarray, budget: float) -> np.ndarray:
    """Return how far each item is among the top share. Tied items share what is left for them."""
    _, tie = np.unique(-score, return_inverse=True)
    of_tie = np.bincount(tie, weights)
    before = np.cumsum(of_tie) - of_tie
    return np.clip((budget * weights.sum() - before) / of_tie, 0, 1)[tie]
