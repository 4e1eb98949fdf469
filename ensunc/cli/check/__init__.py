"""`ensunc check` compares a device's results with the CPU's, and times its work on images."""

import platform
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from ensunc.cli.check import rates
from ensunc.cli.check.trials import TRIALS, Trial, augmented_images, own_network
from ensunc.config.settings import Settings
from ensunc.encoders.embedding import FrozenBackbone
from ensunc.errors import InputError, format_count, format_list, suppress_warnings
from ensunc.hints import Device, Epoch
from ensunc.inputs.images.collection import Images
from ensunc.measures.threads import threads
from ensunc.models.device import CPU, choose_device, describe_device
from ensunc.models.pipeline import Pipeline
from ensunc.models.published import load_backbone
from ensunc.training import loop
from ensunc.training.ensemble import Ensemble
from ensunc.training.workers import Workers
from ensunc.version import __version__

_LIBRARIES = ("torch", "timm", "numpy", "numba", "pillow", "xarray", "netCDF4")
# These limit the mean absolute difference in probability between two devices. Training amplifies
# differences in rounding, whereas predictions from the same weights differ only by half precision.
_TRAINING_TOLERANCE, _PREDICTION_TOLERANCE = 0.05, 0.02
# This limits the mean squared error, as a share of that of the best constant prediction.
_MAX_RELATIVE_ERROR = 0.25
# This limits the mean absolute difference in features, as a share of their mean absolute value.
_FEATURE_TOLERANCE = 0.05
# DINOv2-small with random weights, which needs no download.
_DINOV2 = Settings(network="vit_small_patch14_dinov2", weights="none", image_size=rates.INPUT_SIZE)
_EPOCHS_BEFORE_STOP = 3


class Check(NamedTuple):
    label: str
    value: float
    limit: float


def check(device: Device | None = None) -> None:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    print(f"ensunc {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(libraries + (f", CUDA {torch.version.cuda}" if torch.version.cuda else ""))
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    gpus += [torch.device("mps")] * torch.backends.mps.is_available()
    print(f"Found: {', '.join(map(describe_device, [CPU, *gpus]))}.")
    chosen = choose_device(device)
    print(f"Device: {describe_device(chosen)}.", flush=True)
    if chosen.type == "cpu":
        print("No GPU is tested: the CPU is compared with a second run on itself.")
    with tempfile.TemporaryDirectory() as name, suppress_warnings():
        image = rates.photograph(Path(name))
        frozen = FrozenBackbone(load_backbone(_DINOV2, image), chosen, "auto")
        failed = []
        for label, value, limit in _all_checks(frozen, image, Path(name)):
            verdict = "ok" if value <= limit else "FAILED"
            heading = label[0].upper() + label[1:]
            print(f"{heading}: {value:.4f} (at most {limit}) {verdict}", flush=True)
            if verdict != "ok":
                failed.append(label)
        _print_rates(frozen, image)
    if failed:
        raise InputError(
            f"On {chosen}, these checks failed: {format_list(failed)}. Do not trust its results. "
            "Try another build of torch or of the driver, or use --device cpu."
        )
    print("All checks passed.")


def _all_checks(frozen: FrozenBackbone, image: Images, folder: Path) -> Iterator[Check]:
    device = frozen.device
    for name, build in TRIALS.items():
        yield from _compare_with_cpu(name, build(folder), device, folder / name)
    yield from _resume(augmented_images(folder), device, folder / "stopped")
    yield _compare_features(frozen, image)
    if (processes := len(Workers(device=str(device)).devices())) > 1:
        trial = own_network(folder)
        model = trial.fit(str(device), members=processes, jobs=processes)
        yield _relative_error(f"training on {processes} GPUs", trial, trial.predict(model))


def _relative_error(name: str, trial: Trial, predicted: np.ndarray) -> Check:
    error = ((predicted - trial.truth) ** 2).mean() / trial.truth.var(0).mean()
    return Check(f"{name}, its error over that of a constant", error, _MAX_RELATIVE_ERROR)


def _compare_with_cpu(name: str, trial: Trial, device: torch.device, folder: Path) -> list[Check]:
    on_device = trial.fit(device, folder)
    predicted = trial.predict(on_device)
    network = trial.options.get("network")
    reloaded = Ensemble.load(folder, network=network if callable(network) else None, device=CPU)
    retrained = abs(predicted - trial.predict(trial.fit(CPU))).mean()
    moved = abs(predicted - trial.predict(reloaded)).mean()
    return [
        _relative_error(name, trial, predicted),
        Check(f"{name}, against training on the CPU", retrained, _TRAINING_TOLERANCE),
        Check(f"{name}, against its weights on the CPU", moved, _PREDICTION_TOLERANCE),
    ]


class _Stopped(Exception):
    """Stands in for a kill."""


def _resume(trial: Trial, device: torch.device, folder: Path) -> list[Check]:
    def stop(epoch: Epoch) -> None:
        if epoch["epoch"] > _EPOCHS_BEFORE_STOP:
            raise _Stopped

    # Checkpoints are usually seconds apart, which is longer than this whole training.
    with patch.object(loop, "CHECKPOINT_SECONDS", 0), suppress(_Stopped):
        trial.fit(device, folder, stop)
    epochs: list[Epoch] = []
    resumed = trial.fit(device, folder, epochs.append)
    repeated = sum(epoch["epoch"] <= _EPOCHS_BEFORE_STOP for epoch in epochs)
    return [
        Check("resuming, epochs that were trained twice", repeated, 0),
        _relative_error("resuming", trial, trial.predict(resumed)),
    ]


def _compare_features(frozen: FrozenBackbone, image: Images) -> Check:
    on_device, on_cpu = (
        np.concatenate(list(Pipeline(each, each.device).run(each.batches(image, [0, 0]))))
        for each in (frozen, FrozenBackbone(frozen.backbone, CPU, "float32"))
    )
    difference = abs(on_device - on_cpu).mean() / abs(on_cpu).mean()
    return Check("DINOv2, against its features on the CPU", difference, _FEATURE_TOLERANCE)


def _print_rates(frozen: FrozenBackbone, image: Images) -> None:
    device, size = frozen.device, rates.INPUT_SIZE
    reading, training = rates.reading_rate(image), rates.training_rate(device)
    embedding, waiting = rates.embedding_rate(frozen, image)
    print(
        f"Reading {rates.JPEG_SIZE:,} px JPEGs to {size} px: {reading:,.0f} images a second, "
        f"with {format_count(threads(), 'thread')}.\n"
        f"Embedding them with DINOv2-small on {device}: {embedding:,.0f} images a second, and "
        f"{waiting:.0%} of the time was spent waiting for data.\n"
        f"Training ResNet-18 at {size} px on {device}: {training:,.0f} images a second."
    )
