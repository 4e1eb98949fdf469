"""A study before anything is written: its cases checked and split, and its plan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import xarray as xr

from ensunc.errors import InputError, listing, warn
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.grades.splits import split_cases
from ensunc.grades.summary import summarise
from ensunc.grades.votes import group_codes
from ensunc.inputs.adapt import matched
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images
from ensunc.labels import as_text
from ensunc.measures.spread import pair_share
from ensunc.objectives import objective_class
from ensunc.objectives.base import NothingToLearn
from ensunc.results.layout import GradeScale
from ensunc.settings import Settings
from ensunc.study.plan import StudyPlan
from ensunc.train.data import usable_rows

# With fewer cases of two or more raters, a fifth of them is too few to judge on.
_SMALL = 2000
_FOLDS = 5
_ABSOLUTE = re.compile(r"/[^/]+/|[A-Za-z]:[\\/]|\\\\|~/")


@dataclass(frozen=True)
class Draft:
    """The grades have their split or folds, and the inputs are in their order."""

    plan: StudyPlan
    grades: xr.Dataset
    inputs: Features | Images


def draft_study(
    grades: xr.Dataset,
    inputs: Features | Images,
    settings: Settings,
    methods: Sequence[str],
    folds: int | None,
    two_stage: bool,
) -> Draft:
    images = inputs if isinstance(inputs, Images) else None
    settings.check_suits(images is not None)
    if not (pair_share(grades.votes.values) > 0).any():
        raise InputError(
            "No two raters differ on any case, so there is no disagreement to predict. Check that "
            "the table has each rater's grade and not a consensus."
        )
    inputs = matched(inputs, grades)
    if "case" not in grades.coords:
        ids = as_text(range(len(inputs))) if inputs.ids is None else inputs.ids
        grades = grades.assign_coords(case=ids)
    if "grade" not in grades.coords:
        grades = grades.assign_coords(grade=as_text(range(grades.sizes["grade"])))
    inputs = inputs.with_ids(as_text(grades.case.values))
    warn_of_tie_breaks(grades)
    folds, as_given = _folds(grades, folds), "split" in grades
    crop = images.crop if images else None
    plan = StudyPlan.of(settings, list(dict.fromkeys(methods)), folds, two_stage, crop)
    grades = split_cases(
        _without_paths(grades.drop_vars("fold", errors="ignore")),
        folds=folds or None,
        measure=plan.measure,
        threshold=plan.threshold,
        seed=plan.seed,
    )
    summary = summarise(grades, plan.measure, plan.threshold)
    summary += [inputs.describe(), _describe_split(grades, as_given)]
    return Draft(_with_methods(replace(plan, summary=summary), grades), grades, inputs)


def _folds(grades: xr.Dataset, asked: int | None) -> int:
    if asked and "split" in grades:
        raise InputError(
            "The grades have their own split, and folds were asked for too. Leave out one."
        )
    if asked is not None:
        return asked
    if "split" in grades or (grades.votes.values.sum(1) > 1).sum() >= _SMALL:
        return 0
    return min(_FOLDS, int(group_codes(grades).max()) + 1) if "group" in grades else _FOLDS


def _without_paths(grades: xr.Dataset) -> xr.Dataset:
    """Results are for sharing, and a path can name a person or a patient."""
    holding = [
        str(name)
        for name, variable in grades.variables.items()
        if variable.dims == ("case",)
        and variable.dtype.kind in "OU"
        and any(map(_ABSOLUTE.match, set(as_text(variable.values))))
    ]
    if kept := {"case", "group"} & set(holding):
        warn(
            f"The {listing(sorted(kept))} ids are absolute paths and will be in the results. "
            "Shorten them before sharing."
        )
    return grades.drop_vars(set(holding) - kept)


def _describe_split(grades: xr.Dataset, as_given: bool) -> str:
    unit = "group" if "group" in grades else "case (name patients or slides with --group)"
    if "fold" in grades:
        return (
            f"Split: {int(grades.fold.max()) + 1} folds by {unit}; each case is predicted by "
            "models that never saw it."
        )
    if not (grades.split == "test").any():
        raise InputError("No case is marked 'test'. Correct the split column.")
    counts = (
        f"{int((grades.split == part).sum()):,} {part}" for part in ("train", "validation", "test")
    )
    return f"Split: {', '.join(counts)}; {'as given' if as_given else f'stratified, by {unit}'}."


def _with_methods(plan: StudyPlan, grades: xr.Dataset) -> StudyPlan:
    """The plan with the methods that have something to learn in every fold."""
    splits, scale = list(plan.splits(grades)), GradeScale.of(grades)
    refusals: dict[str, NothingToLearn] = {}
    for method in plan.asked:
        objective = objective_class(method)(plan.settings_of(method, on_images=False), scale)
        try:
            for split in splits:
                usable_rows(objective, split)
        except NothingToLearn as error:
            refusals[method] = error
    methods = [method for method in plan.asked if method not in refusals]
    if not methods:
        raise next(iter(refusals.values()), InputError("No method was asked for. Name one."))
    notes = [f"{error} The study goes on without it." for error in refusals.values()]
    return replace(plan, methods=methods, notes=notes)
