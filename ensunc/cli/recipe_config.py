"""A training recipe's settings: its TOML file, with any flags on top."""

import argparse
import re
from collections.abc import Sequence
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any

from ensunc.cli.recipe_data import simulate
from ensunc.cli.topics import TABLE, destination
from ensunc.config.code import names_code
from ensunc.config.options import declarations
from ensunc.config.table import MASK_OPTIONS, TableOptions
from ensunc.config.toml import load_toml
from ensunc.config.values import parse_list
from ensunc.errors import InputError, format_list, warn
from ensunc.hints import PathLike
from ensunc.storage.files import existing

_Settings = dict[str, Any]
_INPUTS = ("grades", "masks", "images", "features", "texts")
_PATHS = (*_INPUTS, "out")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", list: "a list"}


def read_config(script: PathLike, argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Read the TOML file beside a recipe's script, and let flags override each of its keys.

    Parameters
    ----------
    script : path
        The recipe's `__file__`. Its config has the same name, ending in .toml.
    argv : list of str, optional
        The flags. The default is those of the command line.

    Returns
    -------
    argparse.Namespace
        Each key's value, with None for empty text. Paths are `pathlib.Path` objects, and those in a
        file count from its folder. `table` holds the keywords of `read_grades`.

    Notes
    -----
    `--config FILE` reads a second file over the first. `--quick` applies the section `[quick]`,
    and simulates the grades and the inputs if none are given.

    Examples
    --------
    >>> _ = Path("mine.toml").write_text('out = "run"\\nepochs = 10')
    >>> read_config("mine.py", ["--epochs", "3"]).epochs
    3
    """
    file = existing(Path(script).with_suffix(".toml"))
    settings = _read_file(file)
    quick, table = settings.pop("quick", {}), settings.pop("table", {})
    kind = quick.pop("simulate", None)
    _check_edits(Path(script), settings)
    _check_keys(file, quick, settings)
    parser = _parser(file, settings)
    typed = vars(parser.parse_args(argv))
    defaults = dict(settings)
    if "config" in typed:
        other = existing(typed.pop("config"))
        given = _read_file(other)
        table |= given.pop("table", {})
        quick |= given.pop("quick", {})
        quick.pop("simulate", None)
        _check_keys(other, given, defaults)
        _check_keys(other, quick, defaults)
        settings |= given
    is_quick = typed.pop("quick", False)
    settings |= quick if is_quick else {}
    # A flag for the table may share its name with a key of the recipe, which then has it.
    table |= {key: typed.pop(key) for key in typed.keys() - settings.keys()}
    settings = {key: None if value == "" else value for key, value in (settings | typed).items()}

    if names_code(settings.get("network")) and "network" not in typed:
        raise InputError(
            f"The config names the code {settings['network']}, and a file is never allowed to run "
            f"code. If you trust it, add --network {settings['network']} to the command."
        )
    if unknown := table.keys() - _table_keys(settings):
        reader = "read_masks" if "masks" in settings else "read_grades"
        raise InputError(
            f"The section [table] has {format_list(unknown)}. Use the keywords of {reader}: "
            f"{format_list(sorted(_table_keys(settings)), 30)}."
        )
    settings |= {key: Path(settings[key]).expanduser() for key in _PATHS if settings.get(key)}
    if is_quick and settings.get("out") and (settings["out"] / "comparison.md").exists():
        raise InputError(
            f"{settings['out']} holds results, which a quick run would replace. Give another --out."
        )
    if is_quick and kind and settings.get("out") and not any(map(settings.get, _INPUTS)):
        folder = settings["out"].resolve()
        settings |= simulate(kind, folder.with_name(f"{folder.name}-simulated"))
    if missing := [key for key in _PATHS if key in settings and settings[key] is None]:
        raise InputError(
            f"Give {format_list(f'--{key}' for key in missing)}, or fill in the same keys in the "
            "config. With --quick and --out alone, the recipe runs on simulated data."
        )
    return argparse.Namespace(**settings, table=table)


def _table_keys(settings: _Settings) -> set[str]:
    return MASK_OPTIONS if "masks" in settings else set(declarations(TableOptions))


def _read_file(file: Path) -> _Settings:
    settings: _Settings = {key.replace("-", "_"): value for key, value in load_toml(file).items()}
    for key in settings.keys() & _PATHS:
        if isinstance(settings[key], str) and settings[key]:
            settings[key] = str(file.parent / Path(settings[key]).expanduser())
    for section in ("table", "quick"):
        if not isinstance(settings.get(section, {}), dict):
            raise InputError(f"In {file}, {section} must be a section. Write it as [{section}].")
    return settings


def _check_edits(script: Path, settings: _Settings) -> None:
    """Compare a config with its script, and with the recipe that it was copied from."""
    file = script.with_suffix(".toml")
    original = Path(str(files("ensunc.recipes.training") / file.name))
    defaults = _read_file(original) if original.is_file() else {}
    _check_keys(file, {key: settings[key] for key in settings.keys() & defaults.keys()}, defaults)
    settings |= {key: float(settings[key]) for key in settings if type(defaults.get(key)) is float}
    if not script.is_file():
        return
    used = set(re.findall(r"config\.(\w+)", script.read_text("utf-8")))
    if missing := sorted((used & defaults.keys()) - settings.keys() - {"table"}):
        raise InputError(f"{file} lacks the key {missing[0]}, which the script needs. Put it back.")
    for key in sorted(settings.keys() - used - defaults.keys()):
        _refuse_table_key(file, key)
        warn(f"{script.name} does not seem to use the key {key} of {file}. Check its spelling.")


def _refuse_table_key(file: Path, key: str) -> None:
    if key in declarations(TableOptions):
        raise InputError(f"In {file}, {key} is about the grades. Move it under [table].")


def _check_keys(file: Path, given: _Settings, defaults: _Settings) -> None:
    for key, value in given.items():
        if key not in defaults:
            _refuse_table_key(file, key)
            known = format_list(get_close_matches(key, defaults) or defaults, 30)
            raise InputError(f"{file} has the key {key}, which this recipe lacks. Use {known}.")
        expected = type(defaults[key])
        if type(value) is not expected and (type(value), expected) != (int, float):
            kind = _KINDS.get(expected, "text in quotes")
            raise InputError(f"In {file}, {key} is {value!r}. Give {kind}.")


def _parser(file: Path, settings: _Settings) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        file.stem,
        epilog=f"The config, {file.name}:\n\n{file.read_text('utf-8-sig')}".replace("%(", "%%("),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE", help="A TOML file with any of the keys below.")
    parser.add_argument("--quick", action="store_true", help="A tiny run, with no download.")
    for key, value in settings.items():
        flag = "--" + key.replace("_", "-")
        if isinstance(value, bool):
            parser.add_argument(flag, action=argparse.BooleanOptionalAction)
        else:
            parser.add_argument(flag, type=parse_list if isinstance(value, list) else type(value))
    group = parser.add_argument_group("reading the table")
    for flag, keywords in TABLE.items():
        if destination(flag, keywords) in _table_keys(settings) - settings.keys():
            group.add_argument(flag, **keywords)
    return parser
