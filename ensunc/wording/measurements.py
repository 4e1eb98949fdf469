"""Sentences and tables about raters' continuous measurements."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.grades.answers import unit_of
from ensunc.measures.differences import WITHIN_TOLERANCE
from ensunc.measures.significance import (
    beats,
    estimate_of,
    has_reliable_intervals,
    is_significant_among,
    value_at,
)
from ensunc.wording.answers import describe_baseline
from ensunc.wording.comparison import auc_of
from ensunc.wording.grades import describe_layout, describe_size
from ensunc.wording.names import (
    as_difference,
    in_cell,
    style_for,
    unit_of_difference,
    with_interval,
    with_unit,
)

HOW_METHODS_WORK = {
    "uvc": "predicts the measurement, and scores a case high if that prediction is uncertain",
    "dup": "is trained only to tell whether two readers will differ by more than the tolerance",
    "panel": "predicts the case's true value, and separately how far readers spread around it",
}
DEFINE_RATER_EFFECTS = (
    "The offset is how much higher than the average reader someone measures the same cases. The "
    "random error is the standard deviation of what remains, so lower is more precise. It is "
    "given only if there are three or more readers, and only for readers with ten or more "
    "readings. Any brackets hold 95% confidence intervals."
)
# An offset is worth naming from this share of the standard deviation, or of the tolerance.
_NOTABLE_OFFSET = 0.25


def summarise_measurements(measurements: xr.Dataset) -> list[str]:
    values, unit = measurements["reading_value"].values, unit_of(measurements)
    lowest, median, highest = (with_unit(x, unit) for x in np.nanquantile(values, [0, 0.5, 1]))
    lines = [
        describe_layout(measurements),
        describe_size(measurements),
        f"The measurements run from {lowest} to {highest}, and their median is {median}.",
        describe_tolerance(measurements),
    ]
    return list(filter(None, lines))


def describe_tolerance(measurements: xr.Dataset) -> str:
    if (tolerance := measurements.attrs.get("tolerance")) is None:
        return ""
    amount = as_difference(tolerance, unit_of(measurements))
    text = f"Two readers count as disagreeing if they differ by more than {amount}."
    if not measurements.attrs.get("tolerance_was_chosen"):
        return text
    whose = "the first fold's" if "fold" in measurements else "the"
    return (
        f"{text} No `tolerance` was given, so this one was chosen such that at least "
        f"{WITHIN_TOLERANCE:.0%} of the pairs of readings of {whose} training cases agree. It is "
        "better to give the difference that matters in practice."
    )


def _amount(agreement: xr.Dataset, name: str, **labels: str) -> str:
    unit = unit_of_difference(agreement["within_sd"].attrs.get("units", ""))
    style = style_for(float(agreement["within_sd"]))
    return with_interval(*estimate_of(agreement, name, **labels), style, unit and f" {unit}")


def describe_icc(agreement: xr.Dataset) -> str:
    if np.isnan(agreement["icc"]):
        return (
            "The intraclass correlation (ICC) cannot be computed, since the readings hardly vary."
        )
    icc = with_interval(*estimate_of(agreement, "icc"), "z.3f")
    return (
        f"The intraclass correlation (ICC) was {icc}, where 0 is agreement by chance alone and 1 "
        "is perfect agreement."
    )


def describe_limits(agreement: xr.Dataset) -> str:
    caution = agreement.attrs.get("uneven_spread", "")
    if np.isnan(agreement["upper_limit_low"]):
        caution = "With fewer than ten independent cases, these figures are only a rough guide."
    return f"{_state_limits(agreement)} {caution}".strip()


def _state_limits(agreement: xr.Dataset) -> str:
    if "difference" not in agreement.attrs:
        return (
            "The 95% limits of agreement between two readers were plus and minus "
            f"{_amount(agreement, 'upper_limit')}. About 95% of differences lie within them."
        )
    return (
        f"The mean difference, {agreement.attrs['difference']}, was {_amount(agreement, 'bias')}. "
        f"The 95% limits of agreement were {_amount(agreement, 'lower_limit')} and "
        f"{_amount(agreement, 'upper_limit')}. About 95% of differences lie between them."
    )


def describe_offsets(agreement: xr.Dataset, tolerance: float) -> str:
    """Name the reader with the largest offset, if that is significant among so many readers."""
    if agreement.sizes.get("rater", 0) < 2 or agreement["offset_low"].isnull().all():
        return ""
    raters = agreement["rater"].values
    offsets = {rater: estimate_of(agreement, "offset", rater=rater) for rater in raters}
    unusual = [
        rater
        for rater, estimate in offsets.items()
        if abs(estimate[0]) >= _NOTABLE_OFFSET * min(float(agreement["within_sd"]), tolerance)
        and is_significant_among(*estimate, len(raters))
    ]
    if not unusual:
        return "No reader was shown to measure much higher or lower than the others."
    rater = max(unusual, key=lambda name: abs(offsets[name][0]))
    sentences = []
    if len(raters) > 2:
        sentences.append(
            f"The reader who differed most was {rater}, with an offset of "
            f"{_amount(agreement, 'offset', rater=rater)} from the average reader."
        )
    is_large = agreement["offset"].var(ddof=1) > agreement["within_sd"] ** 2 / 2
    if is_large and len(unusual) >= len(raters) / 4:
        sentences.append(
            "Over half of the variance between readers comes from constant offsets. Agreeing on "
            "how to measure, or subtracting the offsets, would remove that part without rereading."
        )
    return " ".join(sentences)


def readers_table(agreement: xr.Dataset, most: int = 30) -> pd.DataFrame:
    if "rater" not in agreement.dims:
        return pd.DataFrame()
    style = style_for(float(agreement["within_sd"]))
    rows = {
        rater: {
            "Readings": f"{count:,}",
            "Offset": in_cell(estimate_of(agreement, "offset", rater=rater), style),
            "Random error": _error_cell(estimate_of(agreement, "precision", rater=rater), style),
        }
        for rater, count in agreement["readings"].to_series().nlargest(most).sort_index().items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Reader")


def _error_cell(estimate: tuple[float, float, float], style: str) -> str:
    """An estimate of 0 means only that the error is too small to tell from the others'."""
    value, _, high = estimate
    if value:
        return in_cell(estimate, style)
    return "n/a" if np.isnan(high) else f"under {high:{style}}"


