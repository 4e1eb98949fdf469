"""The report's answers to its first four questions. The first sentence of each can stand alone."""

import numpy as np
import xarray as xr

from ensunc.measures.reliability import Reliability
from ensunc.measures.significance import (
    beats,
    beats_chance,
    has_reliable_intervals,
    is_worse_than_chance,
    value_at,
)
from ensunc.measures.spread import MEASURES, pair_share
from ensunc.wording.comparison import auc_of, describe_unreliable, difference_of
from ensunc.wording.names import (
    HOW_METHODS_WORK,
    TARGETS,
    define_disputed,
    joined,
    score_phrase,
    with_interval,
)

QUESTIONS = (
    "How much do the readers disagree?",
    "Can that be predicted?",
    "Is it the same as the model being unsure?",
    "Which cases should be read again, and what does that gain?",
    "What should I be careful about?",
)
Interval = tuple[float, float, float]
# The share of the cases that the answers suppose to be read again.
BUDGET = 0.1
# Rereading by score is advised if it finds this many times as much as a random choice.
_WORTHWHILE = 1.5
# From this rank correlation, two scores are said to order the cases much alike.
_ALIKE = 0.8


def describe_disagreement(grades: xr.Dataset, rate: Interval, agreement: xr.Dataset) -> list[str]:
    share = pair_share(grades["votes"].values)
    share = share[~np.isnan(share)]
    if not len(share):
        return ["That is not known, because no case was read twice."]
    sentences = [
        f"Two readers of the same case gave different grades in {with_interval(*rate, '.0%')} of "
        "comparisons."
    ]
    if (grades["votes"].values.sum(1) > 2).any():
        sentences.append(
            f"Of the {len(share):,} cases that were read more than once, {(share > 0).mean():.0%} "
            "did not get the same grade from everyone."
        )
    if "undefined" not in agreement.attrs:
        ends = (float(agreement.get(f"kappa{end}", np.nan)) for end in ("", "_low", "_high"))
        kappa, low, high = ends
        sentences.append(
            f"Fleiss' kappa was {with_interval(kappa, low, high)}, where 0 is agreement by chance "
            "alone and 1 is perfect agreement."
        )
    return sentences


def name_outcome(target: str, threshold: float | None, is_any_difference: bool) -> str:
    """Complete "The task was to predict whether ..."."""
    if target not in MEASURES or threshold is None:
        return TARGETS[target]
    meaning = define_disputed(target, threshold, is_any_difference)
    return f"a case is disputed, meaning that {meaning}"


def define_auc(outcome: str) -> str:
    return f"The task was to predict whether {outcome}. An AUC of 0.5 is chance, and 1 is perfect."


def verdict_on_prediction(table: xr.Dataset, score: str) -> str:
    if reason := describe_unreliable(table):
        return f"This study cannot tell, because {reason}."
    if not beats_chance(table, score):
        return "Not from these data: the predictions were not significantly better than chance."
    auc = round(value_at(table, "auc", score=score), 2)
    if auc < 0.65:
        return "Yes, but only weakly."
    return "Yes, moderately well." if auc < 0.8 else "Yes, well."


def describe_prediction(table: xr.Dataset, score: str) -> str:
    value, low, high = auc_of(table, score)
    auc = with_interval(value, low, high) if has_reliable_intervals(table) else f"{value:.2f}"
    return (
        f"{verdict_on_prediction(table, score)} Before anyone had read a case, disagreement was "
        f"predicted with an AUC of {auc}."
    )


def describe_recommended(
    table: xr.Dataset, score: str, methods: list[str], how_they_work: dict[str, str]
) -> str:
    """Introduce the recommended score, and say how the others compare."""
    if score in how_they_work:
        text = (
            "Each case gets a disagreement score, which is higher where readers are likelier to "
            f"differ. The score in this report comes from {score_phrase(score)}, which "
            f"{how_they_work[score]}."
        )
    else:
        text = f"This report is about {score_phrase(score)}, as a predictor of disagreement."
    others = [name for name in methods if name != score]
    if not others or not has_reliable_intervals(table):
        return text
    aucs = joined([f"{value_at(table, 'auc', score=name):.2f}" for name in others[:5]])
    kind = "method" if set(others) <= set(how_they_work) else "score"
    if len(others) == 1:
        text += f" One other {kind} was tried, and had an AUC of {aucs}."
    else:
        some = "" if len(others) <= 5 else ", among others"
        text += f" The {len(others)} other {kind}s that were tried had AUCs of {aucs}{some}."
    if better := [name for name in others if beats(table, name, score)]:
        best = max(better, key=lambda name: value_at(table, "auc", score=name))
        how = f", which {how_they_work[best]}" if best in how_they_work else ""
        text += f" On the test cases, a significantly better one was {score_phrase(best)}{how}."
    return text


