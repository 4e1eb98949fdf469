"""The three layouts of a dataset of predictions.

Analysis depends on the layout and not on the training method, so a new method can reuse it all.
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text, normalise_text
from ensunc.errors import InputError, format_list, warn
from ensunc.predictions.regression import ContinuousScale, regression_dataset

DIMS = ("member", "case", "class")
# The variables that an ensemble predicts, with their dimensions.
PREDICTED = {
    "probability": DIMS,
    "component_weight": ("member", "case", "component"),
    "component_probability": ("member", "case", "component", "class"),
}
LOW_HIGH = ("low", "high")


class Layout(Enum):
    """What the predictions are. Each value is the built-in method that writes that layout."""

    # A distribution over the grades, or over a measurement's values.
    GRADES = "uvc"
    # The probabilities of low and of high disagreement.
    LOW_HIGH = "dup"
    # A mixture of such distributions.
    MIXTURE = "panel"


@dataclass(frozen=True)
class GradeScale:
    """How many grades there are, with their names and values if they have any.

    Measurements have no grades, and a `continuous` scale instead.
    """

    size: int
    labels: list[str] | None = None
    values: list[float] | None = None
    continuous: ContinuousScale | None = None

    @classmethod
    def of(cls, grades: xr.Dataset) -> "GradeScale":
        labels = list(as_text(grades.grade.values)) if "grade" in grades.coords else None
        values = grades.grade_value.values.tolist() if "grade_value" in grades else None
        return cls(grades.sizes["grade"], labels, values)

    @property
    def value_array(self) -> np.ndarray | None:
        return None if self.values is None else np.array(self.values)


def layout_of(ds: xr.Dataset) -> Layout:
    if {"component_weight", "component_mask", "rater_variance"} & ds.keys():
        return Layout.MIXTURE
    if "probability" not in ds:
        return Layout.GRADES
    method = ds.attrs.get("method")
    if method == Layout.MIXTURE.value and ds["probability"].ndim <= len(DIMS):
        raise InputError("This panel dataset has lost its component variables. Keep them with it.")
    is_named_low_high = tuple(ds["class"].values[:3]) == LOW_HIGH and "grade" not in ds.coords
    if method == Layout.LOW_HIGH.value or (is_named_low_high and method != Layout.GRADES.value):
        return Layout.LOW_HIGH
    return Layout.GRADES


def order_low_high(ds: xr.Dataset) -> xr.Dataset:
    """Label the two classes low and high: by name if they are so named, or else by position."""
    classes = tuple(map(normalise_text, as_text(ds["class"].values)))
    if classes == LOW_HIGH[::-1]:
        ds = ds.isel({"class": [1, 0]})
    elif len(classes) != len(LOW_HIGH) or (classes != LOW_HIGH and set(classes) & set(LOW_HIGH)):
        raise InputError(
            f"dup has the classes low and high, not {format_list(classes)}. Keep both."
        )
    return ds.assign_coords({"class": list(LOW_HIGH)})


def warn_if_high_low(classes: tuple[object, ...]) -> None:
    if classes == LOW_HIGH[::-1]:
        warn(
            "The classes high and low are taken for grades. Say so with "
            "`from_arrays(method='uvc')`. If they are high and low disagreement, say "
            "`from_arrays(method='dup')`, or put low first."
        )


def predictions_dataset(
    predicted: dict[str, np.ndarray], layout: Layout, scale: GradeScale
) -> xr.Dataset:
    """Build a dataset from arrays that are named as in `PREDICTED` or `REGRESSION`."""
    if scale.continuous and layout is not Layout.LOW_HIGH:
        return regression_dataset(predicted, scale.continuous)
    # With two classes the score is one probability, and float32 rounds it to 1 from a logit of 17.
    is_binary = predicted["probability"].shape[-1] == 2 and layout is not Layout.MIXTURE
    dtype = np.float64 if is_binary else np.float32
    ds = xr.Dataset({name: (PREDICTED[name], p.astype(dtype)) for name, p in predicted.items()})
    if layout is Layout.LOW_HIGH:
        return ds.assign_coords({"class": list(LOW_HIGH)})
    if scale.labels is not None:
        ds = ds.assign_coords({"class": scale.labels, "grade": scale.labels})
    if scale.values is not None:
        ds["grade_value"] = ("grade", scale.values)
    return ds


def extra_dims(array: xr.DataArray) -> list[str]:
    """The spatial dimensions of a map of predictions, such as y and x. Other arrays have none."""
    if not {"case", "class"} <= set(array.dims):
        return []
    if "member" not in array.dims and array.ndim < 4:  # A third dimension may be the members.
        return []
    return [str(dim) for dim in array.dims if dim not in DIMS]
