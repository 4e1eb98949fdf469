"""Each rater's accuracy and lean, as if all had been given the same cases."""

from collections.abc import Callable

import numpy as np

from ensunc.latent_class.confusion import RATER_ERRORS
from ensunc.latent_class.fit import LatentClassModel
from ensunc.latent_class.prior import from_logs, normalised
from ensunc.latent_class.readings import Readings
from ensunc.latent_class.shared_error import evidence_of

_ROUNDS = 6


def rater_effects(shared: Readings) -> Callable[[np.ndarray], np.ndarray]:
    """For a value of each reading, the raters' effects beside one for each case, by least squares.

    They are 0 on average over the readings.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    read = shared.by_case(shared.count, shared.rater, shared.raters)
    turned, sizes = read.T.tocsr(), np.maximum(shared.per_case, 1)
    load = np.maximum(turned @ np.ones(shared.cases), 1)
    shape = (shared.raters, shared.raters)
    # A trace of ridge settles raters whom no shared case connects.
    within = LinearOperator(
        shape, lambda x: (1 + 1e-6) * load * x - turned @ (read @ x / sizes), dtype=float
    )
    scaling = LinearOperator(shape, lambda x: x / load, dtype=float)

    def effects(values: np.ndarray) -> np.ndarray:
        centred = values - (shared.of_case @ values / sizes)[shared.case]
        return cg(within, shared.by_rater(centred), atol=1e-9, M=scaling)[0]

    return effects


def accuracy_and_lean(shared: Readings, truth: LatentClassModel, values: np.ndarray) -> np.ndarray:
    """From cases that were read at least twice; NaN for a rater without any.

    The model takes a rater of hard cases for a poor one, and then doubts their readings. So the
    habits are moved to the accuracies that cases' own effects leave, until the two agree.
    """
    effects, load = rater_effects(shared), shared.by_rater(np.ones(len(shared.case)))
    posterior, confusion = truth.posterior, truth.habits.confusion
    shares, right = normalised(shared.per_case @ posterior), np.eye(shared.grades, dtype=bool)
    fitted = np.einsum("rtt,t->r", confusion, shares)
    for _ in range(_ROUNDS):
        is_right = posterior[shared.case, shared.grade]
        usual = np.average(is_right, weights=shared.count)
        accuracy = usual + effects(is_right)
        weight = load / (load + shared.leeway + RATER_ERRORS / max(1 - usual, 1e-6))
        target = np.clip(usual + weight * (accuracy - usual) / (1 - truth.lure), 0.02, 1 - 1e-4)
        odds = (1 - target) * fitted / (target * np.maximum(1 - fitted, 1e-9))
        moved = normalised(confusion * np.where(right, 1, odds[:, None, None]))
        posterior = from_logs(
            evidence_of(shared, moved, truth.habits.pooled, truth.lure).logs + truth.log_prior
        )
    return np.where(load > 0, [np.clip(accuracy, 0, 1), effects(values[shared.grade])], np.nan)
