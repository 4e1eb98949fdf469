"""Figures and thumbnails as data URLs, so that the page needs no other file."""

import base64
import io
import warnings
from collections.abc import Callable

import numpy as np
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from PIL import Image


def _url(kind: str, data: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def figure(draw: Callable[..., object], *numbers: object, small: bool = False) -> str:
    """A `small` one is drawn for a row of three."""
    page = Figure(figsize=(3.6, 3.1) if small else (4.8, 3.7))
    FigureCanvasSVG(page)
    draw(page.subplots(), *numbers)
    return _rendered(page)


def _rendered(page: Figure) -> str:
    data = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Tight layout")
        # Laid out once, here: a figure that keeps a layout engine is drawn twice.
        TightLayoutEngine(pad=0.4).execute(page)
        page.savefig(data, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return _url("svg+xml", data)


def thumbnail(pixels: np.ndarray) -> str:
    data = io.BytesIO()
    Image.fromarray((pixels * 255).round().astype(np.uint8)).save(data, "JPEG", quality=88)
    return _url("jpeg", data)
