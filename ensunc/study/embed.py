"""`embed`: images to a features file, once."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensunc.errors import InputError
from ensunc.files import PathLike, locked
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images, read_images
from ensunc.train import infer
from ensunc.train.backbone import Backbone, fetch
from ensunc.train.device import choose_device
from ensunc.train.settings import Settings


def as_images(images: Any, crop: str | None) -> Images:
    if isinstance(images, Images):
        return replace(images, crop=crop) if crop else images
    return read_images(images, crop=crop)


def embed(
    images: Any,
    out: PathLike | None = None,
    *,
    network: str | None = None,
    weights: str | None = None,
    image_size: int | None = None,
    crop: str | None = None,
    precision: str = "auto",
    device: Any = None,
    progress: bool = True,
) -> Features:
    """Each image's features from a frozen backbone, for `Ensemble.fit` or `--features`.

    With `out`, an NPZ file, a call that was stopped carries on where it was.
    """
    if out is not None and Path(out).suffix != ".npz":
        raise InputError(f"Features are written as NPZ. End the name {out} with .npz.")
    found, place = as_images(images, crop), choose_device(device)
    found.hashes(progress)
    network, weights = (path and os.fspath(path) for path in (network, weights))
    backbone = fetch(
        Settings(network=network, weights=weights, image_size=image_size, precision=precision),
        found,
    )
    if out is None:
        return infer.embed(backbone, found, place, precision, progress)
    return embed_to(Path(out).expanduser(), backbone, found, place, precision, progress)


def embed_to(
    out: Path, backbone: Backbone, images: Images, device: Any, precision: str, progress: bool
) -> Features:
    parts = out.with_name(f".{out.name}.parts")
    parts.mkdir(parents=True, exist_ok=True)
    with locked(parts / "lock", f"embedding into {out}"):
        features = infer.embed(backbone, images, device, precision, progress, parts)
        features.save(out)
    shutil.rmtree(parts, ignore_errors=True)
    return features
