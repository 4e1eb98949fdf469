"""Draw the result of a replay: each policy's wrong labels against the readings that it spent."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ensunc.plot.style import BASELINE, BLUE, GREEN, ORANGE, PINK, label_axes

_COLOURS = {
    "random": "#999999",
    "twice": ORANGE,
    "disagreement": BLUE,
    "epistemic": PINK,
    "label": GREEN,
}


def draw_replay(ax: Axes, table: xr.Dataset) -> Axes:
    names = [name for name in _COLOURS if name in table["policy"].values]
    ax.axhline(float(table["error"].sel(policy="model")[0]), **BASELINE)
    for name in names:
        curve = table.sel(policy=name)
        ax.plot(curve.readings, curve.error, "o-", color=_COLOURS[name], markersize=3)
        if name == "label":
            ax.fill_between(
                curve.readings, curve.low, curve.high, color=GREEN, alpha=0.13, linewidth=0
            )
    ax.plot(table.twice_readings, table.twice_error, "*", color=ORANGE, markersize=10)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    labels = ["model alone", *names, "twice in full"]
    return label_axes(ax, "readings a case", "wrong labels", labels)
