"""`draw_audit` and `audit`: measure how many final labels are wrong, from a blind sample."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, as_result
from ensunc.data.labels import as_text, grade_key
from ensunc.errors import InputError, NothingToJudge, prefix_messages, require_at_least, warn
from ensunc.evaluate.audit_tables import Labels, read_labels, read_sample
from ensunc.grades.votes import group_codes
from ensunc.measures.survey import Proportion, priority_sample, weighted_proportion
from ensunc.tables.cells import each_value
from ensunc.tables.read import Table
from ensunc.wording.labels import describe_audit

# This share of the sample is spread evenly, to find the errors that no confidence shows.
_EVEN_SHARE = 0.25
_FEWEST_ANSWERS = 10
# A skipped case's weight goes to the answered cases of the same third of the chances of a draw.
_STRATA = 3
# The standard deviation of the prior on the slope of the recalibration, whose mean is 1.
_SLOPE_SPREAD = 0.5
_LEAST_DOUBT = 1e-6


def draw_audit(labels: Labels, budget: int = 200, seed: int = 0) -> pd.DataFrame:
    """Draw cases for an adjudicator to grade, so that `audit` can tell how many labels are wrong.

    Doubtful labels are likelier to be drawn, but every label has a chance. The sample shows no
    labels, so the adjudicator can work blind.

    Parameters
    ----------
    labels : xarray.Dataset, xarray.DataTree, pandas.DataFrame or path
        The result of `consensus`, or the file that `ensunc consensus` wrote. Any table with the
        columns `case`, `label` and `confidence` will do. Adjudicated cases are not drawn.
    budget : int, default 200
        The number of cases to draw.
    seed : int, default 0
        The seed of the draw. With the same seed, a larger sample begins with a smaller one's cases.

    Returns
    -------
    pandas.DataFrame
        The columns `case` and `inclusion_probability`, which is the chance that the case was drawn.
        With several findings, a case has a row for each, which the column `finding` names.

    Examples
    --------
    >>> from ensunc import consensus
    >>> labels = consensus([[3, 0], [0, 3], [2, 1]] * 100)
    >>> draw_audit(labels, budget=50).shape
    (50, 2)
    """
    require_at_least("budget", budget, _FEWEST_ANSWERS)
    findings = read_labels(labels)
    by_finding = _doubts(findings)
    if budget > len(by_finding):
        warn(f"There are only {len(by_finding):,} cases to audit, so all of them are drawn.")
    rows, probability = priority_sample(_sizes(by_finding).to_numpy(), budget, seed)
    drawn, finding = np.nonzero(by_finding.iloc[rows].notna().to_numpy())
    sample = pd.DataFrame({"case": by_finding.index[rows[drawn]]})
    if UNNAMED not in findings:
        sample["finding"] = by_finding.columns[finding]
    return sample.assign(inclusion_probability=probability[drawn])


def audit(labels: Labels, sample: Table, *, precision: float = 0.02) -> xr.Dataset | xr.DataTree:
    """Estimate the share of wrong labels from an adjudicated sample, and correct their confidence.

    Parameters
    ----------
    labels : xarray.Dataset, xarray.DataTree, pandas.DataFrame or path
        The labels that the sample was drawn from.
    sample : pandas.DataFrame or path
        The result of `draw_audit`, with the adjudicator's grades in a column `adjudicated`. A blank
        cell means that the case was skipped.
    precision : float, default 0.02
        The wanted half-width of the interval, where 0.02 is 2 percentage points.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        `error` is the estimated share of wrong labels, and `low` and `high` are the ends of its 95%
        interval. `stated` is the share that the labels' own confidence implied. Along `case` are
        the `label`, its corrected `confidence`, and any `adjudicated` grade from the sample.

        `audited`, `wrong` and `skipped` count the sample's cases, and `more_cases` is about how
        many more the `precision` takes. `error_if_skipped_wrong` is the estimate if every skipped
        case has a wrong label. ``attrs["summary"]`` says all this in words. Several findings give a
        tree with one such dataset for each.

    Notes
    -----
    Each case counts by the inverse of its chance of being drawn. The interval is Korn and
    Graubard's, and allows for groups such as patients. A label counts as wrong if it differs from
    the adjudicator's grade, so the adjudicator's own mistakes are counted too.

    Examples
    --------
    >>> from ensunc import consensus
    >>> labels = consensus([[3, 0], [0, 3], [2, 1]] * 100)
    >>> sample = draw_audit(labels, budget=50)
    >>> sample["adjudicated"] = labels.label.values[sample["case"]]
    >>> float(audit(labels, sample).error)
    0.0
    """
    if not 0 < precision < 0.5:
        raise InputError(f"`precision` is {precision}. For 2 percentage points, give 0.02.")
    findings, results = read_labels(labels), {}
    drawn = read_sample(sample, findings)
    _require_drawn_from(findings, drawn)
    for name, answers in drawn.items():
        with prefix_messages(name):
            try:
                results[name] = _audit_finding(findings[name], answers, precision)
            except NothingToJudge as error:
                if name == UNNAMED:
                    raise
                warn(f"{error} It is left out.")
    if not results:
        raise NothingToJudge("No finding has enough adjudicated cases. Fill in more of the sample.")
    return as_result(results)


def _doubts(findings: dict[str, xr.Dataset]) -> pd.DataFrame:
    """The chance (case, finding) that each label that can be audited is wrong."""
    doubts = {}
    for name, ds in findings.items():
        auditable = ds.isel(case=_is_auditable(ds))
        doubts[name] = pd.Series(1 - auditable["confidence"].values, auditable["case"].values)
    by_finding = pd.concat(doubts, axis=1)
    if by_finding.empty:
        raise InputError("No case has a label that is not adjudicated, so there is none to audit.")
    # Sorted, so that the draw is the same however the labels are ordered or stored.
    return by_finding.iloc[np.argsort(as_text(by_finding.index), kind="stable")]


def _sizes(doubts: pd.DataFrame) -> pd.Series:
    """Each case's chance of being drawn, up to a common factor."""
    root = (doubts.sum(axis=1) + _LEAST_DOUBT) ** 0.5
    return (1 - _EVEN_SHARE) * root / root.mean() + _EVEN_SHARE


