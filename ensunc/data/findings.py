"""Several findings: a `DataTree` with an ordinary dataset for each, and functions over them all."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import xarray as xr

from ensunc.data.labels import normalise_text
from ensunc.errors import InputError, NothingToJudge, format_list, prefix_messages, warn

# Inside the package, data is always a dict by finding. A lone dataset is under this name.
UNNAMED = ""
# In an option that is given by finding, the key for all the others.
OTHERS = "*"
_WITH_CASES = ("grades", "given", "validation", "ds")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def finding_name(text: str) -> str:
    """As a node of a tree, and a group of a NetCDF file, can be named."""
    name = re.sub(r"[/\x00-\x1f]", "_", str(text)).strip()
    return name if re.match(r"[^\W_]", name) else f"finding {name}".strip()


def same_finding(name: str) -> str:
    """One key, whatever the letter case, the spacing and any full stop."""
    return re.sub(r"[\s_]", "", normalise_text(finding_name(name))).rstrip(".")


def is_tree(value: object) -> bool:
    return isinstance(value, xr.DataTree) and bool(value.children)


def as_tree(datasets: Mapping[str, xr.Dataset | xr.DataArray]) -> xr.DataTree:
    names = [finding_name(name) for name in datasets]
    if len(set(map(same_finding, names))) < len(names):
        raise InputError(
            f"Some of the findings {format_list(datasets, 30)} have one name. Rename them."
        )
    nodes = (
        each.to_dataset() if isinstance(each, xr.DataArray) else each for each in datasets.values()
    )
    return xr.DataTree.from_dict(dict(zip(names, nodes, strict=True)))


def findings_of(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {name: node.to_dataset() for name, node in tree.children.items()}


def datasets_of(value: _Result) -> dict[str, _Result | xr.Dataset]:
    """By finding. Anything but a tree of several is under ""."""
    if isinstance(value, xr.DataTree) and value.children:
        return dict(findings_of(value))
    return {"": one_finding(value)}


def as_result(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset | xr.DataTree:
    """The inverse of `datasets_of`."""
    return datasets[""] if "" in datasets else as_tree(datasets)


def one_finding(value: _Result) -> _Result | xr.Dataset:
    """A tree's node as its dataset. A whole tree is an error, and anything else is left alone."""
    if not isinstance(value, xr.DataTree):
        return value
    if value.children:
        raise InputError(
            f"This holds the findings {format_list(value.children)}, where one is needed. Pick it, as "
            f"in tree[{next(iter(value.children))!r}]."
        )
    return value.to_dataset()


def named_finding(by_name: Mapping[str, _Result], name: str) -> _Result | None:
    by_key = {same_finding(key): value for key, value in by_name.items() if key != OTHERS}
    return by_key.get(same_finding(name), by_name.get(OTHERS))


def for_finding(option: Mapping[str, _Result] | _Result, name: str) -> _Result | None:
    """An option that is the same for every finding, or a dict with one for each."""
    return named_finding(option, name) if isinstance(option, Mapping) else option


def require_findings(option: object, names: list[str], flag: str) -> None:
    known = set(map(same_finding, names))
    given = option if isinstance(option, Mapping) else ()
    if unknown := [key for key in given if key != OTHERS and same_finding(key) not in known]:
        raise InputError(
            f"{flag} names {format_list(unknown)}. The findings are {format_list(names, 30)}."
        )


def only(by_name: Mapping[str, _Result], names: Iterable[str] | None) -> dict[str, _Result]:
    """These findings alone; all for None."""
    if names is None:
        return dict(by_name)
    require_findings(wanted := dict.fromkeys(names), list(by_name), "--findings")
    keys = set(map(same_finding, wanted))
    return {name: value for name, value in by_name.items() if same_finding(name) in keys}


def _trees_in(value: object) -> list[xr.DataTree]:
    if isinstance(value, xr.DataTree):
        return [value]
    if isinstance(value, dict):
        return [each for each in value.values() if isinstance(each, xr.DataTree)]
    if isinstance(value, list | tuple) and value and isinstance(value[0], xr.DataTree):
        return [each for each in value if isinstance(each, xr.DataTree)]
    return []


def _picked(value: object, name: str | None) -> object:
    """With that finding's dataset in the place of each tree, and a lone node's own."""
    if not isinstance(value, xr.DataTree):
        if not _trees_in(value):
            return value
        if isinstance(value, dict):
            return {key: _picked(each, name) for key, each in value.items()}
        return [_picked(each, name) for each in cast(list[object], value)]
    ds = named_finding(findings_of(value), name) if name and value.children else one_finding(value)
    if ds is None:
        raise InputError(
            f"It is not among {format_list(value.children, 30)}. Give the same findings everywhere."
        )
    return ds["score"] if list(ds.data_vars) == ["score"] and "member" not in ds.dims else ds


def by_finding(arguments: Mapping[str, object]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The arguments for each finding of the first. Those but `grades` may lack some."""
    first, *_ = arguments
    trees = [tree for tree in _trees_in(arguments[first]) if tree.children]
    for key in _WITH_CASES:
        if arguments.get(key) is not None and is_tree(arguments[key]) != bool(trees):
            several, one = (first, key) if trees else (key, first)
            raise InputError(
                f"There are several findings in {several}, and not in {one}. Read both with "
                "--finding or --findings (finding=, findings=), or pick one finding."
            )
    names = list(trees[0].children) if trees else []
    if isinstance(grades := arguments.get("grades"), xr.DataTree) and trees:
        graded = [name for name in names if named_finding(grades.children, name) is not None]
        if graded and graded != names:
            warn(
                f"There are no grades of {format_list(set(names) - set(graded))}, which is left out."
            )
            names = graded
    for name in names:
        picked: dict[str, Any] = {}
        with prefix_messages(name):
            for key, value in arguments.items():
                if (
                    key in ("given", "ds", "validation")
                    and key != first
                    and isinstance(value, xr.DataTree)
                ):
                    picked[key] = named_finding(findings_of(value), name)
                elif key == first or key in _WITH_CASES:
                    picked[key] = _picked(value, name)
                else:
                    require_findings(value, names, key)
                    picked[key] = for_finding(value, name)
        yield name, picked


def lone_nodes(arguments: Mapping[str, object]) -> dict[str, Any]:
    return {key: _picked(value, None) for key, value in arguments.items()}


def each_finding(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Given trees, the function gives a tree. A finding with nothing to judge is left out."""
    signature = inspect.signature(function)
    call = cast(Callable[..., Any], function)

    @wraps(function)
    def over_findings(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if not any(map(_trees_in, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        arguments = signature.bind(*args, **kwargs).arguments
        every, results = dict(by_finding(arguments)), {}
        if not every:
            return call(**lone_nodes(arguments))
        for name, picked in every.items():
            with prefix_messages(name):
                try:
                    results[name] = call(**picked)
                except NothingToJudge as error:
                    if not results and name == list(every)[-1]:
                        raise
                    warn(f"{error} It is left out.")
        return cast(_Result, as_tree(results))

    return over_findings


def folder_of(parent: Path, names: Sequence[str], finding: str) -> Path:
    """Numbered, since a finding's name may be anything."""
    readable = "".join(letter for letter in finding if letter.isascii() and letter.isalnum())
    return parent / "findings" / f"{list(names).index(finding) + 1}-{readable[:40]}".rstrip("-")
