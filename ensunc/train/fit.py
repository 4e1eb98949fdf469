"""From training data to a `Predictor`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xarray as xr

from ensunc.analysis.cutoffs import quantiles_to_save
from ensunc.errors import InputError
from ensunc.files import digest
from ensunc.grades.pairs import pair_table
from ensunc.grades.votes import names_raters
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images
from ensunc.models.backbone import Backbone, fetch
from ensunc.models.device import CPU
from ensunc.models.embedding import embedded
from ensunc.models.predictor import Predictor
from ensunc.models.preprocessing import Encoded, EndToEnd, Prepared, Preprocessing
from ensunc.models.seen import Seen
from ensunc.models.spec import Factory, NetworkSpec, network_source
from ensunc.models.store import Member, MemberStore
from ensunc.models.two_stage import FromBase
from ensunc.objectives import objective_class
from ensunc.objectives.base import Objective
from ensunc.progress import bar
from ensunc.results.layout import GradeScale, Layout
from ensunc.settings import CUSTOM, Settings
from ensunc.train.data import TrainingData, usable_rows
from ensunc.train.trainer import Task
from ensunc.train.workers import Job, Workers
from ensunc.version import __version__


@dataclass(frozen=True)
class Foundation:
    """What members may be built on: a user's function, a backbone, or a fitted first stage."""

    factory: Factory | None = None
    backbone: Backbone | None = None
    base: Predictor | None = None


@dataclass(frozen=True)
class Fitted:
    """A predictor, with the training data as its members read it."""

    predictor: Predictor
    prepared: Prepared
    validation: xr.Dataset | None = None


@dataclass(frozen=True)
class Fitter:
    """Trains the members, or `only` some, that a folder does not hold yet.

    With `resume_only`, a missing member is an error.
    """

    workers: Workers
    only: Sequence[int] | None = None
    resume_only: bool = False

    def fit_stages(
        self,
        stages: Iterable[tuple[Settings, Path | None]],
        data: TrainingData,
        foundation: Foundation,
    ) -> Iterator[Fitted]:
        """Fit ensembles in turn, each in its folder. Without a base, heads read the first."""
        for settings, folder in stages:
            fitted = self._fit(settings, folder, data, foundation)
            foundation = replace(foundation, base=foundation.base or fitted.predictor)
            yield fitted

    def _fit(
        self, settings: Settings, folder: Path | None, data: TrainingData, foundation: Foundation
    ) -> Fitted:
        wanted = list(range(settings.members) if self.only is None else self.only)
        predictor, prepared, task = self._untrained(settings, data, foundation, wanted)
        store = None if folder is None else MemberStore(folder, predictor.fingerprint)
        predictor = replace(predictor, members=self._members(Job(task, prepared, store), wanted))
        if self.only is not None:
            return Fitted(predictor, prepared)
        if store:
            store.sweep()
        rows = data.rows("validation")
        device = self.workers.local_device()
        validation = predictor.dataset(prepared.take(rows), len(rows), None, device)
        saved = {"validation": quantiles_to_save(validation)}
        predictor = replace(predictor, provenance={**predictor.provenance, **saved})
        return Fitted(predictor, prepared, validation.assign_attrs(saved))

    def _members(self, job: Job, wanted: list[int]) -> dict[int, Member]:
        store, name = job.store, job.task.spec.settings.name
        with store.claimed(wanted) if store else nullcontext():
            members = {index: store.get(index) for index in wanted if store and store.has(index)}
            missing = [index for index in wanted if index not in members]
            if not missing:
                return members
            if store and self.resume_only:
                raise InputError(
                    f"Member {missing[0]} in {store.folder} is not trained yet. Run `ensunc train "
                    f"RUN --member {missing[0]}`."
                )
            with bar(len(missing), f"training {name}", "member", self.workers.progress) as shown:
                for member in self.workers.run(job, missing, lambda n: shown.set_postfix(epoch=n)):
                    if store and not store.has(member.index):
                        store.put(member)
                    if member.index in missing:
                        members[member.index] = member
                        shown.update()
        return dict(sorted(members.items()))

    def _untrained(
        self, settings: Settings, data: TrainingData, foundation: Foundation, wanted: list[int]
    ) -> tuple[Predictor, Prepared, Task]:
        """All of a predictor but its members, and what they are to train on."""
        grades, scale = data.grades, GradeScale.of(data.grades)
        train, validation = usable_rows(objective_class(settings.method)(settings, scale), grades)
        settings, foundation = _suited(settings, data, foundation)
        preprocessing = self._preprocessing(settings, data, foundation, train)
        inputs = preprocessing.accept(data.inputs)
        device = self.workers.local_device()
        prepared = preprocessing.prepare(inputs, wanted, device, self.workers.progress)
        shapes = prepared.take(train[:1]).batches(CPU).shapes()
        settings = settings.resolved(int(np.prod(next(iter(shapes.values())))))
        objective = objective_class(settings.method)(settings, scale)
        source = network_source(settings, foundation.factory, foundation.backbone)
        spec = NetworkSpec(settings, shapes, objective.gains(), source)

        data_digest = digest(
            data.inputs_digest, grades.votes.values, scale.labels, scale.values, grades.split.values
        )
        fingerprint = digest(data_digest, settings.of_a_member(), _built_on(spec, foundation))[:12]
        provenance = _provenance(objective, preprocessing, foundation, grades, train)
        predictor = Predictor(
            objective,
            preprocessing,
            spec,
            {},
            fingerprint,
            provenance | {"data_digest": data_digest},
            Seen.of(inputs, grades.split.values),
        )
        task = Task(spec, objective, objective.targets(grades, train), train, validation)
        return predictor, prepared, task

    def _preprocessing(
        self, settings: Settings, data: TrainingData, foundation: Foundation, train: np.ndarray
    ) -> Preprocessing:
        inputs, backbone = data.inputs, foundation.backbone
        if foundation.base:
            return FromBase(foundation.base, settings.reads == "prelogits")
        if backbone and settings.is_head and isinstance(inputs, Images):
            device, progress = self.workers.local_device(), self.workers.progress
            inputs = embedded(backbone, inputs, device, settings.precision, progress)
        if isinstance(inputs, Features) and (settings.is_head or inputs.columns):
            return Encoded.fit(inputs, train, backbone, settings.precision)
        return EndToEnd.of(settings, backbone)


