import numpy as np
import pytest
import xarray as xr
from scipy.special import softmax
from scipy.stats import entropy

import ensunc

DIMS = ("member", "case", "class", "y", "x")


@pytest.fixture
def logits(rng):
    coords = {"case": ["a", "b", "c"], "x": np.arange(5) / 2}
    return xr.DataArray(rng.normal(size=(4, 3, 2, 6, 5)), coords, DIMS)


@pytest.mark.parametrize("lazy", [False, True])
def test_maps_are_split_saved_and_drawn(logits, tmp_path, cli, lazy):
    p = softmax(logits.values, 2)
    total, aleatoric = entropy(p.mean(0), base=2, axis=1), entropy(p, base=2, axis=2).mean(0)
    given = logits.chunk(case=1, y=3, member=2) if lazy else logits
    ds = ensunc.from_arrays(logits=given.transpose("y", "class", "case", "member", "x"))
    ensunc.save(ds, tmp_path / "maps.nc")
    cli("decompose", tmp_path / "maps.nc", "--out", tmp_path / "parts.nc")
    loaded = ensunc.load(tmp_path / "maps.nc", chunks={} if lazy else None)
    direct = [ensunc.decompose(each) for each in (ds, loaded)]
    assert all((parts.epistemic.chunks is not None) == lazy for parts in direct)
    for parts in (*direct, ensunc.load(tmp_path / "parts.nc")):
        assert parts.total.dims == ("case", "y", "x") and parts.x[1] == 0.5
        np.testing.assert_allclose(parts.epistemic, total - aleatoric, atol=1e-9)
    shown = ensunc.plot.maps(ds, "b").axes[0].images[0].get_array()
    np.testing.assert_allclose(shown, total[1], atol=1e-9)


def test_sigmoid_maps_and_wrong_uses(logits):
    positive = xr.full_like(logits.isel({"class": 0}), 0.5)
    assert (ensunc.decompose(ensunc.from_arrays(positive=positive)).aleatoric == 1).all()
    with pytest.raises(ensunc.InputError, match="not probabilities"):
        ensunc.decompose(ensunc.from_arrays(logits))
    with pytest.raises(ensunc.InputError, match="maps over y, x"):
        ensunc.trust(ensunc.from_arrays(logits=logits))
