"""`study.toml`: the flags that repeat a study, which it writes into its folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import tomli_w
import xarray as xr

from ensunc.data.findings import as_result, datasets_of
from ensunc.data.netcdf import save
from ensunc.grades.votes import as_grades
from ensunc.hints import Grades, PathLike
from ensunc.inputs.feature_files import FeatureTable
from ensunc.runs.folder import MAYBE_PATHS, NEEDS_PYTHON, PATHS, RunFolder
from ensunc.storage.files import paths_in
from ensunc.storage.writing import atomic_write
from ensunc.study.draft import without_paths

# These say where and how it ran, and change no result.
_NOT_REPEATED = ("device", "jobs", "scheduler", "callback", "prepare_only", "quiet")
_IN_MEMORY = object()
_HEADER = (
    "# `ensunc study --config study.toml` carries this study on. With --out NEW, it runs anew.\n"
)


@dataclass(frozen=True)
class GradeTable:
    """Grades with the files and the options that they were read from."""

    grades: xr.Dataset
    paths: list[PathLike]
    options: Mapping[str, object]


def write_config(folder: RunFolder, arguments: Mapping[str, object]) -> None:
    """`arguments` are those of `run_study`, and the folder is prepared."""
    plan = folder.plan
    options = {name: value for name, value in arguments.items() if name not in _NOT_REPEATED}
    options |= {"out": folder.path, "evidence": plan.evidence, "folds": plan.folds}
    if plan.format == 1:  # Its defaults are no longer today's.
        settings = plan.settings_of(plan.methods[0], plan.trains_on_images)
        options |= {"diversity": settings.diversity, "scaling": settings.scaling}
        options |= {"decoding": plan.decoding, "window": plan.window} if plan.images else {}
    options["panel_size"] = options.pop("raters")
    options["no_thumbnails"] = not options.pop("thumbnails") or None
    options |= _grades(folder, options["grades"]) | _inputs(folder, options)
    config: dict[str, object] = {}
    lacking = [name for name, value in options.items() if callable(value) or value is _IN_MEMORY]
    for name, value in options.items():
        if value is not None and name not in lacking:
            is_path = name in PATHS or (name in MAYBE_PATHS and os.path.exists(str(value)))
            config[name.replace("_", "-")] = (
                _relative(value, folder.path) if is_path else _plain(value)
            )
    if lacking:
        config[NEEDS_PYTHON] = lacking
    with atomic_write(folder.config_file) as temporary:
        temporary.write_text(_HEADER + tomli_w.dumps(config), encoding="utf-8")


def _grades(folder: RunFolder, grades: object) -> dict[str, object]:
    if isinstance(grades, GradeTable):
        return {"grades": grades.paths, **grades.options}
    if paths_in(grades):
        return {}
    # Unlike the run's own grades, these have no split but the one that they came with.
    given = {
        name: without_paths(as_grades(each))
        for name, each in datasets_of(cast(Grades, grades)).items()
    }
    save(as_result(given), folder.given_file)
    return {"grades": folder.given_file}


def _inputs(folder: RunFolder, options: Mapping[str, object]) -> dict[str, object]:
    """Inputs that were in memory are taken from the run, if it holds them as they were."""
    images, features, plan = options["images"], options["features"], folder.plan
    inputs: dict[str, object] = {}
    if isinstance(features, FeatureTable):
        inputs["features"] = features.path
    elif features is not None and not paths_in(features):
        stored = folder.features_file if images is None else folder.table_file
        inputs["features"] = stored if stored.exists() else _IN_MEMORY
    if images is not None and not paths_in(images):
        inputs["images"] = plan.images or _IN_MEMORY
        if plan.images:
            inputs |= {"crop": plan.crop, "window": plan.window, "decoding": plan.decoding}
    return inputs


def _relative(value: object, folder: Path) -> str | list[str]:
    def relative(path: PathLike) -> str:
        whole = Path(path).expanduser().resolve()
        try:
            return Path(os.path.relpath(whole, folder.resolve())).as_posix()
        except ValueError:  # On another drive.
            return whole.as_posix()

    paths = list(map(relative, paths_in(value)))
    return paths[0] if len(paths) == 1 else paths


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_plain, value))
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
