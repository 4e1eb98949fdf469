"""`rank`: does a score order cases by how far their raters are from the adjudicated grade?"""

from collections.abc import Callable

import numpy as np
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.errors import InputError, NothingToJudge, require_at_least, require_one_of
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.scored import case_score, require_no_nan
from ensunc.evaluate.targets import NO_ADJUDICATED_GRADES, find_adjudicated, renumber
from ensunc.grades.votes import as_grades, group_codes, values_of
from ensunc.hints import Distance, Grades, Scores
from ensunc.measures import spread
from ensunc.measures.resample import RESAMPLES, bootstrap

_SUBSAMPLES = 20
_LARGEST_PANEL = 20


@each_finding
def rank(
    scores: Scores,
    grades: Grades | None = None,
    *,
    distance: Distance = "absolute",
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> xr.Dataset | xr.DataTree:
    """Correlate each score with the distance from a case's votes to its adjudicated grade.

    Parameters
    ----------
    scores : dict, Dataset, DataArray or DataTree
        The scores, as in `compare`. The same cases are left out as there.
    grades : Dataset, DataTree, DataFrame, path or array, optional
        The raters' grades, with adjudicated grades. By default, the votes in the first dataset
        that has some.
    distance : {"absolute", "wasserstein2", "binary"}, default "absolute"
        The Wasserstein distance to use. Only "binary" works for unordered grades.
    resamples : int, default 1000
        The number of bootstrap resamples of whole groups. With 0 there are no intervals.
    seed : int, default 0
        The seed of the bootstrap and of the subsamples of raters.

    Returns
    -------
    Dataset or DataTree
        By `score`: Spearman's correlation `spearman`, with the ends `low` and `high` of its 95%
        interval. By `raters`: `subsample`, the correlation that n of each case's own raters reach
        when drawn without replacement. By `score` again: `worth`, the n at which `subsample` equals
        the score's correlation, interpolated from 0 at no raters. Several findings give a tree. A
        finding that cannot be ranked, for want of an order or of adjudicated grades, is left out
        with a warning.

    Notes
    -----
    For a case with the adjudicated grade ``a``, the distance is a mean over its readings ``g``:
    ``mean(abs(g - a))`` for "absolute", ``sqrt(mean((g - a)**2))`` for "wasserstein2" and
    ``mean(g != a)`` for "binary".

    References
    ----------
    Raghu et al., "Direct Uncertainty Prediction for Medical Second Opinions", section 5.1.

    Examples
    --------
    >>> votes = xr.Dataset({"votes": (("case", "grade"), [[3, 0], [2, 1], [1, 2]])})
    >>> grades = votes.assign(adjudicated=("case", [0, 0, 0]))
    >>> rank({"mine": [1, 2, 3]}, grades, distance="binary").worth.item()
    3.0
    """
    require_at_least("resamples", resamples, 0)
    require_one_of("distance", distance, spread.DISTANCES)
    held_out = align_held_out(scores, grades)
    grades = as_grades(held_out.grades)
    adjudicated = find_adjudicated(grades)
    if adjudicated is None:
        raise NothingToJudge(NO_ADJUDICATED_GRADES)
    known = adjudicated >= 0
    votes = grades.votes.values[known]
    values = values_of(grades)

    def distance_of(votes: np.ndarray) -> np.ndarray:
        return spread.distance(votes, adjudicated[known], distance, values)

    try:
        distances = distance_of(votes)
    except InputError as error:  # This finding's grades have no order, but another's may.
        raise NothingToJudge(str(error)) from None
    if len(set(distances)) < 2:
        raise NothingToJudge(
            "Every case is equally far from its adjudicated grade, so there is no order to find. "
            "Add cases."
        )
    by_name = {name: case_score(source)[known] for name, source in held_out.sources.items()}
    for name, score in by_name.items():
        require_no_nan(name, score, grades["case"].values[known])
    group = renumber(group_codes(grades)[known])

    def correlations(counts: np.ndarray) -> np.ndarray:
        return weighted_spearman(list(by_name.values()), distances, counts[:, group])

    draws = bootstrap(correlations, group.max() + 1, resamples, seed, 200_000 // len(group))
    correlation, low, high = draws.estimate()
    curve = _correlation_by_panel_size(votes, distance_of, seed)
    panel_sizes = np.arange(len(curve) + 1)
    worth = np.interp(correlation, np.maximum.accumulate(np.append(0, curve)), panel_sizes)
    return xr.Dataset(
        {
            "spearman": ("score", correlation),
            "low": ("score", low),
            "high": ("score", high),
            "worth": ("score", worth),
            "subsample": ("raters", curve),
        },
        {"score": list(by_name), "raters": panel_sizes[1:]},
        {"distance": distance, "cases": len(distances)} | held_out.left_out,
    )


def _centred_ranks(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return mid-ranks (resample, case) with a mean of 0, counting each case `weight` times."""
    _, level = np.unique(values, return_inverse=True)
    order = np.argsort(level, kind="stable")
    level_starts = np.flatnonzero(np.diff(level[order], prepend=-1))
    level_weight = np.add.reduceat(weight[:, order], level_starts, axis=1)
    mid_ranks = level_weight.cumsum(1) - level_weight / 2
    return (mid_ranks - weight.sum(1, keepdims=True) / 2)[:, level]


def weighted_spearman(
    scores: list[np.ndarray], target: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return correlations (score, resample) for the weights (resample, case)."""
    weight = weight.astype(float)
    y = _centred_ranks(target, weight)
    correlations = []
    for score in scores:
        x = _centred_ranks(score, weight)
        scale = np.sqrt((weight * x * x).sum(1) * (weight * y * y).sum(1))
        correlations.append((weight * x * y).sum(1) / np.where(scale > 0, scale, np.inf))
    return np.array(correlations)


def _correlation_by_panel_size(
    votes: np.ndarray, distance_of: Callable[[np.ndarray], np.ndarray], seed: int
) -> np.ndarray:
    """Correlate the distance of 1, 2, ... randomly drawn raters with that of all of them."""
    rng = np.random.default_rng(seed)
    distances = distance_of(votes)
    weight = np.ones((1, len(votes)))
    total = np.zeros(min(_LARGEST_PANEL, votes.sum(1).max()))
    for _ in range(_SUBSAMPLES):
        drawn = np.zeros_like(votes)
        for n in range(len(total)):
            remaining = (votes - drawn).cumsum(1)
            rows = np.flatnonzero(remaining[:, -1])  # A case with fewer raters keeps all it has.
            reading = rng.integers(remaining[rows, -1])
            drawn[rows, (remaining[rows] > reading[:, None]).argmax(1)] += 1
            total[n] += weighted_spearman([distance_of(drawn)], distances, weight).item()
    return total / _SUBSAMPLES
