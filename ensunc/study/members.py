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
from ensunc.errors import InputError, NothingToLearn, muted, warn
from ensunc.files import damaged
from ensunc.inputs.feature_files import read_features
from ensunc.inputs.features import Features
from ensunc.inputs.image_files import read_images
from ensunc.inputs.images import Images
from ensunc.labels import as_text
from ensunc.measures.split import threads
from ensunc.models.backbone import Backbone
from ensunc.models.predictor import Predictor
from ensunc.models.saved import BASE, load_predictor
from ensunc.models.seen import Seen
from ensunc.models.spec import Factory
from ensunc.results.netcdf import open_lazily
from ensunc.study.arms import Arm, Arms
from ensunc.study.draft import refusal
from ensunc.study.folder import RunFolder
from ensunc.train.augment import AugmentFunction
from ensunc.train.data import TrainingData
from ensunc.train.fit import Fitted, Fitter
from ensunc.train.history import Epoch
from ensunc.train.untrained import Foundation
from ensunc.writing import locked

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
    """`images` are those that the study was just given, which need not be in files."""

    folder: RunFolder
    factory: Factory | None = None
    images: Images | None = None
    augment: AugmentFunction | None = None

    @cached_property
    def backbone(self) -> Backbone | None:
        return Backbone.load(self.folder.backbone_file) if self.folder.plan.has_backbone else None

    @cached_property
    def inputs(self) -> Features | Images:
        folder, plan = self.folder, self.folder.plan
        inputs: Features | Images
        if folder.features_file.exists():
            inputs = replace(read_features(folder.features_file), files=None)
            if plan.has_backbone:
                return inputs
        elif self.images is not None:
            inputs = self.images
        elif plan.images:
            inputs = self._stored_images()
        else:
            raise InputError(
                f"{folder.path} holds neither features nor the place of its images. Run the "
                "study again."
            )
        if plan.data is None or inputs.digest() != plan.data["inputs"]:
            raise InputError(
                f"The inputs have changed since {folder.path} was prepared. Restore them, or "
                "start a new study."
            )
        return inputs

    def _stored_images(self) -> Images:
        folder, plan = self.folder, self.folder.plan
        images = read_images(plan.images or []).select(folder.grades.case.values)
        images = images.read_as(plan.reading).resized(plan.image_size)
        if not images.is_worth_caching:
            return images
        # Of an array's jobs, the first writes a cache that is missing, and the others wait for it.
        with locked(folder.path / ".pixels.lock", "reading the images", _CACHING_SECONDS):
            cached = images.cached(folder.pixels_file, trusted=True)
            if plan.data and cached.digest() != plan.data["inputs"]:
                cached.remove_cache()
        return cached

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
                yield from self._fit(_telling_fold(fitter, fold), main, fold, plan.methods)
            yield from chain.from_iterable(extras)
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)

    def _fit_extra(self, fitter: Fitter, place: tuple[Arm, int]) -> list[Trained]:
        arm, fold = place
        methods = [m for m in arm.plan.methods if refusal(arm.plan, m, arm.splits[fold]) is None]
        trained: list[Trained] = []
        with muted(), suppress(NothingToLearn):
            trained.extend(self._fit(fitter, arm, fold, methods))
        return trained

    def _fit(self, fitter: Fitter, arm: Arm, fold: int, methods: list[str]) -> Iterator[Trained]:
        plan, on_images = arm.plan, not self.folder.features_file.exists()
        settings = {method: plan.settings_of(method, on_images) for method in methods}
        if plan.two_stage and methods:
            settings = {BASE: plan.base_settings(on_images)} | settings
        foundation = Foundation(
            self.factory, self.backbone if on_images else None, augment=self.augment
        )
        data = self._data(arm.splits[fold])
        stages = [(settings[name], self.folder.model(name, fold, arm.name)) for name in settings]
        for name, stage in zip(settings, fitter.fit_stages(stages, data, foundation), strict=True):
            yield Trained(arm, name, fold, data, stage)

    def _data(self, split: xr.Dataset) -> TrainingData:
        ids = as_text(split.case.values) if self.folder.plan.has_ids else None
        return TrainingData(self.inputs, split, ids)

    def load(self, methods: Sequence[str]) -> dict[str, Predictor]:
        """The ensembles that predict new cases: with folds, those of the first."""
        folder = self.folder
        folder.choice()

        def load(name: str, base: Predictor | None) -> Predictor:
            return load_predictor(folder.model(name, 0), self.factory, base, self.backbone)

        base = load(BASE, None) if folder.plan.two_stage else None
        predictors = {method: load(method, base) for method in methods}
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


def _telling_fold(fitter: Fitter, fold: int) -> Fitter:
    if (callback := fitter.callback) is None:
        return fitter
    return replace(fitter, callback=lambda epoch: callback({**epoch, "fold": fold}))
