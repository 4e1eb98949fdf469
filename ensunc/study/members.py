"""A study's second stage: the ensembles of each method and fold."""

import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import xarray as xr

from ensunc.analysis.rater_model import rater_model
from ensunc.data.labels import as_text
from ensunc.data.netcdf import open_lazily
from ensunc.errors import InputError, NothingToLearn, suppress_warnings, warn
from ensunc.inputs.base import Inputs
from ensunc.inputs.feature_files import read_features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.read import read_images
from ensunc.inputs.multimodal import IMAGE, TABLE, MultimodalInputs, images_in
from ensunc.measures.split import threads
from ensunc.models.backbone import Backbone
from ensunc.models.predictor import Predictor
from ensunc.models.seen import Seen
from ensunc.models.spec import Factory
from ensunc.runs.folder import RunFolder
from ensunc.storage.files import damaged
from ensunc.storage.writing import locked
from ensunc.study.arms import Arm, Arms
from ensunc.study.draft import refusal
from ensunc.study.inputs import study_parts
from ensunc.training.augment import AugmentFunction
from ensunc.training.data import TrainingData
from ensunc.training.findings import fit_trunk
from ensunc.training.fit import Fitted, Fitter
from ensunc.training.history import Epoch
from ensunc.training.saved import BASE, load_predictor
from ensunc.training.untrained import Foundation

# Python's share of the work runs in one thread at a time, so more ensembles would only wait.
_MOST_AT_ONCE = 2
_CACHING_SECONDS = 4 * 3600


@dataclass(frozen=True)
class Trained:
    """One method's ensemble in one fold of an arm, or a two-stage study's `BASE`."""

    arm: Arm
    method: str
    fold: int
    data: TrainingData
    fitted: Fitted


