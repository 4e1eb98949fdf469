"""`read_masks`: find raters' outlines in a table, in a folder for each rater, or in an array."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeGuard

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_ids, as_text, positions
from ensunc.data.maps import spatial_dims
from ensunc.errors import InputError, format_count, format_list, suppress_warnings, warn
from ensunc.grades.case_columns import read_case_variables
from ensunc.grades.case_table import CaseTable
from ensunc.grades.checks import check_letter_case
from ensunc.grades.layouts import unify_spelling
from ensunc.grades.read import read_grades
from ensunc.grades.roles import ColumnRoles
from ensunc.hints import PathLike
from ensunc.inputs.images.locate import stem
from ensunc.inputs.images.stores import SUFFIXES, FileStore, open_store
from ensunc.masks.classes import Classes, MaskClasses
from ensunc.masks.collection import Masks, MaskSource
from ensunc.storage.files import existing, paths_in
from ensunc.tables import columns as named
from ensunc.tables.cells import is_missing
from ensunc.tables.formats import is_table
from ensunc.tables.read import Table, Where, read_table, select_rows

_PATH_COLUMNS = ("mask", "maskpath", "maskfile", "path", "filepath", "segmentation")
# A table's rows, indexed as its file's are, and the mask on each.
_Listing = tuple[pd.DataFrame, list[MaskSource]]


def read_masks(
    source: Table | xr.DataArray | np.ndarray,
    *,
    classes: Classes = None,
    group: str | None = None,
    where: Where = None,
    case_table: Table | None = None,
) -> Masks:
    """Open several raters' outlines, in PNG, TIFF, NIfTI or DICOM SEG files or in an array.

    A rater who did not see a case has no mask of it. One who saw nothing has an empty mask.

    Parameters
    ----------
    source : path, pandas.DataFrame, xarray.DataArray or numpy.ndarray
        A table with the columns `case`, `path` and perhaps `rater`, whose paths count from the
        table's folder. Or a folder or a zip with a subfolder for each rater, whose files are named
        after the cases. Or an array (case, rater, [z,] y, x), in which a mask that is all NaN or
        all -1 is missing.
    classes : list of str or dict, optional
        The names of the classes that have the values 1, 2 and so on, or a dict from names to
        values or to colours such as "#ff0000". The background is 0, and whatever the dict
        lists under "background". The segments of DICOM SEG are matched by name. A single class,
        which is the default, has the value 1 or 255.
    group : str, optional
        The column of patients or slides. One with a usual name is found by itself.
    where : dict, str or list of str, optional
        The rows to keep, as `{"site": "north"}` or `"site=north"`.
    case_table : path or pandas.DataFrame, optional
        A separate table with a row for each case, and columns such as its patient and site.

    Returns
    -------
    Masks
        The cases, with their ``ids``. No mask is decoded until it is needed, as by ``read(case)``.

    Examples
    --------
    >>> masks = read_masks(np.array([[[[0, 1, 1]], [[0, 0, 1]]]]))
    >>> masks.read(0).sum(["y", "x"]).values.tolist()
    [2, 1]
    """
    mask_classes = MaskClasses.parse(classes)
    listed, sources = _list_masks(source)
    if not listed.index.is_unique:  # The rows that come from one record of JSON share its number.
        listed = listed.set_axis(np.arange(len(listed)) + 1)
    cases = None
    if case_table is not None:
        cases = CaseTable.read(case_table, listed, None, {"group": group}, where)
        where = cases.other_conditions(where)
        group = group if "group" in cases.roles_elsewhere else None
    frame = select_rows(listed, where)
    numbers = listed.index.get_indexer(frame.index)
    ds = _describe_cases(frame, group).assign(reading_mask=("reading", numbers))
    ds = cases.add_to(ds, None) if cases else ds
    kept = [sources[number] for number in ds["reading_mask"].values]
    paths = map(existing, paths_in(source))
    folder = next((path.resolve() for path in paths if path.is_dir()), None)
    return Masks(ds.drop_vars("reading_mask"), mask_classes, kept, folder)


def lists_masks(source: object) -> TypeGuard[Table]:
    """Whether a table, a folder or a zip that was given for the grades holds masks instead.

    A table of grades may name each case's image too. So a table counts only if it has no column of
    grades, and gives most readings of a case a file of their own.
    """
    paths = paths_in(source)
    if not isinstance(source, pd.DataFrame) and len(paths) != 1:
        return False
    table = source if isinstance(source, pd.DataFrame) else Path(paths[0]).expanduser()
    try:
        if isinstance(table, Path) and (table.is_dir() or table.suffix.lower() == ".zip"):
            return bool(open_store(table).count) and not _holds_grades(table)
        if isinstance(table, Path) and not _may_name_images(table):
            return False
        with suppress_warnings():
            frame = read_table(table)
            column = _path_column(frame)
            if column is None or named.usual_column(frame, "grade", [column]):
                return False
            ids = named.case_ids(frame, named.case_columns(frame, None, or_usual=True))
    except (InputError, OSError):  # Reading it as grades will say what is wrong.
        return False
    files = frame[column][frame[column].str.lower().str.endswith(SUFFIXES)]
    has_several = pd.Series(ids, frame.index)[files.drop_duplicates().index].duplicated().any()
    return bool(has_several) and files.nunique() > len(files) / 2


def _holds_grades(folder: Path) -> bool:
    """The raters' tables may lie beside the images that they graded."""
    try:
        with suppress_warnings():
            read_grades(folder)
    except InputError:
        return False
    return True


