"""Work out the scale of the training readings, together with their raters' offsets."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ensunc.continuous.raters import RaterEffects
from ensunc.continuous.suspects import find_suspects
from ensunc.grades.answers import unit_of
from ensunc.grades.votes import names_raters, readings
from ensunc.predictions.offsets import NO_OFFSETS, RaterOffsets
from ensunc.predictions.regression import ContinuousScale


def fit_offsets(measurements: xr.Dataset) -> RaterOffsets:
    if not names_raters(measurements):
        return NO_OFFSETS
    effects = RaterEffects.of(find_suspects(measurements).cleaned)
    if effects is None:
        return NO_OFFSETS
    offsets = effects.shrunk()["offset"]
    counts = readings(measurements)["rater"].value_counts()[offsets.index]
    shares = counts / counts.sum()
    return RaterOffsets(
        offsets.index.tolist(), (offsets - offsets @ shares).tolist(), shares.tolist()
    )


def without_offsets(measurements: xr.Dataset, offsets: RaterOffsets) -> np.ndarray:
    values = measurements["reading_value"].values
    if not offsets.rater:
        return values
    return values - np.nan_to_num(offsets.of(measurements["reading_rater"].values))


def fit_scale(training: xr.Dataset) -> ContinuousScale:
    offsets = fit_offsets(training)
    as_given = ContinuousScale.fit(training["reading_value"].values, unit_of(training))
    adjusted = ContinuousScale.fit(without_offsets(training, offsets))
    within = adjusted.within * (adjusted.spread / as_given.spread) ** 2
    return replace(as_given, within=within, offsets=offsets)
