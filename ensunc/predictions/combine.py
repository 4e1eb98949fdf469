"""`combine`: the members of several datasets as one ensemble."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.data.labels import as_text, locate_grades
from ensunc.data.marks import (
    OUT_OF_RANGE,
    SEEN_CASE,
    SEEN_GROUP,
    SEEN_GROUPS,
    flagged,
    marked,
    seen_group_hashes,
    with_seen_groups,
)
from ensunc.errors import InputError, format_list, warn
from ensunc.predictions.dataset import as_predictions, same_cases
from ensunc.predictions.layout import Layout, layout_of
from ensunc.storage.files import to_json

_PER_MEMBER = ("temperatures", "seeds", "epochs_trained")
_FLAGS = (SEEN_CASE, SEEN_GROUP, OUT_OF_RANGE)
# The attributes that say what a score means.
_MEANING = {
    Layout.GRADES: ("measure",),
    Layout.LOW_HIGH: ("measure", "threshold"),
    Layout.MIXTURE: ("measure", "threshold", "raters"),
}


@each_finding
def combine(datasets: Sequence[xr.Dataset]) -> xr.Dataset:
    """Join the members of datasets that predict the same cases, aligned by id and class name.

    A case or group that any member saw stays marked. Cut-offs saved from validation cases
    describe the separate ensembles and are dropped.

    Args:
        datasets: Predictions of one method, with one meaning of their score.

    >>> from ensunc import from_arrays
    >>> a = from_arrays(positive=[[0.1, 0.9]], cases=["x", "y"])
    >>> b = from_arrays(positive=[[0.8, 0.2]], cases=["y", "x"])
    >>> combine([a, b]).probability.sel(case="x").values[:, 1].tolist()
    [0.1, 0.2]
    """
    if isinstance(datasets, xr.Dataset) or not len(datasets):
        raise InputError("combine needs a list of datasets, such as combine([first, second]).")
    first, *rest = map(as_predictions, datasets)
    parts = [first, *(_like(ds, first, f"dataset {i + 2}") for i, ds in enumerate(rest))]
    meaning = _meaning(parts)
    joined = xr.Dataset(attrs=_attributes(parts) | meaning)
    for ds in reversed(parts):
        joined.update(ds.drop_dims("member").drop_vars(["case", "class", *_FLAGS], errors="ignore"))
    for name, variable in first.data_vars.items():
        if "member" in variable.dims and all(name in ds for ds in parts):
            joined[name] = xr.Variable.concat([ds[name].variable for ds in parts], "member")
    for dim in ("case", "class"):
        if labelled := [ds[dim].values for ds in parts if dim in ds.coords]:
            joined = joined.assign_coords({dim: labelled[0]})
    joined = _with_every_mark(joined, parts)
    names = np.concatenate([ds["member"].values.astype(object) for ds in parts])
    named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return joined.assign_coords(member=names if named else np.arange(len(names)))


def _meaning(parts: list[xr.Dataset]) -> dict[str, object]:
    """What the score means, from whichever datasets say."""
    layout, meaning = layout_of(parts[0]), {}
    for key in _MEANING[layout]:
        values = list(dict.fromkeys(ds.attrs[key] for ds in parts if ds.attrs.get(key) is not None))
        if len(values) == 1:
            meaning[key] = values[0]
        elif values and layout is Layout.GRADES:
            warn(f"The datasets are scored by {format_list(values)}. Give score a measure.")
        elif values:
            raise InputError(
                f"The datasets differ in {key} ({format_list(values)}), so they are not members of one "
                "ensemble. Use compare to set them side by side."
            )
    return meaning


def _with_every_mark(joined: xr.Dataset, parts: list[xr.Dataset]) -> xr.Dataset:
    if any("split" in ds for ds in parts):
        split = as_text(joined.split.values).copy()
        for use in ("validation", "train"):
            split[np.any([marked(ds, use) for ds in parts], axis=0)] = use
        joined["split"] = ("case", split)
    for name in _FLAGS:
        if any(name in ds for ds in parts):
            joined[name] = ("case", np.any([flagged(ds, name) for ds in parts], axis=0))
    joined = joined.set_coords(SEEN_CASE) if SEEN_CASE in joined else joined
    return with_seen_groups(joined, frozenset().union(*map(seen_group_hashes, parts)))


def _kind(ds: xr.Dataset) -> dict[str, object]:
    return {
        "method": layout_of(ds).value,
        "classes": ds.sizes["class"],
        "components": ds.sizes.get("component"),
    }


def _like(ds: xr.Dataset, first: xr.Dataset, name: str) -> xr.Dataset:
    wanted = _kind(first)
    for key, value in _kind(ds).items():
        if None not in (value, wanted.get(key)) and value != wanted[key]:
            raise InputError(
                f"{name} has {key} {value} and dataset 1 has {wanted[key]}, so they are not "
                "members of one ensemble. Use compare to set them side by side."
            )
    if "class" in ds.coords and "class" in first.coords:
        ds = ds.isel({"class": locate_grades(first["class"].values, ds["class"].values, name)})
    if "grade" in ds.coords and "grade" in first.coords:
        ds = ds.isel(grade=locate_grades(first.grade.values, ds.grade.values, name))
        ds = ds.assign_coords(grade=first.grade.values)
    return same_cases(ds, first, name, "dataset 1")


def _attributes(parts: list[xr.Dataset]) -> dict[str, object]:
    """The attributes that all share; each dataset's own go under `combined_from`."""
    each = [
        {k: v for k, v in ds.attrs.items() if k not in ("validation", SEEN_GROUPS)} for ds in parts
    ]
    shared = {
        key: value
        for key, value in each[0].items()
        if key not in _PER_MEMBER and all(to_json(a.get(key)) == to_json(value) for a in each)
    }
    for key in _PER_MEMBER:
        if all(key in attrs for attrs in each):
            shared[key] = [value for attrs in each for value in attrs[key]]
    shared["combined_from"] = [{k: v for k, v in a.items() if k not in shared} for a in each]
    return shared