def _require_drawn_from(findings: dict[str, xr.Dataset], drawn: dict[str, pd.DataFrame]) -> None:
    """The weights hold only for the whole sample, and for the labels that it was drawn from."""
    advice = "Give the labels as they were when the sample was drawn."
    if not all(_is_auditable(findings[name])[each["row"]].all() for name, each in drawn.items()):
        raise InputError(f"Some of the sample's cases have an adjudicated label, or none. {advice}")
    rows = pd.concat(
        each.set_index(findings[name]["case"].values[each["row"]]) for name, each in drawn.items()
    )
    cases, sizes = rows[~rows.index.duplicated()], _sizes(_doubts(findings))
    probability, size = cases["probability"], sizes.loc[cases.index]
    ratios = (probability / size)[probability < 1]
    factor = ratios.median() if len(ratios) else np.inf
    tolerance = 0.05 * probability + 3 * cases["rounding"]
    if (abs(np.minimum(1, factor * size) - probability) > tolerance).any():
        raise InputError(
            f"The sample's probabilities do not fit these labels. {advice} If one column of the "
            "sheet was sorted without the others, its rows no longer belong together."
        )
    expected = np.minimum(1, factor * sizes).sum()
    rounding = expected * (cases["rounding"] / probability).median()
    is_implausible = abs(len(cases) - expected) > 4 * np.sqrt(expected) + rounding
    if is_implausible or len(cases) < cases["sample_size"].max():
        raise InputError(
            f"The sample has {len(cases):,} cases, which is not as many as were drawn from these "
            "labels. Restore any deleted rows, and leave their grades blank. If none was deleted, "
            "give the labels as they were when the sample was drawn."
        )


def _is_auditable(labels: xr.Dataset) -> np.ndarray:
    has_label = as_text(labels["label"].values) != ""
    if "is_adjudicated" not in labels:
        return has_label
    return has_label & ~labels["is_adjudicated"].values.astype(bool)


