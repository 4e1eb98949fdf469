"""How the package complains: one error, one warning and the wording they share."""

import sys
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any

_PACKAGE = str(Path(__file__).parent)


class InputError(ValueError):
    """Bad input. The message names the cause and the fix."""


class EnsuncWarning(UserWarning):
    """A result that was computed, but may not mean what it seems to."""


def warn(message: str) -> None:
    """Warn, pointing at the caller's line and not at one inside the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EnsuncWarning, stacklevel=level)


def listing(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    every = list(items)
    shown = ", ".join(str(item)[:120] for item in islice(every, most))
    return shown + (f" and {len(every) - most:,} more" if len(every) > most else "")


def one_of(name: str, value: Any, allowed: Collection[Any]) -> None:
    if value not in list(allowed):
        raise InputError(f"{name} is {value!r}; use one of {listing(allowed, 30)}.")


def at_least(name: str, value: Any, lowest: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < lowest:
        raise InputError(f"{name} is {value!r}; use a whole number of at least {lowest}.")
