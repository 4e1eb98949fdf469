"""Read predictions from a table, working out from the columns' names which of them hold scores."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import InputError, format_argument, format_list
from ensunc.tables import columns as named
from ensunc.tables.numbers import decimal_mark, numbers

# The name of an array that was read from columns such as logit_cat and logit_dog.
PER_CLASS_LOGITS = "logit_CLASS"
_SCORE_NAMES = (
    "probability",
    "probabilities",
    "probs",
    "prob",
    "p",
    "score",
    "prediction",
    "logits",
    "logit",
)
# A column for one class, such as prob_cat, p0 or "logit class 2". The groups are prefix and class.
_PER_CLASS_COLUMN = re.compile(
    r"(?:pred[_ ])?(logits?|prob(?:s|a|ability)?|p|score|pred)"
    r"(?:[_ .:-]+(?:class[_ ])?|(?=\d))(.+)",
    re.IGNORECASE,
)
# Numeric columns that often stand beside the predictions.
_NOT_PREDICTIONS = {
    *named.USUAL["adjudicated"],
    "target",
    "label",
    "y",
    "ytrue",
    "true",
    "truelabel",
    "fold",
    "index",
    "epoch",
}
# Columns that may hold each row's most likely class.
_TOP_CLASS_NAMES = (
    "label",
    "pred",
    "predicted",
    "prediction",
    "predlabel",
    "predictedlabel",
    "predictedclass",
    "ypred",
    "top1",
)


def choose_variable(candidates: Sequence[str], variable: str | None, source: str) -> str:
    """Choose the array or column that the user named, or has a usual name, or is the only one."""
    if variable:
        matches = [name for name in candidates if name == variable]
    else:
        matches = [name for name in candidates if named.key(name) in _SCORE_NAMES] or [*candidates]
    if "probability" in matches:
        return "probability"
    if len(matches) != 1:
        raise InputError(
            f"It is not clear which part of {source} holds the predictions. Give `variable` one "
            f"of: {format_list(candidates) or 'there is none of the right shape'}."
        )
    return matches[0]


def table_to_array(frame: pd.DataFrame, variable: str | None, case: named.Columns) -> xr.DataArray:
    """Pivot a table to an array over case, and over member and class if the table has them."""
    id_columns = named.case_columns(frame, case, or_usual=True)
    member_column = named.usual_column(frame, "member", id_columns)
    class_column = next((name for name in frame if named.key(name) == "class"), None)
    dim_columns = {"member": member_column, "class": class_column}
    key_columns = [*id_columns, *filter(None, dim_columns.values())]
    numeric = _parse_numeric_columns(frame, key_columns)
    named.require_one_row_per_case(frame, key_columns, numeric)

    array_name, class_by_column = (None, {}) if variable else _find_class_columns(list(numeric))
    if class_by_column:
        score_columns = list(class_by_column)
    else:
        candidates = list(numeric) if variable else _drop_non_predictions(list(numeric))
        array_name = choose_variable(candidates, variable, named.source(frame))
        score_columns = [array_name]
    named.require_single(frame, [*key_columns, *score_columns])
    if not class_by_column and not variable:
        _require_not_top_class(frame, score_columns[0], numeric[score_columns[0]], key_columns)

    labels = {dim: frame[name].to_numpy(dtype=object) for dim, name in dim_columns.items() if name}
    labels["case"] = named.case_ids(frame, id_columns)
    scores = np.stack([numeric[name] for name in score_columns], axis=-1)
    array = _pivot(scores, labels, named.source(frame)).rename(array_name)
    if not class_by_column:
        return array.squeeze("column")
    return array.rename(column="class").assign_coords({"class": list(class_by_column.values())})


def _parse_numeric_columns(frame: pd.DataFrame, key_columns: list[str]) -> dict[str, np.ndarray]:
    mark = decimal_mark(frame)
    names = [name for name in frame if name not in key_columns and not name.startswith("unnamed ")]
    parsed = {name: numbers(frame, name, mark) for name in names}
    return {name: values for name, values in parsed.items() if values is not None}


def _pivot(scores: np.ndarray, labels: dict[str, np.ndarray], source: str) -> xr.DataArray:
    """Arrange scores (row, column) by each row's labels, and refuse any gap in the grid."""
    codes, uniques = zip(*map(pd.factorize, labels.values()), strict=True)
    coords = dict(zip(labels, uniques, strict=True))
    grid = np.full((*map(len, uniques), scores.shape[1]), np.nan)
    grid[codes] = scores
    gaps = np.argwhere(np.isnan(grid))
    if len(gaps):
        where = ", ".join(
            f"{dim} {coords[dim][i]}" for dim, i in zip(coords, gaps[0], strict=False)
        )
        raise InputError(f"{source} has no score for {where}. Add it, or drop that case.")
    return xr.DataArray(grid, coords, dims=[*coords, "column"])


def _drop_non_predictions(names: list[str]) -> list[str]:
    return [name for name in names if named.key(name) not in _NOT_PREDICTIONS]


def _find_class_columns(names: list[str]) -> tuple[str | None, dict[str, str]]:
    """If there is a column for each class, return any name for the array, and each one's class."""
    by_prefix: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := _PER_CLASS_COLUMN.fullmatch(name):
            prefix, class_name = match.groups()
            by_prefix[prefix.lower().rstrip("s")][name] = class_name
    logit_columns = by_prefix.pop("logit", {})  # They are used only if there are no probabilities.
    for columns in by_prefix.values():
        if len(columns) > 1:
            return None, columns
    if len(logit_columns) > 1:
        return PER_CLASS_LOGITS, logit_columns
    # Failing that, the columns may simply be named after their classes.
    bare = [
        name for name in _drop_non_predictions(names) if named.key(name) not in _TOP_CLASS_NAMES
    ]
    if len(bare) < 2 or any(named.key(name) in _SCORE_NAMES for name in names):
        return None, {}
    return None, {name: name for name in bare}


def _require_not_top_class(
    frame: pd.DataFrame, column: str, scores: np.ndarray, key_columns: list[str]
) -> None:
    """Refuse scores that look like the confidence in the top class, which is at least 1 / K."""
    case_and_member = [name for name in key_columns if named.key(name) != "class"]
    has_one_row_each = not frame.duplicated(case_and_member).any()
    for other in frame.columns.drop(column):
        key = named.key(other)
        if key not in _TOP_CLASS_NAMES and not (key == "class" and has_one_row_each):
            continue
        classes = frame[other].nunique()
        if classes > 1 and 1 / classes <= np.nanmin(scores) and np.nanmax(scores) <= 1:
            raise InputError(
                f"In {named.source(frame)}, {column} looks like the confidence in each row's "
                f"{other}, which leaves the other classes' unknown. Give a column for each class. "
                "If it is the chance of the positive class, give "
                f"{format_argument('variable', column)}."
            )
