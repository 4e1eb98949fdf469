"""`MultimodalEncoder`: an encoder for each part of the inputs, such as images and a table."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from ensunc.encoders.identity import UnchangedInputs
from ensunc.encoders.modules import EachPart
from ensunc.errors import InputError, format_list
from ensunc.inputs.arrays import Arrays
from ensunc.inputs.base import SOLE_PART, Inputs
from ensunc.inputs.multimodal import MultimodalInputs
from ensunc.models.backbone import Backbone
from ensunc.models.batches import Batches, SharedBatches
from ensunc.models.encoder import EncodedInputs, Encoder, ModuleInput
from ensunc.models.networks import gains_of
from ensunc.models.seen import Contents
from ensunc.models.spec import Shapes
from ensunc.storage.files import digest


@dataclass(frozen=True)
class EncodedParts(EncodedInputs):
    parts: Mapping[str, UnchangedInputs]
    concatenate: bool

    def take(self, rows: np.ndarray) -> "EncodedParts":
        return replace(self, parts={name: part.take(rows) for name, part in self.parts.items()})

    def batches(self, device: torch.device, reread: bool = False) -> Batches:
        parts = {name: part.as_inputs() for name, part in self.parts.items()}
        if not self.concatenate:
            return SharedBatches(MultimodalInputs(parts), device, reread)
        blocks = [part.batch(np.arange(len(part)))[SOLE_PART] for part in parts.values()]
        gains = gains_of([block.shape[1] for block in blocks])
        scaled = [block * np.float32(gain) for block, gain in zip(blocks, gains, strict=True)]
        return SharedBatches(Arrays(np.hstack(scaled)), device)

    def through(self, send: Callable[[Inputs], Inputs]) -> "EncodedParts":
        return replace(self, parts={name: part.through(send) for name, part in self.parts.items()})


@dataclass(frozen=True)
class MultimodalEncoder(Encoder):
    encoders: Mapping[str, Encoder]
    # Heads read all the parts as one row. Other networks get each part under its name.
    concatenate: bool

    def _with_parts(self, inputs: Inputs) -> list[tuple[Encoder, Inputs]]:
        if not isinstance(inputs, MultimodalInputs) or inputs.parts.keys() != self.encoders.keys():
            raise InputError(
                f"This ensemble was trained on {format_list(self.encoders)} together. Give all of "
                "them: as `images` and `features`, or in a dict with those keys."
            )
        return [(encoder, inputs.parts[name]) for name, encoder in self.encoders.items()]

    def accept(self, inputs: Inputs) -> Inputs:
        accepted = [encoder.accept(part) for encoder, part in self._with_parts(inputs)]
        return MultimodalInputs.of(dict(zip(self.encoders, accepted, strict=True))).aligned()

    def encode(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> EncodedInputs:
        parts = {}
        for name, (encoder, part) in zip(self.encoders, self._with_parts(inputs), strict=True):
            encoded = encoder.encode(part, members, device, progress)
            assert isinstance(encoded, UnchangedInputs)
            parts[name] = encoded
        return EncodedParts(parts, self.concatenate)

    def module(self, members: Sequence[int]) -> nn.Module:
        modules = {name: encoder.module(members) for name, encoder in self.encoders.items()}
        return EachPart(modules, self.concatenate)

    def module_inputs(self, shapes: Shapes) -> list[ModuleInput]:
        return [
            each
            for name, encoder in self.encoders.items()
            for each in encoder.module_inputs({name: shapes.get(name, ())})
        ]

    def to_json(self) -> dict[str, object]:
        return {"joint": {name: encoder.to_json() for name, encoder in self.encoders.items()}}

    @property
    def image_size(self) -> int | None:
        return next(filter(None, (each.image_size for each in self.encoders.values())), None)

    @property
    def fingerprinted(self) -> list[object]:
        return [each for encoder in self.encoders.values() for each in encoder.fingerprinted]

    @property
    def frozen_backbone(self) -> Backbone | None:
        return next(filter(None, (each.frozen_backbone for each in self.encoders.values())), None)

    @property
    def provenance(self) -> dict[str, object]:
        of_parts = [encoder.provenance for encoder in self.encoders.values()]
        return next((each for each in of_parts if each["shared_backbone"]), of_parts[0])

    def case_hashes(self, inputs: Inputs) -> Contents:
        """An image that was seen in training stays seen, whatever the table says of its case."""
        parts = self._with_parts(inputs)
        for encoder, part in parts:
            if part.from_images:
                return encoder.case_hashes(part)
        hashes = [encoder.case_hashes(part)[0] for encoder, part in parts]
        return [[digest(of_case) for of_case in zip(*hashes, strict=True)]]

    @property
    def categorical_columns(self) -> Collection[str]:
        return [name for each in self.encoders.values() for name in each.categorical_columns]

    def warn_of_outliers(self, inputs: Inputs) -> None:
        for encoder, part in self._with_parts(inputs):
            encoder.warn_of_outliers(part)

    def warn_of_changes(self, inputs: Inputs) -> None:
        for encoder, part in self._with_parts(inputs):
            encoder.warn_of_changes(part)

    def out_of_range(self, inputs: Inputs) -> np.ndarray:
        marks = [encoder.out_of_range(part) for encoder, part in self._with_parts(inputs)]
        return np.any(marks, axis=0)

    def warn_of_shift(self, encoded: EncodedInputs) -> bool:
        assert isinstance(encoded, EncodedParts)
        return any(each.warn_of_shift(encoded.parts[name]) for name, each in self.encoders.items())
