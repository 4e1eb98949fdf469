"""Getting at a dataset of grades: votes, readings, groups and disagreement."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import each_finding, one_finding
from ensunc.data.labels import as_text, locate, positions
from ensunc.errors import InputError, warn
from ensunc.grades.read import read_grades
from ensunc.hints import ArrayLike, Grades, MeasureOrPairs
from ensunc.latent_class.readings import Readings
from ensunc.measures.spread import pair_share, vote_spread
from ensunc.storage.files import as_list, paths_in


def as_grades(grades: Grades) -> xr.Dataset:
    """A dataset with `votes` (case, grade), from one, a table or an array of integer votes."""
    grades = one_finding(grades)
    if isinstance(grades, xr.DataArray):
        grades = grades.to_dataset(name="votes")
    elif paths_in(grades) or all(
        isinstance(each, pd.DataFrame) for each in as_list(grades) or [None]
    ):
        grades = one_finding(read_grades(grades))
    elif not isinstance(grades, xr.Dataset):
        votes = np.asarray(grades)
        if votes.ndim != 2:
            raise InputError(
                f"Votes have shape {votes.shape}; expected counts of shape (case, grade). For one "
                "label a case, use np.eye(n_grades, dtype=int)[labels]."
            )
        _warn_if_ratings(votes)
        values = np.arange(votes.shape[1], dtype=float)
        grades = xr.Dataset({"votes": (("case", "grade"), votes), "grade_value": ("grade", values)})
    if "votes" not in grades or set(grades.votes.dims) != {"case", "grade"}:
        raise InputError(
            f"There is no variable votes(case, grade), only {list(grades.data_vars)}. Pass the "
            "dataset from read_grades (--grades)."
        )
    votes = grades.votes.transpose("case", "grade")
    counts = votes.values
    if (
        counts.dtype.kind not in "biuf"
        or counts.min(initial=0) < 0
        or (counts.dtype.kind == "f" and (counts % 1 != 0).any())
    ):
        raise InputError(
            "Votes must be whole numbers of raters, from 0 up. Pass counts, not shares."
        )
    return grades.assign(votes=votes if counts.dtype.kind == "i" else votes.astype(np.int32))


def _warn_if_ratings(votes: np.ndarray) -> None:
    """Counts of votes vary at least as much as chance makes them; raters' grades need not."""
    if votes.dtype.kind not in "biuf" or not np.isfinite(head := votes[:2000]).all():
        return
    head = head[head.sum(1) > 0][:, head.sum(0) > 0].astype(float)
    if len(head) < 3 or head.shape[1] < 2 or not np.ptp(head.sum(1)):
        return
    expected = np.outer(head.sum(1), head.sum(0)) / head.sum()
    freedom = (len(head) - 1) * (head.shape[1] - 1)
    dispersion = ((head - expected) ** 2 / expected).sum() / freedom
    if dispersion < max(0.05, 0.8 - 4 * np.sqrt(2 / freedom)):
        warn(
            "An array is read as counts of votes, a column for each grade, but this one looks "
            "like grades, a column for each rater. If so, give it to read_grades as a DataFrame "
            "with a column `case`, and layout='wide'."
        )


def values_of(ds: xr.Dataset) -> np.ndarray | None:
    return ds.grade_value.values if "grade_value" in ds else None


def group_codes(ds: xr.Dataset) -> np.ndarray:
    """Each case's group, numbered from 0. Without groups, a case is its own."""
    if "group" not in ds:
        return np.arange(ds.sizes["case"])
    return pd.factorize(as_text(ds.group.values), sort=True)[0]


def case_variables(ds: xr.Dataset) -> xr.Dataset:
    """What travels with predictions: everything but the single readings."""
    return ds.drop_dims("reading", errors="ignore").drop_attrs(deep=False)


def select_cases(grades: xr.Dataset, cases: ArrayLike) -> xr.Dataset:
    return grades.isel(case=locate(cases, grades.case.values, "the grades"))