def _auc_noun(table: xr.Dataset) -> str:
    return "mean AUC" if "findings" in table.attrs else "AUC"


def describe_after_first(table: xr.Dataset, score: str) -> str:
    """`table` is for the target "second", and has the baseline "first_grade"."""
    if not has_reliable_intervals(table):
        return ""
    text = (
        f"Once a first reader's grade was known, the {_auc_noun(table)} for whether a second "
        f"reader would differ was {with_interval(*auc_of(table, score))}."
    )
    baselines = [name for name in ("first_grade", "first_grade_rater") if name in table["score"]]
    baseline = max(baselines, key=lambda name: value_at(table, "auc", score=name))
    known = "the first grade" if baseline == "first_grade" else "the first grade and its reader"
    return f"{text} Without the model, {known} gave {describe_baseline(table, score, baseline)}."


def describe_baseline(table: xr.Dataset, score: str, baseline: str) -> str:
    """Give a baseline's AUC, and say how it compares with the score's."""
    if beats(table, score, baseline):
        verdict = "significantly lower"
    elif beats(table, baseline, score):
        verdict = "significantly higher"
    else:
        verdict = "not significantly different"
    return f"{value_at(table, 'auc', score=baseline):.2f}, which is {verdict}"


def define_unsure(members: int, predicted: str) -> str:
    return (
        f"To measure when the model is unsure, {members} versions of a neural network predicted "
        f"{predicted}. They differ from each other where they have seen too few similar cases. "
        "This is called epistemic uncertainty."
    )


def describe_unsure(
    table: xr.Dataset, score: str, epistemic: str, reliability: Reliability | None = None
) -> str:
    """Compare the disagreement score with epistemic uncertainty, at finding disputed cases.

    If the epistemic ranking is largely chance, its AUC is too low, and losing proves nothing.
    """
    if reliability and reliability.ranks_poorly:
        return (
            "This study cannot tell. The cases that the model is unsure of change too much when it "
            "is trained again, so no conclusion is drawn from them."
        )
    if reason := describe_unreliable(table):
        return f"This study cannot tell, because {reason}."
    ours, unsure = (value_at(table, "auc", score=name) for name in (score, epistemic))
    aucs = f"{_auc_noun(table)} {ours:.2f} against {unsure:.2f}"
    if not beats_chance(table, score) and not beats_chance(table, epistemic):
        return (
            "This study cannot tell. Neither the disagreement score nor the model's own "
            f"uncertainty found disagreements significantly better than chance ({aucs})."
        )
    value, low, high = difference_of(table, score, epistemic)
    no = "No" if reliability and reliability.repeatability else "Probably not"
    overlap = ""
    if "correlation" in table:
        correlation = value_at(table, "correlation", score=score, versus=epistemic)
        overlap = f" The rank correlation between the two was {correlation:z.2f}."
        if correlation >= _ALIKE:
            no = "Not quite"
    aucs += f"; difference {value:z.2f}, 95% CI {low:z.2f} to {high:z.2f}"
    if beats(table, score, epistemic):
        verdict = f"{no}. The disagreement score found disagreements better than"
    elif beats(table, epistemic, score):
        verdict = f"{no}, but here the disagreement score found disagreements less well than"
    else:
        verdict = "These data show no difference. The disagreement score did about as well as"
    return f"{verdict} the model's own uncertainty did ({aucs}).{overlap}"


def describe_unfamiliar(table: xr.Dataset, score: str, epistemic: str) -> str:
    """Say which of the two found the kind of case that extra ensembles were not trained on."""
    setup = (
        f"As a second test, the models were trained again without {table.attrs['kind']}, and then "
        "had to recognise those as unfamiliar."
    )
    if not has_reliable_intervals(table):
        return f"{setup} Too few of those cases were tested for a conclusion."
    unsure, ours = (value_at(table, "auc", score=name) for name in (epistemic, score))
    aucs = f"(AUC {unsure:.2f} against {ours:.2f})"
    if is_worse_than_chance(table, epistemic):
        result = (
            "The model's own uncertainty failed at this: it was lower for the unfamiliar cases "
            f"than for the others (AUC {unsure:.2f})."
        )
    elif not beats_chance(table, epistemic):
        result = (
            "The model's own uncertainty was not significantly better than chance at this (AUC "
            f"{unsure:.2f})."
        )
    elif beats(table, epistemic, score):
        result = f"The model's own uncertainty did this better than the disagreement score {aucs}."
    else:
        result = (
            "The model's own uncertainty found them, but not significantly better than the "
            f"disagreement score did {aucs}."
        )
    if beats(table, "distance", epistemic) and beats_chance(table, "distance"):
        auc = value_at(table, "auc", score="distance")
        result += (
            f" Simply measuring how unlike the training cases a case is did better ({auc:.2f})."
        )
    return f"{setup} {result}"


