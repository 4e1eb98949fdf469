"""Everything that decides what an ensemble learns, and the paper's variants as presets of it."""

import os
from dataclasses import asdict, dataclass, fields, replace
from difflib import get_close_matches
from pathlib import PurePath
from typing import Any

from ensunc.errors import InputError, at_least, listing, one_of
from ensunc.measures.spread import threshold_for
from ensunc.results.dataset import METHODS

CUSTOM = "custom"
FROZEN_BACKBONE = "facebook/dinov2-small"
TUNED_BACKBONE = "resnet18.a1_in1k"
AUGMENTS = ("none", "shift", "flip", "dihedral")
PRECISIONS = ("auto", "float32", "bfloat16")

_E2E = {
    "finetune": True,
    "shortcut": False,
    "calibrate": False,
    "batch_size": 8,
    "learning_rate": 1e-3,
}
_HEAD = {
    "reads": "prelogits",
    "min_raters": 2,
    "calibrate": False,
    "hidden": (300, 300),
    "shortcut": False,
    "optimizer": "sgd",
    "batch_size": 32,
    "learning_rate": 0.01,
}
_VARIANCE, _DISAGREE = ({"method": "dup", "measure": name} for name in ("variance", "disagree"))
VARIANTS: dict[str, dict[str, Any]] = {
    "Histogram-E2E": {"method": "uvc"} | _E2E,
    "Histogram-PC": {"method": "uvc"} | _HEAD | {"calibrate": True},
    "Variance-E2E": _VARIANCE | _E2E,
    "Variance-E2E-2H": _VARIANCE | _E2E | {"second_head": True},
    "Variance-P": _VARIANCE | _HEAD,
    "Variance-PR": _VARIANCE | _HEAD | {"regression": 1.0},
    "Variance-PRC": _VARIANCE | _HEAD | {"regression": 1.0, "calibrate": True},
    "Variance-LR": _VARIANCE | _HEAD | {"reads": "logits"},
    "Variance-Raw": _VARIANCE | _HEAD | {"target": "raw"},
    "Disagree-P": _DISAGREE | _HEAD,
    "Disagree-PC": _DISAGREE | _HEAD | {"calibrate": True},
    "Disagree-LR": _DISAGREE | _HEAD | {"reads": "logits"},
    "Disagree-Soft": _DISAGREE | _HEAD | {"target": "soft"},
    "Disagree-Raw": _DISAGREE | _HEAD | {"target": "raw"},
    "Entropy-P": {"method": "dup", "measure": "entropy"} | _HEAD,
}

# What the settings left at None become, by kind of network.
_BY_KIND = (
    "hidden",
    "shortcut",
    "mixture_gain",
    "epochs",
    "patience",
    "batch_size",
    "learning_rate",
    "weight_decay",
    "augment",
)
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "features": ((64, 64), True, 1.0, 200, 10, 64, 3e-3, 0.7, "none"),
    "embeddings": ((64,), False, 0.1, 100, 5, 128, 5e-4, 2.0, "none"),
    "finetune": ((), False, 1.0, 30, 3, 32, 5e-4, 0.01, "shift"),
    CUSTOM: ((), False, 1.0, 100, 5, 64, 1e-3, 0.01, "none"),
}
# From this many inputs on, features are treated as a backbone's embedding.
_WIDE = 128


@dataclass(frozen=True)
class Settings:
    """docs/api.md describes each one."""

    method: str = "uvc"
    variant: str | None = None
    members: int = 5
    seed: int = 0
    measure: str = "disagree"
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
    optimizer: str = "adam"
    augment: str | None = None
    precision: str = "auto"
    reads: str = "input"
    min_raters: int = 1
    calibrate: bool = True
    target: str = "binary"
    regression: float = 0.0
    second_head: bool = False

    @classmethod
    def of(cls, method: str, **options: Any) -> "Settings":
        one_of("method", method, (*METHODS, *VARIANTS))
        known = [field.name for field in fields(cls)][2:]
        for name in options.keys() - set(known):
            close = get_close_matches(name, known)
            raise InputError(
                f"There is no setting {name!r}. Use one of {listing(close or known, 30)}."
            )
        if options.get("weights"):
            options["weights"] = os.fspath(options["weights"])
        preset: dict[str, Any] = (
            VARIANTS[method] | {"variant": method} if method in VARIANTS else {"method": method}
        )
        return cls(**preset | {name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", threshold_for(self.measure, self.threshold))
        if self.hidden is not None:
            widths = (self.hidden,) if isinstance(self.hidden, int) else tuple(self.hidden)
            object.__setattr__(self, "hidden", widths)
        lowest = {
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
        for name, least in lowest.items():
            if getattr(self, name) is not None:
                at_least(name, getattr(self, name), least)
        for width in self.hidden or ():
            at_least("A hidden width", width, 1)
        for name in ("learning_rate", "weight_decay", "regression", "mixture_gain"):
            if not 0 <= (getattr(self, name) or 0) < float("inf"):
                raise InputError(f"{name} is {getattr(self, name)}; use a number of at least 0.")
        one_of("optimizer", self.optimizer, ("adam", "sgd"))
        one_of("augment", self.augment, (None, *AUGMENTS))
        one_of("precision", self.precision, PRECISIONS)
        one_of("reads", self.reads, ("input", "prelogits", "logits"))
        one_of("target", self.target, ("binary", "soft", "raw"))
        if self.method != "dup" and (
            self.target != "binary" or self.regression or self.second_head
        ):
            raise InputError(
                "target, regression and second_head are options of dup. Leave them out."
            )

    @property
    def is_head(self) -> bool:
        """Whether members are small networks on features, which train side by side."""
        return self.reads != "input" or (self.network != CUSTOM and not self.finetune)

    def resolved(self, width: int | None) -> "Settings":
        """With defaults filled in for inputs of `width` features, or for images if None."""
        if self.is_head:
            kind = "embeddings" if (width or 0) >= _WIDE else "features"
        else:
            kind = CUSTOM if self.network == CUSTOM else "finetune"
        return replace(
            self,
            **{
                k: v
                for k, v in zip(_BY_KIND, _DEFAULTS[kind], strict=True)
                if getattr(self, k) is None
            },
        )

    def of_a_member(self) -> dict[str, Any]:
        """What a member's weights depend on.

        Defaults are left out, so new settings change nothing.
        """
        usual, apart = asdict(Settings()), ("members", "raters", "network", "weights")
        return {k: v for k, v in sorted(asdict(self).items()) if k not in apart and v != usual[k]}

    def shareable(self) -> dict[str, Any]:
        """As a dict in which local paths are cut to their last part."""
        found = asdict(self)
        for name in ("network", "weights"):
            if found[name] and (PurePath(found[name]).is_absolute() or found[name][0] in ".~"):
                found[name] = PurePath(found[name]).name
        return found


def network_name(network: Any) -> str | None:
    if hasattr(network, "state_dict"):
        raise InputError(
            "network is a module, but each member needs its own. Pass a function that builds one, "
            "such as lambda outputs: MyNet(outputs)."
        )
    return CUSTOM if callable(network) else network and os.fspath(network)


def check_inputs(settings: Settings, images: bool) -> None:
    if settings.network == CUSTOM:
        return
    if images and settings.network == "mlp":
        raise InputError("network='mlp' is for features, and these are images. Leave network out.")
    tuned = settings.finetune and not settings.variant
    if not images and (settings.network not in (None, "mlp") or settings.weights or tuned):
        raise InputError(
            "--network, --weights and --finetune are for images, and these are features. Leave "
            "them out."
        )
