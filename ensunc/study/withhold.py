"""Choose a kind of case to withhold from training, and measure how far cases lie from the rest."""

import math
import operator
import re
from dataclasses import dataclass, replace

import numpy as np

from ensunc.data.labels import as_text, grade_key, normalise_text, number
from ensunc.errors import InputError, format_list
from ensunc.grades.case_columns import variable_name
from ensunc.grades.shared_split import Findings
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.outliers import range_without_outliers
from ensunc.inputs.scaling import FeatureScaler
from ensunc.measures.spread import blocks
from ensunc.study.inputs import input_parts

_CONDITION = re.compile(r"\s*(.+?)\s*(>=|<=|!=|==|=|>|<)\s*(.+?)\s*")
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
# Without a condition, this share of the cases is withheld, at one end of one of these components.
_OUTLYING_SHARE = 0.15
_COMPONENTS = 3
_MOST_CASES_FOR_COMPONENTS = 5000
# Arrays that are neither images nor features are thinned out to this many values.
_MOST_VALUES = 256


@dataclass(frozen=True)
class WithheldCases:
    # Whether each of the study's cases is withheld.
    cases: np.ndarray
    description: str
    # Every case as a point, for measuring distances.
    points: Features


def cases_meeting(condition: str, findings: Findings, points: Features) -> WithheldCases:
    """Find the cases that meet a condition such as "size>15" or "site=B". A blank meets none."""
    if not (match := _CONDITION.fullmatch(condition)):
        raise InputError(
            f'`withhold` is {condition!r}; write it as "COLUMN>VALUE", with >, >=, <, <=, = or !=. '
            "In a shell, it needs the quotes."
        )
    column, sign, value = match.groups()
    cells = _column_as_text(column, findings, points)
    if sign in _COMPARISONS:
        numbers, limit = np.array([number(cell) for cell in cells], dtype=float), number(value)
        if limit is None or np.isnan(numbers).all():
            raise InputError(
                f"`withhold={condition!r}`: {sign} compares numbers, and "
                f"{value if limit is None else column!r} has none. Give one condition with a bare "
                "number, or use = or != for words."
            )
        cases = _COMPARISONS[sign](numbers, limit)
    else:
        equal = np.array([grade_key(cell) for cell in cells]) == grade_key(value)
        if not equal.any():
            present = format_list(sorted(set(cells) - {""}))
            raise InputError(f"No case has {column}={value}. Use one of {present}.")
        cases = ~equal & (cells != "") if sign == "!=" else equal
    return WithheldCases(cases, f"cases with {column} {sign} {value}", points)


def _column_as_text(column: str, findings: Findings, points: Features) -> np.ndarray:
    """Return the values of a case column or, if there is none of that name, of a feature."""
    case_columns = _case_columns(findings)
    keys = {normalise_text(column), normalise_text(variable_name(column))}
    for name, cells in case_columns.items():
        if normalise_text(name) in keys:
            return cells
    features = points.columns or []
    for index, name in enumerate(features):
        if normalise_text(name) in keys:
            values = points.exact(index)
            if name in points.categories:
                categories = np.array([*points.categories[name], ""], dtype=object)
                return categories[np.nan_to_num(values, nan=-1).astype(int)]
            low, high = range_without_outliers(values)  # A code such as -999 is a blank.
            return as_text([f"{value:.12g}" if low <= value <= high else "" for value in values])
    known = [name for name in (*case_columns, *features) if name not in ("split", "fold")]
    raise InputError(
        f"`withhold` names {column}, which is neither a case column nor a feature. Use one of: "
        f"{format_list(known, 30) or 'there is none, so add a column to the grades'}."
    )


def _case_columns(findings: Findings) -> dict[str, np.ndarray]:
    """A case that was not graded for one finding has blanks there, which the others fill in."""
    columns: dict[str, np.ndarray] = {}
    for grades in findings.values():
        variables = {str(name): v for name, v in grades.data_vars.items() if v.dims == ("case",)}
        if group_column := grades.attrs.get("columns", {}).get("group"):
            variables[group_column] = grades["group"]
        for name, variable in variables.items():
            cells = as_text(variable.values)
            earlier = columns.get(name, cells)
            columns[name] = np.where(earlier == "", cells, earlier)
    return columns


def outlying_cases(points: Features, train: np.ndarray) -> WithheldCases:
    """Find that end of a leading principal component which lies furthest from the other cases."""
    scaler = FeatureScaler.fit(points, train, robust=not points.backbone)
    scaled = scaler(points)
    sample = scaled[_thin_out(train, _MOST_CASES_FOR_COMPONENTS)].astype(float)
    components = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))[1].T[::-1][:_COMPONENTS]
    ends = [(number, sign * axis) for number, axis in enumerate(components, 1) for sign in (1, -1)]

    def distance_from_rest(direction: np.ndarray) -> float:
        along = sample @ direction
        outer = along > np.quantile(along, 1 - _OUTLYING_SHARE)
        return float(np.median(_nearest(sample[outer], sample[~outer]))) if outer.any() else -1

    number, direction = max(ends, key=lambda end: distance_from_rest(end[1]))
    description = (
        f"cases at one extreme of the inputs (as far out on principal component {number} as "
        f"{_OUTLYING_SHARE:.0%} of the training cases{_leading_features(scaler, direction)})"
    )
    along = scaled @ direction
    cases = along > np.quantile(along[train], 1 - _OUTLYING_SHARE)
    return WithheldCases(cases, description, points)


def _thin_out(values: np.ndarray, most: int) -> np.ndarray:
    return values[:: math.ceil(len(values) / most)]


def _leading_features(scaler: FeatureScaler, direction: np.ndarray) -> str:
    if not scaler.columns:
        return ""
    names = [scaler.name(column) for column in scaler.numeric]
    leading = [
        f"{'high' if direction[i] > 0 else 'low'} {names[i]}"
        for i in np.argsort(-abs(direction[: len(names)]))[:3]
        if abs(direction[i]) > abs(direction).max() / 2
    ]
    return f": {format_list(leading)}" if leading else ""


def nearest_distance(points: Features, train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the distance from these rows to the nearest training case, after standardising."""
    scaled = FeatureScaler.fit(points, train, robust=not points.backbone)(points).astype(float)
    return _nearest(scaled[rows], scaled[train])


def _nearest(cases: np.ndarray, known: np.ndarray) -> np.ndarray:
    squares, norms = np.empty(len(cases)), (known**2).sum(1)
    for block in blocks(len(cases), len(known), 1 << 22):
        squares[block] = (norms - 2 * cases[block] @ known.T).min(1) + (cases[block] ** 2).sum(1)
    return np.sqrt(np.maximum(squares, 0))


def as_points(inputs: Inputs) -> Features:
    """Represent the cases by their features, a few pixels of their images, or both."""
    if isinstance(inputs, Features):
        return inputs.last_layer()
    if isinstance(inputs, Images):
        return Features(inputs.points())
    first, *others = input_parts(inputs)
    if others:
        image, table = as_points(first), as_points(others[0])
        names = table.columns or [f"feature {j}" for j in range(table.values.shape[1])]
        names = [*names, *(f"image feature {j}" for j in range(image.values.shape[1]))]
        values = np.hstack([table.values, image.values])
        return replace(table, values=values, columns=names, residual=None, backbone=image.backbone)
    rows = []
    for row in range(len(inputs)):
        flat = [part.ravel() for part in inputs.batch(np.array([row])).values()]
        rows.append(np.concatenate([_thin_out(each, _MOST_VALUES) for each in flat]))
    return Features(np.array(rows, np.float32))
