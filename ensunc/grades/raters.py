"""Estimate each rater's confusion matrix, accuracy and bias (lean), and test for outliers."""

import numpy as np
import xarray as xr

from ensunc.grades.votes import as_readings, group_codes
from ensunc.latent_class.continuum import accuracy_on_a_continuum
from ensunc.latent_class.fit import LatentClassModel, estimate, fit_latent_classes
from ensunc.latent_class.rater_effects import accuracy_and_lean
from ensunc.latent_class.readings import Readings
from ensunc.measures.resample import LEVEL
from ensunc.measures.survey import exact_interval

_MAX_CONFUSION_CELLS = 5_000_000
# The jackknife leaves out one of this many blocks of groups at a time.
_BLOCKS = 20
_MIN_BLOCKS = 5
# An outlier must differ from the median rater significantly, and also by at least this much.
ACCURACY_GAP = 0.05
LEAN_GAP = 0.1  # In steps of the scale.
FEWEST_RATERS = 3
_FEWEST_SHARED_CASES = 10
# What a result calls the raters who have no name.
UNNAMED_RATER = "(unnamed)"


def rater_statistics(grades: xr.Dataset, intervals: bool, seed: int) -> xr.Dataset:
    """Estimate the statistics of the raters who shared a case with another.

    If they cannot be estimated, the result is empty and `attrs["no_habits"]` gives the reason.
    """
    readings = as_readings(grades)
    compared = np.flatnonzero(readings.compared[:-1])
    if len(compared) < 2 or readings.checked.sum() < _FEWEST_SHARED_CASES:
        return xr.Dataset(attrs={"no_habits": "too few cases were read by two named raters"})
    if readings.raters * readings.grades**2 > _MAX_CONFUSION_CELLS:
        return xr.Dataset(attrs={"no_habits": "there are too many grades for so many raters"})
    values = readings.values
    if values is None:  # Of two grades without an order, the later counts as the higher.
        values = np.arange(readings.grades) * float(readings.grades == 2)
    model = fit_latent_classes(readings, fewest=_FEWEST_SHARED_CASES)
    if model.unlearnable:
        return xr.Dataset(
            attrs={"no_habits": "the raters do not agree significantly more than by chance"}
        )
    readings = model.readings
    accuracy, lean = _accuracy_and_lean(readings, model, values)[:, compared]
    labels = grades["grade"].values
    table = xr.Dataset(
        {
            "confusion": (("rater", "truth", "grade"), model.confusion(compared)),
            "accuracy": ("rater", accuracy),
            "lean": ("rater", lean),
        },
        {"rater": readings.names[compared], "truth": labels, "grade": labels},
    )
    if intervals:
        blocks = _assign_blocks(group_codes(grades), readings, seed)
        if blocks.max() + 1 >= _MIN_BLOCKS:
            variance = _jackknife_variance(readings, model, values, blocks)[:, compared]
            shared = readings.only(readings.shared)
            n_readings = shared.by_rater(np.ones(len(shared.case)))[compared]
            reading_variance = _within_case_variance(shared, values)
            table = _add_intervals(
                table, variance, blocks.max(), n_readings, reading_variance, values
            )
            # The data seldom tell true classes from a continuum, so the interval allows for both.
            if values.any():
                mean = np.average(accuracy, weights=n_readings)
                gap = max(mean - accuracy_on_a_continuum(shared, values), 0)
                table["accuracy_low"] = (table["accuracy_low"] - gap).clip(min=0)
    if len(compared) < FEWEST_RATERS:
        table = table.drop_vars(["accuracy", "accuracy_low", "accuracy_high"], errors="ignore")
    if not values.any():
        return table.drop_vars(["lean", "lean_low", "lean_high"], errors="ignore")
    return table.assign_attrs(highest_grade=str(labels[values.argmax()]))


def _accuracy_and_lean(
    readings: Readings, model: LatentClassModel, values: np.ndarray
) -> np.ndarray:
    return accuracy_and_lean(readings.only(readings.shared), model, values)


