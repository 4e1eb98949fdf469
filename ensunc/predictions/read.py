"""`read_predictions`: read any ensemble's predictions from NetCDF files, NumPy files or tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import xarray as xr

from ensunc.data.findings import (
    UNNAMED,
    as_tree,
    findings_of,
    for_finding,
    named_finding,
    select_findings,
)
from ensunc.data.labels import as_text
from ensunc.data.marks import with_marks
from ensunc.data.netcdf import load
from ensunc.errors import InputError, format_list, prefix_messages, warn
from ensunc.grades.findings import rows_by_finding
from ensunc.hints import Grade, PathLike
from ensunc.predictions.arrays import FINDING, add_zero_logit, split_findings
from ensunc.predictions.combine import join_members
from ensunc.predictions.dataset import as_predictions, as_regression, build_dataset, same_cases
from ensunc.predictions.layout import DIMS, extra_dims
from ensunc.predictions.regression import is_regression
from ensunc.predictions.tabular import PER_CLASS_LOGITS, choose_variable, table_to_array
from ensunc.storage.files import as_list, existing, read_arrays
from ensunc.tables import columns as named
from ensunc.tables.formats import is_table
from ensunc.tables.read import Where, read_table, select_rows

NETCDF = (".nc", ".nc4", ".cdf", ".netcdf", ".h5")
_NUMPY_SUFFIXES = (".npy", ".npz")
# The names that other programs give to each dimension.
_DIM_ALIASES = {
    "member": {
        *named.USUAL["member"],
        "members",
        "models",
        "ensemble",
        "realization",
        "draw",
        "run",
    },
    "case": {*named.USUAL["case"], "cases", "ids", "samples", "images", "obs", "example", "index"},
    "class": {"class", "classes", "label", "labels", "category", "grade", "grades"},
}
# In an NPZ file, these arrays are more likely each case's true label than the names of the classes.
_TRUE_LABEL_ARRAYS = {"label", "labels", "grade", "grades"}
# One finding in one file: a dataset in the package's own format, or else a bare array of scores.
_Content: TypeAlias = xr.Dataset | xr.DataArray


def read_predictions(
    paths: PathLike | Sequence[PathLike],
    *,
    logits: bool = False,
    classes: Sequence[Grade] | None = None,
    members: Sequence[Grade] | None = None,
    variable: str | None = None,
    dims: Sequence[str] | None = None,
    case: named.Columns = None,
    where: Where = None,
    finding: str | None = None,
    findings: named.Columns = None,
) -> xr.Dataset | xr.DataTree:
    """Read an ensemble's predictions from NetCDF files, NumPy files or tables.

    A table has the columns ``case``, ``model`` and ``score``, which is the output of a sigmoid.
    With more than two classes, it has a column ``class`` too, or a column for each class.

    Parameters
    ----------
    paths : path or list of paths
        One file, several files, or a folder of files. Several files hold different members.
    logits : bool, default False
        Whether the values are logits. Columns that are named ``logit_CLASS`` always are.
    classes : sequence, optional
        The names of the classes, if the file has none.
    members : sequence, optional
        The names of the members or models to keep. The default is all of them.
    variable : str, optional
        The array or column to read, if there are several.
    dims : sequence of str, optional
        For NetCDF, the file's names for member, case and class, in that order. For NumPy files,
        the order of the axes, such as ``("case", "member", "class")``.
    case : str or list of str, optional
        For tables, the column or columns of case ids, as in `read_grades`.
    where : dict or str, optional
        For tables, the rows to keep, as in `read_grades`.
    finding : str, optional
        For a multi-label model, the column or dimension that says which finding a score is for.
    findings : str or list of str, optional
        For a multi-label model, the columns that hold each finding's scores, or the names along
        an array's last axis. Each is the output of a separate sigmoid.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        A dataset with ``probability`` (member, case, class), or a tree with one for each finding.
        If any scores lie outside 0 to 1, the dataset has ``score`` (member, case) instead, which
        `compare` can rank but `decompose` cannot split.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/members.npy", np.full((2, 5, 4), 0.25))
    ...     ds = read_predictions(f"{folder}/members.npy")
    >>> dict(ds.sizes)
    {'member': 2, 'case': 5, 'class': 4}
    """
    files = _list_files(paths)
    finding_names = findings.split(",") if isinstance(findings, str) else findings

    def read_file(path: Path) -> Mapping[str, _Content]:
        if path.suffix.lower() in NETCDF:
            return _read_netcdf(path, variable, dims, finding, finding_names)
        if path.suffix.lower() not in _NUMPY_SUFFIXES:
            return _read_table(path, variable, case, where, finding, findings)
        if finding is not None:
            raise InputError(f"{path.name} has no columns. Name its last axis with `findings`.")
        array = _read_numpy(path, variable, dims, is_one_member=len(files) > 1)
        return _split_last_axis(array, path, finding_names)

    contents = [read_file(path) for path in files]
    datasets = {}
    for name in contents[0]:
        with prefix_messages(name):
            parts = _pick_finding(contents, name)
            class_names = classes if name == UNNAMED else for_finding(classes, name)
            datasets[name] = _join_files(files, parts, logits, class_names, members)
    return datasets[UNNAMED] if list(datasets) == [UNNAMED] else as_tree(datasets)


def _list_files(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    files = [existing(path) for path in as_list(paths)]
    if len(files) == 1 and files[0].is_dir():
        files = sorted(filter(_may_hold_a_member, files[0].iterdir()))
    if not files:
        raise InputError(f"There are no prediction files in {paths}. Check the path.")
    return files


def _may_hold_a_member(path: Path) -> bool:
    if path.suffix in (*NETCDF, *_NUMPY_SUFFIXES):
        return not path.name.startswith(".")
    # A JSON file beside the members far more often holds their settings than predictions.
    return is_table(path) and path.suffix != ".json"


def _pick_finding(contents: list[Mapping[str, _Content]], name: str) -> list[_Content]:
    parts = []
    for content in contents:
        part = named_finding(content, name)
        if part is None or len(content) != len(contents[0]):
            raise InputError("The files hold different findings. Give each the same.")
        parts.append(part)
    return parts


def _join_files(
    files: list[Path],
    contents: list[_Content],
    logits: bool,
    classes: Sequence[Grade] | None,
    members: Sequence[Grade] | None,
) -> xr.Dataset:
    datasets = []
    available: list[str] = []
    for path, content in zip(files, contents, strict=True):
        if "member" not in content.dims:
            content = content.expand_dims(member=[path.stem])
        names = as_text(content["member"].values)
        available.extend(names)
        if members is not None:
            content = content.isel(member=np.isin(names, as_text(members)))
        if not content.sizes["member"]:
            continue
        if isinstance(content, xr.DataArray):
            content = as_dataset(content, path, logits, classes)
        datasets.append(content)
    if members is not None and (unknown := set(as_text(members)) - set(available)):
        raise InputError(
            f"There is no member {format_list(unknown)}. Choose from {format_list(available, 30)}."
        )
    if len(datasets) == 1:
        return datasets[0]
    if not datasets:
        raise InputError("The dataset has no members. Select at least one.")
    if all("probability" in ds for ds in datasets) or any(map(is_regression, datasets)):
        return join_members(datasets)
    scores = [
        ds.probability.isel({"class": 1}, drop=True) if "probability" in ds else ds.score
        for ds in datasets
    ]
    scores = [same_cases(score, scores[0], "a later file", "the first") for score in scores]
    return xr.concat(scores, "member").to_dataset(name="score")


def as_dataset(
    array: xr.DataArray, path: Path, logits: bool, classes: Sequence[Grade] | None
) -> xr.Dataset:
    """Convert a file's array of probabilities, logits or raw scores to a dataset."""
    logits = logits or array.name == PER_CLASS_LOGITS
    if not logits and "logit" in str(array.name).lower():
        raise InputError(f"{path.name} holds {array.name!r}. Pass `logits=True`.")
    labels = {"class": classes}
    if "class" in array.dims:
        return build_dataset("logits" if logits else "probability", array, labels)
    if logits:
        return build_dataset("logits", add_zero_logit(array), labels)
    is_outside = ((array < 0) | (array > 1)).any("case").values
    if is_outside.any():
        warn(
            f"In {path.name}, the scores of {format_list(array['member'].values[is_outside])} lie "
            "outside 0 to 1. They can be ranked, but not split; if they are logits, pass "
            "`logits=True`."
        )
        return array.to_dataset(name="score")
    return build_dataset("positive", array, labels)


