"""Draw figures of a classifier's quality, for `ensunc.plot` and the report."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ensunc.evaluate.quality import GradePredictions
from ensunc.plot.style import BASELINE, assign_colours, escape, label_axes

_MOST_LABELLED_GRADES = 12
_CURVE_POINTS = 500


def draw_confusion(ax: Axes, predictions: GradePredictions) -> Axes:
    counts = predictions.confusion()
    shares = counts.div(counts.sum(axis=1), axis=0).to_numpy()
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(shares) > _MOST_LABELLED_GRADES:
        ax.figure.colorbar(image, ax=ax, label="share of the row")
    else:
        label_cells(ax, shares, [escape(name) for name in counts.index])
    return label_axes(ax, "predicted grade", "a reader's grade")


def label_cells(ax: Axes, shares: np.ndarray, names: list[str]) -> None:
    if sum(map(len, names)) > 40:
        ax.set_xticks(range(len(names)), names, rotation=45, ha="right")
    else:
        ax.set_xticks(range(len(names)), names)
    ax.set_yticks(range(len(names)), names)
    size = 10 if len(names) < 7 else 6
    for row, column in np.argwhere(np.isfinite(shares)):
        share = shares[row, column]
        colour = "white" if share > 0.55 else "black"
        ax.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour, size=size)


def draw_reliability(ax: Axes, by_name: dict[str, GradePredictions]) -> Axes:
    colours = assign_colours(by_name)
    ax.plot([0, 1], [0, 1], **BASELINE)
    for name, predictions in by_name.items():
        bins = predictions.reliability()
        ax.plot(bins["confidence"], bins["accuracy"], color=colours[name], linewidth=1)
        sizes = 6 + 150 * bins["cases"] / bins["cases"].sum()
        ax.scatter(bins["confidence"], bins["accuracy"], sizes, color=colours[name])
    return label_axes(
        ax,
        "probability of the predicted grade",
        "readers who gave that grade",
        ["perfect calibration", *by_name],
    )


def draw_risk_coverage(ax: Axes, by_name: dict[str, GradePredictions]) -> Axes:
    colours = assign_colours(by_name)
    for name, predictions in by_name.items():
        curve = predictions.risk_coverage()
        # Thin the curve from its end, so that the point for all cases is kept.
        curve = curve.iloc[:: -max(1, len(curve) // _CURVE_POINTS)]
        ax.plot(curve["coverage"], curve["risk"], color=colours[name])
    ax.set(xlim=(0, 1), ylim=(0, None))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return label_axes(
        ax, "share of cases graded, surest first", "readers who gave another grade", list(by_name)
    )
