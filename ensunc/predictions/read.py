"""Other people's predictions: NumPy files, a file per member, tables and any NetCDF."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import xarray as xr

from ensunc.data.findings import as_tree, findings_of, for_finding, named_finding, only
from ensunc.data.labels import as_text
from ensunc.data.marks import with_marks
from ensunc.data.netcdf import load
from ensunc.errors import InputError, format_list, prefix_messages, warn
from ensunc.grades.findings import rows_by_finding
from ensunc.hints import Grade, PathLike
from ensunc.predictions.arrays import FINDING, from_arrays, split_findings, with_zero_logit
from ensunc.predictions.combine import combine
from ensunc.predictions.dataset import as_predictions, same_cases
from ensunc.predictions.layout import DIMS, further_dims
from ensunc.predictions.tabular import BY_CLASS_LOGITS, choose_variable, table_array
from ensunc.storage.files import as_list, existing, read_arrays
from ensunc.tables import columns as named
from ensunc.tables.formats import is_table
from ensunc.tables.read import Where, read_table, select_rows

NETCDF = (".nc", ".nc4", ".cdf", ".netcdf", ".h5")
_ALIASES = {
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
) -> xr.Dataset:
    """Read an ensemble from .nc, .npy or .npz files or tables. Several files are its members.

    A table has the columns case, model and score (a sigmoid's output), with a column `class` or a
    column per class if there are more than two. Scores outside 0 to 1 come back as the variable
    `score` (member, case), which `compare` can rank and `decompose` cannot split.

    Args:
        paths: A file, several files, or a folder with a file per member.
        logits: The values are logits. Only columns named logit_CLASS say so themselves.
        classes: Class names, where the file has none.
        members: The members or models to keep, by name.
        variable: The array or column to read, where there are several.
        dims: For NetCDF, the file's names for member, case and class, in that order. For NumPy
            files, the order of the axes, such as ("case", "member", "class").
        case, where: For tables, as in `read_grades`.
        finding, findings: For a multi-label model: the column or dimension that says which finding
            a score is for; or the columns of scores, or the names of an array's last axis. Each is
            a sigmoid of its own, and the result is a tree.

    >>> np.save("members.npy", np.full((2, 5, 4), 0.25))
    >>> dict(read_predictions("members.npy").sizes)
    {'member': 2, 'case': 5, 'class': 4}
    """
    files = [existing(path) for path in as_list(paths)]
    if len(files) == 1 and files[0].is_dir():
        arrays = [
            p
            for p in files[0].iterdir()
            if p.suffix in (*NETCDF, ".npy", ".npz") and p.name[0] != "."
        ]
        # A JSON file beside the members is far more often their settings.
        files = sorted(
            arrays + [p for p in files[0].iterdir() if is_table(p) and p.suffix != ".json"]
        )
    if not files:
        raise InputError(f"There are no prediction files in {paths}. Check the path.")
    single = len(files) > 1
    contents = [
        _read(path, variable, dims, case, where, single, finding, findings) for path in files
    ]
    if all(list(content) == [""] for content in contents):
        return _ensemble(files, [content[""] for content in contents], logits, classes, members)
    datasets = {}
    for name in contents[0]:
        with prefix_messages(name):
            parts = [named_finding(content, name) for content in contents]
            if any(len(content) != len(contents[0]) for content in contents) or any(
                p is None for p in parts
            ):
                raise InputError("The files hold different findings. Give each the same.")
            datasets[name] = _ensemble(files, parts, logits, for_finding(classes, name), members)  # type: ignore[arg-type]
    return cast(xr.Dataset, as_tree(datasets))


def _ensemble(
    files: list[Path],
    contents: list[xr.Dataset | xr.DataArray],
    logits: bool,
    classes: Sequence[Grade] | None,
    members: Sequence[Grade] | None,
) -> xr.Dataset:
    parts, names = [], []
    for path, content in zip(files, contents, strict=True):
        if "member" not in content.dims:
            content = content.expand_dims(member=[path.stem])
        names += list(each := as_text(content["member"].values))
        if members is not None:
            content = content.isel(member=np.isin(each, as_text(members)))
        if content.sizes["member"]:
            parts.append(
                content
                if isinstance(content, xr.Dataset)
                else as_dataset(content, path, logits, classes)
            )
    if unknown := set(as_text([] if members is None else members)) - set(names):
        raise InputError(
            f"There is no member {format_list(unknown)}. Choose from {format_list(names, 30)}."
        )
    if len(parts) > 1 and any("probability" not in ds for ds in parts):
        scores = [
            ds.probability.isel({"class": 1}, drop=True) if "probability" in ds else ds.score
            for ds in parts
        ]
        scores = [same_cases(each, scores[0], "a later file", "the first") for each in scores]
        return xr.concat(scores, "member").to_dataset(name="score")
    return parts[0] if len(parts) == 1 else combine(parts)


def _read(
    path: Path,
    variable: str | None,
    dims: Sequence[str] | None,
    case: named.Columns,
    where: Where,
    single: bool,
    finding: str | None,
    findings: named.Columns,
) -> Mapping[str, xr.Dataset | xr.DataArray]:
    """By finding; a file without any has its predictions under ""."""
    names = findings.split(",") if isinstance(findings, str) else findings
    if path.suffix.lower() in NETCDF:
        return _netcdf_findings(load(path), path, variable, dims, finding, names)
    if path.suffix.lower() in (".npy", ".npz"):
        if finding is not None:
            raise InputError(f"{path.name} has no columns. Name its last axis with --findings.")
        array = _numpy_array(path, variable, dims, single)
        if names is None:
            return {"": array}
        if "class" not in array.dims:
            raise InputError(f"{path.name} has no axis for the findings. Call it class in --dims.")
        return split_findings(
            array.drop_vars("class", errors="ignore").rename({"class": FINDING}), names
        )
    frame = select_rows(read_table(path), where, only_present=True)
    if finding is not None:
        parts = rows_by_finding(frame, finding)
        return {name: table_array(rows, variable, case) for name, rows in parts.items()}
    if findings is not None:
        columns = named.columns(frame, findings, "--findings")
        return {name: table_array(frame, name, case).rename("score") for name in columns}
    return {"": table_array(frame, variable, case)}


def _netcdf_findings(
    ds: xr.Dataset | xr.DataTree,
    path: Path,
    variable: str | None,
    dims: Sequence[str] | None,
    finding: str | None,
    names: Sequence[str] | None,
) -> dict[str, xr.Dataset | xr.DataArray]:
    if isinstance(ds, xr.DataTree):
        datasets = findings_of(ds)
    elif (dim := finding or FINDING) in ds.dims:
        labels = as_text(ds[dim].values if names is None or dim in ds.coords else names)
        datasets = {name: ds.isel({dim: i}, drop=True) for i, name in enumerate(labels)}
    elif finding is not None or names is not None:
        raise InputError(
            f"{path.name} has no dimension {dim}. Give --finding one of {format_list(ds.dims)}."
        )
    else:
        datasets = {"": ds}
    datasets = only(datasets, names)
    contents: dict[str, xr.Dataset | xr.DataArray] = {}
    for name, each in datasets.items():
        if not is_own(each, variable):
            contents[name] = netcdf_array(each, path, variable, dims)
        else:
            contents[name] = each if further_dims(each.probability) else as_predictions(each)
    return contents


def is_own(ds: xr.Dataset, variable: str | None) -> bool:
    """Whether a file's dataset is already in format 1, whoever wrote it."""
    return (
        variable is None
        and "probability" in ds
        and set(DIMS) <= set(ds.probability.dims)
        and FINDING not in ds.dims
    )


def as_dataset(
    array: xr.DataArray, path: Path, logits: bool, classes: Sequence[Grade] | None
) -> xr.Dataset:
    logits = logits or array.name == BY_CLASS_LOGITS
    if not logits and "logit" in str(array.name).lower():
        raise InputError(f"{path.name} holds {array.name!r}. Pass --logits (logits=True).")
    if "class" in array.dims:
        return from_arrays(
            None if logits else array, logits=array if logits else None, classes=classes
        )
    if logits:
        return from_arrays(logits=with_zero_logit(array), classes=classes)
    if (outside := ((array < 0) | (array > 1)).any("case")).any():
        warn(
            f"In {path.name}, the scores of {format_list(array['member'].values[outside.values])} lie "
            "outside 0 to 1. They can be ranked, but not split; if they are logits, pass --logits."
        )
        return array.to_dataset(name="score")
    return from_arrays(positive=array, classes=classes)


def netcdf_array(
    ds: xr.Dataset, path: Path, variable: str | None, dims: Sequence[str] | None
) -> xr.DataArray:
    names = [
        str(name) for name, v in ds.data_vars.items() if v.dtype.kind == "f" and 1 <= v.ndim <= 3
    ]
    array = ds[choose_variable(names, variable, path.name)].reset_coords(drop=True)
    if "case" in array.dims:
        array = with_marks(array, ds, even_if_none=True)
    if dims is None:
        roles = {
            d: role for d in array.dims for role in DIMS if named.key(str(d)) in _ALIASES[role]
        }
    else:
        roles = {d: role for d, role in zip(dims, DIMS, strict=False) if d in array.dims}
    if len(set(roles.values())) != array.ndim or "case" not in roles.values():
        raise InputError(
            f"{array.name} in {path.name} has the dimensions {format_list(array.dims)}. Say which are "
            "the member, the case and the class, in that order, with --dims."
        )
    return array.rename({old: new for old, new in roles.items() if old != new})


def _numpy_array(
    path: Path, variable: str | None, dims: Sequence[str] | None, single: bool
) -> xr.DataArray:
    arrays = read_arrays(path)
    labels = {
        role: values if values.dtype.kind in "iu" else as_text(values)
        for role in DIMS
        for key, values in arrays.items()
        if key in _ALIASES[role] - {"label", "labels", "grade", "grades"} and values.ndim == 1
    }
    name = choose_variable(
        [k for k, v in arrays.items() if v.dtype.kind == "f" and 1 <= v.ndim <= 3],
        variable,
        path.name,
    )
    values = arrays[name]
    if dims is None and values.ndim == 2 and not single and "member" not in labels:
        raise InputError(
            f"{path.name} has shape {values.shape}. Say what its axes are, with --dims case,class "
            "for one member or --dims member,case for sigmoid outputs."
        )
    usual = {1: DIMS[1:2], 2: DIMS[:2] if "member" in labels else DIMS[1:], 3: DIMS}[values.ndim]
    axes = tuple(dims or usual)
    if len(set(axes) & set(DIMS)) != values.ndim or len(axes) != values.ndim or "case" not in axes:
        raise InputError(
            f"--dims must name the {values.ndim} axes of {path.name}, from {format_list(DIMS)}."
        )
    sizes = dict(zip(axes, values.shape, strict=True))
    wrong = [dim for dim in axes if dim in labels and len(labels[dim]) != sizes[dim]]
    if wrong or (dims is None and "case" not in labels and sizes.get("member", 0) > sizes["case"]):
        raise InputError(
            f"{path.name} has shape {values.shape}, which does not look like ({format_list(axes)}). "
            "Give "
            "the order of its axes with --dims."
        )
    return xr.DataArray(values, {d: labels[d] for d in axes if d in labels}, axes, name=name)
