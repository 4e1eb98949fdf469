"""Other libraries' labels and policies, for the readings of a deck."""

import contextlib

import numpy as np
import pandas as pd

from ensunc.evaluate import policies


def majority(readings, seed):
    votes = readings.votes
    return (votes + np.random.default_rng(seed).random(votes.shape) / 2).argmax(1)


def dawid_skene(table):
    from crowdkit.aggregation import DawidSkene

    return DawidSkene().fit_predict(table.set_axis(["task", "worker", "label"], axis=1))


def crowd_kit(played, training):
    """It sees the training readings too."""
    every = played.followed_by(training)
    table = pd.DataFrame({"case": every.case, "rater": every.rater, "grade": every.grade})
    labels = dawid_skene(table.loc[table.index.repeat(every.count)])
    return labels.reindex(range(played.cases), fill_value=0).to_numpy()


def _wide(deck, taken):
    """A column for each rater or, without names, for each turn."""
    readings, played = deck.readings, deck.turn < taken[deck.readings.case]
    column = np.unique(
        (readings.rater if len(readings.names) else deck.turn)[played], return_inverse=True
    )[1]
    table = np.full((readings.cases, column.max() + 1), np.nan)
    table[readings.case[played], column] = readings.grade[played]
    return table[deck.judged], readings.probability[deck.judged]


def crowdlab(deck, taken, calibrated):
    from cleanlab.multiannotator import get_label_quality_multiannotator

    result = get_label_quality_multiannotator(
        *_wide(deck, taken),
        calibrate_probs=calibrated,
        return_detailed_quality=False,
        return_annotator_stats=False,
        verbose=False,
    )
    labels = np.zeros(len(taken), dtype=int)
    labels[deck.judged] = result["label_quality"]["consensus_label"]
    return labels


def activelab(deck):
    from cleanlab.multiannotator import get_active_learning_scores

    def priority(taken):
        scores = np.full(len(taken), np.nan)
        scores[deck.judged] = -get_active_learning_scores(*_wide(deck, taken))[0]
        return scores

    return priority


def every_label(deck, training, budgets, seed):
    """By peer, the labels at each budget. All but ActiveLab read at random."""
    at_random = list(policies.play(deck, policies.at_random(deck, seed), budgets))
    labels = {
        "majority": [majority(deck.played(taken), seed) for taken in at_random],
        "Dawid-Skene": [crowd_kit(deck.played(taken), training) for taken in at_random],
    }
    with contextlib.redirect_stdout(None):
        active = list(policies.play(deck, activelab(deck), budgets))
        for calibrated in (False, True):
            for name, every in {"CROWDLAB": at_random, "ActiveLab": active}.items():
                labels[name + ", calibrated" * calibrated] = [
                    crowdlab(deck, taken, calibrated) for taken in every
                ]
    return labels
