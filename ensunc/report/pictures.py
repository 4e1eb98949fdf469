"""Figures and thumbnails as data URLs, so that the page needs no other file."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from PIL import Image

# The margin around a figure, as a share of the font size.
_PADDING = 0.4


class Picture(NamedTuple):
    """A figure that is drawn, as `draw(ax, *data)`, only if the page shows it."""

    draw: Callable[..., object]
    data: tuple[object, ...]
    caption: str
    # The number of rows that it has to fit, and whether three such figures share a line.
    rows: int = 0
    is_small: bool = False


def render_figure(picture: Picture) -> str:
    width, height = (3.6, 3.1) if picture.is_small else (4.8, 3.4)
    figure = Figure(figsize=(width, max(height, 0.8 + 0.22 * picture.rows)))
    FigureCanvasSVG(figure)
    picture.draw(figure.subplots(), *picture.data)
    return _rendered(figure)


def _rendered(figure: Figure) -> str:
    file = io.BytesIO()
    # Without a salt, the ids within the SVG are random, and a report would differ on every run.
    with warnings.catch_warnings(), matplotlib.rc_context({"svg.hashsalt": "ensunc"}):
        warnings.filterwarnings("ignore", "Glyph|Tight layout")
        _fit_margins(figure)
        figure.savefig(file, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return _data_url("svg+xml", file)


def _fit_margins(figure: Figure) -> None:
    """Do what matplotlib's tight layout does, which measures every label twice."""
    if len(figure.axes) > 1:  # There is a colour bar.
        TightLayoutEngine(pad=_PADDING).execute(figure)
        return
    (ax,) = figure.axes
    legend = ax.get_legend()
    # Nothing but the legend and the axes' own labels reaches outside the axes.
    extent = ax.get_tightbbox(bbox_extra_artists=[legend] if legend else [], for_layout_only=True)
    assert extent is not None
    outer = extent.transformed(figure.transFigure.inverted())
    inner = ax.get_position()
    padding = _PADDING * matplotlib.rcParams["font.size"] / 72 / figure.get_size_inches()
    left, bottom = np.subtract(inner.min, outer.min) + padding
    right, top = 1 - (np.subtract(outer.max, inner.max) + padding)
    if left < right and bottom < top:  # Very long labels may leave no space at all.
        figure.subplots_adjust(left, bottom, right, top)


def render_thumbnail(pixels: np.ndarray, image_format: str = "JPEG") -> str:
    file = io.BytesIO()
    Image.fromarray((pixels * 255).round().astype(np.uint8)).save(file, image_format, quality=88)
    return _data_url(image_format.lower(), file)


def _data_url(image_format: str, file: io.BytesIO) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(file.getvalue()).decode()}"
