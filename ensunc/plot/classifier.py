"""The figures of a classifier's quality."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ensunc.evaluate.quality import Classified
from ensunc.plot.draw import CHANCE, colours_of, finish, text

_MOST_LABELLED = 12


def confusion(ax: Axes, classified: Classified) -> Axes:
    counts = classified.confusion()
    shares = counts.div(counts.sum(axis=1), axis=0).to_numpy()
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(shares) > _MOST_LABELLED:
        ax.figure.colorbar(image, ax=ax, label="share of the row")
    else:
        names, size = [text(name) for name in counts.index], 10 if len(shares) < 7 else 6
        long = sum(map(len, names)) > 40
        ax.set_xticks(
            range(len(names)), names, rotation=45 * long, ha="right" if long else "center"
        )
        ax.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(np.isfinite(shares)):
            share = shares[row, column]
            colour = "white" if share > 0.55 else "black"
            ax.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour, size=size)
    return finish(ax, "predicted grade", "a reader's grade")


def reliability(ax: Axes, by_name: dict[str, Classified]) -> Axes:
    ax.plot([0, 1], [0, 1], **CHANCE)
    for classified, colour in zip(by_name.values(), colours_of(list(by_name)), strict=True):
        bins = classified.reliability()
        ax.plot(bins["confidence"], bins["accuracy"], color=colour, linewidth=1)
        sizes = 6 + 150 * bins["cases"] / bins["cases"].sum()
        ax.scatter(bins["confidence"], bins["accuracy"], sizes, color=colour)
    return finish(ax, "confidence", "share of readings that agree", ["perfect", *by_name])


def risk_coverage(ax: Axes, by_name: dict[str, Classified]) -> Axes:
    for classified, colour in zip(by_name.values(), colours_of(list(by_name)), strict=True):
        curve = classified.risk_coverage()
        curve = curve.iloc[:: -max(1, len(curve) // 500)]
        ax.plot(curve["coverage"], curve["risk"], color=colour)
    ax.set(xlim=(0, 1), ylim=(0, None))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return finish(ax, "most confident cases", "readings that differ", list(by_name))
