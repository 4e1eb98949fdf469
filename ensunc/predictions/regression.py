"""Datasets that predict a continuous reading, as each member's `mean` and `variance`."""

from dataclasses import asdict, dataclass, replace
from typing import Any, TypeGuard

import numpy as np
import xarray as xr

from ensunc.errors import InputError
from ensunc.measures.differences import Moments, case_medians, resolution_of
from ensunc.predictions.offsets import NO_OFFSETS, RaterOffsets

# The variables (member, case). Only `panel` has the last, which is a part of `variance`.
REGRESSION = ("mean", "variance", "rater_variance")


@dataclass(frozen=True)
class ContinuousScale:
    """What the training readings were like. Networks work in multiples of `spread` from `centre`.

    `within` is a typical variance among one case's readings, in those multiples.
    """

    centre: float
    spread: float
    within: float
    resolution: float
    unit: str = ""
    offsets: RaterOffsets = NO_OFFSETS

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ContinuousScale":
        return replace(cls(**stored), offsets=RaterOffsets(**stored["offsets"]))

    @classmethod
    def fit(cls, values: np.ndarray, unit: str = "") -> "ContinuousScale":
        """Take readings (case, slot). The extremes are clipped, since they may be mistyped."""
        readings = values[~np.isnan(values)]
        if len(np.unique(readings)) < 2:
            raise InputError("Every reading is the same, so there is nothing to learn. Check them.")
        clipped = np.clip(readings, *np.quantile(readings, [0.05, 0.95], method="nearest"))
        spread = float(clipped.std() if np.ptp(clipped) else readings.std())
        variances = Moments.of(values / spread).variance
        variances = variances[variances > 1e-12]
        within = float(np.median(variances)) if len(variances) else 0.5
        centre = float(np.nanmedian(case_medians(values)))
        return cls(centre, spread, within, resolution_of(values), unit)

    @property
    def least_variance(self) -> float:
        """Without this floor, equal readings would have an infinite likelihood."""
        return float(np.clip((self.resolution / self.spread) ** 2 / 12, 1e-9, self.within / 10))


def is_regression(ds: object) -> TypeGuard[xr.Dataset]:
    if not isinstance(ds, xr.Dataset) or "probability" in ds:
        return False
    return all(name in ds and ds[name].dtype.kind == "f" for name in REGRESSION[:2])


def regression_dataset(predicted: dict[str, np.ndarray], scale: ContinuousScale) -> xr.Dataset:
    ds = xr.Dataset({name: (("member", "case"), x.astype(float)) for name, x in predicted.items()})
    if scale.offsets.rater:
        ds.attrs["rater_offsets"] = asdict(scale.offsets)
    if scale.unit:
        for name, variable in ds.items():
            variable.attrs["units"] = scale.unit if name == "mean" else squared(scale.unit)
    return ds.assign_attrs(resolution=scale.resolution)


def squared(unit: str) -> str:
    return f"{unit}^2" if unit.isalpha() else f"({unit})^2"
