"""The command line: flags in, one library call, text out."""

import gc
import sys
import warnings
from collections.abc import Sequence

from ensunc.cli import commands, reading_commands
from ensunc.cli.parser import READING_COMMANDS, parse
from ensunc.cli.streams import tolerant_streams
from ensunc.errors import EnsuncWarning


def main(argv: Sequence[str] | None = None) -> int:
    shown: set[str] = set()

    def show_once(message: object, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    argv = sys.argv[1:] if argv is None else argv
    with tolerant_streams(argv[0] if argv else ""), warnings.catch_warnings():
        warnings.simplefilter("always", EnsuncWarning)
        warnings.showwarning = show_once
        try:
            args = parse(argv)
            command = args.pop("command")
            getattr(reading_commands if command in READING_COMMANDS else commands, command)(args)
        except (ValueError, OSError, MemoryError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Stopped. The same command carries on from the last checkpoint.", file=sys.stderr)
            return 130
    return 0


def run() -> int:
    """Run `main` as a whole process, with less garbage collection among torch's many objects."""
    gc.set_threshold(500_000)
    code = main()
    gc.freeze()
    return code