def describe_value_baseline(table: xr.Dataset, score: str) -> str:
    if not has_reliable_intervals(table) or "predicted_value" not in table["score"]:
        return ""
    baseline = describe_baseline(table, score, "predicted_value")
    return f"The predicted size of the measurement alone gave an AUC of {baseline}."


def describe_after_first(table: xr.Dataset, score: str) -> str:
    if not has_reliable_intervals(table):
        return ""
    text = (
        "Once a first measurement was known, the AUC for whether a second would differ from it was "
        f"{with_interval(*auc_of(table, score))}. Without the model, the size of that first "
        f"measurement gave {describe_baseline(table, score, 'first_value')}."
    )
    if beats(table, "first_value", score):
        return f"{text} So choose the cases to measure again by that size, and not by the score."
    return text


def describe_coverage(quality: xr.Dataset | None) -> str:
    """Give a caution if the 90% intervals hold clearly too few or too many readings."""
    if quality is None:
        return ""
    ends = ("value", "low", "high")
    value, low, high = (value_at(quality, end, metric="coverage_90") for end in ends)
    if not (high < 0.87 or low > 0.93):
        return ""
    return (
        f"The model's 90% prediction intervals held {with_interval(value, low, high, '.0%')} of "
        f"the readings, so they are too {'narrow' if value < 0.9 else 'wide'}."
    )
