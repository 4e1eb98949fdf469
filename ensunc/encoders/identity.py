"""`IdentityEncoder`: passes inputs unchanged to a fine-tuned backbone or the user's network."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import nn

from ensunc.encoders.modules import Unchanged
from ensunc.errors import InputError, warn
from ensunc.inputs.adapt import as_whole_images, features_or_images
from ensunc.inputs.base import Inputs
from ensunc.inputs.images.collection import Images, Stacking
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.multimodal import require_one_part
from ensunc.models.batches import Batches, SharedBatches
from ensunc.models.encoder import EncodedInputs, Encoder, ModuleInput
from ensunc.models.spec import Shapes


@dataclass(frozen=True)
class UnchangedInputs(EncodedInputs):
    inputs: Inputs

    def take(self, rows: np.ndarray) -> "UnchangedInputs":
        return replace(self, inputs=self.inputs.take(rows))

    def as_inputs(self) -> Inputs:
        return self.inputs

    def batches(self, device: torch.device, reread: bool = False) -> Batches:
        return SharedBatches(self.as_inputs(), device, reread)

    def through(self, send: Callable[[Inputs], Inputs]) -> "UnchangedInputs":
        return replace(self, inputs=send(self.inputs))


@dataclass(frozen=True)
class IdentityEncoder(Encoder):
    """It only makes sure that new images are decoded, resized and stacked as in training."""

    size: int | None
    needs_images: bool
    decode_options: DecodeOptions
    stacking: Stacking | None

    @property
    def image_size(self) -> int | None:
        return self.size

    def accept(self, inputs: Inputs) -> Inputs:
        require_one_part(inputs)
        if self.needs_images:
            inputs = features_or_images(inputs)
        if isinstance(inputs, Images):
            images = inputs.resized(self.size).read_as(self.decode_options)
            return replace(images, stacking=self.stacking)
        if self.needs_images:
            raise InputError("This ensemble was trained end to end on images. Give `images`.")
        return inputs

    def encode(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> EncodedInputs:
        if isinstance(inputs, Images):
            check_frames(len(inputs), inputs.most_frames() > 1, self.stacking is not None)
        return UnchangedInputs(inputs)

    def module(self, members: Sequence[int]) -> nn.Module:
        return Unchanged()

    def module_inputs(self, shapes: Shapes) -> list[ModuleInput]:
        return [self._module_input(name, shape) for name, shape in shapes.items()]

    def _module_input(self, name: str, shape: tuple[int, ...]) -> ModuleInput:
        options = self.decode_options
        # The user's own network may have been given arrays, which nothing was done to.
        was_resized = len(shape) > 2 and (shape[0], *shape[-2:]) == (3, self.size, self.size)
        if not was_resized and options.crop in (None, "any") and options.window is None:
            return ModuleInput(name, shape, "The values that the network was given in training.")
        frames = self.stacking.depth if self.stacking else None
        return ModuleInput.of_images(name, self.size, options, frames)

    def to_json(self) -> dict[str, object]:
        return asdict(self.decode_options) | {"stacking": self.stacking}


@dataclass(frozen=True)
class WholeImageEncoder(IdentityEncoder):
    """For masks, whose images keep their own grids, and may have any size and any depth."""

    def accept(self, inputs: Inputs) -> Inputs:
        return super().accept(as_whole_images(inputs))

    def encode(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> EncodedInputs:
        return UnchangedInputs(inputs)


def check_frames(cases: int, several_now: bool, several_in_training: bool) -> None:
    """Compare new cases with those of training, in whether they have several slices or views."""
    if several_now and not several_in_training:
        raise InputError(
            "These cases have several slices or views, and those of training had one. Give a "
            "single image a case; if each file is one, add `case_level=0`."
        )
    if several_in_training and not several_now and cases > 1:
        warn(
            f"Training cases had several slices or views, and each of these {cases:,} has one. If "
            "a folder of them is one case, add `case_level=1`."
        )
