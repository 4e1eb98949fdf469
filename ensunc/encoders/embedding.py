"""Run images through a frozen backbone, a block at a time, to get their features."""

import shutil
from dataclasses import asdict
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from ensunc.encoders.cache import compute_once
from ensunc.inputs.arrays import Arrays
from ensunc.inputs.base import SOLE_PART
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.measures.spread import blocks
from ensunc.models.backbone import Backbone, Embedder
from ensunc.models.batches import SharedBatches
from ensunc.models.device import autocast_dtype, image_layout
from ensunc.models.infer import infer
from ensunc.models.tensors import Batch
from ensunc.progress import bar
from ensunc.storage.files import digest, read_arrays
from ensunc.storage.writing import atomic_write, locked

BLOCK_CASES = 512
_FRAMES_AT_ONCE = 128


def pool_frames(features: np.ndarray) -> np.ndarray:
    """Pool (frame, feature) by the mean, and by the maximum, which one slice alone can raise."""
    return np.concatenate([features.mean(0), features.max(0)])


def embed_images(
    backbone: Backbone,
    images: Images,
    device: torch.device,
    precision: str,
    progress: bool = True,
    checkpoints: Path | None = None,
) -> Features:
    """Each block's features are cached in memory and, to survive a kill, in `checkpoints`."""
    images = images.with_fitted_window(progress)
    decode_options = asdict(images.decode_options_used())
    half = autocast_dtype(device, precision)
    counts = np.array([summary.frames for summary in images.summaries()])
    pooled = bool(counts.max() > 1)

    @cache
    def embedder() -> Embedder:
        return backbone.module(centre=True).eval().to(device).to(memory_format=image_layout(device))

    def forward(batch: Batch) -> torch.Tensor:
        return embedder()(batch[SOLE_PART][0].float())[None]

    def embed_frames(frames: np.ndarray) -> np.ndarray:
        batches = SharedBatches(Arrays(frames.transpose(0, 3, 1, 2)), device)
        return infer(forward, batches, np.arange(len(frames)), [0], half)[0].cpu().numpy()

    def embed_block(block: slice) -> np.ndarray:
        rows = np.arange(block.start, block.stop)
        if not pooled:
            batches = SharedBatches(images.resized(backbone.size), device)
            return infer(forward, batches, rows, [0], half)[0].cpu().numpy()
        frames = chain.from_iterable(images.frames(rows.tolist(), backbone.size))
        batches_of_frames = iter(lambda: list(islice(frames, _FRAMES_AT_ONCE)), [])
        features = np.concatenate([embed_frames(np.stack(batch)) for batch in batches_of_frames])
        return np.stack(
            [pool_frames(of_case) for of_case in np.split(features, counts[block].cumsum()[:-1])]
        )

    pieces = []
    with bar(len(images), "embedding", "image", progress) as shown:
        for block in blocks(len(images), 1, BLOCK_CASES):
            key = digest(backbone.identity, str(half), images.take(block).digest(), pooled)
            file = None if checkpoints is None else checkpoints / f"{key}.npy"
            if file and file.exists():
                piece = read_arrays(file)["array"]
            else:
                piece = compute_once(key, partial(embed_block, block))
                if file:
                    with atomic_write(file) as temporary, open(temporary, "wb") as opened:
                        np.save(opened, piece)
            pieces.append(piece)
            shown.update(len(piece))
    return Features(
        np.concatenate(pieces),
        images.ids,
        backbone=backbone.identity | {"precision": precision, "pooled": pooled} | decode_options,
        files=None if images.ids is None else np.array(images.names(), dtype=object),
        pixels=np.array(images.row_hashes()),
    )


def embed_to_file(
    out: Path,
    backbone: Backbone,
    images: Images,
    device: torch.device,
    precision: str,
    progress: bool,
) -> Features:
    checkpoints = out.with_name(f".{out.name}.parts")
    checkpoints.mkdir(parents=True, exist_ok=True)
    with locked(checkpoints / "lock", f"embedding into {out}"):
        features = embed_images(backbone, images, device, precision, progress, checkpoints)
        features.save(out)
    shutil.rmtree(checkpoints, ignore_errors=True)
    return features
