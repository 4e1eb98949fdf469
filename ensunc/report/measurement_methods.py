"""The sentences of the Methods paragraph that are about continuous measurements."""

import xarray as xr

from ensunc.errors import format_count
from ensunc.grades.answers import count_readings
from ensunc.grades.votes import readings
from ensunc.measures.differences import WITHIN_TOLERANCE
from ensunc.report.finding import FindingReport

METHODS = {
    "uvc": "a regression model of a reading's mean and variance",
    "dup": "a direct predictor of whether two readers differ by more than the tolerance",
    "panel": "a random-effects model of each case's true value and the readers' variance around it "
    "(the panel model)",
}
EPISTEMIC = "Epistemic uncertainty was the variance of the networks' predicted means."


def describe_readings(measurements: xr.Dataset) -> str:
    counts = count_readings(measurements)
    fewest, most = counts[counts > 0].min(), counts.max()
    text = format_count(most, "measurement")
    if fewest < most:
        text = f"{fewest} to {text}"
    raters = set(readings(measurements)["rater"]) - {""}
    return f"{text} by a pool of {len(raters):,} readers" if raters else text


def write_further_methods(report: FindingReport) -> list[str]:
    is_named = "rater" in report.agreement.dims
    form = "ICC(2,1), for absolute agreement of single readers," if is_named else "ICC(1,1)"
    sentences = [
        f"Agreement was measured on all cases with at least two readers, by the {form} and by "
        "Bland-Altman limits. Their intervals hold for these readers, and not for new ones."
    ]
    if is_named:
        sentences.append(
            "The readers' offsets were estimated by least squares, and their random errors by "
            "Grubbs' method, with cluster-robust confidence intervals."
        )
    if report.grades.attrs.get("tolerance_was_chosen"):
        sentences.append(
            f"The tolerance was the {100 * WITHIN_TOLERANCE:.0f}th percentile of the absolute "
            "differences between two readings of a training case."
        )
    return sentences
