"""Sentences about how far the epistemic uncertainty can be trusted."""

import math

from ensunc.measures.reliability import LEAST_REPEATABILITY, Reliability, Repeatability, Size


def describe_reliability(reliability: Reliability) -> list[str]:
    """Give one paragraph on the ranking of cases, and one on the size."""
    return [_describe_ranking(reliability.repeatability), _describe_size(reliability.size)]


def reliability_warnings(reliability: Reliability) -> list[str]:
    ranking, size = describe_reliability(reliability)
    return [ranking] * reliability.ranks_poorly + [size] * reliability.is_poorly_sized


def _describe_ranking(check: Repeatability | None) -> str:
    if check is None:
        return (
            "It was not checked whether another seed would rank the cases alike by epistemic "
            "uncertainty. A study with `evidence` checks that, given 20 test cases."
        )
    if math.isnan(check.correlation):
        return "The members hardly differ, so their epistemic uncertainty cannot rank the cases."
    if check.from_halves:
        source = "Judging by the two halves of this ensemble, a second one would agree with it at"
    else:
        source = "A second ensemble, trained with another seed, agrees with this one at"
    measured = f"{source} a rank correlation of {check.correlation:z.2f}, where 1 is the same order"
    if not check.is_poor:
        return f"The ranking of cases by epistemic uncertainty is repeatable. {measured}."
    return (
        f"The ranking of cases by epistemic uncertainty depends too much on chance. {measured} "
        f"and {LEAST_REPEATABILITY} would be enough. Raise `members` before you rely on it."
    )


def _describe_size(size: Size | None) -> str:
    if size is None:
        return (
            "The size of the epistemic uncertainty was not checked, since that takes a learning "
            "curve with at least ten test groups."
        )
    measured = (
        f"From {size.fewest:,} to {size.most:,} training cases it {_change(size.epistemic)}, and "
        f"the log loss {_change(size.log_loss)} (95% interval of the fall: {size.log_loss_low:z.3f}"
        f" to {size.log_loss_high:z.3f}). Ideally the two fall equally."
    )
    advice = "Judge the value of more data by the learning curve, and not by this uncertainty."
    if size.verdict == "right":
        return f"The epistemic uncertainty is of about the right size. {measured}"
    if size.verdict == "unknown":
        return (
            f"These data cannot show whether the epistemic uncertainty is rightly sized. {measured}"
        )
    effect = "understates" if size.verdict == "too small" else "overstates"
    return f"The epistemic uncertainty {effect} what more data gained. {measured} {advice}"


def _change(fall: float) -> str:
    return f"{'fell' if fall >= 0 else 'rose'} by {abs(fall):.3f} bits"
