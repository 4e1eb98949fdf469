"""Cut-offs that come from validation cases."""

from typing import Any

import numpy as np
import xarray as xr

from ensunc.analysis.decompose import parts_of
from ensunc.analysis.score import score
from ensunc.errors import InputError, warn
from ensunc.results.dataset import as_predictions, marked

EPISTEMIC_QUANTILE = 0.95
_LEVELS = np.linspace(0, 1, 201)


def epistemic(ds: xr.Dataset) -> np.ndarray:
    return parts_of(ds, "entropy", exact=True)["epistemic"].values


def to_save(validation: xr.Dataset) -> dict[str, Any]:
    """The attribute `validation`: quantiles that let later predictions be judged alone."""
    return {
        "members": validation.sizes["member"],
        "cases": validation.sizes["case"],
        "score": np.quantile(score(validation), _LEVELS).tolist(),
        "epistemic": np.quantile(epistemic(validation), _LEVELS).tolist(),
    }


def validation_cases(ds: xr.Dataset, validation: Any) -> xr.Dataset | None:
    if validation is not None:
        return as_predictions(validation)
    own = marked(ds, "validation")
    return ds.isel(case=own) if own.any() else None


def saved_validation(ds: xr.Dataset) -> list[dict[str, Any]]:
    """What `to_save` left, for each fold, if these are still the members that it describes."""
    saved = [attrs.get("validation") for attrs in ds.attrs.get("folds", [ds.attrs])]
    return [
        own for own in saved if isinstance(own, dict) and own.get("members") == ds.sizes["member"]
    ]


def saved_quantile(ds: xr.Dataset, name: str, level: float) -> float | None:
    saved = saved_validation(ds)
    return (
        float(np.mean([np.interp(level, _LEVELS, own[name]) for own in saved])) if saved else None
    )


def epistemic_cutoff(ds: xr.Dataset, validation: Any, level: float) -> float | None:
    if not 0 < level < 1:
        raise InputError(f"epistemic is {level}; give a quantile between 0 and 1, such as 0.95.")
    if (cases := validation_cases(ds, validation)) is not None:
        return float(np.quantile(epistemic(cases), level))
    return saved_quantile(ds, "epistemic", level)


def warn_if_unlike(beyond: np.ndarray, expected: float, what: str) -> bool:
    """Warn if far more cases than expected lie beyond a cut-off."""
    noise = np.sqrt(expected * (1 - expected) / max(len(beyond), 1))
    unlike = bool(len(beyond)) and beyond.mean() > expected + max(0.2, 4.5 * noise)
    if unlike:
        warn(
            f"These cases look unlike the training data: {beyond.mean():.0%} have {what}, where "
            f"{expected:.0%} is usual. Check their source, and trust their scores less."
        )
    return unlike
