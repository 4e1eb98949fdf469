"""Draw the figures that go with the report's five answers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ensunc.data.labels import as_text
from ensunc.measures.resample import Estimate
from ensunc.plot.classifier import label_cells
from ensunc.plot.scores import draw_budget
from ensunc.plot.style import BASELINE, GREEN, PINK, escape, label_axes

_MOST_GRADES = 10
_LONGEST_LABEL = 32


class Row(NamedTuple):
    """A line of a forest plot: an estimate with its interval or, without one, a heading."""

    label: str
    estimate: tuple[float, float, float] | None = None
    is_pooled: bool = False
    is_contrast: bool = False


def _short(label: str) -> str:
    return escape(label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…")


def draw_forest(ax: Axes, rows: Sequence[Row]) -> Axes:
    ax.axvline(0.5, **BASELINE)
    for y, row in enumerate(rows):
        if row.estimate:
            value, low, high = row.estimate
            colour = "black" if row.is_pooled else PINK if row.is_contrast else GREEN
            ax.plot([low, high], [y, y], color=colour)
            ax.plot(value, y, "D" if row.is_pooled else "o", color=colour, clip_on=False)
    ax.set_yticks(range(len(rows)), [_short(row.label) for row in rows])
    for label, row in zip(ax.get_yticklabels(), rows, strict=True):
        label.set_fontweight("bold" if row.is_pooled or not row.estimate else "normal")
    lowest = np.nanmin([0.45, *(min(row.estimate) for row in rows if row.estimate)])
    ax.set(xlim=(lowest - 0.03, 1), ylim=(len(rows) - 0.4, -0.6))
    ax.tick_params(axis="y", length=0)
    return label_axes(ax, "AUC", "")


def draw_reader_pairs(ax: Axes, grades: xr.Dataset) -> Axes:
    """Show, for each grade that one reader gave, the shares of the other readers' grades."""
    votes = grades["votes"].values
    votes = votes[votes.sum(1) > 1]
    shown = np.sort(np.argsort(-votes.sum(0), kind="stable")[:_MOST_GRADES])
    shown = shown[votes[:, shown].any(0)]
    size, votes = votes.sum(1, keepdims=True), votes[:, shown].astype(float)
    weighted = votes / (size * (size - 1))  # Each case counts the same.
    pairs = weighted.T @ votes - np.diag(weighted.sum(0))
    shares = pairs / (votes / size).sum(0)[:, None]
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    label_cells(ax, shares, [_short(name) for name in as_text(grades["grade"].values)[shown]])
    some = "" if grades.sizes["grade"] <= _MOST_GRADES else f" (the {_MOST_GRADES} commonest)"
    return label_axes(ax, f"another reader's grade{some}", "one reader's grade")


def draw_disagreement(ax: Axes, disagreement: np.ndarray) -> Axes:
    ax.hist(disagreement[~np.isnan(disagreement)], bins=20, range=(0, 1), color=GREEN)
    return label_axes(ax, "disagreement (1 - IoU)", "cases")


def draw_rereading(ax: Axes, curves: Mapping[str, xr.Dataset]) -> Axes:
    labels = {"unread": "before any reading", "read": "after the first reading"}
    named = [curve.assign_coords(score=[labels[when]]) for when, curve in curves.items()]
    return draw_budget(ax, xr.concat(named, "score"))


def draw_fifths(ax: Axes, rates: np.ndarray, label: str) -> Axes:
    bars = ax.bar(range(len(rates)), rates, color=GREEN)
    ax.bar_label(bars, [f"{rate:.0%}" for rate in rates])
    ax.set_xticks(range(len(rates)), ["lowest", "second", "middle", "fourth", "highest"])
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.margins(y=0.1)
    return label_axes(ax, "cases in fifths, by their disagreement score", label)


def draw_rates(ax: Axes, names: Sequence[str], rates: Estimate) -> Axes:
    order = np.argsort(rates.value)
    value, low, high = (each[order] for each in rates)
    ax.barh(range(len(order)), value, xerr=[value - low, high - value], color=GREEN)
    ax.set_yticks(range(len(order)), [_short(names[row]) for row in order])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return label_axes(ax, "two readers differ", "")


def draw_paired(ax: Axes, pairs: Sequence[tuple[float, float]], xlabel: str, ylabel: str) -> Axes:
    x, y = np.transpose(pairs)
    limits = (min(0.45, np.min(pairs) - 0.03), min(1, max(0.6, np.max(pairs) + 0.05)))
    ax.plot(limits, limits, **BASELINE)
    ax.scatter(x, y, color=GREEN, clip_on=False, zorder=3)
    ax.set(xlim=limits, ylim=limits)
    return label_axes(ax, xlabel, ylabel)
