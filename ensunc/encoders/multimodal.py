"""The preprocessing of `MultimodalInputs` inputs: each part's own, and for heads their balance."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ensunc.errors import InputError, format_list
from ensunc.inputs.arrays import Arrays
from ensunc.inputs.base import SOLE_PART, Inputs
from ensunc.inputs.multimodal import MultimodalInputs
from ensunc.models.batches import Batches, SharedBatches
from ensunc.models.encoder import Encoder, OnPixels, Prepared, SharedInputs
from ensunc.models.networks import gains_of
from ensunc.models.seen import Contents
from ensunc.storage.files import digest


@dataclass(frozen=True)
class JointInputs:
    parts: Mapping[str, SharedInputs]
    side_by_side: bool

    def take(self, rows: np.ndarray) -> "JointInputs":
        return replace(self, parts={name: part.take(rows) for name, part in self.parts.items()})

    def batches(self, device: torch.device, reread: bool = False) -> Batches:
        encoded = {name: part.encoded() for name, part in self.parts.items()}
        if not self.side_by_side:
            return SharedBatches(MultimodalInputs(encoded), device, reread)
        blocks = [part.batch(np.arange(len(part)))[SOLE_PART] for part in encoded.values()]
        gains = gains_of([block.shape[1] for block in blocks])
        scaled = [block * np.float32(gain) for block, gain in zip(blocks, gains, strict=True)]
        return SharedBatches(Arrays(np.hstack(scaled)), device)

    def serves(self, members: Sequence[int]) -> bool:
        return True

    def through(self, send: Callable[[Inputs], Inputs]) -> "JointInputs":
        return replace(self, parts={name: part.through(send) for name, part in self.parts.items()})


@dataclass(frozen=True)
class MultimodalEncoder(Encoder):
    """Heads read the parts `side_by_side`; other networks get each under its name."""

    parts: Mapping[str, Encoder]
    side_by_side: bool

    def _pairs(self, inputs: Inputs) -> list[tuple[Encoder, Inputs]]:
        if not isinstance(inputs, MultimodalInputs) or inputs.parts.keys() != self.parts.keys():
            raise InputError(
                f"This ensemble was trained on {format_list(self.parts)} together. Give all of them: "
                "as --images and --features, or in a dict with those keys."
            )
        return [(each, inputs.parts[name]) for name, each in self.parts.items()]

    def accept(self, inputs: Inputs) -> Inputs:
        accepted = (each.accept(part) for each, part in self._pairs(inputs))
        return MultimodalInputs.of(dict(zip(self.parts, accepted, strict=True))).aligned()

    def prepare(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> Prepared:
        parts = {}
        for name, (each, part) in zip(self.parts, self._pairs(inputs), strict=True):
            prepared = each.prepare(part, members, device, progress)
            assert isinstance(prepared, SharedInputs)
            parts[name] = prepared
        return JointInputs(parts, self.side_by_side)

    def on_pixels(self, members: Sequence[int], device: torch.device) -> OnPixels:
        raise InputError("saliency is for ensembles that read images alone. Pass such ensembles.")

    @property
    def image_size(self) -> int | None:
        return next(filter(None, (each.image_size for each in self.parts.values())), None)

    def contents(self, inputs: Inputs) -> Contents:
        """An image that was seen stays seen, whatever the table now says of its case."""
        pairs = self._pairs(inputs)
        for each, part in pairs:
            if part.from_images:
                return each.contents(part)
        hashes = (each.contents(part)[0] for each, part in pairs)
        return [[digest(of_case) for of_case in zip(*hashes, strict=True)]]

    @property
    def words(self) -> Collection[str]:
        return [name for each in self.parts.values() for name in each.words]

    def warn_of_outliers(self, inputs: Inputs) -> None:
        for each, part in self._pairs(inputs):
            each.warn_of_outliers(part)

    def warn_of_changes(self, inputs: Inputs) -> None:
        for each, part in self._pairs(inputs):
            each.warn_of_changes(part)

    def out_of_range(self, inputs: Inputs) -> np.ndarray:
        return np.any([each.out_of_range(part) for each, part in self._pairs(inputs)], axis=0)

    def warn_if_unlike(self, prepared: Prepared) -> bool:
        assert isinstance(prepared, JointInputs)
        return any(each.warn_if_unlike(prepared.parts[name]) for name, each in self.parts.items())


def steps_of(preprocessing: Encoder) -> list[Encoder]:
    return (
        list(preprocessing.parts.values())
        if isinstance(preprocessing, MultimodalEncoder)
        else [preprocessing]
    )
