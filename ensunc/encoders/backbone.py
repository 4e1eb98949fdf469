"""Images to features, through a frozen backbone."""

from dataclasses import asdict
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from ensunc.encoders.cache import remembered
from ensunc.inputs.arrays import Arrays
from ensunc.inputs.base import SOLE_PART
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.measures.spread import blocks
from ensunc.models.backbone import Backbone, Embedder
from ensunc.models.batches import SharedBatches
from ensunc.models.device import half_type, image_layout
from ensunc.models.infer import infer
from ensunc.models.tensors import Batch
from ensunc.progress import bar
from ensunc.storage.files import digest, read_arrays
from ensunc.storage.writing import atomic_write

PART = 512
_FRAMES_AT_ONCE = 128


def pool(features: np.ndarray) -> np.ndarray:
    """From (frame, feature): each one's mean, and its highest, which one slice alone can raise."""
    return np.concatenate([features.mean(0), features.max(0)])


def embedded(
    backbone: Backbone,
    images: Images,
    device: torch.device,
    precision: str,
    progress: bool = True,
    parts: Path | None = None,
) -> Features:
    """Each image's features. Work is remembered in memory and, to survive a kill, in `parts`."""
    images = images.with_fitted_window(progress)
    reading = asdict(images.decode_options_used())
    half = half_type(device, precision)
    counts = np.array([summary.frames for summary in images.summaries()])
    pooled = bool(counts.max() > 1)

    @cache
    def embedder() -> Embedder:
        return backbone.module(centre=True).eval().to(device).to(memory_format=image_layout(device))

    def forward(batch: Batch) -> torch.Tensor:
        return embedder()(batch[SOLE_PART][0].float())[None]

    def of_frames(frames: np.ndarray) -> np.ndarray:
        batches = SharedBatches(Arrays(frames.transpose(0, 3, 1, 2)), device)
        return infer(forward, batches, np.arange(len(frames)), [0], half)[0].cpu().numpy()

    def compute(block: slice) -> np.ndarray:
        rows = np.arange(block.start, block.stop)
        if not pooled:
            batches = SharedBatches(images.resized(backbone.size), device)
            return infer(forward, batches, rows, [0], half)[0].cpu().numpy()
        every = chain.from_iterable(images.frames(rows.tolist(), backbone.size))
        pieces = iter(lambda: list(islice(every, _FRAMES_AT_ONCE)), [])
        features = np.concatenate([of_frames(np.stack(frames)) for frames in pieces])
        return np.stack([pool(each) for each in np.split(features, counts[block].cumsum()[:-1])])

    pieces = []
    with bar(len(images), "embedding", "image", progress) as shown:
        for block in blocks(len(images), 1, PART):
            key = digest(
                backbone.about, str(half), images.take(block).digest(), *["pooled"] * pooled
            )
            file = None if parts is None else parts / f"{key}.npy"
            if file and file.exists():
                piece = read_arrays(file)["array"]
            else:
                piece = remembered(key, partial(compute, block))
                if file:
                    with atomic_write(file) as temporary, open(temporary, "wb") as opened:
                        np.save(opened, piece)
            pieces.append(piece)
            shown.update(len(piece))
    return Features(
        np.concatenate(pieces),
        images.ids,
        backbone=backbone.about | {"precision": precision, "pooled": pooled} | reading,
        files=None if images.ids is None else np.array(images.names(), dtype=object),
        pixels=np.array(images.row_hashes()),
    )
