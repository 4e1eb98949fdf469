"""Read what an audit is given: the final labels, and the sheet that an adjudicator filled in."""

from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, datasets_of, named_finding
from ensunc.data.labels import as_text, grade_key, locate_grades, normalise_text, positions_as_saved
from ensunc.data.netcdf import load
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.votes import refuse_masks
from ensunc.predictions.read import NETCDF
from ensunc.tables.cells import NO_VALUE, each_value
from ensunc.tables.columns import (
    case_columns,
    case_ids,
    describe_row,
    key,
    require_single,
    source,
    usual_column,
)
from ensunc.tables.numbers import decimal_mark, numbers
from ensunc.tables.read import Table, read_table

Labels: TypeAlias = xr.Dataset | xr.DataTree | Table
SAMPLE_SIZE = "sample_size"
_POSTERIOR = "posterior_"
_SKIPPED = NO_VALUE | {"?", "skip", "skipped"}
# Probabilities that rounding may have moved by more than this share get a warning.
_MOST_ROUNDING = 0.05


def read_labels(labels: Labels) -> dict[str, xr.Dataset]:
    """Return each finding's labels, with the variables that `consensus` gives them."""
    if not isinstance(labels, xr.Dataset | xr.DataTree | pd.DataFrame):
        labels = load(labels) if Path(labels).suffix.lower() in NETCDF else labels
    if not isinstance(labels, xr.Dataset | xr.DataTree):
        frame = read_table(labels)
        return {name: _labels_in(rows) for name, rows in _split_by_finding(frame).items()}
    findings = {}
    for name, ds in datasets_of(labels).items():
        _refuse_measurements(ds)
        if "label" not in ds or "confidence" not in ds:
            raise InputError("These labels lack `label` or `confidence`. Give those of consensus.")
        if ds["label"].ndim > 1:
            refuse_masks()
        findings[name] = ds.assign_coords(case=ds["case"].values)
    return findings


def _refuse_measurements(labels: xr.Dataset | pd.DataFrame) -> None:
    if "value" in labels and "label" not in labels:
        raise InputError(
            "These are consensus values of measurements, and an audit works only on grades. To "
            "audit them, read the table with `bins` in place of `continuous`."
        )


def _labels_in(frame: pd.DataFrame) -> xr.Dataset:
    _refuse_measurements(frame)
    advice = "Give the table of labels that consensus wrote."
    label = frame[_column(frame, "label", advice)].to_numpy(dtype=object)
    confidence = _probabilities(
        frame, _column(frame, "confidence", advice), is_required=label != ""
    )
    ds = xr.Dataset(
        {"label": ("case", label), "confidence": ("case", confidence)}, {"case": _ids(frame)}
    )
    # With several findings, the table also has blank columns for the grades of the others.
    posteriors = [name for name in frame if name.startswith(_POSTERIOR) and frame[name].any()]
    if posteriors:
        scale = [name.removeprefix(_POSTERIOR) for name in posteriors]
        locate_grades(set(label) - {""}, scale, f"the posterior columns of {source(frame)}")
        ds = ds.assign_coords(grade=scale)
    if group := usual_column(frame, "group"):
        ds["group"] = ("case", frame[group].to_numpy(dtype=object))
    if "is_adjudicated" in frame:
        ds["is_adjudicated"] = ("case", frame["is_adjudicated"].str.casefold().isin(["true", "1"]))
    return ds


def read_sample(sample: Table, labels: dict[str, xr.Dataset]) -> dict[str, pd.DataFrame]:
    """By finding, each drawn case's `row` in the labels, its `probability` and `adjudicated` grade.

    The grade is "" if the adjudicator skipped the case. `rounding` bounds the probability's error,
    and `sample_size` is the number of cases that the sheet says were drawn.
    """
    frame = read_table(sample)
    column = usual_column(frame, "adjudicated")
    if column is None:
        raise InputError(
            f"{source(frame)} has no column adjudicated. Put the adjudicator's grades in a column "
            "of that name."
        )
    require_single(frame, [column])
    by_finding = _split_by_finding(frame)
    if UNNAMED in by_finding and UNNAMED not in labels:
        raise InputError(
            f"The labels are of several findings, and {source(frame)} has no column finding. Keep "
            "the columns that the sample was drawn with."
        )
    if UNNAMED in labels and len(by_finding) == 1:
        return {UNNAMED: _answers(frame, column, labels[UNNAMED])}
    if unknown := [name for name in by_finding if named_finding(labels, name) is None]:
        raise InputError(
            f"{source(frame)} has the findings {format_list(unknown)}, and the labels do not. "
            "Give the labels that the sample was drawn from."
        )
    rows = {name: named_finding(by_finding, name) for name in labels}
    return {
        name: _answers(each, column, labels[name])
        for name, each in rows.items()
        if each is not None
    }


