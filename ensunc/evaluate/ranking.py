"""`rank`: does a score order cases by how far their raters are from the adjudicated grade?"""

import numpy as np
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.errors import InputError, require_at_least
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.scored import case_score, require_numbers
from ensunc.evaluate.targets import adjudicated_places
from ensunc.grades.votes import group_codes, values_of
from ensunc.hints import Distance, Grades, Scores
from ensunc.measures import spread
from ensunc.measures.resample import RESAMPLES, bootstrap

_DRAWS = 20
_MOST_RATERS = 20


@each_finding
def rank(
    scores: Scores,
    grades: Grades | None = None,
    *,
    distance: Distance = "absolute",
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> xr.Dataset:
    """Spearman's correlation of each score with the distance from votes to adjudicated grade.

    Args:
        scores: As in `compare`, which leaves out the same cases.
        grades: With adjudicated grades. By default the votes in the first dataset that has some.
        distance: Wasserstein's: the mean "absolute" gap, the root mean square gap
            ("wasserstein2"), or the "binary" share of votes that differ (Raghu et al., 5.1).
        resamples, seed: Of the bootstrap over groups.

    Returns:
        `spearman`, `low` and `high` (score); `subsample` (raters), the correlation that n of each
        case's own raters reach, drawn without replacement; and `worth` (score), the n at which
        that equals the score's, interpolated from 0 at no raters.

    >>> votes = xr.Dataset({"votes": (("case", "grade"), [[3, 0], [2, 1], [1, 2]])})
    >>> grades = votes.assign(adjudicated=("case", [0, 0, 0]))
    >>> rank({"mine": [1, 2, 3]}, grades, distance="binary").worth.item()
    3.0
    """
    require_at_least("resamples", resamples, 0)
    held_out = align_held_out(scores, grades)
    grades = held_out.grades
    reference = adjudicated_places(grades)
    known = reference >= 0
    votes, reference, values = grades.votes.values[known], reference[known], values_of(grades)
    truth = spread.distance(votes, reference, distance, values)
    if len(set(truth)) < 2:
        raise InputError(
            "Every case is equally far from its adjudicated grade, so there is no order to find. "
            "Add cases."
        )
    by_name = {name: case_score(source)[known] for name, source in held_out.sources.items()}
    for name, score in by_name.items():
        require_numbers(name, score, grades["case"].values[known])
    group = np.unique(group_codes(grades)[known], return_inverse=True)[1]

    def correlations(counts: np.ndarray) -> np.ndarray:
        return spearman(list(by_name.values()), truth, counts[:, group])

    draws = bootstrap(correlations, group.max() + 1, resamples, seed, 200_000 // len(group))
    correlation, low, high = draws.estimate()
    curve = _subsample_curve(votes, reference, distance, values, truth, seed)
    sizes = np.arange(len(curve) + 1)
    worth = np.interp(correlation, np.maximum.accumulate(np.append(0, curve)), sizes)
    return xr.Dataset(
        {
            "spearman": ("score", correlation),
            "low": ("score", low),
            "high": ("score", high),
            "worth": ("score", worth),
            "subsample": ("raters", curve),
        },
        {"score": list(by_name), "raters": sizes[1:]},
        {"distance": distance, "cases": len(truth)} | held_out.left_out,
    )


def _centred_ranks(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Mid-ranks (resample, case) as if each case stood `weight` times."""
    _, level = np.unique(values, return_inverse=True)
    order = np.argsort(level, kind="stable")
    at_level = np.add.reduceat(
        weight[:, order], np.flatnonzero(np.diff(level[order], prepend=-1)), axis=1
    )
    return (at_level.cumsum(1) - at_level / 2 - weight.sum(1, keepdims=True) / 2)[:, level]


def spearman(scores: list[np.ndarray], truth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    weight = weight.astype(float)
    y, correlations = _centred_ranks(truth, weight), []
    for values in scores:
        x = _centred_ranks(values, weight)
        scale = np.sqrt((weight * x * x).sum(1) * (weight * y * y).sum(1))
        correlations.append((weight * x * y).sum(1) / np.where(scale > 0, scale, np.inf))
    return np.array(correlations)


def _subsample_curve(
    votes: np.ndarray,
    reference: np.ndarray,
    distance: str,
    values: np.ndarray | None,
    truth: np.ndarray,
    seed: int,
) -> np.ndarray:
    rng, every = np.random.default_rng(seed), np.ones((1, len(votes)))
    curve = np.zeros(min(_MOST_RATERS, votes.sum(1).max()))
    for _ in range(_DRAWS):
        drawn = np.zeros_like(votes)
        for n in range(len(curve)):
            left = (votes - drawn).cumsum(1)
            rows = np.flatnonzero(left[:, -1])  # A case with fewer raters keeps all it has.
            drawn[rows, (left[rows] > rng.integers(left[rows, -1])[:, None]).argmax(1)] += 1
            curve[n] += spearman(
                [spread.distance(drawn, reference, distance, values)], truth, every
            ).item()
    return curve / _DRAWS