def _assign_blocks(groups: np.ndarray, readings: Readings, seed: int) -> np.ndarray:
    """Assign whole groups to blocks, spreading those with a case read twice evenly."""
    informative = np.bincount(groups, readings.checked) > 0
    order = np.random.default_rng(seed).permutation(len(informative))
    order = order[np.argsort(~informative[order], kind="stable")]
    return (np.argsort(order) % min(_BLOCKS, informative.sum()))[groups]


def _jackknife_variance(
    readings: Readings, model: LatentClassModel, values: np.ndarray, blocks: np.ndarray
) -> np.ndarray:
    """Estimate the variance of accuracy and lean from fits that each leave one block out."""
    count = blocks.max() + 1
    estimates = []
    for block in range(count):
        rest = readings.only(blocks[readings.case] != block)
        estimates.append(_accuracy_and_lean(rest, estimate(rest, model), values))
    return (count - 1) * np.var(estimates, axis=0)


def _within_case_variance(shared: Readings, values: np.ndarray) -> float:

    given = values[shared.grade]
    centred = given - (shared.of_case @ given / np.maximum(shared.per_case, 1))[shared.case]
    return float(shared.count @ centred**2 / np.maximum(shared.per_case - 1, 0).sum())


def _add_intervals(
    table: xr.Dataset,
    variance: np.ndarray,
    degrees_of_freedom: int,
    n_readings: np.ndarray,
    reading_variance: float,
    values: np.ndarray,
) -> xr.Dataset:
    """Add confidence intervals for accuracy and lean, and the variable `outlier`.

    No interval is narrower than it would be for independent readings of cases with known grades.
    That floor matters for a rater within one block, whose jackknife variance says nothing.
    """
    from scipy.special import ndtri, stdtrit

    accuracy = table["accuracy"].values
    lean = table["lean"].values

    def intervals_at(tail: float) -> tuple[np.ndarray, np.ndarray]:
        # Korn and Graubard's interval: Clopper and Pearson's, for an effective number of readings.
        t = stdtrit(degrees_of_freedom, 1 - tail)
        spread = np.clip(accuracy, 0.01, 0.99) * np.clip(1 - accuracy, 0.01, 0.99)
        size = np.minimum(
            n_readings, spread / np.maximum(variance[0], 1e-12) * (ndtri(1 - tail) / t) ** 2
        )
        half = t * np.sqrt(np.maximum(variance[1], reading_variance / n_readings))
        return exact_interval(accuracy, size, tail), np.array([lean - half, lean + half])

    for name, (low, high) in zip(("accuracy", "lean"), intervals_at((1 - LEVEL) / 2), strict=True):
        table = table.assign({f"{name}_low": ("rater", low), f"{name}_high": ("rater", high)})
    # Bonferroni correction over all raters, both statistics and both directions.
    accuracy_interval, lean_interval = intervals_at((1 - LEVEL) / (4 * len(n_readings)))
    step = np.ptp(values) / max(len(values) - 1, 1)
    labels_by_statistic = [
        _label_outliers(
            accuracy, accuracy_interval, ACCURACY_GAP, ("less accurate", "more accurate")
        ),
        _label_outliers(lean, lean_interval, LEAN_GAP * step, ("grades low", "grades high")),
    ]
    outlier = ["; ".join(filter(None, both)) for both in zip(*labels_by_statistic, strict=True)]
    return table.assign(outlier=("rater", np.array(outlier, dtype=object)))


def _label_outliers(
    value: np.ndarray, interval: np.ndarray, gap: float, labels: tuple[str, str]
) -> np.ndarray:
    """Give the first label to raters significantly below the median, the second to those above."""
    low, high = interval
    median = np.median(value)
    far = (np.abs(value - median) > gap) & (len(value) >= FEWEST_RATERS)
    return np.select([far & (high < median), far & (low > median)], labels, "")