def _may_name_images(path: Path) -> bool:
    """A look at the start of a text file spares reading a large table of grades twice."""
    with path.open("rb") as file:
        start = file.read(1 << 16).replace(b"\0", b"").lower()
    return path.suffix.lower() in (".xlsx", ".parquet") or any(
        suffix.encode() in start for suffix in SUFFIXES
    )


def _path_column(frame: pd.DataFrame) -> str | None:
    by_key = {named.key(name): name for name in frame.columns}
    return next((by_key[name] for name in _PATH_COLUMNS if name in by_key), None)


def _describe_cases(frame: pd.DataFrame, group: str | None) -> xr.Dataset:
    roles = ColumnRoles(named.case_columns(frame, None, or_usual=True))
    roles.group = named.find_role_column(frame, "group", group, roles.case)
    roles.rater = named.usual_column(frame, "rater", roles.taken())
    roles.split = named.usual_column(frame, "split", roles.taken())
    row_case, ids = pd.factorize(named.case_ids(frame, roles.case))
    check_letter_case(ids, frame)
    raters = unify_spelling(frame[roles.rater]) if roles.rater else as_text([""] * len(frame))
    is_repeated = pd.DataFrame({"case": row_case, "rater": raters}).duplicated() & (raters != "")
    if is_repeated.any():
        warn(
            f"A rater has more than one mask of {format_list(ids[row_case[is_repeated]])}. Each "
            "counts as the mask of another rater."
        )
    variables = read_case_variables(frame, roles, row_case, ids, None)
    ds = xr.Dataset({name: ("case", values) for name, values in variables.items()}, {"case": ids})
    ds = ds.assign(reading_case=("reading", ids[row_case]), reading_rater=("reading", raters))
    return ds.assign_attrs(columns={"group": roles.group} if roles.group else {})


def _list_masks(source: Table | xr.DataArray | np.ndarray) -> _Listing:
    if isinstance(source, pd.DataFrame):
        return _from_table(read_table(source), Path.cwd())
    if isinstance(source, xr.DataArray | np.ndarray):
        return _from_array(source)
    if (isinstance(source, Sequence) and not isinstance(source, str)) or not paths_in(source):
        raise InputError(
            f"The masks are a {type(source).__name__}. Give one table, folder, zip or array."
        )
    path = existing(source)
    if is_table(path, or_text=True):
        return _from_table(read_table(path), path.resolve().parent)
    return _from_folders(path)


def _from_table(frame: pd.DataFrame, root: Path) -> _Listing:
    column = _path_column(frame)
    if column is None:
        raise InputError(
            f"{named.source(frame)} has no column path. A table of masks has the columns case, "
            "rater and path, and a row for each mask."
        )
    is_blank = is_missing(frame[column])
    if is_blank.all():
        raise InputError(f"The column {column} of {named.source(frame)} is blank. Fill it in.")
    unseen = is_blank & frame.ne("").any(axis=1).to_numpy()
    if unseen.any():
        warn(
            f"In {named.source(frame)}, row {format_list(frame.index[unseen])} has no {column}, "
            "so that rater did not see the case. If they saw nothing, give them an empty mask."
        )
    frame = frame[~is_blank]
    names = [str(Path(text.replace("\\", "/")).expanduser()) for text in frame[column]]
    if absent := [name for name in names if not (root / name).is_file()]:
        raise InputError(
            f"{named.source(frame)} names {format_count(len(absent), 'mask')} that cannot be "
            f"found: {format_list(absent, 20)}. Correct the paths, which count from {root}."
        )
    repeated = pd.Series([(root / name).resolve() for name in names]).duplicated().to_numpy()
    if repeated.any():
        warn(
            f"In {named.source(frame)}, row {format_list(frame.index[repeated])} names a file that "
            f"an earlier row has too. Check that {column} holds each rater's own mask."
        )
    store = FileStore(root, names, None)
    sources = [MaskSource(x, partial(store.read, i), root / x) for i, x in enumerate(names)]
    return frame.drop(columns=column), sources


