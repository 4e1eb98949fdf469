"""`ParentEncoder`: the prelogits or logits of an earlier stage. Head k reads its member k."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from ensunc.encoders.cache import recall, remember
from ensunc.encoders.modules import AsOnePart
from ensunc.inputs.base import Inputs
from ensunc.models.batches import Batches, MemberBatches
from ensunc.models.encoder import EncodedInputs, Encoder, ModuleInput
from ensunc.models.predictor import Predictor
from ensunc.models.seen import Contents, Seen
from ensunc.models.spec import Shapes
from ensunc.storage.files import digest


@dataclass(frozen=True)
class ParentOutputs(EncodedInputs):
    by_member: dict[int, np.ndarray]

    def take(self, rows: np.ndarray) -> "ParentOutputs":
        return ParentOutputs({member: x[rows] for member, x in self.by_member.items()})

    def batches(self, device: torch.device, reread: bool = False) -> Batches:
        return MemberBatches(self.by_member, device)

    def serves(self, members: Sequence[int]) -> bool:
        return set(members) <= set(self.by_member)

    def through(self, send: Callable[[Inputs], Inputs]) -> "ParentOutputs":
        return self


@dataclass(frozen=True)
class ParentEncoder(Encoder):
    parent: Predictor
    prelogits: bool

    def accept(self, inputs: Inputs) -> Inputs:
        return self.parent.encoder.accept(inputs)

    def encode(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> EncodedInputs:
        parent, inputs_digest = self.parent, inputs.digest()

        def key(member: int) -> str:
            loss = parent.members[member].loss
            return digest(parent.fingerprint, member, loss, self.prelogits, inputs_digest)

        cached = {member: recall(key(member)) for member in members}
        by_member = {member: x for member, x in cached.items() if x is not None}
        if missing := [member for member in members if member not in by_member]:
            batches = parent.encoder.encode(inputs, missing, device, progress).batches(device)
            outputs = parent.outputs(batches, len(inputs), missing, self.prelogits).numpy()
            for member, x in zip(missing, outputs, strict=True):
                by_member[member] = remember(key(member), x)
        return ParentOutputs(by_member)

    def to_json(self) -> dict[str, object]:
        return {}  # The parent has a folder of its own.

    def module(self, members: Sequence[int]) -> nn.Module:
        return AsOnePart(self.parent.module(members, self.prelogits))

    def module_inputs(self, shapes: Shapes) -> list[ModuleInput]:
        return self.parent.module_inputs()

    @property
    def image_size(self) -> int | None:
        return self.parent.encoder.image_size

    @property
    def provenance(self) -> dict[str, object]:
        return {"shared_backbone": self.parent.provenance["shared_backbone"]}

    def case_hashes(self, inputs: Inputs) -> Contents:
        return self.parent.encoder.case_hashes(inputs)

    @property
    def seen_by_parent(self) -> list[Seen]:
        return self.parent.seen_by_any_stage

    @property
    def categorical_columns(self) -> Collection[str]:
        return self.parent.encoder.categorical_columns

    def warn_of_changes(self, inputs: Inputs) -> None:
        self.parent.encoder.warn_of_changes(inputs)

    def out_of_range(self, inputs: Inputs) -> np.ndarray:
        return self.parent.encoder.out_of_range(inputs)
