"""A simulated screening cohort, whose raters know something that the photograph hides."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from ensunc.recipes.reproductions import common

import ensunc

_SIZE = 48


def _grade(severity: np.ndarray) -> np.ndarray:
    return np.clip(np.round(severity), 1, 5).astype(int)


def cohort(patients: int, raters: tuple[int, int], seed: int) -> tuple[Any, xr.Dataset]:
    """Two eyes a patient. Spots show the severity; haze makes raters less consistent.

    Each patient's history shifts every rater's grade alike, and is not in the image.
    """
    rng, eyes = np.random.default_rng(seed), 2 * patients
    visible = 0.6 + rng.gamma(1.6, 0.9, patients).repeat(2) + rng.normal(0, 0.2, eyes)
    severity, haze = visible + rng.normal(0, 0.6, patients).repeat(2), rng.beta(0.8, 1.4, eyes)
    x, y = np.meshgrid(*[np.linspace(-1, 1, _SIZE)] * 2)
    images = np.empty((eyes, _SIZE, _SIZE, 3), dtype=np.uint8)
    for eye in range(eyes):
        places = rng.uniform(-0.6, 0.6, (2, int(np.clip(4 * (visible[eye] - 0.6), 0, 20)), 1, 1))
        spots = np.exp(-((x - places[0]) ** 2 + (y - places[1]) ** 2) / 0.004).sum(0).clip(0, 1)
        retina = np.array([0.75, 0.3, 0.15]) + spots[..., None] * np.array([0.2, 0.6, 0.2])
        hazy = retina + 0.5 * haze[eye] * (0.6 - retina) + rng.normal(0, 0.02, retina.shape)
        images[eye] = 255 * hazy.clip(0, 1) * (x**2 + y**2 < 0.95)[..., None]
    read = np.arange(eyes).repeat(rng.integers(raters[0], raters[1] + 1, eyes))
    ids = np.array([f"{seed}-{number // 2}{'LR'[number % 2]}" for number in range(eyes)])
    table = {
        "case": ids[read],
        "patient": [f"{seed}-{eye // 2:06d}" for eye in read],
        "grade": _grade(severity[read] + rng.normal(0, 0.1 + 0.6 * haze[read])),
        "adjudicated": _grade(severity)[read],
    }
    grades = ensunc.read_grades(pd.DataFrame(table), classes=range(1, 6))
    return ensunc.read_images(images, cases=ids), common.dataset(grades)


def random_grades(ids: np.ndarray, seed: int) -> xr.Dataset:
    """Three meaningless grades for each photograph, to exercise the machinery on real images."""
    cases = ids.repeat(3)
    patients = [re.sub(r"_?(left|right|L|R)$", "", case) for case in cases]
    grades = np.random.default_rng(seed).choice([1, 2, 3], len(cases), p=[0.8, 0.1, 0.1])
    table = pd.DataFrame({"case": cases, "patient": patients, "grade": grades})
    return common.dataset(ensunc.read_grades(table, classes=range(1, 6)))
