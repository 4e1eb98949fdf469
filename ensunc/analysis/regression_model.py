"""Predicted means and variances as a model of the measurements that raters give."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.matching import no_shared_case
from ensunc.analysis.rater_model import PARTS, RaterModel, read_record
from ensunc.data.labels import positions
from ensunc.errors import InputError, format_count, format_list, warn
from ensunc.grades.answers import unit_of
from ensunc.grades.votes import names_raters
from ensunc.hints import Grade, Measure
from ensunc.measures.differences import Moments, case_medians, chance_beyond
from ensunc.measures.significance import FEWEST_CASES
from ensunc.predictions.dataset import as_regression, same_cases
from ensunc.predictions.layout import Layout
from ensunc.predictions.offsets import NO_OFFSETS, RaterOffsets

NEEDS_TOLERANCE = (
    "Say how far two measurements may differ and still agree. Give that as `tolerance`, in their "
    "own unit."
)
# Readings do not belong to the predictions if most are this many standard deviations away.
_FAR = 4
# Offsets matter from this share of the variance between raters.
_NOTABLE_OFFSETS = 0.25


class RegressionModel(RaterModel):
    """Each member predicts one reading. Raters are taken to be independent, given the input."""

    layout = Layout.GRADES
    uses_readings = True

    @property
    def measure(self) -> Measure:
        return "variance"

    @cached_property
    def mean(self) -> np.ndarray:
        return self.ds["mean"].values.mean(0)

    def parts(self, measure: Measure, exact: bool = False) -> dict[str, np.ndarray]:
        """Split the variance of one reading, by the law of total variance."""
        aleatoric, epistemic = self.ds["variance"].values.mean(0), self.ds["mean"].values.var(0)
        return dict(zip(PARTS, (aleatoric + epistemic, aleatoric, epistemic), strict=True))

    @property
    def epistemic_bits(self) -> np.ndarray:
        """This is the epistemic entropy, if the members' means are normally distributed."""
        return np.log2(self.uncertainty["total"] / self.uncertainty["aleatoric"]) / 2

    @cached_property
    def between_raters(self) -> np.ndarray:
        """The variance among the readings of one case."""
        return self.ds["variance"].values.mean(0)

    def with_tolerance(self, tolerance: float) -> "RegressionModel":
        record = replace(self.record, tolerance=tolerance)
        return replace(self, ds=self.ds.assign_attrs(tolerance=tolerance), record=record)

    def _chance(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        if self.record.tolerance is None:
            raise InputError(NEEDS_TOLERANCE)
        resolution = self.ds.attrs.get("resolution", 0.0)
        return chance_beyond(mean, variance, self.record.tolerance, resolution)

    def _offsets_by_fold(self, case: np.ndarray) -> Iterator[tuple[np.ndarray, RaterOffsets]]:
        """Yield a mask of these cases, with the offsets that were fitted for their ensemble."""
        folds = self.ds.attrs.get("folds") if "fold" in self.ds else None
        fold = self.ds["fold"].values[case] if folds else np.zeros(len(case))
        for number, attrs in enumerate(folds or [self.ds.attrs]):
            stored = attrs.get("rater_offsets")
            yield fold == number, RaterOffsets(**stored) if stored else NO_OFFSETS

    def score(self, measure: Measure | None = None, threshold: float | None = None) -> np.ndarray:
        scores = np.empty(len(self.mean))
        for rows, offsets in self._offsets_by_fold(np.arange(len(scores))):
            gaps, chances = offsets.between_two()
            factor, error = offsets.split(self.between_raters[rows, None])
            scores[rows] = (self._chance(factor * gaps, 2 * error) * chances).sum(1)
        return scores

    def two_differ(self, cutoff: Grade | None = None) -> np.ndarray:
        return self.score()

    def after_readings(
        self, case: np.ndarray, values: np.ndarray, raters: np.ndarray
    ) -> np.ndarray:
        """The chance that the next reading is beyond the tolerance from the mean of `values`.

        These readings (case, slot), minus their `raters`' offsets, update the prediction of the
        case's own value by Bayes' rule.
        """
        scores = np.empty(len(case))
        for rows, offsets in self._offsets_by_fold(case):
            so_far, known = Moments.of(values[rows]), offsets.of(raters[rows])
            between, prior_mean = self.between_raters[case[rows]], self.mean[case[rows]]
            factor, error = offsets.split(between)
            of_case = np.maximum(self.uncertainty["total"][case[rows]] - between, 0)
            unknown_share = 1 - np.isfinite(known).sum(1) / so_far.readings
            of_mean = (error + unknown_share * (between - error)) / so_far.readings
            prior_weight = of_mean / (of_mean + of_case)
            adjusted = so_far.mean - factor * np.nansum(known, axis=1) / so_far.readings
            shift = adjusted + prior_weight * (prior_mean - adjusted) - so_far.mean
            variance = error + prior_weight * of_case
            next_offsets, chances = offsets.of_next(raters[rows])
            beyond = self._chance(
                shift[:, None] + np.outer(factor, next_offsets), variance[:, None]
            )
            scores[rows] = (beyond * chances).sum(1)
        return scores

    def after_one_reading(self, first: pd.DataFrame) -> np.ndarray:
        """Do so for each first reading, which has a `case`, a `value` and a `rater`."""
        values, raters = first[["value"]].to_numpy(), first[["rater"]].to_numpy(object)
        return self.after_readings(first["case"].to_numpy(), values, raters)

    def next_differs(self, given: xr.Dataset) -> np.ndarray:
        if "case" in self.ds.coords:
            rows = positions(self.ds["case"].values, given["case"].values)
        else:
            rows = np.arange(same_cases(given, self.ds, "the readings", "the means").sizes["case"])
        values = np.where(rows[:, None] >= 0, given["reading_value"].values[rows], np.nan)
        so_far = Moments.of(values)
        read = np.flatnonzero(so_far.readings)
        if not len(read):
            raise no_shared_case(self.ds, given)
        self.check_readings(values, unit_of(given))
        if len(unread := self.ds["case"].values[so_far.readings == 0]):
            warn(
                f"There is no reading yet of {format_count(len(unread), 'case')} "
                f"({format_list(unread, 3)}). Such a case is scored by the chance that any two "
                "raters differ."
            )
        scores = self.score()
        raters = np.full(values.shape, "", dtype=object)
        if names_raters(given):
            raters = np.where(np.isnan(values), "", given["reading_rater"].values[rows])
        self._warn_of_unknown_raters(read, raters[read])
        scores[read] = self.after_readings(read, values[read], raters[read])
        return scores

    def _warn_of_unknown_raters(self, case: np.ndarray, raters: np.ndarray) -> None:
        _, offsets = next(self._offsets_by_fold(case))
        matter = offsets.variance > _NOTABLE_OFFSETS * np.median(self.between_raters)
        if matter and np.isnan(offsets.of(raters)).all():
            warn(
                "The raters' offsets matter, but these readings name none of the raters of "
                f"training ({format_list(offsets.rater)}). The scores are more exact if they do, "
                "in a column that is given as `rater` or `raters`."
            )

    def check_readings(self, values: np.ndarray, unit: str) -> None:
        """Make sure that readings (case, slot) of these cases are in the predictions' unit."""
        own_unit = self.ds["mean"].attrs.get("units")
        if own_unit and unit and own_unit.casefold() != unit.casefold():
            raise InputError(
                f"The predictions are in {own_unit}, and the readings in {unit}. Convert the "
                "readings."
            )
        medians = case_medians(values)
        read = ~np.isnan(medians)
        distances = abs(medians - self.mean)[read] / np.sqrt(self.uncertainty["total"][read])
        typical, predicted = medians[read], self.mean[read]
        is_narrow = len(typical) >= FEWEST_CASES and typical.std() < predicted.std() / _FAR
        if is_narrow or (len(typical) > 2 and np.median(distances) > _FAR):
            warn(
                f"The readings do not fit the predictions. Their median is {np.median(typical):.3g}"
                f", and that of the predictions is {np.median(predicted):.3g}. Check that both "
                "have the same unit and the same case ids."
            )


class PanelRegressionModel(RegressionModel):
    """A case has a true value that the input does not wholly show, and raters spread around it."""

    layout = Layout.MIXTURE

    @cached_property
    def between_raters(self) -> np.ndarray:
        return self.ds["rater_variance"].values.mean(0)

    def parts(self, measure: Measure, exact: bool = False) -> dict[str, np.ndarray]:
        parts = super().parts(measure)
        hidden = np.maximum(parts["aleatoric"] - self.between_raters, 0)
        return parts | {"between_raters": self.between_raters, "hidden": hidden}


def regression_model(predictions: xr.Dataset) -> RegressionModel:
    ds = as_regression(predictions)
    model_class = PanelRegressionModel if "rater_variance" in ds else RegressionModel
    return model_class(ds, read_record(ds, model_class.layout))
