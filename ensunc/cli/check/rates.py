"""Measure how many images a second are read, embedded and trained on."""

import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ensunc.encoders.embedding import FrozenBackbone
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.read import read_images
from ensunc.measures.threads import threads
from ensunc.models.backbone import TUNED_BACKBONE, Backbone
from ensunc.models.device import autocast, autocast_dtype, image_layout
from ensunc.models.pipeline import Pipeline

JPEG_SIZE, INPUT_SIZE = 2000, 224


def photograph(folder: Path) -> Images:
    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(230, size=(40, 40, 3), dtype=np.uint8))
    pixels = np.asarray(smooth.resize((JPEG_SIZE, JPEG_SIZE), Image.Resampling.BILINEAR))
    grain = rng.integers(12, size=pixels.shape, dtype=np.uint8)
    Image.fromarray(pixels + grain).save(path := folder / "photograph.jpg", quality=90)
    return read_images(path)


def reading_rate(image: Images) -> float:
    count, started = 32 * min(threads(), 8), time.perf_counter()
    image.read([0] * count, INPUT_SIZE)
    return count / (time.perf_counter() - started)


def embedding_rate(frozen: FrozenBackbone, image: Images) -> tuple[float, float]:
    """Return the images a second, and the share of the time in which the network had none."""
    count = 2048 if frozen.device.type == "cuda" else 24
    list(Pipeline(frozen, frozen.device).run(frozen.batches(image, [0])))  # This warms it up.
    pipeline, started = Pipeline(frozen, frozen.device), time.perf_counter()
    list(pipeline.run(frozen.batches(image, [0] * count)))
    seconds = time.perf_counter() - started
    return count / seconds, pipeline.waited / seconds


def training_rate(device: torch.device) -> float:
    net = Backbone(TUNED_BACKBONE, INPUT_SIZE, {}).module()
    net = net.to(device).to(memory_format=image_layout(device))
    optimizer = torch.optim.AdamW(net.parameters())
    batch_size = 8 if device.type == "cpu" else 32
    batch = torch.rand(batch_size, 3, INPUT_SIZE, INPUT_SIZE, device=device)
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
