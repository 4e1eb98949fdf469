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


def iou_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return 1 - IoU, as `overlap` defines it, for each pair of two stacks of masks (mask, ...)."""
    first, second = first.reshape(len(first), -1), second.reshape(len(second), -1)
    marked = np.flatnonzero(first.any(0) | second.any(0))
    first, second = first[:, marked], second[:, marked]
    sums, classes = np.zeros((2, len(first), len(second)))
    for label in range(1, int(max(first.max(initial=0), second.max(initial=0))) + 1):
        a, b = (first == label).astype(float), (second == label).astype(float)
        both = a @ b.T
        either = a.sum(1)[:, None] + b.sum(1) - both
        sums += (either - both) / np.maximum(either, 1)
        classes += either > 0
    return sums / np.maximum(classes, 1)


def distance_to_others(masks: np.ndarray) -> np.ndarray:
    """Return each mask's mean 1 - IoU with the others, or NaN if there is no other."""
    if len(masks) < 2:
        return np.full(len(masks), np.nan)
    return iou_distances(masks, masks).sum(1) / (len(masks) - 1)


def energy_distance(samples: np.ndarray, masks: np.ndarray) -> float:
    """Return the generalised energy distance, with each mask's pair with itself included."""
    within = iou_distances(samples, samples).mean() + iou_distances(masks, masks).mean()
    return float(2 * iou_distances(samples, masks).mean() - within)


def soft_dice(probability: np.ndarray, shares: np.ndarray) -> float:
    """Return the mean Dice of two maps (structure, ...), over five thresholds."""
    probability, shares = (maps.reshape(len(maps), -1) for maps in (probability, shares))
    dices = []
    for threshold in np.array([0.1, 0.3, 0.5, 0.7, 0.9]) - 1e-6:  # A share at a threshold counts.
        a, b = probability > threshold, shares > threshold
        both, sizes = (a & b).sum(1), a.sum(1) + b.sum(1)
        dices.append(np.mean(2 * both[sizes > 0] / sizes[sizes > 0]) if sizes.any() else 1.0)
    return float(np.mean(dices))
