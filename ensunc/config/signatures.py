"""Give a public function the keywords, and their help, that a dataclass of options declares."""

import inspect
import textwrap
from collections.abc import Callable
from difflib import get_close_matches
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar, cast

from ensunc.config.options import Declaration, declarations
from ensunc.errors import InputError, format_list

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Self = TypeVar("_Self")


def takes_options(
    options: Callable[_Arguments, object],
) -> Callable[[Callable[..., _Result]], Callable[_Arguments, _Result]]:
    """Decorate a function that takes `**options`, so that `help` and type checkers see them all.

    The function gets only those that the caller gave and that are not None. A line `{parameters}`
    in its docstring becomes the help of every option.
    """
    declared = declarations(cast(type, options))

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @wraps(function)
        def checked(*args: object, **keywords: object) -> _Result:
            for name in keywords:
                if name not in declared:
                    nearest = format_list(get_close_matches(name, declared) or declared, 40)
                    raise InputError(f"There is no setting {name!r}. Use one of {nearest}.")
            given = {name: value for name, value in keywords.items() if value is not None}
            return function(*args, **given)

        checked.__signature__ = _signature(function, declared)  # type: ignore[attr-defined]
        checked.__doc__ = describe_parameters(function.__doc__, cast(type, options))
        return checked

    return decorate


def init_takes_options(
    options: Callable[_Arguments, object],
) -> Callable[
    [Callable[Concatenate[_Self, ...], None]], Callable[Concatenate[_Self, _Arguments], None]
]:
    """Do the same for a class's `__init__`, whose type has `self` in front."""
    decorate: Callable[[Callable[..., None]], Callable[..., None]] = takes_options(options)
    return decorate


def describe_parameters(docstring: str | None, options: type) -> str:
    """Fill in `{parameters}` with a numpydoc entry for each option."""
    entries = "\n".join(map(_describe, declarations(options).values()))
    return inspect.cleandoc(docstring or "").replace("{parameters}", entries)


def _describe(declaration: Declaration) -> str:
    heading = f"{declaration.name} : {declaration.value_type.name}"
    if declaration.default is None:
        heading += ", optional"
    elif not declaration.is_required:
        heading += f", default {declaration.default!r}"
    text = textwrap.fill(declaration.option.help, 92, break_on_hyphens=False)
    return f"{heading}\n{textwrap.indent(text, '    ')}"


def _signature(
    function: Callable[..., object], declared: dict[str, Declaration]
) -> inspect.Signature:
    """Keep the function's positional parameters, and add every other option as a keyword."""
    signature = inspect.signature(function)
    positional = {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }
    keywords = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=each.annotation
        )
        for name, each in declared.items()
        if name not in positional
    ]
    return signature.replace(parameters=[*positional.values(), *keywords])
