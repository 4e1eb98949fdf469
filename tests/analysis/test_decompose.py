import warnings

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

import ensunc
from ensunc.measures import decomposition as kernels


def random_members(rng, shape, dtype=float, alpha=0.3):
    return rng.dirichlet(np.full(shape[2], alpha), shape[:2]).astype(dtype)


def with_scipy(p):
    p = p / p.sum(-1, keepdims=True, dtype=float)
    total, aleatoric = entropy(p.mean(0), base=2, axis=-1), entropy(p, base=2, axis=-1).mean(0)
    return np.array([total, aleatoric, total - aleatoric])


@pytest.fixture(params=["numpy", "compiled"])
def kernel(request, monkeypatch):
    monkeypatch.setattr(kernels, "COMPILED_FROM", 0 if request.param == "compiled" else 1 << 60)


def test_the_table_of_the_entropy_post():
    offsets = np.linspace(0, 0.2, 5)
    parts = ensunc.decompose(
        ensunc.from_arrays(positive=np.clip([0.8 + offsets, 0.8 - offsets], 0, 1))
    )
    percent = (100 * parts.epistemic / parts.total).round(2).values.tolist()
    assert percent == [0, 1.57, 6.48, 15.47, 32.75]


@pytest.mark.parametrize(
    "shape", [(3, 700, 2), (10, 700, 5), (2, 333, 3), (300, 40, 16), (4, 50, 17), (3, 20, 1000)]
)
@pytest.mark.parametrize("rounded", [False, True])
def test_agrees_with_scipy(kernel, rng, shape, rounded):
    p = random_members(rng, shape, np.float32)
    p = p * np.float32(0.99) if rounded else p
    parts = ensunc.decompose(xr.Dataset({"probability": (("member", "case", "class"), p)}))
    np.testing.assert_allclose(parts.to_dataarray(), with_scipy(p), atol=5e-6)


@pytest.mark.parametrize("classes", [5, 40])
def test_the_compiled_kernel_accepts_good_input_itself(rng, classes):
    p, parts = random_members(rng, (3, 500, classes), np.float32), np.empty((3, 250))
    assert kernels._compiled_entropy(p[:, ::2], parts)
    np.testing.assert_allclose(parts, with_scipy(p[:, ::2]), atol=5e-6)


@given(
    st.integers(0, 1000),
    st.integers(2, 6),
    st.integers(2, 7),
    st.sampled_from(["entropy", "disagree", "variance"]),
)
def test_identities(seed, members, classes, measure):
    p = random_members(np.random.default_rng(seed), (members, 9, classes), alpha=0.2)
    ds = ensunc.from_arrays(p, classes=range(classes))
    parts = ensunc.decompose(ds, measure=measure)
    np.testing.assert_allclose(parts.total, parts.aleatoric + parts.epistemic, atol=1e-12)
    np.testing.assert_allclose(parts.total, ensunc.score(ds, measure=measure), atol=1e-12)
    assert parts.to_dataarray().min() >= 0
    backwards = ds.isel({"member": slice(None, None, -1), "class": slice(None, None, -1)})
    xr.testing.assert_allclose(ensunc.decompose(backwards, measure=measure), parts)


def test_opposite_members(kernel):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        parts = ensunc.decompose(np.float32([[[1, 0]], [[0, 1]]]))
    np.testing.assert_allclose(parts.to_dataarray()[:, 0], [1, 0, 1], atol=1e-7)


def test_copies(kernel, rng):
    p = random_members(rng, (1, 200, 5), np.float32).repeat(7, 0)
    with pytest.warns(ensunc.EnsuncWarning, match="copies"):
        epistemic = ensunc.decompose(p).epistemic
    assert epistemic.min() >= 0 and epistemic.max() < 2e-6


def test_one_member():
    with pytest.warns(ensunc.EnsuncWarning, match="two members"):
        assert ensunc.decompose([[[0.5, 0.5]]]).total.item() == 1


@pytest.mark.parametrize("row", [[0.33] * 3, np.float16([1 / 3] * 3)])
def test_rounded_rows_are_renormalised(row):
    np.testing.assert_allclose(ensunc.from_arrays(np.array([[row]])).probability, 1 / 3, atol=1e-7)
    assert ensunc.from_arrays([[[0.89, 0.1]]]).probability[0, 0, 0] == pytest.approx(0.89 / 0.99)


@pytest.mark.parametrize("row", [[2.0, 1.0], [1.5, -0.5], [0.2, 0.2]])
def test_logits_are_never_guessed(row):
    with pytest.raises(ValueError, match="If they are logits"):
        ensunc.from_arrays([[row]])


def test_logits():
    assert ensunc.from_arrays(logits=[[[0.2, 0.8]]]).probability[0, 0, 1] == pytest.approx(
        0.646, abs=1e-3
    )
    ds = ensunc.from_arrays(logits=np.float32([[[0, 20], [0, 25]]]), classes=["low", "high"])
    assert ensunc.score(ds)[1] > ensunc.score(ds)[0]


def test_dimensions_are_found_by_name(kernel, rng):
    ds = ensunc.from_arrays(random_members(rng, (3, 3, 3), np.float32))
    xr.testing.assert_allclose(
        ensunc.decompose(ds.transpose("case", "class", "member")), ensunc.decompose(ds)
    )


@pytest.mark.parametrize("classes", [4, 30])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -0.25])
def test_a_broken_value_is_named(kernel, rng, classes, bad):
    ds = ensunc.from_arrays(
        random_members(rng, (3, 600, classes), np.float32), cases=[f"c{i}" for i in range(600)]
    )
    ds.probability[2, 599, :2] = [bad, ds.probability.values[2, 599, :2].sum() + 0.25]
    for call in (ensunc.decompose, ensunc.score, lambda ds: ensunc.from_arrays(ds.probability)):
        with pytest.raises(ValueError, match="member 2, case c599"):
            call(ds)


def test_a_single_selected_case_or_member(rng):
    ds = ensunc.from_arrays(random_members(rng, (3, 2, 3)), cases=["a", "b"]).assign(
        site=("case", [1, 2])
    )
    xr.testing.assert_allclose(
        ensunc.decompose(ds.sel(case="b")), ensunc.decompose(ds).sel(case=["b"]).drop_vars("site")
    )
    xr.testing.assert_allclose(ensunc.score(ds.isel(member=1)), ensunc.score(ds.isel(member=[1])))


def test_variance_needs_an_order():
    with pytest.raises(ValueError, match="ordered"):
        ensunc.decompose(
            ensunc.from_arrays([[[1, 0]], [[0, 1]]], classes=["cat", "dog"]), measure="variance"
        )


def test_dask_stays_lazy(rng):
    import dask

    mixture = ensunc.GaussianMixture.random(2, 3)
    ds = ensunc.combine([mixture.truth(rng.random((50, 2))) for _ in range(2)])
    ds = ds.assign_coords(case=[f"c{i}" for i in range(50)])
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
        lazy = ensunc.decompose(ds.chunk(case=16, member=1), measure="disagree")
    assert lazy.hidden.chunks == ((16, 16, 16, 2),)
    xr.testing.assert_allclose(lazy.compute(), ensunc.decompose(ds, measure="disagree"))
