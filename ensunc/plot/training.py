"""The figures of training: losses by epoch, and results by the number of cases."""

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from ensunc.plot.draw import colours_of, finish, legend


def history(ax: Axes, losses: xr.Dataset) -> Axes:
    """A line for each member, with a dot on the epoch that it keeps."""
    train = ax.plot(losses.epoch, losses.train_loss.T, color="0.7", linewidth=0.9)
    validation = ax.plot(losses.epoch, losses.validation_loss.T, color="#0072B2", linewidth=0.9)
    best = losses.validation_loss.where(losses.epoch == losses.best_epoch).max("epoch")
    kept = ax.scatter(losses.best_epoch, best, 14, "#D55E00", zorder=3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax, [train[0], validation[0], kept], ["training", "validation", "kept"])
    return finish(ax, "epoch", "loss")


def curve(ax: Axes, points: pd.DataFrame, column: str, label: str) -> Axes:
    methods = list(points["method"].unique())
    for method, colour in zip(methods, colours_of(methods), strict=True):
        of_method = points[points["method"] == method]
        ax.plot(of_method["cases"], of_method[column], "o-", color=colour, markersize=4)
    sizes = sorted(set(points["cases"]))
    ax.set_xscale("log")
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.xaxis.set_minor_locator(NullLocator())
    return finish(ax, "training cases", label, methods)
