"""Pool the results of several findings, which are graded on the same patients.

The findings' errors are correlated, so each bootstrap resample draws the same groups for them all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text
from ensunc.evaluate.all_targets import Comparisons
from ensunc.evaluate.auc import bootstrap_auc
from ensunc.evaluate.compare import table_of_draws
from ensunc.evaluate.decision import budget_curves
from ensunc.evaluate.repeats import widened
from ensunc.evaluate.scored import ScoredCases, case_score
from ensunc.evaluate.targets import Target, renumber
from ensunc.grades.answers import pair_disagreement
from ensunc.measures.resample import RESAMPLES, Draws, Estimate, mean_draws


@dataclass(frozen=True)
class Contribution:
    """One finding's part in a pooled comparison. `scores` maps pooled names to its own."""

    comparisons: Comparisons
    target: str
    scores: Mapping[str, str]

    @property
    def scored(self) -> ScoredCases:
        return self.comparisons.scored[self.target]

    def in_repeat(self, number: int) -> "Contribution | None":
        repeats = self.comparisons.repeats
        if number >= len(repeats) or self.target not in repeats[number].scored:
            return None
        return replace(self, comparisons=repeats[number])


def _group_names(grades: xr.Dataset) -> np.ndarray:
    return as_text(grades["group" if "group" in grades else "case"].values)


def _shared_numbers(names: list[np.ndarray]) -> tuple[list[np.ndarray], int]:
    """Number the names of several arrays together, and count the distinct ones."""
    codes, distinct = pd.factorize(np.concatenate(names), sort=True)
    return np.split(codes, np.cumsum([len(each) for each in names])[:-1]), len(distinct)


def _repeats(parts: list[Contribution]) -> list[list[Contribution]]:
    runs = ([part.in_repeat(i) for part in parts] for i in range(len(parts[0].comparisons.repeats)))
    return [[part for part in run if part] for run in runs if all(run)]


def mean_auc(parts: list[Contribution], resamples: int = RESAMPLES) -> xr.Dataset:
    """Return a table like that of `compare`, in which each AUC is the mean over the findings."""
    names = [_group_names(part.scored.grades)[part.scored.target.case] for part in parts]
    numbers, groups = _shared_numbers(names)
    by_finding = []
    for part, group in zip(parts, numbers, strict=True):
        scored = replace(part.scored, target=replace(part.scored.target, group=group))
        rankings = [scored.ranking(name) for name in part.scores.values()]
        by_finding.append(bootstrap_auc(rankings, groups, resamples, seed=0).values)
    table = table_of_draws(list(parts[0].scores), Draws(np.mean(by_finding, axis=0), groups))
    tables = [part.comparisons.tables.get(part.target) for part in parts]
    counts = {
        name: min(each.attrs[name] for each in tables if each is not None)
        for name in ("disputed", "undisputed")
    }
    table = table.assign_attrs(counts, groups=groups, resamples=resamples, findings=len(parts))
    return widened(table, [mean_auc(run, resamples=0) for run in _repeats(parts)])


def summed_scores(parts: list[Contribution]) -> ScoredCases:
    """Score whole cases by the sum of their findings' scores, as a referral list does."""
    by_finding = []
    for part in parts:
        scored, (name,) = part.scored, part.scores.values()
        target, grades = scored.target, scored.grades
        cases = grades.sizes["case"]
        columns = {
            "case": as_text(grades["case"].values),
            "group": _group_names(grades),
            "score": case_score(scored.held_out.sources[name], target.name, target.threshold),
            "disputes": np.bincount(target.case, target.positive, cases),
            "judged": np.bincount(target.case, minlength=cases),
        }
        by_finding.append(pd.DataFrame(columns))
    sums = pd.concat(by_finding).groupby(["case", "group"], as_index=False).sum()
    sums = sums[sums["judged"] > 0]
    disputed = sums["disputes"].to_numpy() / len(parts)
    group = renumber(sums["group"].to_numpy())
    target = Target("findings", np.arange(len(sums)), disputed, 1 - disputed, group)
    (name,) = parts[0].scores
    return ScoredCases(target, {name: sums["score"].to_numpy()}, parts[0].scored.held_out)


def summed_budget(parts: list[Contribution], resamples: int = 400) -> xr.Dataset:
    scored = summed_scores(parts)
    repeated = [summed_budget(run, resamples=0) for run in _repeats(parts)]
    return widened(budget_curves(scored, list(scored.scores), resamples), repeated)


def disagreement_rates(findings: Mapping[str, xr.Dataset]) -> tuple[Estimate, Estimate]:
    """Estimate how often two readings of a case differ: for each finding, and on average."""
    numbers, groups = _shared_numbers([_group_names(grades) for grades in findings.values()])
    by_finding = []
    for grades, group in zip(findings.values(), numbers, strict=True):
        share = pair_disagreement(grades)
        weight = (~np.isnan(share)).astype(float)
        by_finding.append(mean_draws(np.nan_to_num(share)[None], group, groups, weight).values[0])
    draws = Draws(np.array(by_finding), groups)
    return draws.estimate(), draws.estimate(lambda rates: rates.mean(0))
