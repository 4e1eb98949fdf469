import pandas as pd
import pytest
import xarray as xr

import ensunc
from ensunc.data import netcdf


@pytest.fixture
def ds(rng):
    return ensunc.from_arrays(
        rng.dirichlet([1] * 3, (2, 4)), cases=["007", "07", "7", "NA"], classes=["x", "y", "z"]
    )


@pytest.mark.parametrize("out", ["parts.nc", "parts.csv"])
def test_decompose_streams_blocks(rng, tmp_path, cli, monkeypatch, out):
    ds = ensunc.from_arrays(rng.dirichlet([1] * 3, (2, 120)), cases=[f"c{i}" for i in range(120)])
    ensunc.save(ds, tmp_path / "big.nc")
    monkeypatch.setattr(netcdf, "_BLOCK_CELLS", 300)
    assert "120 cases" in cli("decompose", tmp_path / "big.nc", "--out", tmp_path / out)
    found = (
        ensunc.load(tmp_path / out)
        if out.endswith("nc")
        else pd.read_csv(tmp_path / out, index_col="case").to_xarray()
    )
    xr.testing.assert_allclose(found, ensunc.decompose(ds))
    ensunc.save(
        ensunc.decompose(ensunc.load(tmp_path / "big.nc", chunks={"case": 50})),
        tmp_path / "lazy.nc",
    )
    xr.testing.assert_allclose(ensunc.load(tmp_path / "lazy.nc"), found)
    assert "would be lost" in cli(
        "decompose", tmp_path / "big.nc", "--out", tmp_path / "big.nc", fails=True
    )
