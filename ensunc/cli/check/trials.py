"""Small problems with a known answer, one for each way in which ensunc trains on a device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ensunc.data.findings import one_finding
from ensunc.hints import Callback, Device
from ensunc.inputs.adapt import InputsLike
from ensunc.training.ensemble import Ensemble

_SMALL_NETWORK = {
    "members": 1,
    "network": "test_resnet",
    "weights": "none",
    "finetune": True,
    "image_size": 32,
    "epochs": 6,
    "patience": 6,
    "learning_rate": 3e-3,
    "diversity": "seeds",
}


@dataclass(frozen=True)
class Trial:
    """The options of an ensemble, its training data, and test inputs with their probabilities."""

    options: Mapping[str, Any]
    x: InputsLike
    votes: np.ndarray
    test: InputsLike
    truth: np.ndarray

    def fit(
        self,
        device: Device,
        folder: Path | None = None,
        callback: Callback | None = None,
        **options: Any,
    ) -> Ensemble:
        model = Ensemble(**{"jobs": 1, **self.options, **options}, device=device, progress=False)
        return model.fit(self.x, self.votes, folder=folder, callback=callback)

    def predict(self, model: Ensemble) -> np.ndarray:
        return one_finding(model.predict(self.test)).probability.mean("member").values


def _trial(options: Mapping[str, Any], x: np.ndarray, truth: np.ndarray) -> Trial:
    train = 3 * len(x) // 4
    votes = np.random.default_rng(0).multinomial(20, truth[:train])
    return Trial(options, x[:train], votes, x[train:], truth[train:])


def heads(folder: Path) -> Trial:
    x = np.random.default_rng(0).normal(size=(1200, 3))
    truth = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    return _trial({"method": "panel", "members": 2, "epochs": 8}, x, truth)


class _OnRawValues(nn.Module):
    """Its inputs vary by about 1 around 1,000, which half precision would round away."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.subtract, self.classify = nn.Linear(3, 3), nn.Linear(3, outputs)
        nn.init.eye_(self.subtract.weight)
        nn.init.constant_(self.subtract.bias, -1000)
        self.subtract.requires_grad_(False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.classify(self.subtract(x))


def own_network(folder: Path) -> Trial:
    x = np.random.default_rng(0).normal(size=(1200, 3))
    truth = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    options = {"network": _OnRawValues, "members": 2, "epochs": 8, "learning_rate": 0.05}
    return _trial(options, x + 1000, truth)


def _pictures(cases: int) -> tuple[np.ndarray, np.ndarray]:
    """Return noisy images, and probabilities that follow their brightness."""
    rng = np.random.default_rng(0)
    brightness = rng.random(cases)
    noise = rng.integers(50, size=(cases, 32, 32, 3))
    images = (200 * brightness[:, None, None, None] + noise).astype(np.uint8)
    return images, np.stack([brightness, 1 - brightness], axis=1)


def augmented_images(folder: Path) -> Trial:
    return _trial(_SMALL_NETWORK | {"augment": "dihedral"}, *_pictures(400))


def volumes(folder: Path) -> Trial:
    """Each case is a TIFF of one or two slices, so that some stacks are padded."""
    from PIL import Image

    images, truth = _pictures(400)
    paths = [folder / f"{case}.tif" for case in range(len(images))]
    for case, (pixels, path) in enumerate(zip(images, paths, strict=True)):
        first = Image.fromarray(pixels)
        first.save(path, save_all=True, append_images=[first] * (case % 2))
    trial = _trial(_SMALL_NETWORK, images, truth)
    train = len(trial.votes)
    return Trial(trial.options, paths[:train], trial.votes, paths[train:], trial.truth)


# Each function may write files into the folder that it is given.
TRIALS: dict[str, Callable[[Path], Trial]] = {
    "heads": heads,
    "a network of your own": own_network,
    "fine-tuning with augmentation": augmented_images,
    "fine-tuning on volumes": volumes,
}