def _read_table(
    path: Path,
    variable: str | None,
    case: named.Columns,
    where: Where,
    finding: str | None,
    findings: named.Columns,
) -> dict[str, xr.DataArray]:
    frame = select_rows(read_table(path), where, only_present=True)
    if finding is not None:
        frames = rows_by_finding(frame, finding)
        return {name: table_to_array(rows, variable, case) for name, rows in frames.items()}
    if findings is not None:
        columns = named.columns(frame, findings, "`findings`")
        return {name: table_to_array(frame, name, case).rename("score") for name in columns}
    return {UNNAMED: table_to_array(frame, variable, case)}


def _read_netcdf(
    path: Path,
    variable: str | None,
    dims: Sequence[str] | None,
    finding: str | None,
    finding_names: Sequence[str] | None,
) -> dict[str, _Content]:
    loaded = load(path)
    dim = finding or FINDING
    if isinstance(loaded, xr.DataTree):
        datasets = findings_of(loaded)
    elif dim in loaded.dims:
        if finding_names is None or dim in loaded.coords:
            labels = as_text(loaded[dim].values)
        else:
            labels = as_text(finding_names)
        datasets = {name: loaded.isel({dim: i}, drop=True) for i, name in enumerate(labels)}
    elif finding is not None or finding_names is not None:
        raise InputError(
            f"{path.name} has no dimension {dim}. Give `finding` one of {format_list(loaded.dims)}."
        )
    else:
        datasets = {UNNAMED: loaded}
    contents: dict[str, _Content] = {}
    for name, ds in select_findings(datasets, finding_names).items():
        if variable is None and is_regression(ds):
            contents[name] = as_regression(ds)
        elif not is_native_format(ds, variable):
            contents[name] = netcdf_array(ds, path, variable, dims)
        elif extra_dims(ds.probability):
            contents[name] = ds
        else:
            contents[name] = as_predictions(ds)
    return contents


