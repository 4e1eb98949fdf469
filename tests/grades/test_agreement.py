import numpy as np
import pandas as pd
import pytest

import ensunc


def test_agreement():
    found = ensunc.agreement([[3, 0], [1, 1], [0, 2], [1, 0]])
    assert found.alpha == pytest.approx(0.5)
    same = ensunc.agreement([[3, 0], [2, 0]])
    assert np.isnan(same.kappa) and "every grade is the same" in same.attrs["undefined"]
    table = pd.DataFrame({"case": ["a", "b"], "rater1": [1, 1], "rater2": [1, 1], "rater3": [1, 2]})
    assert ensunc.agreement(ensunc.read_grades(table)).agrees.values.tolist() == [0.75, 0.75, 0.5]


def test_ratings_passed_as_votes_warn(rng, recwarn):
    for raters in (3, rng.integers(1, 50, 500)):
        ensunc.agreement(rng.multinomial(raters, [0.2, 0.3, 0.5], 500))
    ensunc.agreement([[1, 1], [3, 0], [1, 0]])
    assert not recwarn
    ratings = (rng.integers(1, 5, (200, 1)) + rng.integers(2, size=(200, 3))).tolist()
    for table in ([[1, 1, 1], [2, 2, 2], [3, 3, 3]], ratings):
        with pytest.warns(ensunc.EnsuncWarning, match="a column for each rater"):
            ensunc.agreement(table)


def test_a_large_table_is_measured_in_blocks(rng):
    votes = rng.multinomial(rng.integers(1, 4, 3000), np.full(200, 1 / 200))
    shares = votes / votes.sum(1, keepdims=True)
    expected = np.where(votes.sum(1) > 1, 1 - (shares**2).sum(1), np.nan)
    np.testing.assert_allclose(ensunc.disagreement(votes), expected, atol=1e-12)
