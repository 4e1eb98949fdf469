"""Each rater's accuracy and bias toward high grades, adjusted for the cases that they read."""

from collections.abc import Callable

import numpy as np

from ensunc.latent_class.confusion import ERROR_PSEUDOCOUNT
from ensunc.latent_class.fit import LatentClassModel, log_likelihood
from ensunc.latent_class.prior import normalised, softmax_by_case
from ensunc.latent_class.readings import Readings

_ROUNDS = 6


def rater_effects(shared: Readings) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that fits value = rater effect + case effect by least squares.

    It takes a value for each reading and returns the raters' effects. Their mean over the readings
    is 0.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    design = shared.case_matrix(shared.count, shared.rater, shared.raters)
    transposed = design.T.tocsr()
    panel_size = np.maximum(shared.per_case, 1)
    n_readings = np.maximum(transposed @ np.ones(shared.cases), 1)
    shape = (shared.raters, shared.raters)
    # A tiny ridge penalty makes the solution unique if no shared case connects some raters.
    normal_matrix = LinearOperator(
        shape,
        lambda x: (1 + 1e-6) * n_readings * x - transposed @ (design @ x / panel_size),
        dtype=float,
    )
    preconditioner = LinearOperator(shape, lambda x: x / n_readings, dtype=float)

    def effects(values: np.ndarray) -> np.ndarray:
        centred = values - (shared.of_case @ values / panel_size)[shared.case]
        return cg(normal_matrix, shared.by_rater(centred), atol=1e-9, M=preconditioner)[0]

    return effects


def accuracy_and_lean(shared: Readings, truth: LatentClassModel, values: np.ndarray) -> np.ndarray:
    """Estimate both from cases that were read at least twice. A rater without any gets NaN.

    The model mistakes a rater of hard cases for a poor rater, and then doubts their readings. So
    the confusion matrices are moved, in rounds, to the accuracies that remain after case effects.
    """
    effects = rater_effects(shared)
    n_readings = shared.by_rater(np.ones(len(shared.case)))
    posterior, confusion = truth.posterior, truth.matrices.confusion
    shares = normalised(shared.per_case @ posterior)
    diagonal = np.eye(shared.grades, dtype=bool)
    fitted = np.einsum("rtt,t->r", confusion, shares)
    for _ in range(_ROUNDS):
        is_right = posterior[shared.case, shared.grade]
        mean_accuracy = np.average(is_right, weights=shared.count)
        accuracy = mean_accuracy + effects(is_right)
        pseudocount = ERROR_PSEUDOCOUNT / max(1 - mean_accuracy, 1e-6)
        weight = n_readings / (n_readings + shared.confounded_readings + pseudocount)
        deviation = weight * (accuracy - mean_accuracy)
        target = np.clip(mean_accuracy + deviation, 0.02, 1 - 1e-4)
        odds = (1 - target) * fitted / (target * np.maximum(1 - fitted, 1e-9))
        adjusted = normalised(confusion * np.where(diagonal, 1, odds[:, None, None]))
        posterior = softmax_by_case(log_likelihood(shared, adjusted) + truth.log_prior)
    lean = effects(values[shared.grade])
    return np.where(n_readings > 0, [np.clip(accuracy, 0, 1), lean], np.nan)
