"""Put readings and held-out predictions on one scale of grades, for the latent class model."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ensunc.analysis.matching import class_places, no_shared_case
from ensunc.analysis.rater_model import GradeModel, RaterModel, rater_model
from ensunc.data.labels import positions
from ensunc.data.marks import has, seen_cases
from ensunc.errors import InputError, format_count, warn
from ensunc.grades.votes import adjudicated_grades, as_grades, as_readings
from ensunc.hints import Predictions
from ensunc.latent_class.fit import LatentClassModel, fit_latent_classes
from ensunc.latent_class.readings import Readings
from ensunc.predictions.dataset import class_values, same_cases
from ensunc.storage import limits
from ensunc.wording.labels import describe_assumed


@dataclass(frozen=True)
class ConsensusInputs:
    """The grades' cases come first in `readings`, followed by any that only have a prediction.

    `scale` holds the names of the grades, and `rows` the position of each predicted case.
    """

    readings: Readings
    scale: np.ndarray
    rows: np.ndarray

    def extend(self, other: "ConsensusInputs | None") -> "ConsensusInputs":
        """Append further cases, which help to estimate the confusion matrices and the link."""
        if other is None:
            return self
        grade_index = positions(other.scale, self.scale)
        if len(grade_index) != len(self.scale) or (grade_index < 0).any():
            raise InputError(
                "The validation predictions have other classes. Give the same model's."
            )
        appended = other.readings
        predicted = appended.probability[:, np.argsort(grade_index)]
        appended = replace(appended, grade=grade_index[appended.grade], probability=predicted)
        return replace(self, readings=self.readings.followed_by(appended))

    def with_adjudicated(self, grades: xr.Dataset) -> "ConsensusInputs":
        """Take the adjudicated grades of these cases, which are the first ones, as true."""
        adjudicated = np.full(self.readings.cases, -1)
        adjudicated[: grades.sizes["case"]] = adjudicated_grades(grades, self.scale)
        return replace(self, readings=replace(self.readings, adjudicated=adjudicated))

    def fit(self) -> LatentClassModel:
        readings = self.readings
        if readings.raters * readings.grades**2 > limits.CONFUSION_CELLS and len(readings.names):
            raise InputError(
                f"{len(readings.names):,} raters with {readings.grades:,} grades are past the "
                f"limit of {limits.CONFUSION_CELLS:,} cells of confusion. Leave out the raters' "
                "names, with grades.drop_vars('reading_rater')."
            )
        fitted = fit_latent_classes(readings)
        if fitted.unlearnable:
            warn(describe_assumed(fitted))
        return fitted


def grade_model(model: RaterModel) -> GradeModel:
    if not isinstance(model, GradeModel):
        raise InputError(
            "A dup dataset predicts disagreement and not the grades, so it says nothing about a "
            "label. Use a uvc or panel dataset."
        )
    return model


def consensus_inputs(grades: xr.Dataset, model: RaterModel | None) -> ConsensusInputs:
    readings = as_readings(grades)
    scale = grades["grade"].values
    if model is None:
        return ConsensusInputs(readings, scale, np.arange(readings.cases))
    model = grade_model(model)
    ds = model.ds
    grade_index = class_places(ds, grades)
    rows = _rows_of_predictions(ds, grades)
    predicted = np.full((max(readings.cases, rows.max() + 1), ds.sizes["class"]), np.nan)
    held_out = ~seen_cases(ds)
    predicted[rows[held_out]] = model.mean[held_out]
    in_classes = replace(
        readings, grade=grade_index[readings.grade], probability=predicted, values=class_values(ds)
    )
    model.check_classes(in_classes.votes[rows])
    _warn_of_unmarked(ds, grades, rows[held_out])
    # The model's scale may have a grade that nobody has given yet, or an order of the grades.
    adds_grade = len(grade_index) < ds.sizes["class"]
    adds_order = readings.values is None and in_classes.values is not None
    if adds_grade or adds_order:
        return ConsensusInputs(in_classes, ds["class"].values, rows)
    return ConsensusInputs(replace(readings, probability=predicted[:, grade_index]), scale, rows)


def _rows_of_predictions(ds: xr.Dataset, grades: xr.Dataset) -> np.ndarray:
    if "case" not in ds.coords or "case" not in grades.coords:
        same_cases(grades, ds, "the grades", "the predictions")
        return np.arange(ds.sizes["case"])
    rows = positions(ds["case"].values, grades["case"].values)
    if (rows < 0).all():
        raise no_shared_case(ds, grades)
    rows[rows < 0] = grades.sizes["case"] + np.arange((rows < 0).sum())
    return rows


def _warn_of_unmarked(ds: xr.Dataset, grades: xr.Dataset, held_out_rows: np.ndarray) -> None:
    training = np.isin(np.flatnonzero(seen_cases(grades)), held_out_rows).sum()
    if training and not has(ds, "split") and not has(ds, "seen_case"):
        warn(
            "The predictions count as held out, though the grades mark "
            f"{format_count(training, 'case')} of them for training or validation. If the model "
            "saw those, leave them out of the predictions."
        )


def validation_inputs(validation: Predictions | None, grades: xr.Dataset) -> ConsensusInputs | None:
    """The graded validation cases, except for those that are also among the `grades`."""
    if validation is None:
        return None
    model = rater_model(validation, grades)
    if "votes" not in model.ds:
        raise InputError(
            "The validation predictions hold no votes, so they cannot show the raters' accuracy. "
            "Merge their grades into them, or leave them out."
        )
    cases = model.ds
    if "case" in cases.coords and "case" in grades.coords:
        cases = cases.isel(case=positions(cases["case"].values, grades["case"].values) < 0)
    return consensus_inputs(as_grades(cases), rater_model(cases)) if cases.sizes["case"] else None
