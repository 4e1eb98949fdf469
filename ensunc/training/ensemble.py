"""`Ensemble`: K networks from independent seeds, for one method."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import xarray as xr

from ensunc.config.settings import Settings
from ensunc.config.variants import VARIANTS
from ensunc.data.findings import as_result
from ensunc.data.marks import without_empty_marks
from ensunc.errors import InputError, require_one_of, suggests_keywords, warn
from ensunc.grades.splits import all_findings, checked_findings
from ensunc.grades.votes import as_grades
from ensunc.hints import (
    ArrayLike,
    Augment,
    ClassWeights,
    Device,
    Diversity,
    DupTarget,
    Grades,
    Measure,
    Method,
    Optimizer,
    PathLike,
    Precision,
    Reads,
    Scaling,
    Schedule,
    Variant,
)
from ensunc.inputs.adapt import (
    InputsLike,
    as_inputs,
    for_built_in_networks,
    label_form,
    match_to_grades,
    with_cases,
)
from ensunc.inputs.multimodal import images_in
from ensunc.models.predictor import Predictor
from ensunc.models.spec import Factory
from ensunc.models.store import MemberStore
from ensunc.objectives import check_options, method_names
from ensunc.storage.files import existing
from ensunc.training.augment import AugmentFunction
from ensunc.training.data import TrainingData
from ensunc.training.findings import (
    first_stage,
    fit_findings,
    holds_findings,
    load_findings,
    require_same_kind,
    save_findings,
)
from ensunc.training.fit import Fitter
from ensunc.training.history import Callback, history_of
from ensunc.training.readied import readied
from ensunc.training.saved import BASE, backbone_of, load_predictor, save_predictor, write_manifest
from ensunc.training.setting_help import with_setting_help
from ensunc.training.untrained import Foundation
from ensunc.training.workers import Workers

# The settings of a head that its first stage gets too.
_OF_THE_BASE = (
    "members",
    "seed",
    "network",
    "weights",
    "image_size",
    "precision",
    "scaling",
    "epochs",
    "patience",
)


@with_setting_help
class Ensemble:
    """A deep ensemble that learns from raters' votes.

    Each member stops early on validation groups, where `uvc` and `dup` members also get a
    temperature. A setting left at None has its default, or that of the variant.

    Args:
        method: "uvc" classifies the grades, "dup" predicts whether disagreement is high, and
            "panel" models several raters' votes. The others are the variants of Raghu et al.
        base: For members that read prelogits or logits, the fitted ensemble that gives them.
            Without one, a Histogram-E2E is trained first.
        {settings}
        progress: Show progress bars, in a terminal or a notebook.

    >>> from ensunc import GaussianMixture
    >>> x, votes = GaussianMixture.random(3, 5).sample(300)
    >>> model = Ensemble("dup", members=2, threshold=0.5, epochs=3).fit(x[:250], votes[:250])
    >>> dict(model.predict(x[250:]).sizes)
    {'member': 2, 'case': 50, 'class': 2}
    """

    @suggests_keywords
    def __init__(
        self,
        method: Method | Variant = "uvc",
        *,
        base: "Ensemble | None" = None,
        members: int = 5,
        seed: int = 0,
        diversity: Diversity | None = None,
        measure: Measure | None = None,
        threshold: float | None = None,
        raters: int | None = None,
        components: int | None = None,
        network: PathLike | Factory | None = None,
        weights: PathLike | None = None,
        finetune: bool | None = None,
        image_size: int | None = None,
        hidden: int | Sequence[int] | None = None,
        shortcut: bool | None = None,
        mixture_gain: float | None = None,
        epochs: int | None = None,
        patience: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        optimizer: Optimizer | None = None,
        schedule: Schedule | None = None,
        class_weights: ClassWeights | None = None,
        augment: Augment | AugmentFunction | None = None,
        precision: Precision | None = None,
        scaling: Scaling | None = None,
        calibrate: bool | None = None,
        min_raters: int | None = None,
        reads: Reads | None = None,
        target: DupTarget | None = None,
        regression: float | None = None,
        second_head: bool | None = None,
        device: Device | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        progress: bool = True,
    ) -> None:
        require_one_of("method", method, (*method_names(), *VARIANTS))
        settings = Settings.of(method, locals())
        if base is not None and not settings.reads_base:
            if reads is not None or settings.variant:
                raise InputError(
                    f"{method} reads the input itself, so it has no base. Leave base out."
                )
            settings = replace(settings, reads="prelogits")
        check_options(settings, [settings.method])
        self._settings, self._base = settings, base
        self._factory = network if callable(network) else None
        self._augment = augment if callable(augment) else None
        self._workers = Workers(device, jobs, scheduler, progress)
        self._predictor: Predictor | None = None
        # With several findings: each one's ensemble, the first of which is the `_predictor`.
        self._findings: dict[str, Predictor] = {}
        self._graded: list[str] = []
        self._workers.local_device()  # A device that is missing is an error now, not after reading.

    def __repr__(self) -> str:
        settings, trained = self._settings, len(self._predictor.members) if self._predictor else 0
        return f"Ensemble({settings.name!r}, {trained} of {settings.members} members trained)"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting; after `fit`, with the defaults that the data called for."""
        return asdict(self._predictor.settings if self._predictor else self._settings)

    @property
    def history(self) -> xr.Dataset:
        """`train_loss` and `validation_loss` (member, epoch), NaN once a member has stopped.

        They are in nats, under each member's own weights. `best_epoch` is the one that it keeps.
        """
        predictors = self._findings or {"": self._trained()}
        each = {name: history_of(predictor.members) for name, predictor in predictors.items()}
        return cast(xr.Dataset, as_result(each))

    def _trained(self) -> Predictor:
        if self._predictor is None:
            raise InputError("This ensemble is not trained. Call fit or Ensemble.load first.")
        if self._findings:
            raise InputError("This ensemble is of several findings. Fit one on a single finding.")
        return self._predictor

    def fit(
        self,
        x: InputsLike,
        grades: Grades,
        *,
        cases: ArrayLike | None = None,
        folder: PathLike | None = None,
        callback: Callback | None = None,
    ) -> "Ensemble":
        """Train on inputs and their grades, matched by case id, or by position without ids.

        Args:
            x: An array, tensor, DataFrame or torch Dataset; the path of a table, an NPZ, a zip or
                a folder of images; or the result of `read_features` or `read_images`. A Dataset's
                items may be dicts, with the input as `image` or `x` and its id as `case`.
                A dict of these, such as {"image": scans, "table": clinical}, gives several parts.
            grades: From `read_grades`, or integer votes (case, grade). A `split` is obeyed;
                without validation cases, a tenth of the groups is set aside. A tree gives
                an ensemble for each finding, on one split and one embedding or trunk.
            cases: The ids of inputs that have none.
            folder: Where to checkpoint and save. A second call carries on from there.
            callback: Called after each epoch of each member, with a dict of `method`, `member`,
                `epoch`, `train_loss` and `validation_loss`. For members in other processes, the
                calls come when they finish.
        """
        settings, base = self._settings, self._fitted_base()
        findings = (
            checked_findings(grades) if isinstance(grades, xr.DataTree) and grades.children else {}
        )
        grades = all_findings(findings) if findings else as_grades(grades)
        inputs = with_cases(as_inputs(x, base.preprocessing.words if base else ()), cases)
        if base:
            inputs = base.preprocessing.accept(inputs)
        elif self._factory is None:
            inputs = for_built_in_networks(inputs)
        settings.warn_of_ignored(inputs.from_images, settings.reads_base)
        form = label_form(inputs, grades)
        for each in findings.values() or [grades]:
            inputs = match_to_grades(inputs, each)
        data = replace(TrainingData.of(inputs, grades, settings.seed), label_form=form)
        place = None if folder is None else Path(folder).expanduser()
        if place:
            require_same_kind(place, bool(findings))
        fitter = Fitter(self._workers, callback=callback)
        foundation = Foundation(self._factory, base=base, augment=self._augment)
        with closing(self._workers):
            if findings:
                self._fit_findings(fitter, place, data, findings, foundation)
            else:
                self._fit_one(fitter, place, data, foundation)
        return self

    def _fit_findings(
        self,
        fitter: Fitter,
        place: Path | None,
        data: TrainingData,
        findings: dict[str, xr.Dataset],
        foundation: Foundation,
    ) -> None:
        settings = self._settings
        first = first_stage(settings, images_in(data.inputs) is not None) or settings
        with readied(first, data, foundation, place, self._workers) as (data, foundation):
            predictors = fit_findings(fitter, settings, place, data, findings, foundation)
        self._findings, self._graded = predictors, list(findings)
        self._predictor = next(iter(predictors.values()))
        if place:
            self.save(place)

    def _fit_one(
        self, fitter: Fitter, place: Path | None, data: TrainingData, foundation: Foundation
    ) -> None:
        settings, base = self._settings, foundation.base
        stages = [(settings, place)]
        if settings.reads_base and base is None:
            shared = {name: getattr(settings, name) for name in _OF_THE_BASE}
            classifier = replace(Settings.of("Histogram-E2E", shared), diversity=settings.diversity)
            stages.insert(0, (classifier, place and place / BASE))
        with readied(stages[0][0], data, foundation, place, self._workers) as (data, foundation):
            fitted = fitter.fit_stages(stages, data, foundation)
            *first, predictor = (stage.predictor for stage in fitted)
        self._predictor, self._findings = predictor, {}
        if place:
            if settings.reads_base:
                save_predictor(base or first[0], place / BASE)
            if backbone := backbone_of(predictor):
                backbone.save(MemberStore(place, predictor.fingerprint).path("backbone"))
            write_manifest(predictor, place)

    def _fitted_base(self) -> Predictor | None:
        if self._base is None:
            return None
        base = self._base._trained()
        if len(base.members) < self._settings.members:
            raise InputError(
                f"Each head reads its own base member, and the base has {len(base.members)}. "
                "Lower members."
            )
        return base

    def predict(self, x: InputsLike, *, cases: ArrayLike | None = None) -> xr.Dataset:
        """Every member's probabilities for these inputs; a tree if there are several findings.

        Cases that the ensemble or its base was fitted on are marked in `split` and `seen_case`,
        so `compare` and `refer` leave them out. A case is the same if its content is and, where
        both sides have ids, its id.

        Args:
            x: As in `fit`. Images get the crop of training.
            cases: The ids of inputs that have none.
        """
        predictors, workers = self._findings or {"": self._trained()}, self._workers
        predictor = next(iter(predictors.values()))
        inputs = with_cases(as_inputs(x, predictor.preprocessing.words), cases)
        inputs = predictor.accept(inputs, workers.progress)
        device, each = workers.local_device(), {}
        for name, its in predictors.items():
            each[name] = without_empty_marks(
                its.predict(inputs, device, workers.progress, its is predictor)
            )
        return cast(xr.Dataset, as_result(each))

    def save(self, folder: PathLike) -> None:
        """Write settings as JSON and weights as safetensors, the backbone's included.

        Args:
            folder: Where to write. An ensemble that is there is replaced once this one is whole.
        """
        require_same_kind(place := Path(folder).expanduser(), bool(self._findings))
        if self._findings:
            save_findings(self._findings, self._graded, place)
        else:
            save_predictor(self._trained(), place)

    @classmethod
    def load(
        cls, folder: PathLike, *, network: Factory | None = None, device: Device | None = None
    ) -> "Ensemble":
        """Read a saved ensemble.

        Args:
            folder: From `save`, or from `fit`.
            network: No code is loaded, so a network of your own is passed again.
            device: Where to predict. By default CUDA, MPS or the CPU, if there.
        """
        ensemble = cls(network=network, device=device)
        if holds_findings(existing(folder)):
            ensemble._findings, ensemble._graded = load_findings(existing(folder), network)
            ensemble._predictor = next(iter(ensemble._findings.values()))
        else:
            ensemble._predictor = load_predictor(existing(folder), network)
        ensemble._settings = ensemble._predictor.settings
        if ensemble._predictor.seen is None:
            warn(
                f"{folder} was saved without a record of its training cases, so its predictions "
                "will not mark them. Predict only held-out cases, or fit it again with folder= "
                "and the same data, which adds the record and trains nothing."
            )
        return ensemble
