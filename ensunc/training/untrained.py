"""An ensemble before its members train: its preprocessing, network and fingerprint."""

import re
from dataclasses import dataclass, replace

import numpy as np
import torch
import xarray as xr

from ensunc.config.settings import CUSTOM, Settings
from ensunc.data.marks import seen_cases
from ensunc.encoders.backbone import embedded
from ensunc.encoders.multimodal import MultimodalEncoder, steps_of
from ensunc.encoders.parent import ParentEncoder
from ensunc.encoders.table import TableEncoder
from ensunc.errors import InputError, warn
from ensunc.grades.pairs import pair_table
from ensunc.grades.votes import group_codes, names_raters
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.multimodal import MultimodalInputs, images_in, with_images
from ensunc.models.backbone import Backbone
from ensunc.models.device import CPU
from ensunc.models.encoder import Encoder, IdentityEncoder, Prepared
from ensunc.models.predictor import Predictor
from ensunc.models.probe import with_integer_parts
from ensunc.models.published import fetch
from ensunc.models.seen import USES
from ensunc.models.spec import Factory, NetworkSpec, network_source
from ensunc.objectives import objective_class
from ensunc.objectives.base import Objective
from ensunc.predictions.layout import LOW_HIGH, GradeScale, Layout
from ensunc.storage.files import digest
from ensunc.training.augment import AugmentFunction, augment_identity
from ensunc.training.class_weights import class_weights
from ensunc.training.data import TrainingData, usable_rows, warn_of_untrained_grades
from ensunc.training.task import Task
from ensunc.training.workers import Workers
from ensunc.version import __version__


@dataclass(frozen=True)
class Foundation:
    """What members may be built on: a user's function, a backbone, or a fitted first stage.

    `augment` is a user's function too. `other_torch` describes a user's network as the versions of
    torch do that print layers otherwise than this one.
    """

    factory: Factory | None = None
    backbone: Backbone | None = None
    base: Predictor | None = None
    augment: AugmentFunction | None = None
    other_torch: bool = False


def untrained(
    settings: Settings,
    data: TrainingData,
    foundation: Foundation,
    wanted: list[int],
    workers: Workers,
    remember: bool = True,
) -> tuple[Predictor, Prepared, Task]:
    """All of a predictor but its members, and what they are to train on."""
    grades, scale = data.grades, GradeScale.of(data.grades)
    train, validation = usable_rows(objective_class(settings.method)(settings, scale), grades)
    augment = _augment_function(settings, data, foundation)
    settings, foundation = _suited(settings, data, foundation)
    inputs = _embedded(data.inputs, settings, foundation.backbone, workers)
    preprocessing = _preprocessing(settings, inputs, foundation, train)
    inputs = preprocessing.accept(inputs)
    device = workers.local_device()
    prepared = preprocessing.prepare(inputs, wanted, device, workers.progress)
    shapes = prepared.take(train[:1]).batches(CPU).shapes()
    settings = settings.resolved(int(np.prod(next(iter(shapes.values())))))
    objective = objective_class(settings.method)(settings, scale)
    _check_layout(objective)
    source = network_source(settings, foundation.factory, foundation.backbone)
    spec = NetworkSpec(settings, shapes, objective.gains(), source)
    if spec.is_users:
        spec = with_integer_parts(spec, inputs.batch(train[:2]))

    data_digest = digest(
        data.inputs_digest, grades.votes.values, scale.labels, scale.values, grades.split.values
    )
    if isinstance(preprocessing, TableEncoder) and preprocessing.encoder.precise:
        data_digest = digest(data_digest, preprocessing.contents(inputs))
    groups = group_codes(grades) if settings.diversity == "bootstrap" else None
    decisive = [data_digest, settings.of_a_member(), _built_on(spec, foundation)]
    if groups is not None:
        decisive.append(groups.astype(np.int64))
    if augment is not None:
        decisive.append(augment_identity(augment))
    fingerprint = digest(*decisive)[:12]
    provenance = _provenance(objective, preprocessing, foundation, grades, train)
    predictor = Predictor(
        objective,
        preprocessing,
        spec,
        {},
        fingerprint,
        provenance | {"data_digest": data_digest},
        data.seen(preprocessing.contents(inputs)) if remember else None,
    )
    targets = objective.targets(grades, train)
    weights = class_weights(objective, targets[train])
    task = Task(spec, objective, targets, train, validation, groups, weights, augment)
    return predictor, prepared, task


def _augment_function(
    settings: Settings, data: TrainingData, foundation: Foundation
) -> AugmentFunction | None:
    if settings.augment != CUSTOM:
        return None
    if foundation.augment is None:
        raise InputError(
            "These members train with your own function, and code is never saved. Pass it as "
            "augment=."
        )
    if settings.is_head and data.inputs.from_images:
        raise InputError(
            "Heads read images that are embedded once, which cannot be augmented. Add "
            "finetune=True, or leave augment out."
        )
    return foundation.augment