@dataclass(frozen=True)
class Ensembles:
    """`given` are the inputs that the study was just called with, which need not be in files."""

    folder: RunFolder
    factory: Factory | None = None
    given: Inputs | None = None
    augment: AugmentFunction | None = None

    # For one of several findings: the first's ensembles, whose inputs and networks it shares.
    first: "Ensembles | None" = None

    @cached_property
    def each(self) -> dict[str, "Ensembles"]:
        """By finding. A study of one is under ""."""
        each: dict[str, Ensembles] = {}
        for name, folder in self.folder.findings.items():
            each[name] = replace(self, folder=folder, first=next(iter(each.values()), None))
        return each or {"": self}

    @cached_property
    def backbone(self) -> Backbone | None:
        if self.first:
            return self.first.backbone
        return Backbone.load(self.folder.backbone_file) if self.folder.plan.has_backbone else None

    @cached_property
    def inputs(self) -> Inputs:
        if self.first:
            return self.first.inputs
        folder, plan = self.folder, self.folder.plan
        inputs: Inputs
        if folder.features_file.exists():
            inputs = replace(read_features(folder.features_file), files=None)
        elif self.given is not None:
            inputs = study_parts(self.given)[0]
        elif plan.images:
            inputs = self._stored_images()
        else:
            raise InputError(
                f"{folder.path} holds neither features nor the place of its images. Run the study "
                "again."
            )
        if folder.table_file.exists():
            inputs = MultimodalInputs.of({IMAGE: inputs, TABLE: read_features(folder.table_file)})
        embedded = plan.has_backbone and folder.features_file.exists()
        if not embedded and (plan.data is None or inputs.digest() != plan.data["inputs"]):
            if images := images_in(inputs):
                images.remove_cache()
            raise InputError(
                f"The inputs have changed since {folder.path} was prepared. Restore them, or "
                "start a new study."
            )
        return inputs

    @property
    def images(self) -> Images | None:
        """Those at hand, for the report."""
        images = images_in(self.inputs)
        return images_in(self.given) if images is None and self.given is not None else images

    def _stored_images(self) -> Images:
        folder, plan = self.folder, self.folder.plan
        images = read_images(plan.images or []).select(folder.grades.case.values)
        images = images.read_as(plan.reading).resized(plan.image_size)
        if not images.is_worth_caching:
            return images
        # Of an array's jobs, the first writes a cache that is missing, and the others wait for it.
        with locked(folder.shared / ".pixels.lock", "reading the images", _CACHING_SECONDS):
            return images.cached(folder.pixels_file, trusted=True)

    @cached_property
    def arms(self) -> Arms:
        return Arms(self.folder.plan, self.folder.grades, self.inputs)

    def fit(self, fitter: Fitter) -> Generator[Trained, None, None]:
        """The study's own ensembles first. The callback and the warnings are about those alone."""
        main, *others = self.arms.every
        plan, stopping = self.folder.plan, threading.Event()
        at_once = threads() > 1 and not plan.trains_on_images and fitter.workers.is_one_process

        def stop_if_asked(epoch: Epoch) -> None:
            if stopping.is_set():
                raise CancelledError

        workers = fitter.workers.without_progress() if at_once else fitter.workers
        extra = partial(
            self._fit_extra, replace(fitter, workers=workers, callback=stop_if_asked, kept=False)
        )
        folds = [(arm, fold) for arm in others for fold in range(len(arm.splits))]
        # Compiled steps leave Python free, so one ensemble's steps overlap another's bookkeeping.
        pool = ThreadPoolExecutor(min(max(1, threads() - 1), _MOST_AT_ONCE))
        try:
            extras = pool.map(extra, folds) if at_once else map(extra, folds)
            for fold in range(len(main.splits)):
                yield from self._fit(_telling(fitter, fold, plan.finding), main, fold, plan.methods)
            yield from chain.from_iterable(extras)
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)

    def _fit_extra(self, fitter: Fitter, place: tuple[Arm, int]) -> list[Trained]:
        arm, fold = place
        methods = [m for m in arm.plan.methods if refusal(arm.plan, m, arm.splits[fold]) is None]
        trained: list[Trained] = []
        with suppress_warnings(), suppress(NothingToLearn):
            trained.extend(self._fit(fitter, arm, fold, methods))
        return trained

    def _fit(self, fitter: Fitter, arm: Arm, fold: int, methods: list[str]) -> Iterator[Trained]:
        plan, on_images = arm.plan, not self.folder.features_file.exists()
        settings = {method: plan.settings_of(method, on_images) for method in methods}
        if plan.two_stage and methods and not plan.finding:
            settings = {BASE: plan.base_settings(on_images)} | settings
        foundation = Foundation(
            self.factory, self.backbone if on_images else None, augment=self.augment
        )
        data = self._data(arm.splits[fold])
        if plan.two_stage and methods and plan.finding:
            place, findings = self.folder.model(BASE, fold, arm.name), self._every_finding
            trunk = fit_trunk(
                fitter, plan.base_settings(on_images), place, data, findings, foundation
            )
            foundation = replace(foundation, base=trunk.predictor)
            yield Trained(arm, BASE, fold, data, trunk)
        stages = [(settings[name], self.folder.model(name, fold, arm.name)) for name in settings]
        for name, stage in zip(settings, fitter.fit_stages(stages, data, foundation), strict=True):
            yield Trained(arm, name, fold, data, stage)

    @cached_property
    def _every_finding(self) -> list[xr.Dataset]:
        return [each.grades for each in RunFolder(self.folder.shared).findings.values()]

    @cached_property
    def _base(self) -> Predictor | None:
        if self.first:
            return self.first._base
        if not self.folder.plan.two_stage:
            return None
        return load_predictor(self.folder.model(BASE, 0), self.factory, None, self.backbone)

    def _data(self, split: xr.Dataset) -> TrainingData:
        ids = as_text(split.case.values) if self.folder.plan.has_ids else None
        return TrainingData(self.inputs, split, ids)

    def load(self, methods: Sequence[str]) -> dict[str, Predictor]:
        """The ensembles that predict new cases: with folds, those of the first."""
        folder = self.folder
        folder.choice()

        predictors = {
            method: load_predictor(folder.model(method, 0), self.factory, self._base, self.backbone)
            for method in methods
        }
        for method, predictor in predictors.items():
            self._check_members(method, predictor)
            if predictor.seen is None:
                predictors[method] = replace(predictor, seen=self._seen(predictor))
        return predictors

    def _check_members(self, method: str, predictor: Predictor) -> None:
        folder, members = self.folder, len(predictor.members)
        with open_lazily(folder.validation(method)) as validation:
            gathered, record = validation.sizes["member"], rater_model(validation).record
        if predictor.provenance.get("data_digest") != record.data_digests[0]:
            raise damaged(folder.model(method, 0), "it was not trained on this study's cases")
        if members != gathered:
            raise InputError(
                f"The study in {folder.path} was stopped while its members changed: {method} has "
                f"{members}, and its cut-offs are those of {gathered}. Run it again."
            )
        if members != folder.plan.members:
            warn(
                f"The study in {folder.path} has not finished its change to {folder.plan.members} "
                f"members, so the earlier {members} are used. Run it again to finish."
            )

    def _seen(self, predictor: Predictor) -> Seen:
        """The record that the first release did not store, from the study's cases."""
        grades, preprocessing = (
            next(self.folder.plan.splits(self.folder.grades)),
            predictor.preprocessing,
        )
        try:
            return self._data(grades).seen(
                preprocessing.contents(preprocessing.accept(self.inputs))
            )
        except InputError as error:
            warn(f"The study's own cases cannot be recognised, only their groups. {error}")
            return Seen.of([], None, grades)


def _telling(fitter: Fitter, fold: int, finding: str | None) -> Fitter:
    if (callback := fitter.callback) is None:
        return fitter
    if finding is None:
        return replace(fitter, callback=lambda epoch: callback({**epoch, "fold": fold}))
    return replace(fitter, callback=lambda e: callback({**e, "fold": fold, "finding": finding}))
