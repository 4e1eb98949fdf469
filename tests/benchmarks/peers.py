"""Other libraries' labels and policies, for the readings of a pool."""

import contextlib
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ensunc.evaluate import policies
from ensunc.measures.spread import pair_share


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


def recalibrated(pool, taken):
    """The predictions after a logistic regression of the played readings on their logarithms.

    It has one slope and an intercept for each grade, so for two grades it is Platt's scaling.
    """
    logs, votes = np.log(pool.readings.probability + 1e-6), pool.played(taken).votes

    def loss(parameters):
        fitted = log_softmax(parameters[0] * logs + parameters[1:], axis=1)
        residual = np.exp(fitted) * votes.sum(1, keepdims=True) - votes
        return -(votes * fitted).sum(), np.append((residual * logs).sum(), residual.sum(0))

    slope, *intercepts = minimize(loss, np.eye(logs.shape[1] + 1)[0], jac=True, method="L-BFGS-B").x
    return softmax(slope * logs + intercepts, axis=1)


def product_rule(pool, training, taken, probability):
    """The prediction times the readings' likelihood, at the accuracy of their agreement."""
    played, size = pool.played(taken), pool.readings.grades
    agreement = 1 - np.nanmean(pair_share(played.followed_by(training).votes))
    accuracy = 1 / size + np.sqrt(max(agreement - 1 / size, 1e-4) * (1 - 1 / size))
    weight = np.log(accuracy * (size - 1) / (1 - accuracy + 1e-6))
    return (np.log(probability + 1e-12) + weight * played.votes).argmax(1)


def _wide(pool, taken, probability):
    """A column for each rater or, without names, for each turn."""
    readings, played = pool.readings, pool.turn < taken[pool.readings.case]
    column = np.unique(
        (readings.rater if len(readings.names) else pool.turn)[played], return_inverse=True
    )[1]
    table = np.full((readings.cases, column.max() + 1), np.nan)
    table[readings.case[played], column] = readings.grade[played]
    return table[pool.judged], probability[pool.judged]


def crowdlab(pool, taken, probability):
    from cleanlab.multiannotator import get_label_quality_multiannotator

    result = get_label_quality_multiannotator(
        *_wide(pool, taken, probability),
        return_detailed_quality=False,
        return_annotator_stats=False,
        verbose=False,
    )
    labels = np.zeros(len(taken), dtype=int)
    labels[pool.judged] = result["label_quality"]["consensus_label"]
    return labels


def activelab(pool, predict):
    from cleanlab.multiannotator import get_active_learning_scores

    def priority(taken):
        scores = np.full(len(taken), np.nan)
        scores[pool.judged] = -get_active_learning_scores(*_wide(pool, taken, predict(taken)))[0]
        return scores

    return priority


def every_label(pool, training, budgets, seed):
    """By peer and form of the predictions, the labels at each budget.

    The predictions are raw, recalibrated to the readings, or the very prior that ensunc fits to
    them. CROWDLAB reads at random, ActiveLab by its own score, and the product rule in both ways.
    """
    at_random = list(policies.play(pool, policies.at_random(pool, seed), budgets))
    labels = {
        "majority": [majority(pool.played(taken), seed) for taken in at_random],
        "Dawid-Skene": [crowd_kit(pool.played(taken), training) for taken in at_random],
    }
    labeller = policies.Labeller(pool, training)
    forms = {
        "raw": lambda taken: pool.readings.probability,
        "recalibrated": partial(recalibrated, pool),
        "our prior": lambda taken: softmax(labeller.fit(taken).log_prior[: len(taken)], axis=1),
    }
    for form, predict in forms.items():
        with contextlib.redirect_stdout(None):
            active = list(policies.play(pool, activelab(pool, predict), budgets))
            for name, every in {"CROWDLAB": at_random, "ActiveLab": active}.items():
                labels[f"{name}: {form}"] = [crowdlab(pool, each, predict(each)) for each in every]
                labels[f"product rule: {form}, read as {name}"] = [
                    product_rule(pool, training, each, predict(each)) for each in every
                ]
        labels[f"model alone: {form}"] = [predict(taken).argmax(1) for taken in at_random]
    return labels
