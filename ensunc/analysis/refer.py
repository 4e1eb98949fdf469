"""`refer`: which cases get a second reading."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis import cutoffs
from ensunc.analysis.given import (
    after_one_reading,
    by_rater,
    class_places,
    readings_so_far,
    with_classes,
)
from ensunc.analysis.score import score
from ensunc.errors import InputError, at_least, warn
from ensunc.grades.pairs import sides
from ensunc.grades.votes import as_grades, readings
from ensunc.labels import as_text, locate, number
from ensunc.results.dataset import as_predictions, class_values, marked, method_of

Amount = str | float | int


def parse_amount(amount: Amount, name: str) -> float | int:
    """A share as a float, or a count as an int."""
    value: Any = amount
    if isinstance(amount, str):
        value = number(amount.removesuffix("%"))
        if value is not None:
            value = (
                value / 100
                if amount.endswith("%")
                else int(value)
                if amount.strip().isdigit()
                else value
            )
    if isinstance(value, int | np.integer) and value >= 0 and name == "budget":
        return int(value)
    if isinstance(value, float | np.floating) and 0 <= value <= 1:
        return float(value)
    counts = ", or a whole number of cases" if name == "budget" else ""
    raise InputError(f"{name} is {amount!r}; give a share such as 10% or 0.1{counts}.")


def refer(
    ds: Any,
    *,
    budget: Amount | None = None,
    rate: Amount | None = None,
    measure: str | None = None,
    given: Any = None,
    cutoff: Any = None,
    enough: int | None = None,
    validation: Any = None,
) -> pd.DataFrame:
    """A list of cases, highest score first, saying which to refer. Give `budget` or `rate`.

    Cases marked as training or validation are left out: their scores are not held out.

    Args:
        budget: Refer the top share ("10%", 0.1) or count (50) of these cases. Shares round down,
            and ties go to the earlier case.
        rate: Refer scores above the cut-off that this share of validation cases exceeds. A
            case's decision then does not depend on the others.
        measure, given, cutoff: As in `score`; `given` holds the grades so far.
        enough: Leave out cases that already have this many readings.
        validation: Predictions for validation cases, with their votes if there is `given`. By
            default those that `ds` marks or remembers.

    Returns:
        `case`, `score`, `refer`, the `grades` so far, `epistemic` entropy, and `doubtful` where
        that is above 95% of validation cases, so that the score itself is not to be trusted.

    >>> refer([[[0.9, 0.1], [0.5, 0.5]], [[1, 0], [0.6, 0.4]]], budget=1).refer.to_dict()
    {0: True, 1: False}
    """
    if (budget is None) == (rate is None):
        raise InputError(
            "Give either a budget (the top of this batch) or a rate (a fixed cut-off)."
        )
    amount = (
        parse_amount(budget, "budget") if budget is not None else parse_amount(rate or 0.0, "rate")
    )
    ds = as_predictions(ds)
    given = None if given is None else as_grades(given)
    informed = given is not None and method_of(ds) != "dup"
    if informed:
        ds = with_classes(ds, given)
    elif given is not None:
        warn("A dup score ignores the grades so far. A uvc or panel dataset would use them.")
    options = {"measure": measure, "given": given if informed else None, "cutoff": cutoff}
    found = score(ds, **options).values
    if given is None and "votes" in ds:
        given = as_grades(ds)
    words, count = _grades_so_far(ds, given)
    keep = ~marked(ds, "train", "validation")
    if not keep.any():
        raise InputError(
            "Every case was used in training, so no score is held out. Predict other cases."
        )
    if enough is not None:
        at_least("enough", enough, 1)
        if given is None:
            raise InputError("enough counts the readings so far. Pass them with --grades (given=).")
        keep &= count < enough

    epistemic = cutoffs.epistemic(ds)
    limit = cutoffs.epistemic_cutoff(ds, validation, cutoffs.EPISTEMIC_QUANTILE)
    if limit is None:
        limit = float(np.quantile(epistemic, cutoffs.EPISTEMIC_QUANTILE))
    cutoffs.warn_if_unlike(
        epistemic[keep] > limit, 1 - cutoffs.EPISTEMIC_QUANTILE, "high epistemic uncertainty"
    )
    table = pd.DataFrame(
        {
            "case": ds["case"].values,
            "score": found,
            "refer": False,
            "grades": words,
            "epistemic": epistemic,
            "doubtful": epistemic > limit,
        }
    )[keep].sort_values("score", ascending=False, kind="stable", ignore_index=True)
    if budget is not None:
        table["refer"] = table.index < (
            amount if isinstance(amount, int) else int(amount * len(table) + 1e-9)
        )
    else:
        table.attrs["cutoff"] = _rate_cutoff(ds, amount, validation, options)
        table["refer"] = table["score"] > table.attrs["cutoff"]
    return table


def _grades_so_far(ds: xr.Dataset, given: xr.Dataset | None) -> tuple[np.ndarray, np.ndarray]:
    words, count = np.full(ds.sizes["case"], "", dtype=object), np.zeros(ds.sizes["case"])
    if given is not None:
        named = method_of(ds) != "dup" and "class" in ds.coords
        labels = as_text((ds["class"] if named else given.grade).values)
        for case, grade, rater, times in readings_so_far(ds, given).itertuples(index=False):
            text = labels[grade] + (f" ({rater})" if rater else f" x{times}" if times > 1 else "")
            words[case] += f"; {text}" if count[case] else text
            count[case] += times
    return words, count


def _rate_cutoff(ds: xr.Dataset, rate: float, validation: Any, options: dict[str, Any]) -> float:
    cases = cutoffs.validation_cases(ds, validation)
    if cases is None:
        saved = cutoffs.saved_quantile(ds, "score", 1 - rate)
        if saved is None or any(option is not None for option in options.values()):
            raise InputError(
                "A rate needs validation cases to set its cut-off. Pass their predictions with "
                "--validation (validation=), or use a budget."
            )
        size, found = sum(own["cases"] for own in cutoffs.saved_validation(ds)), saved
    else:
        size = cases.sizes["case"]
        scores, weights = _reference_scores(cases, **options)
        order = np.argsort(scores)
        below = np.cumsum(weights[order]) / weights.sum()
        found = float(scores[order][np.searchsorted(below[:-1], 1 - rate)])
    if 0 < rate * size < 20:
        warn(
            f"The cut-off rests on {size:,} validation cases, so the share referred may be far "
            f"from {rate:.0%}."
        )
    return found


def _reference_scores(
    cases: xr.Dataset, measure: str | None, given: xr.Dataset | None, cutoff: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Validation cases' scores; with `given`, after each of their readings in turn as the first."""
    if given is None:
        return score(cases, measure=measure, cutoff=cutoff).values, np.ones(cases.sizes["case"])
    if "votes" in cases:
        graded = as_grades(cases)
    elif "case" in cases.coords and "case" in given.coords:
        graded = given.isel(case=np.isin(as_text(given.case.values), as_text(cases.case.values)))
        if not graded.sizes["case"]:
            raise InputError(
                "A rate with first grades needs the validation cases' grades too. Add them to "
                "the grades."
            )
        cases = cases.isel(
            case=locate(graded.case.values, cases.case.values, "the validation cases")
        )
    else:
        raise InputError(
            "A rate with first grades needs the validation cases' votes. Add them to validation=."
        )
    cases, first = with_classes(cases, graded), readings(graded)
    first["grade"] = class_places(cases, graded)[first["grade"]]
    side = sides(cases["class"].values, class_values(cases), cutoff)
    scores = after_one_reading(cases, first["case"].to_numpy(), first["grade"].to_numpy(), side)
    scores = by_rater(cases, given, first, scores, side)
    return scores, (first["count"] / graded.votes.values.sum(1)[first["case"]]).to_numpy()
