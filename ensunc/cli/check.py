"""`ensunc check` compares a device's results with the CPU's, and times reading and training."""

import platform
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ensunc.data.findings import one_finding
from ensunc.errors import InputError, format_count, format_list, suppress_warnings
from ensunc.hints import Device
from ensunc.inputs.images.read import read_images
from ensunc.measures.threads import threads
from ensunc.models.backbone import TUNED_BACKBONE, Backbone
from ensunc.models.device import (
    CPU,
    autocast,
    autocast_dtype,
    choose_device,
    describe_device,
    image_layout,
)
from ensunc.training.ensemble import Ensemble
from ensunc.version import __version__

_LIBRARIES = ("torch", "timm", "numpy", "numba", "pillow", "xarray", "netCDF4")
# These limit the mean absolute difference in probability between two devices. Training amplifies
# differences in rounding, whereas predictions from the same weights differ only by half precision.
_TRAINING_TOLERANCE, _PREDICTION_TOLERANCE = 0.05, 0.02
# This limits the mean squared error, as a share of that of the best constant prediction.
_MAX_RELATIVE_ERROR = 0.25
_JPEG_SIZE, _INPUT_SIZE = 2000, 224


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
        folder = Path(name)
        failed = _compare_with_cpu("heads", _heads, chosen, folder)
        failed += _compare_with_cpu("image network", _image_network, chosen, folder)
        reading, training = _reading_rate(folder), _training_rate(chosen)
    print(
        f"Reading {_JPEG_SIZE:,} px JPEGs to {_INPUT_SIZE} px: {reading:,.0f} images a second, "
        f"with {format_count(threads(), 'thread')}.\n"
        f"Training ResNet-18 at {_INPUT_SIZE} px on {chosen}: {training:,.0f} images a second."
    )
    if failed:
        raise InputError(
            f"On {chosen}, these checks failed: {format_list(failed)}. Do not trust its results. "
            "Try another build of torch or of the driver, or use --device cpu."
        )
    print("All checks passed.")


# A trial trains on a device. It returns the ensemble, test inputs and their true probabilities.
Trial = Callable[[torch.device], tuple[Ensemble, np.ndarray, np.ndarray]]


def _heads(device: torch.device) -> tuple[Ensemble, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 3))
    truth = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    model = Ensemble("panel", members=2, epochs=8, device=device, jobs=1, progress=False)
    return model.fit(x[:1000], rng.multinomial(3, truth[:1000])), x[1000:], truth[1000:]


def _image_network(device: torch.device) -> tuple[Ensemble, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    brightness = rng.random(400)
    noise = rng.integers(50, size=(400, 32, 32, 3))
    images = (200 * brightness[:, None, None, None] + noise).astype(np.uint8)
    truth = np.stack([brightness, 1 - brightness], axis=1)
    model = Ensemble(
        members=1,
        network="test_resnet",
        weights="none",
        finetune=True,
        image_size=32,
        epochs=6,
        patience=6,
        learning_rate=3e-3,
        augment="none",
        diversity="seeds",
        device=device,
        jobs=1,
        progress=False,
    )
    return model.fit(images[:300], rng.multinomial(20, truth[:300])), images[300:], truth[300:]


def _predict_mean(model: Ensemble, x: np.ndarray) -> np.ndarray:
    return one_finding(model.predict(x)).probability.mean("member").values


def _compare_with_cpu(name: str, trial: Trial, device: torch.device, folder: Path) -> list[str]:
    """Run a trial on the device and on the CPU. Print each check, and return those that failed."""
    (on_device, x, truth), (on_cpu, *_) = trial(device), trial(CPU)
    on_device.save(folder / name)
    predicted = _predict_mean(on_device, x)
    reloaded = Ensemble.load(folder / name, device=CPU)
    checks = {
        "its error over that of a constant": (
            ((predicted - truth) ** 2).mean() / truth.var(0).mean(),
            _MAX_RELATIVE_ERROR,
        ),
        "against training on the CPU": (
            abs(predicted - _predict_mean(on_cpu, x)).mean(),
            _TRAINING_TOLERANCE,
        ),
        "against its weights on the CPU": (
            abs(predicted - _predict_mean(reloaded, x)).mean(),
            _PREDICTION_TOLERANCE,
        ),
    }
    failed = []
    for label, (value, limit) in checks.items():
        verdict = "ok" if value <= limit else "FAILED"
        print(f"{name.capitalize()}, {label}: {value:.4f} (at most {limit}) {verdict}", flush=True)
        if verdict != "ok":
            failed.append(f"{name}, {label}")
    return failed


def _reading_rate(folder: Path) -> float:
    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(230, size=(40, 40, 3), dtype=np.uint8))
    pixels = np.asarray(smooth.resize((_JPEG_SIZE, _JPEG_SIZE), Image.Resampling.BILINEAR))
    grain = rng.integers(12, size=pixels.shape, dtype=np.uint8)
    Image.fromarray(pixels + grain).save(path := folder / "photograph.jpg", quality=90)
    images = read_images(path)
    count, started = 32 * min(threads(), 8), time.perf_counter()
    images.read([0] * count, _INPUT_SIZE)
    return count / (time.perf_counter() - started)


def _training_rate(device: torch.device) -> float:
    net = Backbone(TUNED_BACKBONE, _INPUT_SIZE, {}).module()
    net = net.to(device).to(memory_format=image_layout(device))
    optimizer = torch.optim.AdamW(net.parameters())
    batch_size = 8 if device.type == "cpu" else 32
    batch = torch.rand(batch_size, 3, _INPUT_SIZE, _INPUT_SIZE, device=device)
    batch = batch.contiguous(memory_format=image_layout(device))

    def step() -> None:
        with autocast(device, autocast_dtype(device, "auto")):
            loss = net(batch).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()  # This waits for the device.

    step()
    steps, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < 2:
        step()
        steps += 1
    return steps * len(batch) / seconds
