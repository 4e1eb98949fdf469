"""A kind of case to train without, and how far each case is from those that are left."""

import operator
import re
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text, grade_key, normalise_text, number
from ensunc.errors import InputError, format_list
from ensunc.grades.case_columns import variable_name
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.outliers import range_without_outliers
from ensunc.inputs.scaling import FeatureScaler
from ensunc.measures.spread import blocks
from ensunc.study.inputs import study_parts

_CONDITION = re.compile(r"\s*(.+?)\s*(>=|<=|!=|==|=|>|<)\s*(.+?)\s*")
_ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_REGION_SHARE = 0.15
_MOST_FOR_DIRECTION = 5000
_COMPONENTS = 3
_MOST_VALUES = 256


@dataclass(frozen=True)
class Kind:
    cases: np.ndarray
    description: str


def named_kind(condition: str, grades: xr.Dataset, inputs: Features) -> Kind:
    """The cases that meet a condition such as "size>15" or "site=B". A blank meets none."""
    if not (match := _CONDITION.fullmatch(condition)):
        raise InputError(
            f'--withhold is {condition!r}; write it as "COLUMN>VALUE", with >, >=, <, <=, = or !=. '
            "In a shell, it needs the quotes."
        )
    column, sign, value = match.groups()
    cells = _cells(column, grades, inputs)
    if sign in _ORDERS:
        numbers, limit = np.array([number(cell) for cell in cells], dtype=float), number(value)
        if limit is None or np.isnan(numbers).all():
            raise InputError(
                f"--withhold {condition}: {sign} compares numbers, and "
                f"{value if limit is None else column!r} has none. Give one "
                "condition with a bare number, or use = or != for words."
            )
        cases = _ORDERS[sign](numbers, limit)
    else:
        equal = np.array([grade_key(cell) for cell in cells]) == grade_key(value)
        if not equal.any():
            raise InputError(
                f"No case has {column}={value}. Use one of {format_list(sorted(set(cells) - {''}))}."
            )
        cases = ~equal & (cells != "") if sign == "!=" else equal
    return Kind(cases, f"cases with {column} {sign} {value}")


def _cells(column: str, grades: xr.Dataset, inputs: Features) -> np.ndarray:
    """A case column's values as text or, if there is none of that name, a feature's."""
    of_cases = {str(name): str(name) for name, v in grades.data_vars.items() if v.dims == ("case",)}
    if group := grades.attrs.get("columns", {}).get("group"):
        of_cases[group] = "group"
    keys = {normalise_text(column), normalise_text(variable_name(column))}
    for name, variable in of_cases.items():
        if normalise_text(name) in keys:
            return as_text(grades[variable].values)
    features = inputs.columns or []
    for place, name in enumerate(features):
        if normalise_text(name) in keys:
            values = inputs.exact(place)
            if name in inputs.categories:
                words = np.array([*inputs.categories[name], ""], dtype=object)
                return words[np.nan_to_num(values, nan=-1).astype(int)]
            low, high = range_without_outliers(values)  # A code such as -999 is a blank.
            return as_text([f"{value:.12g}" if low <= value <= high else "" for value in values])
    known = [name for name in (*of_cases, *features) if name not in ("split", "fold")]
    raise InputError(
        f"--withhold names {column}, which is neither a case column nor a feature. Use one of: "
        f"{format_list(known, 30) or 'there is none, so add a column to the grades'}."
    )


def outer_region(points: Features, train: np.ndarray) -> Kind:
    """That end of a leading principal component which lies furthest from the other cases."""
    encoder = FeatureScaler.fit(points, train, robust=not points.backbone)
    encoded = encoder(points)
    sample = encoded[train[:: -(-len(train) // _MOST_FOR_DIRECTION)]].astype(float)
    components = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))[1].T[::-1][:_COMPONENTS]
    ends = [(number, sign * axis) for number, axis in enumerate(components, 1) for sign in (1, -1)]

    def remoteness(direction: np.ndarray) -> float:
        along = sample @ direction
        outer = along > np.quantile(along, 1 - _REGION_SHARE)
        return float(np.median(_nearest(sample[outer], sample[~outer]))) if outer.any() else -1

    number, direction = max(ends, key=lambda end: remoteness(end[1]))
    description = (
        f"the {_REGION_SHARE:.0%} of cases at one end of the inputs' principal component {number}"
    )
    along = encoded @ direction
    cases = along > np.quantile(along[train], 1 - _REGION_SHARE)
    return Kind(cases, description + _leading_features(encoder, direction))


def _leading_features(encoder: FeatureScaler, direction: np.ndarray) -> str:
    if not encoder.columns:
        return ""
    names = [encoder.name(column) for column in encoder.numeric]
    words = [
        f"{'high' if direction[i] > 0 else 'low'} {names[i]}"
        for i in np.argsort(-abs(direction[: len(names)]))[:3]
        if abs(direction[i]) > abs(direction).max() / 2
    ]
    return f" ({format_list(words)})" if words else ""


def nearest_distance(points: Features, train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """From each of these rows to the nearest training case, with the features standardised."""
    encoded = FeatureScaler.fit(points, train, robust=not points.backbone)(points).astype(float)
    return _nearest(encoded[rows], encoded[train])


def _nearest(cases: np.ndarray, known: np.ndarray) -> np.ndarray:
    squares, norms = np.empty(len(cases)), (known**2).sum(1)
    for block in blocks(len(cases), len(known), 1 << 22):
        squares[block] = (norms - 2 * cases[block] @ known.T).min(1) + (cases[block] ** 2).sum(1)
    return np.sqrt(np.maximum(squares, 0))


def coordinates(inputs: Inputs) -> Features:
    """The cases as points: their features, a few pixels of their images, or both."""
    if isinstance(inputs, Features):
        return inputs
    if isinstance(inputs, Images):
        return Features(inputs.points())
    first, *others = study_parts(inputs)
    if others:
        image, table = coordinates(first), coordinates(others[0])
        names = table.columns or [f"feature {j}" for j in range(table.values.shape[1])]
        names = [*names, *(f"image feature {j}" for j in range(image.values.shape[1]))]
        values = np.hstack([table.values, image.values])
        return replace(table, values=values, columns=names, residual=None, backbone=image.backbone)
    rows = []
    for row in range(len(inputs)):
        flat = [part.ravel() for part in inputs.batch(np.array([row])).values()]
        rows.append(np.concatenate([each[:: -(-len(each) // _MOST_VALUES)] for each in flat]))
    return Features(np.array(rows, np.float32))
