"""Validate a dataset of grades, and extract its votes, readings, groups and disagreement."""

from typing import NoReturn, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import each_finding, one_finding
from ensunc.data.labels import as_text, locate, locate_grades, positions
from ensunc.errors import InputError, checked_tolerance, warn
from ensunc.grades.read import read_grades
from ensunc.hints import ArrayLike, Grades, MeasureOrPairs
from ensunc.latent_class.readings import Readings
from ensunc.measures.differences import Moments, share_of_pairs
from ensunc.measures.spread import pair_share, vote_spread
from ensunc.storage.files import as_list, paths_in

ONLY_FOR_MEASUREMENTS = (
    "`tolerance` is for measurements. Leave it out, or read the table with `continuous=True`."
)


def holds_masks(answers: object) -> TypeGuard[xr.Dataset]:
    """Whether this is a dataset of masks, as `grades/answers.py` describes it."""
    return isinstance(answers, xr.Dataset) and "mask_checksum" in answers


def holds_measurements(answers: object) -> TypeGuard[xr.Dataset]:
    return isinstance(answers, xr.Dataset) and "reading_value" in answers


def refuse_masks() -> NoReturn:
    raise InputError(
        "These are masks, and this works only on grades. The manual's page on outlines lists "
        "what can be done with masks."
    )


