"""The variants of Raghu et al. (2019), as presets of the settings."""

_E2E: dict[str, object] = {
    "finetune": True,
    "shortcut": False,
    "diversity": "seeds",
    "calibrate": False,
    "batch_size": 8,
    "learning_rate": 1e-3,
}
_HEAD: dict[str, object] = {
    "reads": "prelogits",
    "min_raters": 2,
    "calibrate": False,
    "hidden": (300, 300),
    "shortcut": False,
    "diversity": "seeds",
    "optimizer": "sgd",
    "batch_size": 32,
    "learning_rate": 0.01,
}
_VARIANCE: dict[str, object] = {"method": "dup", "measure": "variance"}
_DISAGREE: dict[str, object] = {"method": "dup", "measure": "disagree"}
VARIANTS: dict[str, dict[str, object]] = {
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
