"""Read a study's inputs from what is given as `images` and as `features`."""

from collections.abc import Collection, Mapping

import numpy as np

from ensunc.config.study import StudyConfig
from ensunc.errors import InputError, warn
from ensunc.hints import Indexable
from ensunc.inputs.adapt import InputsLike, as_inputs, features_or_images, window_for_floats
from ensunc.inputs.base import Inputs
from ensunc.inputs.feature_files import read_features
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.pixels import is_plain_image
from ensunc.inputs.images.read import ImagesLike, as_images
from ensunc.inputs.items import item
from ensunc.inputs.multimodal import IMAGE, TABLE, MultimodalInputs
from ensunc.storage.files import existing, open_zip, paths_in


def training_inputs(config: StudyConfig, on_masks: bool = False) -> Inputs:
    images, custom_network = config.images, config.settings.is_custom and not on_masks
    window = config.window
    if on_masks and window is None:
        window = window_for_floats(images)
    if images is not None and _are_images(images, custom_network):
        images = as_images(
            images,
            config.crop,
            window,
            config.decoding,
            plane=config.plane,
            dicom=config.dicom,
        )
    else:
        for name in ("crop", "window", "decoding", "plane", "dicom"):
            if getattr(config, name) is not None:
                warn(f"`{name}` has no effect, since the inputs are not images. Leave it out.")
    return read_inputs(images, config.features, custom_network)


def read_inputs(
    images: ImagesLike | None,
    features: InputsLike | None,
    custom_network: bool,
    categorical_columns: Collection[str] = (),
) -> Inputs:
    """Arrays that are neither images nor rows of numbers reach a custom network as they are."""
    if images is None and features is None:
        raise InputError("Give the inputs as `images`, as `features` or as both.")
    parts = {}
    if images is not None:
        parts[IMAGE] = _read_images(images, custom_network)
    if features is not None:
        parts[TABLE] = _read_features(as_inputs(features, categorical_columns), custom_network)
    if len(parts) == 1:
        return next(iter(parts.values()))
    if not isinstance(parts[TABLE], Features) or isinstance(parts[IMAGE], MultimodalInputs):
        raise InputError("Beside images, features are one row of numbers a case. Give a table.")
    return MultimodalInputs.of(parts)


def _are_images(images: ImagesLike, custom_network: bool) -> bool:
    """They are not if they were embedded already, or are other arrays for a custom network."""
    if paths := paths_in(images):
        if len(paths) > 1 or (path := existing(paths[0])).suffix != ".npz":
            return True
        with open_zip(path) as archive:
            return not {"features.npy", "about.npy"} <= set(archive.namelist())
    if isinstance(images, Inputs | Mapping):
        return isinstance(images, Images)
    if custom_network and isinstance(images, Indexable) and not hasattr(images, "columns"):
        return not len(images) or is_plain_image(item(images, 0).shape)
    return True


def _read_images(images: ImagesLike, custom_network: bool) -> Inputs:
    if _are_images(images, custom_network):
        return as_images(images)
    paths = paths_in(images)
    given = read_features(paths[0]) if paths else as_inputs(images)
    if not custom_network and not given.from_images:
        raise InputError("These are not images, or features of images. Give them as `features`.")
    return given


def _read_features(given: Inputs, custom_network: bool) -> Inputs:
    if not isinstance(given, Images):
        if isinstance(given, MultimodalInputs):
            given = given.aligned()
        dimensions = [part.ndim for part in given.batch(np.arange(1)).values()]
        if custom_network and (len(dimensions) > 1 or dimensions[0] > 2):
            return given
    inputs = features_or_images(given)
    if isinstance(inputs, Images):
        raise InputError("These features are images. Give them as `images`.")
    return inputs


def input_parts(inputs: Inputs) -> list[Inputs]:
    """Return the images or the features, followed by any table that comes beside images."""
    if isinstance(inputs, MultimodalInputs) and list(inputs.parts) == [IMAGE, TABLE]:
        image, table = inputs.parts.values()
        if isinstance(table, Features):
            return [image, table]
    return [inputs]
