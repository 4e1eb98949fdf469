"""Other libraries' labels and policies, for the readings of a pool."""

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


def _wide(pool, taken):
    """A column for each rater or, without names, for each turn."""
    readings, played = pool.readings, pool.turn < taken[pool.readings.case]
    column = np.unique(
        (readings.rater if len(readings.names) else pool.turn)[played], return_inverse=True
    )[1]
    table = np.full((readings.cases, column.max() + 1), np.nan)
    table[readings.case[played], column] = readings.grade[played]
    return table[pool.judged], readings.probability[pool.judged]


def crowdlab(pool, taken, calibrated):
    from cleanlab.multiannotator import get_label_quality_multiannotator

    result = get_label_quality_multiannotator(
        *_wide(pool, taken),
        calibrate_probs=calibrated,
        return_detailed_quality=False,
        return_annotator_stats=False,
        verbose=False,
    )
    labels = np.zeros(len(taken), dtype=int)
    labels[pool.judged] = result["label_quality"]["consensus_label"]
    return labels


def activelab(pool):
    from cleanlab.multiannotator import get_active_learning_scores

    def priority(taken):
        scores = np.full(len(taken), np.nan)
        scores[pool.judged] = -get_active_learning_scores(*_wide(pool, taken))[0]
        return scores

    return priority


def every_label(pool, training, budgets, seed):
    """By peer, the labels at each budget. All but ActiveLab read at random."""
    at_random = list(policies.play(pool, policies.at_random(pool, seed), budgets))
    labels = {
        "majority": [majority(pool.played(taken), seed) for taken in at_random],
        "Dawid-Skene": [crowd_kit(pool.played(taken), training) for taken in at_random],
    }
    with contextlib.redirect_stdout(None):
        active = list(policies.play(pool, activelab(pool), budgets))
        for calibrated in (False, True):
            for name, every in {"CROWDLAB": at_random, "ActiveLab": active}.items():
                labels[name + ", calibrated" * calibrated] = [
                    crowdlab(pool, taken, calibrated) for taken in every
                ]
    return labels
