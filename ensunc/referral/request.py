"""The arguments of `refer`: how many cases to refer, and the data for each finding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, TypeVar

import numpy as np
import xarray as xr

from ensunc.analysis.choose_model import disagreement_model
from ensunc.analysis.rater_model import RaterModel
from ensunc.data.labels import number
from ensunc.errors import InputError, prefix_messages
from ensunc.grades.answers import as_answers, has_answers
from ensunc.hints import Grade, MeasureOrPairs, Predictions

Amount: TypeAlias = str | float | int
_Value = TypeVar("_Value")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Request:
    """The arguments of `refer` for one finding."""

    ds: Predictions | None
    given: xr.Dataset | None
    validation: Predictions | None
    measure: MeasureOrPairs | None
    cutoff: Grade | None
    tolerance: float | None = None

    @cached_property
    def model(self) -> RaterModel:
        assert self.ds is not None
        return disagreement_model(self.ds, self.given, self.tolerance)

    def model_of(self, cases: Predictions) -> RaterModel:
        """Wrap other cases' predictions, so that they are scored as this request's are."""
        return disagreement_model(cases, None, self.model.record.tolerance)

    @cached_property
    def grades(self) -> xr.Dataset | None:
        """The grades so far: those that were given, or else the votes in the predictions."""
        if self.given is None and self.ds is not None and has_answers(self.model.ds):
            return as_answers(self.model.ds)
        return self.given


# By finding. A lone dataset is under `UNNAMED`.
Requests: TypeAlias = dict[str, Request]


def map_findings(
    function: Callable[[_Value], _Result], values: Mapping[str, _Value]
) -> dict[str, _Result]:
    """Apply a function to each finding's value, naming the finding in errors and warnings."""
    results = {}
    for finding, value in values.items():
        with prefix_messages(finding):
            results[finding] = function(value)
    return results


def parse_amount(
    budget: Amount | None, rate: Amount | None, miss: Amount | None = None
) -> float | int:
    """Parse whichever is given, into a share as a float or a count of cases as an int."""
    amounts = {"budget": budget, "rate": rate, "miss": miss}
    given = [(name, amount) for name, amount in amounts.items() if amount is not None]
    if len(given) != 1:
        raise InputError(
            "Give one of `budget` (the top of this batch), `rate` (a fixed cut-off) and `miss` "
            "(the share of disputes that may be missed)."
        )
    ((name, amount),) = given
    value = _parse_number(amount) if isinstance(amount, str) else amount
    if name == "miss" and value in (0, 1):
        raise InputError(f"`miss` is {amount!r}. Give a share between 0 and 100%, such as 10%.")
    if isinstance(value, int | np.integer) and value >= 0 and name == "budget":
        return int(value)
    if isinstance(value, float | np.floating) and 0 <= value <= 1:
        return float(value)
    if value == 0:
        return 0.0
    counts = ", or a whole number of cases" if name == "budget" else ""
    raise InputError(f"`{name}` is {amount!r}. Give a share such as 10% or 0.1{counts}.")


def _parse_number(text: str) -> float | int | None:
    value = number(text.removesuffix("%"))
    if value is None:
        return None
    if text.endswith("%"):
        return value / 100
    return int(value) if text.strip().isdigit() else value
