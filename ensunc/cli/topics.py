"""Flags by topic, most of them made from the declarations in `ensunc/config/`.

A flag that is not given is not passed on, so the library holds all the defaults.
"""

import argparse
import inspect
from collections.abc import Callable
from typing import Any

from ensunc.config.options import Declaration, declarations
from ensunc.config.study import StudyConfig
from ensunc.config.table import TableOptions
from ensunc.config.training import HardwareOptions, TrainingOptions
from ensunc.config.values import BOOL, LIST, ValueType

# Each flag, with the keywords of `ArgumentParser.add_argument`.
Flags = dict[str, dict[str, Any]]


def flag(help: str, metavar: str | None = None, **more: Any) -> dict[str, Any]:
    return {"help": help} | ({"metavar": metavar} if metavar else {}) | more


def converter(value_type: ValueType) -> Callable[[str], object]:
    """Return a `type` for argparse, whose error says what was expected."""

    def convert(text: str) -> object:
        assert value_type.parse is not None
        try:
            return value_type.parse(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not {value_type.expected}") from None

    return convert


def declared_flags(options: type) -> Flags:
    """Make a flag for each option that a class declares itself, unless only Python can give it."""
    return {
        "--" + declaration.key.replace("_", "-"): _as_flag(declaration)
        for name, declaration in declarations(options).items()
        if name in inspect.get_annotations(options) and declaration.value_type.parse
    }


def _as_flag(declaration: Declaration) -> dict[str, Any]:
    value_type, text, default = declaration.value_type, declaration.option.help, declaration.default
    if isinstance(default, str | int | float) and default is not False:
        text += f" The default is {'on' if default is True else default}."
    keywords = flag(text.replace("%", "%%"), dest=declaration.key)
    if value_type.parse is BOOL.parse:
        return keywords | {"action": argparse.BooleanOptionalAction}
    if declaration.choices:
        return keywords | {"choices": declaration.choices}
    keywords["metavar"] = value_type.metavar
    if value_type.repeatable:
        keywords["action"] = "extend" if value_type.several else "append"
    return keywords | ({"nargs": "+"} if value_type.several else {"type": converter(value_type)})


def destination(name: str, keywords: dict[str, Any]) -> str:
    """Return the key under which a flag's value is stored."""
    return keywords.get("dest", name.removeprefix("--").replace("-", "_"))


def pick(flags: Flags, *names: str) -> Flags:
    return {f"--{name}": flags[f"--{name}"] for name in names}


STUDY = declared_flags(StudyConfig)
TABLE = declared_flags(TableOptions)
TRAINING = declared_flags(TrainingOptions)
HARDWARE = declared_flags(HardwareOptions)

ROWS = pick(TABLE, "case", "where")
FINDINGS = pick(TABLE, "finding", "findings")
DEVICE = pick(HARDWARE, "device")
SEED = pick(TRAINING, "seed")
THUMBNAILS = pick(STUDY, "thumbnails")
# What it takes to open a run's trained networks.
OPENING: Flags = DEVICE | {
    "--network": flag(
        "Your own network, if the run has one. Code is never stored, so name it again.",
        "MODULE:FUNCTION",
    )
}
IMAGES: Flags = {
    "--images": flag(
        "Folders, zips or NPZ files of images or scans, or a table of case and path.",
        "PATH",
        nargs="+",
    )
}
NEW_CASES: Flags = IMAGES | {
    "--features": flag("A table or an NPZ file with a row for each case.", "FILE"),
    "--case-level": flag(
        "Whether a case is a file (0), a folder of files (1) or the folder above that (2). For a "
        "study's new cases, the default is what it was in training.",
        "N",
        type=int,
    ),
}
PREDICTIONS: Flags = {
    "--logits": flag("The files hold logits, and not probabilities.", action="store_true"),
    "--models": flag("Keep only these members or models.", "A,B", type=LIST.parse, dest="members"),
    "--variable": flag("The array or the column that holds the predictions.", "NAME"),
    "--dims": flag(
        "A NetCDF file's names for member, case and class, or their order in a NumPy file.",
        "A,B,C",
        type=LIST.parse,
    ),
}
CUTOFF: Flags = {
    "--cutoff": flag(
        "The first referable grade, so that only differences across it count. With several "
        "findings, put FINDING= in front to set it for one.",
        "GRADE",
    )
}
