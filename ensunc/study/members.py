"""A study's second stage: the ensembles of each method and fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ensunc.errors import InputError
from ensunc.inputs.features import Features, read_features
from ensunc.inputs.images import Images, read_images
from ensunc.study.folder import RunFolder
from ensunc.train.backbone import Backbone
from ensunc.train.fit import Fitting
from ensunc.train.model import Model
from ensunc.train.networks import Factory
from ensunc.train.settings import CUSTOM, Settings
from ensunc.train.workers import Workers

BASE = "base"
_OF_HEADS = ("members", "seed", "measure", "threshold", "raters", "components", "hidden")


@dataclass
class Ensembles:
    """`given` stands in for images that are not in files."""

    folder: RunFolder
    factory: Factory | None = None
    given: Images | None = None

    @cached_property
    def backbone(self) -> Backbone | None:
        return (
            Backbone.load(self.folder.backbone_file)
            if self.folder.settings["data"]["backbone"]
            else None
        )

    @cached_property
    def inputs(self) -> Features | Images:
        settings, cases = self.folder.settings, self.folder.grades.case.values
        if self.folder.features_file.exists():
            inputs: Features | Images = replace(
                read_features(self.folder.features_file), files=None
            )
            if settings["data"]["backbone"]:
                return inputs
        elif self.given is not None:
            inputs = self.given
        elif settings["images"]:
            inputs = read_images(settings["images"], crop=settings["crop"]).select(cases)
        else:
            raise InputError(
                f"{self.folder.path} holds neither features nor the place of its images. Run the "
                "study again."
            )
        if inputs.digest() != settings["data"]["inputs"]:
            raise InputError(
                f"The inputs have changed since {self.folder.path} was prepared. Restore them, or "
                "start a new study."
            )
        return inputs

    def settings(self, method: str) -> Settings:
        study = self.folder.settings
        options: dict[str, Any] = study["options"] | {"members": study["members"]}
        if options["network"] == CUSTOM and self.factory is None:
            raise InputError(
                "This study has your own network, and code is never saved. Pass its function as "
                "network=."
            )
        if method == BASE:
            return replace(
                Settings(**options), finetune=isinstance(self.inputs, Images), hidden=None
            )
        if study["two_stage"]:
            return Settings(
                method, reads="prelogits", **{name: options[name] for name in _OF_HEADS}
            )
        if isinstance(self.inputs, Features) and options["network"] != CUSTOM:
            options |= {"network": None, "weights": None}
        return Settings(method, **options)

    def fit(
        self,
        workers: Workers,
        progress: bool,
        only: Sequence[int] | None = None,
        resume_only: bool = False,
    ) -> Iterator[tuple[str, int, Fitting]]:
        study = self.folder.settings
        backbone = self.backbone if isinstance(self.inputs, Images) else None
        for fold, grades in self.folder.splits():
            base = None
            for method in [BASE] * study["two_stage"] + study["methods"]:
                fitting = Fitting.of(
                    self.settings(method),
                    self.inputs,
                    grades,
                    workers,
                    progress,
                    self.factory,
                    base,
                    backbone,
                )
                model = fitting.train(self.folder.model(method, fold), only, resume_only)
                if method == BASE:
                    base = model
                else:
                    yield method, fold, fitting

    def load(self, methods: Sequence[str]) -> dict[str, Model]:
        """The ensembles that predict new cases: with folds, those of the first."""
        self.folder.choice()

        def load(method: str, base: Model | None) -> Model:
            model = Model.load(self.folder.model(method, 0), self.factory, base, self.backbone)
            return replace(model, backbone=self.backbone) if model.embedding else model

        base = load(BASE, None) if self.folder.settings["two_stage"] else None
        return {method: load(method, base) for method in methods}