def _embedded(
    inputs: Inputs, settings: Settings, backbone: Backbone | None, workers: Workers
) -> Inputs:
    if backbone and settings.is_head and (images := images_in(inputs)):
        device, progress = workers.local_device(), workers.progress
        return with_images(inputs, embedded(backbone, images, device, settings.precision, progress))
    return inputs


def _preprocessing(
    settings: Settings, inputs: Inputs, foundation: Foundation, train: np.ndarray
) -> Encoder:
    if foundation.base:
        return ParentEncoder(foundation.base, settings.reads == "prelogits")
    if isinstance(inputs, MultimodalInputs):
        parts = inputs.parts.items()
        steps = {name: _preprocessing(settings, part, foundation, train) for name, part in parts}
        return MultimodalEncoder(steps, settings.is_head)
    if isinstance(inputs, Features) and (settings.network != CUSTOM or inputs.columns):
        return TableEncoder.fit(
            inputs, train, foundation.backbone if inputs.backbone else None, settings
        )
    if not isinstance(inputs, Images):
        return IdentityEncoder.of(settings, foundation.backbone, DecodeOptions())
    whole = IdentityEncoder.of(settings, foundation.backbone, inputs.decode_options_used())
    if inputs.most_frames() == 1:
        return whole
    # A backbone pools over frames, whatever their spacing.
    return replace(whole, stacking=inputs.stacked(evenly=not foundation.backbone).stacking)


def warn_of_data(predictor: Predictor, data: TrainingData) -> None:
    preprocessing = predictor.preprocessing
    warn_of_untrained_grades(data.grades)
    preprocessing.warn_of_outliers(data.inputs)
    if isinstance(preprocessing, ParentEncoder):
        validation = data.inputs.take(data.rows("validation"))
        uses = preprocessing.base.uses(preprocessing.accept(validation))
        if trained_on := int((uses == USES.index("train")).sum()):
            warn(
                f"The base was trained on {trained_on:,} of this ensemble's {len(validation):,} "
                "validation cases, so its stopping, temperatures and cut-offs are too hopeful. "
                "Fit both on the grades from one call of split_cases."
            )


def _check_layout(objective: Objective) -> None:
    classes = objective.predict(torch.zeros(1, 1, objective.outputs))["probability"].shape[-1]
    expected = len(LOW_HIGH) if objective.layout is Layout.LOW_HIGH else objective.scale.size
    if classes != expected:
        raise InputError(
            f"{objective.settings.method} predicts {classes} classes, and its {objective.layout} "
            f"has {expected}. Set the objective's `layout`."
        )


def _suited(
    settings: Settings, data: TrainingData, foundation: Foundation
) -> tuple[Settings, Foundation]:
    """Settings that suit the inputs, and only that part of the foundation which they call for."""
    if settings.reads_base:
        return settings, Foundation(base=foundation.base)
    images = images_in(data.inputs)
    settings.check_suits(images is not None)
    if settings.network == CUSTOM:
        return settings, Foundation(foundation.factory, other_torch=foundation.other_torch)
    if images is None:
        return replace(settings, finetune=False), Foundation()
    return settings, Foundation(backbone=foundation.backbone or fetch(settings, images))


def _built_on(spec: NetworkSpec, foundation: Foundation) -> object:
    """What the members are built on, as far as their settings do not say."""
    if foundation.base:
        return foundation.base.fingerprint
    if foundation.factory:
        return _as_other_torch_prints(spec.layers()) if foundation.other_torch else spec.layers()
    return foundation.backbone.about if foundation.backbone else None


def _as_other_torch_prints(layers: str) -> str:
    """Later versions say whether a normalisation has a bias."""
    earlier = re.sub(r"(affine=\w+), bias=\w+", r"\1", layers)
    return earlier if earlier != layers else re.sub(r"affine=(\w+)", r"affine=\1, bias=\1", layers)


def _provenance(
    objective: Objective,
    preprocessing: Encoder,
    foundation: Foundation,
    grades: xr.Dataset,
    train: np.ndarray,
) -> dict[str, object]:
    votes = grades.votes.values[train]
    sizes, counts = np.unique(votes.sum(1), return_counts=True)
    libraries = {each.__name__: str(each.__version__) for each in (torch, np, xr)}
    provenance: dict[str, object] = {
        "shared_backbone": False,
        "raters_per_case": dict(zip(map(str, sizes), counts.tolist(), strict=True)),
        "versions": {"ensunc": __version__} | libraries,
    }
    embeddings = [
        s.embedding for s in steps_of(preprocessing) if isinstance(s, TableEncoder) and s.embedding
    ]
    if foundation.base:
        provenance["shared_backbone"] = foundation.base.provenance["shared_backbone"]
    elif embeddings:
        provenance |= {"shared_backbone": True, "backbone": embeddings[0]}
    elif foundation.backbone:
        provenance["backbone"] = foundation.backbone.about
    if names_raters(grades) and objective.layout is not Layout.LOW_HIGH:
        provenance["rater_pairs"] = pair_table(grades.isel(case=seen_cases(grades)))
    return provenance | objective.attributes(votes)
