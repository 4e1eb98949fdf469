"""Draw figures of disagreement scores from computed results, for `ensunc.plot` and the report."""

from collections.abc import Mapping
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter, PercentFormatter

from ensunc.evaluate.auc import Ranking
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
from ensunc.wording.names import score_label

_MOST_POINTS = 4000
_PARTS = {
    "between_raters": "differences between readers",
    "hidden": "missing from the inputs",
    "aleatoric": "aleatoric (inherent)",
    "epistemic": "epistemic (too little data)",
}
_MEASURES = {
    "entropy": "entropy (bits)",
    "disagree": "chance that two predicted grades differ",
    "variance": "variance of one reading",
}


def draw_roc(ax: Axes, rankings: Mapping[str, Ranking]) -> Axes:
    colours = assign_colours(rankings)
    ax.plot([0, 1], [0, 1], **BASELINE)
    for name, ranking in rankings.items():
        (tp,), (fp,) = ranking.cumulative_weights()
        ax.plot(fp / fp[-1], tp / tp[-1], color=colours[name])
    ax.set(xlim=(0, 1), ylim=(0, 1.01))
    return label_axes(ax, "1 - specificity", "sensitivity for disagreement", list(rankings))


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
    return label_axes(ax, "cases read again", "disagreements found", ["random choice", *names])


def draw_calibration(
    ax: Axes,
    bins: dict[str, pd.DataFrame],
    xlabel: str = "predicted probability of disagreement",
    ylabel: str = "observed disagreement",
) -> Axes:
    colours = assign_colours(bins)
    top = min(1, 1.1 * max(rates.to_numpy().max() for rates in bins.values()))
    ax.plot([0, top], [0, top], **BASELINE)
    for name, rates in bins.items():
        ax.plot(rates["predicted"], rates["observed"], "o-", color=colours[name], markersize=4)
    return label_axes(ax, xlabel, ylabel, ["perfect calibration", *bins])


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
        ax.figure.colorbar(points, ax=ax, label="share of pairs of readers who differ")
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(LogFormatter())
    return label_axes(
        ax, "epistemic uncertainty (bits)", f"disagreement score ({score_label(name)})"
    )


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
    add_legend(ax, areas, [_PARTS[name] for name in colours])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlim(0, 1)
    ylabel = _MEASURES[parts.attrs.get("measure", "entropy")]
    return label_axes(ax, "cases, from least to most uncertain", ylabel)
