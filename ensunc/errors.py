"""The package's error and warning, and helpers for writing their messages.

A message names a Python argument between backticks, alone or with a value: `folds`, or
`layout='counts'`. The command line prints these as its flags (see `cli/messages.py`).
"""

import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from math import inf
from numbers import Real
from operator import index
from pathlib import Path
from types import FrameType
from typing import SupportsIndex

_PACKAGE = str(Path(__file__).parent)


class InputError(ValueError):
    """Raised for bad input. The message names the cause and the fix. It is a `ValueError`.

    Examples
    --------
    >>> import ensunc
    >>> try:
    ...     ensunc.read_grades("absent.csv")
    ... except ensunc.InputError as error:
    ...     print(error)
    absent.csv does not exist. Check the path.
    """


class NothingToLearn(InputError):
    """The training cases are all alike in what a method would have to predict."""


class NothingToJudge(InputError):
    """The held-out cases cannot show how good a prediction is."""


class EnsuncWarning(UserWarning):
    """Warns of a result that was computed, but may not mean what it seems to.

    Examples
    --------
    To stop at the first one:

    >>> import ensunc
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", ensunc.EnsuncWarning)
    ...     ensunc.decompose([[[0.5, 0.5]]])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ensunc.errors.EnsuncWarning: Epistemic uncertainty needs at least two members; ...
    """


_suppressed: ContextVar[bool] = ContextVar("suppressed", default=False)
_prefix: ContextVar[str] = ContextVar("prefix", default="")


@contextmanager
def prefix_messages(finding: str | None) -> Iterator[None]:
    """Begin warnings and errors with the finding that they are about, if there are several."""
    prefix = f"{finding}: " if finding else ""
    token = _prefix.set(prefix)
    try:
        yield
    except InputError as error:
        if not str(error).startswith(prefix):
            error.args = (f"{prefix}{error}",)
        raise
    finally:
        _prefix.reset(token)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Silence `warn` in this thread alone, which a filter of warnings cannot do."""
    token = _suppressed.set(True)
    try:
        yield
    finally:
        _suppressed.reset(token)


def warn(message: str) -> None:
    """Warn, pointing at the caller's line and not at one inside the package."""
    if _suppressed.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(_prefix.get() + message, EnsuncWarning, stacklevel=level)


def format_argument(name: str, value: object) -> str:
    """Write an argument with its value, which is text, a number, a boolean or a list of these."""
    return f"`{name}={value!r}`"


def format_list(items: Iterable[object], most: int = 8) -> str:
    """Write the first few items with commas between them, and say how many more there are."""
    all_items = list(items)
    shown = ", ".join(str(item)[:120] for item in islice(all_items, most))
    return shown + (f" and {len(all_items) - most:,} more" if len(all_items) > most else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _quote(name: str) -> str:
    """Put an argument's name in backticks. A phrase, such as "A hidden width", is left as it is."""
    return f"`{name}`" if name.isidentifier() else name


def require_one_of(name: str, value: object, allowed: Collection[object]) -> None:
    if value not in list(allowed):
        raise InputError(f"{_quote(name)} is {value!r}; use one of {format_list(allowed, 30)}.")


def require_at_least(name: str, value: object, lowest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or index(value) < lowest:
        raise InputError(f"{_quote(name)} is {value!r}; use a whole number of at least {lowest}.")


def checked_tolerance(tolerance: object) -> float:
    if (
        isinstance(tolerance, bool)
        or not isinstance(tolerance, Real)
        or not 0 <= float(tolerance) < inf
    ):
        raise InputError(f"`tolerance` is {tolerance!r}; use a number of at least 0, with no unit.")
    return float(tolerance)
