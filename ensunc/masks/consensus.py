"""Estimate each case's true mask by STAPLE, and by a majority."""

from collections import defaultdict

import numpy as np
import xarray as xr

from ensunc.data.maps import MapStore, as_volume
from ensunc.grades.answers import count_readings
from ensunc.grades.raters import FEWEST_RATERS, UNNAMED_RATER
from ensunc.masks.dataset import case_masks
from ensunc.measures.staple import staple
from ensunc.wording.masks import describe_mask_labels

_TYPES = {"label": np.int16, "majority": np.int16, "confidence": np.float32}


def _majority(masks: np.ndarray, classes: int) -> np.ndarray:
    """A tie goes to the higher class, so a structure wins over the background."""
    label, most = np.zeros(masks.shape[1:], np.int8), np.zeros(masks.shape[1:], np.int16)
    for number in range(classes):
        votes = (masks == number).sum(0, dtype=np.int16)
        label[votes >= most] = number
        most = np.maximum(most, votes)
    return label


def mask_consensus(masks: xr.Dataset) -> xr.Dataset:
    labels = masks["grade"].values
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(labels), len(labels))))
    marked = np.zeros(2, int)  # The pixels that STAPLE marks, and those that a majority does.
    store = MapStore()
    for row in range(masks.sizes["case"]):
        case = case_masks(masks, row)
        label = majority = _majority(case.masks, len(labels))
        confidence = np.full(majority.shape, np.nan)
        if len(case.masks) >= FEWEST_RATERS:  # Two masks cannot show which of them is wrong.
            pattern, posterior, by_rater = staple(case.masks, len(labels), case.grid.omitted_pixels)
            label, confidence = posterior.argmax(1)[pattern], posterior.max(1)[pattern]
            for rater, own in zip(case.raters, by_rater, strict=True):
                counts[rater or UNNAMED_RATER] += own
            marked += [np.count_nonzero(label), np.count_nonzero(majority)]
        maps = {"label": label, "majority": majority, "confidence": confidence}
        store.append(**{name: as_volume(maps[name]).astype(_TYPES[name]) for name in maps})

    raters = sorted(counts)
    pooled = np.array([counts[rater] for rater in raters]).reshape(-1, len(labels), len(labels))
    with np.errstate(invalid="ignore"):
        confusion = pooled / pooled.sum(2, keepdims=True)
    ds = xr.Dataset(
        {
            "readings": ("case", count_readings(masks).astype(np.int32)),
            "confusion": (("rater", "truth", "grade"), confusion),
        },
        {
            "case": masks["case"].values,
            "rater": np.array(raters, object),
            "truth": labels,
            "grade": labels,
        },
    )
    if "group" in masks:
        ds["group"] = masks["group"].variable
    for name in _TYPES:
        ds[name] = store.variable(name, ["case"], with_z="z" in masks.dims)
    return ds.assign_attrs(summary=describe_mask_labels(ds, *marked))
