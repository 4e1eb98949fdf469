"""Work with several findings (things that are graded), such as oedema and effusion.

Users hold them as a `DataTree` with one ordinary dataset for each finding. Inside the package they
are a dict by finding.
"""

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
# In an option that is a dict by finding, this key stands for every finding that is not named.
OTHERS = "*"
# These arguments of public functions hold cases. The optional ones may lack some findings.
_OPTIONAL_CASE_ARGUMENTS = ("given", "validation", "ds")
_CASE_ARGUMENTS = ("grades", *_OPTIONAL_CASE_ARGUMENTS)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def node_name(text: str) -> str:
    """Turn a finding's name into one that a node of a tree can have."""
    name = re.sub(r"[/\x00-\x1f]", "_", str(text)).strip()
    return name if re.match(r"[^\W_]", name) else f"finding {name}".strip()


def finding_key(name: str) -> str:
    """Return a key that ignores letter case, spacing and a final full stop."""
    return re.sub(r"[\s_]", "", normalise_text(node_name(name))).rstrip(".")


def is_tree(value: object) -> bool:
    """Whether the value is a tree of findings. A leaf of such a tree is not."""
    return isinstance(value, xr.DataTree) and bool(value.children)


def as_tree(datasets: Mapping[str, xr.Dataset | xr.DataArray]) -> xr.DataTree:
    names = [node_name(name) for name in datasets]
    keys = [finding_key(name) for name in datasets]
    if alike := [name for name, key in zip(datasets, keys, strict=True) if keys.count(key) > 1]:
        raise InputError(
            f"The findings {format_list(alike, 30)} have the same name, apart from letter case, "
            "spaces, underscores and slashes. Rename them."
        )
    nodes = {}
    for name, data in zip(names, datasets.values(), strict=True):
        nodes[name] = data.to_dataset() if isinstance(data, xr.DataArray) else data
    return xr.DataTree.from_dict(nodes)


