"""`read_images`: pictures in folders, zips and arrays, with the ids of their cases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np

from ensunc.errors import InputError, one_of
from ensunc.files import existing, paths_in
from ensunc.hints import ArrayLike, Crop, Decoding, Indexable, PathLike, Window
from ensunc.inputs.images import Images
from ensunc.inputs.items import carried_ids
from ensunc.inputs.locate import stem
from ensunc.inputs.pixels import CROPS
from ensunc.inputs.reading import Reading
from ensunc.inputs.stores import InMemory, open_store
from ensunc.inputs.windows import window_text
from ensunc.labels import as_ids, as_text, require_unique

ImagesLike: TypeAlias = Images | PathLike | Sequence[PathLike] | Indexable


def read_images(
    source: PathLike | Sequence[PathLike] | Indexable,
    *,
    cases: ArrayLike | None = None,
    crop: Crop | None = None,
    window: Window | None = None,
    decoding: Decoding | None = None,
) -> Images:
    """Images in folders, zips or NPZ files, or in an array or torch Dataset. None is read yet.

    A file's id is its name without the extension, with its folders if names repeat.

    Args:
        source: One path or several, or the array or Dataset. An NPZ holds `images` and `case`.
        cases: The ids of an array's or Dataset's images.
        crop: "fundus" cuts out a retina's disc; "centre" keeps the middle half of each side.
        window: For values of more than 8 bits: "lung", a centre and width such as (40, 400), or
            a list of up to three as channels. By default that of training, or else a file's own,
            or else one that keeps the contrast of all the images. "full" is the type's range.
        decoding: "fast" decodes a large JPEG at reduced size, and "full" whole, which gives
            slightly other pixels. By default that of training, or else "fast".

    >>> read_images(np.zeros((2, 8, 8), np.uint8), cases=["a", "b"]).select(["b"]).read([0]).shape
    (1, 8, 8, 3)
    """
    one_of("crop", crop, (None, *CROPS))
    reading, row_labels = Reading(crop, decoding, window_text(window)), None
    if paths := paths_in(source):
        stores = tuple(open_store(existing(path).resolve()) for path in paths)
    else:
        stores = (InMemory(data := cast(Indexable, source)),)
        if cases is None:
            cases, row_labels = carried_ids(data)
    if cases is not None:
        if len(stores) != 1 or len(cases) != stores[0].count:
            raise InputError(
                f"There are {len(cases):,} ids for {stores[0].count:,} images. Give one each."
            )
        stores[0].names = list(as_ids(cases))
    places = np.array(
        [(s, i) for s, store in enumerate(stores) for i in range(store.count)], dtype=int
    )
    images = Images(stores, places.reshape(-1, 2), None, reading, row_labels=row_labels)
    if any(store.names is None for store in stores):
        return images
    ids = names = images.names()
    if all(store.has_files for store in stores):
        for shorten in (stem, lambda name: stem(name.rpartition("/")[2])):
            short = [shorten(name) for name in names]
            counts = Counter(short)
            ids = [s if counts[s] == 1 else long for s, long in zip(short, ids, strict=True)]
    require_unique(ids, "The images' names")
    return replace(images, ids=as_text(np.array(ids, dtype=object)))


def as_images(
    images: ImagesLike,
    crop: Crop | None = None,
    window: Window | None = None,
    decoding: Decoding | None = None,
) -> Images:
    if not isinstance(images, Images):
        return read_images(images, crop=crop, window=window, decoding=decoding)
    given = images.reading
    text = window_text(window) or given.window
    return replace(images, reading=Reading(crop or given.crop, decoding or given.decoding, text))
