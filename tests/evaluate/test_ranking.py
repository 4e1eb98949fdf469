import numpy as np
import pytest
import xarray as xr
from scipy.stats import spearmanr, wasserstein_distance

import ensunc
from ensunc.evaluate.ranking import spearman
from ensunc.measures.spread import distance


def test_ranking_agrees_with_scipy(rng):
    votes, truth, values = (
        rng.multinomial(6, rng.dirichlet([1] * 4, 60)),
        rng.integers(4, size=60),
        np.array([1.0, 2, 3, 5]),
    )
    gaps = np.round(
        [
            wasserstein_distance(values, [values[t]], row)
            for row, t in zip(votes, truth, strict=True)
        ],
        9,
    )
    np.testing.assert_allclose(distance(votes, truth, "absolute", values), gaps)
    assert distance(
        np.array([[1, 0, 0, 1]]), np.array([1]), "wasserstein2", values
    ) == pytest.approx(5**0.5)
    grades = xr.Dataset(
        {
            "votes": (("case", "grade"), votes),
            "grade_value": ("grade", values),
            "adjudicated": ("case", truth),
        }
    )
    score = gaps + rng.normal(size=60) / 2
    found = ensunc.rank({"noisy": score, "exact": gaps}, grades)
    assert found.spearman[0] == pytest.approx(spearmanr(score, gaps)[0])
    assert found.low[0] < found.spearman[0] < found.high[0]
    assert (np.diff(found.subsample) > 0).all() and found.worth[0] < found.worth[
        1
    ] == pytest.approx(6)
    weight = rng.integers(3, size=60)
    assert spearman([score], gaps, weight[None]).item() == pytest.approx(
        spearmanr(score.repeat(weight), gaps.repeat(weight))[0]
    )


def test_copies_within_a_group_do_not_narrow_the_interval(rng):
    votes = rng.multinomial(6, rng.dirichlet([1, 1], 40))
    score = votes[:, 1] + rng.normal(0, 2, 40)

    def interval(copies):
        grades = xr.Dataset(
            {
                "votes": (("case", "grade"), votes.repeat(copies, 0)),
                "adjudicated": ("case", np.zeros(40 * copies, int)),
                "group": ("case", np.arange(40).repeat(copies)),
            }
        )
        table = ensunc.rank({"s": score.repeat(copies)}, grades, distance="binary")
        return table.low.item(), table.high.item()

    assert interval(10) == pytest.approx(interval(1))