def _answers(frame: pd.DataFrame, column: str, labels: xr.Dataset) -> pd.DataFrame:
    advice = "Keep the columns that the sample was drawn with."
    name = _column(frame, "inclusion_probability", advice)
    probability = _probabilities(frame, name, is_required=np.ones(len(frame), dtype=bool))
    rounding = _check_digits(frame, name, probability)
    rows, grades = _match_cases(frame, labels), _match_grades(frame, column, labels)
    answers = {"row": rows, "probability": probability, "rounding": rounding, "adjudicated": grades}
    return pd.DataFrame(answers | {"sample_size": _stated_size(frame)})


def _stated_size(frame: pd.DataFrame) -> float:
    """The number of cases that the command drew, or 0 if the sheet does not say."""
    sizes = numbers(frame, SAMPLE_SIZE, None) if SAMPLE_SIZE in frame else None
    return 0 if sizes is None else np.nan_to_num(sizes).max()


def _match_cases(frame: pd.DataFrame, labels: xr.Dataset) -> np.ndarray:
    ids = _ids(frame)
    rows = positions_as_saved(ids, as_text(labels["case"].values))
    if (rows < 0).any():
        row = int(rows.argmin())
        raise InputError(
            f"{describe_row(frame, row)}: the labels have no case {ids[row]}. Give the labels that "
            "the sample was drawn from. If a spreadsheet changed the ids, open them as text."
        )
    return rows


def _match_grades(frame: pd.DataFrame, column: str, labels: xr.Dataset) -> np.ndarray:
    has_scale = "grade" in labels.coords
    scale = as_text(labels["grade"].values if has_scale else pd.unique(labels["label"].values))
    known = {grade_key(grade): grade for grade in scale}
    cells = frame[column].to_numpy(dtype=object)

    def match(text: str) -> str | None:
        return known.get(grade_key(text), "" if normalise_text(text) in _SKIPPED else None)

    grades = each_value(cells, match)
    unknown = np.flatnonzero(pd.isna(grades))
    if len(unknown):
        problem = f'{describe_row(frame, unknown[0])}: "{cells[unknown[0]]}" is not one of'
        if has_scale:
            raise InputError(
                f"{problem} the grades {format_list(scale, 12)}. Correct any misspelling. If it is "
                "a grade that no rater gave, list it in `classes` when making the labels, and draw "
                "again."
            )
        warn(f"{problem} the labels, so that case's label counts as wrong. Check its spelling.")
        grades[unknown] = cells[unknown]
    return grades


def _check_digits(frame: pd.DataFrame, name: str, probability: np.ndarray) -> float:
    """Return how far rounding may have moved the probabilities."""
    is_rounded_to = [np.allclose(probability, probability.round(n), 0, 1e-12) for n in range(16)]
    rounding = 0.5 * 10.0 ** -np.argmax([*is_rounded_to, True])
    if probability.min() == 0:
        raise InputError(
            f"{describe_row(frame, int(probability.argmin()))}: {name} is 0, as when a spreadsheet "
            "saves too few decimals. Copy that column again from the sample as it was drawn."
        )
    if rounding > _MOST_ROUNDING * probability.min() and np.ptp(probability):
        warn(
            f"In {source(frame)}, {name} has so few decimals that the error rate may be off. If a "
            "spreadsheet rounded it, copy that column again from the sample as it was drawn."
        )
    return float(rounding)


def _split_by_finding(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    column = next((name for name in frame if key(name) == "finding"), None)
    if column is None:
        return {UNNAMED: frame}
    return {str(name): rows for name, rows in frame.groupby(column, sort=False)}


def _ids(frame: pd.DataFrame) -> np.ndarray:
    ids = case_ids(frame, case_columns(frame, None))
    repeated = np.flatnonzero(pd.Index(ids).duplicated())
    if len(repeated):
        raise InputError(
            f"{describe_row(frame, repeated[0])}: case {ids[repeated[0]]} is on an earlier row "
            "too. Keep one row for each case."
        )
    return ids


def _column(frame: pd.DataFrame, name: str, advice: str) -> str:
    column = next((each for each in frame if key(each) == key(name)), None)
    if column is None:
        raise InputError(f"{source(frame)} has no column {name}. {advice}")
    require_single(frame, [column])
    return column


def _probabilities(frame: pd.DataFrame, name: str, is_required: np.ndarray) -> np.ndarray:
    values = numbers(frame, name, decimal_mark(frame[[name]]))
    if values is None:
        values = np.full(len(frame), np.nan)
    wrong = np.flatnonzero(is_required & ~((values >= 0) & (values <= 1)))
    if len(wrong):
        raise InputError(
            f'{describe_row(frame, wrong[0])}: {name} is "{frame[name].iloc[wrong[0]]}". Give a '
            "probability from 0 to 1."
        )
    return values
