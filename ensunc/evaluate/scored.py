"""Compute every score, and the baselines, for the items of a target."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import warn_about_members
from ensunc.analysis.mask_model import MaskModel
from ensunc.analysis.rater_model import GradeModel, RaterModel
from ensunc.analysis.regression_model import RegressionModel
from ensunc.data.labels import require_unique
from ensunc.errors import InputError, format_list
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.auc import Ranking
from ensunc.evaluate.targets import PAIRED, Target, cutoff_classes, leading_target, make_target
from ensunc.grades.answers import count_readings, raters_vary
from ensunc.grades.pairs import DisputeRates, dispute_rates, pair_table
from ensunc.grades.votes import group_codes, holds_measurements, names_raters
from ensunc.hints import Grade, Measure
from ensunc.measures.spread import MEASURES, threshold_for

FIRST_GRADE_BASELINES = ("first_grade", "first_grade_rater")
_CROSS_FITTING_FOLDS = 10


@dataclass(frozen=True)
class ScoredCases:
    """A target, and named scores with one value for each of its items."""

    target: Target
    scores: dict[str, np.ndarray]
    held_out: HeldOut

    @property
    def grades(self) -> xr.Dataset:
        return self.held_out.grades

    def ranking(self, name: str) -> Ranking:
        target = self.target
        return Ranking.from_scores(
            self.scores[name], target.positive, target.negative, target.group
        )


def case_score(
    source: RaterModel | np.ndarray,
    target: str | None = None,
    threshold: float | None = None,
    cutoff: Grade | None = None,
) -> np.ndarray:
    """Return the source's best score for the target, for each case before it has been read."""
    if not isinstance(source, RaterModel):
        return source
    if target in MEASURES:
        measure = cast(Measure, target)
        return source.score(measure, threshold_for(measure, threshold))
    return source.two_differ(cutoff) if target in PAIRED else source.score()


def entropy_scores(name: str, model: RaterModel) -> dict[str, np.ndarray]:
    return {f"{name}_{part}": values for part, values in model.uncertainty.items()}


def score_cases(
    held_out: HeldOut,
    target_name: str | None = None,
    threshold: float | None = None,
    cutoff: Grade | None = None,
    with_entropy: bool = True,
) -> ScoredCases:
    """Score a target's items. `with_entropy` adds the parts of each ensemble's entropy."""
    grades = held_out.grades
    if target_name is None:
        is_about_measure = threshold is not None and "votes" in grades
        target_name = "disagree" if is_about_measure else leading_target(grades)
    target = make_target(grades, target_name, threshold, cutoff)
    first_readings = target.first_readings
    rates = None
    if first_readings is not None and "votes" in grades:
        rates = _first_grade_rates(first_readings, held_out, cutoff)

    # A list and not a dict, so that a name that occurs twice is noticed.
    scores: list[tuple[str, np.ndarray]] = []
    for name, source in held_out.sources.items():
        if first_readings is not None and isinstance(source, GradeModel):
            readings = source.in_classes(first_readings, grades)
            scores.append((name, source.after_one_reading(readings, cutoff, rates)))
        elif first_readings is not None and isinstance(source, RegressionModel):
            scores.append((name, source.after_one_reading(first_readings)))
        elif target_name == "second" and isinstance(source, MaskModel):
            rows = np.unique(target.case).tolist()
            distances = [source.distances_to(row, grades, row) for row in rows]
            scores.append((name, np.concatenate(distances)))
        else:
            scores.append((name, case_score(source, target_name, threshold, cutoff)[target.case]))
        if with_entropy and isinstance(source, RaterModel):
            for part, values in entropy_scores(name, source).items():
                scores.append((part, values[target.case]))
            warn_about_members(source.ds)
    if rates is not None:
        scores.append(("first_grade", rates.by_grade))
        if names_raters(grades):
            scores.append(("first_grade_rater", rates.by_rater))
    if target.observed is not None:
        scores += _mask_baselines(held_out, target).items()
    if holds_measurements(grades):
        scores += _measurement_baselines(held_out, target).items()
    if raters_vary(grades):
        scores.append(("raters", count_readings(grades)[target.case].astype(float)))

    require_unique([name for name, _ in scores], "The names of the scores and the baselines")
    case_ids = grades["case"].values[target.case]
    for name, values in scores:
        require_no_nan(name, values, case_ids)
    return ScoredCases(target, dict(scores), held_out)


def _mask_baselines(held_out: HeldOut, target: Target) -> dict[str, np.ndarray]:
    """Sizes get whichever sign suits these cases, so that they are not too easy to beat."""
    sizes, baselines = {}, {}
    model = held_out.models.get(held_out.classifier or "")
    if isinstance(model, MaskModel):
        sizes["predicted_size"] = model.summaries["size"][target.case]
        baselines["summed_entropy"] = model.summaries["total"][target.case]
    if target.name == "second":
        is_item = ~np.isnan(held_out.grades["mask_disagreement"].values)
        sizes["first_outline_size"] = held_out.grades["mask_size"].values[is_item].astype(float)
    for name, size in sizes.items():
        auc = Ranking.from_scores(size, target.positive, target.negative, target.group).auc()
        sizes[name] = size if auc >= 0.5 else -size
    return sizes | baselines


def _measurement_baselines(held_out: HeldOut, target: Target) -> dict[str, np.ndarray]:
    """Raters often differ more on large values, or on middling ones.

    So each value scores by a parabola in its rank. That is fitted to these very cases, so that it
    is not too easy to beat.
    """
    values = {}
    model = held_out.models.get(held_out.classifier or "")
    if target.first_readings is not None:
        values["first_value"] = target.first_readings["value"].to_numpy()
    elif isinstance(model, RegressionModel):
        values["predicted_value"] = model.mean[target.case]
    root_weight = np.sqrt(target.positive + target.negative)
    baselines = {}
    for name, value in values.items():
        powers = np.vander(pd.Series(value).rank(pct=True), 3)
        fitted = np.linalg.lstsq(powers * root_weight[:, None], target.positive / root_weight, None)
        baselines[name] = (powers * fitted[0]).sum(1)
    return baselines


def require_no_nan(name: str, score: np.ndarray, case_ids: np.ndarray) -> None:
    if np.isnan(score).any():
        raise InputError(
            f"The score {name} is NaN for the cases {format_list(case_ids[np.isnan(score)])}. Fill "
            "it in, or drop those cases."
        )


def _first_grade_rates(
    first_readings: pd.DataFrame, held_out: HeldOut, cutoff: Grade | None
) -> DisputeRates:
    """Estimate how often each first reading is disputed, without using its own case.

    The rates come from the training cases if there are enough, and otherwise from cross-fitting.
    """
    grades = held_out.grades
    labels = grades.grade.values
    classes = cutoff_classes(grades, cutoff)
    training_cases = (held_out.training.votes.values.sum(1) > 1).sum()
    if "fold" in grades:
        folds = grades.fold.values
    elif training_cases >= grades.sizes["case"] / 4:
        return dispute_rates(pair_table(held_out.training), labels, classes, first_readings)
    else:
        folds = group_codes(grades) % _CROSS_FITTING_FOLDS
    rates = np.empty((2, len(first_readings)))
    for fold in np.unique(folds):
        rows = folds[first_readings["case"]] == fold
        pairs = pair_table(grades.isel(case=folds != fold))
        rates[:, rows] = dispute_rates(pairs, labels, classes, first_readings[rows])
    return DisputeRates(*rates)
