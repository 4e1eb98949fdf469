"""Convert whatever a user passes as inputs to `Inputs`, and match them with the grades."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Literal, TypeAlias, TypeVar, cast, get_args

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_ids, as_text, positions
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.answers import are_masks
from ensunc.hints import Array, ArrayLike, Indexable, PathLike
from ensunc.inputs.arrays import Arrays, DatasetItems
from ensunc.inputs.base import Inputs
from ensunc.inputs.feature_files import FeatureTable, load_features
from ensunc.inputs.features import Features, build_features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.pixels import is_in_unit_range
from ensunc.inputs.images.read import is_path_table, read_images
from ensunc.inputs.images.stores import NumpyStore, is_image_file
from ensunc.inputs.images.windows import fit_window, robust_range
from ensunc.inputs.items import find_item_ids
from ensunc.inputs.leaks import drop_leaking_columns
from ensunc.inputs.multimodal import MultimodalInputs
from ensunc.predictions.dataset import to_numpy
from ensunc.storage.files import existing, open_zip, paths_in
from ensunc.tables.formats import is_table

_SingleInputLike: TypeAlias = (
    Inputs | FeatureTable | pd.DataFrame | PathLike | Sequence[PathLike] | Array | Indexable
)
InputsLike: TypeAlias = _SingleInputLike | Mapping[str, _SingleInputLike]
# Which part of an input's text label is its case id: the whole label or, if the label is a path,
# the file's name with or without its extension.
LabelForm: TypeAlias = Literal["whole", "name", "stem"]
_Inputs = TypeVar("_Inputs", bound=Inputs)


def as_inputs(x: InputsLike, categorical: Collection[str] = ()) -> Inputs:
    """`categorical` names a table's columns that hold categories, even if they look numeric."""
    inputs = _convert(x, categorical)
    if not len(inputs):
        raise InputError("The inputs hold no cases. Pass at least one.")
    return inputs


def _convert(x: InputsLike, categorical: Collection[str]) -> Inputs:
    if are_masks(x):
        raise InputError("These are masks, and not images. Give the images first, then the masks.")
    if isinstance(x, Mapping) and all(isinstance(name, str) for name in x):
        if len(x) < 2:
            raise InputError("A dict of inputs names two or more parts. Pass one part as it is.")
        return MultimodalInputs.of({name: as_inputs(part, categorical) for name, part in x.items()})
    if isinstance(x, FeatureTable):
        return x.read(categorical)
    if isinstance(x, pd.DataFrame):
        return read_images(x) if is_path_table(x) else load_features(x, categorical=categorical)
    if isinstance(x, xr.DataArray):
        x = x.transpose("case", ...) if "case" in x.dims else x
        return Arrays(x.values, as_text(x["case"].values) if "case" in x.coords else None)
    if isinstance(x, Inputs):
        return x
    if paths := paths_in(x):
        if len(paths) > 1 or _holds_images(paths[0]):
            return read_images(paths)
        return load_features(paths[0], categorical=categorical)
    if _is_array_like(x):
        return Arrays(to_numpy(x))
    if isinstance(x, Indexable):
        return DatasetItems(x, np.arange(len(x)), *find_item_ids(x))
    raise InputError(
        f"Inputs cannot be a {type(x).__name__}. Pass an array, a tensor, a DataFrame, a path or "
        "an indexable Dataset. For a DataLoader, pass its dataset, and its options as `loader`."
    )


def _is_array_like(x: object) -> bool:
    if isinstance(x, list):  # A list of tuples or dicts is a Dataset.
        return not x or not isinstance(x[0], tuple | Mapping)
    return hasattr(x, "shape")


def _holds_images(location: PathLike) -> bool:
    path = existing(location)
    if path.suffix == ".npz":
        with open_zip(path) as archive:
            return "images.npy" in archive.namelist()
    if is_table(path):
        return is_path_table(path)
    if path.suffix == ".npy":
        return NumpyStore(path).handle().ndim > 2
    return path.is_dir() or path.suffix.lower() == ".zip" or is_image_file(path)


def with_cases(inputs: _Inputs, cases: ArrayLike | None) -> _Inputs:
    """Give the inputs these case ids, unless `cases` is None."""
    if cases is None:
        return inputs
    ids = as_ids(to_numpy(cases))
    if len(ids) != len(inputs):
        raise InputError(f"There are {len(ids):,} ids for {len(inputs):,} inputs. Give one each.")
    return inputs.with_ids(ids)


def categorical_columns(inputs: Inputs) -> list[str]:
    parts = inputs.parts.values() if isinstance(inputs, MultimodalInputs) else [inputs]
    return [name for part in parts if isinstance(part, Features) for name in part.categories]


def for_built_in_networks(inputs: Inputs) -> Inputs:
    """Convert the inputs, or each of their parts, to features or images."""
    if not isinstance(inputs, MultimodalInputs):
        return features_or_images(inputs)
    converted = inputs.map_parts(features_or_images)
    if sum(isinstance(part, Images) for part in converted.parts.values()) > 1:
        raise InputError(
            "The built-in networks read one set of images. Give a case's views as its folder or in "
            "a table of case and path, or pass your own module as `Ensemble(network=...)`."
        )
    return converted


