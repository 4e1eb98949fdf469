"""Run a user's network on test inputs, to learn its input types and notice changes to its code.

The code itself is never stored, so its outputs stand in for it.
"""

import platform
from dataclasses import replace
from typing import TypedDict

import numpy as np
import torch

from ensunc.inputs.base import Parts
from ensunc.models.device import CPU
from ensunc.models.seeds import seeded
from ensunc.models.spec import NetworkSpec
from ensunc.models.tensors import State

_MAX_OUTPUTS = 64


class ProbeOutputs(TypedDict):
    """A network's outputs on fixed random inputs, or None where they are not repeatable.

    Dropout draws the same numbers only in the same `build` of torch.
    """

    predicting: list[float] | None
    training: list[float] | None
    build: str


def with_integer_parts(spec: NetworkSpec, example: Parts) -> NetworkSpec:
    """Keep integer inputs as integers if the network fails on floats, as an embedding does."""
    integer_parts = tuple(name for name, part in example.items() if part.dtype.kind in "iu")
    if not spec.is_custom or not integer_parts:
        return spec
    batch = {name: torch.from_numpy(part.astype(float))[None] for name, part in example.items()}
    for candidate in (spec, replace(spec, integers=integer_parts)):
        try:
            with torch.no_grad(), seeded(0, CPU):
                candidate.build([0], CPU).eval()(batch)
        except (RuntimeError, TypeError, IndexError):
            continue
        return candidate
    return spec  # Training will show the module's own error.


def probe_network(spec: NetworkSpec, state: State) -> ProbeOutputs | None:
    """Record what a user's network computes with these weights. Built-in ones need no record."""
    if not spec.is_custom:
        return None
    return {
        "predicting": _probe_outputs(spec, state, training=False),
        "training": _probe_outputs(spec, state, training=True),
        "build": _torch_build(),
    }


def has_changed(
    spec: NetworkSpec, state: State, stored: ProbeOutputs | None, training: bool
) -> bool:
    """Whether the network now does something else with the same weights."""
    if stored is None:
        return False
    if _outputs_differ(spec, state, stored["predicting"], training=False):
        return True
    if training and stored["build"] == _torch_build():
        return _outputs_differ(spec, state, stored["training"], training=True)
    return False


def _outputs_differ(
    spec: NetworkSpec, state: State, before: list[float] | None, training: bool
) -> bool:
    if before is None:
        return False
    now = _probe_outputs(spec, state, training)
    tolerance = 1e-3 * max(np.abs(before).max(), 1e-3)
    return now is None or not np.allclose(now, before, rtol=0, atol=tolerance)


def _torch_build() -> str:
    return f"{torch.__version__} {platform.machine()}"


def _probe_outputs(spec: NetworkSpec, state: State, training: bool) -> list[float] | None:
    rng = np.random.RandomState(0)  # Unlike Generator, it is the same in every NumPy version.
    batch = {}
    for name, shape in spec.shapes.items():
        values = np.concatenate([rng.random_sample((2, *shape)), rng.normal(size=(2, *shape))])
        if name in spec.integers:
            values = values > 0.5
        batch[name] = torch.from_numpy(values)[None]
    net = spec.restore({0: state}, CPU).train(training)
    repeats = []
    try:
        for _ in range(2):
            with torch.no_grad(), seeded(0, CPU):
                repeats.append(net(batch).nan_to_num(0, 0, 0).flatten()[:_MAX_OUTPUTS])
    except Exception:  # It may need a GPU, or refuse such inputs in any way.
        return None
    first, second = repeats
    return first.tolist() if torch.allclose(first, second, atol=1e-5) else None
