"""A study before anything is written: its cases checked and split, and its plan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.config.settings import Settings
from ensunc.data.labels import as_text
from ensunc.errors import (
    InputError,
    NothingToLearn,
    format_list,
    prefix_messages,
    suppress_warnings,
    warn,
)
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.grades.splits import all_findings, check_groups, checked_findings, with_split_of
from ensunc.grades.votes import group_codes
from ensunc.inputs.adapt import match_to_grades
from ensunc.inputs.base import Inputs
from ensunc.inputs.multimodal import images_in
from ensunc.measures.spread import pair_share
from ensunc.objectives import objective_class
from ensunc.predictions.layout import GradeScale
from ensunc.runs.plan import StudyPlan
from ensunc.study.subsets import judged_splits, unusable
from ensunc.study.withhold import coordinates, named_kind
from ensunc.training.data import usable_rows
from ensunc.wording.grades import summarise

# With fewer cases of two or more raters, a fifth of them is too few to judge on.
_SMALL = 2000
_FOLDS = 5
_ABSOLUTE = re.compile(r"/[^/]+/|[A-Za-z]:[\\/]|\\\\|~/")


@dataclass(frozen=True)
class Draft:
    """The grades have their split or folds, and the inputs are in their order."""

    plan: StudyPlan
    grades: xr.Dataset
    inputs: Inputs
    # With several findings, the study of each. `grades` are then only what they are split by.
    findings: dict[str, "Draft"] = field(default_factory=dict)


def draft_study(
    grades: xr.Dataset,
    inputs: Inputs,
    settings: Settings,
    methods: Sequence[str],
    folds: int | None,
    two_stage: bool,
    earlier: StudyPlan | None,
) -> Draft:
    """A study that is resumed keeps the format of its `earlier` plan."""
    images = images_in(inputs)
    settings.check_suits(images is not None)
    settings.warn_of_ignored(images is not None, two_stage)
    if not (pair_share(grades.votes.values) > 0).any():
        raise NothingToLearn(
            "No two raters differ on any case, so there is no disagreement to predict. Check that "
            "the table has each rater's grade and not a consensus."
        )
    inputs = match_to_grades(inputs, grades)
    has_ids = "case" in grades.coords or inputs.ids is not None
    if "case" not in grades.coords:
        ids = as_text(range(len(inputs))) if inputs.ids is None else inputs.ids
        grades = grades.assign_coords(case=ids)
    if "grade" not in grades.coords:
        grades = grades.assign_coords(grade=as_text(range(grades.sizes["grade"])))
    inputs = inputs.with_ids(as_text(grades.case.values))
    warn_of_tie_breaks(grades)
    grades, folds = _with_folds(grades, folds)
    as_given = "split" in grades or "fold" in grades
    crop = images.crop if images else None
    plan = StudyPlan.of(settings, list(dict.fromkeys(methods)), folds, two_stage, crop)
    plan = replace(
        plan,
        has_ids=has_ids,
        split_given=as_given,
        format=earlier.format if earlier else plan.format,
    )
    grades = without_paths(grades)
    if "fold" not in grades:
        grades = plan.split(grades)
    summary = summarise(grades, plan.measure, plan.threshold)
    summary += [inputs.describe(), _describe_split(grades, as_given)]
    return Draft(_with_methods(replace(plan, summary=summary), grades), grades, inputs)


def draft_findings(
    tree: xr.DataTree,
    inputs: Inputs,
    settings: Settings,
    methods: Sequence[str],
    folds: int | None,
    two_stage: bool,
) -> Draft:
    """One split and one set of inputs for all. Fine-tuned findings are heads on one trunk."""
    datasets, two_stage = checked_findings(tree), two_stage or settings.finetune
    for grades in datasets.values():  # Any finding's answers may be among the features.
        inputs = match_to_grades(inputs, grades)
    whole = draft_study(all_findings(datasets), inputs, settings, ["uvc"], folds, two_stage, None)
    shared, drafts, notes = whole.plan.summary[-2:], {}, []
    for name, grades in with_split_of(whole.grades, datasets).items():
        try:
            with suppress_warnings():
                draft = draft_study(grades, whole.inputs, settings, methods, None, two_stage, None)
            _require_test_disputes(draft.grades)
        except NothingToLearn as error:
            notes.append(f"{name} is left out. {error}")
            continue
        with prefix_messages(name):
            warn_of_tie_breaks(draft.grades)
        summary = draft.plan.summary[:-2]
        plan = replace(
            draft.plan, finding=name, summary=summary, split_given=whole.plan.split_given
        )
        drafts[name] = replace(draft, plan=replace(plan, has_ids=whole.plan.has_ids))
    if not drafts:
        raise NothingToLearn(" ".join(["No finding has anything to learn.", *notes]))
    asked = list(dict.fromkeys(methods))
    plan = replace(
        whole.plan,
        asked=asked,
        methods=[m for m in asked if any(m in each.plan.methods for each in drafts.values())],
        findings=list(drafts),
        summary=[f"Findings: {format_list(drafts, 50)}; {len(whole.inputs):,} cases.", *shared],
        notes=notes
        + [f"{name}: {note}" for name, each in drafts.items() for note in each.plan.notes],
    )
    return replace(whole, plan=plan, findings=drafts)


def _require_test_disputes(grades: xr.Dataset) -> None:
    tested = (
        grades.votes.values[grades.split.values == "test"]
        if "split" in grades
        else grades.votes.values
    )
    shares = pair_share(tested)
    if not (shares > 0).any() or not (shares < 1).any():
        raise NothingToLearn(
            "Its raters differ on none of the test cases, or on all; --folds tests more."
        )


def as_first_released(grades: xr.Dataset, stored: xr.Dataset) -> xr.Dataset:
    """The grades as the first release split them, so that a study which it began can go on."""
    columns = dict(grades.attrs.get("columns", {}))
    if (
        "group" in grades
        and "group" not in stored
        and columns.get("group") in columns.get("case", ())
    ):
        warn(
            f"This study was split by case, so one {columns.pop('group')} can be in training and "
            "test cases alike, which flatters its results. A new --out splits by that column."
        )
        grades = grades.drop_vars("group").assign_attrs(columns=columns)
    return grades.drop_vars("fold", errors="ignore")


def _with_folds(grades: xr.Dataset, asked: int | None) -> tuple[xr.Dataset, int]:
    """The number of folds, and grades that keep their `fold` only if it is the one to use."""
    if "fold" in grades and "split" not in grades:
        fold, names = pd.factorize(grades.fold.values, sort=True)
        if len(names) < 2 or (fold < 0).any():
            raise InputError("Every case needs a fold, of two or more. Use split_cases(folds=).")
        if asked in (None, len(names)):
            check_groups(grades, "fold")
            return grades.assign(fold=("case", fold.astype(np.int32))), len(names)
        warn(f"The grades' {len(names)} folds are not used, since folds is {asked}.")
    return grades.drop_vars("fold", errors="ignore"), _folds(grades, asked)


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


def without_paths(grades: xr.Dataset) -> xr.Dataset:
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
            f"The {format_list(sorted(kept))} ids are absolute paths and will be in the results. "
            "Shorten them before sharing."
        )
    return grades.drop_vars(set(holding) - kept)


def _describe_split(grades: xr.Dataset, as_given: bool) -> str:
    unit = "group" if "group" in grades else "case (name patients or slides with --group)"
    if "fold" in grades:
        how = "as given" if as_given else f"by {unit}"
        return (
            f"Split: {int(grades.fold.max()) + 1} folds {how}; each case is predicted by models "
            "that never saw it."
        )
    if not (grades.split == "test").any():
        raise InputError("No case is marked 'test'. Correct the split column.")
    counts = (
        f"{int((grades.split == part).sum()):,} {part}" for part in ("train", "validation", "test")
    )
    how = "as given" if as_given else f"stratified, by {unit}"
    return f"Split: {', '.join(counts)}; {how}."


def refusal(plan: StudyPlan, method: str, split: xr.Dataset) -> NothingToLearn | None:
    """Why a method cannot be trained on this split, if it cannot."""
    settings = plan.settings_of(method, on_images=False)
    try:
        usable_rows(objective_class(method)(settings, GradeScale.of(split)), split)
    except NothingToLearn as error:
        return error
    return None


def _with_methods(plan: StudyPlan, grades: xr.Dataset) -> StudyPlan:
    """The plan with the methods that have something to learn in every fold."""
    refusals: dict[str, NothingToLearn] = {}
    for split in plan.splits(grades):
        for method in plan.asked:
            if method not in refusals and (error := refusal(plan, method, split)):
                refusals[method] = error
    methods = [method for method in plan.asked if method not in refusals]
    if not methods:
        raise next(iter(refusals.values()), InputError("No method was asked for. Name one."))
    notes = [f"{error} The study goes on without it." for error in refusals.values()]
    return replace(plan, methods=methods, notes=notes)


def with_extras(draft: Draft, evidence: bool | None, withhold: str | None, repeats: int) -> Draft:
    """Evidence is the default where members are cheap, but not for the first release's runs."""
    plan = draft.plan
    if withhold is not None and evidence is False:
        raise InputError(
            "--withhold is part of the evidence, which --no-evidence turns off. Give one."
        )
    if withhold is not None and plan.members < 2:
        raise InputError("--withhold tests how members differ. Give --members of at least 2.")
    if evidence is None:
        cheap = not plan.trains_on_images and not draft.findings
        evidence = withhold is not None or (cheap and plan.format > 1)
    plan = replace(plan, evidence=evidence, withhold=withhold, repeats=repeats)
    if withhold is not None:
        kind = named_kind(withhold, draft.grades, coordinates(draft.inputs))
        if reason := unusable(kind.cases, judged_splits(plan.splits(draft.grades))):
            raise InputError(f"--withhold {withhold}: {reason}. Choose another kind of case.")
    extras: dict[str, Any] = {"evidence": evidence, "withhold": withhold, "repeats": repeats}
    findings = {
        name: replace(each, plan=replace(each.plan, **extras))
        for name, each in draft.findings.items()
    }
    return replace(draft, plan=plan, findings=findings)
