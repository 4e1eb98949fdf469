"""Windows, which turn measured values into brightness. Runs store them as the flag's text."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from ensunc.errors import InputError, format_list
from ensunc.hints import Window

# Centre and width, in Hounsfield units.
NAMED = {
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
# The whole range of a file's type, as in the first release.
FULL = "full"
# A file's own window. Any that follows it is for the files that have none.
STORED = "stored"
_AIR = -1024


@dataclass(frozen=True)
class Windows:
    """With no `spans`, each a centre and a width, one is yet to be chosen if any is needed."""

    spans: tuple[tuple[float, float], ...] = ()
    stored: bool = True

    @classmethod
    def of(cls, text: str | None) -> "Windows":
        words = [] if text in (None, FULL) else str(text).split()
        spans = tuple(_span(word) for word in words if word != STORED)
        return cls(spans, not words or STORED in words)

    def __str__(self) -> str:
        spans = [f"{centre:.10g},{width:.10g}" for centre, width in self.spans]
        return " ".join([STORED] * self.stored + spans)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Brightness from 0 to 1. Windows are channels; of two, the second fills the third."""
        if len(self.spans) > 1 and values.shape[-1] > 1:
            raise InputError("Several windows need grey images, and these have colour. Give one.")
        spans = self.spans + self.spans[-1:] * (len(self.spans) == 2)
        centre, width = np.array(spans, np.float32).T
        return ((values - (centre - width / 2)) / width).clip(0, 1)


def _span(word: str) -> tuple[float, float]:
    try:
        centre, width = NAMED.get(word.casefold()) or map(float, word.split(","))
    except ValueError:
        centre = width = np.nan
    if not (np.isfinite(centre) and 0 < width < np.inf):
        raise InputError(
            f"The window {word!r} is neither a centre and a width above 0, such as 40,400, nor one "
            f"of {format_list([*NAMED, STORED, FULL], 20)}. Correct it."
        )
    return centre, width


def window_text(window: Window | None) -> str | None:
    """One spelling for the ways in which a window can be given."""
    if window is None:
        return None
    if isinstance(window, str | Real) or all(isinstance(part, Real) for part in window):
        window = [window]  # type: ignore[assignment]
    words = [w if isinstance(w, str) else ",".join(map(str, np.ravel(w))) for w in window]
    text = " ".join(words).replace(", ", ",").strip()
    if text == FULL:
        return text
    windows = Windows.of(text)
    if not text or FULL in text.split() or len(windows.spans) > 3:
        raise InputError(
            f"The window is {text!r}. Give up to three, one for each channel, or {FULL} alone."
        )
    return str(windows)


def extremes(values: np.ndarray) -> tuple[float, float]:
    """An image's low and high ends, without a few odd pixels but with a small bright lesion."""
    sample = values.ravel()[:: values.size // (1 << 20) * 2 + 1]
    sample = sample[np.isfinite(sample)]
    low, high = np.quantile(sample, [0.005, 0.9999], method="nearest") if len(sample) else (0, 0)
    return float(low), float(high)


def choose_span(ends: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """One window for all images, in round numbers so that like batches get the same."""
    lows, highs = np.array(ends).T
    low, high = np.quantile(lows, 0.1, method="lower"), np.quantile(highs, 0.9, method="higher")
    if -3100 <= low < _AIR < high < 4100:  # CT pads the corners with values below air.
        low = _AIR
    if high <= low:
        low, high = min(low, 0), max(high, 1)
    if 0 <= low <= high / 4 and high % 1 == 0:  # Whole numbers that fill so many bits.
        low, high = 0, 2 ** int(high).bit_length() - 1
    else:
        step = 10 ** np.floor(np.log10((high - low) / 5))
        low, high = np.floor(low / step) * step, np.ceil(high / step) * step
    return float(f"{(low + high) / 2:.10g}"), float(f"{high - low:.10g}")
