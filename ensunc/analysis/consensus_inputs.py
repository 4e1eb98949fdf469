"""`ConsensusInputs`: the readings of some cases and a model's held-out opinion of them, on one scale."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ensunc.analysis.matching import class_places, no_shared_case
from ensunc.analysis.rater_model import GradeModel, RaterModel, rater_model
from ensunc.data.labels import positions
from ensunc.data.marks import has, seen_cases
from ensunc.errors import InputError, format_count, warn
from ensunc.grades.votes import as_grades, as_readings
from ensunc.hints import Predictions
from ensunc.latent_class.fit import FEWEST_READ_TWICE, LatentClassModel, fit_latent_classes
from ensunc.latent_class.readings import Readings
from ensunc.predictions.dataset import class_values, same_cases
from ensunc.storage import limits


@dataclass(frozen=True)
class ConsensusInputs:
    """The grades' cases come first, then any that only the model has. `rows` are the model's."""

    readings: Readings
    scale: np.ndarray
    rows: np.ndarray

    def with_background(self, other: "ConsensusInputs | None") -> "ConsensusInputs":
        """With further cases at the end, which teach the raters' habits and the model's link."""
        if other is None:
            return self
        place = positions(other.scale, self.scale)
        if len(place) != len(self.scale) or (place < 0).any():
            raise InputError(
                "The validation predictions have other classes. Give the same model's."
            )
        further = other.readings
        opinion = further.opinion[:, np.argsort(place)]
        further = replace(further, grade=place[further.grade], opinion=opinion)
        return replace(self, readings=self.readings.followed_by(further))

    def decide(self) -> LatentClassModel:
        readings = self.readings
        if readings.raters * readings.grades**2 > limits.CONFUSION_CELLS and len(readings.names):
            raise InputError(
                f"{len(readings.names):,} raters with {readings.grades:,} grades are past the "
                f"limit of {limits.CONFUSION_CELLS:,} cells of confusion. Leave out the raters' "
                "names, with grades.drop_vars('reading_rater')."
            )
        truth = fit_latent_classes(readings)
        if truth.assumed:
            twice = format_count(int((readings.per_case > 1).sum()), "case")
            warn(
                f"Raters' habits are learnt from cases with two or more readings. There are {twice}"
                ", so the confidence is assumed: it takes "
                f"{np.diag(truth.confusion()).mean():.0%} of readings to be right. Have at "
                f"least {FEWEST_READ_TWICE} cases read again."
            )
        return truth


def grade_model(model: RaterModel) -> GradeModel:
    if not isinstance(model, GradeModel):
        raise InputError(
            "A dup dataset predicts disagreement and not the grades, so it has no opinion on a "
            "label. Use a uvc or panel dataset."
        )
    return model


def consensus_inputs(grades: xr.Dataset, model: RaterModel | None) -> ConsensusInputs:
    readings, scale = as_readings(grades), grades["grade"].values
    if model is None:
        return ConsensusInputs(readings, scale, np.arange(readings.cases))
    model = grade_model(model)
    ds, place = model.ds, class_places(model.ds, grades)
    rows = _rows_among(ds, grades)
    opinion = np.full((max(readings.cases, rows.max() + 1), ds.sizes["class"]), np.nan)
    held_out = ~seen_cases(ds)
    opinion[rows[held_out]] = model.mean[held_out]
    in_classes = replace(
        readings, grade=place[readings.grade], opinion=opinion, values=class_values(ds)
    )
    model.check_classes(in_classes.votes[rows])
    _warn_of_unmarked(ds, grades, rows[held_out])
    # The model's scale may have a grade that nobody has given yet, or an order that the grades
    # lack.
    if len(place) < ds.sizes["class"] or (
        readings.values is None and in_classes.values is not None
    ):
        return ConsensusInputs(in_classes, ds["class"].values, rows)
    return ConsensusInputs(replace(readings, opinion=opinion[:, place]), scale, rows)


def _rows_among(ds: xr.Dataset, grades: xr.Dataset) -> np.ndarray:
    if "case" not in ds.coords or "case" not in grades.coords:
        same_cases(grades, ds, "the grades", "the predictions")
        return np.arange(ds.sizes["case"])
    rows = positions(ds["case"].values, grades["case"].values)
    if (rows < 0).all():
        raise no_shared_case(ds, grades)
    rows[rows < 0] = grades.sizes["case"] + np.arange((rows < 0).sum())
    return rows


def _warn_of_unmarked(ds: xr.Dataset, grades: xr.Dataset, voted: np.ndarray) -> None:
    training = np.isin(np.flatnonzero(seen_cases(grades)), voted).sum()
    if training and not has(ds, "split") and not has(ds, "seen_case"):
        warn(
            "The predictions count as held out, though the grades mark "
            f"{format_count(training, 'case')} of them for training or validation. If the model saw "
            "those, leave them out of the predictions."
        )


def background(validation: Predictions | None, so_far: xr.Dataset) -> ConsensusInputs | None:
    """Earlier cases with their votes, but for any that the grades so far hold too."""
    if validation is None:
        return None
    model = rater_model(validation, so_far)
    if "votes" not in model.ds:
        raise InputError(
            "The validation predictions hold no votes, so they cannot teach the raters' habits. "
            "Merge their grades into them, or leave them out."
        )
    cases = model.ds
    if "case" in cases.coords and "case" in so_far.coords:
        cases = cases.isel(case=positions(cases["case"].values, so_far["case"].values) < 0)
    return consensus_inputs(as_grades(cases), rater_model(cases)) if cases.sizes["case"] else None
