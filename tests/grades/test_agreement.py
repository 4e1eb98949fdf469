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
