"""From the words of a command line to its arguments."""

import argparse
import io
import os
import re
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import Any

from ensunc.cli.config import config_words
from ensunc.cli.flags import COMMANDS, PROGRAMME
from ensunc.cli.topics import FINDINGS, Flags, flag, words
from ensunc.data.findings import OTHERS
from ensunc.errors import InputError, format_list
from ensunc.tables.formats import is_table
from ensunc.version import __version__


class _ByFinding(argparse.Action):
    """Collects a dict by finding. `const` converts a value, or is the value of a switch."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        space: argparse.Namespace,
        text: object,
        name: str | None = None,
    ) -> None:
        values = vars(space).setdefault(self.dest, {})
        if isinstance(self.const, bool):
            if isinstance(text, str) and is_table(text):
                parser.error(f"{name} takes {text} for a finding. Put the table before the flags.")
            values |= dict.fromkeys(words(text) if isinstance(text, str) else [OTHERS], self.const)
            return
        finding, sign, value = str(text).partition("=")
        try:
            if sign and finding and finding[-1] not in "<>":
                values[finding] = self.const(value)
            else:
                values[OTHERS] = self.const(str(text))
        except ValueError:
            parser.error(f"argument {name}: invalid value: {text!r}")


def _by_finding(flags: Flags) -> Flags:
    """With the flags that can each name a finding."""
    flags = dict(flags)
    for name in flags.keys() & {"--classes", "--bins", "--cutoff"}:
        convert = flags[name].get("type", str)
        flags[name] = flag(flags[name]["help"], "[FINDING=]...", action=_ByFinding, const=convert)
    if "--ordered" in flags:
        for name, value in {"--ordered": True, "--no-ordered": False}.items():
            flags[name] = flag(
                "for all findings, or these",
                "A,B",
                action=_ByFinding,
                nargs="?",
                const=value,
                dest="ordered",
            )
    return flags


def parse(argv: Sequence[str]) -> dict[str, Any]:
    """Other flags name findings only beside --finding or --findings."""
    stored = _stored_words(argv)
    several = any(word.partition("=")[0] in FINDINGS for word in (*argv, *(stored or ())))
    if argv and argv[0] in PROGRAMME:  # A run of several findings needs neither flag.
        several |= any(os.path.isdir(os.path.join(word, "findings")) for word in argv[1:] if word)
    if stored is None:
        return vars(build_parser(several).parse_args(argv))
    parser = build_parser(several, optional=True)
    args = vars(parser.parse_args(argv))
    with redirect_stderr(io.StringIO()) as complaint:
        try:
            args = vars(parser.parse_args(["study", *stored])) | args
        except SystemExit:
            raise InputError(
                f"In {args['config']}, {complaint.getvalue().rpartition('error: ')[2].strip()}"
            ) from None
    if lacking := [name for name in ("grades", "out") if name not in args]:
        raise InputError(
            f"Neither {args['config']} nor the command gives {format_list(lacking)}. Add that to one "
            "of them."
        )
    del args["config"]
    return args


def _stored_words(argv: Sequence[str]) -> list[str] | None:
    finder = argparse.ArgumentParser("ensunc study", add_help=False, allow_abbrev=False)
    finder.add_argument("--config")
    path = finder.parse_known_args(argv)[0].config if argv and argv[0] == "study" else None
    return None if path is None else config_words(path)


def build_parser(several_findings: bool = False, optional: bool = False) -> argparse.ArgumentParser:
    """With `optional`, a config may give what a command needs."""
    parser = argparse.ArgumentParser(
        "ensunc", description="Find the cases that raters disagree on.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for verb, (summary, main_flags, groups) in COMMANDS.items():
        # Abbreviations would break when a later flag starts the same way.
        command = commands.add_parser(
            verb,
            help=summary,
            description=summary,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        # So that a value such as -600,1500 is not taken for a flag.
        command._negative_number_matcher = re.compile(r"-\.?\d")
        for title, flags in ({"": main_flags} | groups).items():
            group = command.add_argument_group(title) if title else command
            for name, options in (_by_finding(flags) if several_findings else flags).items():
                if optional and (options.get("required") or name == "grades"):
                    options = options | (
                        {"nargs": "*"} if name == "grades" else {"required": False}
                    )
                group.add_argument(name, **options)
    return parser
