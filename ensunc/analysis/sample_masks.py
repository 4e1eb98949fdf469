"""`sample_masks`: draw outlines that a rater might give."""

import numpy as np
import xarray as xr

from ensunc.analysis.maps import as_maps
from ensunc.analysis.mask_model import SAMPLES, mask_model
from ensunc.data.maps import MapStore
from ensunc.data.marks import with_marks
from ensunc.errors import InputError, require_at_least
from ensunc.grades.votes import case_coords


def sample_masks(
    ds: xr.Dataset | xr.DataArray, samples: int = SAMPLES, *, seed: int = 0
) -> xr.DataArray:
    """Draw masks that a rater might give for each case.

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        Predicted maps (member, case, class, [z,] y, x), in which class 0 is the background.
    samples : int, default 16
        The number of masks for each case.
    seed : int, default 0
        The seed of the draws.

    Returns
    -------
    xarray.DataArray
        Class numbers (case, sample, [z,] y, x). A case that is smaller than the largest is padded
        with -1. The masks are kept in a temporary file, and read as they are needed.

    Notes
    -----
    A `panel` dataset holds whole masks, and these are drawn. For any other, a mask is the pixels
    whose mean probability is above one random threshold, so that the pixels vary together.

    A case's masks are drawn systematically. Each is a fair draw, but they are not independent:
    together they cover the range from sparing to generous outlines evenly.

    Examples
    --------
    >>> from ensunc import from_arrays
    >>> ds = from_arrays(positive=[[[[0.0, 0.25, 1.0]]]])
    >>> sample_masks(ds, 8).sum("sample").values.tolist()
    [[[0, 2, 8]]]
    """
    require_at_least("samples", samples, 1)
    require_at_least("seed", seed, 0)
    maps = as_maps(ds)
    if maps is None:
        raise InputError(
            "These predictions are no maps, so there are no masks to draw. Give those of a uvc or "
            "panel ensemble that was trained on masks."
        )
    model, store = mask_model(maps), MapStore()
    _ = model.summaries  # This checks that the values are probabilities.
    for row in range(model.ds.sizes["case"]):
        store.append(mask=model.sample(row, model.probability(row).mean(0), samples, seed))
    masks = store.variable("mask", ["case", "sample"], with_z="z" in maps.dims)
    result = xr.Dataset({"mask": masks}, case_coords(model.ds))["mask"]
    result.attrs["classes"] = np.asarray(model.ds["class"].values).tolist()
    return with_marks(result, model.ds)
