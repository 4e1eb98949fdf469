"""Plain names for scores, targets and policies, and the form in which estimates are written."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import xarray as xr

from ensunc.tables.columns import key

METHODS = {"uvc": "classifier", "dup": "direct predictor", "panel": "panel model"}
_method_names = ContextVar("method_names", default=METHODS)
HOW_METHODS_WORK = {
    "uvc": "predicts the grade, and scores a case high if several grades are likely",
    "dup": "is trained only to tell whether readers will disagree",
    "panel": "predicts the grades that several readers would give to the same case",
}
BASELINES = {
    "raters": "number of readings alone",
    "first_grade": "first grade alone",
    "first_grade_rater": "first grade and who gave it",
    "predicted_size": "predicted size alone",
    "first_outline_size": "size of the first outline alone",
    "summed_entropy": "summed entropy of the pixels",
    "predicted_value": "predicted value alone",
    "first_value": "first measurement alone",
    "distance": "distance from the training cases",
}
POLICIES = {
    "plain readings": "random rereading, majority vote",
    "random": "random rereading",
    "twice": "double reading",
    "disagreement": "likeliest disagreements first",
    "epistemic": "where the model is least sure first",
    "label": "least certain labels first",
    "no_model": "least certain labels first, no model",
    "model": "the model alone",
}
UNCERTAINTY_PARTS = {
    "total": "all the uncertainty of the prediction",
    "aleatoric": "the part that more training data would not remove",
    "epistemic": "the part that more training data would remove",
    "between_raters": "of the aleatoric part, the differences between readers",
    "hidden": "of the aleatoric part, what readers know and the inputs lack",
}
METRICS = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss, in bits",
    "brier": "Brier score",
    "ece": "Expected calibration error",
    "auc": "AUC for each grade against the rest",
    "aurc": "Area under the risk-coverage curve",
    "ged": "Generalised energy distance",
    "soft_dice": "Soft Dice",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r2": "Share of the variance explained",
    "crps": "Continuous ranked probability score",
    "coverage_50": "Coverage of the 50% intervals",
    "coverage_90": "Coverage of the 90% intervals",
    "coverage_95": "Coverage of the 95% intervals",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
}
# The metrics that need a cutoff, in the order in which they are computed.
DIAGNOSTIC_METRICS = ("sensitivity", "specificity", "ppv", "npv")
# Each completes "A score should predict whether ...".
TARGETS = {
    "pairs": "two readers of a case give different grades",
    "first_two": "the first two readings of a case differ",
    "second": "a second reader differs from a known first reading",
    "disagree": "a case's readers are split between grades",
    "variance": "a case's grades lie far apart",
    "entropy": "a case's readers are spread over several grades",
    "majority": "the readers' majority differs from the reference grade",
    "median": "the readers' median differs from the reference grade",
    "majority_lowest": "a majority for the lowest grade differs from the reference grade",
    "median_lowest": "a median at the lowest grade differs from the reference grade",
    "referable": "the readers' median and the reference grade lie on different sides of the cutoff",
    "overlap": "the readers' outlines of a case differ widely",
    "unfamiliar": "a case is of a kind that was left out of training",
}
_MEASURED_TARGETS = {
    "pairs": "two readers' measurements of a case differ by more than {}",
    "first_two": "the first two measurements of a case differ by more than {}",
    "second": "a second measurement differs from a known first one by more than {}",
}
_FORMULAS = {
    "disagree": "1 minus the sum of the squared shares of its votes",
    "variance": "the variance of its grades",
    "entropy": "the entropy of its votes, in bits,",
}
_PARTS = re.compile(r"(.+)_(total|aleatoric|epistemic)")


def name_target(table: xr.Dataset) -> str:
    """Complete "A score should predict whether ...", for a result of `compare`."""
    about = table.attrs
    if "tolerance" not in about:
        return TARGETS[about["target"]]
    amount = as_difference(about["tolerance"], about["unit"])
    return _MEASURED_TARGETS[about["target"]].format(amount)


def with_unit(value: float, unit: str) -> str:
    rounded = float(f"{value:.4g}")
    return f"{rounded:.12g}{unit}" if unit in ("", "%") else f"{rounded:.12g} {unit}"


def unit_of_difference(unit: str) -> str:
    return "percentage points" if unit == "%" else unit


def as_difference(value: float, unit: str) -> str:
    return with_unit(value, unit_of_difference(unit))


def style_for(size: float) -> str:
    """Return a format that shows three digits of a number of this size, in whatever unit."""
    magnitude = math.floor(math.log10(abs(size))) if size and math.isfinite(size) else 0
    return f"z.{max(0, 2 - magnitude)}f"


def metric_style(metric: str, value: float) -> str:
    return style_for(value) if metric in ("mae", "rmse", "crps") else "z.3f"


@contextmanager
def method_names_for(table: xr.Dataset | None) -> Iterator[None]:
    """Within this block, name the methods as suits these answers or this result of `compare`."""
    is_measured = table is not None and "tolerance" in table.attrs
    token = _method_names.set(METHODS | {"uvc": "regression model"} if is_measured else METHODS)
    try:
        yield
    finally:
        _method_names.reset(token)


def score_label(name: str) -> str:
    """Name a score for a table or a legend. The user's own scores keep their names."""
    if part := _PARTS.fullmatch(name):
        return f"{_method_names.get().get(part[1], part[1])}, {part[2]} uncertainty"
    return _method_names.get().get(name) or BASELINES.get(name, name)


def is_source(name: str) -> bool:
    """Whether a score was given to `compare`, and is no baseline or part of an entropy."""
    return name not in BASELINES and not _PARTS.fullmatch(name)


def score_phrase(name: str) -> str:
    """Name a score within a sentence."""
    if part := _PARTS.fullmatch(name):
        return f"the {part[2]} uncertainty of {score_phrase(part[1])}"
    return f"the {score_label(name)}" if name in METHODS | BASELINES else f'the score "{name}"'


def define_disputed(measure: str, threshold: float, is_any_difference: bool) -> str:
    """`is_any_difference` is whether, in these data, every case that is not unanimous counts."""
    if is_any_difference:
        return "its readers do not all give the same grade"
    return f"{_FORMULAS[measure]} is above {threshold:.3g}"


def groups_noun(grades: xr.Dataset) -> str | None:
    """Say what the groups are, in the plural, or return None if the cases have none."""
    if "group" not in grades:
        return None
    column = key(str(grades.attrs.get("columns", {}).get("group", "")))
    nouns = ("patient", "subject", "participant", "slide")
    return next((f"{noun}s" for noun in nouns if column.startswith(noun)), "groups")


def with_interval(
    value: float, low: float, high: float, style: str = "z.2f", unit: str = ""
) -> str:
    """Write an estimate for a sentence."""
    interval = "" if math.isnan(low) else f" (95% CI {low:{style}} to {high:{style}})"
    return f"{value:{style}}{unit}{interval}"


def in_cell(estimate: Iterable[float], style: str = "z.3f") -> str:
    """Write a value and the ends of its interval, for a table whose heading explains them."""
    value, low, high = estimate
    if math.isnan(value):
        return "n/a"
    interval = "" if math.isnan(low) else f" ({low:{style}} to {high:{style}})"
    return f"{value:{style}}{interval}"


def joined(items: list[str]) -> str:
    """Write "a", "a and b" or "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]])) if items else ""


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
