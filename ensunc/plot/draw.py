"""Numbers onto axes. The notebook functions and the report both draw through these."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ensunc.evaluate.scored import ScoredCases

# Okabe and Ito's colours, which people with colour blindness can tell apart.
_COLOURS = {"uvc": "#0072B2", "dup": "#D55E00", "panel": "#009E73", "uvc_epistemic": "#CC79A7"}
_OTHERS = ("#E69F00", "#56B4E9", "#000000", "#8C6D31", "#7B3294", "#999933")
CHANCE: dict[str, Any] = {"color": "0.6", "linestyle": ":", "linewidth": 1.2}
_MOST_POINTS = 4000


def text(label: object) -> str:
    """A user's words, safe from being read as mathematics."""
    return str(label).replace("$", r"\$")


def colours_of(names: Iterable[str]) -> list[str]:
    others = [name for name in names if name not in _COLOURS]
    return [_COLOURS.get(n) or _OTHERS[others.index(n) % len(_OTHERS)] for n in names]


def finish(ax: Axes, x: str, y: str, labels: Sequence[str] = ()) -> Axes:
    """`labels` name the last lines that were drawn."""
    ax.set(xlabel=text(x), ylabel=text(y))
    ax.spines[["top", "right"]].set_visible(False)
    if labels:
        legend(ax, ax.lines[-len(labels) :], labels)
    return ax


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Above the axes, where it covers no data."""
    columns = max(1, min(len(labels), 52 // (max(map(len, labels)) + 4)))
    ax.legend(
        handles,
        list(map(text, labels)),
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        columnspacing=1.2,
        handlelength=1.4,
    )


def roc(ax: Axes, scored: ScoredCases, names: list[str]) -> Axes:
    ax.plot([0, 1], [0, 1], **CHANCE)
    for name, colour in zip(names, colours_of(names), strict=True):
        hits, misses = (side[0] / side[0, -1] for side in scored.ranked(name).curve())
        ax.plot(misses, hits, color=colour)
    ax.set(xlim=(0, 1), ylim=(0, 1.01))
    return finish(ax, "share of agreements flagged", "share of disagreements flagged", names)


def budget(ax: Axes, caught: xr.Dataset) -> Axes:
    names = caught.score.values.tolist()
    ax.plot([0, 1], [0, 1], **CHANCE)
    for name, colour in zip(names, colours_of(names), strict=True):
        curve = caught.sel(score=name)
        ax.plot(curve.budget, curve.caught, color=colour)
        ax.fill_between(curve.budget, curve.low, curve.high, color=colour, alpha=0.13, linewidth=0)
    ax.set(xlim=(0, 1), ylim=(0, 1.01))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return finish(ax, "cases read again", "disagreements caught", ["random choice", *names])


def calibration(ax: Axes, bins: dict[str, pd.DataFrame]) -> Axes:
    top = min(1, 1.1 * max(rates.to_numpy().max() for rates in bins.values()))
    ax.plot([0, top], [0, top], **CHANCE)
    for rates, colour in zip(bins.values(), colours_of(list(bins)), strict=True):
        ax.plot(rates["predicted"], rates["observed"], "o-", color=colour, markersize=4)
    return finish(
        ax, "predicted chance of disagreement", "observed in the votes", ["perfect", *bins]
    )


def against_epistemic(
    ax: Axes, name: str, score: np.ndarray, epistemic: np.ndarray, disputed: np.ndarray | None
) -> Axes:
    shown = np.random.default_rng(0).permutation(len(score))[:_MOST_POINTS]
    colours = matplotlib.colormaps["coolwarm"].with_extremes(bad="0.4")  # Grey under two raters.
    colour = (
        {"color": _COLOURS["uvc"]}
        if disputed is None
        else {"c": disputed[shown], "cmap": colours, "plotnonfinite": True, "vmin": 0, "vmax": 1}
    )
    points = ax.scatter(
        np.maximum(epistemic[shown], 1e-8),
        score[shown],
        s=7,
        alpha=0.7,
        linewidths=0,
        rasterized=True,
        **colour,
    )
    if disputed is not None:
        ax.figure.colorbar(points, ax=ax, label="share of raters' pairs that differ")
    ax.set_xscale("log")
    return finish(ax, "epistemic entropy (bits)", f"{name} score")


def split(ax: Axes, parts: xr.Dataset) -> Axes:
    names = (
        ["between_raters", "hidden", "epistemic"]
        if "hidden" in parts
        else ["aleatoric", "epistemic"]
    )
    order = np.argsort(parts["total"].values)
    bins = np.array_split(order, min(50, len(order)))
    layers = [[parts[name].values[rows].mean() for rows in bins] for name in names]
    colours = ["#009E73", "#E69F00", "#CC79A7"] if len(names) == 3 else ["#0072B2", "#CC79A7"]
    areas = ax.stackplot(np.linspace(0, 1, len(bins)), layers, colors=colours)
    legend(ax, areas, [name.replace("_", " ") for name in names])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlim(0, 1)
    measure = parts.attrs["measure"]
    return finish(
        ax,
        "cases, from least to most uncertain",
        "entropy (bits)" if measure == "entropy" else measure,
    )
