"""Sentences about how far the epistemic uncertainty can be trusted."""

import math

from ensunc.measures.reliability import (
    LEAST_REPEATABILITY,
    SIZE_FACTOR,
    Reliability,
    Repeatability,
    Size,
)

_PLAIN_MEMBERS = " These networks differ only in their seeds. The default `diversity` does better."
_SIZE_VERDICTS = {
    "right": f"The size of the epistemic uncertainty is right within a factor of {SIZE_FACTOR:g}.",
    "unknown": "These data cannot show whether the epistemic uncertainty is of the right size.",
    "too small": "The epistemic uncertainty is too small to show what more data would gain.",
    "too large": "The epistemic uncertainty is too large to show what more data would gain.",
}


def describe_reliability(reliability: Reliability) -> list[str]:
    """Give one paragraph on the ranking of cases, and one on the size."""
    ranking, size = _describe_ranking(reliability.repeatability), _describe_size(reliability.size)
    if reliability.is_plain and reliability.ranks_poorly:
        ranking += _PLAIN_MEMBERS
    elif reliability.is_plain and reliability.is_poorly_sized:
        size += _PLAIN_MEMBERS
    return [ranking, size]


def reliability_warnings(reliability: Reliability) -> list[str]:
    are_poor = (reliability.ranks_poorly, reliability.is_poorly_sized)
    paragraphs = describe_reliability(reliability)
    return [paragraph for paragraph, is_poor in zip(paragraphs, are_poor, strict=True) if is_poor]


def _describe_ranking(check: Repeatability | None) -> str:
    if check is None:
        return (
            "It was not checked whether the model would be unsure of the same cases if it were "
            "trained again. That takes a study with `evidence`, and at least 20 test cases."
        )
    if math.isnan(check.correlation):
        return "The networks hardly differ, so their epistemic uncertainty cannot rank the cases."
    if check.from_halves:
        source = "Judging by two halves of its networks, a second model would agree with this one"
    else:
        source = "A second model, trained with another random seed, agrees with this one"
    measured = (
        f"{source} with a rank correlation of {check.correlation:z.2f}. It should be at least "
        f"{LEAST_REPEATABILITY}."
    )
    if not check.is_poor:
        return f"The ranking of cases by epistemic uncertainty is repeatable. {measured}"
    return (
        f"The ranking of cases by epistemic uncertainty depends too much on chance. {measured} "
        "Train more networks, with `members`, before you rely on it."
    )


def _describe_size(size: Size | None) -> str:
    if size is None:
        return (
            "The size of the epistemic uncertainty was not checked. That takes a learning curve, "
            "which needs `evidence`, about 130 training cases and ten test groups."
        )
    measured = (
        "It estimates how much of the prediction's error, measured as log loss, more data would "
        "remove. So the two should fall equally. "
        f"From {size.fewest:,} to {size.most:,} training cases it changed by "
        f"{-size.epistemic:+z.3f} bits, and the log loss by {-size.log_loss:+z.3f} bits (95% "
        f"CI {-size.log_loss_high:+z.3f} to {-size.log_loss_low:+z.3f})."
    )
    advice = " Judge the value of more data by the learning curve instead." if size.is_poor else ""
    return f"{_SIZE_VERDICTS[size.verdict]} {measured}{advice}"
