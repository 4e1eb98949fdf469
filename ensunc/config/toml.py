"""Reading and writing a study's options as TOML, such as the `study.toml` in a run folder."""

import os
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import tomli_w

from ensunc.config.options import Declaration, declarations
from ensunc.config.study import StudyConfig
from ensunc.config.table import GradeTable, TableOptions
from ensunc.config.values import BOOL, split_off_finding
from ensunc.errors import InputError, format_list
from ensunc.hints import PathLike
from ensunc.inputs.feature_files import FeatureTable
from ensunc.storage.files import as_list, existing, paths_in
from ensunc.storage.writing import atomic_write

# Every option that a file can hold, by its key.
_OPTIONS = {
    declaration.key: declaration
    for options in (StudyConfig, TableOptions)
    for declaration in declarations(options).values()
    if declaration.value_type.parse
}
# This key lists what was given from Python and cannot be written in a file.
_NEEDS_PYTHON = "needs-python"
_HEADER = (
    "# `ensunc study --config study.toml` carries this study on. With --out NEW, it runs anew.\n"
)


def read_config(path: PathLike, several_findings: bool = False) -> dict[str, object]:
    """Return the file's values by key, as the flags of the same names would give them."""
    file = existing(path)
    if file.is_dir():
        raise InputError(f"{file} is a folder. Give a TOML file, such as {file / 'study.toml'}.")
    if file.resolve().with_name("settings.json").exists():
        file = file.resolve()  # A run wrote its paths from its own folder, not from that of a link.
    stored = load_toml(file)
    if missing := stored.pop(_NEEDS_PYTHON, None):
        raise InputError(
            f"The study of {file} got its {format_list(as_list(missing))} from Python, which a "
            "file cannot hold. Call run_study again, or give others and delete the line "
            f"{_NEEDS_PYTHON}."
        )
    several_findings |= "finding" in stored or "findings" in stored
    values = {}
    for written_key, value in stored.items():
        key = written_key.replace("-", "_")
        if key.startswith("no_") and isinstance(value, bool):
            key, value = key.removeprefix("no_"), not value
        if key not in _OPTIONS:
            raise _unknown_key(file, written_key, value)
        if key in values:
            raise InputError(f"{file} sets {written_key} twice, in two spellings. Delete one.")
        try:
            values[key] = _parse(_OPTIONS[key], value, file, several_findings)
        except ValueError:
            choices = format_list(_OPTIONS[key].choices)
            expected = f"one of {choices}" if choices else _OPTIONS[key].value_type.expected
            raise InputError(f"In {file}, {written_key} is {value!r}. Give {expected}.") from None
    return values


def input_paths(file: Path) -> list[Path]:
    """Return the files and folders that a study's own `study.toml` names as its inputs."""
    paths = []
    for written_key, value in load_toml(file).items():
        key = written_key.replace("-", "_")
        if key != "out" and key in _OPTIONS and _OPTIONS[key].value_type.path:
            paths += [file.parent / path for path in paths_in(value)]
    return paths


def load_toml(file: Path) -> dict[str, object]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f'{file} is not TOML in UTF-8: {error}. Write lines such as members = 5, out = "run" '
            "or evidence = false, and put a path with backslashes in single quotes."
        ) from error


def _unknown_key(file: Path, key: str, value: object) -> InputError:
    if isinstance(value, dict):
        return InputError(f"{file} has the section [{key}]. Put every key at the top, in none.")
    known = [name.replace("_", "-") for name in _OPTIONS]
    nearest = format_list(get_close_matches(key, known) or known, 12)
    return InputError(
        f"{file} has the key {key}, which is no flag of a study. Use one of {nearest}."
    )


def _parse(declaration: Declaration, value: object, file: Path, several_findings: bool) -> object:
    value_type = declaration.value_type
    assert value_type.parse is not None
    if declaration.option.by_finding:
        if isinstance(value, str) and several_findings and value_type is not BOOL:
            value = dict([split_off_finding(value)])
        if isinstance(value, dict):
            return {finding: value_type.parse(each) for finding, each in value.items()}
    if declaration.choices and value not in declaration.choices:
        raise ValueError(value)
    parsed = value_type.parse(value)
    if value_type.path is None:
        return parsed
    paths = [_from_folder(file.parent, text, declaration) for text in as_list(parsed)]
    return paths if value_type.several else paths[0]


def _is_path(path: Path, declaration: Declaration) -> bool:
    """Tell a path from the name of a column or of a model, for options that take either."""
    when = declaration.value_type.path
    return when == "always" or os.path.isfile(path) or (when == "if it exists" and path.is_dir())


def _from_folder(folder: Path, text: str, declaration: Declaration) -> str:
    # With its links resolved, ".." leads where it did when the file was written.
    path = Path(os.path.normpath(folder.resolve() / Path(text).expanduser()))
    return str(path) if _is_path(path, declaration) else text


def write_config(config: StudyConfig, file: Path) -> None:
    """Write the options that repeat a study, with paths that count from the file's folder."""
    values = {each.key: getattr(config, name) for name, each in declarations(StudyConfig).items()}
    if isinstance(config.grades, GradeTable):
        values |= {"grades": config.grades.paths, **config.grades.options}
    if isinstance(config.features, FeatureTable):
        values["features"] = config.features.path
    stored: dict[str, object] = {}
    needs_python = [] if config.validation is None else ["validation"]
    for key, declaration in _OPTIONS.items():
        value, is_path = values.get(key), declaration.value_type.path
        if value is None or not declaration.option.recorded:
            continue
        if callable(value) or (is_path and not paths_in(value)):
            needs_python.append(key)
        elif is_path:
            paths = [_to_folder(file.parent, path, declaration) for path in paths_in(value)]
            stored[key.replace("_", "-")] = paths[0] if len(paths) == 1 else paths
        else:
            stored[key.replace("_", "-")] = _as_toml(value)
    if needs_python:
        stored[_NEEDS_PYTHON] = needs_python
    with atomic_write(file) as temporary:
        temporary.write_text(_HEADER + tomli_w.dumps(stored), encoding="utf-8")


def _to_folder(folder: Path, given: PathLike, declaration: Declaration) -> str:
    path = Path(given).expanduser()
    if not _is_path(path, declaration):
        return os.fspath(given)
    # A file that is a link keeps its own name, which may be a rater's, and its own extension.
    path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
    try:
        return Path(os.path.relpath(path, folder.resolve())).as_posix()
    except ValueError:  # It is on another drive.
        return path.as_posix()


def _as_toml(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _as_toml(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_as_toml, value))
    return value.item() if isinstance(value, np.generic) else value
