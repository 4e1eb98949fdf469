"""`Predictor`: a trained ensemble, from inputs to a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import xarray as xr

from ensunc.analysis import cutoffs
from ensunc.analysis.choose_model import disagreement_model
from ensunc.config.settings import Settings
from ensunc.data.marks import (
    OUT_OF_RANGE,
    SEEN_CASE,
    SEEN_GROUP,
    in_hashed_groups,
    with_seen_groups,
)
from ensunc.errors import InputError, warn
from ensunc.inputs.adapt import with_labels_as_ids
from ensunc.inputs.base import Inputs
from ensunc.inputs.multimodal import images_in
from ensunc.models.backbone import Backbone
from ensunc.models.batches import Batches
from ensunc.models.device import CPU
from ensunc.models.encoder import EncodedInputs, Encoder, ModuleInput
from ensunc.models.infer import infer
from ensunc.models.networks import MemberOutputs, Network
from ensunc.models.posterior import Posterior
from ensunc.models.seeds import member_seed
from ensunc.models.seen import USES, Seen
from ensunc.models.spec import NetworkSpec
from ensunc.models.store import Member
from ensunc.models.tensors import Batch
from ensunc.objectives.base import Objective
from ensunc.predictions.dataset import checked
from ensunc.predictions.layout import predictions_dataset


@dataclass(frozen=True)
class Predictor:
    """Training and loading both return one.

    `fingerprint` is a hash of the data and the settings, and `provenance` becomes the attributes
    of every prediction. `seen` records the training cases, unless they are unknown. A `posterior`
    spreads the networks' predictions, if their `diversity` is "laplace".
    """

    objective: Objective
    encoder: Encoder
    spec: NetworkSpec
    members: Mapping[int, Member]
    fingerprint: str
    provenance: Mapping[str, object]
    seen: Seen | None
    posterior: Posterior | None = None

    @property
    def settings(self) -> Settings:
        return self.spec.settings

    @property
    def needs_posterior(self) -> bool:
        return self.settings.diversity == "laplace" and len(self.members) > 1

    @property
    def seen_by_any_stage(self) -> list[Seen]:
        return [seen for seen in (self.seen, *self.encoder.seen_by_parent) if seen]

    @property
    def backbone(self) -> Backbone | None:
        """The backbone that has to be stored beside the members, whether frozen or fine-tuned."""
        source = self.spec.source
        return source if isinstance(source, Backbone) else self.encoder.frozen_backbone

    def accept(self, inputs: Inputs, progress: bool = False) -> Inputs:
        """Check new cases, and bring them to the form that `predict` takes."""
        inputs = with_labels_as_ids(inputs, self.seen.label_form if self.seen else None)
        accepted = self.encoder.accept(inputs)
        inputs = accepted.with_fitted_window(progress)
        before, images = images_in(accepted), images_in(inputs)
        if before and images and images.decode_options != before.decode_options:
            warn(
                "Training needed no window, and some of these images do. They get "
                f"{images.decode_options.window}, which depends on the batch; check that they "
                "are of the same kind."
            )
        self.encoder.warn_of_changes(inputs)
        return inputs

    def predict(
        self, inputs: Inputs, device: torch.device, progress: bool = False, check: bool = True
    ) -> xr.Dataset:
        """Predict and mark the cases. With `check`, warn if they are unlike those of training."""
        encoded = self.encoder.encode(inputs, sorted(self.members), device, progress)
        ds = self.dataset(encoded, len(inputs), inputs.ids, device)
        if check and not self.encoder.warn_of_shift(encoded):
            cutoffs.warn_if_unsure(disagreement_model(ds))
        uses = self.uses(inputs, warn_of_near_misses=check)
        ds["split"] = ("case", np.array(USES, dtype=object)[uses])
        ds[OUT_OF_RANGE] = ("case", self.encoder.out_of_range(inputs))
        ds = ds.assign_coords({SEEN_CASE: ("case", uses > 0)})
        columns = [seen.group_column for seen in self.seen_by_any_stage if seen.groups]
        if columns and (groups := inputs.groups(columns[0])) is not None:
            ds[SEEN_GROUP] = ("case", in_hashed_groups(groups, self._seen_groups))
        return ds

    def uses(self, inputs: Inputs, warn_of_near_misses: bool = False) -> np.ndarray:
        """Say for each case, as an index of `USES`, whether any stage trained or stopped on it."""
        uses = np.zeros(len(inputs), dtype=int)
        contents = self.encoder.case_hashes(inputs) if self.seen_by_any_stage else []
        for seen in self.seen_by_any_stage:
            uses = np.maximum(uses, seen.uses(contents, inputs.ids))
        if warn_of_near_misses and self.seen and inputs.ids is not None:
            self.seen.warn_of_near_misses(contents, inputs.ids, uses == 0)
        return uses

    @property
    def _seen_groups(self) -> frozenset[str]:
        return frozenset(word for seen in self.seen_by_any_stage for word in seen.groups.split())

    def predicted(self, encoded: EncodedInputs, cases: int, device: torch.device) -> xr.Dataset:
        """Return the variables that the members predict, and what defines their score."""
        batches = encoded.batches(device)
        predicted = self.predictions(self.outputs(batches, cases, sorted(self.members)).double())
        if self.posterior:
            predicted = self.posterior.spread(predicted, batches.features(0).cpu())
        arrays = {name: p.numpy() for name, p in predicted.items()}
        ds = predictions_dataset(arrays, self.objective.layout, self.objective.scale)
        if self.settings.answers == "measurements":
            return ds.assign_attrs(tolerance=self.settings.tolerance)
        return ds.assign_attrs(measure=self.settings.measure, threshold=self.settings.threshold)

    def dataset(
        self, encoded: EncodedInputs, cases: int, ids: np.ndarray | None, device: torch.device
    ) -> xr.Dataset:
        members, settings = sorted(self.members), self.settings
        ds = self.predicted(encoded, cases, device)
        ds = ds.assign_coords(member=members)
        if ids is not None:
            ds = ds.assign_coords(case=ids)
        return with_seen_groups(checked(ds), self._seen_groups).assign_attrs(
            method=settings.method,
            settings=settings.without_paths().to_json(),
            seeds=[member_seed(settings.seed, member) for member in members],
            temperatures=[self.members[member].temperature for member in members],
            epochs_trained=[self.members[member].epochs for member in members],
            **self.provenance,
        )

    def predictions(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        temperatures = out.new_tensor([self.members[m].temperature for m in sorted(self.members)])
        return self.objective.predict(self.objective.calibrated(out, temperatures[:, None, None]))

    def outputs(
        self, batches: Batches, cases: int, members: Sequence[int], prelogits: bool = False
    ) -> torch.Tensor:
        """Return (member, case, output) on the CPU. Each batch is read once for all the members."""
        trained = self.spec.shapes
        for name, shape in batches.shapes().items():
            if name not in trained or (len(trained[name]) == 1 and shape != trained[name]):
                raise InputError(
                    f"Inputs have shape {shape}, and had {trained.get(name, trained)} in "
                    "training. Give the same."
                )
        nets = [self._network(stack, batches.device) for stack in self.spec.stacks(members)]

        def forward(batch: Batch) -> torch.Tensor:
            if len(nets) == 1:
                return nets[0](batch, prelogits)
            # Each gets a copy, since a user's network may change its input in place.
            copies = ({name: part[:1].clone() for name, part in batch.items()} for _ in nets)
            return torch.cat([net(copy, prelogits) for net, copy in zip(nets, copies, strict=True)])

        half = self.spec.half(batches.device)
        return infer(forward, batches, np.arange(cases), members, half).cpu()

    def module(self, members: Sequence[int], prelogits: bool = False) -> MemberOutputs:
        """Return the members' outputs as a differentiable function of the inputs, on the CPU."""
        stacks = self.spec.stacks(members)
        nets = [self._network(stack, CPU) for stack in stacks]
        module = MemberOutputs(
            self.encoder.module(members), nets, list(map(len, stacks)), prelogits
        )
        return module.eval().requires_grad_(False)

    def module_inputs(self) -> list[ModuleInput]:
        return [
            replace(each, dtype=torch.int64) if each.name in self.spec.integers else each
            for each in self.encoder.module_inputs(self.spec.shapes)
        ]

    def _network(self, members: Sequence[int], device: torch.device) -> Network:
        return self.spec.restore({member: self.members[member].state for member in members}, device)
