"""The methods, each an `Objective` in a file of its name. Listing them does not import torch."""

import pkgutil
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, get_args

from ensunc.config.settings import Settings
from ensunc.errors import InputError, format_list, require_one_of
from ensunc.hints import Method
from ensunc.predictions.layout import GradeScale

if TYPE_CHECKING:
    from ensunc.objectives.base import Objective


# The objective of the first stage that several findings share. Users cannot ask for it.
TRUNK = "trunk"


def method_names() -> list[str]:
    """List the built-in methods, and then any other files here that do not begin with "_"."""
    files = [each.name for each in pkgutil.iter_modules(__path__)]
    methods = [name for name in files if name not in ("base", TRUNK) and not name.startswith("_")]
    return list(dict.fromkeys([*get_args(Method), *methods]))


def objective_class(method: str) -> "type[Objective]":
    if method != TRUNK:
        require_one_of("A method", method, method_names())
    return import_module(f"{__name__}.{method}").OBJECTIVE


def build_objective(settings: Settings, scale: GradeScale) -> "Objective":
    if settings.answers == "grades":
        return objective_class(settings.method)(settings, scale)
    objectives = import_module(f"{__name__}._{settings.answers}").OBJECTIVES
    require_one_of(f"A method for {settings.answers}", settings.method, objectives)
    return objectives[settings.method](settings, scale)


def other_methods_options(settings: Settings) -> dict[str, str]:
    """Return the changed settings that belong to another method, each with that method's name."""
    accepted, changed = objective_class(settings.method).options, settings.changed()
    return {
        option: method
        for method in method_names()
        for option in objective_class(method).options
        if option in changed and option not in accepted
    }


def without_other_methods_options(settings: Settings) -> Settings:
    return settings.reset(*other_methods_options(settings))


def check_method_options(settings: Settings, methods: Sequence[str]) -> None:
    """Refuse the settings that none of these methods takes."""
    for method in methods:
        objective_class(method)
    owners = other_methods_options(settings).items()
    if unused := {option: owner for option, owner in owners if owner not in methods}:
        raise InputError(
            f"{format_list(unused)}: these are options of {format_list(set(unused.values()))}, "
            f"not of {format_list(methods)}. Leave them out."
        )
