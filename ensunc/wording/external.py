"""Sentences and a table about what changed between a study and an external cohort."""

import pandas as pd

from ensunc.wording.names import in_cell, with_interval

QUESTION = "Do the study's results hold in this cohort?"
_MEASURES = {
    "disagreement": "Two readers differ",
    "predicted_disagreement": "Two readers differ, as the model predicts it",
    "auc": "AUC for disagreement, before any reading",
    "auc_after_first": "AUC for disagreement, after the first reading",
    "referred": "Cases above the study's referral threshold",
    "caught": "Disagreements that lie in those cases",
    "unfamiliar": "Cases that the model is unusually unsure of",
    "accuracy": "The model's grade matches a reader's",
    "sensitivity": "The model's sensitivity",
    "specificity": "The model's specificity",
}
# Within this, a significant change in AUC is still called small.
_SMALL_CHANGE = 0.05


def changes_frame(changes: pd.DataFrame) -> pd.DataFrame:
    headings = {"study": "The study", "external": "This cohort", "change": "Change"}
    rows = {}
    for row in changes.to_dict("records"):
        style = ".2f" if row["measure"].startswith("auc") else ".0%"
        rows[_MEASURES[row["measure"]]] = {
            heading: in_cell(_estimate(row, side), f"{'+' if side == 'change' else ''}z{style}")
            for side, heading in headings.items()
        }
    return pd.DataFrame.from_dict(rows, orient="index", columns=list(headings.values()))


def _estimate(row: dict, side: str) -> tuple[float, float, float]:
    return row[side], row[f"{side}_low"], row[f"{side}_high"]


def describe_changes(changes: pd.DataFrame, rate: float) -> list[str]:
    """The first sentence is about the AUC. The others give the referral rate, and what shifted."""
    rows = {row["measure"]: row for row in changes.to_dict("records")}
    sentences = [_describe_auc(rows.get("auc"))]
    if row := rows.get("referred"):
        sentences.append(
            f"The study's threshold was set to refer {rate:.0%} of cases. It referred "
            f"{row['study']:.0%} of the study's test cases, and "
            f"{with_interval(*_estimate(row, 'external'), '.0%')} here."
        )
        if _has_changed(row):
            sentences[-1] += " That is a significant change, so plan the workload from this cohort."
    if (row := rows.get("disagreement")) and _has_changed(row):
        sentences.append(
            f"Readers disagreed significantly {'more' if row['change'] > 0 else 'less'} often here "
            f"({row['external']:.0%} of comparisons, against {row['study']:.0%})."
        )
    observed, predicted = rows.get("disagreement"), rows.get("predicted_disagreement")
    if observed and predicted and not _overlap(observed, predicted):
        sentences.append(
            "As probabilities, the predictions were significantly off in this cohort. The model "
            f"expected readers to differ in {predicted['external']:.0%} of comparisons, and they "
            f"did in {observed['external']:.0%}."
        )
    if (row := rows.get("unfamiliar")) and row["change_low"] > 0:
        sentences.append(
            f"The model was unusually unsure of {row['external']:.0%} of these cases, against "
            f"{row['study']:.0%} in the study, which suggests that they differ from its training "
            "cases."
        )
    for name in ("accuracy", "sensitivity", "specificity"):
        if (row := rows.get(name)) and row["change_high"] < 0:
            sentences.append(
                f"In predicting the grade, the model's {name} fell significantly, from "
                f"{row['study']:.0%} to {row['external']:.0%}."
            )
    return sentences


def _overlap(*rows: dict) -> bool:
    """Whether the confidence intervals in the cohort have a value in common."""
    return max(row["external_low"] for row in rows) <= min(row["external_high"] for row in rows)


def _has_changed(row: dict) -> bool:
    return bool(row["change_low"] > 0 or row["change_high"] < 0)


def _describe_auc(row: dict | None) -> str:
    if row is None:
        return (
            "That cannot be judged. It takes at least 20 disputed and 20 undisputed cases, from at "
            "least 10 patients or other groups, both in the study and in this cohort."
        )
    if row["external_high"] < 0.5:
        verdict = (
            "No. The cases were ranked worse than by chance, so check that their inputs have the "
            "units and the meaning that they had in the study."
        )
    elif row["external_low"] <= 0.5:
        verdict = "Disagreement was not predicted significantly better than chance in this cohort."
    elif row["change_high"] < 0:
        verdict = "Only partly: disagreement was predicted significantly less well in this cohort."
    elif row["change_low"] > 0:
        verdict = "The ranking holds: disagreement was predicted significantly better here."
    elif row["change_low"] > -_SMALL_CHANGE:
        verdict = "The ranking holds: disagreement was predicted about as well here."
    else:
        verdict = "No significant change was found, but a real loss cannot be ruled out."
    return (
        f"{verdict} The AUC was {row['study']:.2f} in the study and "
        f"{with_interval(*_estimate(row, 'external'))} here, a change of "
        f"{with_interval(*_estimate(row, 'change'), '+z.2f')}."
    )
