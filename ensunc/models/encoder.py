"""`Encoder`: what turns inputs into what members read, in training and prediction alike.

The encoders themselves are in `ensunc/encoders/`.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import nn

from ensunc.inputs.base import Inputs
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.models.backbone import Backbone
from ensunc.models.batches import Batches
from ensunc.models.seen import Contents, Seen
from ensunc.models.spec import Shapes


@dataclass(frozen=True)
class ModuleInput:
    """One of the tensors that an ensemble takes as a torch module."""

    name: str
    # The shape of one case. An axis that has a name in place of a size may be of any size.
    shape: tuple[int | str, ...]
    description: str
    dtype: torch.dtype = torch.float32
    # For a table.
    columns: Sequence[str] | None = None
    categories: Mapping[str, Sequence[str]] | None = None
    # For images.
    decode_options: DecodeOptions | None = None
    image_size: int | None = None

    @classmethod
    def of_images(
        cls, name: str, size: int | None, options: DecodeOptions, frames: int | str | None
    ) -> "ModuleInput":
        shape = (3, "height", "width") if frames is None else (3, frames, "height", "width")
        description = "Red, green and blue from 0 to 1. Repeat a grey image in all three."
        if isinstance(frames, int):
            description += " Pad a case's frames with black ones."
        return cls(name, shape, description, decode_options=options, image_size=size)

    def accepts(self, shape: Sequence[int]) -> bool:
        if len(shape) != len(self.shape):
            return False
        return all(isinstance(b, str) or a == b for a, b in zip(shape, self.shape, strict=True))


class EncodedInputs(Protocol):
    """Inputs after the costly part of their encoding, in a form that can be sent to a worker."""

    def take(self, rows: np.ndarray) -> "EncodedInputs": ...

    def batches(self, device: torch.device, reread: bool = False) -> Batches: ...

    def serves(self, members: Sequence[int]) -> bool:
        """Whether it holds what these members read."""
        return True

    def through(self, send: Callable[[Inputs], Inputs]) -> "EncodedInputs":
        """Pass the data that other ensembles read too through `send`, so that it is sent once."""


class Encoder(Protocol):
    """An encoder is fitted on the training cases, and is then stored with its ensemble."""

    @abstractmethod
    def accept(self, inputs: Inputs) -> Inputs:
        """Bring inputs to the form that they had in training, or raise an error."""

    @abstractmethod
    def encode(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> EncodedInputs:
        """Encode inputs that were accepted."""

    @abstractmethod
    def to_json(self) -> dict[str, object]:
        """Return the keys that it adds to `ensemble.json`."""

    @abstractmethod
    def module(self, members: Sequence[int]) -> nn.Module:
        """Return the encoding as a differentiable module; see `encoders/modules.py`."""

    @abstractmethod
    def module_inputs(self, shapes: Shapes) -> list[ModuleInput]:
        """Describe what that module takes. `shapes` are those of the parts that it gives."""

    @property
    def image_size(self) -> int | None:
        return None

    @property
    def overview_width(self) -> int | None:
        """How many leading columns of the encoding tell whether a case is unusual. None is all."""
        return None

    @property
    def fingerprinted(self) -> list[object]:
        """Whatever was chosen in fitting it, and is not already in an ensemble's fingerprint."""
        return []

    @property
    def frozen_backbone(self) -> Backbone | None:
        return None

    @property
    def provenance(self) -> dict[str, object]:
        """What predictions record about it. Members that share a backbone differ less."""
        return {"shared_backbone": False}

    def case_hashes(self, inputs: Inputs) -> Contents:
        """Hash the content of each accepted case, so that training cases can be recognised."""
        return [inputs.row_hashes()]

    @property
    def seen_by_parent(self) -> list[Seen]:
        """The cases that any earlier stage was trained on."""
        return []

    @property
    def categorical_columns(self) -> Collection[str]:
        """The columns of a table that held categories, and not numbers, in training."""
        return ()

    def warn_of_outliers(self, inputs: Inputs) -> None:
        """Warn of values among the training cases that are treated as missing."""
        return None

    def warn_of_changes(self, inputs: Inputs) -> None:
        """Warn of values in new cases that training gives no meaning to."""
        return None

    def out_of_range(self, inputs: Inputs) -> np.ndarray:
        """Mark the cases that have a value far outside those of training."""
        return np.zeros(len(inputs), dtype=bool)

    def warn_of_shift(self, encoded: EncodedInputs) -> bool:
        """Warn if new cases as a whole are unlike those of training, and say whether they are."""
        return False
