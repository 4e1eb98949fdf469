"""`read_images`: find the images in folders, zips, tables and arrays, with their case ids."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

import pandas as pd

from ensunc.data.labels import as_ids
from ensunc.errors import InputError, format_count, format_list, require_at_least, require_one_of
from ensunc.grades.answers import are_masks
from ensunc.hints import ArrayLike, Crop, Decoding, DicomObjects, Indexable, PathLike, Plane, Window
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.images.grouping import Grouping
from ensunc.inputs.images.pixels import CROPS
from ensunc.inputs.images.stores import FileStore, MemoryStore, list_images, open_store
from ensunc.inputs.images.windows import normalise_window
from ensunc.inputs.items import find_item_ids
from ensunc.storage.files import existing, paths_in
from ensunc.tables import columns as named
from ensunc.tables.formats import is_table
from ensunc.tables.read import read_table

ImagesLike: TypeAlias = Images | PathLike | Sequence[PathLike] | pd.DataFrame | Indexable
_PATH_COLUMNS = ("path", "filepath", "imagepath", "file", "filename", "folder")


def read_images(
    source: PathLike | Sequence[PathLike] | pd.DataFrame | Indexable,
    *,
    cases: ArrayLike | None = None,
    crop: Crop | None = None,
    window: Window | None = None,
    decoding: Decoding | None = None,
    case_level: int | None = None,
    plane: Plane | None = None,
    dicom: DicomObjects | None = None,
) -> Images:
    """Open the images in folders, zips or NPZ files, or in an array or a torch Dataset.

    Files may be PNG, JPEG, TIFF, DICOM or NIfTI. A file's case id is its name without the
    extension, with its folders if names repeat. A folder that is named like a case holds that
    case's series of slices, or its views.

    Parameters
    ----------
    source : path, list of paths, pandas.DataFrame, array or torch Dataset
        Where the images are. An NPZ file holds the arrays ``images`` and ``case``. A table has
        the columns ``case`` and ``path``, and a row for each of a case's files or folders.
    cases : array_like, optional
        The ids of the images in an array or a Dataset.
    crop : {"fundus", "centre"}, optional
        "fundus" cuts out the disc of a retinal photograph, and "centre" keeps the middle half of
        each side.
    window : str, (float, float) or list of these, optional
        How values of more than 8 bits are mapped to brightness: a name such as "lung", a centre
        and a width such as (40, 400), or a list of up to three, which become the channels. "full"
        is the whole range of the data type. The default is the window used in training, or else
        the one in each file's header, or else one that keeps the contrast of all the images.
    decoding : {"fast", "full"}, optional
        "fast" decodes a large JPEG at a reduced size, and "full" at its full size, which gives
        slightly different pixels. The default is the decoding used in training, or else "fast".
    case_level : int, optional
        What a case is, when no grades say so: 0 for each file, 1 for each folder of files, 2 for
        the folder above that. The default is the level used in training. Without one, each file is
        a case, except that a subfolder with one DICOM study is a single case.
    plane : {"axial", "acquired"}, optional
        Whether volumes become axial slices, or keep the plane in which they were acquired. The
        default is the plane used in training, or else "axial".
    dicom : {"source", "all"}, optional
        "source" leaves out DICOM files such as segmentations, screen captures and localizers, and
        "all" reads every one that has pixels. The default is as in training, or else "source".

    Returns
    -------
    Images
        The cases, with their ``ids``. No image is decoded until it is needed.

    Examples
    --------
    >>> import numpy as np
    >>> read_images(np.zeros((2, 8, 8), np.uint8), cases=["a", "b"]).select(["b"]).read([0]).shape
    (1, 8, 8, 3)
    """
    require_one_of("crop", crop, (None, *CROPS))
    if case_level is not None:
        require_at_least("case_level", case_level, 0)
    options = DecodeOptions(crop, decoding, normalise_window(window), plane=plane, dicom=dicom)
    if are_masks(source):
        raise InputError(
            "These are masks, and not images. Give the images that they were drawn on."
        )
    paths = paths_in(source)
    if isinstance(source, pd.DataFrame) or (len(paths) == 1 and is_table(paths[0])):
        table = source if isinstance(source, pd.DataFrame) else existing(paths[0])
        grouping = _read_path_table(table)
        return Images(grouping, grouping.infer_ids(), options)

    row_labels = None
    if paths:
        stores = tuple(open_store(existing(path).resolve()) for path in paths)
    else:
        data = cast(Indexable, source)
        stores = (MemoryStore(data),)
        if cases is None:
            cases, row_labels = find_item_ids(data)
    if cases is None:
        grouping = Grouping.from_stores(stores, case_level)
        return Images(grouping, grouping.infer_ids(), options, row_labels=row_labels)

    if len(stores) != 1 or len(cases) != stores[0].count:
        raise InputError(
            f"There are {len(cases):,} ids for {stores[0].count:,} images. Give one each."
        )
    ids = as_ids(cases)
    if not stores[0].has_files:
        stores[0].names = list(ids)
    return Images(Grouping.from_stores(stores, level=0), ids, options)


def is_path_table(table: pd.DataFrame | Path) -> bool:
    """Whether a table has only ids and a column 'path', so that it cannot be one of features."""
    if isinstance(table, Path):
        with open(table, "rb") as file:  # The first line spares reading a large table of features.
            header = file.readline(1 << 12)
        if header and b"path" not in header.replace(b"\0", b"").lower():
            return False
        table = read_table(table)
    names = [named.key(str(name)) for name in table.columns]
    return len(names) == 2 and "path" in names and all(map(named.is_usual, names))


def _read_path_table(table: pd.DataFrame | Path) -> Grouping:
    frame = read_table(table)
    column = next((name for name in frame.columns if named.key(name) in _PATH_COLUMNS), None)
    if column is None:
        raise InputError(
            f"{named.source(frame)} has no column 'path'. A table of images has 'case' and 'path'; "
            "a table of numbers goes to `features`."
        )
    ids = named.case_ids(frame, named.case_columns(frame.drop(columns=column), None))
    blank_rows = frame.index[frame[column] == ""]
    if len(blank_rows):
        raise InputError(
            f"{named.source(frame)}, row {format_list(blank_rows)}: the {column} is blank. "
            "Fill it in, or delete the row."
        )
    location = None if isinstance(table, pd.DataFrame) else table.resolve()
    root = location.parent if location else Path.cwd()
    paths = [Path(path).expanduser() for path in frame[column].str.replace("\\", "/")]
    if absent := [str(path) for path in paths if not (root / path).exists()]:
        raise InputError(
            f"{named.source(frame)} names {format_count(len(absent), 'path')} that cannot be "
            f"found: {format_list(absent, 200)}. Correct them; they count from {root}."
        )

    index_by_name: dict[str, int] = {}
    files_by_case = defaultdict(list)
    for case, path in zip(ids, paths, strict=True):
        files = [path]
        if (root / path).is_dir():
            files = [path / name for name in list_images(root / path)]
        if not files:
            raise InputError(f"{root / path} holds no images. Correct the path of case {case}.")
        for file in files:
            index = index_by_name.setdefault(file.as_posix(), len(index_by_name))
            files_by_case[case].append((0, index))
    store = FileStore(root, list(index_by_name), location)
    return Grouping((store,), list(map(tuple, files_by_case.values())), list(files_by_case))


def as_images(
    images: ImagesLike,
    crop: Crop | None = None,
    window: Window | None = None,
    decoding: Decoding | None = None,
    case_level: int | None = None,
    plane: Plane | None = None,
    dicom: DicomObjects | None = None,
) -> Images:
    """Call `read_images`, or apply any of these options to images that are open already."""
    if not isinstance(images, Images):
        images = read_images(images, case_level=case_level)
    current = images.decode_options
    options = DecodeOptions(
        crop or current.crop,
        decoding or current.decoding,
        normalise_window(window) or current.window,
        plane=plane or current.plane,
        dicom=dicom or current.dicom,
    )
    return replace(images, decode_options=options)
