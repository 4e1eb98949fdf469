"""`Settings`: the options of one ensemble, checked and in a form that can be stored."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import PurePath
from typing import Any, Literal

from ensunc.config.code import CUSTOM, STEP_FUNCTIONS, names_code
from ensunc.config.options import declarations
from ensunc.config.training import TrainingOptions
from ensunc.config.variants import VARIANTS
from ensunc.data.labels import cell_text
from ensunc.errors import (
    InputError,
    checked_tolerance,
    format_list,
    require_at_least,
    require_one_of,
    warn,
)
from ensunc.grades.scale import CONTINUOUS_ADVICE
from ensunc.hints import AnswerKind, Augment, ClassWeights, Grade, Optimizer, Schedule
from ensunc.measures.spread import threshold_for

TRAINING_OPTIONS = declarations(TrainingOptions)
# A head on this many features or more gets the defaults that suit a backbone's embedding.
WIDE = 128
_ONLY_FOR_GRADES = (
    *("measure", "threshold", "raters", "class_weights", "target", "regression", "second_head"),
)
# Each kind of answer takes no other value of these settings than the default.
_NOT_FOR = {
    "grades": ("patch_size", "tolerance"),
    "measurements": (*_ONLY_FOR_GRADES, "patch_size", "components"),
    "masks": (
        *_ONLY_FOR_GRADES,
        *("tolerance", "weights", "finetune", "shortcut", "scaling", "mixture_gain", "reads"),
    ),
}
# Format 2 did not have these, so they are stored only if they are changed.
_SINCE_FORMAT_3 = ("answers", "patch_size", "tolerance")


@dataclass(frozen=True, kw_only=True)
class Settings(TrainingOptions):
    """A method and its training options, which `TrainingOptions` declares and describes."""

    method: str = "uvc"
    variant: str | None = None
    answers: AnswerKind = "grades"
    # These options can be given in several forms, and are narrowed here to one.
    network: str | None = None
    weights: str | None = None
    hidden: tuple[int, ...] | None = None
    patch_size: tuple[int, ...] | None = None
    augment: Augment | Literal["custom"] | None = None  # type: ignore[assignment]
    optimizer: Optimizer | Literal["custom"] = "adam"  # type: ignore[assignment]
    schedule: Schedule | Literal["custom"] = "constant"  # type: ignore[assignment]

    @classmethod
    def from_options(cls, method: str, options: Mapping[str, Any]) -> "Settings":
        """Start from the defaults of a method or a variant, and apply any training options."""
        given = {name: options[name] for name in TRAINING_OPTIONS if options.get(name) is not None}
        if "network" in given:
            given["network"] = _network_name(given["network"])
        for name in STEP_FUNCTIONS:
            if callable(given.get(name)):
                given[name] = CUSTOM
            elif hasattr(given.get(name), "state_dict"):
                raise InputError(
                    f"`{name}` is an object, but each member needs its own. Pass a function that "
                    "builds one, such as lambda parameters: torch.optim.Adam(parameters) or "
                    "lambda optimizer, steps: CosineAnnealingLR(optimizer, steps)."
                )
        if "weights" in given:
            given["weights"] = os.fspath(given["weights"])
        preset: dict[str, Any] = {"method": method}
        if method in VARIANTS:
            preset = VARIANTS[method] | {"variant": method}
        return cls(**preset | given)

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", threshold_for(self.measure, self.threshold))
        if self.tolerance is not None:
            object.__setattr__(self, "tolerance", checked_tolerance(self.tolerance))
        if self.hidden is not None:
            widths = (self.hidden,) if isinstance(self.hidden, int) else tuple(self.hidden)
            object.__setattr__(self, "hidden", widths)
            for width in widths:
                require_at_least("A hidden width", width, 1)
        if self.patch_size is not None:
            object.__setattr__(self, "patch_size", _as_patch(self.patch_size))
        object.__setattr__(self, "class_weights", _as_json_weights(self.class_weights))
        for name, declaration in TRAINING_OPTIONS.items():
            if name not in STEP_FUNCTIONS or getattr(self, name) != CUSTOM:
                declaration.check(getattr(self, name))

    @property
    def name(self) -> str:
        return self.variant or self.method

    @property
    def high_threshold(self) -> float:
        """The threshold, which is never None once the settings are built."""
        assert self.threshold is not None
        return self.threshold

    @property
    def reads_base(self) -> bool:
        """Whether the members read the outputs of a first stage, and not the input itself."""
        return self.reads != "input"

    @property
    def is_custom(self) -> bool:
        """Whether the network is one that the user wrote."""
        return self.network == CUSTOM

    @property
    def on_masks(self) -> bool:
        return self.answers == "masks"

    def for_answers(self, kind: AnswerKind) -> "Settings":
        """Say what kind of answer is to be learnt, and refuse the settings of the other kinds."""
        if kind == self.answers != "grades":  # They are those of a trained ensemble.
            return self
        unusable = [f"`{name}`" for name in _NOT_FOR[kind] if name in self.changed()]
        if self.variant and kind != "grades":
            unusable = [self.variant]
        if unusable:
            advice = f" {CONTINUOUS_ADVICE}" if kind == "grades" and self.tolerance else ""
            raise InputError(
                f"These are {kind}, which cannot be trained with {format_list(unusable)}. Leave "
                f"that out.{advice}"
            )
        if kind == "masks":
            self._check_network_for_masks()
        return replace(self, answers=kind)

    def _check_network_for_masks(self) -> None:
        if self.network is not None and not self.is_custom:
            raise InputError(
                f"{self.network} gives one result for a whole image, and masks need one for each "
                "pixel. Leave `network` out for a U-Net, or give a segmentation module of your own."
            )
        if self.hidden == ():
            raise InputError("`hidden` has no widths. Give one for each level of the U-Net.")

    @property
    def is_head(self) -> bool:
        """Whether the members are small networks on features, which are trained side by side."""
        return self.reads_base or not (self.is_custom or self.finetune or self.on_masks)

    def with_network_defaults(self, input_width: int) -> "Settings":
        """Fill in the settings whose defaults depend on the kind of network."""
        if self.is_head:
            kind = "wide_head" if input_width >= WIDE else "head"
        else:
            kind = "custom" if self.is_custom or self.on_masks else "finetuned"
        defaults = {
            name: getattr(declaration.option.defaults, kind)
            for name, declaration in TRAINING_OPTIONS.items()
            if declaration.option.defaults and getattr(self, name) is None
        }
        if self.reads_base and self.diversity is None:
            defaults["diversity"] = "bootstrap"
        return replace(self, **defaults)

    def reset(self, *names: str) -> "Settings":
        """Return the settings with these ones back at their defaults."""
        return replace(self, **{name: getattr(_DEFAULTS, name) for name in names})

    def changed(self) -> dict[str, object]:
        """Return the settings that are not at their defaults, in the order of their names."""
        settings = sorted(vars(self).items())
        return {name: value for name, value in settings if value != getattr(_DEFAULTS, name)}

    def to_json(self) -> dict[str, object]:
        unchanged = set(_SINCE_FORMAT_3) - set(self.changed())
        return {name: value for name, value in asdict(self).items() if name not in unchanged}

    def without_paths(self) -> "Settings":
        """Cut local paths to their last part, since a path can name a person."""
        return replace(self, network=_last_part(self.network), weights=_last_part(self.weights))

    def check_suits(self, images: bool) -> None:
        """Refuse settings for images if the inputs are features, and the other way round."""
        if self.on_masks and not images:
            raise InputError("Masks are predicted from their images. Give those as `images`.")
        if self.is_custom:
            return
        if images and self.network == "mlp":
            raise InputError(
                "`network='mlp'` is for features, and these are images. Leave `network` out."
            )
        finetuned = self.finetune and not self.variant
        if not images and (self.network not in (None, "mlp") or self.weights or finetuned):
            raise InputError(
                "`network`, `weights` and `finetune` are for images, and these are features. "
                "Leave them out, or name a network of your own as package.module:function."
            )

    def check_diversity(self, two_stage: bool) -> None:
        if self.diversity == "laplace" and (two_stage or self.reads_base or not self.is_head):
            raise InputError(
                "`diversity='laplace'` is for heads on features or on a frozen backbone, and not "
                "for fine-tuning, masks, two stages or your own network. Leave `diversity` out."
            )

    def warn_of_ignored(self, images: bool, has_heads: bool) -> None:
        """Warn of each setting that was given and has nothing to act on."""
        reasons = {}
        if not images:
            reasons["image_size"] = "the inputs are not images"
        if self.optimizer == "sgd":
            reasons["weight_decay"] = "sgd has no decay"
        if self.optimizer == CUSTOM:
            reasons |= dict.fromkeys(("learning_rate", "weight_decay"), "the optimiser is your own")
        if self.is_custom:
            reasons["weights"] = "the network is your own"
        if self.is_custom and not has_heads and not self.variant:
            reasons |= dict.fromkeys(("hidden", "shortcut", "mixture_gain"), reasons["weights"])
        for name in reasons.keys() & self.changed().keys():
            warn(f"{name} has no effect, since {reasons[name]}. Leave it out.")


def _as_patch(given: int | Sequence[int]) -> tuple[int, ...]:
    sides = tuple(given) if isinstance(given, Sequence) else (given,)
    if not 1 <= len(sides) <= 3:
        raise InputError(f"`patch_size` is {given!r}. Give one, two or three sides.")
    for side in sides:
        require_at_least("patch_size", side, 1)
    return sides * 2 if len(sides) == 1 else sides


def _network_name(network: Any) -> str:
    if hasattr(network, "state_dict") and not isinstance(network, type):
        raise InputError(
            "network is a module, but each member needs its own. Pass its class, or a function "
            "that builds one, such as lambda outputs: MyNet(outputs)."
        )
    return CUSTOM if callable(network) or names_code(network) else os.fspath(network)


def _last_part(name: str | None) -> str | None:
    is_local_path = name and (PurePath(name).is_absolute() or name[0] in ".~")
    return PurePath(name).name if name and is_local_path else name


def _as_json_weights(weights: ClassWeights | None) -> ClassWeights | None:
    """Put class weights in the form that they have after being stored as JSON and read again."""
    if weights is None or isinstance(weights, str):
        require_one_of("class_weights", weights, (None, "balanced"))
        return weights
    plain: dict[Grade, float] | list[float]
    if isinstance(weights, Mapping):
        plain = {cell_text(name): float(weight) for name, weight in weights.items()}
    else:
        plain = [float(weight) for weight in weights]
    values = plain.values() if isinstance(plain, dict) else plain
    if not all(0 < weight < float("inf") for weight in values):
        raise InputError(f"class_weights is {plain}; give every class a weight above 0.")
    return plain


_DEFAULTS = Settings()
