"""Guard against data leakage: features that repeat the grades, and images in several splits."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, grade_key, normalise_text, number
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.votes import holds_measurements, values_of
from ensunc.inputs.features import Features, decode_categories
from ensunc.measures.differences import Moments, case_medians
from ensunc.tables import columns as named

# With fewer cases, a feature could equal the grades by chance.
_MIN_CASES = 20
# A mean grade may have been rounded to two decimals.
_TOLERANCE = 0.006
# This many readings of each case are compared with the features one by one.
_MOST_SLOTS = 5


def drop_leaking_columns(features: Features, grades: xr.Dataset) -> Features:
    """Drop the columns that have a role in the grades table, or that repeat an id or a grade."""
    if features.columns is None:
        return features
    for name in features.high_cardinality:
        warn(f"Column {name} is left out: its values are not numbers, and too many for categories.")
    group_columns = [name for name in features.left_out if named.key(name) in named.USUAL["group"]]
    if group_columns and "group" not in grades:
        warn(
            f"The features have a column {group_columns[0]}, but the grades have no group. Add it "
            "to the grades table, so that a group stays in one split."
        )
    with_role = {
        normalise_text(name)
        for role, names in grades.attrs.get("columns", {}).items()
        if role != "layout"
        for name in np.atleast_1d(names)
    }
    leaking = [name for name in features.columns if normalise_text(name) in with_role]
    features = features.drop_columns(leaking + _find_copies(features, grades))
    if not features.columns:
        raise InputError(
            f"No feature is left beside {format_list(features.left_out)}, which are ids, grades or "
            "text. Add some."
        )
    return features


def _find_copies(features: Features, grades: xr.Dataset) -> list[str]:
    """Find the columns that equal the case id, or a summary of the readings."""
    targets, majority_label = _summaries_of(grades)
    has_majority = majority_label != ""
    if "case" in grades.coords:
        targets.append(np.array([number(case) for case in as_text(grades.case.values)], float))
    copies, is_measured = [], holds_measurements(grades)
    for name, column in zip(features.columns or (), features.values.T, strict=True):
        if name in features.categories:
            matches = decode_categories(column, features.categories[name]) == majority_label
            is_copy = has_majority.sum() >= _MIN_CASES and matches[has_majority].all()
        else:
            is_copy = any(_equals_where_known(column, target, is_measured) for target in targets)
        if is_copy:
            copies.append(name)
    return copies


def _summaries_of(grades: xr.Dataset) -> tuple[list[np.ndarray], np.ndarray]:
    """Return numbers for each case, such as its mean reading, and its majority grade or ""."""
    if holds_measurements(grades):
        values = grades["reading_value"].values
        moments = Moments.of(values)
        deviations = np.sqrt([moments.variance, moments.squares / np.maximum(moments.readings, 1)])
        numbers = [moments.mean, case_medians(values), *deviations, *values.T[:_MOST_SLOTS]]
        return numbers, np.full(len(values), "")
    votes = grades.votes.values
    majority = votes.argmax(1)
    has_majority = (votes == votes.max(1, keepdims=True)).sum(1) == 1
    labels = np.array([grade_key(label) for label in grades.grade.values])
    numbers = []
    if (grade_values := values_of(grades)) is not None:
        numbers.append(votes @ grade_values / np.maximum(votes.sum(1), 1))
        numbers.append(np.where(has_majority, grade_values[majority], np.nan))
    return numbers, np.where(has_majority, labels[majority], "")


def _equals_where_known(column: np.ndarray, target: np.ndarray, is_measured: bool) -> bool:
    """A measurement may be in any unit, so its rounding is judged against its own spread."""
    known = np.isfinite(target)
    if known.sum() < _MIN_CASES:
        return False
    rounding = _TOLERANCE * (target[known].std() if is_measured else 1)
    return np.allclose(column[known], target[known], atol=rounding)


def warn_of_duplicates(hashes: list[str], grades: xr.Dataset) -> None:
    """Warn of identical images in different splits or folds."""
    splits = grades["fold" if "fold" in grades else "split"].values
    cases = pd.DataFrame({"hash": hashes, "split": splits, "case": as_text(grades.case.values)})
    leaked = cases[cases.groupby("hash")["split"].transform("nunique") > 1]
    if len(leaked):
        duplicates = leaked.groupby("hash")["case"].agg(" = ".join)
        warn(
            "Identical images are in different splits, which flatters the results: "
            f"{format_list(duplicates)}. Remove the copies, or give them one `group`."
        )
