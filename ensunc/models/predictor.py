"""`Predictor`: a trained ensemble, from inputs to a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import xarray as xr

from ensunc.analysis import cutoffs
from ensunc.analysis.rater_model import rater_model
from ensunc.errors import InputError
from ensunc.inputs.base import SOLE_PART, Inputs
from ensunc.measures.checks import row_sums
from ensunc.models.device import half_type
from ensunc.models.infer import infer
from ensunc.models.networks import Network
from ensunc.models.preprocessing import OnPixels, Prepared, Preprocessing
from ensunc.models.seeds import member_seed
from ensunc.models.seen import Seen
from ensunc.models.spec import NetworkSpec
from ensunc.models.store import Member
from ensunc.objectives.base import Objective
from ensunc.results.layout import laid_out
from ensunc.settings import Settings


@dataclass(frozen=True)
class Predictor:
    """Fitting and loading both return one.

    `fingerprint` stands for the data and settings, and `provenance` becomes the attributes of
    every prediction.
    """

    objective: Objective
    preprocessing: Preprocessing
    spec: NetworkSpec
    members: Mapping[int, Member]
    fingerprint: str
    provenance: Mapping[str, object]
    seen: Seen | None

    @property
    def settings(self) -> Settings:
        return self.spec.settings

    def predict(
        self, inputs: Inputs, device: torch.device, progress: bool = False, check: bool = True
    ) -> xr.Dataset:
        """With `check`, cases unlike those of training get a warning."""
        inputs = self.preprocessing.accept(inputs)
        inputs.check(progress)
        prepared = self.preprocessing.prepare(inputs, sorted(self.members), device, progress)
        ds = self.dataset(prepared, len(inputs), inputs.ids, device)
        if check and not self.preprocessing.warn_if_unlike(prepared):
            cutoffs.warn_if_unsure(rater_model(ds))
        return ds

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
        return ds.assign_attrs(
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
        half = None if self.settings.is_head else half_type(device, self.settings.precision)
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
