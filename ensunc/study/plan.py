"""`StudyPlan`: what a study trains and how, as its folder stores it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypedDict

import xarray as xr

from ensunc.errors import at_least, one_of
from ensunc.files import to_json
from ensunc.grades.splits import fold_split
from ensunc.hints import Crop, Measure
from ensunc.objectives import method_names
from ensunc.settings import CUSTOM, Settings

FORMAT = 1
_OF_HEADS = ("members", "seed", "measure", "threshold", "raters", "components", "hidden")


class Digests(TypedDict):
    grades: str
    inputs: str
    backbone: dict[str, object] | None


@dataclass(frozen=True)
class StudyPlan:
    """`methods` are those of `asked` that have something to learn, and `notes` say why not all.

    `data` and `images`, the place of the image files, are known once the study is prepared.
    """

    options: dict[str, Any]
    members: int
    folds: int
    two_stage: bool
    asked: list[str]
    measure: Measure
    threshold: float
    seed: int
    crop: Crop | None
    methods: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    data: Digests | None = None
    images: list[str] | None = None

    @classmethod
    def of(
        cls, settings: Settings, asked: list[str], folds: int, two_stage: bool, crop: Crop | None
    ) -> "StudyPlan":
        options = settings.shareable()
        for name in ("method", "variant", "members"):
            del options[name]
        assert settings.threshold is not None
        return cls(
            options=options,
            members=settings.members,
            folds=folds,
            two_stage=two_stage,
            asked=asked,
            measure=settings.measure,
            threshold=settings.threshold,
            seed=settings.seed,
            crop=crop,
        )

    def __post_init__(self) -> None:
        # Some of these become paths, and the folder may be someone else's.
        self._settings()
        at_least("folds", self.folds, 0)
        for method in (*self.asked, *self.methods):
            one_of("method", method, method_names())

    @property
    def has_backbone(self) -> bool:
        return bool(self.data and self.data["backbone"])

    @property
    def has_users_network(self) -> bool:
        return self.options["network"] == CUSTOM

    @property
    def trains_backbone(self) -> bool:
        return self.options["finetune"] or self.two_stage

    def _settings(self) -> Settings:
        return Settings(members=self.members, **self.options)

    def base_settings(self, on_images: bool) -> Settings:
        """Those of a two-stage study's classifier."""
        return replace(self._settings(), finetune=on_images, hidden=None)

    def settings_of(self, method: str, on_images: bool) -> Settings:
        settings = self._settings()
        if self.two_stage:
            shared = {name: getattr(settings, name) for name in _OF_HEADS}
            return Settings(method, reads="prelogits", **shared)
        if not on_images and not self.has_users_network:  # Any backbone has done its work.
            settings = replace(settings, network=None, weights=None)
        return replace(settings, method=method)

    def splits(self, grades: xr.Dataset) -> Iterator[xr.Dataset]:
        """The grades with their `split`, once for each fold."""
        if not self.folds:
            yield grades
        for fold in range(self.folds):
            yield fold_split(grades, fold, self.measure, self.threshold, self.seed)

    def differences(self, earlier: "StudyPlan") -> list[str]:
        """What would make this plan's members unlike those of an earlier one."""
        before, now = earlier._decisive(), self._decisive()
        return [key for key in now if key in before and to_json(now[key]) != to_json(before[key])]

    def _decisive(self) -> dict[str, object]:
        chosen = {key: getattr(self, key) for key in ("folds", "two_stage", "crop", "asked")}
        data = {f"the {key}": value for key, value in (self.data or {}).items()}
        return self.options | chosen | data

    def as_json(self) -> dict[str, object]:
        return asdict(self)