def findings_of(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {name: node.to_dataset() for name, node in tree.children.items()}


def datasets_of(value: _Result | xr.DataTree) -> dict[str, _Result | xr.Dataset]:
    """Return a dict by finding. Anything other than a tree of findings is under `UNNAMED`."""
    if isinstance(value, xr.DataTree) and value.children:
        return dict(findings_of(value))
    return {UNNAMED: one_finding(value)}


def as_result(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset | xr.DataTree:
    """Undo `datasets_of`: return the lone dataset, or else a tree of the findings."""
    return datasets[UNNAMED] if UNNAMED in datasets else as_tree(datasets)


def one_finding(value: _Result | xr.DataTree) -> _Result | xr.Dataset:
    """Turn a leaf of a tree into its dataset, refuse a whole tree, and pass on anything else."""
    if not isinstance(value, xr.DataTree):
        return value
    if value.children:
        raise InputError(
            f"This holds the findings {format_list(value.children)}, where one is needed. "
            f"Pick it, as in tree[{next(iter(value.children))!r}]."
        )
    return value.to_dataset()


def named_finding(by_name: Mapping[str, _Result], name: str) -> _Result | None:
    """Look up a finding however it is spelt. Fall back on the entry `OTHERS`, and then on None."""
    by_key = {finding_key(key): value for key, value in by_name.items() if key != OTHERS}
    return by_key.get(finding_key(name), by_name.get(OTHERS))


def for_finding(option: Mapping[str, _Result] | _Result, name: str) -> _Result | None:
    """Return a finding's value of an option, which is one value for all or a dict by finding."""
    return named_finding(option, name) if isinstance(option, Mapping) else option


def require_findings(option: object, names: list[str], argument: str) -> None:
    """Refuse an option that is a dict by finding if it names an unknown finding."""
    if not isinstance(option, Mapping):
        return
    known = set(map(finding_key, names))
    if unknown := [key for key in option if key != OTHERS and finding_key(key) not in known]:
        raise InputError(
            f"`{argument}` names {format_list(unknown)}. The findings are {format_list(names, 30)}."
            + (r" In a list, write a name's own comma as \,." if "," in "".join(names) else "")
        )


def select_findings(
    by_name: Mapping[str, _Result], names: Iterable[str] | None
) -> dict[str, _Result]:
    """Keep the findings with these names, or all of them if `names` is None."""
    if names is None:
        return dict(by_name)
    wanted = dict.fromkeys(names)
    require_findings(wanted, list(by_name), "findings")
    keys = set(map(finding_key, wanted))
    return {name: value for name, value in by_name.items() if finding_key(name) in keys}


def choose_finding(names: Iterable[str], finding: str | None) -> str:
    """Return the name of the one finding that is meant, which must be named among several."""
    names = list(names)
    if finding is None and len(names) == 1:
        return names[0]
    if UNNAMED in names:
        raise InputError("There is only one finding, which has no name. Leave `finding` out.")
    for name in names:
        if finding is not None and finding_key(name) == finding_key(finding):
            return name
    raise InputError(f"Choose one of the findings with `finding`: {format_list(names, 30)}.")


def _trees_in(value: object) -> list[xr.DataTree]:
    if isinstance(value, xr.DataTree):
        return [value]
    if isinstance(value, dict):
        return [item for item in value.values() if isinstance(item, xr.DataTree)]
    if isinstance(value, list | tuple) and value and isinstance(value[0], xr.DataTree):
        return [item for item in value if isinstance(item, xr.DataTree)]
    return []


def _select_finding(value: object, name: str | None) -> object:
    """Replace each tree in a value by the dataset of one finding, and each leaf by its dataset."""
    if isinstance(value, dict) and _trees_in(value):
        return {key: _select_finding(item, name) for key, item in value.items()}
    if isinstance(value, list | tuple) and _trees_in(value):
        return [_select_finding(item, name) for item in value]
    if not isinstance(value, xr.DataTree):
        return value
    ds = named_finding(findings_of(value), name) if name and value.children else one_finding(value)
    if ds is None:
        raise InputError(
            f"It is not among {format_list(value.children, 30)}. Give the same findings everywhere."
        )
    # A tree holds only datasets, so the array that `score` returns was wrapped in one.
    is_wrapped_score = list(ds.data_vars) == ["score"] and "member" not in ds.dims
    return ds["score"] if is_wrapped_score else ds


def _findings_to_use(arguments: Mapping[str, object]) -> list[str]:
    """List the findings of the first argument, without those that have no grades."""
    first = next(iter(arguments))
    trees = [tree for tree in _trees_in(arguments[first]) if tree.children]
    for key in _CASE_ARGUMENTS:
        if arguments.get(key) is not None and is_tree(arguments[key]) != bool(trees):
            several, one = (first, key) if trees else (key, first)
            raise InputError(
                f"There are several findings in {several}, and not in {one}. Read both with "
                "`finding` or `findings`, or pick one finding."
            )
    if not trees:
        return []
    names = list(trees[0].children)
    grades = arguments.get("grades")
    if isinstance(grades, xr.DataTree):
        graded = [name for name in names if named_finding(grades.children, name) is not None]
        if graded and graded != names:
            ungraded = set(names) - set(graded)
            warn(f"There are no grades of {format_list(ungraded)}, which is left out.")
            return graded
    return names


def by_finding(arguments: Mapping[str, object]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Split a function's arguments into one set for each finding of the first argument."""
    first = next(iter(arguments))
    names = _findings_to_use(arguments)
    for name in names:
        selected: dict[str, Any] = {}
        with prefix_messages(name):
            for key, value in arguments.items():
                is_optional = key != first and key in _OPTIONAL_CASE_ARGUMENTS
                if is_optional and isinstance(value, xr.DataTree):
                    selected[key] = named_finding(findings_of(value), name)
                elif key == first or key in _CASE_ARGUMENTS:
                    selected[key] = _select_finding(value, name)
                else:
                    require_findings(value, names, key)
                    selected[key] = for_finding(value, name)
        yield name, selected


def leaves_to_datasets(arguments: Mapping[str, object]) -> dict[str, Any]:
    """Replace each leaf of a tree among the arguments by its dataset."""
    return {key: _select_finding(value, None) for key, value in arguments.items()}


def each_finding(
    function: Callable[_Arguments, _Result],
) -> Callable[_Arguments, _Result | xr.DataTree]:
    """Let a function of one finding accept trees, and return a tree of its results.

    A finding for which the function raises `NothingToJudge` is left out, with a warning.
    If that leaves no finding, the last one's error is raised.
    """
    signature = inspect.signature(function)
    call = cast(Callable[..., Any], function)

    @wraps(function)
    def over_findings(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result | xr.DataTree:
        if not any(map(_trees_in, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        arguments = signature.bind(*args, **kwargs).arguments
        arguments_by_finding = dict(by_finding(arguments))
        if not arguments_by_finding:
            return call(**leaves_to_datasets(arguments))
        results = {}
        last_finding = list(arguments_by_finding)[-1]
        for name, selected in arguments_by_finding.items():
            with prefix_messages(name):
                try:
                    results[name] = call(**selected)
                except NothingToJudge as error:
                    if name == last_finding and not results:
                        raise
                    warn(f"{error} It is left out.")
        return as_tree(results)

    return over_findings


def folder_of(parent: Path, names: Sequence[str], finding: str) -> Path:
    """Return a finding's folder. It is numbered because the name may not be a valid file name."""
    readable = "".join(letter for letter in finding if letter.isascii() and letter.isalnum())
    number = list(names).index(finding) + 1
    return parent / "findings" / f"{number}-{readable[:40]}".rstrip("-")
