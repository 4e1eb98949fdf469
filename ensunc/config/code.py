"""`UserCode`: the user's own functions, which a run uses and never stores.

This is the only place that imports code by name. It is given nothing but what a person has typed
on the command line or written in Python, so opening a run or a config cannot run any code.
"""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from typing import TypeGuard

from ensunc.errors import InputError, format_list
from ensunc.hints import AugmentFunction, NetworkFactory, OptimizerFactory, ScheduleFactory

# Code is never stored, so in the settings this word stands for a function of the user's own.
CUSTOM = "custom"
# The settings that are either a name or a function for the training steps.
STEP_FUNCTIONS = ("augment", "optimizer", "schedule")
_REFERENCE = re.compile(r"([\w.]+|.+\.py):[\w.]+")
_LOADER_OPTIONS = (
    "num_workers",
    "prefetch_factor",
    "persistent_workers",
    "pin_memory",
    "worker_init_fn",
    "multiprocessing_context",
    "timeout",
)


@dataclass(frozen=True)
class UserCode:
    network: NetworkFactory | None = None
    augment: AugmentFunction | None = None
    optimizer: OptimizerFactory | None = None
    schedule: ScheduleFactory | None = None
    # The keywords of a DataLoader.
    loader: Mapping[str, object] | None = None

    @classmethod
    def among(cls, options: Mapping[str, object]) -> "UserCode":
        """Pick the functions out of the keywords that the user gave."""
        given = {name: options.get(name) for name in ("network", *STEP_FUNCTIONS)}
        if names_code(given["network"]):
            given["network"] = _import_function(given["network"])
        functions = {name: value for name, value in given.items() if callable(value)}
        return cls(**functions, loader=_checked_loader(options.get("loader")))

    def for_stage(self, settings: object) -> "UserCode":
        """Keep the functions that these settings call for, and refuse to go on without one."""
        needed = [name for name in STEP_FUNCTIONS if getattr(settings, name) == CUSTOM]
        if missing := [f"{name}=" for name in needed if getattr(self, name) is None]:
            raise InputError(
                "These members train with your own function, and code is never saved. In Python, "
                f"pass it as {format_list(missing)}."
            )
        return replace(self, **{name: None for name in STEP_FUNCTIONS if name not in needed})

    @property
    def controls_steps(self) -> bool:
        """Whether the optimiser or its schedule is the user's own."""
        return self.optimizer is not None or self.schedule is not None


def names_code(value: object) -> TypeGuard[str]:
    """Whether this is text such as "package.module:function", and not a model's name or a path."""
    if not isinstance(value, str) or os.path.exists(value):
        return False
    return _REFERENCE.fullmatch(value) is not None


def _import_function(reference: str) -> object:
    module_name, _, attribute = reference.rpartition(":")
    advice = (
        "Give `network` as package.module:function, such as nets:build for the function build in "
        "the file nets.py. The module must be installed, or lie in the current folder."
    )
    if module_name.endswith(".py") or not all(module_name.split(".")):
        raise InputError(f"{module_name} is not the name of a module. {advice}")
    package = module_name.partition(".")[0]
    if package not in sys.modules and find_spec(package) is None:
        sys.path.append(os.getcwd())  # Unlike `python`, an installed command does not look there.
    try:
        module = import_module(module_name)
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module_name}.".startswith(f"{missing}."):
            raise InputError(f"There is no module {module_name}. {advice}") from error
        raise InputError(
            f"{module_name} could not be imported ({type(error).__name__}: {error}). Correct it, "
            f'so that python -c "import {module_name}" works.'
        ) from error
    try:
        function = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        defined = [name for name, each in vars(module).items() if callable(each) and name[0] != "_"]
        raise InputError(
            f"{module_name} has no {attribute}. Name one of its functions or classes: "
            f"{format_list(defined) or 'it has none yet'}."
        ) from None
    if not callable(function) or (hasattr(function, "forward") and not isinstance(function, type)):
        raise InputError(
            f"{reference} is a {type(function).__name__}. Name a function or a class that takes "
            "the number of outputs and builds a new module."
        )
    return function


def _checked_loader(options: object) -> Mapping[str, object] | None:
    if options is None:
        return None
    if not isinstance(options, Mapping):
        raise InputError(
            f"`loader` is a {type(options).__name__}. Give a DataLoader's options as a dict, such "
            "as {'num_workers': 4}, and its Dataset as the inputs."
        )
    if others := [name for name in options if name not in _LOADER_OPTIONS]:
        raise InputError(
            f"`loader` cannot set {format_list(others)}, only {format_list(_LOADER_OPTIONS)}. Each "
            "member shuffles and batches the cases itself: give `batch_size` as a setting, and pad "
            "items to one shape in the Dataset."
        )
    return dict(options)
