"""`read_images`: pictures in folders, zips and arrays, with the ids of their cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

import pandas as pd

from ensunc.data.labels import as_ids
from ensunc.errors import InputError, format_count, format_list, require_at_least, require_one_of
from ensunc.hints import ArrayLike, Crop, Decoding, Indexable, PathLike, Window
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.images.grouping import Grouping
from ensunc.inputs.images.pixels import CROPS
from ensunc.inputs.images.stores import Folder, InMemory, Listed, open_store
from ensunc.inputs.images.windows import window_text
from ensunc.inputs.items import carried_ids
from ensunc.storage.files import existing, paths_in
from ensunc.tables import columns as named
from ensunc.tables.formats import is_table
from ensunc.tables.read import read_table

ImagesLike: TypeAlias = Images | PathLike | Sequence[PathLike] | pd.DataFrame | Indexable
_PATHS = ("path", "filepath", "imagepath", "file", "filename", "folder")


def read_images(
    source: PathLike | Sequence[PathLike] | pd.DataFrame | Indexable,
    *,
    cases: ArrayLike | None = None,
    crop: Crop | None = None,
    window: Window | None = None,
    decoding: Decoding | None = None,
    case_level: int | None = None,
) -> Images:
    """Images in folders, zips or NPZ files, or in an array or torch Dataset. None is read yet.

    Files are PNG, JPEG, TIFF, DICOM or NIfTI. A file's id is its name without the extension, with
    its folders if names repeat. A folder that is named like a case holds its series or views.

    Args:
        source: One path or several, or the array or Dataset. An NPZ holds `images` and `case`.
            Or a table of `case` and `path`, with a row for each of a case's files or folders.
        cases: The ids of an array's or Dataset's images.
        crop: "fundus" cuts out a retina's disc; "centre" keeps the middle half of each side.
        window: For values of more than 8 bits: "lung", a centre and width such as (40, 400), or
            a list of up to three as channels. By default that of training, or else a file's own,
            or else one that keeps the contrast of all the images. "full" is the type's range.
        decoding: "fast" decodes a large JPEG at reduced size, and "full" whole, which gives
            slightly other pixels. By default that of training, or else "fast".
        case_level: Where no grades say what a case is: 0 for each file, 1 for each folder of files,
            2 for the folder above. By default as in training, or else each file, or each subfolder
            with one DICOM study.

    >>> import numpy as np
    >>> read_images(np.zeros((2, 8, 8), np.uint8), cases=["a", "b"]).select(["b"]).read([0]).shape
    (1, 8, 8, 3)
    """
    require_one_of("crop", crop, (None, *CROPS))
    if case_level is not None:
        require_at_least("case_level", case_level, 0)
    reading, row_labels, paths = (
        DecodeOptions(crop, decoding, window_text(window)),
        None,
        paths_in(source),
    )
    if isinstance(source, pd.DataFrame) or (len(paths) == 1 and is_table(paths[0])):
        grouping = _listed(source if isinstance(source, pd.DataFrame) else existing(paths[0]))
        return Images(grouping, grouping.ids(), reading)
    if paths:
        stores = tuple(open_store(existing(path).resolve()) for path in paths)
    else:
        stores = (InMemory(data := cast(Indexable, source)),)
        if cases is None:
            cases, row_labels = carried_ids(data)
    if cases is not None and (len(stores) != 1 or len(cases) != stores[0].count):
        raise InputError(
            f"There are {len(cases):,} ids for {stores[0].count:,} images. Give one each."
        )
    if cases is not None and not stores[0].has_files:
        stores[0].names = list(as_ids(cases))
    grouping = Grouping.of(stores, case_level if cases is None else 0)
    ids = grouping.ids() if cases is None else as_ids(cases)
    return Images(grouping, ids, reading, row_labels=row_labels)


def lists_images(table: pd.DataFrame | Path) -> bool:
    """Whether it has no other columns than ids and `path`, and so cannot be features."""
    frame = table if isinstance(table, pd.DataFrame) else None
    if frame is None and Path(str(table)).stat().st_size:
        with open(str(table), "rb") as file:
            if b"path" not in file.readline(1 << 12).replace(b"\0", b"").lower():
                return False
    names = [
        named.key(str(name)) for name in (read_table(table) if frame is None else frame).columns
    ]
    return len(names) == 2 and "path" in names and all(map(named.is_usual, names))


def _listed(table: pd.DataFrame | Path) -> Grouping:
    frame = read_table(table)
    column = next((name for name in frame.columns if named.key(name) in _PATHS), None)
    if column is None:
        raise InputError(
            f"{named.source(frame)} has no column `path`. A table of images has `case` and `path`; "
            "a table of numbers goes to --features."
        )
    ids = named.case_ids(frame, named.case_columns(frame.drop(columns=column), None))
    if (blank := frame[column] == "").any():
        raise InputError(
            f"{named.source(frame)}, row {format_list(frame.index[blank])}: the {column} is blank. "
            "Fill it in, or delete the row."
        )
    location = None if isinstance(table, pd.DataFrame) else table.resolve()
    root = location.parent if location else Path.cwd()
    names: dict[str, int] = {}
    cases: dict[str, list[tuple[int, int]]] = {}
    paths = [Path(path).expanduser() for path in frame[column].str.replace("\\", "/")]
    if absent := [str(path) for path in paths if not (root / path).exists()]:
        raise InputError(
            f"{named.source(frame)} names {format_count(len(absent), 'path')} that cannot be found: "
            f"{format_list(absent, 200)}. Correct them; they count from {root}."
        )
    for case, path in zip(ids, paths, strict=True):
        inside = Folder(root / path).names if (root / path).is_dir() else [""]
        if not inside:
            raise InputError(f"{root / path} holds no images. Correct the path of case {case}.")
        for name in ((path / each).as_posix() for each in inside):
            cases.setdefault(case, []).append((0, names.setdefault(name, len(names))))
    store = Listed(root, list(names), location)
    return Grouping((store,), [tuple(files) for files in cases.values()], list(cases))


def as_images(
    images: ImagesLike,
    crop: Crop | None = None,
    window: Window | None = None,
    decoding: Decoding | None = None,
    case_level: int | None = None,
) -> Images:
    if not isinstance(images, Images):
        return read_images(
            images, crop=crop, window=window, decoding=decoding, case_level=case_level
        )
    given = images.reading
    text = window_text(window) or given.window
    return replace(
        images, reading=DecodeOptions(crop or given.crop, decoding or given.decoding, text)
    )
