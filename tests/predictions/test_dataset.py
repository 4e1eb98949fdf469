import numpy as np
import pytest

import ensunc


def test_far_more_members_than_cases_warn_unless_named(recwarn):
    p = np.full((400, 4, 2), 0.5)
    ensunc.from_arrays(p, cases=list("abcd"))
    ensunc.from_arrays(p.swapaxes(0, 1))
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="400 members and 4 cases"):
        ensunc.from_arrays(p)
