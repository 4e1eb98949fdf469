"""Compare two masks, each an array of class numbers in which 0 is the background."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Overlap(NamedTuple):
    dice: float
    iou: float
    # NaN unless some class is in both masks.
    surface_distance: float


def overlap(first: np.ndarray, second: np.ndarray, spacing: Sequence[float]) -> Overlap:
    """Average over the classes that either mask has. For two empty masks, Dice and IoU are 1."""
    dices, ious, distances = [], [], []
    for label in np.union1d(first[first > 0], second[second > 0]):
        a, b = first == label, second == label
        both, sizes = np.count_nonzero(a & b), np.count_nonzero(a) + np.count_nonzero(b)
        dices.append(2 * both / sizes)
        ious.append(both / (sizes - both))
        if a.any() and b.any():
            distances.append(surface_distance(a, b, spacing))
    if not dices:
        return Overlap(1.0, 1.0, np.nan)
    distance = float(np.mean(distances)) if distances else np.nan
    return Overlap(float(np.mean(dices)), float(np.mean(ious)), distance)


def surface_distance(a: np.ndarray, b: np.ndarray, spacing: Sequence[float]) -> float:
    """Return the mean distance from each pixel on either surface to the nearest on the other."""
    from scipy.spatial import KDTree

    steps = [step for step, size in zip(spacing, a.shape, strict=True) if size > 1]
    if not steps:
        return 0.0
    on_a, on_b = (_surface_points(mask.squeeze()) * steps for mask in (a, b))
    distances = [KDTree(to).query(start)[0] for start, to in ((on_a, on_b), (on_b, on_a))]
    return float(np.concatenate(distances).mean())


def _surface_points(mask: np.ndarray) -> np.ndarray:
    """List the pixels that share a side with the background, or with the edge of the image."""
    from scipy.ndimage import binary_erosion, find_objects

    (box,) = find_objects(mask.view(np.uint8))
    return np.argwhere(mask[box] & ~binary_erosion(mask[box])) + [side.start for side in box]
