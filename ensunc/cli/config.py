"""A TOML file as the words of `ensunc study`, so that one parser checks both."""

import argparse
import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ensunc.cli.flags import COMMANDS
from ensunc.cli.topics import Flags
from ensunc.data.findings import OTHERS
from ensunc.errors import InputError, format_list
from ensunc.runs.folder import MAYBE_PATHS, NEEDS_PYTHON, PATHS
from ensunc.storage.files import as_list, existing


def _study_flags() -> Flags:
    _, own, groups = COMMANDS["study"]
    every = {
        name.removeprefix("--"): about
        for flags in (own, *groups.values())
        for name, about in flags.items()
    }
    del every["config"]
    return every


def config_words(path: str) -> list[str]:
    file, flags = existing(path), _study_flags()
    try:
        config = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f'{file} is not TOML in UTF-8: {error}. Write lines such as members = 5 or out = "run".'
        ) from error
    if lacking := config.pop(NEEDS_PYTHON, None):
        raise InputError(
            f"The study of {file} got its {format_list(as_list(lacking))} from Python, which a file "
            "cannot hold. Call run_study again, or give others and delete the line "
            f"{NEEDS_PYTHON}."
        )
    positional, words = [], []
    for key, value in config.items():
        name = key.replace("_", "-")
        if name.removeprefix("no-") in flags and isinstance(value, bool) and name not in flags:
            name, value = name.removeprefix("no-"), not value
        elif f"no-{name}" in flags and isinstance(value, bool):
            name, value = f"no-{name}", not value
        if name not in flags and isinstance(value, dict):
            raise InputError(f"{file} has the section [{key}]. Put every key at the top, in none.")
        if name not in flags:
            nearest = format_list(get_close_matches(name, flags) or flags, 12)
            raise InputError(
                f"{file} has the key {key}, which is no flag of a study. Use one of {nearest}, "
                "with no [section]."
            )
        if name in PATHS or name in MAYBE_PATHS:
            value = [_beside(file, name, str(each)) for each in as_list(value)]
        if name == "grades":
            positional = value
        else:
            words += _words(name, value, flags[name], file)
    return [*positional, *words]


def _beside(file: Path, name: str, text: str) -> str:
    path = file.parent.absolute() / Path(text).expanduser()
    return os.path.normpath(path) if name in PATHS or path.exists() else text


def _words(name: str, value: object, about: dict[str, Any], file: Path) -> list[str]:
    action = about.get("action")
    if action in ("store_true", "store_false", argparse.BooleanOptionalAction):
        if isinstance(value, dict):
            return [
                f"--{'' if on else 'no-'}{name}{'' if each == OTHERS else f'={each}'}"
                for each, on in value.items()
            ]
        if not isinstance(value, bool):
            raise InputError(f"In {file}, {name} is {value!r}. Give true or false, without quotes.")
        return (
            [f"--{name}"]
            if value
            else [f"--no-{name}"] * (action is argparse.BooleanOptionalAction)
        )
    if isinstance(value, dict):
        if name == "class-weights":
            return [f"--{name}={_joined([f'{each}={weight}' for each, weight in value.items()])}"]
        if name == "where":
            value = [
                f"{column}={cell}" for column, cells in value.items() for cell in as_list(cells)
            ]
        else:
            return [
                f"--{name}={'' if each == OTHERS else f'{each}='}{_joined(its)}"
                for each, its in value.items()
            ]
    if action == "append":
        return [f"--{name}={each}" for each in as_list(value)]
    if about.get("nargs") == "+":
        is_one_window = all(isinstance(each, int | float) for each in as_list(value))
        return [f"--{name}", *map(_joined, [value] if is_one_window else as_list(value))]
    return [f"--{name}={_joined(value)}"]


def _joined(value: object) -> str:
    if not isinstance(value, list):
        return str(value)
    return ",".join(str(each).replace(",", "\\,") for each in value)
