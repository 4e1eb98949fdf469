"""Each rater's habits, with intervals, and who stands out beyond noise."""

import numpy as np
import xarray as xr

from ensunc.grades.votes import as_readings, group_codes
from ensunc.latent_class.fit import FEWEST_READ_TWICE, LatentClassModel, fit_latent_classes, refit
from ensunc.latent_class.rater_effects import accuracy_and_lean
from ensunc.latent_class.readings import Readings
from ensunc.measures.resample import LEVEL

_MOST_CELLS = 5_000_000
_BLOCKS, _FEWEST_BLOCKS = 20, 5
# An outlier also lies this far from the median rater: in accuracy, and in steps of the scale.
_ACCURACY_GAP, _LEAN_GAP = 0.05, 0.1
FEWEST_RATERS = 3


def rater_table(grades: xr.Dataset, intervals: bool, seed: int) -> xr.Dataset:
    """For the raters who shared a case. Empty, with the reason, if habits cannot be learnt."""
    readings = as_readings(grades)
    compared = np.flatnonzero(readings.compared[:-1])
    if len(compared) < 2 or (readings.per_case > 1).sum() < FEWEST_READ_TWICE:
        return xr.Dataset(attrs={"no_habits": "too few cases were read by two named raters"})
    if readings.raters * readings.grades**2 > _MOST_CELLS:
        return xr.Dataset(attrs={"no_habits": "there are too many grades for so many raters"})
    values = readings.values
    if values is None:  # Of two grades without an order, the later counts as the higher.
        values = np.arange(readings.grades) * float(readings.grades == 2)
    truth = fit_latent_classes(readings)
    accuracy, lean = _skill(readings, truth, values)[:, compared]
    labels = grades["grade"].values
    table = xr.Dataset(
        {
            "confusion": (("rater", "truth", "grade"), truth.confusion(compared)),
            "accuracy": ("rater", accuracy),
            "lean": ("rater", lean),
        },
        {"rater": readings.names[compared], "truth": labels, "grade": labels},
    )
    if intervals:
        blocks = _blocks(group_codes(grades), readings, seed)
        if blocks.max() + 1 >= _FEWEST_BLOCKS:
            variance = _jackknife(readings, truth, values, blocks)[:, compared]
            shared = readings.only(readings.shared)
            cases = shared.by_rater(np.ones(len(shared.case)))[compared]
            table = _with_intervals(
                table, variance, blocks.max(), cases, _noise(shared, values), values
            )
    if len(compared) < FEWEST_RATERS:
        table = table.drop_vars(["accuracy", "accuracy_low", "accuracy_high"], errors="ignore")
    if not values.any():
        return table.drop_vars(["lean", "lean_low", "lean_high"], errors="ignore")
    return table.assign_attrs(highest_grade=str(labels[values.argmax()]))


def _skill(readings: Readings, truth: LatentClassModel, values: np.ndarray) -> np.ndarray:
    return accuracy_and_lean(readings.only(readings.shared), truth, values)


def _blocks(groups: np.ndarray, readings: Readings, seed: int) -> np.ndarray:
    """Each case's block of whole groups. Groups with shared cases are dealt first, and evenly."""
    telling = np.bincount(groups, readings.per_case > 1) > 0
    order = np.random.default_rng(seed).permutation(len(telling))
    order = order[np.argsort(~telling[order], kind="stable")]
    return (np.argsort(order) % min(_BLOCKS, telling.sum()))[groups]


def _jackknife(
    readings: Readings, truth: LatentClassModel, values: np.ndarray, blocks: np.ndarray
) -> np.ndarray:
    """The variance of accuracy and lean, from fits that each leave a block out."""
    count, without = blocks.max() + 1, []
    for block in range(count):
        rest = readings.only(blocks[readings.case] != block)
        without.append(_skill(rest, refit(rest, truth), values))
    return (count - 1) * np.var(without, axis=0)


def _noise(shared: Readings, values: np.ndarray) -> float:
    """The variance of a reading about its case's mean."""
    given = values[shared.grade]
    centred = given - (shared.of_case @ given / np.maximum(shared.per_case, 1))[shared.case]
    return float(shared.count @ centred**2 / np.maximum(shared.per_case - 1, 0).sum())


def _with_intervals(
    table: xr.Dataset,
    variance: np.ndarray,
    freedom: int,
    cases: np.ndarray,
    noise: float,
    values: np.ndarray,
) -> xr.Dataset:
    """No interval is narrower than that of independent readings of known cases.

    A rater within one block has no variance, and so intervals that rule nothing out.
    """
    from scipy.special import betaincinv, ndtri, stdtrit

    accuracy, lean = table["accuracy"].values, table["lean"].values

    def ends(tail: float) -> tuple[np.ndarray, np.ndarray]:
        # Korn and Graubard's interval: Clopper and Pearson's, for an effective number of readings.
        t = stdtrit(freedom, 1 - tail)
        spread = np.clip(accuracy, 0.01, 0.99) * np.clip(1 - accuracy, 0.01, 0.99)
        size = np.minimum(
            cases, spread / np.maximum(variance[0], 1e-12) * (ndtri(1 - tail) / t) ** 2
        )
        right, wrong = size * accuracy + 1e-9, size * (1 - accuracy) + 1e-9
        of_accuracy = [betaincinv(right, wrong + 1, tail), betaincinv(right + 1, wrong, 1 - tail)]
        half = t * np.sqrt(np.maximum(variance[1], noise / cases))
        return np.array(of_accuracy), np.array([lean - half, lean + half])

    for name, (low, high) in zip(("accuracy", "lean"), ends((1 - LEVEL) / 2), strict=True):
        table = table.assign({f"{name}_low": ("rater", low), f"{name}_high": ("rater", high)})
    # One chance in twenty is shared among all raters, both questions and both directions.
    of_accuracy, of_lean = ends((1 - LEVEL) / (4 * len(cases)))
    step = np.ptp(values) / max(len(values) - 1, 1)
    verdicts = [
        _beyond(accuracy, of_accuracy, _ACCURACY_GAP, ("less accurate", "more accurate")),
        _beyond(lean, of_lean, _LEAN_GAP * step, ("grades low", "grades high")),
    ]
    outlier = ["; ".join(filter(None, both)) for both in zip(*verdicts, strict=True)]
    return table.assign(outlier=("rater", np.array(outlier, dtype=object)))


def _beyond(value: np.ndarray, ends: np.ndarray, gap: float, words: tuple[str, str]) -> np.ndarray:
    median = np.median(value)
    far = (np.abs(value - median) > gap) & (len(value) >= FEWEST_RATERS)
    return np.select([far & (ends[1] < median), far & (ends[0] > median)], words, "")
