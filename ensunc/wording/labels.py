"""Sentences about final labels, and about an audit of them."""

import numpy as np
import xarray as xr

from ensunc.errors import format_count
from ensunc.latent_class.diagnostics import FEWEST_CHECKED, Unlearnable
from ensunc.latent_class.fit import LatentClassModel

_CAUSES = {
    "majority": "outvoted by the case's other readings",
    "tie": "on the losing side of a tie",
    "accuracy": "outweighed by the raters' accuracy and by how common each grade is",
    "model": "outweighed by the model",
    "adjudication": "replaced by the adjudicated grade",
}
_RULES = {
    "assumed accuracy": "The raters' accuracy is assumed, so no majority was overturned.",
    "rereads": "A rater's repeated readings of a case count for less than those of other raters.",
    "case mix": (
        "The raters were given different kinds of case, so a rater who often gave one grade is not "
        "taken to be biased for that reason alone."
    ),
    "held shares": (
        "Each grade was held to its share of the readings, because the data do not show that the "
        "raters miss the rarer grades."
    ),
    "shared errors": (
        "The raters tend to err on the same cases, so the confidence is too high, and no majority "
        "of three or more readings gave way to a rarer grade."
    ),
    "discounted readings": (
        "The model and the raters tend to err on the same cases, so beside a prediction the "
        "readings count for less."
    ),
    "arbiter": "Wherever an arbiter broke a tie, their grade stands.",
    "caution": (
        "Where another grade seemed only slightly likelier than the raters' own, theirs was kept."
    ),
}


def describe_assumed(model: LatentClassModel) -> str:
    assumed = (
        "so the readings' majority stands and the confidence is assumed: it takes "
        f"{np.diag(model.confusion()).mean():.0%} of readings to be right."
    )
    if model.unlearnable is Unlearnable.CHANCE_AGREEMENT:
        return (
            f"The readings do not agree significantly more than by chance, {assumed} The labels "
            "may mean little. Check the table, or have more cases read again."
        )
    checked = format_count(int(model.readings.checked.sum()), "case")
    return (
        "The raters' accuracy is estimated from cases that a second rater or an adjudicator "
        f"graded. The table has {checked} like that, {assumed} Have at least {FEWEST_CHECKED} "
        "cases read by another rater."
    )


def describe_labels(labels: xr.Dataset, ties: int) -> str:
    confidence, voted = labels["confidence"], int(labels["model_voted"].sum())
    sentences = [f"There are labels for {format_count(int(confidence.count()), 'case')}."]
    if "is_adjudicated" in labels:
        sentences.append(f"The adjudicator decided {int(labels['is_adjudicated'].sum()):,}.")
    basis = "an assumed accuracy" if labels.attrs["habits"] == "assumed" else "their agreement"
    sentences += [
        f"A model's prediction counted as a vote in {voted:,} of them."
        if voted
        else "People alone decided, with no model.",
        f"Judging the raters by {basis}, the expected number of wrong labels is "
        f"{float((1 - confidence).sum()):,.0f}. That leaves out errors that all raters share, "
        "which only an audit can measure.",
        _describe_overturned(labels),
    ]
    if ties:
        sentences.append(
            f"The readings of {format_count(ties, 'case')} are tied, so those labels are guesses "
            "and their confidence is unreliable. Have them read again."
        )
    rules = filter(None, labels.attrs["rules"].split(", "))
    return " ".join([*sentences, *(_RULES[rule] for rule in rules)])


def _describe_overturned(labels: xr.Dataset) -> str:
    counts = labels["overturned"].to_series()
    if not counts.any():
        return "No reading was overturned."
    causes = ", ".join(
        f"{count:,} {_CAUSES[str(cause)]}" for cause, count in counts.items() if count
    )
    return (
        f"The labels overturn {counts.sum():,} of the "
        f"{format_count(int(labels['readings'].sum()), 'reading')}: {causes}."
    )


def describe_audit(audit: xr.Dataset) -> str:
    error, low, high, stated = (float(audit[name]) for name in ("error", "low", "high", "stated"))
    sentences = [
        f"The adjudicator graded {int(audit['audited']):,} cases, and differed from the label in "
        f"{int(audit['wrong']):,}. Allowing for how they were drawn, {error:.1%} of the "
        f"{audit.attrs['cases']:,} labels are wrong (95% CI {low:.1%} to {high:.1%})."
    ]
    if low <= stated <= high:
        sentences.append(f"Their confidence implied {stated:.1%}, which is within that interval.")
    else:
        verdict = "more" if stated < low else "fewer"
        sentences.append(
            f"That is significantly {verdict} than the {stated:.1%} that their confidence implied."
        )
    if skipped := int(audit["skipped"]):
        sentences.append(
            f"The estimate takes the {format_count(skipped, 'skipped case')} to be like graded "
            "cases of similar doubt. If every skipped case has a wrong label, it is "
            f"{float(audit['error_if_skipped_wrong']):.1%}."
        )
    return " ".join([*sentences, _describe_precision(audit)])


def _describe_precision(audit: xr.Dataset) -> str:
    precision, more = audit.attrs["precision"], int(audit["more_cases"])
    wanted = f"a precision of plus or minus {100 * precision:g} percentage points"
    drawn = int(audit["audited"] + audit["skipped"])
    if float(audit["high"] - audit["low"]) <= 2 * precision:
        return f"That meets {wanted}."
    if audit["skipped"]:
        wanted += " if as many are skipped again"
    if drawn + more >= audit.attrs["cases"]:
        return f"There are too few cases for {wanted}, short of adjudicating them all."
    return f"For {wanted}, about {more:,} more cases are needed, or {drawn + more:,} in all."
