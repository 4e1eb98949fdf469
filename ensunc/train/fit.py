"""From inputs and grades to a trained `Model`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from ensunc.analysis.cutoffs import to_save
from ensunc.errors import InputError, warn
from ensunc.files import digest
from ensunc.grades.pairs import pair_table
from ensunc.grades.splits import check_groups, strata, with_validation
from ensunc.grades.votes import group_codes, names_raters, values_of
from ensunc.inputs.encoding import Encoder
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images
from ensunc.labels import as_text
from ensunc.measures.spread import THRESHOLDS
from ensunc.progress import bar
from ensunc.train.adapt import Inputs, fingerprint
from ensunc.train.backbone import Backbone, fetch
from ensunc.train.batches import Batches
from ensunc.train.loop import Task
from ensunc.train.model import Model
from ensunc.train.networks import Factory
from ensunc.train.objectives import NothingToLearn, Objective
from ensunc.train.settings import CUSTOM, Settings, check_inputs
from ensunc.train.shelf import Shelf
from ensunc.train.workers import Job, Workers
from ensunc.version import __version__

UNUSUAL_SHARE = 0.01


def training_split(grades: xr.Dataset, seed: int) -> np.ndarray:
    """The same for every method and measure, so that a head validates where its base did."""
    if "split" in grades:
        check_groups(grades)
    split = (
        as_text(grades.split.values)
        if "split" in grades
        else np.full(grades.sizes["case"], "train")
    )
    return with_validation(
        split, group_codes(grades), strata(grades, "disagree", THRESHOLDS["disagree"]), seed
    )


def usable_rows(objective: Objective, grades: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The training and the validation cases that this objective can use."""
    votes, split = grades.votes.values, grades.split.values
    train, validation = (
        np.flatnonzero(objective.usable(votes) & (split == part))
        for part in ("train", "validation")
    )
    objective.check(votes[train])
    if not len(validation):
        raise NothingToLearn(
            f"No validation case has enough raters for {objective.settings.method}, so training "
            "could not be stopped in time. Add cases with several raters, or use uvc."
        )
    return train, validation


def _network_identity(model: Model) -> Any:
    """What the members are built on, as far as their settings do not say."""
    if model.base:
        return model.base.fingerprint
    if not model.factory:
        return model.backbone.about if model.backbone else None
    first, second = (model.blueprint.build([member], torch.device("cpu")) for member in (0, 1))
    learning = {id(p) for p in first.parameters() if p.requires_grad}
    if learning & {id(p) for p in second.parameters()}:
        raise InputError(
            "network returns the same weights on every call, so members would share them. Build "
            "a new module each time."
        )
    return repr(first)


