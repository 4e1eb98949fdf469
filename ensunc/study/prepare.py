"""A study's first stage: check everything, split the cases and embed the images."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from ensunc.errors import InputError, listing, one_of, warn
from ensunc.files import digest, to_json
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.grades.splits import split_cases
from ensunc.grades.summary import summarise
from ensunc.grades.votes import values_of
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images
from ensunc.inputs.leaks import warn_of_twins
from ensunc.labels import as_text
from ensunc.measures.spread import pair_share
from ensunc.results.dataset import METHODS
from ensunc.results.netcdf import save
from ensunc.study.embed import embed_to
from ensunc.study.folder import RunFolder, splits
from ensunc.train.adapt import matched
from ensunc.train.backbone import fetch
from ensunc.train.device import choose_device
from ensunc.train.fit import usable_rows
from ensunc.train.objectives import NothingToLearn, objective_for
from ensunc.train.settings import CUSTOM, Settings, check_inputs

# With fewer cases of two or more raters, a fifth of them is too few to judge on.
SMALL = 2000
FOLDS = 5
_ABSOLUTE = re.compile(r"/[^/]+/|[A-Za-z]:[\\/]|\\\\|~/")
_COMPARED = ("data", "options", "folds", "two_stage", "crop", "asked")


def plan(
    grades: xr.Dataset,
    inputs: Features | Images,
    settings: Settings,
    methods: Sequence[str],
    folds: int | None,
    two_stage: bool,
) -> tuple[xr.Dataset, Features | Images, dict[str, Any]]:
    """The grades with their split, the inputs in their order, and the study's settings."""
    for method in methods:
        one_of("method", method, METHODS)
    check_inputs(settings, isinstance(inputs, Images))
    if not (pair_share(grades.votes.values) > 0).any():
        raise InputError(
            "No two raters differ on any case, so there is no disagreement to predict. Check that "
            "the table has each rater's grade and not a consensus."
        )
    inputs = matched(inputs, grades)
    if "case" not in grades.coords:
        grades = grades.assign_coords(
            case=as_text(range(len(inputs))) if inputs.ids is None else inputs.ids
        )
    if "grade" not in grades.coords:
        grades = grades.assign_coords(grade=as_text(range(grades.sizes["grade"])))
    inputs = replace(inputs, ids=as_text(grades.case.values))
    warn_of_tie_breaks(grades)
    if folds is None and "split" not in grades and (grades.votes.values.sum(1) > 1).sum() < SMALL:
        folds = min(FOLDS, len(set(as_text(grades.group.values)))) if "group" in grades else FOLDS
    if folds and "split" in grades:
        raise InputError(
            "The grades have their own split, and folds were asked for too. Leave out one."
        )
    own = "split" in grades
    grades = _without_paths(grades.drop_vars("fold", errors="ignore"))
    grades = split_cases(
        grades,
        folds=folds or None,
        measure=settings.measure,
        threshold=settings.threshold,
        seed=settings.seed,
    )
    found: dict[str, Any] = {
        "options": {
            k: v
            for k, v in settings.shareable().items()
            if k not in ("method", "variant", "members")
        },
        "folds": folds or 0,
        "two_stage": two_stage,
        "asked": list(dict.fromkeys(methods)),
    } | {name: getattr(settings, name) for name in ("measure", "threshold", "seed", "members")}
    found["summary"] = [
        *summarise(grades, settings.measure, found["threshold"]),
        _describe(inputs),
        _describe_split(grades, own),
    ]
    found["methods"], found["notes"] = _trainable(grades, settings, found)
    return grades, inputs, found


def _without_paths(grades: xr.Dataset) -> xr.Dataset:
    """Results are for sharing, and a path can name a person or a patient."""
    holding = [
        str(name)
        for name, variable in grades.variables.items()
        if variable.dims == ("case",)
        and variable.dtype.kind in "OU"
        and any(map(_ABSOLUTE.match, set(as_text(variable.values))))
    ]
    if kept := {"case", "group"} & set(holding):
        warn(
            f"The {listing(sorted(kept))} ids are absolute paths and will be in the results. "
            "Shorten them before sharing."
        )
    return grades.drop_vars(set(holding) - kept)


