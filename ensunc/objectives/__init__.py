"""A file for each method, named after it. Listing them loads no torch."""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING, get_args

from ensunc.errors import InputError, listing, one_of
from ensunc.hints import Method
from ensunc.settings import Settings

if TYPE_CHECKING:
    from ensunc.objectives.base import Objective


def method_names() -> list[str]:
    files = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]
    return list(dict.fromkeys([*get_args(Method), *files]))


def objective_class(method: str) -> "type[Objective]":
    one_of("method", method, method_names())
    return import_module(f"{__name__}.{method}").OBJECTIVE


def foreign_options(settings: Settings) -> dict[str, str]:
    """The changed settings that belong to another method, each with that method's name."""
    accepted, changed = objective_class(settings.method).options, settings.changed()
    return {
        option: method
        for method in method_names()
        for option in objective_class(method).options
        if option in changed and option not in accepted
    }


def check_options(settings: Settings) -> None:
    if foreign := foreign_options(settings):
        raise InputError(
            f"{listing(foreign)}: these are options of {listing(set(foreign.values()))}, not of "
            f"{settings.method}. Leave them out."
        )
