"""The three layouts of predictions. Analysis goes by layout, so a new method needs none of it."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text, normalise_text
from ensunc.errors import InputError, format_list, warn

DIMS = ("member", "case", "class")
PREDICTED = {
    "probability": DIMS,
    "component_weight": ("member", "case", "component"),
    "component_probability": ("member", "case", "component", "class"),
}
LOW_HIGH = ("low", "high")


class Layout(Enum):
    """Each has the name of the built-in method that writes it."""

    GRADES = "uvc"
    LOW_HIGH = "dup"
    MIXTURE = "panel"


@dataclass(frozen=True)
class GradeScale:
    """How many grades there are, with their names and values if they have any."""

    size: int
    labels: list[str] | None = None
    values: list[float] | None = None

    @classmethod
    def of(cls, grades: xr.Dataset) -> "GradeScale":
        labels = list(as_text(grades.grade.values)) if "grade" in grades.coords else None
        values = grades.grade_value.values.tolist() if "grade_value" in grades else None
        return cls(grades.sizes["grade"], labels, values)

    @property
    def value_array(self) -> np.ndarray | None:
        return None if self.values is None else np.array(self.values)


def layout_of(ds: xr.Dataset) -> Layout:
    if "component_weight" in ds:
        return Layout.MIXTURE
    method = ds.attrs.get("method")
    if method == Layout.MIXTURE.value:
        raise InputError("This panel dataset has lost its component variables. Keep them with it.")
    named_so = tuple(ds["class"].values[:3]) == LOW_HIGH and "grade" not in ds.coords
    if method == Layout.LOW_HIGH.value or (named_so and method != Layout.GRADES.value):
        return Layout.LOW_HIGH
    return Layout.GRADES


def low_then_high(ds: xr.Dataset) -> xr.Dataset:
    """A `dup` dataset with its classes in order: by name if they are so named, else by position."""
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
            "The classes high and low are taken for grades. Say so with method='uvc'. If they are "
            "high and low disagreement, say method='dup', or put low first."
        )


def laid_out(predicted: dict[str, np.ndarray], layout: Layout, scale: GradeScale) -> xr.Dataset:
    """Arrays named as in `PREDICTED`, as a dataset with its classes labelled."""
    # float32 rounds a probability to 1 from a logit of 17, and a score may be that probability.
    binary = predicted["probability"].shape[-1] == 2 and layout is not Layout.MIXTURE
    dtype = np.float64 if binary else np.float32
    ds = xr.Dataset({name: (PREDICTED[name], p.astype(dtype)) for name, p in predicted.items()})
    if layout is Layout.LOW_HIGH:
        return ds.assign_coords({"class": list(LOW_HIGH)})
    if scale.labels is not None:
        ds = ds.assign_coords({"class": scale.labels, "grade": scale.labels})
    if scale.values is not None:
        ds["grade_value"] = ("grade", scale.values)
    return ds


def further_dims(array: xr.DataArray) -> list[str]:
    """Those of a map, such as y and x, beside case, class and any member."""
    if not {"case", "class"} <= set(array.dims) or ("member" not in array.dims and array.ndim < 4):
        return []
    return [str(dim) for dim in array.dims if dim not in DIMS]
