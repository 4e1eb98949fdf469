"""Predictions in a table: which columns hold them, and as what."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import InputError, format_list
from ensunc.tables import columns as named
from ensunc.tables.numbers import decimal_mark, numbers

BY_CLASS_LOGITS = "logit_CLASS"
_SCORES = (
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
_BY_CLASS = re.compile(
    r"(?:pred[_ ])?(logits?|prob(?:s|a|ability)?|p|score|pred)"
    r"(?:[_ .:-]+(?:class[_ ])?|(?=\d))(.+)",
    re.IGNORECASE,
)
# Numbers that stand beside predictions, and are none.
_BESIDE = {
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
_TOP_CLASS = (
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
    usual = [name for name in candidates if named.key(name) in _SCORES]
    fitting = [name for name in candidates if name == variable] if variable else usual or candidates
    if "probability" in fitting:
        return "probability"
    if len(fitting) != 1:
        raise InputError(
            f"It is not clear which part of {source} holds the predictions. Give --variable one "
            "of: "
            f"{format_list(candidates) or 'there is none of the right shape'}."
        )
    return fitting[0]


def table_array(frame: pd.DataFrame, variable: str | None, case: named.Columns) -> xr.DataArray:
    ids, mark = named.case_columns(frame, case, or_usual=True), decimal_mark(frame)
    member = named.usual_column(frame, "member", ids)
    keys = {"member": member, "class": next((n for n in frame if named.key(n) == "class"), None)}
    keyed = [*ids, *(name for name in keys.values() if name)]
    parsed = {
        name: numbers(frame, name, mark)
        for name in frame
        if name not in keyed and not name.startswith("unnamed ")
    }
    values = {name: column for name, column in parsed.items() if column is not None}
    named.require_one_row_per_case(frame, keyed, values)
    title, classes = (None, {}) if variable else _columns_by_class(list(values))
    names = list(classes) or [
        choose_variable(_candidates(list(values), variable), variable, named.source(frame))
    ]
    named.require_single(frame, [*keyed, *names])
    if not classes and not variable:
        _check_not_top_class(frame, names[0], values[names[0]], keyed)
    labels = {dim: frame[name].to_numpy(dtype=object) for dim, name in keys.items() if name}
    labels["case"] = named.case_ids(frame, ids)
    codes, coords = zip(*map(pd.factorize, labels.values()), strict=True)
    grid = np.full((*map(len, coords), len(names)), np.nan)
    grid[codes] = np.stack([values[name] for name in names], axis=-1)
    array = xr.DataArray(
        grid, dims=[*labels, "column"], coords=dict(zip(labels, coords, strict=True))
    )
    if len(gaps := np.argwhere(np.isnan(grid))):
        place = ", ".join(f"{dim} {coords[i][gaps[0][i]]}" for i, dim in enumerate(labels))
        raise InputError(
            f"{named.source(frame)} has no score for {place}. Add it, or drop that case."
        )
    if not classes:
        return array.squeeze("column").rename(names[0])
    return (
        array.rename(column="class").assign_coords({"class": list(classes.values())}).rename(title)
    )


def _candidates(names: list[str], variable: str | None) -> list[str]:
    return names if variable else [name for name in names if named.key(name) not in _BESIDE]


def _columns_by_class(names: list[str]) -> tuple[str | None, dict[str, str]]:
    """The array's name, and each column's class, if there is a column for each class."""
    by_prefix: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _BY_CLASS.fullmatch(name):
            by_prefix.setdefault(match[1].lower().rstrip("s"), {})[name] = match[2]
    for prefix in sorted(by_prefix, key=lambda prefix: prefix == "logit"):
        if len(by_prefix[prefix]) > 1:
            return BY_CLASS_LOGITS if prefix == "logit" else None, by_prefix[prefix]
    plain = [name for name in _candidates(names, None) if named.key(name) not in _TOP_CLASS]
    if len(plain) < 2 or any(named.key(name) in _SCORES for name in names):
        return None, {}
    return None, dict(zip(plain, plain, strict=True))


def _check_not_top_class(
    frame: pd.DataFrame, name: str, scores: np.ndarray, keyed: list[str]
) -> None:
    """The confidence in the likeliest of K classes is never under 1 / K."""
    one_row_each = not frame.duplicated(
        [each for each in keyed if named.key(each) != "class"]
    ).any()
    for other in frame.columns.drop(name):
        says_class = named.key(other) in _TOP_CLASS or (
            named.key(other) == "class" and one_row_each
        )
        classes = frame[other].nunique() if says_class else 0
        if classes > 1 and 1 / classes <= np.nanmin(scores) and np.nanmax(scores) <= 1:
            raise InputError(
                f"In {named.source(frame)}, {name} looks like the confidence in each row's "
                f"{other}, which leaves the other classes' unknown. Give a column for each class. "
                f"If it is the chance of the positive class, give --variable {name}."
            )
