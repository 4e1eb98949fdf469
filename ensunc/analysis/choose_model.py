"""Choose the `RaterModel` for predictions of grades, of masks or of measurements."""

import xarray as xr

from ensunc.analysis.maps import as_maps
from ensunc.analysis.mask_model import mask_model
from ensunc.analysis.rater_model import RaterModel, rater_model
from ensunc.analysis.regression_model import regression_model
from ensunc.data.findings import one_finding
from ensunc.errors import InputError, checked_tolerance, format_list, warn
from ensunc.grades.answers import kind_of
from ensunc.grades.votes import ONLY_FOR_MEASUREMENTS
from ensunc.hints import Predictions
from ensunc.predictions.layout import Layout, extra_dims
from ensunc.predictions.regression import is_regression

_PREDICTIONS_FOR = {
    "masks": "maps (member, case, class, y, x)",
    "measurements": "each member's mean and variance, through from_arrays",
}


def disagreement_model(
    predictions: Predictions, answers: xr.Dataset | None = None, tolerance: float | None = None
) -> RaterModel:
    """The predictions must suit any `answers`. A `tolerance` replaces the one that they record."""
    model: RaterModel
    predictions = one_finding(predictions)
    tolerance = None if tolerance is None else checked_tolerance(tolerance)
    kind = None if answers is None else kind_of(answers)
    if is_regression(predictions):
        if kind not in (None, "measurements"):
            raise InputError(
                f"The predictions are of measurements, and the raters' answers were read as {kind}."
                " Read their table with `continuous=True`, which is an option of read_grades."
            )
        model = regression_model(predictions)
        return model if tolerance is None else model.with_tolerance(tolerance)
    if (maps := as_maps(predictions)) is not None:
        if kind not in (None, "masks"):
            raise InputError(
                f"The predictions are maps over {format_list(extra_dims(maps['probability']))}, "
                f"and the raters' answers are {kind}. Give their masks, from read_masks, or else "
                "one score for each case, such as ensunc.score(ds)."
            )
        model = mask_model(maps)
    else:
        model = rater_model(predictions, answers if kind == "grades" else None)
        if kind in _PREDICTIONS_FOR and model.layout is not Layout.LOW_HIGH:
            raise InputError(
                f"These predictions are of grades, and the raters' answers are {kind}. Give "
                f"{_PREDICTIONS_FOR[kind]}."
            )
    trained_for = model.record.tolerance
    if tolerance is not None and trained_for is None and kind != "measurements":
        raise InputError(ONLY_FOR_MEASUREMENTS)
    if None not in (tolerance, trained_for) and tolerance != trained_for:
        warn(
            f"dup was trained for a tolerance of {trained_for:g}, and its score stays that. Train "
            f"it again for {tolerance:g}, or use uvc or panel."
        )
    return model
