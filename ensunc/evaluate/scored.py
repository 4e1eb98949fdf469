"""`ScoredCases`: a target, and every score for its items, ready to be judged."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import warn_about_members
from ensunc.analysis.rater_model import GradeModel, RaterModel
from ensunc.data.labels import require_unique
from ensunc.errors import InputError, format_list
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.auc import Ranked
from ensunc.evaluate.targets import PAIRED, Target, leading_target, make_target, raters_vary
from ensunc.grades.pairs import DisputeRates, dispute_rates, pair_table, sides
from ensunc.grades.votes import group_codes, names_raters, values_of
from ensunc.hints import Grade, Measure
from ensunc.measures.spread import MEASURES, threshold_for

BASELINES = ("raters", "first_grade", "first_grade_rater")
_CROSS_FITS = 10


@dataclass(frozen=True)
class ScoredCases:
    target: Target
    scores: dict[str, np.ndarray]
    held_out: HeldOut

    @property
    def grades(self) -> xr.Dataset:
        return self.held_out.grades

    def ranked(self, name: str) -> Ranked:
        return Ranked.of(
            self.scores[name], self.target.positive, self.target.negative, self.target.group
        )


def case_score(
    source: RaterModel | np.ndarray,
    target: str | None = None,
    threshold: float | None = None,
    cutoff: Grade | None = None,
) -> np.ndarray:
    """A source's score for each case, before any reading, as it best answers the target."""
    if not isinstance(source, RaterModel):
        return source
    if target in MEASURES:
        measure = cast(Measure, target)
        return source.score(measure, threshold_for(measure, threshold))
    return source.two_differ(cutoff) if target in PAIRED else source.score()


def entropy_scores(name: str, source: RaterModel | np.ndarray) -> dict[str, np.ndarray]:
    if not isinstance(source, RaterModel):
        return {}
    return {f"{name}_{part}": values for part, values in source.entropy.items()}


def score_cases(
    held_out: HeldOut,
    target: str | None = None,
    threshold: float | None = None,
    cutoff: Grade | None = None,
    parts: bool = True,
) -> ScoredCases:
    """With `parts`, the parts of each ensemble's entropy are scores too."""
    grades = held_out.grades
    if target is None:
        target = leading_target(grades) if threshold is None else "disagree"
    goal = make_target(grades, target, threshold, cutoff)
    rates = None if goal.first is None else _first_grade_rates(goal.first, held_out, cutoff)
    scores: list[tuple[str, np.ndarray]] = []
    for name, source in held_out.sources.items():
        if goal.first is not None and isinstance(source, GradeModel):
            first = source.in_classes(goal.first, grades)
            scores.append((name, source.after_one_reading(first, cutoff, rates)))
        else:
            scores.append((name, case_score(source, target, threshold, cutoff)[goal.case]))
        if parts:
            scores += [(key, each[goal.case]) for key, each in entropy_scores(name, source).items()]
    if parts:
        for model in held_out.models.values():
            warn_about_members(model.ds)
    if rates is not None:
        scores.append(("first_grade", rates.by_grade))
        if names_raters(grades):
            scores.append(("first_grade_rater", rates.by_rater))
    if raters_vary(grades):
        scores.append(("raters", grades.votes.values.sum(1)[goal.case].astype(float)))
    require_unique([name for name, _ in scores], "The names of the scores and the baselines")
    for name, values in scores:
        require_numbers(name, values, grades["case"].values[goal.case])
    return ScoredCases(goal, dict(scores), held_out)


def require_numbers(name: str, values: np.ndarray, cases: np.ndarray) -> None:
    if np.isnan(values).any():
        raise InputError(
            f"The score {name} is NaN for the cases {format_list(cases[np.isnan(values)])}. Fill it "
            "in, or drop those cases."
        )


def _first_grade_rates(
    first: pd.DataFrame, held_out: HeldOut, cutoff: Grade | None
) -> DisputeRates:
    """Rates of dispute from training cases or, without enough, from the other folds or groups."""
    grades, labels = held_out.grades, held_out.grades.grade.values
    side = sides(labels, values_of(grades), cutoff)
    usable = (held_out.training.votes.values.sum(1) > 1).sum()
    if "fold" not in grades and usable >= grades.sizes["case"] / 4:
        return dispute_rates(pair_table(held_out.training), labels, side, first)
    parts = grades.fold.values if "fold" in grades else group_codes(grades) % _CROSS_FITS
    rates = np.empty((2, len(first)))
    for part in np.unique(parts):
        rows, table = parts[first["case"]] == part, pair_table(grades.isel(case=parts != part))
        rates[:, rows] = dispute_rates(table, labels, side, first[rows])
    return DisputeRates(*rates)