def describe_rereading(table: xr.Dataset, caught: Interval, what: str) -> str:
    """`caught` is the share of `what`, such as "disputed cases", among the top-scoring cases."""
    share = f"{BUDGET:.0%}"
    found = (
        f"The {share} of cases with the highest scores held {with_interval(*caught, '.0%')} of the "
        f"{what}, where a random {share} would hold {share}."
    )
    if reason := describe_unreliable(table):
        return f"This study cannot say which cases to choose, because {reason}. {found}"
    if caught[1] <= BUDGET:
        return (
            f"Choosing {share} of the cases by their score was not significantly better than "
            f"chance. {found}"
        )
    if caught[0] < _WORTHWHILE * BUDGET:
        return f"Choosing the cases with the highest disagreement scores gains little. {found}"
    return f"Reread the cases with the highest disagreement scores. {found}"


def describe_ceiling(base_rate: float, what: str) -> str:
    if base_rate < 2 * BUDGET:
        return ""
    return (
        f"Even with a perfect score, {BUDGET:.0%} of the cases would hold only "
        f"{BUDGET / base_rate:.0%} of the {what}, since there are so many."
    )


def describe_rereading_after_first(table: xr.Dataset, caught: Interval) -> str:
    if not has_reliable_intervals(table):
        return ""
    widely = " widely" if "spearman" in table else ""
    text = (
        f"If the score also used the first reading, the top {BUDGET:.0%} held "
        f"{with_interval(*caught, '.0%')} of the second readings that differed{widely} from the "
        "first."
    )
    return text if caught[1] > BUDGET else f"{text} That is not significantly better than chance."


def what_is_caught(target: str) -> str:
    return "disputed cases" if target in (*MEASURES, "overlap") else "disagreements"


def describe_findings_disagreement(
    rates: dict[str, float], mean: Interval, kappas: list[float]
) -> list[str]:
    most, least = max(rates, key=rates.__getitem__), min(rates, key=rates.__getitem__)
    sentences = [
        f"On average over the {len(rates)} findings, two readers of the same case gave different "
        f"grades in {with_interval(*mean, '.0%')} of comparisons."
    ]
    if most != least:
        sentences.append(
            f"They differed most often on {most} ({rates[most]:.0%}), and least often on {least} "
            f"({rates[least]:.0%})."
        )
    if kappas:
        sentences.append(
            f"Fleiss' kappa ranged from {min(kappas):z.2f} to {max(kappas):z.2f}, where 0 is "
            "agreement by chance alone and 1 is perfect agreement."
        )
    return sentences


def describe_findings_prediction(pooled: xr.Dataset) -> str:
    auc = with_interval(*auc_of(pooled, "score"))
    return (
        f"{verdict_on_prediction(pooled, 'score')} Before anyone had read a case, disagreement was "
        f"predicted with a mean AUC of {auc} over {pooled.attrs['findings']} findings."
    )


def describe_range(aucs: dict[str, float], at_chance: list[str], too_few: list[str]) -> str:
    best, worst = max(aucs, key=aucs.__getitem__), min(aucs, key=aucs.__getitem__)
    sentences = []
    if best != worst:
        sentences.append(
            f"The AUC ranged from {aucs[worst]:.2f} for {worst} to {aucs[best]:.2f} for {best}."
        )
    if at_chance:
        sentences.append(f"It was not significantly better than chance for {some_of(at_chance)}.")
    if too_few:
        sentences.append(
            f"The mean leaves out {some_of(too_few)}, where readers too seldom "
            "disagreed or agreed for an AUC."
        )
    return " ".join(sentences)


def describe_methods_used(methods: list[str]) -> str:
    used = [
        f"{score_phrase(name)}, which {HOW_METHODS_WORK[name]}"
        for name in dict.fromkeys(methods)
        if name in HOW_METHODS_WORK
    ]
    text = (
        "For each finding, a case gets a disagreement score, which is higher where readers are "
        "likelier to differ."
    )
    return f"{text} It comes from {', or from '.join(used)}." if used else text


def some_of(names: list[str], most: int = 6) -> str:
    more = len(names) - most
    return joined([*names[:most], f"{more} more"] if more > 0 else names)
