"""Ensembles for several findings, on one split, and one embedding or trunk."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import xarray as xr

from ensunc.config.settings import CUSTOM, OF_HEADS, Settings
from ensunc.data.findings import folder_of
from ensunc.encoders.parent import ParentEncoder
from ensunc.errors import InputError, NothingToLearn, prefix_messages, warn
from ensunc.grades.splits import with_split_of
from ensunc.inputs.multimodal import images_in
from ensunc.models.backbone import Backbone
from ensunc.models.predictor import Predictor
from ensunc.models.published import fetch
from ensunc.models.spec import Factory
from ensunc.objectives import TRUNK, objective_class, without_foreign_options
from ensunc.objectives.trunk import side_by_side
from ensunc.storage.files import damaged
from ensunc.storage.manifests import read_json, write_json
from ensunc.training.data import TrainingData
from ensunc.training.fit import Fitted, Fitter
from ensunc.training.saved import (
    BASE,
    FORMAT,
    MANIFEST,
    backbone_of,
    load_predictor,
    save_predictor,
)
from ensunc.training.untrained import Foundation

_INDEX = "findings.json"
_BACKBONE = "backbone.safetensors"


def fit_trunk(
    fitter: Fitter,
    settings: Settings,
    folder: Path | None,
    data: TrainingData,
    findings: Sequence[xr.Dataset],
    foundation: Foundation,
) -> Fitted:
    """`data` has the split, and `settings` are those of a two-stage study's classifier."""
    grades = side_by_side(findings).assign(split=data.grades.split.variable)
    trunk = replace(settings, method=TRUNK, class_weights=None, min_raters=1, calibrate=False)
    stages = [(without_foreign_options(trunk), folder)]
    with prefix_messages(None):
        (fitted,) = replace(fitter, kept=False).fit_stages(
            stages, replace(data, grades=grades), foundation
        )
    return fitted


def first_stage(settings: Settings, on_images: bool) -> Settings | None:
    """The shared trunk's settings, if there is one."""
    if not (settings.finetune and on_images) and not settings.reads_base:
        return None
    return replace(settings, variant=None, finetune=on_images, hidden=None, reads="input")


def fit_findings(
    fitter: Fitter,
    settings: Settings,
    folder: Path | None,
    data: TrainingData,
    findings: Mapping[str, xr.Dataset],
    foundation: Foundation,
) -> dict[str, Predictor]:
    datasets, images = with_split_of(data.grades, findings), images_in(data.inputs)
    trunk = None if foundation.base else first_stage(settings, images is not None)
    if trunk:
        place = folder and folder / BASE
        fitted = fit_trunk(fitter, trunk, place, data, list(datasets.values()), foundation)
        foundation = replace(foundation, base=fitted.predictor)
        settings = settings.for_heads(
            settings.method, (*OF_HEADS, *objective_class(settings.method).options)
        )
    elif images and not foundation.base and settings.network != CUSTOM:
        foundation = replace(foundation, backbone=foundation.backbone or fetch(settings, images))
    predictors = {}
    for name, grades in datasets.items():
        stages = [(settings, folder and folder_of(folder, list(datasets), name))]
        with prefix_messages(name):
            try:
                (fitted,) = fitter.fit_stages(stages, replace(data, grades=grades), foundation)
                predictors[name] = fitted.predictor
            except NothingToLearn as error:
                warn(f"{error} It is left out.")
    if not predictors:
        raise NothingToLearn("No finding has anything to learn. Check the grades.")
    return predictors


def save_findings(predictors: Mapping[str, Predictor], names: Sequence[str], folder: Path) -> None:
    """`names` are all that were graded, which number the folders."""
    first = next(iter(predictors.values()))
    if isinstance(first.preprocessing, ParentEncoder):
        save_predictor(first.preprocessing.base, folder / BASE)
    if backbone := backbone_of(first):
        backbone.save(folder / _BACKBONE)
    for name, predictor in predictors.items():
        save_predictor(predictor, folder_of(folder, names, name), alone=True)
    index = {"format": FORMAT, "graded": list(names), "trained": list(predictors)}
    write_json(
        index | {"base": first.settings.reads_base, "backbone": bool(backbone)}, folder / _INDEX
    )


def holds_findings(folder: Path) -> bool:
    return (folder / _INDEX).exists()


def require_same_kind(folder: Path, several: bool) -> None:
    if (folder / (MANIFEST if several else _INDEX)).exists():
        held = "one finding" if several else "several findings"
        raise InputError(f"{folder} holds an ensemble of {held}. Use another folder.")


def load_findings(folder: Path, factory: Factory | None) -> tuple[dict[str, Predictor], list[str]]:
    types = {"graded": list, "trained": list, "base": bool, "backbone": bool}
    index = read_json(folder / _INDEX, FORMAT, types)
    if not index["trained"] or not set(index["trained"]) <= set(index["graded"]):
        raise damaged(folder / _INDEX, "it lacks its findings")
    base = load_predictor(folder / BASE, factory) if index["base"] else None
    backbone = Backbone.load(folder / _BACKBONE) if index["backbone"] else None
    places = {name: folder_of(folder, index["graded"], name) for name in index["trained"]}
    predictors = {
        name: load_predictor(place, factory, base, backbone) for name, place in places.items()
    }
    return predictors, index["graded"]
