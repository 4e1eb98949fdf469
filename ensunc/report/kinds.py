"""The parts of a report that depend on whether the readers gave grades, measurements or masks."""

import xarray as xr

from ensunc.grades.answers import kind_of
from ensunc.report.finding import FindingReport
from ensunc.report.masks import MaskReport
from ensunc.report.measurements import MeasurementReport

_REPORTS = {"grades": FindingReport, "measurements": MeasurementReport, "masks": MaskReport}


def report_class(answers: xr.Dataset) -> type[FindingReport]:
    return _REPORTS[kind_of(answers)]
