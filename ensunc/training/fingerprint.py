"""The fingerprint in the name of a member's file: a hash of everything that its weights depend on.

Stored members are found by it, so what goes into it is part of the file format.
"""

import re
from collections.abc import Mapping

import numpy as np

from ensunc import compat
from ensunc.encoders.table import FeatureEncoder
from ensunc.inputs.base import Inputs
from ensunc.models.backbone import Backbone
from ensunc.models.encoder import Encoder
from ensunc.models.predictor import Predictor
from ensunc.storage.files import digest
from ensunc.training.augment import augment_identity
from ensunc.training.optimizers import describe_optimizer
from ensunc.training.targets import Targets
from ensunc.training.task import Task

# These change no member's weights, or they enter through the network that they name.
_NOT_FINGERPRINTED = ("members", "raters", "network", "weights")


def digest_data(inputs_digest: str, targets: Targets, encoder: Encoder, inputs: Inputs) -> str:
    data_digest = digest(inputs_digest, *targets.fingerprinted(), *encoder.fingerprinted)
    if isinstance(encoder, FeatureEncoder) and encoder.scaler.precise:
        # The digest of the inputs is of float32 values, and this scaler reads more digits.
        return digest(data_digest, encoder.case_hashes(inputs))
    return data_digest


def fingerprints(
    data_digest: str,
    task: Task,
    built_on: Predictor | Backbone | None,
    stored_settings: Mapping[str, object],
) -> list[str]:
    """Return the fingerprint and, for the user's own network, the one under other torch versions.

    Settings at their defaults are left out, so that adding a setting changes no fingerprint.
    """
    changed = task.spec.settings.changed() | dict(stored_settings)
    settings = {name: value for name, value in changed.items() if name not in _NOT_FINGERPRINTED}
    settings = compat.without_format_1_values(settings)
    further: list[object] = []
    if task.groups is not None:
        further.append(task.groups.astype(np.int64))
    if task.code.augment is not None:
        further.append(augment_identity(task.code.augment))
    if task.code.controls_steps:
        further.append(describe_optimizer(task))
    if 0 in task.spec.gains:  # Formats 1 and 2 took `mixture_gain=0` for 1, under that setting.
        further.append(task.spec.gains)
    return [
        digest(data_digest, settings, network, *further)[:12]
        for network in _describe_network(task, built_on)
    ]


def _describe_network(task: Task, built_on: Predictor | Backbone | None) -> list[object]:
    if isinstance(built_on, Predictor):
        return [built_on.fingerprint]
    if built_on:
        return [built_on.identity]
    if not task.spec.is_custom:
        return [None]
    # Later versions of torch print whether a normalisation layer has a bias, and earlier ones not.
    layers = task.spec.layers()
    without_bias = re.sub(r"(affine=\w+), bias=\w+", r"\1", layers)
    if without_bias != layers:
        return [layers, without_bias]
    return [layers, re.sub(r"affine=(\w+)", r"affine=\1, bias=\1", layers)]
