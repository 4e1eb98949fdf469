"""Sentences about a study's learning curve."""

import pandas as pd

from ensunc.measures.significance import curve_trend
from ensunc.wording.names import with_interval

_CHANGES = {
    "log_loss_gain": ("the log loss fell by", " bits"),
    "auc_gain": ("the AUC rose by", ""),
}


def describe_trend(points: pd.DataFrame, gain: str, has_learnt: bool, subject: str) -> str:
    """Say whether more training cases would help, from one method's points of the curve.

    A model that has learnt nothing also improves with more cases, since it overfits them less.
    """
    change, unit = _CHANGES[gain]
    trend = curve_trend(points, gain)
    if trend == "too_few_cases":
        return f"Too few cases were tested to tell whether more would help to predict {subject}."
    if not has_learnt:
        return (
            f"The model did not predict {subject} significantly better than chance, so its "
            "learning curve cannot show whether more cases would help."
        )

    def describe_gain(row: pd.Series) -> str:
        amount = with_interval(row[gain], row[f"{gain}_low"], row[f"{gain}_high"], "z.3f", unit)
        return f"From {row['cases']:,} to {points['cases'].iloc[-1]:,} cases, {change} {amount}."

    whole_curve, last_step = describe_gain(points.iloc[0]), describe_gain(points.iloc[-2])
    if trend == "improving" and points["cut_short"].iloc[-2]:
        return (
            f"The prediction of {subject} was still improving. {last_step} But the networks "
            "reached their limit of epochs, and fewer cases give fewer training steps. Raise "
            "`epochs` before you collect more data."
        )
    if trend == "improving":
        return f"More data should help to predict {subject}. {last_step}"
    if trend == "inconclusive":
        return (
            f"It is not clear whether more data would help to predict {subject}, because too few "
            f"cases were tested. {last_step}"
        )
    if trend == "levelled_off":
        return (
            f"The prediction of {subject} has levelled off, so expect no large gain from doubling "
            f"the data. {last_step} {whole_curve}"
        )
    return f"More cases of the same kind did not help to predict {subject}. {whole_curve}"
