"""The answer to the report's last question: what could mislead in these particular results."""

import xarray as xr

from ensunc.data.findings import UNNAMED
from ensunc.grades.agreement import has_tie_breaks
from ensunc.grades.votes import holds_masks
from ensunc.measures.reliability import Reliability
from ensunc.measures.significance import beats, beats_chance, value_at
from ensunc.wording.answers import some_of
from ensunc.wording.comparison import describe_unreliable

ONE_SOURCE = (
    "The test cases come from the same source as the training cases. The results may not hold for "
    "other readers, equipment or patients until they are validated there."
)
NOT_ERROR = (
    "Disagreement is not the same as error. Readers who all agree can all be wrong, and the score "
    "does not look for that."
)
SEVERAL_FINDINGS = (
    "Among many findings, some will look good or bad by chance. Rely on the pooled result more "
    "than on the best or the worst finding."
)
# A rate of disagreement is called rare if it is below this share of the overall rate.
_RARE = 0.1


def describe_missed(lowest_fifth: float, overall: float, target: str, counted: str = "") -> str:
    """Compare the rate of disagreement among the lowest scores with that among all cases.

    `counted` is what the rates are shares of, if that is not cases.
    """
    if target == "pairs":
        rate = f"two readers differed in {lowest_fifth:.1%} of comparisons"
    else:
        rate = f"{lowest_fifth:.1%} {f'of {counted} ' if counted else ''}were disputed"
    warning = "A low score does not guarantee agreement."
    if lowest_fifth < _RARE * overall:
        warning = "A low score made disagreement unlikely, but it is no guarantee for new cases."
    return (
        f"{warning} Among the fifth of cases with the lowest scores, {rate}, against "
        f"{overall:.1%} overall."
    )


def describe_too_few(table: xr.Dataset) -> str:
    reason = describe_unreliable(table)
    return f"Do not rely on the figures for the models, because {reason}." if reason else ""


def describe_groups(grades: xr.Dataset) -> str:
    if "group" in grades:
        return ""
    return (
        "No patient or other group was named, so all cases were treated as independent. If "
        "several come from one patient, the results are too optimistic."
    )


def depends_on_readings(grades: xr.Dataset, table: xr.Dataset, score: str) -> bool:
    """Whether cases with more readings were disputed more, as they are when ties are broken."""
    if not holds_masks(grades) and has_tie_breaks(grades):
        return True
    if "raters" not in table["score"] or not beats_chance(table, "raters"):
        return False
    return value_at(table, "auc", score="raters") >= 0.55 or not beats(table, score, "raters")


def describe_number_of_readings(findings: list[str]) -> str:
    """`findings` are those for which `depends_on_readings` holds."""
    if not findings:
        return ""
    start = "Readers" if findings == [UNNAMED] else f"For {some_of(findings)}, readers"
    return (
        f"{start} disagreed more on the cases that had more readings. If cases were read again "
        "because their first readers had differed, that biases these results."
    )


def describe_epistemic(reliabilities: list[Reliability]) -> str:
    if any(each.ranks_poorly for each in reliabilities):
        which = "" if len(reliabilities) == 1 else " for some findings"
        return (
            f"Do not use the model's own uncertainty to choose cases{which}. It changes too much "
            "when the model is trained again."
        )
    if any(each.is_poorly_sized for each in reliabilities):
        return (
            "The model's own uncertainty did not match what more training data really gained, so "
            "do not use it to decide how many more cases to collect."
        )
    if any(each.repeatability is None for each in reliabilities):
        return (
            "It was not checked whether the model would be unsure of the same cases if it were "
            "trained again, so the answer to question 3 is provisional."
        )
    return ""


def describe_unequal_findings(findings: list[str]) -> str:
    if not findings:
        return ""
    return (
        f"For {some_of(findings)}, predictions were significantly worse in some subgroups of cases "
        "than in others. Each finding's own results say which."
    )
