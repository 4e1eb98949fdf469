"""Predictions for new cases, with a check that they resemble the training cases."""

import numpy as np
import torch
import xarray as xr

from ensunc.analysis import cutoffs
from ensunc.errors import warn
from ensunc.inputs.images import Images
from ensunc.train.adapt import Inputs
from ensunc.train.fit import UNUSUAL_SHARE
from ensunc.train.model import Model

# The root mean square of the features' means, in training standard deviations.
_SHIFT = 0.5


def predict(
    model: Model, inputs: Inputs, device: torch.device, progress: bool = False, check: bool = True
) -> xr.Dataset:
    if isinstance(inputs, Images):
        inputs.hashes(progress)
    data = model.prepared(inputs, sorted(model.members), device, progress)
    ds = model.dataset(data, len(inputs), inputs.ids, device)
    if check:
        _check_likeness(model, data, ds)
    return ds


def _check_likeness(model: Model, data: np.ndarray, ds: xr.Dataset) -> None:
    if model.typical is not None:
        if cutoffs.warn_if_unlike(
            (data**2).mean(1) > model.typical, UNUSUAL_SHARE, "extreme features"
        ):
            return
        shift = float(
            np.sqrt(
                (data[:, : len(model.encoder.numeric if model.encoder else ())].mean(0) ** 2).sum()
                / data.shape[1]
            )
        )
        if shift > _SHIFT + 3 / np.sqrt(len(data)):
            warn(
                f"These cases look unlike the training data: their mean features are {shift:.1f} "
                "standard deviations away. Check their source, and trust their scores less."
            )
            return
    limit = cutoffs.saved_quantile(ds, "epistemic", cutoffs.EPISTEMIC_QUANTILE)
    if limit is not None and ds.attrs["validation"]["cases"] >= 40:
        cutoffs.warn_if_unlike(
            cutoffs.epistemic(ds) > limit,
            1 - cutoffs.EPISTEMIC_QUANTILE,
            "high epistemic uncertainty",
        )
