"""`Option`: the declaration from which a keyword, its help, its flag and its TOML key are made.

An option is a field of a dataclass, annotated with its help:

    patience: Annotated[int, Option("How many epochs may pass without a gain.", lowest=1)] = 5
"""

import inspect
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache
from types import NoneType
from typing import Annotated, Literal, NamedTuple, get_args, get_origin

from ensunc.config.values import BOOL, FLOAT, INT, TEXT, ValueType, parse_text
from ensunc.errors import InputError, require_at_least, require_one_of

_INFERRED_TYPES: Mapping[object, ValueType] = {bool: BOOL, int: INT, float: FLOAT, str: TEXT}


class ByNetwork(NamedTuple):
    """The defaults of a setting, for each kind of network that members can be."""

    head: object
    wide_head: object  # A head on 128 features or more, such as those of a frozen backbone.
    finetuned: object
    custom: object


@dataclass(frozen=True)
class Option:
    help: str
    # It is inferred for a bool, an int, a float, a str and a Literal.
    value_type: ValueType | None = None
    # What a docstring shows, if Python can give more kinds of value than a flag can.
    python_type: str | None = None
    lowest: int | None = None
    # The name of the flag and of the TOML key, if it is not that of the keyword.
    key: str | None = None
    # The defaults of a setting that is left at None, if they depend on the network.
    defaults: ByNetwork | None = None
    # Which stage gets a setting when members are trained in two stages.
    stage: Literal["first", "second", "both"] = "both"
    # Whether there may be a different value for each finding.
    by_finding: bool = False
    # Whether it belongs in a study's `study.toml`, which leaves out how and where the study ran.
    recorded: bool = True


@dataclass(frozen=True)
class Declaration:
    """An `Option`, with all that follows from the field that it annotates."""

    name: str
    key: str
    option: Option
    annotation: object
    default: object
    value_type: ValueType
    choices: tuple[str, ...]

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    def check(self, value: object) -> None:
        lowest = self.option.lowest
        if value is None and self.default is None:
            return
        if self.choices and not callable(value):
            require_one_of(self.name, value, self.choices)
        elif lowest is not None and self.value_type is INT:
            require_at_least(self.name, value, lowest)
        elif lowest is not None and not lowest <= value < float("inf"):  # type: ignore[operator]
            raise InputError(f"`{self.name}` is {value}; use a number of at least {lowest}.")


@cache
def declarations(options: type) -> dict[str, Declaration]:
    """List the options of a dataclass by name: its own first, and then those that it inherits."""
    declared = {}
    for owner in options.__mro__[:-1]:
        for field in fields(owner):
            if field.name in inspect.get_annotations(owner) and get_origin(field.type) is Annotated:
                annotation, option = get_args(field.type)
                declared[field.name] = _declare(field.name, option, annotation, field.default)
    return declared


def _declare(name: str, option: Option, annotation: object, default: object) -> Declaration:
    alternatives = [annotation]
    if get_origin(annotation) is not Literal and get_args(annotation):
        alternatives = [each for each in get_args(annotation) if each is not NoneType]
    choices = get_args(alternatives[0]) if get_origin(alternatives[0]) is Literal else ()
    if option.value_type:
        value_type, choices = option.value_type, ()
    elif choices:
        value_type = ValueType("{" + ", ".join(f'"{each}"' for each in choices) + "}", parse_text)
    else:
        value_type = _INFERRED_TYPES[alternatives[0]]
    if option.python_type:
        value_type = replace(value_type, name=option.python_type)
    key = option.key or name
    return Declaration(name, key, option, annotation, default, value_type, choices)


def check_options(options: object) -> None:
    """Check each value of a dataclass against the choices and the lowest value of its option."""
    for name, declaration in declarations(type(options)).items():  # type: ignore[arg-type]
        declaration.check(getattr(options, name))
