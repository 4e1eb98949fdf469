"""Estimate each case's true mask by STAPLE. A case's maps are computed only when they are read."""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from ensunc.data.netcdf import BY_CASE
from ensunc.grades.raters import FEWEST_RATERS, UNNAMED_RATER
from ensunc.masks.collection import CaseMasks, Masks, spatial_dims
from ensunc.measures.staple import staple
from ensunc.wording.masks import describe_mask_labels

# What pads the maps of a case that is smaller than the largest.
_PADDING: dict[str, np.generic] = {
    "label": np.int16(-1),
    "majority": np.int16(-1),
    "confidence": np.float32(np.nan),
}


class _MapsByCase(BackendArray):
    def __init__(
        self, compute: Callable[[int], dict[str, np.ndarray]], name: str, shape: tuple[int, ...]
    ) -> None:
        self.compute, self.name = compute, name
        self.shape, self.dtype = shape, _PADDING[name].dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        rows, within = np.arange(self.shape[0])[key[0]], key[1:]
        padded = np.empty(self.shape[1:], self.dtype)
        result = np.empty((rows.size, *padded[within].shape), self.dtype)
        for position, row in enumerate(rows.ravel().tolist()):
            values = self.compute(row)[self.name]
            padded.fill(_PADDING[self.name])
            padded[tuple(map(slice, (1, *values.shape)[-padded.ndim :]))] = values
            result[position] = padded[within]
        return result if rows.ndim else result[0]


def _majority(masks: np.ndarray, classes: int) -> np.ndarray:
    """A tie goes to the higher class, so a structure wins over the background."""
    label, most = np.zeros(masks.shape[1:], np.int8), np.zeros(masks.shape[1:], np.int16)
    for number in range(classes):
        votes = (masks == number).sum(0, dtype=np.int16)
        label[votes >= most] = number
        most = np.maximum(most, votes)
    return label


def _maps_of(case: CaseMasks, classes: int) -> dict[str, np.ndarray]:
    masks = case.masks
    majority = _majority(masks, classes)
    if len(masks) < FEWEST_RATERS:  # Two masks cannot show which of them is wrong.
        unknown = np.full(majority.shape, np.nan, np.float32)
        return {"label": majority, "majority": majority, "confidence": unknown}
    pattern, posterior, _ = staple(masks, classes, case.grid.omitted_pixels)
    label, confidence = posterior.argmax(1).astype(np.int8), posterior.max(1).astype(np.float32)
    return {"label": label[pattern], "majority": majority, "confidence": confidence[pattern]}


def mask_consensus(masks: Masks) -> xr.Dataset:
    labels = np.array(masks.classes.labels, dtype=object)
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(labels), len(labels))))
    shapes, readings = [], []
    marked = np.zeros(2, int)  # The pixels that STAPLE marks, and those that a majority does.
    for row in range(len(masks)):
        case = masks.load(row)
        shapes.append(case.grid.shape)
        readings.append(len(case.masks))
        if len(case.masks) >= FEWEST_RATERS:
            fitted = staple(case.masks, len(labels), case.grid.omitted_pixels)
            for rater, own in zip(case.raters, fitted.counts, strict=True):
                counts[rater or UNNAMED_RATER] += own
            by_staple = (fitted.posterior.argmax(1) > 0)[fitted.pattern]
            marked += [by_staple.sum(), np.count_nonzero(_majority(case.masks, len(labels)))]
    if any(len(shape) == 3 for shape in shapes):  # Among stacks, one image is a stack of one.
        shapes = [(1, *shape)[-3:] for shape in shapes]

    @lru_cache(1)
    def compute(row: int) -> dict[str, np.ndarray]:
        return _maps_of(masks.load(row), len(labels))

    raters = sorted(counts)
    pooled = np.array([counts[rater] for rater in raters]).reshape(-1, len(labels), len(labels))
    with np.errstate(invalid="ignore"):
        confusion = pooled / pooled.sum(2, keepdims=True)
    ds = xr.Dataset(
        {
            "readings": ("case", np.array(readings, np.int32)),
            "confusion": (("rater", "truth", "grade"), confusion),
        },
        {"case": masks.ids, "rater": np.array(raters, object), "truth": labels, "grade": labels},
    )
    if "group" in masks.cases:
        ds["group"] = masks.cases["group"].variable
    shape = (len(masks), *np.max(shapes, axis=0).tolist())
    for name in _PADDING:
        maps = indexing.LazilyIndexedArray(_MapsByCase(compute, name, shape))
        dims = ("case", *spatial_dims(len(shape) - 1))
        ds[name] = xr.Variable(dims, maps, encoding={BY_CASE: True})
    return ds.assign_attrs(summary=describe_mask_labels(ds, *marked))
