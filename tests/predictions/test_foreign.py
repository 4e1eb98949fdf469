from pathlib import Path

import numpy as np
import pytest

import ensunc


@pytest.fixture
def ds(rng):
    return ensunc.from_arrays(
        rng.dirichlet([1] * 3, (2, 4)), cases=["007", "07", "7", "NA"], classes=["x", "y", "z"]
    )


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_other_peoples_predictions(ds, tmp_path):
    p, ids = ds.probability.values, np.array(ds.case.values, dtype=str)
    np.save(tmp_path / "all.npy", p)
    np.savez(tmp_path / "all.npz", logits=np.log(p).transpose(1, 0, 2), ids=ids)
    (tmp_path / "each").mkdir()
    for member in range(2):
        np.save(tmp_path / "each" / f"m{member}.npy", p[member])
    odd = ds.rename({"member": "k", "case": "n", "class": "c", "probability": "out"})
    odd.transpose("c", "k", "n").to_netcdf(tmp_path / "odd.nc")
    ds.probability.to_series().reset_index().to_csv(tmp_path / "long.csv", index=False)
    for name, options in {
        "all.npy": {},
        "all.npz": {"logits": True, "dims": ["case", "member", "class"]},
        "each": {},
        "odd.nc": {"dims": ["k", "n", "c"]},
        "long.csv": {},
    }.items():
        np.testing.assert_allclose(
            ensunc.read_predictions(tmp_path / name, **options).probability, p
        )
    for name in ("odd.nc", "all.npz", "each/m0.npy"):
        with pytest.raises(ValueError, match="--dims"):
            ensunc.read_predictions(tmp_path / name)


def test_raw_scores_are_ranked_but_not_split(write, cli):
    path = write("case,model,score\na,m,0.2\nb,m,1.7\na,n,0.9\nb,n,0.1\n")
    with pytest.warns(ensunc.EnsuncWarning, match="scores of m lie outside"):
        raw = ensunc.read_predictions(path)
    assert ensunc.compare({"x": raw}, [[2, 0], [1, 1]]).auc.to_series().to_dict() == {
        "x_m": 1,
        "x_n": 0,
    }
    assert "not split" in cli("decompose", path, fails=True)
    assert ensunc.read_predictions(path, members=["n"]).probability[0, 0, 1] == 0.9


def test_pickles_never_run(tmp_path):
    np.savez(path := tmp_path / "p.npz", images=np.array([Trap(tmp_path / "ran")]))
    for reader in (ensunc.read_predictions, ensunc.read_features, ensunc.read_images):
        with pytest.raises(ensunc.InputError):
            reader(path)
    assert not (tmp_path / "ran").exists()
