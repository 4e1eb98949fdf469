"""Figures and thumbnails as data URLs, so that the page needs no other file."""

import base64
import io
import warnings
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from PIL import Image


def _url(kind: str, data: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def figure(draw: Callable[..., object], *numbers: object, small: bool = False) -> str:
    """A `small` one is drawn for a row of three."""
    page, data = (
        Figure(figsize=(3.6, 3.1) if small else (4.8, 3.7), layout="constrained"),
        io.BytesIO(),
    )
    draw(page.subplots(), *numbers)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        page.savefig(data, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return _url("svg+xml", data)


def thumbnail(pixels: np.ndarray) -> str:
    data = io.BytesIO()
    Image.fromarray((pixels * 255).round().astype(np.uint8)).save(data, "JPEG", quality=88)
    return _url("jpeg", data)
