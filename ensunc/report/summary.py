"""The lines that say what a study is of. They are printed at its start, and head its report."""

import xarray as xr

from ensunc.data.findings import UNNAMED
from ensunc.errors import format_list
from ensunc.grades.shared_split import Findings
from ensunc.runs.plan import StudyPlan
from ensunc.wording.grades import summarise


def describe_data(plan: StudyPlan, findings: Findings) -> list[str]:
    """Describe the grades, the inputs and the split."""
    first = next(iter(findings.values()))
    if UNNAMED in findings:
        lines = describe_grades(plan, first)
    else:
        lines = [f"Findings: {format_list(findings, 50)}; {first.sizes['case']:,} cases."]
    return [*lines, f"Inputs: {plan.inputs}.", _describe_split(plan, first)]


def describe_grades(plan: StudyPlan, grades: xr.Dataset) -> list[str]:
    return summarise(grades, plan.settings.measure, plan.settings.high_threshold)


def describe_images(plan: StudyPlan) -> list[str]:
    """Name the backbone and the window, if there are any."""
    lines = []
    if plan.backbone:
        lines.append(f"Backbone: {plan.backbone['architecture']} at {plan.image_size} px.")
    return lines + plan.decode_options.describe()


def _describe_split(plan: StudyPlan, grades: xr.Dataset) -> str:
    unit = "group" if "group" in grades else "case (name patients or slides with `group`)"
    if plan.folds:
        how = "as given" if plan.split_given else f"by {unit}"
        return (
            f"Split: {plan.folds} folds {how}; each case is predicted by models that never saw it."
        )
    parts = grades.split.values
    counts = [f"{(parts == part).sum():,} {part}" for part in ("train", "validation", "test")]
    how = "as given" if plan.split_given else f"stratified, by {unit}"
    return f"Split: {', '.join(counts)}; {how}."
