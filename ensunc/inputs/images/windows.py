"""Intensity windows, which map measured values such as Hounsfield units to brightness.

A window is a centre and a width. Runs store their windows as text, such as "stored 40,400".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from ensunc.errors import InputError, format_list
from ensunc.hints import Window

# The centre and width of the usual CT windows, in Hounsfield units.
PRESETS = {
    "lung": (-600, 1500),
    "mediastinum": (50, 350),
    "soft": (40, 400),
    "abdomen": (40, 400),
    "liver": (60, 160),
    "bone": (400, 1800),
    "brain": (40, 80),
    "subdural": (80, 200),
    "stroke": (40, 40),
}
# The whole range of a file's data type, such as 0 to 65535.
FULL = "full"
# The window in a file's header. Any window that follows it is for the files that have none.
STORED = "stored"
_AIR_HOUNSFIELD = -1024


@dataclass(frozen=True)
class Windows:
    """The windows to apply to a set of images."""

    # A centre and a width for each channel. If there are none, one is fitted when it is needed.
    spans: tuple[tuple[float, float], ...] = ()
    # Whether a window in a file's header takes precedence over `spans`.
    prefer_header: bool = True

    @classmethod
    def parse(cls, text: str | None) -> "Windows":
        if not text or text == FULL:
            return cls()
        tokens = text.split()
        spans = tuple(_parse_span(token) for token in tokens if token != STORED)
        return cls(spans, prefer_header=not tokens or STORED in tokens)

    def __str__(self) -> str:
        tokens = [f"{centre:.10g},{width:.10g}" for centre, width in self.spans]
        if self.prefer_header:
            tokens.insert(0, STORED)
        return " ".join(tokens)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Map values to brightness from 0 to 1, with one output channel for each window."""
        if len(self.spans) > 1 and values.shape[-1] > 1:
            raise InputError("Several windows need grey images, and these have colour. Give one.")
        spans = list(self.spans)
        if len(spans) == 2:  # Networks take three channels, so the second window is repeated.
            spans.append(spans[-1])
        centre, width = np.array(spans, np.float32).T
        return ((values - (centre - width / 2)) / width).clip(0, 1)


def _parse_span(token: str) -> tuple[float, float]:
    try:
        centre, width = PRESETS.get(token.casefold()) or map(float, token.split(","))
    except ValueError:
        centre = width = np.nan
    if not (np.isfinite(centre) and 0 < width < np.inf):
        raise InputError(
            f"The window {token!r} is neither a centre and a width above 0, such as 40,400, nor "
            f"one of {format_list([*PRESETS, STORED, FULL], 20)}. Correct it."
        )
    return centre, width


def normalise_window(window: Window | None) -> str | None:
    """Convert any form of the `window` argument to the text that runs store."""
    if window is None:
        return None
    is_single = isinstance(window, str | Real) or all(isinstance(part, Real) for part in window)
    parts = [window] if is_single else window
    text = " ".join(",".join(map(str, np.ravel(part))) for part in parts)
    text = text.replace(", ", ",").strip()
    if text == FULL:
        return text
    windows = Windows.parse(text)
    if not text or FULL in text.split() or len(windows.spans) > 3:
        raise InputError(
            f"The window is {text!r}. Give up to three, one for each channel, or {FULL} alone."
        )
    return str(windows)


def robust_range(values: np.ndarray) -> tuple[float, float]:
    """An image's range of values, ignoring a few extreme pixels but not a small bright lesion."""
    stride = values.size // (1 << 20) * 2 + 1
    sample = values.ravel()[::stride]
    sample = sample[np.isfinite(sample)]
    if not len(sample):
        return 0.0, 0.0
    low, high = np.quantile(sample, [0.005, 0.9999], method="nearest")
    return float(low), float(high)


def fit_window(ranges: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Choose one centre and width for all images, rounded so that similar sets get the same."""
    lows, highs = np.array(ranges).T
    low = np.quantile(lows, 0.1, method="lower")
    high = np.quantile(highs, 0.9, method="higher")
    if -3100 <= low < _AIR_HOUNSFIELD < high < 4100:  # CT pads the corners with values below air.
        low = _AIR_HOUNSFIELD
    if high <= low:
        low = min(low, 0)
        high = max(high, 1)
    if 0 <= low <= high / 4 and high % 1 == 0:  # Integers of some bit depth, such as 12.
        low = 0
        high = 2 ** int(high).bit_length() - 1
    else:
        step = 10 ** np.floor(np.log10((high - low) / 5))
        low = np.floor(low / step) * step
        high = np.ceil(high / step) * step
    return float(f"{(low + high) / 2:.10g}"), float(f"{high - low:.10g}")