@dataclass
class Fitting:
    """A model before and while its members train.

    Inputs and grades hold the same cases in order.
    """

    model: Model
    inputs: Inputs
    grades: xr.Dataset
    workers: Workers
    progress: bool

    @classmethod
    def of(
        cls,
        settings: Settings,
        inputs: Inputs,
        grades: xr.Dataset,
        workers: Workers,
        progress: bool,
        factory: Factory | None = None,
        base: Model | None = None,
        backbone: Backbone | None = None,
    ) -> "Fitting":
        grades = grades.assign(split=("case", training_split(grades, settings.seed)))
        labels = list(as_text(grades.grade.values)) if "grade" in grades.coords else None
        values = values_of(grades)
        model = Model(
            settings,
            grades.sizes["grade"],
            labels,
            None if values is None else values.tolist(),
            base=base,
        )
        usable_rows(model.objective, grades)
        if base is None:
            check_inputs(settings, isinstance(inputs, Images))
            if settings.network == CUSTOM:
                model.factory = factory
            elif isinstance(inputs, Images):
                model.backbone = backbone or fetch(settings, inputs)
            else:
                model.settings = replace(settings, finetune=False)
        return cls(model, inputs, grades, workers, progress)

    def train(
        self,
        folder: Path | None = None,
        only: Sequence[int] | None = None,
        resume_only: bool = False,
    ) -> Model:
        """Train the members, or `only` some, that the folder does not hold yet."""
        model, device = self.model, self.workers.local_device()
        wanted = list(range(model.settings.members) if only is None else only)
        job, key, data = self._job(wanted, device)
        shelf = None if folder is None else Shelf(folder, model.fingerprint)
        with shelf.claimed(wanted) if shelf else nullcontext():
            model.members = {m: shelf.get(m) for m in wanted if shelf and shelf.has(m)}
            if missing := [member for member in wanted if member not in model.members]:
                if resume_only:
                    raise InputError(
                        f"Member {missing[0]} in {folder} is not trained yet. Run `ensunc train "
                        f"RUN --member {missing[0]}`."
                    )
                self._run(replace(job, shelf=shelf), key, missing)
        if only is None:
            model.members = dict(sorted(model.members.items()))
            self._remember_validation(data, device)
            if shelf:
                model.write_manifest(shelf.folder)
                shelf.sweep()
        return model

    def _run(self, job: Job, key: str, missing: list[int]) -> None:
        model, name = self.model, self.model.settings.variant or self.model.settings.method
        with bar(len(missing), f"training {name}", "member", self.progress) as shown:
            for member in self.workers.run(
                job, key, missing, lambda epoch: shown.set_postfix(epoch=epoch)
            ):
                if job.shelf and not job.shelf.has(member.index):
                    job.shelf.put(member)
                if member.index in missing:
                    model.members[member.index] = member
                    shown.update()

    def _job(self, wanted: list[int], device: torch.device) -> tuple[Job, str, Any]:
        model, votes = self.model, self.grades.votes.values
        train, validation = usable_rows(model.objective, self.grades)
        key = fingerprint(self.inputs)
        inputs = model.embedded(self.inputs, device, self.progress)
        if (
            model.base is None
            and isinstance(inputs, Features)
            and (model.settings.is_head or inputs.columns)
        ):
            model.encoder, model.embedding = Encoder.fit(inputs, train), inputs.backbone
        data = model.prepared(inputs, wanted, device, self.progress)
        model.shape = Batches(data, torch.device("cpu"), model.size).shape()
        model.settings = model.settings.resolved(model.shape[0] if len(model.shape) == 1 else None)
        if model.encoder:
            model.typical = float(np.quantile((data[train] ** 2).mean(1), 1 - UNUSUAL_SHARE))
        data_digest = digest(key, votes, model.labels, model.values, self.grades.split.values)
        model.provenance = self._provenance(train) | {"data_digest": data_digest}
        network = _network_identity(model)
        model.fingerprint = digest(data_digest, model.settings.of_a_member(), network)[:12]
        task = Task(
            model.blueprint,
            model.objective,
            model.objective.targets(votes, train),
            train,
            validation,
        )
        job = Job(task, inputs if model.encoder else data, model.encoder, model.size, None)
        return (
            job,
            digest(key, network, model.settings.reads, wanted)
            if model.base
            else digest(key, model.embedding),
            data,
        )

    def _provenance(self, train: np.ndarray) -> dict[str, Any]:
        model, settings = self.model, self.model.settings
        sizes, counts = np.unique(self.grades.votes.values[train].sum(1), return_counts=True)
        shared = (
            model.base.provenance["shared_backbone"] if model.base else model.embedding is not None
        )
        found: dict[str, Any] = {
            "shared_backbone": shared,
            "raters_per_case": dict(zip(map(str, sizes), counts.tolist(), strict=True)),
            "versions": {"ensunc": __version__}
            | {name: version(name) for name in ("torch", "numpy", "xarray")},
        }
        if about := model.embedding or (model.backbone and model.backbone.about):
            found["backbone"] = about
        if settings.method == "panel":
            found["raters"] = settings.raters or max(
                2, int(sizes[np.where(sizes > 1, counts, 0).argmax()])
            )
            if sizes.max() < 2:
                warn(
                    "No training case has two raters, so panel cannot tell disagreement from "
                    "hidden information."
                )
        if names_raters(self.grades) and settings.method != "dup":
            found["rater_pairs"] = pair_table(
                self.grades.isel(case=self.grades.split.values != "test")
            )
        return found

    def _remember_validation(self, data: Any, device: torch.device) -> None:
        rows = np.flatnonzero(self.grades.split.values == "validation")
        if isinstance(data, dict):
            data = {member: own[rows] for member, own in data.items()}
        else:
            data = (
                data[rows]
                if isinstance(data, np.ndarray)
                else self.model.prepared(self.inputs.take(rows), [], device, False)
            )
        validation = self.model.dataset(data, len(rows), None, device)
        self.model.provenance["validation"] = to_save(validation)
