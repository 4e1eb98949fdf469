"""`StudyPlan`: what a study has settled on, as its folder stores it in `settings.json`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NotRequired, TypedDict, cast

from ensunc.compat import RUN_FORMAT
from ensunc.config.settings import Settings
from ensunc.errors import require_at_least, require_one_of
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.objectives import method_names
from ensunc.storage.files import to_json


class Digests(TypedDict):
    """Hashes of the data that a study was prepared with, and a description of its backbone."""

    grades: str
    inputs: str
    backbone: dict[str, object] | None
    # Of the digits of the features that do not fit in float32.
    residuals: NotRequired[str]


@dataclass(frozen=True)
class StudyPlan:
    """A `StudyConfig` with every default decided, and with what was learnt from the data."""

    settings: Settings
    # The methods that were asked for, and those of them that have something to learn.
    asked: list[str]
    methods: list[str]
    # The number of cross-validation folds, or 0 for a single split.
    folds: int
    two_stage: bool
    # A description of the inputs, such as "120 images".
    inputs: str
    decode_options: DecodeOptions
    # Why any method or finding is left out.
    notes: list[str] = field(default_factory=list)
    # These two are filled in by `prepare`. `images` says where the image files are.
    data: Digests | None = None
    images: list[str] | None = None
    # Whether the user gave the cases their ids, and their split or folds.
    has_ids: bool = True
    split_given: bool = False
    # Hashes of the tables that the study was made from, so that no output replaces them.
    sources: list[str] = field(default_factory=list)
    # These three decide the extra ensembles. Changing them leaves the main ones as they are.
    evidence: bool = False
    withhold: str | None = None
    repeats: int = 1
    # The format that the study was begun in. It goes on with the behaviour of that release.
    first_format: int = RUN_FORMAT
    # With several findings, the run's plan lists them, and the plan in each one's folder names it.
    findings: list[str] = field(default_factory=list)
    finding: str | None = None

    def __post_init__(self) -> None:
        # Some of these become parts of paths, and the file may have come from someone else.
        require_at_least("folds", self.folds, 0)
        require_at_least("repeats", self.repeats, 1)
        for method in (*self.asked, *self.methods):
            require_one_of("A method", method, method_names())

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "StudyPlan":
        values = {name: stored[name] for name in cls.__dataclass_fields__ if name in stored}
        values["settings"] = Settings(**stored["settings"])
        values["decode_options"] = DecodeOptions(**stored["decode_options"])
        return cls(**values)

    @property
    def backbone(self) -> dict[str, object] | None:
        return self.data["backbone"] if self.data else None

    @property
    def image_size(self) -> int | None:
        return cast(int, self.backbone["size"]) if self.backbone else self.settings.image_size

    @property
    def trains_backbone(self) -> bool:
        return self.settings.finetune or self.two_stage

    @property
    def trains_only_heads(self) -> bool:
        """Whether every member is a small network on features, which is cheap to train."""
        return not (self.trains_backbone or self.settings.is_custom or self.settings.on_masks)

    def differences(self, earlier: "StudyPlan") -> list[str]:
        """Name everything that would make this plan's members unlike those of an earlier plan."""
        before, now = earlier._deciding_members(), self._deciding_members()
        return [key for key in now if key in before and to_json(now[key]) != to_json(before[key])]

    def _deciding_members(self) -> dict[str, object]:
        values = asdict(self.settings)
        del values["members"]  # A study can gain or lose members.
        values |= {
            "folds": self.folds,
            "two_stage": self.two_stage,
            "crop": self.decode_options.crop,
            "methods": self.asked,
            "findings": self.findings,
        }
        names = {"grades": self.settings.answers}
        data: Mapping[str, object] = self.data or {}
        return values | {f"the {names.get(name, name)}": value for name, value in data.items()}
