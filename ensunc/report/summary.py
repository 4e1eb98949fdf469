"""The lines that say what a study is of. They are printed at its start, and head its report."""

import xarray as xr

from ensunc.data.findings import UNNAMED
from ensunc.errors import format_list
from ensunc.grades.shared_split import Findings
from ensunc.grades.votes import holds_masks, holds_measurements
from ensunc.runs.plan import StudyPlan
from ensunc.wording.grades import summarise
from ensunc.wording.mask_answers import summarise_masks
from ensunc.wording.measurements import summarise_measurements
from ensunc.wording.names import groups_noun


def describe_data(plan: StudyPlan, findings: Findings) -> list[str]:
    """Describe the grades, the inputs and the split."""
    first = next(iter(findings.values()))
    if UNNAMED in findings:
        lines = describe_grades(plan, first)
    else:
        named = format_list(findings, 50)
        lines = [f"There are {first.sizes['case']:,} cases, and the findings are {named}."]
    return [*lines, f"The inputs are {plan.inputs}.", _describe_split(plan, first)]


def describe_grades(plan: StudyPlan, grades: xr.Dataset) -> list[str]:
    return summarise_answers(grades, plan.settings.measure, plan.settings.high_threshold)


def summarise_answers(answers: xr.Dataset, measure: str, threshold: float) -> list[str]:
    if holds_masks(answers):
        return summarise_masks(answers)
    if holds_measurements(answers):
        return summarise_measurements(answers)
    return summarise(answers, measure, threshold)


def describe_images(plan: StudyPlan) -> list[str]:
    """Name the backbone and the window, if there are any."""
    lines = []
    if plan.backbone:
        lines.append(
            f"The image network is {plan.backbone['architecture']}, at {plan.image_size} pixels."
        )
    return lines + plan.decode_options.describe()


def _describe_split(plan: StudyPlan, grades: xr.Dataset) -> str:
    noun = groups_noun(grades)
    if plan.split_given:
        how = "This follows the split that came with the grades."
    elif noun:
        how = f"All the cases of a {noun.removesuffix('s')} stay together."
    else:
        how = "If a patient or a slide has several cases, name that column with `group`."
    if plan.folds:
        return (
            f"With {plan.folds}-fold cross-validation, each case is predicted by models that were "
            f"not trained on it. {how}"
        )
    train, validation, test = (
        (grades.split == x).sum().item() for x in ("train", "validation", "test")
    )
    return f"There are {train:,} training, {validation:,} validation and {test:,} test cases. {how}"
