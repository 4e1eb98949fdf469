"""`StudyPlan`: what a study trains and how, as its folder stores it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NotRequired, TypedDict, cast, get_args

import xarray as xr

from ensunc.config.settings import CUSTOM, FIRST_RELEASE, OF_FIRST_HEADS, OF_HEADS, Settings
from ensunc.errors import require_at_least, require_one_of
from ensunc.grades.splits import fold_split, split_cases
from ensunc.hints import Crop, Decoding, Measure
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.images.windows import FULL
from ensunc.measures.spread import MEASURES
from ensunc.objectives import method_names, objective_class, without_foreign_options
from ensunc.storage.files import to_json

FORMAT = 2
STORED_TYPES = {
    **dict.fromkeys(("members", "folds", "seed"), int),
    **dict.fromkeys(("asked", "methods", "summary", "notes"), list),
    **dict.fromkeys(("options", "data"), dict),
    "two_stage": int,
    "measure": str,
    "threshold": int | float,
    "crop": str | None,
    "images": list | None,
}


class Digests(TypedDict):
    grades: str
    inputs: str
    backbone: dict[str, object] | None
    residuals: NotRequired[str]


@dataclass(frozen=True)
class StudyPlan:
    """`methods` are those of `asked` that have something to learn, and `notes` say why not all.

    `data` and `images`, the place of the image files, are known once the study is prepared.
    A study keeps the `format` that it was begun in, and with it that release's defaults.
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
    has_ids: bool = True
    # Fingerprints of the tables that it was made from, so that no output replaces them.
    sources: list[str] = field(default_factory=list)
    split_given: bool = False
    # The extra ensembles. A change here leaves the study's own as they are.
    evidence: bool = False
    withhold: str | None = None
    repeats: int = 1
    format: int = FORMAT
    # With the crop, how its images are read. A plan that does not say is the first release's.
    decoding: Decoding | None = "full"
    window: str | None = FULL
    level: int | None = 0
    # A study of several findings names them all, and is a study of one `finding` for each.
    findings: list[str] = field(default_factory=list)
    finding: str | None = None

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
            decoding=None,
            window=None,
        )

    def __post_init__(self) -> None:
        # Some of these become paths, and the folder may be someone else's.
        self._settings()
        require_at_least("folds", self.folds, 0)
        require_at_least("repeats", self.repeats, 1)
        require_one_of("measure", self.measure, MEASURES)
        require_one_of("crop", self.crop, (None, *get_args(Crop)))
        DecodeOptions(self.crop, self.decoding, self.window)
        for method in (*self.asked, *self.methods):
            require_one_of("method", method, method_names())

    @property
    def reading(self) -> DecodeOptions:
        return DecodeOptions(self.crop, self.decoding, self.window, self.level)

    @property
    def image_size(self) -> int | None:
        backbone = self.data and self.data["backbone"]
        return cast(int, backbone["size"]) if backbone else self.options["image_size"]

    @property
    def trains_on_images(self) -> bool:
        return self.trains_backbone or self.has_users_network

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
        settings = Settings(members=self.members, **self.options)
        return settings.as_first_release() if self.format == 1 else settings

    def base_settings(self, on_images: bool) -> Settings:
        """Those of a two-stage study's classifier."""
        settings = replace(self._settings(), finetune=on_images, hidden=None, reads="input")
        return without_foreign_options(settings)

    def settings_of(self, method: str, on_images: bool) -> Settings:
        settings = self._settings()
        if self.two_stage:
            names = OF_FIRST_HEADS if self.format == 1 else OF_HEADS
            heads = settings.for_heads(method, (*names, *objective_class(method).options))
            return heads.as_first_release() if self.format == 1 else heads
        if not on_images and not self.has_users_network:  # Any backbone has done its work.
            settings = replace(settings, network=None, weights=None)
        return without_foreign_options(replace(settings, method=method))

    def splits(self, grades: xr.Dataset) -> Iterator[xr.Dataset]:
        """The grades with their `split`, once for each fold."""
        if not self.folds:
            yield grades
        for fold in range(self.folds):
            yield fold_split(grades, fold, self.measure, self.threshold, self.seed)

    def repeat(self, number: int, grades: xr.Dataset) -> tuple["StudyPlan", xr.Dataset]:
        """The plan and the grades with a later seed, and another split unless it was given."""
        seed = self.seed + number
        plan = replace(self, seed=seed, options=self.options | {"seed": seed})
        if self.split_given or not number:
            return plan, grades
        return plan, plan.split(grades.drop_vars(["split", "fold"], errors="ignore"))

    def split(self, grades: xr.Dataset) -> xr.Dataset:
        return split_cases(
            grades,
            folds=self.folds or None,
            measure=self.measure,
            threshold=self.threshold,
            seed=self.seed,
        )

    def differences(self, earlier: "StudyPlan") -> list[str]:
        """What would make this plan's members unlike those of an earlier one."""
        before, now = earlier._decisive(), self._decisive()
        return [key for key in now if key in before and to_json(now[key]) != to_json(before[key])]

    def _decisive(self) -> dict[str, object]:
        chosen = {
            key: getattr(self, key) for key in ("folds", "two_stage", "crop", "asked", "findings")
        }
        data = {f"the {key}": value for key, value in (self.data or {}).items()}
        options = asdict(self._settings())
        del options["members"]
        return options | chosen | data

    def as_json(self) -> dict[str, object]:
        stored = asdict(self)
        if self.format == 1:  # So that the release which began it can still read it.
            later = {*FIRST_RELEASE, "schedule", "class_weights"}
            stored["options"] = {k: v for k, v in self.options.items() if k not in later}
        return stored
