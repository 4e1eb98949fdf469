"""The command line: flags in, one library call, text out."""

import gc
import sys
import warnings
from collections.abc import Sequence

from ensunc.cli import commands
from ensunc.cli import reading_commands as programme
from ensunc.cli.flags import PROGRAMME
from ensunc.cli.parser import parse
from ensunc.cli.streams import tolerant_streams
from ensunc.errors import EnsuncWarning


def main(argv: Sequence[str] | None = None) -> int:
    said: set[str] = set()

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    argv = sys.argv[1:] if argv is None else argv
    with tolerant_streams(argv[0] if argv else ""), warnings.catch_warnings():
        warnings.simplefilter("always", EnsuncWarning)
        warnings.showwarning = show
        try:
            args = parse(argv)
            command = args.pop("command")
            getattr(programme if command in PROGRAMME else commands, command)(args)
        except (ValueError, OSError, MemoryError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Stopped. The same command carries on from the last checkpoint.", file=sys.stderr)
            return 130
    return 0


def run() -> int:
    """`main` as a whole process, which need not look for cycles among torch's million objects."""
    gc.set_threshold(50_000)
    code = main()
    gc.freeze()
    return code
