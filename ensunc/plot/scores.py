"""Draw figures of disagreement scores from computed results, for `ensunc.plot` and the report."""

from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter, PercentFormatter

from ensunc.evaluate.scored import ScoredCases
from ensunc.plot.style import (
    BASELINE,
    BLUE,
    GREEN,
    ORANGE,
    PINK,
    add_legend,
    assign_colours,
    label_axes,
)

_MOST_POINTS = 4000


def draw_roc(ax: Axes, scored: ScoredCases, names: list[str]) -> Axes:
    colours = assign_colours(names)
    ax.plot([0, 1], [0, 1], **BASELINE)
    for name in names:
        (tp,), (fp,) = scored.ranking(name).cumulative_weights()
        ax.plot(fp / fp[-1], tp / tp[-1], color=colours[name])
    ax.set(xlim=(0, 1), ylim=(0, 1.01))
    return label_axes(ax, "share of agreements flagged", "share of disagreements flagged", names)


def draw_budget(ax: Axes, curves: xr.Dataset) -> Axes:
    names = curves.score.values.tolist()
    colours = assign_colours(names)
    ax.plot([0, 1], [0, 1], **BASELINE)
    for name in names:
        curve = curves.sel(score=name)
        ax.plot(curve.budget, curve.caught, color=colours[name])
        ax.fill_between(
            curve.budget, curve.low, curve.high, color=colours[name], alpha=0.13, linewidth=0
        )
    ax.set(xlim=(0, 1), ylim=(0, 1.01))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return label_axes(ax, "cases read again", "disagreements caught", ["random choice", *names])


def draw_calibration(ax: Axes, bins: dict[str, pd.DataFrame]) -> Axes:
    colours = assign_colours(bins)
    top = min(1, 1.1 * max(rates.to_numpy().max() for rates in bins.values()))
    ax.plot([0, top], [0, top], **BASELINE)
    for name, rates in bins.items():
        ax.plot(rates["predicted"], rates["observed"], "o-", color=colours[name], markersize=4)
    return label_axes(
        ax, "predicted chance of disagreement", "observed in the votes", ["perfect", *bins]
    )


def draw_against_epistemic(
    ax: Axes, name: str, score: np.ndarray, epistemic: np.ndarray, disputed: np.ndarray | None
) -> Axes:
    shown = np.random.default_rng(0).permutation(len(score))[:_MOST_POINTS]
    x = np.maximum(epistemic[shown], 1e-8)  # The axis is logarithmic.
    scatter = partial(ax.scatter, x, score[shown], s=7, alpha=0.7, linewidths=0, rasterized=True)
    if disputed is None:
        scatter(color=BLUE)
    else:
        # A case with fewer than two raters has the value NaN, and is drawn in grey.
        colormap = matplotlib.colormaps["coolwarm"].with_extremes(bad="0.4")
        points = scatter(c=disputed[shown], cmap=colormap, plotnonfinite=True, vmin=0, vmax=1)
        ax.figure.colorbar(points, ax=ax, label="share of raters' pairs that differ")
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(LogFormatter())
    return label_axes(ax, "epistemic entropy (bits)", f"{name} score")


def draw_split(ax: Axes, parts: xr.Dataset) -> Axes:
    if "hidden" in parts:
        colours = {"between_raters": GREEN, "hidden": ORANGE, "epistemic": PINK}
    else:
        colours = {"aleatoric": BLUE, "epistemic": PINK}
    order = np.argsort(parts["total"].values)
    bins = np.array_split(order, min(50, len(order)))
    layers = []
    for name in colours:
        values = parts[name].values
        layers.append([values[rows].mean() for rows in bins])
    areas = ax.stackplot(np.linspace(0, 1, len(bins)), layers, colors=list(colours.values()))
    add_legend(ax, areas, [name.replace("_", " ") for name in colours])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlim(0, 1)
    measure = parts.attrs["measure"]
    ylabel = "entropy (bits)" if measure == "entropy" else measure
    return label_axes(ax, "cases, from least to most uncertain", ylabel)
