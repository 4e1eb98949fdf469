"""Rewrite the Python arguments in the library's messages as command-line flags."""

import ast
import re
import shlex

from ensunc.cli.flags import COMMANDS

_ARGUMENT = re.compile(r"`([a-z_]+)(?:=([^`\n]*))?`")
# Arguments that reach the library under another name than the one that their flag is stored in.
_ALIASES = {"given": "grades"}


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
        _, own, groups = COMMANDS[name]
        for flags in (own, *groups.values()):
            for flag, about in flags.items():
                stored_in = about.get("dest", flag[2:].replace("-", "_"))
                if flag.startswith("--") and stored_in == argument:
                    return flag
    return None


def _with_value(flag: str, value: object) -> str:
    if isinstance(value, bool):
        name = flag.removeprefix("--").removeprefix("no-")
        return f"--{name}" if value else f"--no-{name}"
    if isinstance(value, list | tuple):
        value = ",".join(str(item).replace(",", "\\,") for item in value)
    return f"{flag} {shlex.quote(str(value))}"
