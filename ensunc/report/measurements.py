"""`MeasurementReport`: the five answers when the readers gave continuous measurements."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import labelled_parts
from ensunc.continuous.agreement import measurement_agreement
from ensunc.continuous.icc import agreement_draws
from ensunc.continuous.raters import compared_readings
from ensunc.continuous.suspects import describe_suspects, find_suspects
from ensunc.data.findings import UNNAMED
from ensunc.errors import format_list
from ensunc.evaluate.decision import calibration_bins
from ensunc.evaluate.pooled import disagreement_rates
from ensunc.evaluate.regression_quality import RegressionPredictions
from ensunc.grades.answers import unit_of
from ensunc.measures.resample import RESAMPLES
from ensunc.plot.measurements import draw_bland_altman, draw_predicted_values
from ensunc.plot.scores import draw_calibration, draw_split
from ensunc.report.finding import Answer, FindingReport
from ensunc.report.pictures import Picture
from ensunc.wording import measurements
from ensunc.wording.names import (
    as_difference,
    name_target,
    score_phrase,
    style_for,
    with_interval,
)

_MOST_SUSPECTS = 20
# Suspects matter if the spread between readers falls to this share without them.
_NOTICEABLE = 0.95


class MeasurementReport(FindingReport):
    details = "measurement_details.html"
    how_methods_work = measurements.HOW_METHODS_WORK
    predicted = "the measurement"

    @cached_property
    def agreement(self) -> xr.Dataset:
        return measurement_agreement(self.grades, RESAMPLES, seed=0)

    @cached_property
    def suspects(self) -> pd.DataFrame:
        return find_suspects(self.grades).table

    @property
    def outcome(self) -> str:
        return name_target(self.table)

    def describe_readings(self) -> str:
        unit = unit_of(self.grades)
        return f"Readers gave each case a measurement{f', in {unit}' if unit else ''}."

    def format_readings(self, row: int) -> str:
        values = self.scored.grades["reading_value"].values[row]
        return format_list([f"{value:g}" for value in np.sort(values[~np.isnan(values)])])

    def _disagreement(self) -> Answer:
        agreement, tolerance = self.agreement, self.table.attrs["tolerance"]
        _, rate = disagreement_rates({UNNAMED: self.grades.assign_attrs(tolerance=tolerance)})
        amount = as_difference(tolerance, unit_of(self.grades))
        lead = (
            f"Two readers of the same case differed by more than {amount} in "
            f"{with_interval(float(rate.value), float(rate.low), float(rate.high), '.0%')} of "
            "comparisons."
        )
        paragraphs = [
            f"That difference is called the tolerance. {measurements.describe_icc(agreement)}",
            measurements.describe_limits(agreement),
            self._describe_without_suspects(),
            measurements.describe_offsets(agreement, tolerance),
        ]
        caption = "A Bland-Altman plot. Each dot is a pair of readings of one case."
        picture = Picture(draw_bland_altman, (self.grades, agreement), caption)
        return Answer(lead, paragraphs, picture=picture)

    def _describe_without_suspects(self) -> str:
        """The result is empty unless the cases with a suspect change the agreement noticeably."""
        if self.suspects.empty:
            return ""
        others = self.grades.isel(case=~np.isin(self.grades["case"], self.suspects["case"]))
        table, _ = compared_readings(others)
        if table["case"].nunique() < 2:
            return ""
        icc, within_sd, _, lower, upper = agreement_draws(table, 0, 0).values[:, 0]
        if within_sd > _NOTICEABLE * float(self.agreement["within_sd"]):
            return ""
        style, suspects = style_for(within_sd), describe_suspects(self.suspects, self.names_cases)
        return (
            f"These figures may mislead. {suspects} Without any case that has such a reading, the "
            f"ICC would be {icc:z.3f}, and the limits of agreement {lower:{style}} and "
            f"{upper:{style}}."
        )

    def _describe_after_first(self, table: xr.Dataset, score: str) -> str:
        return measurements.describe_after_first(table, score)

    def _prediction(self) -> Answer:
        answer = super()._prediction()
        definition, recommended, *after_first = answer.paragraphs
        recommended += f" {measurements.describe_value_baseline(self.table, self.score)}"
        return replace(answer, paragraphs=[definition, recommended, *after_first])

    def _describe_final_labels(self) -> str:
        return ""

    def _cautions(self) -> Answer:
        answer, suspects = super()._cautions(), describe_suspects(self.suspects, self.names_cases)
        was_chosen = self.grades.attrs.get("tolerance_was_chosen")
        bullets = [
            measurements.describe_tolerance(self.grades) if was_chosen else "",
            suspects and f"{suspects} The figures include every reading, so correct any mistake.",
            measurements.describe_coverage(
                self.comparisons.qualities.get(self.chosen.get("read", ""))
            ),
        ]
        return replace(answer, bullets=[*filter(None, bullets), *answer.bullets])

    def readers_table(self) -> pd.DataFrame:
        return measurements.readers_table(self.agreement)

    def suspects_table(self) -> pd.DataFrame:
        table = self.suspects.head(_MOST_SUSPECTS)
        numbers = table[["value", "other_readings"]].map("{:g}".format, na_action="ignore")
        columns = ["Reading", "Median of the case's other readings"]
        shown = numbers.set_axis(columns, axis=1).fillna("none").assign(Reader=table["rater"])
        if self.names_cases:
            return shown.set_axis(pd.Index(table["case"], name="Case"))
        return shown.set_axis(table.index + 1)

    def calibration_pictures(self) -> list[Picture]:
        bins = {x: calibration_bins(self.scored, x) for x in self.comparisons.held_out.models}
        caption = f"The probability that {self.outcome}."
        return [Picture(draw_calibration, (bins,), caption)] if bins else []

    def source_pictures(self) -> list[Picture]:
        model = self.comparisons.held_out.models[self.chosen["read"]]
        parts = labelled_parts(model.parts("variance"), model, "variance")
        caption = (
            f"The sources of uncertainty, case by case, by {score_phrase(self.chosen['read'])}."
        )
        return [Picture(draw_split, (parts,), caption)]

    def quality_pictures(self) -> list[Picture]:
        predictions = self.comparisons.predictions[self.chosen["read"]]
        assert isinstance(predictions, RegressionPredictions)
        caption = f"Each test case's mean reading, against {score_phrase(self.chosen['read'])}."
        data = (predictions.means.mean(0), np.nanmean(predictions.values, axis=1))
        return [Picture(draw_predicted_values, (*data, unit_of(self.grades)), caption)]
