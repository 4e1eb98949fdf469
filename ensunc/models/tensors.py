"""Read and write tensors as safetensors files with a checksum. Nothing is ever pickled."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from ensunc.hints import PathLike
from ensunc.storage.files import damaged, digest, existing, to_json
from ensunc.storage.writing import atomic_write

State = dict[str, torch.Tensor]
# The parts of a batch by name, each (member, case, ...).
Batch = dict[str, torch.Tensor]
# A batch of stacks of frames also has this entry, with the positions of those that are no padding.
FILLED = "filled frames"
# A batch of patches for training has their masks under this name. No network sees them.
MASKS = "raters' masks"


def checksum(state: State) -> str:
    names = sorted(state)
    return digest(names, *(_as_bytes(state[name]) for name in names))


def _as_bytes(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()


def write_state(path: PathLike, state: State, about: Mapping[str, object]) -> None:
    state = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
    text = to_json(about)
    metadata = {"ensunc": text, "ensunc_checksum": digest(text), "checksum": checksum(state)}
    with atomic_write(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(state, metadata))


def read_state(path: PathLike, tensors: bool = True) -> tuple[State, dict[str, Any]]:
    """Return a file's tensors and its JSON description. `tensors=False` skips the tensors."""
    try:
        with safetensors.safe_open(existing(path), "pt") as file:
            metadata = file.metadata() or {}
            names = file.keys() if tensors else ()
            # They are copied because Windows cannot replace a file that a tensor still maps.
            state = {name: file.get_tensor(name).clone() for name in names}
    except (safetensors.SafetensorError, OSError) as error:
        raise damaged(path, error) from error
    if tensors and "checksum" in metadata and metadata["checksum"] != checksum(state):
        raise damaged(path, "its checksum is wrong")
    text = metadata.get("ensunc", "{}")
    if metadata.get("ensunc_checksum", digest(text)) != digest(text):
        raise damaged(path, "the checksum of its description is wrong")
    try:
        return state, json.loads(text)
    except ValueError as error:
        raise damaged(path, error) from error
