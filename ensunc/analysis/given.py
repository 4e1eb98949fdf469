"""The chance that the next rater differs, given the readings so far."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import InputError, listing, warn
from ensunc.grades.pairs import dispute_rates, pair_table, with_rater
from ensunc.grades.votes import names_raters, readings
from ensunc.labels import as_text, locate_grades
from ensunc.measures.mixture import mean_spread, next_grade
from ensunc.measures.spread import blocks
from ensunc.results.dataset import components, marked, mean_prediction, method_of, same_cases


def _mixture(ds: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """A `uvc` prediction is a mixture with one component, which no reading can reweigh."""
    if method_of(ds) == "panel":
        return components(ds)
    return np.ones((ds.sizes["case"], 1)), mean_prediction(ds)[:, None]


def _by_side(p: np.ndarray, side: np.ndarray) -> np.ndarray:
    return (
        p
        if side.max() + 1 == len(side) and (np.diff(side) > 0).all()
        else p @ np.eye(side.max() + 1)[side]
    )


def chance_two_differ(ds: xr.Dataset, side: np.ndarray) -> np.ndarray:
    weight, p = _mixture(ds)
    return mean_spread(weight, _by_side(p, side), "disagree", None)


def _differs_from_lead(
    weight: np.ndarray, p: np.ndarray, votes: np.ndarray, side: np.ndarray
) -> np.ndarray:
    following, tally = _by_side(next_grade(weight, p, votes), side), _by_side(votes, side)
    # Of tied leading grades, the one that the model expects.
    lead = np.where(tally == tally.max(1, keepdims=True), following, -1).argmax(1)
    following[np.arange(len(lead)), lead] = 0
    return following.sum(1)


def after_one_reading(
    ds: xr.Dataset, case: np.ndarray, grade: np.ndarray, side: np.ndarray
) -> np.ndarray:
    """The chance of a dispute for each pair of a case's and a first grade's position."""
    (weight, p), found = _mixture(ds), np.empty(len(case))
    for block in blocks(len(case), p.shape[1] * p.shape[2]):
        votes = (grade[block, None] == np.arange(len(side))).astype(float)
        found[block] = _differs_from_lead(weight[case[block]], p[case[block]], votes, side)
    return found


def class_places(ds: xr.Dataset, grades: xr.Dataset) -> np.ndarray:
    """Where each grade is among the dataset's classes."""
    if "class" in ds.coords and "grade" in grades.coords:
        return locate_grades(grades.grade.values, ds["class"].values, "the predictions' classes")
    if ds.sizes["class"] != grades.sizes["grade"]:
        raise InputError(
            f"The predictions have {ds.sizes['class']} classes and the votes "
            f"{grades.sizes['grade']}. "
            "Name the classes (classes=, --classes) so that they can be matched."
        )
    return np.arange(ds.sizes["class"])


def with_classes(ds: xr.Dataset, grades: xr.Dataset) -> xr.Dataset:
    """Give a dataset of unnamed classes the names and order of the grades, by position."""
    class_places(ds, grades)
    named = "grade" in grades.coords
    if "class" not in ds.coords and named:
        ds = ds.assign_coords({"class": grades.grade.values})
    complete = ds.sizes["class"] == grades.sizes["grade"] and (named or "class" not in ds.coords)
    if "grade_value" in grades and "grade_value" not in ds and complete:
        ds = ds.drop_dims("grade", errors="ignore").assign(grade_value=grades.grade_value)
    return ds


def readings_so_far(ds: xr.Dataset, given: xr.Dataset) -> pd.DataFrame:
    """The readings of the dataset's cases, with `case` and `grade` as positions in it."""
    found = readings(given)
    if "case" in ds.coords and "case" in given.coords:
        ids = as_text(ds["case"].values)
        place = pd.Index(ids, dtype=object).get_indexer(
            pd.Index(as_text(given.case.values), dtype=object)
        )
        if (place < 0).all():
            raise InputError(
                f"The grades ({listing(given.case.values[:3])}, ...) are for none of these cases "
                f"({listing(ids[:3])}, ...). Use the same ids in both."
            )
        found = found.assign(case=place[found["case"]]).query("case >= 0")
    else:
        same_cases(given, ds, "the grades so far", "the predictions")
    if method_of(ds) == "dup":
        return found
    return found.assign(grade=class_places(ds, given)[found["grade"]])


def chance_next_differs(ds: xr.Dataset, given: xr.Dataset, side: np.ndarray) -> np.ndarray:
    so_far = readings_so_far(ds, given)
    votes = np.zeros((ds.sizes["case"], len(side)))
    np.add.at(votes, (so_far["case"], so_far["grade"]), so_far["count"])
    (weight, p), found = _mixture(ds), chance_two_differ(ds, side)
    read = np.flatnonzero(votes.any(1))
    if len(read) < len(votes):
        unread = ds["case"].values[~votes.any(1)]
        warn(
            f"{len(unread):,} cases have no grade yet ({listing(unread, 3)}); their score is the "
            "chance that any two raters differ."
        )
    for block in blocks(len(read), p.shape[1] * p.shape[2]):
        rows = read[block]
        found[rows] = _differs_from_lead(weight[rows], p[rows], votes[rows], side)
    first = so_far[votes.sum(1)[so_far["case"]] == 1]
    found[first["case"]] = by_rater(ds, given, first, found[first["case"]], side)
    return found


def by_rater(
    ds: xr.Dataset, given: xr.Dataset, first: pd.DataFrame, chance: np.ndarray, side: np.ndarray
) -> np.ndarray:
    """The chances after these first readings, adjusted by what training showed of their raters."""
    if not names_raters(given):
        return chance
    labels, chance = (
        ds["class"].values if "class" in ds.coords else given.grade.values,
        chance.copy(),
    )
    in_folds = "folds" in ds.attrs and "fold" in ds
    fold = ds.fold.values[first["case"]] if in_folds else np.zeros(len(first), dtype=int)
    training = marked(given, "train", "validation")
    for number in np.unique(fold):
        table = (ds.attrs["folds"][number] if in_folds else ds.attrs).get("rater_pairs")
        if table is None and training.any():
            table = pair_table(given.isel(case=training))
        if table is not None:
            rows = fold == number
            chance[rows] = with_rater(
                chance[rows], *dispute_rates(table, labels, side, first[rows])
            )
    return chance
