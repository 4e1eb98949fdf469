"""Draw the result of a replay: each policy's wrong labels against the readings that it spent."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ensunc.plot.style import BASELINE, BLUE, GREEN, ORANGE, PINK, label_axes
from ensunc.wording.names import POLICIES

_COLOURS = {
    "random": "#999999",
    "twice": ORANGE,
    "disagreement": BLUE,
    "epistemic": PINK,
    "label": GREEN,
    "no_model": "#444444",
}


def draw_replay(ax: Axes, table: xr.Dataset) -> Axes:
    played = table["error"].dropna("policy", how="all")["policy"].values
    names = [name for name in _COLOURS if name in played]
    ax.axhline(float(table["error"].sel(policy="model")[0]), **BASELINE)
    for name in names:
        curve = table.sel(policy=name)
        ax.plot(curve.readings, curve.error, "o-", color=_COLOURS[name], markersize=3)
        if name == "label":
            ax.fill_between(
                curve.readings, curve.low, curve.high, color=GREEN, alpha=0.13, linewidth=0
            )
    labels = [POLICIES[name] for name in ("model", *names)]
    if "twice" in names:
        ax.plot(table.twice_readings, table.twice_error, "*", color=ORANGE, markersize=10)
        labels.append("double reading, no model")
    if "once_error" in table.attrs:
        ax.plot(1, table.once_error, "*", color="black", markersize=10)
        labels.append("one reading, no model")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    return label_axes(ax, "readings per case", "wrong labels", labels)