def _describe(inputs: Features | Images) -> str:
    if isinstance(inputs, Images):
        return f"Inputs: {len(inputs):,} images" + (
            f", cropped to the {inputs.crop}." if inputs.crop else "."
        )
    made = (
        f" from {inputs.backbone['architecture']} at {inputs.backbone['size']} px"
        if inputs.backbone
        else ""
    )
    names = f": {listing(inputs.columns, 20)}" if inputs.columns else ""
    left = f" Not used as features: {listing(inputs.left_out, 20)}." if inputs.left_out else ""
    return f"Inputs: {inputs.values.shape[1]:,} features{made}{names}.{left}"


def _describe_split(grades: xr.Dataset, own: bool) -> str:
    unit = "group" if "group" in grades else "case (name patients or slides with --group)"
    if "fold" in grades:
        return (
            f"Split: {int(grades.fold.max()) + 1} folds by {unit}; each case is predicted by "
            "models that never saw it."
        )
    if not (grades.split == "test").any():
        raise InputError("No case is marked 'test'. Correct the split column.")
    counts = (
        f"{int((grades.split == part).sum()):,} {part}" for part in ("train", "validation", "test")
    )
    return f"Split: {', '.join(counts)}; {'as given' if own else f'stratified, by {unit}'}."


def _trainable(
    grades: xr.Dataset, settings: Settings, found: dict[str, Any]
) -> tuple[list[str], list[str]]:
    methods, notes = [], []
    every = [split for _, split in splits(grades, found)]
    for method in found["asked"]:
        objective = objective_for(
            replace(settings, method=method), grades.sizes["grade"], values_of(grades)
        )
        try:
            for split in every:
                usable_rows(objective, split)
        except NothingToLearn as error:
            if method != "dup" or len(found["asked"]) == 1:
                raise
            notes.append(f"{error} The study goes on without it.")
        else:
            methods.append(method)
    return methods, notes


def prepare(
    folder: RunFolder,
    grades: xr.Dataset,
    inputs: Features | Images,
    found: dict[str, Any],
    settings: Settings,
    device: Any,
    progress: bool,
) -> None:
    """Write what later stages need, so that they need no network. The folder must be claimed."""
    backbone = None
    hashes = inputs.hashes(progress) if isinstance(inputs, Images) else inputs.pixels
    if hashes is not None:
        warn_of_twins(list(hashes), grades)
    if isinstance(inputs, Images) and settings.network != CUSTOM:
        backbone = fetch(
            replace(settings, finetune=settings.finetune or found["two_stage"]), inputs
        )
        found["summary"].append(f"Backbone: {backbone.architecture} at {backbone.size} px.")
    paths = [store.location for store in inputs.stores] if isinstance(inputs, Images) else []
    found |= {
        "data": {
            "grades": digest(*(grades[name].values for name in sorted(map(str, grades.variables)))),
            "inputs": inputs.digest(),
            "backbone": backbone and backbone.about,
        },
        "images": None
        if not paths or None in paths
        else [os.fspath(path) for path in paths if path],
        "crop": inputs.crop if isinstance(inputs, Images) else None,
    }
    if folder.is_prepared():
        _require_same(folder, found)
    else:
        folder.features_file.unlink(missing_ok=True)  # Of an attempt that was stopped.
        save(grades, folder.grades_file)
        if isinstance(inputs, Features):
            inputs.save(folder.features_file)
        elif backbone:
            backbone.save(folder.backbone_file)
            if not (settings.finetune or found["two_stage"]):
                embed_to(
                    folder.features_file,
                    backbone,
                    inputs,
                    choose_device(device),
                    settings.precision,
                    progress,
                )
    folder.write_settings(found)


def _require_same(folder: RunFolder, found: dict[str, Any]) -> None:
    def flat(settings: dict[str, Any]) -> dict[str, Any]:
        own: dict[str, Any] = {key: settings.get(key) for key in _COMPARED}
        data = {f"the {key}": value for key, value in own.pop("data").items()}
        return own.pop("options") | own | data

    before = flat(folder.settings)
    if changed := [
        key
        for key, value in flat(found).items()
        if key in before and to_json(value) != to_json(before[key])
    ]:
        raise InputError(
            f"{folder.path} holds a study that differs in {listing(changed)}, and old members are "
            "never mixed with new ones. Give another --out, or delete that folder."
        )
