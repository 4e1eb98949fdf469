"""`Predictor`: a trained ensemble, from inputs to a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import xarray as xr

from ensunc.analysis import cutoffs
from ensunc.analysis.rater_model import rater_model
from ensunc.config.settings import Settings
from ensunc.data.marks import OUT_OF_RANGE, SEEN_CASE, SEEN_GROUP, among, with_seen_groups
from ensunc.errors import InputError, warn
from ensunc.inputs.adapt import with_labels_as_ids
from ensunc.inputs.base import SOLE_PART, Inputs
from ensunc.inputs.multimodal import images_in
from ensunc.measures.checks import row_sums
from ensunc.models.encoder import Encoder, OnPixels, Prepared
from ensunc.models.infer import infer
from ensunc.models.networks import Network
from ensunc.models.seeds import member_seed
from ensunc.models.seen import USES, Seen
from ensunc.models.spec import NetworkSpec
from ensunc.models.store import Member
from ensunc.objectives.base import Objective
from ensunc.predictions.layout import laid_out


@dataclass(frozen=True)
class Predictor:
    """Fitting and loading both return one.

    `fingerprint` stands for the data and settings, and `provenance` becomes the attributes of
    every prediction. The first release did not store what an ensemble had `seen`.
    """

    objective: Objective
    preprocessing: Encoder
    spec: NetworkSpec
    members: Mapping[int, Member]
    fingerprint: str
    provenance: Mapping[str, object]
    seen: Seen | None

    @property
    def settings(self) -> Settings:
        return self.spec.settings

    @property
    def everything_seen(self) -> list[Seen]:
        return [*([self.seen] if self.seen else []), *self.preprocessing.seen_before]

    def accept(self, inputs: Inputs, progress: bool = False) -> Inputs:
        """New cases, checked and in the form that `predict` takes."""
        inputs = with_labels_as_ids(inputs, self.seen.label_form if self.seen else None)
        accepted = self.preprocessing.accept(inputs)
        inputs = accepted.with_fitted_window(progress)
        before, images = images_in(accepted), images_in(inputs)
        if before and images and images.reading != before.reading:
            warn(
                f"Training needed no window, and some of these images do. They get "
                f"{images.reading.window}, which depends on the batch; check that they are of the "
                "same kind."
            )
        self.preprocessing.warn_of_changes(inputs)
        return inputs

    def predict(
        self, inputs: Inputs, device: torch.device, progress: bool = False, check: bool = True
    ) -> xr.Dataset:
        """With every mark, even where it is false. With `check`, unlike cases get a warning."""
        prepared = self.preprocessing.prepare(inputs, sorted(self.members), device, progress)
        ds = self.dataset(prepared, len(inputs), inputs.ids, device)
        if check and not self.preprocessing.warn_if_unlike(prepared):
            cutoffs.warn_if_unsure(rater_model(ds))
        uses = self.uses(inputs, warn_of_near_misses=check)
        ds["split"] = ("case", np.array(USES, dtype=object)[uses])
        ds[OUT_OF_RANGE] = ("case", self.preprocessing.out_of_range(inputs))
        ds = ds.assign_coords({SEEN_CASE: ("case", uses > 0)})
        columns = [seen.group_column for seen in self.everything_seen if seen.groups]
        if columns and (groups := inputs.groups(columns[0])) is not None:
            ds[SEEN_GROUP] = ("case", among(groups, self._seen_groups))
        return ds

    def uses(self, inputs: Inputs, warn_of_near_misses: bool = False) -> np.ndarray:
        """Each accepted case's place in `USES`: the most that any stage made of it."""
        uses = np.zeros(len(inputs), dtype=int)
        contents = self.preprocessing.contents(inputs) if self.everything_seen else []
        for seen in self.everything_seen:
            uses = np.maximum(uses, seen.uses(contents, inputs.ids))
        if warn_of_near_misses and self.seen and inputs.ids is not None:
            self.seen.warn_of_near_misses(contents, inputs.ids, uses == 0)
        return uses

    @property
    def _seen_groups(self) -> frozenset[str]:
        return frozenset(word for seen in self.everything_seen for word in seen.groups.split())

    def dataset(
        self, prepared: Prepared, cases: int, ids: np.ndarray | None, device: torch.device
    ) -> xr.Dataset:
        members, settings = sorted(self.members), self.settings
        predicted = self.probabilities(self.outputs(prepared, cases, members, device).double())
        arrays = {name: p.numpy() for name, p in predicted.items()}
        ds = laid_out(arrays, self.objective.layout, self.objective.scale)
        row_sums(ds.probability.values, members, ids)
        ds = ds.assign_coords(member=members)
        if ids is not None:
            ds = ds.assign_coords(case=ids)
        return with_seen_groups(ds, self._seen_groups).assign_attrs(
            method=settings.method,
            measure=settings.measure,
            threshold=settings.threshold,
            settings=settings.shareable(),
            seeds=[member_seed(settings.seed, member) for member in members],
            temperatures=[self.members[member].temperature for member in members],
            epochs_trained=[self.members[member].epochs for member in members],
            **self.provenance,
        )

    def probabilities(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        temperatures = out.new_tensor([self.members[m].temperature for m in sorted(self.members)])
        return self.objective.predict(out / temperatures[:, None, None])

    def outputs(
        self,
        prepared: Prepared,
        cases: int,
        members: Sequence[int],
        device: torch.device,
        prelogits: bool = False,
    ) -> torch.Tensor:
        batches, trained = prepared.batches(device), self.spec.shapes
        for name, shape in batches.shapes().items():
            if name not in trained or (len(trained[name]) == 1 and shape != trained[name]):
                raise InputError(
                    f"Inputs have shape {shape}, and had {trained.get(name, trained)} in "
                    "training. Give the same."
                )
        half = self.spec.half(device)
        outputs = []
        for stack in self.spec.stacks(members):
            net = partial(self._network(stack, device), prelogits=prelogits)
            outputs.append(infer(net, batches, np.arange(cases), stack, half).cpu())
        return torch.cat(outputs)

    def on_pixels(
        self, members: Sequence[int], device: torch.device, prelogits: bool = False
    ) -> OnPixels:
        """The members' outputs as a function of pixels, with gradients."""
        preprocess = self.preprocessing.on_pixels(members, device)
        stacks = self.spec.stacks(members)
        nets = [self._network(stack, device) for stack in stacks]

        def forward(pixels: torch.Tensor) -> torch.Tensor:
            x = preprocess(pixels)
            shares = x.expand(len(members), *x.shape[1:]).split([len(stack) for stack in stacks])
            return torch.cat(
                [
                    net({SOLE_PART: share}, prelogits)
                    for net, share in zip(nets, shares, strict=True)
                ]
            )

        return forward

    def _network(self, members: Sequence[int], device: torch.device) -> Network:
        return self.spec.restore({member: self.members[member].state for member in members}, device)
