"""The colours, labels and legend that all figures share."""

from collections.abc import Collection, Sequence
from itertools import cycle
from typing import TypedDict

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from ensunc.wording.names import score_label


class _LineStyle(TypedDict):
    color: str
    linestyle: str
    linewidth: float


# Okabe and Ito's colours, which people with colour blindness can tell apart.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
ORANGE = "#E69F00"
_SCORE_COLOURS = {"uvc": BLUE, "dup": RED, "panel": GREEN, "uvc_epistemic": PINK}
_SCORE_COLOURS |= {"before any reading": GREEN, "after the first reading": BLUE}
_OTHER_COLOURS = (ORANGE, "#56B4E9", "#000000", "#8C6D31", "#7B3294", "#999933")
# For a line that shows chance, or perfect calibration.
BASELINE: _LineStyle = {"color": "0.6", "linestyle": ":", "linewidth": 1.2}
_LEGEND_WIDTH = 52  # In characters.


def escape(label: object) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return str(label).replace("$", r"\$")


def assign_colours(names: Collection[str]) -> dict[str, str]:
    """Give the package's own methods the same colour in every figure, and others the next free."""
    others = [name for name in names if name not in _SCORE_COLOURS]
    return _SCORE_COLOURS | dict(zip(others, cycle(_OTHER_COLOURS)))


def label_axes(ax: Axes, xlabel: str, ylabel: str, line_labels: Sequence[str] = ()) -> Axes:
    """Finish a figure. `line_labels` go in a legend, and name the lines that were drawn last."""
    ax.set_xlabel(escape(xlabel))
    ax.set_ylabel(escape(ylabel))
    ax.spines[["top", "right"]].set_visible(False)
    if line_labels:
        add_legend(ax, ax.lines[-len(line_labels) :], line_labels)
    return ax


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Put the legend above the axes, where it covers no data."""
    labels = list(map(score_label, labels))
    column_width = max(map(len, labels)) + 4
    ax.legend(
        handles,
        list(map(escape, labels)),
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=max(1, min(len(labels), _LEGEND_WIDTH // column_width)),
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        columnspacing=1.2,
        handlelength=1.4,
    )
