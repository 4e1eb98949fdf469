"""Grades as a dict by finding, and one split of the cases that all the findings share."""

from collections.abc import Callable

import xarray as xr

from ensunc.data.findings import UNNAMED
from ensunc.grades.answers import MaskFiles, as_answers
from ensunc.grades.splits import all_findings, checked_findings, with_split_of
from ensunc.hints import Grades

# Each finding's grades, all on the same cases. A lone dataset is under `UNNAMED`.
Findings = dict[str, xr.Dataset]


def as_findings(grades: Grades | MaskFiles) -> Findings:
    if isinstance(grades, xr.DataTree) and grades.children:
        return checked_findings(grades)
    return {UNNAMED: as_answers(grades)}


def split_together(findings: Findings, split: Callable[[xr.Dataset], xr.Dataset]) -> Findings:
    """Call `split` once, on votes that stand for all the findings, and give each its result."""
    if UNNAMED in findings:
        return {UNNAMED: split(findings[UNNAMED])}
    return with_split_of(split(all_findings(findings)), findings)
