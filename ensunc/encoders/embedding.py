"""Run images through a frozen backbone to get their features, and checkpoint them in chunks."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from ensunc.encoders.cache import compute_once, recall, remember
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.measures.spread import blocks
from ensunc.models.backbone import Backbone
from ensunc.models.device import autocast, autocast_dtype, image_layout
from ensunc.models.infer import cases_per_batch
from ensunc.models.pipeline import Pipeline
from ensunc.models.pooling import LAST_LAYER_BLOCKS, PooledLayers
from ensunc.progress import bar
from ensunc.storage.files import digest, read_arrays
from ensunc.storage.writing import atomic_write, locked

CHUNK_CASES = 512


def pool_frames(features: np.ndarray, last_layer: int) -> np.ndarray:
    """Pool (..., frame, feature) by the mean, and by the maximum, which one slice alone can raise.

    Both poolings of the first `last_layer` features come first, and then both of the others.
    """
    parts = np.split(features, [last_layer], axis=-1)
    return np.concatenate([each for part in parts for each in (part.mean(-2), part.max(-2))], -1)


@dataclass(frozen=True)
class FrozenBackbone:
    """A backbone on a device. Its network is built only if an image has to pass through it."""

    backbone: Backbone
    device: torch.device
    precision: str

    @cached_property
    def _network(self) -> PooledLayers:
        network = PooledLayers(self.backbone.module()).eval().requires_grad_(False)
        return network.to(self.device).to(memory_format=image_layout(self.device))

    @cached_property
    def widths(self) -> list[int]:
        """The width of each block of one frame's features."""

        def measure() -> np.ndarray:
            image = torch.zeros(1, 3, self.backbone.size, self.backbone.size, device=self.device)
            return np.array([block.shape[1] for block in self._network.blocks(image)])

        return compute_once(digest("widths", self.backbone.identity), measure).tolist()

    @property
    def last_layer(self) -> int:
        return sum(self.widths[:LAST_LAYER_BLOCKS])

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        """Embed frames (frame, height, width, 3)."""
        layout = image_layout(self.device)
        with autocast(self.device, autocast_dtype(self.device, self.precision)):
            return self._network(frames.permute(0, 3, 1, 2).contiguous(memory_format=layout))

    def batches(self, images: Images, rows: Sequence[int]) -> Iterator[list[np.ndarray]]:
        """Decode the frames of these cases, in batches that take no notice of where a case ends."""
        size = self.backbone.size
        frames = chain.from_iterable(images.frames(rows, size))
        count = cases_per_batch(3 * size**2, self.device)
        return iter(lambda: list(islice(frames, count)), [])

    def describe(self, pooled: bool) -> dict[str, object]:
        """Return what features record of their backbone, and of how their columns are arranged."""
        copies = 2 if pooled else 1
        first, further = self.widths[:LAST_LAYER_BLOCKS], self.widths[LAST_LAYER_BLOCKS:]
        return self.backbone.identity | {
            "precision": self.precision,
            "pooled": pooled,
            "blocks": first * copies + further * copies,
            "last_layer": self.last_layer * copies,
        }


def embed_images(
    backbone: Backbone,
    images: Images,
    device: torch.device,
    precision: str,
    progress: bool = True,
    checkpoints: Path | None = None,
) -> Features:
    """Each chunk's features are cached in memory and, to survive a kill, in `checkpoints`."""
    images = images.with_fitted_window(progress)
    frozen = FrozenBackbone(backbone, device, precision)
    pooled = images.most_frames() > 1
    record = frozen.describe(pooled)
    chunks = list(blocks(len(images), 1, CHUNK_CASES))
    half = str(autocast_dtype(device, precision))
    keys = [digest(record, half, images.take(chunk).digest()) for chunk in chunks]
    pieces = [_load_chunk(key, checkpoints) for key in keys]
    missing = [index for index, piece in enumerate(pieces) if piece is None]
    embedded = _embed_chunks(frozen, images, [chunks[index] for index in missing], pooled)

    values = np.empty((len(images), sum(frozen.widths) * (1 + pooled)), np.float32)
    with bar(len(images), "embedding", "image", progress) as shown:
        for chunk, key, piece in zip(chunks, keys, pieces, strict=True):
            if piece is None:
                piece = remember(key, next(embedded))
                _save_chunk(piece, key, checkpoints)
            values[chunk] = piece
            shown.update(len(piece))
    return Features(
        values,
        images.ids,
        backbone=record | asdict(images.decode_options_used()),
        files=None if images.ids is None else np.array(images.names(), dtype=object),
        pixels=np.array(images.row_hashes()),
    )


def _embed_chunks(
    frozen: FrozenBackbone, images: Images, chunks: Sequence[slice], pooled: bool
) -> Iterator[np.ndarray]:
    """Yield each chunk's features. One pipeline serves them all, so it never has to refill."""
    counts = [summary.frames for summary in images.summaries()]
    cases = range(len(images))
    batches = chain.from_iterable(frozen.batches(images, cases[chunk]) for chunk in chunks)
    pipeline = Pipeline(frozen, frozen.device, in_background=images.repeatable)
    frames = chain.from_iterable(pipeline.run(batches))
    for chunk in chunks:
        by_case = (np.array(list(islice(frames, count))) for count in counts[chunk])
        if pooled:
            values = np.stack([pool_frames(of_case, frozen.last_layer) for of_case in by_case])
        else:
            values = np.concatenate(list(by_case))
        round_to_half(values[:, frozen.last_layer * (1 + pooled) :])
        yield values


def round_to_half(values: np.ndarray) -> None:
    """Round in place to the 16 bits that a file stores, so that saving changes nothing."""
    largest = np.finfo(np.float16).max
    values[:] = values.clip(-largest, largest).astype(np.float16)


def _load_chunk(key: str, checkpoints: Path | None) -> np.ndarray | None:
    if checkpoints and (checkpoints / f"{key}.npy").exists():
        return read_arrays(checkpoints / f"{key}.npy")["array"]
    return recall(key)


def _save_chunk(piece: np.ndarray, key: str, checkpoints: Path | None) -> None:
    if checkpoints:
        with atomic_write(checkpoints / f"{key}.npy") as temporary, open(temporary, "wb") as opened:
            np.save(opened, piece)


def embed_to_file(
    out: Path,
    backbone: Backbone,
    images: Images,
    device: torch.device,
    precision: str,
    progress: bool,
    last_layer_only: bool = False,
) -> Features:
    checkpoints = out.with_name(f".{out.name}.parts")
    checkpoints.mkdir(parents=True, exist_ok=True)
    with locked(checkpoints / "lock", f"embedding into {out}"):
        features = embed_images(backbone, images, device, precision, progress, checkpoints)
        if last_layer_only:
            features = features.last_layer()
        features.save(out)
    shutil.rmtree(checkpoints, ignore_errors=True)
    return features
