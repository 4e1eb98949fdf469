"""A study's second stage: the ensembles of each method and fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ensunc.errors import InputError
from ensunc.inputs.features import Features, read_features
from ensunc.inputs.images import Images, read_images
from ensunc.models.backbone import Backbone
from ensunc.models.predictor import Predictor
from ensunc.models.saved import BASE, load_predictor, write_manifest
from ensunc.models.spec import Factory
from ensunc.study.folder import RunFolder
from ensunc.train.data import TrainingData
from ensunc.train.fit import Fitted, Fitter, Foundation


@dataclass(frozen=True)
class Trained:
    """One method's ensemble in one fold."""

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
            inputs = read_images(plan.images, crop=plan.crop).select(folder.grades.case.values)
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

    def fit(self, fitter: Fitter) -> Iterator[Trained]:
        folder, plan = self.folder, self.folder.plan
        on_images = not folder.features_file.exists()
        settings = {method: plan.settings_of(method, on_images) for method in plan.methods}
        if plan.two_stage:
            settings = {BASE: plan.base_settings(on_images)} | settings
        foundation = Foundation(self.factory, self.backbone if on_images else None)
        for fold, grades in enumerate(plan.splits(folder.grades)):
            data = TrainingData.of(self.inputs, grades, plan.seed)
            stages = [(settings[name], folder.model(name, fold)) for name in settings]
            fitted = fitter.fit_stages(stages, data, foundation)
            for name, stage in zip(settings, fitted, strict=True):
                if fitter.only is None:
                    write_manifest(stage.predictor, folder.model(name, fold))
                if name != BASE:
                    yield Trained(name, fold, data, stage)

    def load(self, methods: Sequence[str]) -> dict[str, Predictor]:
        """The ensembles that predict new cases: with folds, those of the first."""
        self.folder.choice()

        def load(name: str, base: Predictor | None) -> Predictor:
            return load_predictor(self.folder.model(name, 0), self.factory, base, self.backbone)

        base = load(BASE, None) if self.folder.plan.two_stage else None
        return {method: load(method, base) for method in methods}