def raters_vary(grades: xr.Dataset) -> bool:
    raters = grades.votes.values.sum(1)
    return len(np.unique(raters[raters > 1])) > 1


def names_raters(grades: xr.Dataset) -> bool:
    return "reading_rater" in grades


def readings(grades: xr.Dataset) -> pd.DataFrame:
    """Positions of `case` and `grade`, with `rater` and a `count` of such readings."""
    return pd.DataFrame(
        dict(zip(("case", "grade", "rater", "count"), _entries(grades), strict=True))
    )


def _entries(grades: xr.Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    if not names_raters(grades):
        case, grade = np.nonzero(grades.votes.values)
        return case, grade, np.full(len(case), "", dtype=object), grades.votes.values[case, grade]
    case, grade, kept = _positions(grades)
    return (
        case[kept],
        grade[kept],
        as_text(grades.reading_rater.values)[kept],
        np.ones(kept.sum(), dtype=int),
    )


def as_readings(grades: xr.Dataset) -> Readings:
    """For the model of the true grade, as yet without a prediction.

    A rater who repeats their own grade is no second opinion, so that counts once.
    """
    case, grade, who, count = _entries(grades)
    rater, names = pd.factorize(who, sort=True)
    if len(names) and names[0] == "":
        rater, names = (rater - 1) % len(names), names[1:]
    cell = (case * (len(names) + 1) + rater) * grades.sizes["grade"] + grade
    kept = ~pd.Index(cell).duplicated() | (rater == len(names))
    opinion = np.full(grades.votes.shape, np.nan)
    return Readings(
        case[kept], rater[kept], grade[kept], count[kept], names, opinion, values_of(grades)
    )


def _positions(grades: xr.Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Selecting cases leaves the other cases' readings in the dataset.
    case, grade = (
        positions(grades[f"reading_{dim}"].values, grades[dim].values) for dim in ("case", "grade")
    )
    return case, grade, (case >= 0) & (grade >= 0)


def states_order(grades: xr.Dataset) -> bool:
    return "order" in grades.attrs.get("columns", {}) and "reading_order" in grades


def first_votes(grades: xr.Dataset, count: int) -> np.ndarray:
    """The votes of each case's first `count` readings."""
    if not states_order(grades):
        raise InputError("The order of readings is unknown. Name its column with --order (order=).")
    case, grade, kept = _positions(grades)
    kept &= grades.reading_order.values <= count
    votes = np.zeros_like(grades.votes.values)
    np.add.at(votes, (case[kept], grade[kept]), 1)
    return votes


@each_finding
def disagreement(grades: Grades, *, measure: MeasureOrPairs = "disagree") -> xr.DataArray:
    """Spread of each case's grades; NaN where fewer than two raters saw the case.

    With p the shares of the votes and c the grades' values: `disagree` is 1 - sum(p^2),
    `variance` is sum(c^2 p) - sum(c p)^2, and `entropy` is -sum(p log2 p), in bits
    (Raghu et al., 2019). `pairs` is the share of a case's pairs of raters who differ.

    Args:
        grades: From `read_grades`, a table or its path, or integer votes (case, grade).
        measure: One of the four above.

    >>> disagreement([[1, 1], [3, 0], [1, 0]]).values.tolist()
    [0.5, 0.0, nan]
    """
    grades = as_grades(grades)
    votes = grades.votes.values
    spread = (
        pair_share(votes) if measure == "pairs" else vote_spread(votes, measure, values_of(grades))
    )
    return xr.DataArray(spread, dims="case", coords=case_coords(grades), name=measure)


def case_coords(ds: xr.Dataset | xr.DataArray) -> xr.Coordinates:
    """The case ids with their index, shared and not rebuilt."""
    if "case" not in ds.coords:
        return xr.Coordinates()
    indexes = {"case": ds.xindexes["case"]} if "case" in ds.xindexes else {}
    return xr.Coordinates({"case": ds["case"].variable}, indexes)