def _audit_finding(labels: xr.Dataset, drawn: pd.DataFrame, precision: float) -> xr.Dataset:
    is_auditable = _is_auditable(labels)
    is_answered = (drawn["adjudicated"] != "").to_numpy()
    if is_answered.sum() < _FEWEST_ANSWERS:
        raise NothingToJudge(
            f"Only {is_answered.sum()} of the sample's {len(drawn):,} cases have a grade in the "
            f"column adjudicated. Fill in at least {_FEWEST_ANSWERS}, and better all."
        )
    given = each_value(as_text(labels["label"].values[drawn["row"]]), grade_key)
    differs = given != each_value(drawn["adjudicated"], grade_key)
    rows, is_wrong = drawn["row"].to_numpy()[is_answered], differs[is_answered]
    weights = _weights(drawn["probability"].to_numpy(), is_answered)
    error = weighted_proportion(is_wrong, weights, group_codes(labels.isel(case=rows)))

    confidence = labels["confidence"].values.astype(float)
    stated = float(np.mean(1 - confidence[is_auditable]))
    slope = _recalibration_slope(_log_odds(confidence[rows]), is_wrong)
    confidence[is_auditable] = _recalibrate(confidence[is_auditable], slope, _rate(error, stated))
    adjudicated = np.full(labels.sizes["case"], "", dtype=object)
    adjudicated[drawn["row"]] = drawn["adjudicated"]
    low, high = error.interval
    more_cases = math.ceil(len(drawn) * (error.growth_for(precision) - 1))
    result = xr.Dataset(
        {
            "error": error.value,
            "low": low,
            "high": high,
            "stated": stated,
            "error_if_skipped_wrong": np.average(differs, weights=1 / drawn["probability"]),
            "audited": len(rows),
            "wrong": int(is_wrong.sum()),
            "skipped": len(drawn) - len(rows),
            "more_cases": min(more_cases, int(is_auditable.sum()) - len(drawn)),
            "label": labels["label"].variable,
            "confidence": ("case", confidence),
            "adjudicated": ("case", adjudicated),
        },
        {"case": labels["case"].values},
        {"cases": int(is_auditable.sum()), "precision": precision},
    )
    return result.assign_attrs(summary=describe_audit(result))


def _weights(probability: np.ndarray, is_answered: np.ndarray) -> np.ndarray:
    """Weigh the answered cases so that they also stand for skipped ones of similar doubt."""
    weights = 1 / probability
    stratum = np.digitize(probability, np.quantile(probability, np.arange(1, _STRATA) / _STRATA))
    drawn, answered = (np.bincount(stratum, each) for each in (weights, weights * is_answered))
    if (answered[drawn > 0] == 0).any():
        raise NothingToJudge(
            "Either the most or the least doubtful labels were all skipped, so the others cannot "
            "stand for them. Have the cases graded in the order of the sample's rows."
        )
    return (weights * drawn[stratum] / answered[stratum])[is_answered]


def _rate(error: Proportion, stated: float) -> float:
    """The rate to recalibrate to. A sample with no errors, or only errors, gives no certainty."""
    half_an_error = 0.5 / (error.effective_size + 1)
    if error.value == 0:
        return min(max(stated, _LEAST_DOUBT), half_an_error)
    return min(error.value, 1 - half_an_error)


def _log_odds(confidence: np.ndarray) -> np.ndarray:
    """The log odds that each label is wrong."""
    doubt = np.clip(1 - confidence, _LEAST_DOUBT, 1 - _LEAST_DOUBT)
    return np.log(doubt / (1 - doubt))


def _recalibration_slope(log_odds: np.ndarray, is_wrong: np.ndarray) -> float:
    """Fit a logistic regression. It needs no weights, since the draw depended only on the doubt."""
    from scipy.optimize import minimize

    def loss(parameters: np.ndarray) -> float:
        intercept, slope = parameters
        fitted = intercept + slope * log_odds
        penalty = ((slope - 1) / _SLOPE_SPREAD) ** 2 / 2 + (intercept / 10) ** 2 / 2
        return np.sum(np.logaddexp(0, fitted) - is_wrong * fitted) + penalty

    return float(minimize(loss, [0, 1], bounds=[(None, None), (0, None)]).x[1])


def _recalibrate(confidence: np.ndarray, slope: float, rate: float) -> np.ndarray:
    """Scale the log odds by `slope`, and shift them so that they imply this rate of errors."""
    from scipy.optimize import brentq
    from scipy.special import expit

    scaled = slope * _log_odds(confidence)
    bound = np.abs(scaled).max() + 40
    shift = brentq(lambda shift: expit(scaled + shift).mean() - rate, -bound, bound)
    return expit(-scaled - shift)
