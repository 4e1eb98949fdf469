"""Sentences about a study's extra ensembles: out-of-distribution cases and the learning curve."""

import pandas as pd
import xarray as xr

from ensunc.measures.significance import (
    beats,
    beats_chance,
    curve_trend,
    has_reliable_intervals,
    is_worse_than_chance,
    value_at,
)

# The name of the baseline score that is each case's distance to the nearest training case.
DISTANCE = "distance"


def answer(
    disputed: xr.Dataset,
    unfamiliar: xr.Dataset | None,
    score: str,
    epistemic: str,
    ranks_poorly: bool = False,
) -> str:
    """Say whether a disagreement score and epistemic uncertainty find different cases.

    `disputed` compares them at finding the cases that raters disagree on, and `unfamiliar` at
    finding out-of-distribution cases. If the epistemic ranking is largely chance, its AUCs are too
    low, and losing with them proves nothing.
    """
    if ranks_poorly:
        return (
            "No conclusion is drawn about whether disagreement and epistemic uncertainty find the "
            "same cases, because this ensemble's epistemic ranking is not repeatable enough."
        )
    sentences = [_describe_better_score("disputed", disputed, score, epistemic)]
    if unfamiliar is None:
        return sentences[0]
    sentences.append(_describe_better_score("unfamiliar", unfamiliar, score, epistemic))
    each_wins = beats(disputed, score, epistemic) and beats(unfamiliar, epistemic, score)
    if each_wins and beats_chance(disputed, score) and beats_chance(unfamiliar, epistemic):
        sentences.insert(0, "Each is better at its own job.")
    if is_worse_than_chance(unfamiliar, epistemic):
        sentences.append("The members even agree more on the unfamiliar cases than on the rest.")
    if beats(unfamiliar, DISTANCE, epistemic):
        auc = value_at(unfamiliar, "auc", score=DISTANCE)
        sentences.append(f"Plain distance from the training cases does better ({auc:.2f}).")
    return " ".join(sentences)


def _describe_better_score(adjective: str, table: xr.Dataset, score: str, epistemic: str) -> str:
    if not has_reliable_intervals(table):
        return f"Too few were tested to say what finds {adjective} cases; `folds` would test more."
    label = {score: f"the disagreement score {score}", epistemic: "epistemic uncertainty"}
    auc = {name: value_at(table, "auc", score=name) for name in label}
    better, worse = sorted(auc, key=lambda name: -auc[name])
    start = f"{adjective.capitalize()} cases are found"
    end = f"(AUC {auc[better]:.2f} against {auc[worse]:.2f})."
    if not beats_chance(table, better) and not beats_chance(table, worse):
        return f"{start} by neither {label[better]} nor {label[worse]} beyond noise {end}"
    if beats(table, better, worse):
        return f"{start} better by {label[better]} than by {label[worse]} {end}"
    return f"{start} by {label[better]} and by {label[worse]} alike, within noise {end}"


def describe_learning_curve(curve: pd.DataFrame, classifier: str, score: str) -> list[str]:
    """Say whether more training cases would help the classifier, and the disagreement score."""
    classifier_points = curve[curve["method"] == classifier]
    score_points = curve[curve["method"] == score]
    return [
        _describe_trend(classifier_points, "log_loss_gain", f"{classifier}'s log loss", " bits"),
        _describe_trend(score_points, "auc_gain", f"{score}'s AUC for disputes", ""),
    ]


def _describe_trend(points: pd.DataFrame, gain: str, metric: str, unit: str) -> str:
    trend = curve_trend(points, gain)
    if trend == "too_few_cases":
        return f"There are too few test cases or groups to judge the curve of {metric}."

    def describe_gain(row: pd.Series) -> str:
        return (
            f"from {row['cases']:,} to {points['cases'].iloc[-1]:,} cases it gained "
            f"{row[gain]:z.3f}{unit} ({row[f'{gain}_low']:z.3f} to {row[f'{gain}_high']:z.3f})"
        )

    whole_curve = describe_gain(points.iloc[0])
    last_step = describe_gain(points.iloc[-2])
    if trend == "improving" and points["cut_short"].iloc[-2]:
        return (
            f"The curve of {metric} is still improving: {last_step}. But members ran out of "
            "epochs, and fewer cases give fewer steps, so raise `epochs` before you collect more "
            "data."
        )
    if trend == "improving":
        return f"More data should help {metric}, which is still improving: {last_step}."
    if trend == "inconclusive":
        return (
            f"The curve of {metric} is flat at its end within noise, but too few cases were tested "
            f"to rule out a gain from more data: {last_step}."
        )
    if trend == "levelled_off":
        return (
            f"The curve of {metric} is flat at its end, within noise: {last_step}, though "
            f"{whole_curve}. Expect no large gain from doubling the data."
        )
    return f"The curve of {metric} is flat, so it gives no reason to add such cases: {whole_curve}."
