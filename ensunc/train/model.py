"""A trained ensemble: from inputs to a dataset, and to and from its folder."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from ensunc.errors import InputError
from ensunc.files import damaged, digest, read_json, write_json
from ensunc.inputs.encoding import Encoder
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images
from ensunc.measures.checks import row_sums
from ensunc.results.dataset import DUP_CLASSES
from ensunc.train.adapt import Inputs, Raw, fingerprint
from ensunc.train.backbone import Backbone
from ensunc.train.batches import Batches
from ensunc.train.device import half_type
from ensunc.train.infer import embed, infer, remembered
from ensunc.train.loop import Member
from ensunc.train.networks import Blueprint, Factory, member_seed
from ensunc.train.objectives import Objective, objective_for
from ensunc.train.settings import CUSTOM, Settings
from ensunc.train.shelf import Shelf

FORMAT = 1
MANIFEST = "ensemble.json"
_DIMS = {
    "probability": ("member", "case", "class"),
    "component_weight": ("member", "case", "component"),
    "component_probability": ("member", "case", "component", "class"),
}
_PLAIN = (
    "grades",
    "labels",
    "values",
    "shape",
    "fingerprint",
    "provenance",
    "embedding",
    "typical",
)


@dataclass
class Model:
    """`embedding` says which backbone made the features; `typical` bounds their usual size."""

    settings: Settings
    grades: int
    labels: list[str] | None
    values: list[float] | None
    shape: tuple[int, ...] = ()
    fingerprint: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    embedding: dict[str, Any] | None = None
    typical: float | None = None
    encoder: Encoder | None = None
    backbone: Backbone | None = None
    factory: Factory | None = None
    base: "Model | None" = None
    members: dict[int, Member] = field(default_factory=dict)

    @property
    def objective(self) -> Objective:
        return objective_for(
            self.settings, self.grades, None if self.values is None else np.array(self.values)
        )

    @property
    def blueprint(self) -> Blueprint:
        source = None if self.settings.is_head else self.factory or self.backbone
        return Blueprint(self.settings, tuple(self.shape), self.objective.outputs, source)

    @property
    def size(self) -> int | None:
        return self.backbone.size if self.backbone else self.settings.image_size

    def embedded(self, inputs: Inputs, device: torch.device, progress: bool) -> Inputs:
        """Images as features, if the members are heads on a frozen backbone."""
        if (
            self.base is None
            and self.settings.is_head
            and isinstance(inputs, Images)
            and self.backbone
        ):
            return embed(self.backbone, inputs, device, self.settings.precision, progress)
        return inputs

    def prepared(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> Any:
        """What the members' networks read, in a form that `Batches` takes."""
        if self.base:
            return self.base.passed_on(inputs, members, device, self.settings.reads)
        inputs = self.embedded(inputs, device, progress)
        if self.encoder:
            if not isinstance(inputs, Features):
                raise InputError(
                    "This ensemble was trained on features. Give features (--features), not images."
                )
            made, trained = (
                about and {k: about[k] for k in ("architecture", "size", "weights")}
                for about in (inputs.backbone, self.embedding)
            )
            if made and trained and made != trained:
                raise InputError(
                    f"These features come from {made}, and those of training from {trained}. "
                    "Embed them the same way."
                )
            return self.encoder(inputs)
        if isinstance(inputs, Features):
            if self.backbone:
                raise InputError(
                    "This ensemble was trained end to end on images. Give images (--images)."
                )
            return inputs.values
        return inputs.data if isinstance(inputs, Raw) else inputs

    def passed_on(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, reads: str
    ) -> dict[int, np.ndarray]:
        """Each member's prelogits or logits, remembered for the next head that reads them."""
        seen = fingerprint(inputs)

        def own(member: int) -> np.ndarray:
            def compute() -> np.ndarray:
                data = self.prepared(inputs, [member], device, False)
                return self.outputs(data, len(inputs), [member], device, reads == "prelogits")[
                    0
                ].numpy()

            return remembered(
                digest(self.fingerprint, member, self.members[member].loss, reads, seen), compute
            )

        return {member: own(member) for member in members}

    def outputs(
        self,
        data: Any,
        cases: int,
        members: Sequence[int],
        device: torch.device,
        prelogits: bool = False,
    ) -> torch.Tensor:
        batches, blueprint, found = Batches(data, device, self.size), self.blueprint, []
        if batches.shape() != blueprint.shape and len(blueprint.shape) == 1:
            raise InputError(
                f"Inputs have shape {batches.shape()}, and had {blueprint.shape} in training. "
                "Give the same."
            )
        half = None if self.settings.is_head else half_type(device, self.settings.precision)
        for stack in blueprint.stacks(members):
            net = blueprint.restore(
                {member: self.members[member].state for member in stack}, device
            )
            found.append(
                infer(
                    partial(net, prelogits=prelogits), batches, np.arange(cases), stack, half
                ).cpu()
            )
        return torch.cat(found)

    def probabilities(self, out: torch.Tensor) -> dict[str, torch.Tensor]:
        temperatures = out.new_tensor([self.members[m].temperature for m in sorted(self.members)])
        return self.objective.predict(out / temperatures[:, None, None])

    def dataset(
        self, data: Any, cases: int, ids: np.ndarray | None, device: torch.device
    ) -> xr.Dataset:
        members, settings = sorted(self.members), self.settings
        found = self.probabilities(self.outputs(data, cases, members, device).double())
        # float32 rounds a probability to 1 from a logit of 17, and dup's score is that probability.
        dtype = float if self.objective.classes == 2 and settings.method != "panel" else np.float32
        ds = xr.Dataset(
            {name: (_DIMS[name], p.numpy().astype(dtype)) for name, p in found.items()},
            {"member": members},
        )
        row_sums(ds.probability.values, members, ids)
        if ids is not None:
            ds = ds.assign_coords(case=ids)
        if settings.method == "dup":
            ds = ds.assign_coords({"class": list(DUP_CLASSES)})
        else:
            if self.labels is not None:
                ds = ds.assign_coords({"class": self.labels, "grade": self.labels})
            if self.values is not None:
                ds["grade_value"] = ("grade", self.values)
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

    def write_manifest(self, folder: Path) -> None:
        about = {name: getattr(self, name) for name in _PLAIN} | {
            "settings": self.settings.shareable()
        }
        extras = {
            "encoder": self.encoder and asdict(self.encoder),
            "backbone": self.backbone is not None,
            "members": sorted(self.members),
        }
        write_json({"format": FORMAT} | about | extras, folder / MANIFEST)

    def save(self, folder: Path) -> None:
        """The manifest goes last, so an earlier ensemble here stays whole until this one is."""
        shelf = Shelf(folder, self.fingerprint)
        if self.base:
            self.base.save(folder / "base")
        if self.backbone:
            self.backbone.save(shelf.path("backbone"))
        for member in self.members.values():
            shelf.put(member)
        self.write_manifest(folder)
        for stranger in shelf.strangers():
            stranger.unlink()

    @classmethod
    def load(
        cls,
        folder: Path,
        factory: Factory | None = None,
        base: "Model | None" = None,
        backbone: Backbone | None = None,
    ) -> "Model":
        about = read_json(
            folder / MANIFEST, FORMAT, (*_PLAIN, "settings", "encoder", "backbone", "members")
        )
        try:
            settings, encoder = (
                Settings(**about["settings"]),
                about["encoder"] and Encoder(**about["encoder"]),
            )
        except TypeError as error:
            raise damaged(folder / MANIFEST, error) from error
        if not re.fullmatch("[0-9a-f]+", str(about["fingerprint"])):
            raise damaged(folder / MANIFEST, "its fingerprint is not one")
        model = cls(settings, **{name: about[name] for name in _PLAIN}, encoder=encoder)
        shelf = Shelf(folder, model.fingerprint)
        if settings.reads != "input":
            model.base = base or cls.load(folder / "base", factory)
        elif settings.network == CUSTOM:
            if factory is None:
                raise InputError(
                    "This ensemble has your own network, and code is never saved. Pass its "
                    "function as network=."
                )
            model.factory = factory
        if about["backbone"]:
            model.backbone = backbone or Backbone.load(shelf.path("backbone"))
        model.members = {int(member): shelf.get(int(member)) for member in about["members"]}
        return model
