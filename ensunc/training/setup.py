"""Set a stage up for training: fit its encoder, specify its network and find its fingerprint."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import xarray as xr

from ensunc import compat
from ensunc.encoders.blocks import Answers
from ensunc.encoders.build import fit_encoder
from ensunc.encoders.embedding import embed_images
from ensunc.errors import InputError
from ensunc.grades.votes import group_codes
from ensunc.inputs.multimodal import images_in, with_images
from ensunc.models.encoder import EncodedInputs
from ensunc.models.mask_predictor import predictor_class
from ensunc.models.predictor import Predictor
from ensunc.models.probe import with_integer_parts
from ensunc.models.seen import Seen
from ensunc.models.spec import NetworkSpec, network_source
from ensunc.models.store import MemberStore
from ensunc.objectives.base import Objective
from ensunc.predictions.layout import LOW_HIGH, Layout
from ensunc.training.data import TrainingInputs
from ensunc.training.fingerprint import digest_data, fingerprints
from ensunc.training.stages import Stage
from ensunc.training.task import Task
from ensunc.training.workers import Workers
from ensunc.version import __version__


@dataclass(frozen=True)
class Setup:
    """A predictor that has no members yet, and what its members are to be trained on."""

    predictor: Predictor
    # Every case's inputs, and the examples that the task's rows number.
    encoded: EncodedInputs
    examples: EncodedInputs
    task: Task
    # False if the stage's folder holds members that were trained on other data or settings.
    matches_folder: bool


def set_up(
    stage: Stage,
    data: TrainingInputs,
    parent: Predictor | None,
    members: list[int],
    workers: Workers,
) -> Setup:
    """Set the stage up in the way that any members in its folder were begun."""
    for beginning in compat.possible_beginnings(stage.settings, data.inputs, data.first_format):
        if beginning.inputs is not data.inputs:
            data = replace(data, inputs=beginning.inputs)
        setup = _set_up_as(beginning, stage, data, parent, members, workers)
        if setup.matches_folder:
            break
    return setup


def _set_up_as(
    beginning: compat.Beginning,
    stage: Stage,
    data: TrainingInputs,
    parent: Predictor | None,
    members: list[int],
    workers: Workers,
) -> Setup:
    settings, targets = beginning.settings, stage.targets
    device = workers.local_device()
    train, validation = targets.usable_rows(settings)
    code = data.code.for_stage(settings)
    if code.augment and settings.is_head and data.inputs.from_images:
        raise InputError(
            "Heads read images that are embedded once, which cannot be augmented. Add "
            "`finetune=True`, or leave `augment` out."
        )

    inputs = data.inputs
    images = images_in(inputs)
    backbone = data.backbone if images and not parent else None
    if not parent:
        settings.check_suits(images is not None)
        if not images and not settings.is_custom:  # The paper's variants also run on features.
            settings = replace(settings, finetune=False)
    if images and backbone and settings.is_head:
        features = embed_images(backbone, images, device, settings.precision, workers.progress)
        inputs = with_images(inputs, compat.features_for_resuming(features, beginning.format))
    groups = group_codes(targets.cases)
    answers = Answers(targets.as_numbers(), groups, targets.rows("train"), data.digest)
    encoder = fit_encoder(settings, inputs, train, answers, backbone, parent)
    inputs = encoder.accept(inputs)
    encoded = encoder.encode(inputs, members, device, workers.progress)

    examples = targets.examples(settings, data, encoded, workers.progress)
    settings = examples.settings
    objective = targets.objective(settings)
    source = network_source(settings, code.network, backbone)
    spec = NetworkSpec(settings, examples.shapes, objective.gains(), source)
    if settings.answers == "grades":
        _check_layout(objective)
    if spec.is_custom and not settings.on_masks:
        spec = with_integer_parts(spec, inputs.batch(train[:2]))
    parts = [np.flatnonzero(np.isin(examples.case, cases)) for cases in (train, validation)]
    rows = objective.targets(examples.answers, parts[0])
    class_weights = targets.class_weights(objective, rows[parts[0]])
    task_groups = None if settings.diversity == "seeds" else groups[examples.case]
    task = Task(spec, objective, rows, parts[0], parts[1], task_groups, class_weights, code)

    data_digest = digest_data(data.digest, targets, encoder, inputs)
    possible = fingerprints(data_digest, task, parent or backbone, beginning.fingerprinted)
    matching = [each for each in possible if not _holds_other_members(stage, each)]

    libraries = {each.__name__: str(each.__version__) for each in (torch, np, xr)}
    provenance = {
        **({"backbone": backbone.identity} if backbone else {}),
        **encoder.provenance,
        **targets.provenance(objective, train),
        "versions": {"ensunc": __version__} | libraries,
        "data_digest": data_digest,
    }
    seen = None
    if stage.predicts_new_cases:
        seen = Seen.of(encoder.case_hashes(inputs), data.ids, targets.cases, data.label_form)
    fingerprint = (matching or possible)[0]
    predictor = predictor_class(settings)(
        objective, encoder, spec, {}, fingerprint, provenance, seen
    )
    return Setup(predictor, encoded, examples.inputs, task, matches_folder=bool(matching))


def _holds_other_members(stage: Stage, fingerprint: str) -> bool:
    return stage.folder is not None and bool(
        MemberStore(stage.folder, fingerprint).mismatched_files()
    )


def _check_layout(objective: Objective) -> None:
    classes = objective.predict(torch.zeros(1, 1, objective.outputs))["probability"].shape[-1]
    expected = len(LOW_HIGH) if objective.layout is Layout.LOW_HIGH else objective.scale.size
    if classes != expected:
        raise InputError(
            f"{objective.settings.method} predicts {classes} classes, and its {objective.layout} "
            f"has {expected}. Set the objective's layout."
        )
