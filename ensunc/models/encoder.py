"""`Encoder`: what turns inputs into what members read, in training and prediction alike.

The encoders themselves are in `ensunc/encoders/`.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

import numpy as np
import torch

from ensunc.errors import InputError
from ensunc.inputs.base import Inputs
from ensunc.models.backbone import Backbone
from ensunc.models.batches import Batches
from ensunc.models.seen import Contents, Seen

# This function turns pixels (case, 3, height, width) into the members' inputs
# (member or 1, case, ...). Gradients pass through it.
OnPixels = Callable[[torch.Tensor], torch.Tensor]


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

    def on_pixels(self, members: Sequence[int], device: torch.device) -> OnPixels:
        """Return the encoding as a differentiable function, for saliency maps."""
        raise InputError("saliency is for ensembles that read images alone. Pass such ensembles.")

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
