"""A study's inputs, from what is given as images and as features."""

from collections.abc import Collection, Mapping

import numpy as np

from ensunc.errors import InputError
from ensunc.hints import Indexable
from ensunc.inputs.adapt import InputsLike, as_inputs, features_or_images
from ensunc.inputs.base import Inputs
from ensunc.inputs.feature_files import read_features
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.pixels import is_plain_image
from ensunc.inputs.images.read import ImagesLike, as_images
from ensunc.inputs.items import item
from ensunc.inputs.multimodal import IMAGE, TABLE, MultimodalInputs
from ensunc.storage.files import existing, open_zip, paths_in


def study_inputs(
    images: ImagesLike | None,
    features: InputsLike | None,
    own_network: bool,
    words: Collection[str] = (),
) -> Inputs:
    """A user's own network gets arrays that are neither images nor rows as they are."""
    if images is None and features is None:
        raise InputError("Give the inputs as images (--images), features (--features) or both.")
    parts = {}
    if images is not None:
        parts[IMAGE] = _of_images(images, own_network)
    if features is not None:
        parts[TABLE] = _of_features(as_inputs(features, words), own_network)
    if len(parts) == 1:
        return next(iter(parts.values()))
    if not isinstance(parts[TABLE], Features) or isinstance(parts[IMAGE], MultimodalInputs):
        raise InputError("Beside images, features are one row of numbers a case. Give a table.")
    return MultimodalInputs.of(parts)


def are_pictures(images: ImagesLike, own_network: bool) -> bool:
    """Whether they are read as images: not embedded already, and no arrays for a user's module."""
    if paths := paths_in(images):
        if len(paths) > 1 or (path := existing(paths[0])).suffix != ".npz":
            return True
        with open_zip(path) as archive:
            return not {"features.npy", "about.npy"} <= set(archive.namelist())
    if isinstance(images, Inputs | Mapping):
        return isinstance(images, Images)
    if own_network and isinstance(images, Indexable) and not hasattr(images, "columns"):
        return not len(images) or is_plain_image(item(images, 0).shape)
    return True


def _of_images(images: ImagesLike, own_network: bool) -> Inputs:
    if are_pictures(images, own_network):
        return as_images(images)
    given = read_features(paths[0]) if (paths := paths_in(images)) else as_inputs(images)
    if not own_network and not given.from_images:
        raise InputError("These are not images, or features of images. Give them as --features.")
    return given


def _of_features(given: Inputs, own_network: bool) -> Inputs:
    if not isinstance(given, Images):
        if isinstance(given, MultimodalInputs):
            given = given.aligned()
        dimensions = [part.ndim for part in given.batch(np.arange(1)).values()]
        if own_network and (len(dimensions) > 1 or dimensions[0] > 2):
            return given
    inputs = features_or_images(given)
    if isinstance(inputs, Images):
        raise InputError("These features are images. Give them as --images.")
    return inputs


def study_parts(inputs: Inputs) -> list[Inputs]:
    """The images or features, and then any table that comes with images."""
    if isinstance(inputs, MultimodalInputs) and list(inputs.parts) == [IMAGE, TABLE]:
        image, table = inputs.parts.values()
        if isinstance(table, Features):
            return [image, table]
    return [inputs]
