"""The report's details on the readers: how well they agree, and where their readings help most."""

from dataclasses import dataclass

import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import GradeModel
from ensunc.errors import NothingToJudge, suppress_warnings
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.reference_raters import resolve_reference_raters
from ensunc.evaluate.replay import replay_held_out
from ensunc.plot.policies import draw_replay
from ensunc.report.pictures import Picture
from ensunc.wording.grades import describe_outliers, format_coefficients, format_raters
from ensunc.wording.replay import (
    describe_reference,
    describe_saving,
    describe_training_cost,
    error_table,
    summarise_saving,
)

_MOST_RATERS = 30
_MOST_MATRICES = 12
_MOST_GRADES_IN_MATRIX = 10
_BUDGETS = (1, 1.25, 1.5, 2)
# Beyond these sizes, a replay would take longer than the rest of the report.
_MOST_CELLS = 100_000  # Held-out cases times grades.
_MOST_GRADES = 50
_MOST_TRAINING_CASES = 3000
_NOT_TESTED = (
    "Finding a disagreement does not always change a case's final label. Whether rereading makes "
    "the labels more accurate could not be tested here."
)


def coefficients_table(agreement: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame({"Value": format_coefficients(agreement)}).rename_axis("Coefficient")


def readers_table(agreement: xr.Dataset) -> pd.DataFrame:
    return format_raters(agreement, _MOST_RATERS).rename_axis("Reader")


def outliers(agreement: xr.Dataset) -> str:
    return describe_outliers(agreement)


def confusion_tables(agreement: xr.Dataset) -> list[pd.DataFrame]:
    if "confusion" not in agreement or agreement.sizes["grade"] > _MOST_GRADES_IN_MATRIX:
        return []
    readers = [name for name in readers_table(agreement).index if name][:_MOST_MATRICES]
    return [
        agreement["confusion"].sel(rater=name).to_pandas().map("{:.0%}".format).rename_axis(name)
        for name in readers
    ]


@dataclass(frozen=True)
class Replayed:
    """A replay in words. Without a `table`, `details` says why there was none."""

    headline: str
    details: str
    table: xr.Dataset | None = None
    reference: str = ""

    @property
    def saving(self) -> float | None:
        """The share of readings that is shown to be saved, or None if that could not be tested."""
        if self.table is None or pd.isna(self.table.attrs["twice_error"]):
            return None
        return float(self.table.attrs["saving"])

    @property
    def errors(self) -> pd.DataFrame:
        assert self.table is not None
        return error_table(self.table)

    @property
    def picture(self) -> Picture:
        caption = (
            "The shading is the 95% confidence interval for rereading the least certain labels "
            "first."
        )
        return Picture(draw_replay, (self.table,), caption)


def replay_for_report(held_out: HeldOut, name: str | None, grades: xr.Dataset) -> Replayed:
    if name is None or not isinstance(held_out.models.get(name), GradeModel):
        return Replayed(_NOT_TESTED, "That test needs a model that predicts the grades.")
    if held_out.grades.votes.size > _MOST_CELLS or grades.sizes["grade"] > _MOST_GRADES:
        return Replayed(
            _NOT_TESTED,
            "There are too many cases or grades for the report to test it. The command ensunc "
            "replay does so.",
        )
    try:
        with suppress_warnings():  # The page itself says what the reference is.
            raters = resolve_reference_raters([grades], named=None)
            result = replay_held_out(
                held_out, name, _BUDGETS, raters, seed=0, most_training_cases=_MOST_TRAINING_CASES
            )
    except NothingToJudge as error:
        return Replayed(_NOT_TESTED, str(error))
    table = result.table
    reference = describe_reference(result.is_adjudicated, result.reference_raters)
    details = [
        describe_saving(table, reference, result.is_adjudicated),
        describe_training_cost(held_out.grades, held_out.training),
    ]
    return Replayed(summarise_saving(table, reference), " ".join(details), table, reference)
