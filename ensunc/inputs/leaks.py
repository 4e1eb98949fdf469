"""Ways in which the answer can reach a model through its inputs."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, grade_key, normalise_text, number
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.votes import values_of
from ensunc.inputs.features import Features
from ensunc.tables import columns as named


def without_answers(features: Features, grades: xr.Dataset) -> Features:
    """Drop the columns that the grades table gave a role, and any that repeat an id or a grade."""
    if features.columns is None:
        return features
    for name in features.too_varied:
        warn(f"Column {name} is left out: its values are not numbers, and too many for categories.")
    roles = {k: v for k, v in grades.attrs.get("columns", {}).items() if k != "layout"}
    taken = {normalise_text(name) for names in roles.values() for name in np.atleast_1d(names)}
    votes, values = grades.votes.values, values_of(grades)
    leading = np.array([grade_key(label) for label in grades.grade.values])[votes.argmax(1)]
    clear = (votes == votes.max(1, keepdims=True)).sum(1) == 1
    twins = (
        [np.array([number(case) for case in as_text(grades.case.values)], dtype=float)]
        if "case" in grades.coords
        else []
    )
    if values is not None:
        twins += [
            votes @ values / np.maximum(votes.sum(1), 1),
            np.where(clear, values[votes.argmax(1)], np.nan),
        ]

    def repeats(name: str, column: np.ndarray) -> bool:
        if name in features.categories:
            text = np.array([*features.categories[name], ""])[
                np.nan_to_num(column, nan=-1).astype(int)
            ]
            return clear.sum() >= 20 and bool((text == leading)[clear].all())
        return any(
            np.isfinite(twin).sum() >= 20
            and np.allclose(column[np.isfinite(twin)], twin[np.isfinite(twin)], atol=0.006)
            for twin in twins
        )

    names = [
        name
        for name, column in zip(features.columns, features.values.T, strict=True)
        if normalise_text(name) in taken or repeats(name, column)
    ]
    if "group" not in grades and (
        groups := [n for n in features.left_out if named.key(n) in named.USUAL["group"]]
    ):
        warn(
            f"The features have a column {groups[0]}, but the grades have no group. Add it to the "
            "grades table, so that a group stays in one split."
        )
    features = features.without(names)
    if not features.columns:
        raise InputError(
            f"No feature is left beside {format_list(features.left_out)}, which are ids, grades or "
            "text. Add some."
        )
    return features


def warn_of_twins(hashes: list[str], grades: xr.Dataset) -> None:
    """Warn of identical images in different splits or folds."""
    part = grades["fold" if "fold" in grades else "split"].values
    cases = pd.DataFrame({"hash": hashes, "part": part, "case": as_text(grades.case.values)})
    spread = cases[cases.groupby("hash")["part"].transform("nunique") > 1]
    if len(spread):
        twins = spread.groupby("hash")["case"].agg(" = ".join)
        warn(
            f"Identical images are in different splits, which flatters the results: "
            f"{format_list(twins)}. Remove the copies, or give them one --group."
        )
