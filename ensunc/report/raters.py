"""The report's sections on the raters: how well they agree, and where their readings help most."""

import xarray as xr

from ensunc.analysis.rater_model import GradeModel
from ensunc.data.findings import one_finding
from ensunc.errors import NothingToJudge, suppress_warnings
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.reference_raters import resolve_reference_raters
from ensunc.evaluate.replay import replay_held_out
from ensunc.grades.agreement import agreement
from ensunc.plot.policies import draw_replay
from ensunc.report.pictures import render_figure
from ensunc.report.sections import Section
from ensunc.wording.grades import describe_outliers, format_coefficients, format_raters
from ensunc.wording.replay import (
    describe_reference,
    describe_saving,
    describe_training_cost,
    error_table,
)

_MOST_RATERS = 30
_MOST_MATRICES = 12
_MOST_GRADES_IN_MATRIX = 10
_BUDGETS = (1, 1.25, 1.5, 2)
# Beyond these sizes, a replay would take longer than the rest of the report.
_MOST_CELLS = 100_000  # Held-out cases times grades.
_MOST_GRADES = 50
_MOST_TRAINING_CASES = 3000


def agreement_section(grades: xr.Dataset) -> Section:
    result = one_finding(agreement(grades))
    table = format_raters(result, _MOST_RATERS)
    matrices = {}
    if "confusion" in result and result.sizes["grade"] <= _MOST_GRADES_IN_MATRIX:
        names = [name for name in table.index if name][:_MOST_MATRICES]
        matrices = {name: result["confusion"].sel(rater=name).to_pandas() for name in names}
    return result.attrs | {
        "kappa": float(result.kappa),
        "coefficients": format_coefficients(result),
        "count": result.sizes.get("rater", 0),
        "table": table,
        "outliers": describe_outliers(result),
        "matrices": matrices,
    }


def replay_section(held_out: HeldOut, name: str, grades: xr.Dataset) -> Section:
    if not isinstance(held_out.models.get(name), GradeModel):
        return {}
    if held_out.grades.votes.size > _MOST_CELLS or grades.sizes["grade"] > _MOST_GRADES:
        return {
            "skipped": "These are too many cases or grades to replay here; `ensunc replay` does it."
        }
    try:
        with suppress_warnings():  # The page itself says what the reference is.
            raters = resolve_reference_raters([grades], named=None)
            result = replay_held_out(
                held_out, name, _BUDGETS, raters, seed=0, most_training_cases=_MOST_TRAINING_CASES
            )
    except NothingToJudge as error:
        return {"skipped": str(error)}
    table = result.table
    reference = describe_reference(result.is_adjudicated, result.reference_raters)
    return {
        "model": name,
        "cases": table.attrs["cases"],
        "summary": describe_saving(table, reference, result.is_adjudicated),
        "training": describe_training_cost(held_out.grades, held_out.training),
        "readings_set_aside": not result.is_adjudicated and not result.reference_raters,
        "figure": render_figure(draw_replay, table),
        "errors": error_table(table),
    }
