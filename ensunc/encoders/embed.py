"""`embed`: turn images into a file of features, so that the backbone runs only once."""

from pathlib import Path
from typing import get_args

from ensunc.config.settings import Settings
from ensunc.encoders.embedding import embed_images, embed_to_file
from ensunc.errors import InputError, require_one_of
from ensunc.hints import (
    Crop,
    Decoding,
    Device,
    DicomObjects,
    Layers,
    PathLike,
    Plane,
    Precision,
    Window,
)
from ensunc.inputs.features import Features
from ensunc.inputs.images.read import ImagesLike, as_images
from ensunc.models.device import choose_device
from ensunc.models.published import load_backbone
from ensunc.runs.outputs import check_output
from ensunc.storage.files import paths_in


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
    plane: Plane | None = None,
    dicom: DicomObjects | None = None,
    layers: Layers = "several",
    precision: Precision = "auto",
    device: Device | None = None,
    progress: bool = True,
) -> Features:
    """Compute each image's features with a frozen backbone, for `Ensemble.fit` or a study.

    Parameters
    ----------
    images : path, list of paths, array or the result of read_images
        The images, in any form that `read_images` takes.
    out : path, optional
        An NPZ file to write. With one, a call that was stopped carries on where it was.
    network : str or path, optional
        A timm name, a model hub id or a folder. The default is DINOv2-small.
    weights : str or path, optional
        A local file of weights for that network, or "none" for random weights.
    image_size : int, optional
        The side, in pixels, of the squares that images are resized to. The default is 128 if the
        first image is no larger, and otherwise 224.
    crop : {"fundus", "centre"}, optional
        Keep a retina's disc, or the middle half of each side.
    window : str or list, optional
        For scans, the values that are shown, as in `read_images`.
    decoding : {"fast", "full"}, optional
        Whether large JPEGs are decoded at a reduced size, which is the default, or whole.
    case_level : int, optional
        Whether a case is a file (0), a folder of files (1) or the folder above that (2).
    plane : {"axial", "acquired"}, optional
        Whether volumes become axial slices, which is the default, or keep their own plane.
    dicom : {"source", "all"}, optional
        Whether only source images are read, which is the default, or every DICOM file with pixels.
    layers : {"several", "last"}, default "several"
        "several" pools four of the backbone's layers, each at several scales, and training chooses
        among them. "last" keeps only the last layer's features, for a file a fifth as large.
    precision : {"auto", "float32", "bfloat16"}, default "auto"
        "auto" is mixed precision on CUDA, and float32 elsewhere.
    device : str or torch.device, optional
        The default is a GPU if there is one.
    progress : bool, default True
        Show progress bars, in a terminal or a notebook.

    Returns
    -------
    Features
        The `values` (case, feature) and the cases' `ids`, with a record of the backbone.

    Examples
    --------
    >>> import numpy as np
    >>> images = np.zeros((3, 32, 32), np.uint8)
    >>> embed(images, network="test_resnet", weights="none", image_size=32).values.shape
    (3, 1568)
    """
    require_one_of("layers", layers, get_args(Layers))
    options = {"network": network, "weights": weights, "image_size": image_size}
    settings = Settings.from_options("uvc", options | {"precision": precision})
    if out is not None:
        if Path(out).suffix != ".npz":
            raise InputError(f"Features are written as NPZ. End the name {out} with .npz.")
        check_output(out, paths_in(images))
    chosen_device = choose_device(device)
    images = as_images(images, crop, window, decoding, case_level, plane, dicom)
    images = images.with_fitted_window(progress)
    if progress and (lines := images.decode_options_used().describe()):
        print(*lines, flush=True)
    backbone = load_backbone(settings, images)
    if out is None:
        features = embed_images(backbone, images, chosen_device, precision, progress)
        return features.last_layer() if layers == "last" else features
    path = Path(out).expanduser()
    return embed_to_file(
        path, backbone, images, chosen_device, precision, progress, layers == "last"
    )