def is_native_format(ds: xr.Dataset, variable: str | None) -> bool:
    """Whether a file's dataset is in the package's own format already, whoever wrote it."""
    return (
        variable is None
        and "probability" in ds
        and set(DIMS) <= set(ds.probability.dims)
        and FINDING not in ds.dims
    )


def _could_be_scores(array: np.ndarray | xr.DataArray) -> bool:
    return array.dtype.kind == "f" and 1 <= array.ndim <= 3


def netcdf_array(
    ds: xr.Dataset, path: Path, variable: str | None, dims: Sequence[str] | None
) -> xr.DataArray:
    """Pick the predictions out of another program's dataset, and rename their dimensions."""
    candidates = [str(name) for name, array in ds.data_vars.items() if _could_be_scores(array)]
    array = ds[choose_variable(candidates, variable, path.name)].reset_coords(drop=True)
    if "case" in array.dims:
        array = with_marks(array, ds, even_if_none=True)
    if dims is None:
        renames = {
            old: new
            for old in array.dims
            for new in DIMS
            if named.key(str(old)) in _DIM_ALIASES[new]
        }
    else:
        renames = {old: new for old, new in zip(dims, DIMS, strict=False) if old in array.dims}
    if len(set(renames.values())) != array.ndim or "case" not in renames.values():
        raise InputError(
            f"{array.name} in {path.name} has the dimensions {format_list(array.dims)}. Say which "
            "are the member, the case and the class, in that order, with `dims`."
        )
    return array.rename({old: new for old, new in renames.items() if old != new})


def _read_numpy(
    path: Path, variable: str | None, dims: Sequence[str] | None, is_one_member: bool
) -> xr.DataArray:
    arrays = read_arrays(path)
    labels = {}
    for dim in DIMS:
        for name, array in arrays.items():
            if name in _DIM_ALIASES[dim] - _TRUE_LABEL_ARRAYS and array.ndim == 1:
                labels[dim] = array if array.dtype.kind in "iu" else as_text(array)
    candidates = [name for name, array in arrays.items() if _could_be_scores(array)]
    name = choose_variable(candidates, variable, path.name)
    values = arrays[name]

    if dims:
        axes = tuple(dims)
    elif values.ndim == 1:
        axes = ("case",)
    elif values.ndim == 3:
        axes = DIMS
    elif "member" in labels:
        axes = ("member", "case")
    elif is_one_member:
        axes = ("case", "class")
    else:
        raise InputError(
            f"{path.name} has shape {values.shape}. Say what its axes are, with "
            "`dims=['case', 'class']` for one member or `dims=['member', 'case']` for sigmoid "
            "outputs."
        )
    if len(set(axes) & set(DIMS)) != values.ndim or len(axes) != values.ndim or "case" not in axes:
        raise InputError(
            f"`dims` must name the {values.ndim} axes of {path.name}, from {format_list(DIMS)}."
        )
    sizes = dict(zip(axes, values.shape, strict=True))
    coords = {dim: labels[dim] for dim in axes if dim in labels}
    labels_fit = all(len(coords[dim]) == sizes[dim] for dim in coords)
    is_guessed = dims is None and "case" not in labels
    if not labels_fit or (is_guessed and sizes.get("member", 0) > sizes["case"]):
        raise InputError(
            f"{path.name} has shape {values.shape}, which does not look like "
            f"({format_list(axes)}). Give the order of its axes with `dims`."
        )
    return xr.DataArray(values, coords, axes, name=name)


def _split_last_axis(
    array: xr.DataArray, path: Path, finding_names: Sequence[str] | None
) -> dict[str, xr.DataArray]:
    if finding_names is None:
        return {UNNAMED: array}
    if "class" not in array.dims:
        raise InputError(f"{path.name} has no axis for the findings. Call it class in `dims`.")
    array = array.drop_vars("class", errors="ignore").rename({"class": FINDING})
    return split_findings(array, finding_names)
