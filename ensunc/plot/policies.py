"""The figure of a replay."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ensunc.plot.draw import CHANCE, finish

_COLOURS = {
    "random": "#999999",
    "twice": "#E69F00",
    "disagreement": "#0072B2",
    "epistemic": "#CC79A7",
    "label": "#009E73",
}


def replay(ax: Axes, played: xr.Dataset) -> Axes:
    names = [name for name in _COLOURS if name in played["policy"].values]
    ax.axhline(float(played["error"].sel(policy="model")[0]), **CHANCE)
    for name in names:
        curve, colour = played.sel(policy=name), _COLOURS[name]
        ax.plot(curve["readings"], curve["error"], "o-", color=colour, markersize=3)
        if name == "label":
            ax.fill_between(
                curve["readings"],
                curve["low"],
                curve["high"],
                color=colour,
                alpha=0.13,
                linewidth=0,
            )
    ax.plot(
        played.attrs["twice_readings"],
        played.attrs["twice_error"],
        "*",
        color=_COLOURS["twice"],
        markersize=10,
    )
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    return finish(ax, "readings a case", "wrong labels", ["model alone", *names, "twice in full"])