def features_or_images(inputs: Inputs) -> Features | Images:
    """Treat rows of numbers as features, and arrays with more dimensions as images."""
    if isinstance(inputs, Features | Images):
        return inputs
    first_case = inputs.batch(np.arange(1))
    if all(part.ndim <= 2 for part in first_case.values()):
        parts = inputs.in_memory() or inputs.batch(np.arange(len(inputs)))
        columns = list(parts.values())
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
        return replace(build_features(values, inputs.ids), row_labels=inputs.row_labels)
    if len(first_case) > 1:
        raise InputError(
            "The built-in networks read one image, or a row of numbers, and these inputs have "
            "several parts. Pass them as a dict, or your own module as `Ensemble(network=...)`."
        )
    return replace(read_images(_AsDataset(inputs), cases=inputs.ids), row_labels=inputs.row_labels)


def as_whole_images(inputs: Inputs) -> Images:
    """Take the inputs that go with masks."""
    images = None if isinstance(inputs, MultimodalInputs) else features_or_images(inputs)
    if not isinstance(images, Images):
        raise InputError("Masks are predicted from one image or volume a case. Give only those.")
    return images


def window_for_floats(x: object) -> tuple[float, float] | None:
    """Fit a window to an array of floats outside 0 to 1, such as standardised images."""
    values = to_numpy(x) if hasattr(x, "dtype") else None
    if values is None or values.dtype.kind != "f" or is_in_unit_range(values):
        return None
    return fit_window([robust_range(case) for case in values])


class _AsDataset:
    """Inputs with one part, indexed one case at a time as a torch Dataset is."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.repeatable = inputs.in_memory() is not None

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, row: int) -> np.ndarray:
        (part,) = self.inputs.batch(np.array([row])).values()
        return part[0]


def match_to_grades(inputs: _Inputs, grades: xr.Dataset) -> _Inputs:
    """Select the inputs of the graded cases in their order, and drop columns that leak grades."""
    if isinstance(inputs, MultimodalInputs):
        return cast(_Inputs, inputs.map_parts(lambda part: match_to_grades(part, grades)))
    inputs = select_graded(inputs, grades)
    if isinstance(inputs, Features):
        return cast(_Inputs, drop_leaking_columns(inputs, grades))
    return inputs


def select_graded(inputs: _Inputs, grades: xr.Dataset) -> _Inputs:
    if isinstance(inputs, MultimodalInputs):
        return cast(_Inputs, inputs.map_parts(lambda part: select_graded(part, grades)))
    inputs = with_labels_as_ids(inputs, label_form(inputs, grades))
    if inputs.ids is None and inputs.row_labels is not None and "case" in grades.coords:
        _warn_if_labels_differ(inputs.row_labels, grades)
    if inputs.ids is not None and "case" in grades.coords:
        inputs = inputs.select(grades.case.values)
    elif len(inputs) != grades.sizes["case"]:
        raise InputError(
            f"There are {len(inputs):,} inputs and {grades.sizes['case']:,} graded cases. Without "
            "ids they are matched by position: give ids to both, or the same cases."
        )
    return inputs


def label_form(inputs: Inputs, grades: xr.Dataset) -> LabelForm | None:
    """Find the form, if there is one, in which the inputs' text labels name all graded cases."""
    labels = _text_labels(inputs)
    if labels is None or "case" not in grades.coords:
        return None
    for form in get_args(LabelForm):
        if (positions(grades.case.values, _shorten_labels(labels, form)) >= 0).all():
            return form
    return None


def with_labels_as_ids(inputs: _Inputs, form: LabelForm | None) -> _Inputs:
    labels = _text_labels(inputs)
    if form is None or labels is None:
        return inputs
    return with_cases(inputs, _shorten_labels(labels, form))


def _text_labels(inputs: Inputs) -> np.ndarray | None:
    """The row labels of inputs that have no ids, if those labels are text."""
    labels = inputs.row_labels
    if inputs.ids is not None or labels is None or labels.dtype.kind != "O":
        return None
    return labels


def _shorten_labels(labels: np.ndarray, form: LabelForm) -> list[str]:
    if form == "whole":
        return list(labels)
    names = [label.replace("\\", "/").rpartition("/")[2] for label in labels]
    if form == "name":
        return names
    return [PurePath(name.removesuffix(".gz")).stem for name in names]


def _warn_if_labels_differ(labels: np.ndarray, grades: xr.Dataset) -> None:
    rows = positions(grades.case.values, labels)
    if labels.dtype.kind == "O":
        warn(
            "The inputs are matched with the grades by position, since their text "
            f"({format_list(labels, 2)}) is not the case ids "
            f"({format_list(grades.case.values, 2)}). To match by id, pass `cases`."
        )
    elif (rows >= 0).all() and not np.array_equal(rows, np.arange(len(rows))):
        warn(
            "The inputs are matched with the grades by position, though their index holds the "
            "case ids in another order. To match by id, name the index 'case', or pass `cases`."
        )
