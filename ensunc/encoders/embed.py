"""`embed`: images to a features file, once."""

import shutil
from pathlib import Path

import torch

from ensunc.config.settings import Settings
from ensunc.encoders.backbone import embedded
from ensunc.errors import InputError
from ensunc.hints import Crop, Decoding, Device, PathLike, Precision, Window
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.read import ImagesLike, as_images
from ensunc.models.backbone import Backbone
from ensunc.models.device import choose_device
from ensunc.models.published import fetch
from ensunc.runs.outputs import check_output
from ensunc.storage.files import paths_in
from ensunc.storage.writing import locked


def embed(
    images: ImagesLike,
    out: PathLike | None = None,
    *,
    network: PathLike | None = None,
    weights: PathLike | None = None,
    image_size: int | None = None,
    crop: Crop | None = None,
    window: Window | None = None,
    decoding: Decoding | None = None,
    case_level: int | None = None,
    precision: Precision = "auto",
    device: Device | None = None,
    progress: bool = True,
) -> Features:
    """Each image's features from a frozen backbone, for `Ensemble.fit` or `--features`.

    Args:
        images, crop, window, decoding, case_level: As `read_images` takes them, or its result.
        out: An NPZ file to write. A call that was stopped then carries on where it was.
        network: A timm name, hub id or folder. By default DINOv2-small.
        weights: A local file of weights for that network, or "none" for random ones.
        image_size: Pixels a side. By default 128 if the first image is no larger, else 224.
        precision: "auto" is mixed on CUDA, and float32 elsewhere.
        device: By default CUDA, MPS or the CPU, if there.
        progress: Show progress bars, in a terminal or a notebook.

    >>> import numpy as np
    >>> images = np.zeros((3, 32, 32), np.uint8)
    >>> embed(images, network="test_resnet", weights="none", image_size=32).values.shape
    (3, 192)
    """
    settings = Settings.of("uvc", locals())
    if out is not None and Path(out).suffix != ".npz":
        raise InputError(f"Features are written as NPZ. End the name {out} with .npz.")
    if out is not None:
        check_output(out, paths_in(images))
    images, chosen = as_images(images, crop, window, decoding, case_level), choose_device(device)
    images = images.with_fitted_window(progress)
    if progress and (lines := images.decode_options_used().describe()):
        print(*lines, flush=True)
    backbone = fetch(settings, images)
    if out is None:
        return embedded(backbone, images, chosen, precision, progress)
    return embed_to(Path(out).expanduser(), backbone, images, chosen, precision, progress)


def embed_to(
    out: Path,
    backbone: Backbone,
    images: Images,
    device: torch.device,
    precision: str,
    progress: bool,
) -> Features:
    parts = out.with_name(f".{out.name}.parts")
    parts.mkdir(parents=True, exist_ok=True)
    with locked(parts / "lock", f"embedding into {out}"):
        features = embedded(backbone, images, device, precision, progress, parts)
        features.save(out)
    shutil.rmtree(parts, ignore_errors=True)
    return features
