"""Read and check everything that a study is given, and plan it, before anything is written."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from ensunc import compat
from ensunc.config.routing import needs_two_stages
from ensunc.config.study import StudyConfig
from ensunc.config.table import GradeTable
from ensunc.continuous.agreement import measurement_agreement
from ensunc.continuous.suspects import LIMITED_EFFECT, warn_of_suspects
from ensunc.data.findings import UNNAMED
from ensunc.data.labels import as_text
from ensunc.errors import InputError, NothingToLearn, prefix_messages
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.grades.answers import kind_of, pair_disagreement
from ensunc.grades.privacy import without_paths
from ensunc.grades.read import read_grades
from ensunc.grades.shared_split import Findings, as_findings
from ensunc.grades.votes import holds_masks
from ensunc.inputs.adapt import match_to_grades
from ensunc.inputs.base import Inputs
from ensunc.inputs.feature_files import FeatureTable
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.multimodal import images_in
from ensunc.inputs.validation import refuse_validation_set
from ensunc.masks.read import lists_masks, read_masks
from ensunc.objectives import check_method_options
from ensunc.runs.folder import RunFolder
from ensunc.runs.plan import StudyPlan
from ensunc.storage.files import file_digests, paths_in
from ensunc.study.experiments import evidence_splits, why_not_withheld
from ensunc.study.inputs import training_inputs
from ensunc.study.splits import count_folds, each_split, is_split_given, split_findings
from ensunc.study.stages import stage_settings
from ensunc.study.validation import add_validation_set, warn_if_held_out_vary
from ensunc.study.withhold import as_points, cases_meeting
from ensunc.training.measurement_targets import with_tolerance
from ensunc.training.stages import targets_of


@dataclass(frozen=True)
class Draft:
    config: StudyConfig
    plan: StudyPlan
    # The grades, with their split or folds, and the inputs in the same order.
    findings: Findings
    inputs: Inputs
    # For each finding, the methods that have nothing to learn, with the reason.
    left_out: dict[str, dict[str, NothingToLearn]]

    def plan_of(self, finding: str) -> StudyPlan:
        """Return the plan for the folder of one of several findings."""
        left_out = self.left_out[finding]
        methods = [method for method in self.plan.asked if method not in left_out]
        notes = _notes(left_out)
        return replace(self.plan, finding=finding, findings=[], methods=methods, notes=notes)


def draft_study(config: StudyConfig, folder: RunFolder) -> Draft:
    """Read, check and split the data, and decide the plan. Nothing is written.

    If the folder holds a study that an earlier release began, that release's defaults apply.
    """
    check_method_options(config.settings, config.method_names)
    findings = _read_findings(config)
    kind = kind_of(next(iter(findings.values())))
    on_masks = kind == "masks"
    if on_masks:
        _check_options_for_masks(config)
    inputs = training_inputs(config, on_masks)
    if config.validation is not None:
        inputs, findings = add_validation_set(config, inputs, findings)
    images = images_in(inputs)
    earlier = folder.earlier_plan()
    first_format = earlier.first_format if earlier else compat.RUN_FORMAT
    if earlier:
        config = compat.config_for_resuming(config, first_format, images is not None)
        inputs = compat.features_for_resuming(inputs, first_format)
        findings = compat.grades_for_resuming(findings, folder.grades_by_finding(), first_format)

    settings, several_findings = config.settings.for_answers(kind), UNNAMED not in findings
    two_stage = config.two_stage or needs_two_stages(settings, several_findings)
    settings.check_suits(images is not None)
    settings.warn_of_ignored(images is not None, two_stage)
    if not several_findings:
        _require_disagreement(findings[UNNAMED])

    for grades in findings.values():  # Any finding's answers may be among the features.
        inputs = match_to_grades(inputs, grades)
    given = next(iter(findings.values()))
    has_ids = "case" in given.coords or inputs.ids is not None
    findings, inputs = with_labels(findings, inputs)
    findings = split_findings(findings, config.folds, settings)
    warn_if_held_out_vary(inputs, next(iter(findings.values())))
    if kind == "measurements":
        warn_of_suspects(findings[UNNAMED], LIMITED_EFFECT)
        first_split = each_split(findings[UNNAMED], settings)[0]
        settings, findings[UNNAMED] = with_tolerance(settings, findings[UNNAMED], first_split)
        _require_disputed_measurements(findings[UNNAMED])

    plan = StudyPlan(
        settings=settings.without_paths(),
        asked=config.method_names,
        methods=config.method_names,
        folds=count_folds(next(iter(findings.values()))),
        two_stage=two_stage,
        inputs=inputs.describe(),
        decode_options=DecodeOptions(images.crop if images else None, level=0),
        has_ids=has_ids,
        split_given=is_split_given(given, config.folds),
        sources=[*given.attrs.get("sources", ()), *_table_digests(config)],
        withhold=config.withhold,
        repeats=config.repeats,
        first_format=first_format,
    )
    is_cheap = plan.trains_only_heads and not several_findings
    default_evidence = is_cheap or config.withhold is not None
    plan = replace(plan, evidence=default_evidence if config.evidence is None else config.evidence)
    draft = _without_untrainable(Draft(config, plan, findings, inputs, left_out={}))
    _check_withhold(draft)
    return draft


def _read_findings(config: StudyConfig) -> Findings:
    if isinstance(config.grades, GradeTable):
        return as_findings(config.grades.grades)
    if lists_masks(config.grades):
        return as_findings(read_masks(config.grades))
    paths = paths_in(config.grades)
    return as_findings(read_grades(paths) if paths else config.grades)


def _check_options_for_masks(config: StudyConfig) -> None:
    refuse_validation_set(config.validation)
    if config.two_stage or config.features is not None or config.images is None:
        raise InputError(
            "Masks are predicted from their images, in one stage. Give `images`, and leave out "
            "`features` and `two_stage`."
        )


def _table_digests(config: StudyConfig) -> list[str]:
    features = config.features
    given = paths_in(features.path if isinstance(features, FeatureTable) else features)
    image_lists = [path for path in paths_in(config.images) if Path(path).expanduser().is_file()]
    return file_digests([*given, *image_lists])


def with_labels(findings: Findings, inputs: Inputs) -> tuple[Findings, Inputs]:
    """Number any cases and grades that have no names, and drop columns that hold paths."""
    labelled = {}
    for name, grades in findings.items():
        if "case" not in grades.coords:
            ids = as_text(range(len(inputs))) if inputs.ids is None else inputs.ids
            grades = grades.assign_coords(case=ids)
        if "votes" in grades and "grade" not in grades.coords:
            grades = grades.assign_coords(grade=as_text(range(grades.sizes["grade"])))
        labelled[name] = without_paths(grades)
    return labelled, inputs.with_ids(as_text(grades.case.values))


def _without_untrainable(draft: Draft) -> Draft:
    """Leave out each method, and each of several findings, that has nothing to learn."""
    findings, left_out = {}, {}
    finding_notes: list[str] = []
    method_notes: list[str] = []
    for name, grades in draft.findings.items():
        try:
            left_out[name] = _untrainable_methods(draft.plan, grades)
            if name != UNNAMED:
                _require_test_disputes(grades)
        except NothingToLearn as error:
            if name == UNNAMED:
                raise
            finding_notes.append(f"{name} is left out. {error}")
            continue
        findings[name] = grades
        method_notes += [f"{name}: {note}" if name else note for note in _notes(left_out[name])]
        if not holds_masks(grades):
            with prefix_messages(name):
                warn_of_tie_breaks(grades)
    if not findings:
        raise NothingToLearn(" ".join(["No finding has anything to learn.", *finding_notes]))
    methods = [m for m in draft.plan.asked if any(m not in left_out[name] for name in findings)]
    names = [name for name in findings if name != UNNAMED]
    plan = replace(draft.plan, methods=methods, findings=names, notes=finding_notes + method_notes)
    return replace(draft, plan=plan, findings=findings, left_out=left_out)


def _untrainable_methods(plan: StudyPlan, grades: xr.Dataset) -> dict[str, NothingToLearn]:
    """Say why a method cannot be trained in some fold. If none can be, raise the first reason."""
    _require_disagreement(grades)
    by_method = stage_settings(plan, plan.settings.seed, on_images=False).by_method
    reasons: dict[str, NothingToLearn] = {}
    for parts in each_split(grades, plan.settings):
        targets = targets_of(grades.assign(split=("case", parts)))
        for method, settings in by_method.items():
            if method not in reasons and (reason := targets.why_unusable(settings)):
                reasons[method] = reason
    if len(reasons) == len(by_method):
        raise next(iter(reasons.values()))
    return reasons


def _notes(left_out: dict[str, NothingToLearn]) -> list[str]:
    return [f"{reason} The study goes on without it." for reason in left_out.values()]


def _require_disagreement(grades: xr.Dataset) -> None:
    if not (pair_disagreement(grades.assign_attrs(tolerance=0)) > 0).any():
        raise NothingToLearn(
            "No two raters differ on any case, so there is no disagreement to predict. Check that "
            "the table has each rater's own answer and not a consensus."
        )


def _require_disputed_measurements(measurements: xr.Dataset) -> None:
    tolerance, shares = measurements.attrs["tolerance"], pair_disagreement(measurements)
    measurement_agreement(measurements, resamples=0, seed=0)  # The report cannot do without it.
    if tolerance is None:
        raise NothingToLearn("No training case has two readings. Add some, or give `tolerance`.")
    if np.nanmean(shares) in (0, 1):
        raise NothingToLearn(
            f"{np.nanmean(shares):.0%} of the pairs of readings differ by more than {tolerance:g}, "
            "so there is nothing to predict. Give another `tolerance`, in the readings' own unit."
        )


def _require_test_disputes(grades: xr.Dataset) -> None:
    """One finding that cannot be evaluated must not stop the study of the others."""
    shares = pair_disagreement(grades)
    if "split" in grades:
        shares = shares[grades.split.values == "test"]
    if not np.any(shares > 0) or not np.any(shares < 1):
        raise NothingToLearn(
            "Its raters differ on none of the test cases, or on all. With `folds`, every case is "
            "tested."
        )


def _check_withhold(draft: Draft) -> None:
    condition = draft.plan.withhold
    if condition is None:
        return
    withheld = cases_meeting(condition, draft.findings, as_points(draft.inputs))
    splits = each_split(next(iter(draft.findings.values())), draft.plan.settings)
    if reason := why_not_withheld(withheld.cases, evidence_splits(splits)):
        raise InputError(f"`withhold={condition!r}`: {reason}. Choose another kind of case.")
