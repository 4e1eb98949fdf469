"""The cut-off for `refer(rate=...)`: the score that a given share of validation cases exceeds."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.cutoffs import validation_cases
from ensunc.analysis.rater_model import GradeModel, RaterModel, rater_model
from ensunc.analysis.score import compute_scores
from ensunc.data.findings import UNNAMED
from ensunc.data.marks import marked
from ensunc.errors import InputError, warn
from ensunc.hints import Predictions
from ensunc.referral.first_readings import DRAWS, score_first_readings, sum_over_findings
from ensunc.referral.request import Request, Requests, map_findings

_NEEDS_VALIDATION = (
    "`rate` needs validation cases to set its cut-off. Pass their predictions with `validation`, "
    "or use `budget`."
)


def rate_cutoff(requests: Requests, rate: float) -> float:
    if UNNAMED in requests:
        cutoff, n_cases = _cutoff_of_one_finding(requests[UNNAMED], rate)
    else:
        # A case's findings are correlated, so their scores are added before taking the quantile.
        sums = sum_over_findings(map_findings(_validation_scores, requests))
        cutoff = float(np.quantile(sums["score"], 1 - rate, method="inverted_cdf"))
        n_cases = len(sums) // DRAWS
    warn_if_few_cases(n_cases, rate)
    return cutoff


def warn_if_few_cases(n_cases: int, rate: float) -> None:
    if 0 < rate * n_cases < 20:
        warn(
            f"The threshold for referral was set on only {n_cases:,} validation cases, so the "
            f"share referred may be far from {rate:.0%}."
        )


def _cutoff_of_one_finding(request: Request, rate: float) -> tuple[float, int]:
    """The cut-off and the number of cases behind it. Saved quantiles can stand in for the cases."""
    model = request.model
    given = request.given if model.uses_readings else None
    if all(each is None for each in (request.measure, given, request.cutoff, request.tolerance)):
        cases = validation_cases(model, request.validation)
    else:
        cases = _require_validation_cases(model, request.validation)
    if cases is None:
        saved = model.record.score_quantile(1 - rate)
        if saved is None:
            raise InputError(_NEEDS_VALIDATION)
        return saved, model.record.validation_cases
    if given is None:
        scores = compute_scores(request.model_of(cases), request.measure, None, request.cutoff)
        weights = np.ones(len(scores))
    else:
        first = score_first_readings(request.model_of(cases).ds, given, request.cutoff)
        scores, weights = first["score"].to_numpy(), first["weight"].to_numpy()
    order = np.argsort(scores)
    share_below = np.cumsum(weights[order]) / weights.sum()
    return float(scores[order][np.searchsorted(share_below[:-1], 1 - rate)]), cases.sizes["case"]


def _require_validation_cases(model: RaterModel, validation: Predictions | None) -> xr.Dataset:
    """For a score that has no saved quantiles, even a part of the validation cases has to do."""
    cases = validation_cases(model, validation)
    if cases is not None:
        return cases
    rows = marked(model.ds, "validation")
    if not rows.any():
        raise InputError(_NEEDS_VALIDATION)
    return model.ds.isel(case=rows)


def _validation_scores(request: Request) -> pd.DataFrame:
    assert request.ds is not None
    cases = _require_validation_cases(rater_model(request.ds), request.validation)
    model = rater_model(cases)
    scores = compute_scores(model, request.measure, None, request.cutoff)
    unread = pd.DataFrame(
        {"case": cases["case"].values, "rater": "", "weight": 1.0, "score": scores}
    )
    if request.given is None or not isinstance(model, GradeModel):
        return unread
    first = score_first_readings(cases, request.given, request.cutoff)
    unread = unread[~unread["case"].isin(first["case"])]
    return pd.concat([first[unread.columns], unread], ignore_index=True)
