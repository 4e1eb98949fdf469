"""Keep a record of the files, rows and columns that a reader leaves out, and of why it does."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar

import pandas as pd

from ensunc.errors import format_list, warn

_record: ContextVar[list[str] | None] = ContextVar("skipped", default=None)


@contextmanager
def recording_skipped() -> Iterator[list[str]]:
    """Collect the sentences that `note_skipped` gets within this block."""
    sentences: list[str] = []
    token = _record.set(sentences)
    try:
        yield sentences
    finally:
        _record.reset(token)


def note_skipped(sentence: str, is_doubtful: bool = False) -> None:
    """Record what was left out. If the user may have meant it to be read, warn them as well."""
    sentences = _record.get()
    if sentences is not None and sentence not in sentences:
        sentences.append(sentence)
    if is_doubtful:
        warn(sentence)


def note_rows(name: str, rows: Sized, reason: str, is_doubtful: bool = False) -> None:
    """`rows` are the numbers of rows in the table `name`. `reason` follows "because"."""
    numbers = pd.unique(pd.Series(rows, dtype=object))
    if len(numbers):
        which = "row" if len(numbers) == 1 else f"the {len(numbers):,} rows"
        verb = "is" if len(numbers) == 1 else "are"
        note_skipped(
            f"In {name}, {which} {format_list(numbers, 5)} {verb} skipped, because {reason}.",
            is_doubtful,
        )


def note_columns(names: list[str], reason: str) -> None:
    if names:
        which = "column {} is" if len(names) == 1 else "columns {} are"
        note_skipped(f"The {which.format(format_list(names, 100))} skipped, because {reason}.")
