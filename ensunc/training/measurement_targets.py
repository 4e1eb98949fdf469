"""`MeasurementTargets`: raters' continuous measurements as what an ensemble learns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.config.settings import Settings
from ensunc.continuous.scale import fit_scale
from ensunc.errors import NothingToLearn
from ensunc.grades.answers import count_readings
from ensunc.measures.differences import (
    Moments,
    case_medians,
    cases_that_vary,
    default_tolerance,
    share_of_pairs,
)
from ensunc.objectives.base import Objective
from ensunc.predictions.layout import GradeScale, Layout
from ensunc.training.targets import Targets


class MeasurementTargets(Targets):
    @cached_property
    def values(self) -> np.ndarray:
        return self.cases["reading_value"].values

    @cached_property
    def scale(self) -> GradeScale:
        return GradeScale(0, continuous=fit_scale(self.cases.isel(case=self.rows("train"))))

    def usable_rows(self, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
        counts = count_readings(self.cases)
        usable = counts >= max(settings.min_raters, 2 if settings.method == "dup" else 1)
        train, validation = (rows[usable[rows]] for rows in map(self.rows, ("train", "validation")))
        values = self.values[train]
        if settings.method != "uvc" and not cases_that_vary(values).any():
            raise NothingToLearn(
                f"No training case has two readings that differ, so {settings.method} has nothing "
                "to learn from. Add such cases, or use uvc."
            )
        if len(np.unique(values[~np.isnan(values)])) < 2:
            raise NothingToLearn(
                "Every training reading is the same, so there is nothing to learn. Check them."
            )
        if settings.method == "dup":
            assert settings.tolerance is not None
            shares = share_of_pairs(values, settings.tolerance)
            if not shares.any() or (shares == 1).all():
                raise NothingToLearn(
                    f"DUP has nothing to learn from: {shares.mean():.0%} of the training pairs "
                    f"differ by more than {settings.tolerance:g}. Change `tolerance`."
                )
        self.require_validation(validation, settings)
        return train, validation

    def fingerprinted(self) -> Sequence[object]:
        names = [name for name in ("reading_value", "reading_rater", "split") if name in self.cases]
        return [self.cases[name].values.ravel() for name in names]

    def provenance(self, objective: Objective, train: np.ndarray) -> dict[str, object]:
        return self.panel_sizes(train)

    def as_numbers(self) -> np.ndarray:
        """These are ranks of the cases' values and spreads, which a mistyped value hardly moves."""
        columns = pd.DataFrame({0: case_medians(self.values), 1: _spreads(self.values)})
        is_training = self.cases["split"].values == "train"
        return columns[is_training].rank(pct=True).reindex(columns.index).to_numpy()

    def observed(self, objective: Objective) -> np.ndarray:
        """These are the shares of pairs that agree and differ, or the readings' mean and number."""
        if objective.layout is Layout.LOW_HIGH:
            return objective.targets(self.cases, self.rows("train"))
        moments = Moments.of(self.values)
        return np.column_stack([moments.mean, moments.readings])


def _spreads(values: np.ndarray) -> np.ndarray:
    """They are rounded, so that equal ones stay tied in any unit."""
    variances = Moments.of(values).variance
    return (variances / (np.nanvar(values) or 1)).astype(np.float32)


def with_tolerance(
    settings: Settings, measurements: xr.Dataset, split: np.ndarray | None = None
) -> tuple[Settings, xr.Dataset]:
    """Record the tolerance in both. If none was given, it is chosen from the training cases.

    It stays None if no training case has two readings.
    """
    tolerance = settings.tolerance
    if tolerance is None:
        parts = measurements["split"].values if split is None else split
        tolerance = default_tolerance(measurements["reading_value"].values[parts == "train"])
    was_chosen = tolerance != settings.tolerance
    measurements = measurements.assign_attrs(tolerance=tolerance, tolerance_was_chosen=was_chosen)
    return replace(settings, tolerance=tolerance), measurements
