"""Choose which blocks of a backbone's features the members read, and how much each counts.

A ridge regression on each block alone predicts the raters' answers, cross-validated over the
training groups. The blocks' weights are those of the best non-negative blend of these predictions,
which is known as stacking (Breiman, 1996). So nobody has to say where the object is in the image.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ensunc.encoders.cache import compute_once
from ensunc.inputs.features import Features
from ensunc.storage.files import digest

_MOST_BLOCKS = 8
# A block is dropped if it has less than this share of the largest weight.
_LEAST_WEIGHT = 0.1
_FOLDS = 5
_MOST_CASES = 4000
# This penalty spreads the weight over blocks that predict alike, whose errors then average out.
_STACKING_PENALTY = 0.2


class Block(NamedTuple):
    """A range of columns, and its share of the variance of what the members read."""

    start: int
    stop: int
    weight: float


@dataclass(frozen=True)
class Answers:
    """The raters' answers as numbers (case, answer), each case's group, and the training rows."""

    values: np.ndarray
    groups: np.ndarray
    train: np.ndarray
    # A digest of the inputs, by which the methods of a study share one choice of blocks.
    inputs_digest: str


def choose_blocks(features: Features, answers: Answers) -> list[Block]:
    """The first block describes the whole image. It is always kept, to recognise unusual ones."""
    ranges = list(pairwise(accumulate(features.block_widths, initial=0)))
    graded = answers.train[~np.isnan(answers.values[answers.train]).all(1)]
    rows = np.sort(np.random.default_rng(0).permutation(graded)[:_MOST_CASES])
    values, groups = answers.values[rows], answers.groups[rows]

    def stack() -> np.ndarray:
        known = np.ma.masked_invalid(values)
        targets, folds = (known - known.mean(0)).filled(0), _assign_folds(groups)
        predictions = [
            _cross_validate(features.values[rows, start:stop], targets, folds)
            for start, stop in ranges
        ]
        return _blend(np.stack(predictions), targets)

    key = digest("blocks", answers.inputs_digest, features.backbone, rows, values, groups)
    weights = compute_once(key, stack)
    if not weights.any():
        return [Block(*ranges[0], 1.0)]
    weights = weights / weights.max()
    others = [index for index in np.argsort(-weights) if index and weights[index] >= _LEAST_WEIGHT]
    kept = sorted([0, *others[: _MOST_BLOCKS - 1]])
    shares = np.maximum(weights[kept], _LEAST_WEIGHT)
    # Rounding makes the choice the same on machines whose arithmetic differs in its last digits.
    shares = (shares / shares.sum()).round(2).tolist()
    return [Block(*ranges[index], share) for index, share in zip(kept, shares, strict=True)]


def _assign_folds(groups: np.ndarray) -> np.ndarray:
    distinct, numbers = np.unique(groups, return_inverse=True)
    return (numbers if len(distinct) > 1 else np.arange(len(groups))) % _FOLDS


def _cross_validate(block: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Predict each fold's targets by a ridge regression on the other folds."""
    from scipy.linalg import cho_factor, cho_solve

    x = block - block.mean(0, dtype=float)
    spread = x.std(0)
    x /= np.where(spread > 0, spread, 1) * np.sqrt(x.shape[1])
    by_fold = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    parts = [x[rows] for rows in by_fold]
    grams = [part.T @ part for part in parts]
    penalised, products = sum(grams) + np.eye(x.shape[1]), x.T @ targets
    predictions = np.empty_like(targets)
    for rows, part, gram in zip(by_fold, parts, grams, strict=True):
        factor = cho_factor(penalised - gram, check_finite=False)
        predictions[rows] = part @ cho_solve(factor, products - part.T @ targets[rows])
    return predictions


def _blend(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Weigh the predictions (block, case, answer) by penalised, non-negative least squares."""
    from scipy.optimize import nnls

    design = predictions.reshape(len(predictions), -1).T
    penalty = np.sqrt(_STACKING_PENALTY * (design**2).sum(0).max()) * np.eye(len(predictions))
    observed = np.append(targets.ravel(), np.zeros(len(predictions)))
    return nnls(np.vstack([design, penalty]), observed)[0]