def _from_folders(path: PathLike) -> _Listing:
    store = open_store(Path(path))
    parts = [PurePosixPath(name).parts for name in store.names or ()]
    while parts and len({each[0] for each in parts}) == 1 and min(map(len, parts)) > 2:
        parts = [each[1:] for each in parts]  # A zip often holds one folder with everything in it.
    if not store.has_files:
        raise InputError(f"Load {path} with numpy.load, and give the array itself.")
    if min(map(len, parts)) < 2:
        raise InputError(
            f"{path} has masks that are not in a rater's subfolder. Give each rater one, with "
            "files named after the cases, or give a table with the columns case, rater and path."
        )
    rows = [(stem("/".join(case)), rater) for rater, *case in parts]
    frame = _listing_frame(rows, str(path))
    if frame["rater"].nunique() > frame["case"].nunique() > 1:
        warn(
            f"{path} is read as {frame['rater'].nunique():,} raters, such as {rows[0][1]}, and "
            f"{frame['case'].nunique():,} cases. If each subfolder is a case, give a table instead."
        )
    root = store.root if isinstance(store, FileStore) else None
    read = {PurePosixPath(name).parts[0] for name in store.names or ()}
    subfolders = [each.name for each in root.glob("[!._]*") if each.is_dir()] if root else []
    if unread := sorted(set(subfolders) - read):
        warn(
            f"In {path}, {format_list(unread)} holds no PNG, TIFF, NIfTI or DICOM SEG, and is left "
            "out. If it is a rater's, convert its masks."
        )
    sources = [
        MaskSource(name, partial(store.read, index), root / name if root else None)
        for index, name in enumerate(store.names or ())
    ]
    return frame, sources


def _from_array(masks: xr.DataArray | np.ndarray) -> _Listing:
    if masks.ndim not in (4, 5):
        raise InputError(f"The masks have the shape {masks.shape}. Give (case, rater, [z,] y, x).")
    if isinstance(masks, np.ndarray) and masks.ndim == 5 and masks.shape[-1] in (3, 4):
        warn(
            f"Masks of the shape {masks.shape} count as volumes. If they are RGB, give one channel."
        )
    dims = ["case", "rater", *spatial_dims(masks.ndim - 2)]
    if not isinstance(masks, xr.DataArray):
        masks = xr.DataArray(masks, dims=dims)
    if set(masks.dims) != set(dims):
        raise InputError(
            f"The masks have the dimensions {format_list(masks.dims)}. Rename them to "
            f"{format_list(dims)}."
        )
    ordered = masks.transpose(*dims)
    ids = as_ids(ordered["case"].values)
    raters = (
        as_text(ordered["rater"].values) if "rater" in masks.coords else [""] * ordered.shape[1]
    )

    def load(case: int, rater: int) -> np.ndarray:
        return ordered.variable[case, rater].values

    present = [
        (case, rater)
        for case, rater in np.ndindex(*ordered.shape[:2])
        if not np.all(pd.isna(values := load(case, rater)) | (values == -1))
    ]
    if not present:
        raise InputError("Every mask in the array is missing. Give at least one.")
    frame = _listing_frame([(ids[case], raters[rater]) for case, rater in present], "the array")
    for name, column in ordered.coords.items():
        if column.dims == ("case",) and name != "case":
            frame[str(name)] = as_text(column.values)[positions(frame["case"], ids)]
    return frame, [MaskSource(f"rater {r}", partial(load, c, r)) for c, r in present]


def _listing_frame(rows: list[tuple[str, str]], name: str) -> pd.DataFrame:
    frame = pd.DataFrame(rows, np.arange(len(rows)) + 1, ["case", "rater"], dtype=object)
    frame.attrs["source"] = name
    return frame
