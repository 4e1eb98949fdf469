"""Whatever a user passes as inputs, as `Features`, `Images` or raw data for their own module."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import InputError
from ensunc.files import are_paths, as_list, digest, existing, open_zip
from ensunc.inputs import stores
from ensunc.inputs.features import Features, from_numbers, read_features
from ensunc.inputs.images import Images, read_images
from ensunc.inputs.leaks import without_answers
from ensunc.labels import as_text, locate, require_unique
from ensunc.results.dataset import to_numpy
from ensunc.train.device import choose_device
from ensunc.train.networks import seeded


@dataclass(frozen=True)
class Raw:
    """An array or a Dataset that goes to the user's module unchanged."""

    data: Any
    ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.data)

    def take(self, rows: Any) -> "Raw":
        from torch.utils.data import Subset

        data = (
            self.data[rows]
            if isinstance(self.data, np.ndarray)
            else Subset(self.data, np.arange(len(self))[rows].tolist())
        )
        return Raw(data, None if self.ids is None else self.ids[rows])

    def select(self, cases: Any) -> "Raw":
        return self.take(locate(cases, self.ids, "the inputs"))


Inputs = Features | Images | Raw


def row_hashes(inputs: Inputs) -> list[str]:
    with seeded(0, choose_device("cpu")):  # A Dataset may draw random transforms.
        if isinstance(inputs, Images):
            return inputs.hashes()
        rows = (
            inputs.values
            if isinstance(inputs, Features)
            else (stores.item(inputs.data, i) for i in range(len(inputs)))
        )
        return [
            hashlib.sha1(np.ascontiguousarray(row).tobytes(), usedforsecurity=False).hexdigest()
            for row in rows
        ]


def fingerprint(inputs: Inputs) -> str:
    return (
        inputs.digest()
        if isinstance(inputs, Features)
        else digest(row_hashes(inputs), getattr(inputs, "crop", None))
    )


def _holds_images(path: Any) -> bool:
    path = existing(path)
    if path.suffix == ".npz":
        with open_zip(path) as archive:
            return "images.npy" in archive.namelist()
    if path.suffix == ".npy":
        return stores.Npz(path).handle().ndim > 2
    return path.is_dir() or path.suffix.lower() in (".zip", *stores.SUFFIXES)


def adapt(x: Any, custom: bool, cases: Any = None) -> Inputs:
    found = _adapt(x, custom)
    if not len(found):
        raise InputError("The inputs hold no cases. Pass at least one.")
    if cases is None:
        return found
    ids = as_text(to_numpy(cases))
    require_unique(ids, "The case ids")
    if len(ids) != len(found):
        raise InputError(f"There are {len(ids):,} ids for {len(found):,} inputs. Give one each.")
    return replace(found, ids=ids)


def matched(inputs: Any, grades: xr.Dataset) -> Any:
    """The inputs of the graded cases, in their order, without columns that give the answer away."""
    if inputs.ids is not None and "case" in grades.coords:
        inputs = inputs.select(grades.case.values)
    elif len(inputs) != grades.sizes["case"]:
        raise InputError(
            f"There are {len(inputs):,} inputs and {grades.sizes['case']:,} graded cases. Without "
            "ids they are matched by position: give ids to both, or the same cases."
        )
    return without_answers(inputs, grades) if isinstance(inputs, Features) else inputs


def _adapt(x: Any, custom: bool) -> Inputs:
    if isinstance(x, Features | Images | Raw):
        return x
    if isinstance(x, pd.DataFrame):
        return read_features(x)
    if are_paths(x):
        paths = as_list(x)
        return (
            read_images(paths)
            if len(paths) > 1 or _holds_images(paths[0])
            else read_features(paths[0])
        )
    ids = None
    if isinstance(x, xr.DataArray):
        x = x.transpose("case", ...) if "case" in x.dims else x
        ids = as_text(x["case"].values) if "case" in x.coords else None
    if hasattr(x, "shape") or (isinstance(x, list) and not (x and isinstance(x[0], tuple))):
        x = to_numpy(x)
    elif not (hasattr(x, "__getitem__") and hasattr(x, "__len__")):
        raise InputError(
            f"Inputs cannot be a {type(x).__name__}. Pass an array, a tensor, a DataFrame, a path "
            "or an indexable Dataset (not a DataLoader)."
        )
    if custom or not len(x):
        return Raw(x, ids)
    if stores.item(x, 0).ndim > 1:
        return read_images(x, cases=ids)
    return from_numbers(
        x if isinstance(x, np.ndarray) else np.stack([stores.item(x, i) for i in range(len(x))]),
        ids,
    )
