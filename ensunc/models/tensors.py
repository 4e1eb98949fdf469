"""Tensors on disk: safetensors with a checksum, never pickle."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors
import safetensors.torch
import torch

from ensunc.files import damaged, digest, existing, replacing, to_json
from ensunc.hints import PathLike

State = dict[str, torch.Tensor]
# The parts of a batch by name, each (member, case, ...).
Batch = dict[str, torch.Tensor]


def checksum(state: State) -> str:
    raw = (
        state[name].detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        for name in sorted(state)
    )
    return digest(sorted(state), *raw)


def write_state(path: PathLike, state: State, about: Mapping[str, object]) -> None:
    state = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
    with replacing(path) as temporary:
        temporary.write_bytes(
            safetensors.torch.save(state, {"ensunc": to_json(about), "checksum": checksum(state)})
        )


def read_state(path: PathLike, tensors: bool = True) -> tuple[State, dict[str, Any]]:
    try:
        with safetensors.safe_open(existing(path), "pt") as file:
            metadata = file.metadata() or {}
            state = {name: file.get_tensor(name) for name in (file.keys() if tensors else ())}
    except (safetensors.SafetensorError, OSError) as error:
        raise damaged(path, error) from error
    if tensors and "checksum" in metadata and metadata["checksum"] != checksum(state):
        raise damaged(path, "its checksum is wrong")
    return state, json.loads(metadata.get("ensunc", "{}"))
