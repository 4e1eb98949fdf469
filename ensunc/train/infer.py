"""Running networks over many cases, and embedding images with a frozen backbone."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ensunc.errors import InputError
from ensunc.files import digest, read_arrays, replacing
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images
from ensunc.measures.spread import blocks
from ensunc.progress import bar
from ensunc.train.backbone import Backbone
from ensunc.train.batches import Batches
from ensunc.train.device import autocast, half_type, is_out_of_memory

PART = 512
_REMEMBERED_BYTES = 1 << 30
_remembered: dict[str, np.ndarray] = {}


def infer(
    net: Callable[[torch.Tensor], torch.Tensor],
    batches: Batches,
    rows: np.ndarray,
    members: Sequence[int],
    half: Any = None,
) -> torch.Tensor:
    """Outputs (member, case, ...) on the device. Out of memory halves the batch and tries again."""
    values = 1 << (23 if batches.device.type == "cuda" else 20)
    size = int(np.clip(values // np.prod(batches.shape()), 1, 4096))
    while True:
        try:
            with torch.no_grad(), autocast(batches.device, half):
                every = batches.each(rows[None], -(-len(rows) // size), members)
                return torch.cat([net(x).float() for x, _ in every], dim=1)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise InputError(
                    f"One case does not fit on {batches.device}. Lower --image-size, or use "
                    "--device cpu."
                ) from error
            size //= 2


def embed(
    backbone: Backbone,
    images: Images,
    device: torch.device,
    precision: str,
    progress: bool = True,
    parts: Path | None = None,
) -> Features:
    """Each image's features. Work is remembered in memory and, to survive a kill, in `parts`."""
    hashes, half = images.hashes(progress), half_type(device, precision)
    batches, found = Batches(images, device, backbone.size), []

    @cache
    def module() -> Any:
        body: Any = backbone.module(centre=True).eval()
        return body.to(device, memory_format=torch.channels_last)

    def compute(block: slice) -> np.ndarray:
        net, rows = module(), np.arange(block.start, block.stop)
        return infer(lambda x: net(x[0])[None], batches, rows, [0], half)[0].cpu().numpy()

    with bar(len(images), "embedding", "image", progress) as shown:
        for block in blocks(len(images), 1, PART):
            key = digest(backbone.about, str(half), images.crop, hashes[block])
            file = None if parts is None else parts / f"{key}.npy"
            if file and file.exists():
                found.append(read_arrays(file)["array"])
            else:
                found.append(remembered(key, partial(compute, block)))
                if file:
                    with replacing(file) as temporary, open(temporary, "wb") as opened:
                        np.save(opened, found[-1])
            shown.update(len(found[-1]))
    files = None if images.ids is None else np.array(images.names(), dtype=object)
    about = backbone.about | {"precision": precision, "crop": images.crop}
    return Features(
        np.concatenate(found), images.ids, backbone=about, files=files, pixels=np.array(hashes)
    )


def remembered(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The result of an earlier call with this key, if it is among the latest GiB of them."""
    values = _remembered[key] = _remembered.pop(key) if key in _remembered else compute()
    while sum(kept.nbytes for kept in _remembered.values()) > _REMEMBERED_BYTES:
        del _remembered[next(iter(_remembered))]
    return values
