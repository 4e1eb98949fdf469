"""Building, reading and combining datasets of predictions."""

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
    """Unpickling this creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_every_file_format_gives_the_same_predictions(ds, tmp_path):
    p = ds.probability.values
    ids = np.array(ds.case.values, dtype=str)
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
        with pytest.raises(ValueError, match="`dims"):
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
    path = tmp_path / "p.npz"
    np.savez(path, images=np.array([Trap(tmp_path / "ran")]))
    for reader in (ensunc.read_predictions, ensunc.read_features, ensunc.read_images):
        with pytest.raises(ensunc.InputError):
            reader(path)
    assert not (tmp_path / "ran").exists()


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


def test_far_more_members_than_cases_warn_unless_named(recwarn):
    p = np.full((400, 4, 2), 0.5)
    ensunc.from_arrays(p, cases=list("abcd"))
    ensunc.from_arrays(p.swapaxes(0, 1))
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="400 members and 4 cases"):
        ensunc.from_arrays(p)
