"""Standard output and error that never stop a command from writing its files."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TextIO, cast

from ensunc.cli.messages import with_flags


class _Tolerant:
    """A stream whose reader may go away, as `head` does."""

    def __init__(self, stream: TextIO, command: str) -> None:
        self.stream, self.command = stream, command
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        with self._until_closed():
            self.stream.write(with_flags(text, self.command))
        return len(text)

    def flush(self) -> None:
        with self._until_closed():
            self.stream.flush()

    @contextmanager
    def _until_closed(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            # Python flushes once more at exit, and would complain again.
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())


@contextmanager
def tolerant_streams(command: str) -> Iterator[None]:
    out, err = (cast(TextIO, _Tolerant(stream, command)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield
    out.flush()
