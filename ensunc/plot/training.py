"""Draw figures of training: losses by epoch, and results by the number of training cases."""

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from ensunc.plot.style import BLUE, RED, add_legend, assign_colours, label_axes


def draw_history(ax: Axes, losses: xr.Dataset) -> Axes:
    """Draw two lines for each member, with a dot on the epoch whose weights it keeps."""
    train = ax.plot(losses.epoch, losses.train_loss.T, color="0.7", linewidth=0.9)
    validation = ax.plot(losses.epoch, losses.validation_loss.T, color=BLUE, linewidth=0.9)
    best_loss = losses.validation_loss.where(losses.epoch == losses.best_epoch).max("epoch")
    dots = ax.scatter(losses.best_epoch, best_loss, 14, RED, zorder=3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(
        ax, [train[0], validation[0], dots], ["training", "validation", "epoch that is used"]
    )
    return label_axes(ax, "epoch", "loss")


def draw_learning_curve(ax: Axes, points: pd.DataFrame, column: str, ylabel: str) -> Axes:
    methods = list(points["method"].unique())
    colours = assign_colours(methods)
    for method in methods:
        rows = points[points["method"] == method]
        ax.plot(rows["cases"], rows[column], "o-", color=colours[method], markersize=4)
    sizes = sorted(set(points["cases"]))
    ax.set_xscale("log")
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.xaxis.set_minor_locator(NullLocator())
    return label_axes(ax, "training cases", ylabel, methods)
