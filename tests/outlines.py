"""Simulated shapes, with raters whose disagreement is known."""

import numpy as np

from ensunc.measures.overlap import distance_to_others


def shapes(cases, seed=0, size=32, raters=3, truth=0):
    """Return images, masks and each case's mean 1 - IoU among `truth` raters.

    A disc's edge is blurred, and the raters' radii vary as much as the blur is wide.
    """
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.4, 0.6, (cases, 2, 1, 1)) * size
    distance = np.hypot(*np.moveaxis(np.indices((size, size)) - centre, 1, 0))
    radius = rng.uniform(0.15, 0.3, (cases, 1, 1)) * size
    blur = rng.uniform(0.005, 0.06, (cases, 1, 1)) * size
    brightness = 0.15 + 0.7 / (1 + np.exp((distance - radius) / blur))
    images = brightness + 0.04 * rng.normal(size=distance.shape)

    def outlines(case, count):
        return distance[case] < radius[case] + blur[case] * rng.normal(size=(count, 1, 1))

    masks = np.array([outlines(case, raters) for case in range(cases)]).astype(np.int8)
    expected = [distance_to_others(outlines(case, truth)).mean() for case in range(cases) if truth]
    return (255 * images.clip(0, 1)).astype(np.uint8), masks, np.array(expected)
