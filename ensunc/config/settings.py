"""Everything that decides what an ensemble learns."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import PurePath
from typing import Any, Literal, get_args

from ensunc.config.variants import VARIANTS
from ensunc.data.labels import cell_text
from ensunc.errors import InputError, require_at_least, require_one_of, warn
from ensunc.hints import (
    Augment,
    ClassWeights,
    Diversity,
    DupTarget,
    Grade,
    Measure,
    Optimizer,
    Precision,
    Reads,
    Scaling,
    Schedule,
)
from ensunc.measures.spread import threshold_for

CUSTOM = "custom"

# What the settings left at None become, by kind of network.
_KINDS = ("features", "embeddings", "finetune", CUSTOM)
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "hidden": ((64, 64), (64,), (), ()),
    "shortcut": (True, False, False, False),
    "mixture_gain": (1.0, 0.1, 1.0, 1.0),
    "epochs": (200, 100, 30, 100),
    "patience": (10, 5, 3, 5),
    "batch_size": (64, 128, 32, 64),
    "learning_rate": (3e-3, 5e-4, 5e-4, 1e-3),
    "weight_decay": (0.7, 2.0, 0.01, 0.01),
    "augment": ("none", "none", "shift", "none"),
    "scaling": ("robust",) * 4,
    "diversity": ("bootstrap",) * 4,
}
# Settings that came after the first release, with the values that do what it did.
FIRST_RELEASE: dict[str, Any] = {"scaling": "plain", "diversity": "seeds"}
# The settings that a study in two stages gives to its heads, in the first release and now. The
# others are about the first stage's network and its optimiser.
OF_FIRST_HEADS = ("members", "seed", "measure", "threshold", "raters", "components", "hidden")
OF_HEADS = (
    *OF_FIRST_HEADS,
    *("shortcut", "mixture_gain", "calibrate", "min_raters", "diversity", "class_weights"),
)
# From this many inputs on, features are treated as a backbone's embedding.
WIDE = 128
_LOWEST = {
    "members": 1,
    "seed": 0,
    "raters": 2,
    "components": 1,
    "image_size": 8,
    "epochs": 1,
    "patience": 1,
    "batch_size": 1,
    "min_raters": 1,
}
_CHOICES = {
    "optimizer": get_args(Optimizer),
    "augment": (None, *get_args(Augment), CUSTOM),
    "precision": get_args(Precision),
    "reads": get_args(Reads),
    "target": get_args(DupTarget),
    "scaling": (None, *get_args(Scaling)),
    "diversity": (None, *get_args(Diversity)),
    "schedule": get_args(Schedule),
}


@dataclass(frozen=True)
class Settings:
    """The docstring of `Ensemble` describes each one.

    Stored fingerprints depend on these names and defaults, so neither may change.
    """

    method: str = "uvc"
    variant: str | None = None
    members: int = 5
    seed: int = 0
    measure: Measure = "disagree"
    threshold: float | None = None
    raters: int | None = None
    components: int = 8
    network: str | None = None
    weights: str | None = None
    finetune: bool = False
    image_size: int | None = None
    hidden: tuple[int, ...] | None = None
    shortcut: bool | None = None
    mixture_gain: float | None = None
    epochs: int | None = None
    patience: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    optimizer: Optimizer = "adam"
    augment: Augment | Literal["custom"] | None = None
    precision: Precision = "auto"
    reads: Reads = "input"
    min_raters: int = 1
    calibrate: bool = True
    target: DupTarget = "binary"
    regression: float = 0.0
    second_head: bool = False
    scaling: Scaling | None = None
    diversity: Diversity | None = None
    schedule: Schedule = "constant"
    class_weights: ClassWeights | None = None

    @classmethod
    def of(cls, method: str, arguments: Mapping[str, Any]) -> "Settings":
        """A method's or variant's settings, changed by the arguments that name one."""
        given = {name: arguments[name] for name in OPTIONS if arguments.get(name) is not None}
        if "network" in given:
            given["network"] = _network_name(given["network"])
        if callable(given.get("augment")):
            given["augment"] = CUSTOM
        if "weights" in given:
            given["weights"] = os.fspath(given["weights"])
        preset: dict[str, Any] = {"method": method}
        if method in VARIANTS:
            preset = VARIANTS[method] | {"variant": method}
        return cls(**preset | given)

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", threshold_for(self.measure, self.threshold))
        if self.hidden is not None:
            widths = (self.hidden,) if isinstance(self.hidden, int) else tuple(self.hidden)
            object.__setattr__(self, "hidden", widths)
        object.__setattr__(self, "class_weights", _plain_weights(self.class_weights))
        for name, lowest in _LOWEST.items():
            if getattr(self, name) is not None:
                require_at_least(name, getattr(self, name), lowest)
        for width in self.hidden or ():
            require_at_least("A hidden width", width, 1)
        for name in ("learning_rate", "weight_decay", "regression", "mixture_gain"):
            if not 0 <= (getattr(self, name) or 0) < float("inf"):
                raise InputError(f"{name} is {getattr(self, name)}; use a number of at least 0.")
        for name, choices in _CHOICES.items():
            require_one_of(name, getattr(self, name), choices)

    @property
    def name(self) -> str:
        return self.variant or self.method

    @property
    def reads_base(self) -> bool:
        return self.reads != "input"

    @property
    def is_head(self) -> bool:
        """Whether members are small networks on features, which train side by side."""
        return self.reads_base or (self.network != CUSTOM and not self.finetune)

    @property
    def is_first_release(self) -> bool:
        return all(getattr(self, name) == then for name, then in FIRST_RELEASE.items())

    def resolved(self, width: int) -> "Settings":
        """With the defaults filled in. Those of heads depend on the `width` of their input."""
        if self.is_head:
            kind = "embeddings" if width >= WIDE else "features"
        else:
            kind = CUSTOM if self.network == CUSTOM else "finetune"
        unset = [name for name in _DEFAULTS if getattr(self, name) is None]
        return replace(self, **{name: _DEFAULTS[name][_KINDS.index(kind)] for name in unset})

    def as_first_release(self) -> "Settings":
        """With that release's behaviour wherever a later setting is left to its default."""
        unset = {name: then for name, then in FIRST_RELEASE.items() if getattr(self, name) is None}
        return replace(self, **unset)

    def for_heads(self, method: str, names: Iterable[str]) -> "Settings":
        """With only these settings, for heads on a first stage that gets the others."""
        reads = self.reads if self.reads_base else "prelogits"
        return Settings(method, reads=reads, **{name: getattr(self, name) for name in names})

    def changed(self) -> dict[str, object]:
        """The settings that are not at their defaults."""
        defaults = asdict(Settings())
        return {
            name: value for name, value in sorted(asdict(self).items()) if value != defaults[name]
        }

    def of_a_member(self) -> dict[str, object]:
        """What a member's weights depend on. Without defaults, a new setting changes nothing."""
        apart = ("members", "raters", "network", "weights")
        return {
            name: value
            for name, value in self.changed().items()
            if name not in apart and FIRST_RELEASE.get(name) != value
        }

    def shareable(self) -> dict[str, Any]:
        """As a dict in which local paths are cut to their last part."""
        settings = asdict(self)
        for name in ("network", "weights"):
            path = settings[name]
            if path and (PurePath(path).is_absolute() or path[0] in ".~"):
                settings[name] = PurePath(path).name
        return settings

    def check_suits(self, images: bool) -> None:
        """Refuse settings for images on features, and the other way round."""
        if self.network == CUSTOM:
            return
        if images and self.network == "mlp":
            raise InputError(
                "network='mlp' is for features, and these are images. Leave network out."
            )
        tuned = self.finetune and not self.variant
        if not images and (self.network not in (None, "mlp") or self.weights or tuned):
            raise InputError(
                "--network, --weights and --finetune are for images, and these are features. "
                "Leave them out."
            )

    def warn_of_ignored(self, images: bool, has_heads: bool) -> None:
        """Name the settings that were given and have nothing to act on."""
        idle = {} if images else {"image_size": "the inputs are not images"}
        if self.optimizer == "sgd":
            idle["weight_decay"] = "sgd has no decay"
        if self.network == CUSTOM:
            of_heads = () if has_heads or self.variant else ("hidden", "shortcut", "mixture_gain")
            idle |= dict.fromkeys(("weights", *of_heads), "the network is your own")
        for name in idle.keys() & self.changed().keys():
            warn(f"{name} has no effect, since {idle[name]}. Leave it out.")


OPTIONS = tuple(field.name for field in fields(Settings) if field.name not in ("method", "variant"))


def _network_name(network: Any) -> str:
    if hasattr(network, "state_dict") and not isinstance(network, type):
        raise InputError(
            "network is a module, but each member needs its own. Pass its class, or a function "
            "that builds one, such as lambda outputs: MyNet(outputs)."
        )
    return CUSTOM if callable(network) else os.fspath(network)


def _plain_weights(weights: ClassWeights | None) -> ClassWeights | None:
    """Class weights in the form that JSON gives back."""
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
