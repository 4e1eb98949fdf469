"""Heads that read another ensemble: member k reads the prelogits or logits of its member k."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ensunc.encoders.cache import remembered
from ensunc.inputs.base import Inputs
from ensunc.models.batches import Batches, MemberBatches
from ensunc.models.encoder import Encoder, OnPixels, Prepared
from ensunc.models.predictor import Predictor
from ensunc.models.seen import Contents, Seen
from ensunc.storage.files import digest


@dataclass(frozen=True)
class MemberInputs:
    arrays: dict[int, np.ndarray]

    def take(self, rows: np.ndarray) -> "MemberInputs":
        return MemberInputs({member: x[rows] for member, x in self.arrays.items()})

    def batches(self, device: torch.device, reread: bool = False) -> Batches:
        return MemberBatches(self.arrays, device)

    def serves(self, members: Sequence[int]) -> bool:
        return set(members) <= set(self.arrays)

    def through(self, send: Callable[[Inputs], Inputs]) -> "MemberInputs":
        return self


@dataclass(frozen=True)
class ParentEncoder(Encoder):
    base: Predictor
    prelogits: bool

    @property
    def image_size(self) -> int | None:
        return self.base.preprocessing.image_size

    def accept(self, inputs: Inputs) -> Inputs:
        return self.base.preprocessing.accept(inputs)

    def contents(self, inputs: Inputs) -> Contents:
        return self.base.preprocessing.contents(inputs)

    @property
    def seen_before(self) -> list[Seen]:
        return self.base.everything_seen

    @property
    def words(self) -> Collection[str]:
        return self.base.preprocessing.words

    def warn_of_changes(self, inputs: Inputs) -> None:
        self.base.preprocessing.warn_of_changes(inputs)

    def out_of_range(self, inputs: Inputs) -> np.ndarray:
        return self.base.preprocessing.out_of_range(inputs)

    def prepare(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> Prepared:
        base, content = self.base, inputs.digest()

        def compute(member: int) -> np.ndarray:
            prepared = base.preprocessing.prepare(inputs, [member], device, progress)
            return base.outputs(prepared, len(inputs), [member], device, self.prelogits)[0].numpy()

        arrays = {}
        for member in members:
            loss = base.members[member].loss
            key = digest(base.fingerprint, member, loss, self.prelogits, content)
            arrays[member] = remembered(key, partial(compute, member))
        return MemberInputs(arrays)

    def on_pixels(self, members: Sequence[int], device: torch.device) -> OnPixels:
        return self.base.on_pixels(members, device, self.prelogits)
