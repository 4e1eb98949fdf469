"""Whatever a user passes as inputs, as `Inputs` that are matched with the grades."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Literal, TypeAlias, TypeVar, cast, get_args

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_ids, as_text, positions
from ensunc.errors import InputError, format_list, warn
from ensunc.hints import Array, ArrayLike, Indexable, PathLike
from ensunc.inputs.arrays import Arrays, Items
from ensunc.inputs.base import Inputs
from ensunc.inputs.feature_files import FeatureTable, features_in
from ensunc.inputs.features import Features, from_numbers
from ensunc.inputs.images import stores
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.read import is_table, lists_images, read_images
from ensunc.inputs.items import carried_ids
from ensunc.inputs.leaks import without_answers
from ensunc.inputs.multimodal import MultimodalInputs
from ensunc.predictions.dataset import to_numpy
from ensunc.storage.files import existing, open_zip, paths_in

OnePart: TypeAlias = (
    Inputs | FeatureTable | pd.DataFrame | PathLike | Sequence[PathLike] | Array | Indexable
)
InputsLike: TypeAlias = OnePart | Mapping[str, OnePart]
# Text that an input carries may be its id as it is, or a path whose name or stem is.
LabelForm: TypeAlias = Literal["whole", "name", "stem"]
_Inputs = TypeVar("_Inputs", bound=Inputs)


def as_inputs(x: InputsLike, words: Collection[str] = ()) -> Inputs:
    """In a table, the columns `words` hold categories, whatever these rows suggest."""
    inputs = _of_its_kind(x, words)
    if not len(inputs):
        raise InputError("The inputs hold no cases. Pass at least one.")
    return inputs


def with_cases(inputs: _Inputs, cases: ArrayLike | None) -> _Inputs:
    """The inputs under these ids, if there are any."""
    if cases is None:
        return inputs
    ids = as_ids(to_numpy(cases))
    if len(ids) != len(inputs):
        raise InputError(f"There are {len(ids):,} ids for {len(inputs):,} inputs. Give one each.")
    return inputs.with_ids(ids)


def _of_its_kind(x: InputsLike, words: Collection[str]) -> Inputs:
    if isinstance(x, Mapping) and all(isinstance(name, str) for name in x):
        if len(x) < 2:
            raise InputError("A dict of inputs names two or more parts. Pass one part as it is.")
        return MultimodalInputs.of({name: as_inputs(part, words) for name, part in x.items()})
    if isinstance(x, FeatureTable):
        return x.read(words)
    if isinstance(x, pd.DataFrame):
        return read_images(x) if lists_images(x) else features_in(x, words=words)
    if isinstance(x, xr.DataArray):
        x = x.transpose("case", ...) if "case" in x.dims else x
        return Arrays(x.values, as_text(x["case"].values) if "case" in x.coords else None)
    if isinstance(x, Inputs):
        return x
    if paths := paths_in(x):
        if len(paths) > 1 or _holds_images(paths[0]):
            return read_images(paths)
        return features_in(paths[0], words=words)
    if hasattr(x, "shape") or (
        isinstance(x, list) and not (x and isinstance(x[0], tuple | Mapping))
    ):
        return Arrays(to_numpy(x))
    if isinstance(x, Indexable):
        return Items(x, np.arange(len(x)), *carried_ids(x))
    raise InputError(
        f"Inputs cannot be a {type(x).__name__}. Pass an array, a tensor, a DataFrame, a path or "
        "an indexable Dataset (not a DataLoader)."
    )


def _holds_images(location: PathLike) -> bool:
    path = existing(location)
    if path.suffix == ".npz":
        with open_zip(path) as archive:
            return "images.npy" in archive.namelist()
    if is_table(path):
        return lists_images(path)
    if path.suffix == ".npy":
        return stores.Npz(path).handle().ndim > 2
    return path.is_dir() or path.suffix.lower() == ".zip" or stores.is_image_file(path)


def for_built_in_networks(inputs: Inputs) -> Inputs:
    if not isinstance(inputs, MultimodalInputs):
        return features_or_images(inputs)
    several = inputs.each(features_or_images)
    if sum(isinstance(part, Images) for part in several.parts.values()) > 1:
        raise InputError(
            "The built-in networks read one set of images. Give a case's views as its folder or in "
            "a table of case and path, or pass your own module as network=."
        )
    return several


def features_or_images(inputs: Inputs) -> Features | Images:
    """Inputs of any kind as one of the two that the built-in networks read."""
    if isinstance(inputs, Features | Images):
        return inputs
    first = list(inputs.batch(np.arange(1)).values())
    if all(part.ndim <= 2 for part in first):
        parts = inputs.in_memory() or inputs.batch(np.arange(len(inputs)))
        columns = list(parts.values())
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
        return replace(from_numbers(values, inputs.ids), row_labels=inputs.row_labels)
    if len(first) > 1:
        raise InputError(
            "The built-in networks read one image, or a row of numbers, and these inputs have "
            "several parts. Pass them as a dict, or your own module as network=."
        )
    return replace(read_images(_OneByOne(inputs), cases=inputs.ids), row_labels=inputs.row_labels)


class _OneByOne:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.repeatable = inputs, inputs.in_memory() is not None

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, row: int) -> np.ndarray:
        (part,) = self.inputs.batch(np.array([row])).values()
        return part[0]


def match_to_grades(inputs: _Inputs, grades: xr.Dataset) -> _Inputs:
    """The inputs of the graded cases, in their order, without columns that give the answer away."""
    if isinstance(inputs, MultimodalInputs):
        return cast(_Inputs, inputs.each(lambda part: match_to_grades(part, grades)))
    inputs = with_labels_as_ids(inputs, label_form(inputs, grades))
    if inputs.ids is None and inputs.row_labels is not None and "case" in grades.coords:
        _warn_if_not_in_order(inputs.row_labels, grades)
    if inputs.ids is not None and "case" in grades.coords:
        inputs = inputs.select(grades.case.values)
    elif len(inputs) != grades.sizes["case"]:
        raise InputError(
            f"There are {len(inputs):,} inputs and {grades.sizes['case']:,} graded cases. Without "
            "ids they are matched by position: give ids to both, or the same cases."
        )
    if isinstance(inputs, Features):
        return cast(_Inputs, without_answers(inputs, grades))
    return inputs


def label_form(inputs: Inputs, grades: xr.Dataset) -> LabelForm | None:
    """How text that came with the inputs names the graded cases, if it does."""
    labels = inputs.row_labels
    if inputs.ids is not None or labels is None or "case" not in grades.coords:
        return None
    for form in get_args(LabelForm) if labels.dtype.kind == "O" else ():
        if (positions(grades.case.values, _in_form(labels, form)) >= 0).all():
            return form
    return None


def _in_form(labels: np.ndarray, form: LabelForm) -> list[str]:
    if form == "whole":
        return list(labels)
    names = [label.replace("\\", "/").rpartition("/")[2] for label in labels]
    return names if form == "name" else [PurePath(name.removesuffix(".gz")).stem for name in names]


def with_labels_as_ids(inputs: _Inputs, form: LabelForm | None) -> _Inputs:
    labels = inputs.row_labels
    if form is None or inputs.ids is not None or labels is None or labels.dtype.kind != "O":
        return inputs
    return with_cases(inputs, _in_form(labels, form))


def _warn_if_not_in_order(labels: np.ndarray, grades: xr.Dataset) -> None:
    rows = positions(grades.case.values, labels)
    if labels.dtype.kind == "O":
        warn(
            f"The inputs are matched with the grades by position, since their text "
            f"({format_list(labels, 2)}) is not the case ids ({format_list(grades.case.values, 2)}). To "
            "match by id, pass cases=."
        )
    elif (rows >= 0).all() and not np.array_equal(rows, np.arange(len(rows))):
        warn(
            "The inputs are matched with the grades by position, though their index holds the "
            "case ids in another order. To match by id, name the index `case`, or pass cases=."
        )
