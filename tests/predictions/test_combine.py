import numpy as np
import pytest

import ensunc


@pytest.fixture
def ds(rng):
    return ensunc.from_arrays(
        rng.dirichlet([1] * 3, (2, 4)), cases=["007", "07", "7", "NA"], classes=["x", "y", "z"]
    )


def test_combine_aligns_cases_and_classes(ds):
    other = ds.isel({"case": [3, 1, 0, 2], "class": [2, 0, 1]}).assign(
        split=("case", ["train", "test", "test", "test"])
    )
    both = ensunc.combine([ds, other])
    np.testing.assert_array_equal(both.probability[2:], ds.probability)
    assert both.split.sel(case="NA") == "train"
    with pytest.raises(ValueError, match="missing from dataset 2: NA"):
        ensunc.combine([ds, ds.isel(case=slice(3))])
    with pytest.raises(ValueError, match="not members of one ensemble"):
        ensunc.combine([ds, ensunc.from_arrays(positive=[[0.1] * 4], method="dup")])