def _suited(
    settings: Settings, data: TrainingData, foundation: Foundation
) -> tuple[Settings, Foundation]:
    """Settings that suit the inputs, and only that part of the foundation which they call for."""
    if settings.reads_base:
        return settings, Foundation(base=foundation.base)
    images = data.inputs if isinstance(data.inputs, Images) else None
    settings.check_suits(images is not None)
    if settings.network == CUSTOM:
        return settings, Foundation(factory=foundation.factory)
    if images is None:
        return replace(settings, finetune=False), Foundation()
    return settings, Foundation(backbone=foundation.backbone or fetch(settings, images))


def _built_on(spec: NetworkSpec, foundation: Foundation) -> object:
    """What the members are built on, as far as their settings do not say."""
    if foundation.base:
        return foundation.base.fingerprint
    if foundation.factory:
        return spec.layers()
    return foundation.backbone.about if foundation.backbone else None


def _provenance(
    objective: Objective,
    preprocessing: Preprocessing,
    foundation: Foundation,
    grades: xr.Dataset,
    train: np.ndarray,
) -> dict[str, object]:
    votes = grades.votes.values[train]
    sizes, counts = np.unique(votes.sum(1), return_counts=True)
    libraries = {name: version(name) for name in ("torch", "numpy", "xarray")}
    provenance: dict[str, object] = {
        "shared_backbone": False,
        "raters_per_case": dict(zip(map(str, sizes), counts.tolist(), strict=True)),
        "versions": {"ensunc": __version__} | libraries,
    }
    if foundation.base:
        provenance["shared_backbone"] = foundation.base.provenance["shared_backbone"]
    elif isinstance(preprocessing, Encoded) and preprocessing.embedding:
        provenance |= {"shared_backbone": True, "backbone": preprocessing.embedding}
    elif foundation.backbone:
        provenance["backbone"] = foundation.backbone.about
    if names_raters(grades) and objective.layout is not Layout.LOW_HIGH:
        provenance["rater_pairs"] = pair_table(grades.isel(case=grades.split.values != "test"))
    return provenance | objective.attributes(votes)
