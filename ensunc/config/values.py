"""The types of value that an option can have, and how flags and TOML files write each one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ensunc.data.findings import OTHERS
from ensunc.storage.files import as_list


@dataclass(frozen=True)
class ValueType:
    """A type of value, with the function that reads it from a flag's text or a TOML value.

    `name` is shown in docstrings, `metavar` in a command's help, and `expected` in the error when
    `parse` raises a `ValueError`. A type without `parse` can only be given from Python.
    """

    name: str
    parse: Callable[[object], object] | None = None
    metavar: str | None = None
    expected: str = "text in quotes"
    # Whether its flag takes several values, and whether the flag may be repeated.
    several: bool = False
    repeatable: bool = False
    # In a TOML file, paths count from the file's folder. Some values are either a path or a name.
    path: Literal["always", "if a file", "if it exists"] | None = None


def parse_text(value: object) -> str:
    if isinstance(value, bool | list | dict):
        raise ValueError(value)
    return str(value)


def parse_bool(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(value)
    return value


def parse_int(value: object) -> int:
    return int(parse_text(value))


def parse_float(value: object) -> float:
    return float(parse_text(value))


def parse_list(value: object) -> list[str]:
    r"""Read a list, or text with commas between its items. A comma within an item is `\,`."""
    if isinstance(value, list):
        return [parse_text(item) for item in value]
    items = re.split(r"(?<!\\),", parse_text(value))
    return [item.strip().replace("\\,", ",") for item in items]


def parse_floats(value: object) -> list[float]:
    return [float(item) for item in parse_list(value)]


def parse_ints(value: object) -> list[int]:
    return [int(item) for item in parse_list(value) if item]


def parse_texts(value: object) -> list[str]:
    return [parse_text(item) for item in as_list(value)]


def parse_columns(value: object) -> str | list[str]:
    """Leave text whole, since only the table can tell whether a comma is part of a name."""
    return parse_list(value) if isinstance(value, list) else parse_text(value)


def parse_conditions(value: object) -> str | list[str] | dict[str, list[str]]:
    if isinstance(value, dict):
        return {column: parse_texts(cells) for column, cells in value.items()}
    return parse_columns(value)


def parse_window(value: object) -> object:
    """Leave the value as it is, since `read_images` knows every way of writing a window."""
    if isinstance(value, bool | dict):
        raise ValueError(value)
    return value


def parse_class_weights(value: object) -> str | list[float] | dict[str, float]:
    if isinstance(value, dict):
        return {name: parse_float(weight) for name, weight in value.items()}
    if value == "balanced":
        return "balanced"
    items = parse_list(value)
    if not any("=" in item for item in items):
        return parse_floats(items)
    pairs = [item.rpartition("=") for item in items]
    return {name: float(weight) for name, _, weight in pairs}


def split_off_finding(text: str) -> tuple[str, str]:
    """Split "FINDING=VALUE" into its two parts. A bare value is for all other findings."""
    finding, sign, value = text.partition("=")
    if sign and finding and finding[-1] not in "<>":  # In ">=50", the sign is part of a grade.
        return finding, value
    return OTHERS, text


BOOL = ValueType("bool", parse_bool, expected="true or false, without quotes")
INT = ValueType("int", parse_int, "N", "a whole number")
FLOAT = ValueType("float", parse_float, "X", "a number")
TEXT = ValueType("str", parse_text, "TEXT")
LIST = ValueType("list of str", parse_list, "A,B", "a list")
FLOATS = ValueType("list of float", parse_floats, "X,Y", "a list of numbers")
INTS = ValueType("int or list of int", parse_ints, "N,N", "a list of whole numbers")
COLUMN = ValueType("str", parse_text, "COLUMN")
COLUMNS = ValueType("str or list of str", parse_columns, "A,B", "a name or a list of names")
CONDITIONS = ValueType("dict", parse_conditions, "COLUMN=VALUE", "COLUMN=VALUE", repeatable=True)
WINDOW = ValueType("str or list", parse_window, "W", "a window", several=True, repeatable=True)
CLASS_WEIGHTS = ValueType(
    '"balanced", dict or list of float',
    parse_class_weights,
    "A=1,B=5",
    '"balanced", or a number for each class',
)
PATH = ValueType("path", parse_text, "PATH", path="always")
PATHS = ValueType("path or list of paths", parse_texts, "PATH", several=True, path="always")
NAME_OR_PATH = ValueType("str or path", parse_text, "NAME|PATH", path="if it exists")
COLUMN_OR_FILE = ValueType("str or path", parse_text, "COLUMN|FILE", path="if a file")
CALLABLE = ValueType("callable")
