"""Draw figures of continuous measurements."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ensunc.continuous.raters import compared_readings
from ensunc.grades.answers import unit_of
from ensunc.measures.differences import all_pairs
from ensunc.plot.style import BASELINE, BLUE, GREEN, RED, label_axes
from ensunc.wording.names import unit_of_difference

_MOST_POINTS = 4000


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    shown = np.sort(np.random.default_rng(0).permutation(len(x))[:_MOST_POINTS])
    size, alpha = (20, 0.8) if len(x) < 200 else (7, 0.4)
    ax.scatter(x[shown], y[shown], size, GREEN, alpha=alpha, linewidths=0, rasterized=True)


def _in_brackets(unit: str) -> str:
    return f" ({unit})" if unit else ""


def draw_bland_altman(ax: Axes, measurements: xr.Dataset, agreement: xr.Dataset) -> Axes:
    """Unless there are exactly two named raters, each pair is drawn in a random order."""
    table = compared_readings(measurements)[0].sort_values("rater", kind="stable")
    by_slot = table.assign(slot=table.groupby("case").cumcount())
    _, first, second = all_pairs(by_slot.pivot_table("value", "case", "slot").to_numpy())
    differences = first - second
    if "difference" not in agreement.attrs:
        differences *= np.random.default_rng(0).choice([-1, 1], len(differences))
    _scatter(ax, (first + second) / 2, differences)
    for name in ("lower_limit", "upper_limit", "bias"):
        if np.isfinite(agreement.get(f"{name}_low", np.nan)):
            ends = (float(agreement[name + end]) for end in ("_low", "_high"))
            ax.axhspan(*ends, color="0.5", alpha=0.15, linewidth=0)
        colour, style = (BLUE, "-") if name == "bias" else (RED, "--")
        ax.axhline(float(agreement[name]), color=colour, linestyle=style, linewidth=1.2)
    unit = unit_of(measurements)
    difference = agreement.attrs.get("difference", "difference between two readers")
    labels = ["95% limits of agreement", "mean difference"]
    difference += _in_brackets(unit_of_difference(unit))
    return label_axes(ax, f"mean of the two readings{_in_brackets(unit)}", difference, labels)


def draw_predicted_values(ax: Axes, predicted: np.ndarray, observed: np.ndarray, unit: str) -> Axes:
    _scatter(ax, predicted, observed)
    ends = [predicted.min(), predicted.max()]
    ax.plot(ends, ends, **BASELINE)
    unit = _in_brackets(unit)
    return label_axes(ax, f"predicted value{unit}", f"mean reading{unit}", ["perfect prediction"])
