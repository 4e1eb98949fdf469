"""Rewrite the Python arguments in the library's messages as command-line flags."""

import ast
import re
import shlex

from ensunc.cli.flags import COMMANDS
from ensunc.cli.topics import destination

_ARGUMENT = re.compile(r"`([a-z_]+)(?:=([^`\n]*))?`")
# Arguments that reach the library under another name than the one that their flag is stored in.
_ALIASES = {"given": "grades", "prepare_only": "prepare"}


def with_flags(message: str, command: str) -> str:
    """Turn `folds` into --folds and `layout='counts'` into --layout counts, for example."""

    def replace(match: re.Match[str]) -> str:
        name, literal = match.groups()
        flag = _flag_for(_ALIASES.get(name, name), command)
        if flag is None:
            return match.group()
        try:
            return _with_value(flag, ast.literal_eval(literal or ""))
        except (SyntaxError, ValueError):
            return flag

    return _ARGUMENT.sub(replace, message)


def _flag_for(argument: str, command: str) -> str | None:
    """Look among this command's flags first, since advice may also be about another command."""
    for name in sorted(COMMANDS, key=lambda name: name != command):
        for flags in (COMMANDS[name].flags, *COMMANDS[name].groups.values()):
            for flag, keywords in flags.items():
                if flag.startswith("--") and destination(flag, keywords) == argument:
                    return flag
    return None


def _with_value(flag: str, value: object) -> str:
    if isinstance(value, bool):
        return flag if value else f"--no-{flag.removeprefix('--')}"
    if isinstance(value, list | tuple):
        value = ",".join(str(item).replace(",", "\\,") for item in value)
    return f"{flag} {shlex.quote(str(value))}"
