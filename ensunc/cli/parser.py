"""Parse a command line, together with any config file that it names."""

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any

from ensunc.cli.flags import COMMANDS
from ensunc.cli.topics import FINDINGS, Flags, flag
from ensunc.config.code import names_code
from ensunc.config.options import declarations
from ensunc.config.table import TableOptions
from ensunc.config.toml import read_config
from ensunc.config.values import parse_list, split_off_finding
from ensunc.data.findings import OTHERS
from ensunc.errors import InputError, format_list
from ensunc.storage.files import paths_in
from ensunc.tables.formats import is_table
from ensunc.version import __version__

# These commands can be given a run folder, whose findings then need no flag to name them.
READING_COMMANDS = ("refer", "consensus", "replay", "validate")
_BY_FINDING = {
    "--cutoff",
    *(f"--{name}" for name, each in declarations(TableOptions).items() if each.option.by_finding),
}


class _ValueByFinding(argparse.Action):
    """Collect values such as "size=1,2,3" in a dict by finding. `const` converts each value."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        text: object,
        option_string: str | None = None,
    ) -> None:
        finding, value = split_off_finding(str(text))
        try:
            vars(namespace).setdefault(self.dest, {})[finding] = self.const(value)
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None


class _SwitchByFinding(argparse.Action):
    """Set `const` for the findings whose names follow the flag, or else for all others."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        text: object,
        option_string: str | None = None,
    ) -> None:
        if isinstance(text, str) and is_table(text):
            parser.error(
                f"{option_string} takes {text} for a finding. Put the table before the flags."
            )
        findings = parse_list(text) if isinstance(text, str) else [OTHERS]
        vars(namespace).setdefault(self.dest, {}).update(dict.fromkeys(findings, self.const))


def _by_finding(flags: Flags) -> Flags:
    """Let the flags that can differ between findings name one."""
    flags = dict(flags)
    for name in _BY_FINDING & flags.keys():
        keywords, dest = flags[name], name.removeprefix("--")
        if keywords.get("action") is argparse.BooleanOptionalAction:
            switch = flag(keywords["help"], "A,B", action=_SwitchByFinding, nargs="?", dest=dest)
            flags[name] = switch | {"const": True}
            flags[f"--no-{dest}"] = switch | {"const": False}
        else:
            convert = keywords.get("type", str)
            flags[name] = flag(
                keywords["help"], "[FINDING=]...", action=_ValueByFinding, const=convert
            )
    return flags


def parse(argv: Sequence[str]) -> dict[str, Any]:
    """With one finding, a grade such as "0=none" is not taken for a finding and its value."""
    several_findings = any(word.partition("=")[0] in FINDINGS for word in argv)
    if argv and argv[0] in (*READING_COMMANDS, "report"):
        several_findings |= any(os.path.isdir(f"{word}/findings") for word in argv[1:] if word)
    config_file = _find_config(argv)
    if config_file is None:
        return vars(build_parser(several_findings).parse_args(argv))
    stored = read_config(config_file, several_findings)
    several_findings |= "finding" in stored or "findings" in stored
    typed = vars(build_parser(several_findings, has_config=True).parse_args(argv))
    for name in stored.keys() & {"grades", "images", "features"} - typed.keys():
        if absent := [path for path in paths_in(stored[name]) if not os.path.exists(path)]:
            raise InputError(
                f"{config_file} gives the {name} as {absent[0]}, which does not exist. Its paths "
                f"count from its own folder. Correct it, or give the {name} on the command line."
            )
    if names_code(stored.get("network")) and "network" not in typed:
        raise InputError(
            f"{config_file} names the code {stored['network']}, and a file is never allowed to run "
            f"code. If you trust it, add --network {stored['network']} to the command."
        )
    args = stored | typed
    if lacking := [name for name in ("grades", "out") if name not in args]:
        raise InputError(
            f"Neither {config_file} nor the command gives {format_list(lacking)}. Add that to one "
            "of them."
        )
    del args["config"]
    return args


def _find_config(argv: Sequence[str]) -> str | None:
    if not argv or argv[0] != "study":
        return None
    finder = argparse.ArgumentParser("ensunc study", add_help=False, allow_abbrev=False)
    finder.add_argument("--config")
    return finder.parse_known_args(argv)[0].config


def build_parser(
    several_findings: bool = False, has_config: bool = False
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ensunc", description="Find the cases that raters disagree on.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for verb, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            verb,
            help=command.summary,
            description=command.summary,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,  # An abbreviation would break when a later flag starts like it.
        )
        # So that a value such as -600,1500 is not taken for a flag.
        subparser._negative_number_matcher = re.compile(r"-\.?\d")
        for title, flags in ({"": command.flags} | command.groups).items():
            group = subparser.add_argument_group(title) if title else subparser
            for name, keywords in (_by_finding(flags) if several_findings else flags).items():
                if has_config and name == "grades":
                    keywords = keywords | {"nargs": "*"}
                if has_config and name == "--out":
                    keywords = keywords | {"required": False}
                group.add_argument(name, **keywords)
    return parser
