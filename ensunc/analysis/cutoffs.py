"""Cut-offs from validation cases, and warnings about new cases that exceed them too often."""

import numpy as np
import xarray as xr

from ensunc.analysis.choose_model import disagreement_model
from ensunc.analysis.rater_model import RaterModel
from ensunc.analysis.record import LEVELS, SavedQuantiles
from ensunc.analysis.regression_model import RegressionModel
from ensunc.data.marks import marked
from ensunc.errors import InputError, format_count, warn
from ensunc.hints import Predictions

EPISTEMIC_QUANTILE = 0.95
# With fewer validation cases, their 95th percentile says little.
_MIN_VALIDATION_CASES = 40


def quantiles_to_save(validation: xr.Dataset) -> SavedQuantiles:
    """Summarise validation cases as quantiles, against which later predictions are judged."""
    model = disagreement_model(validation)
    has_score = not isinstance(model, RegressionModel) or model.record.tolerance is not None
    return {
        "members": validation.sizes["member"],
        "cases": validation.sizes["case"],
        "score": np.quantile(model.score(), LEVELS).tolist() if has_score else [],
        "epistemic": np.quantile(model.uncertainty["epistemic"], LEVELS).tolist(),
    }


def validation_cases(model: RaterModel, validation: Predictions | None) -> xr.Dataset | None:
    """The given validation cases, or else those that the dataset marks as such.

    Returns None if fewer are marked than the saved quantiles describe, since those are then better.
    """
    if validation is not None:
        cases = disagreement_model(validation).ds
        trained_on = int(marked(cases, "train").sum())
        if trained_on:
            warn(
                f"The validation predictions hold {format_count(trained_on, 'training case')}, "
                "which makes the cut-offs too optimistic. Leave them out."
            )
        return cases
    rows = marked(model.ds, "validation")
    return model.ds.isel(case=rows) if rows.sum() >= max(1, model.record.validation_cases) else None


def epistemic_cutoff(
    model: RaterModel, validation: Predictions | None, level: float
) -> float | None:
    if not 0 < level < 1:
        raise InputError(f"`epistemic` is {level}. Give a quantile between 0 and 1, such as 0.95.")
    cases = validation_cases(model, validation)
    if cases is None:
        return model.record.epistemic_quantile(level)
    return float(np.quantile(disagreement_model(cases).uncertainty["epistemic"], level))


def warn_if_unsure(model: RaterModel) -> None:
    """Warn if the members differ on far more of these cases than they did in validation."""
    limit = model.record.epistemic_quantile(EPISTEMIC_QUANTILE)
    if limit is not None and model.record.validation_cases >= _MIN_VALIDATION_CASES:
        beyond = model.uncertainty["epistemic"] > limit
        warn_if_unlike(beyond, 1 - EPISTEMIC_QUANTILE, "high epistemic uncertainty")


def warn_if_unlike(beyond: np.ndarray, expected: float, what: str) -> bool:
    """Warn if far more cases than expected lie beyond a cut-off."""
    standard_error = np.sqrt(expected * (1 - expected) / max(len(beyond), 1))
    unlike = bool(beyond.sum() >= 3 and beyond.mean() > expected + max(0.2, 4.5 * standard_error))
    if unlike:
        warn(
            f"These cases look unlike the training data: {beyond.mean():.0%} have {what}, where "
            f"{expected:.0%} is usual. Check their source, and trust their scores less."
        )
    return unlike