def as_grades(grades: Grades) -> xr.Dataset:
    """Convert a dataset, a table or an array of votes to a valid dataset of one finding."""
    grades = one_finding(grades)
    if holds_masks(grades):
        refuse_masks()
    if isinstance(grades, xr.DataArray):
        grades = grades.to_dataset(name="votes")
    elif paths_in(grades) or _holds_frames(grades):
        grades = one_finding(read_grades(grades))
    elif not isinstance(grades, xr.Dataset):
        votes = np.asarray(grades)
        if votes.ndim > 3:
            raise InputError("These are masks, and not grades. Open them with read_masks first.")
        if votes.ndim != 2:
            raise InputError(
                f"Votes have shape {votes.shape}; expected counts of shape (case, grade). For one "
                "label a case, use np.eye(n_grades, dtype=int)[labels]."
            )
        _warn_if_ratings(votes)
        values = np.arange(votes.shape[1], dtype=float)
        grades = xr.Dataset({"votes": (("case", "grade"), votes), "grade_value": ("grade", values)})
    if holds_measurements(grades):
        raise InputError(
            "These are measurements, and this works only on grades. To use it, read them with "
            "`bins` in place of `continuous`."
        )
    if "votes" in grades and set(grades.votes.dims) != {"case", "grade"}:
        raise InputError(
            f"The votes have the dimensions {grades.votes.dims}, where (case, grade) is needed. "
            "Rename them or, for maps, make each position a case of its own."
        )
    if "votes" not in grades:
        raise InputError(
            f"There is no variable votes(case, grade), only {list(grades.data_vars)}. Pass the "
            "dataset from read_grades as `grades`."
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


def _holds_frames(grades: object) -> bool:
    items = as_list(grades)
    return bool(items) and all(isinstance(item, pd.DataFrame) for item in items)


def _warn_if_ratings(votes: np.ndarray) -> None:
    """Warn if an array seems to hold each rater's grade, and not counts of votes.

    Counts vary between columns at least as much as multinomial sampling makes them, so a
    chi-squared statistic far below its degrees of freedom points to grades.
    """
    head = votes[:2000]
    if votes.dtype.kind not in "biuf" or not np.isfinite(head).all():
        return
    head = head[head.sum(1) > 0][:, head.sum(0) > 0].astype(float)
    if len(head) < 3 or head.shape[1] < 2 or not np.ptp(head.sum(1)):
        return
    expected = np.outer(head.sum(1), head.sum(0)) / head.sum()
    degrees_of_freedom = (len(head) - 1) * (head.shape[1] - 1)
    dispersion = ((head - expected) ** 2 / expected).sum() / degrees_of_freedom
    if dispersion < max(0.05, 0.8 - 4 * np.sqrt(2 / degrees_of_freedom)):
        warn(
            "An array is read as counts of votes, a column for each grade, but this one looks "
            "like grades, a column for each rater. If so, give it to read_grades as a DataFrame "
            "with a column 'case', and `layout='wide'`."
        )


def values_of(ds: xr.Dataset) -> np.ndarray | None:
    return ds.grade_value.values if "grade_value" in ds else None


def group_codes(ds: xr.Dataset) -> np.ndarray:
    """Number each case's group from 0. Without groups, each case is a group of its own."""
    if "group" not in ds:
        return np.arange(ds.sizes["case"])
    return pd.factorize(as_text(ds.group.values), sort=True)[0]


def case_variables(ds: xr.Dataset) -> xr.Dataset:
    """Drop masks, single grades and attributes, leaving what is stored with predictions."""
    dims = ["slot", "affine_row"] if holds_masks(ds) else ["reading"]
    return ds.drop_dims(dims, errors="ignore").drop_attrs(deep=False)


def select_cases(grades: xr.Dataset, cases: ArrayLike) -> xr.Dataset:
    return grades.isel(case=locate(cases, grades.case.values, "the grades"))


def has_adjudicated(grades: xr.Dataset) -> bool:
    return "adjudicated" in grades and bool((as_text(grades.adjudicated.values) != "").any())


def adjudicated_grades(grades: xr.Dataset, scale: np.ndarray) -> np.ndarray:
    """Return the position in `scale` of each case's adjudicated grade, or -1 if it has none."""
    codes, labels = pd.factorize(as_text(grades.adjudicated.values))
    indices = np.full(len(labels), -1)
    indices[labels != ""] = locate_grades(labels[labels != ""], scale, "the scale")
    return indices[codes]


def names_raters(grades: xr.Dataset) -> bool:
    return "reading_rater" in grades


def readings(grades: xr.Dataset) -> pd.DataFrame:
    """List the readings: the positions of `case` and `grade`, the `rater`, and a `count`.

    A mask or a measurement has the grade 0. A measurement also has its `slot` and its `value`.
    """
    if holds_measurements(grades):
        case, slot = np.nonzero(~np.isnan(grades["reading_value"].values))
        table = pd.DataFrame({"case": case, "grade": 0, "rater": "", "count": 1, "slot": slot})
        if names_raters(grades):
            table["rater"] = as_text(grades["reading_rater"].values[case, slot])
        return table.assign(value=grades["reading_value"].values[case, slot])
    if holds_masks(grades):
        case, slot = np.nonzero(grades["mask_size"].values >= 0)
        rater = as_text(grades["mask_rater"].values[case, slot])
        return pd.DataFrame({"case": case, "grade": 0, "rater": rater, "count": 1})
    case, grade, rater, count = _reading_arrays(grades)
    return pd.DataFrame({"case": case, "grade": grade, "rater": rater, "count": count})


def _reading_arrays(grades: xr.Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    if not names_raters(grades) and not states_order(grades):
        case, grade = np.nonzero(grades.votes.values)
        return case, grade, np.full(len(case), "", dtype=object), grades.votes.values[case, grade]
    case, grade, kept = _reading_positions(grades)
    rater = np.full(kept.sum(), "", dtype=object)
    if names_raters(grades):
        rater = as_text(grades.reading_rater.values)[kept]
    return case[kept], grade[kept], rater, np.ones(len(rater), dtype=int)


def as_readings(grades: xr.Dataset) -> Readings:
    """Convert grades to the input of the latent class model, without a model's predictions."""
    case, grade, rater_names, count = _reading_arrays(grades)
    rater, names = pd.factorize(rater_names, sort=True)
    if len(names) and names[0] == "":
        rater = (rater - 1) % len(names)  # Unnamed raters get the last code.
        names = names[1:]
    no_prediction = np.full(grades.votes.shape, np.nan)
    return Readings(case, rater, grade, count, names, no_prediction, values_of(grades))


def _reading_positions(grades: xr.Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Selecting cases leaves the other cases' readings in the dataset.
    case, grade = (
        positions(grades[f"reading_{dim}"].values, grades[dim].values) for dim in ("case", "grade")
    )
    return case, grade, (case >= 0) & (grade >= 0)


def states_order(grades: xr.Dataset) -> bool:
    keeps_order = "reading_order" in grades or "reading_value" in grades
    return "order" in grades.attrs.get("columns", {}) and keeps_order


def reading_times(grades: xr.Dataset) -> np.ndarray | None:
    """The place in its case's order of each entry of `as_readings`, if the order is stated."""
    if not states_order(grades):
        return None
    return grades.reading_order.values[_reading_positions(grades)[2]]


def require_order(grades: xr.Dataset) -> None:
    if not states_order(grades):
        raise InputError("The order of readings is unknown. Name its column with `order`.")


def first_votes(grades: xr.Dataset, count: int) -> np.ndarray:
    """Count the votes of each case's first `count` readings."""
    require_order(grades)
    case, grade, kept = _reading_positions(grades)
    kept &= grades.reading_order.values <= count
    votes = np.zeros_like(grades.votes.values)
    np.add.at(votes, (case[kept], grade[kept]), 1)
    return votes


@each_finding
def disagreement(
    grades: Grades, *, measure: MeasureOrPairs = "disagree", tolerance: float | None = None
) -> xr.DataArray | xr.DataTree:
    """Measure how much the raters disagree on each case.

    Parameters
    ----------
    grades : xarray.Dataset, xarray.DataTree, pandas.DataFrame, path or array-like
        The result of `read_grades`, a table or its path, or integer votes (case, grade).
    measure : {"disagree", "variance", "entropy", "pairs"}, default "disagree"
        The measure of disagreement. See the notes.
    tolerance : float, optional
        For measurements, give the share of pairs of readings that differ by more than this. Their
        other measure is "variance", which has the divisor n - 1.

    Returns
    -------
    xarray.DataArray or xarray.DataTree
        One value for each `case`, which is NaN if the case has fewer than two readings. Variance
        is in the squared units of the scale, entropy is in bits, and the others are probabilities.
        Several findings give a tree in which each has one variable, named after the measure.

    Notes
    -----
    Let `p` be the shares of a case's votes, and `c` the values of the grades. Then "disagree" is
    `1 - sum(p^2)`, "variance" is `sum(c^2 p) - sum(c p)^2`, and "entropy" is `-sum(p log2 p)`.
    "pairs" is the share of the case's pairs of raters who differ.

    References
    ----------
    Raghu et al., *Direct Uncertainty Prediction for Medical Second Opinions* (2019).

    Examples
    --------
    >>> disagreement([[1, 1], [3, 0], [1, 0]]).values.tolist()
    [0.5, 0.0, nan]
    """
    grades = one_finding(grades)
    if holds_measurements(grades):
        return _measured_disagreement(grades, measure, tolerance)
    if tolerance is not None:
        raise InputError(ONLY_FOR_MEASUREMENTS)
    grades = as_grades(grades)
    votes = grades.votes.values
    if measure == "pairs":
        spread = pair_share(votes)
    else:
        spread = vote_spread(votes, measure, values_of(grades))
    return xr.DataArray(spread, dims="case", coords=case_coords(grades), name=measure)


def _measured_disagreement(ds: xr.Dataset, measure: str, tolerance: float | None) -> xr.DataArray:
    values = ds["reading_value"].values
    if measure == "variance" and tolerance is None:
        spread = Moments.of(values).variance
    elif measure in ("disagree", "pairs") and tolerance is not None:
        measure, spread = "pairs", share_of_pairs(values, checked_tolerance(tolerance))
    else:
        raise InputError("These are measurements. Give either `tolerance` or `measure='variance'`.")
    return xr.DataArray(spread, dims="case", coords=case_coords(ds), name=measure)


def case_columns_of(grades: xr.Dataset) -> list[str]:
    return [str(name) for name in grades.data_vars if grades.variables[name].dims == ("case",)]


def case_coords(ds: xr.Dataset | xr.DataArray) -> xr.Coordinates:
    """Return the case ids together with their index, which would be slow to rebuild."""
    if "case" not in ds.coords:
        return xr.Coordinates()
    indexes = {"case": ds.xindexes["case"]} if "case" in ds.xindexes else {}
    return xr.Coordinates({"case": ds["case"].variable}, indexes)
