"""Work out the scale of the training readings, together with their raters' offsets."""

from dataclasses import replace

import xarray as xr

from ensunc.continuous.raters import RaterEffects
from ensunc.continuous.suspects import find_suspects
from ensunc.grades.answers import unit_of
from ensunc.grades.votes import names_raters, readings
from ensunc.predictions.offsets import NO_OFFSETS, RaterOffsets
from ensunc.predictions.regression import ContinuousScale


def _fit_offsets(measurements: xr.Dataset) -> RaterOffsets:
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


def fit_scale(training: xr.Dataset) -> ContinuousScale:
    scale = ContinuousScale.fit(training["reading_value"].values, unit_of(training))
    return replace(scale, offsets=_fit_offsets(training))
