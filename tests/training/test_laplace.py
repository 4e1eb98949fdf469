"""The posterior that spreads heads, against a naive version and on data whose truth is known."""

import numpy as np
import pytest
import torch
import xarray as xr
from benchmarks.honesty import far_cases, repeatability, useless_features
from helpers import NEW, TINY, VOTES, X, fitted, own_network

import ensunc
from ensunc.training import laplace

pytestmark = pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
METHODS = ["uvc", "dup", "panel"]


def epistemic(ds):
    return ensunc.decompose(ds).epistemic.values


@pytest.mark.parametrize("group_variance", [0.0, 3.0])
def test_the_regression_is_a_gaussian_process_written_out(rng, monkeypatch, group_variance):
    monkeypatch.setattr(laplace, "_AMPLITUDES", torch.tensor([[0.7]], dtype=torch.float64))
    monkeypatch.setattr(laplace, "_FOURIER_FEATURES", 2)
    values, new, groups = rng.normal(size=(40, 5)), rng.normal(size=(3, 5)), np.arange(40) // 4
    p, observed = rng.dirichlet([3, 3, 3], 40), rng.dirichlet([1, 1, 1], 40)
    cases = laplace.Cases(*map(torch.from_numpy, (values, p, observed, groups)))
    fit = laplace.Regression(cases.x, cases, 40).fit(0.1, group_variance)

    weights = (1 - (p**2).sum(1)) / 2
    weights += 0.1 * weights.mean()
    responses = np.log(p) - np.log(p).mean(1, keepdims=True) + (observed - p) / weights[:, None]
    weights /= weights.mean()
    centre, responses = weights @ values / 40, responses - weights @ responses / 40
    x, new_x, prior = values - centre, new - centre, 0.7 * np.diag([1, 1, 1, 0.1, 0.1])
    errors = np.diag(1 / weights) + group_variance * (groups[:, None] == groups)
    inverse = np.linalg.inv(x @ prior @ x.T + errors)
    noise = np.trace(responses.T @ inverse @ responses) / 39 / 2
    coefficients = prior - prior @ x.T @ inverse @ x @ prior
    expected = noise * (new_x @ coefficients @ new_x.T + 1 / np.linalg.inv(errors).sum())
    loadings = np.c_[np.ones(3), new] @ fit.root.numpy()
    np.testing.assert_allclose(loadings @ loadings.T, expected, rtol=1e-8)
    log_determinant = np.log(weights).sum() - np.linalg.slogdet(inverse)[1]
    assert fit.log_evidence == pytest.approx(np.log(0.7) / 2 - 39 * np.log(noise) - log_determinant)


@pytest.mark.parametrize("method", METHODS)
def test_the_draws_change_neither_the_mean_nor_the_raters_disagreement(method):
    model = fitted(method, epochs=15)
    spread = model.predict(NEW)
    object.__setattr__(model._only_predictor(), "posterior", None)
    plain = model.predict(NEW)
    np.testing.assert_allclose(
        spread.probability.mean("member"), plain.probability.mean("member"), atol=1e-5
    )
    assert epistemic(spread).mean() > 3 * epistemic(plain).mean()
    if method == "panel":
        after, before = (ensunc.decompose(ds, measure="disagree") for ds in (spread, plain))
        np.testing.assert_allclose(after.between_raters, before.between_raters, atol=5e-3)
        mixed = (spread.component_weight * spread.component_probability).sum("component")
        np.testing.assert_allclose(mixed, spread.probability, atol=1e-6)


@pytest.mark.parametrize("members", [2, 7, 16])
def test_any_number_of_members_gives_about_the_same_entropy(members):
    ds, usual = fitted(members=members).predict(NEW), fitted(members=5).predict(NEW)
    assert ds.sizes["member"] == members
    assert epistemic(ds).mean() == pytest.approx(epistemic(usual).mean(), rel=0.3)


@pytest.mark.parametrize("method", METHODS)
def test_a_case_is_predicted_alike_in_any_company(method):
    model = fitted(method)
    xr.testing.assert_allclose(model.predict(NEW[3:4]), model.predict(NEW).isel(case=[3]))


@pytest.mark.parametrize("method", METHODS)
def test_two_seeds_rank_the_cases_alike(method):
    assert repeatability(method, None) > 0.85


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("width", [3, 200])
def test_epistemic_entropy_is_high_far_away_even_where_the_networks_are_sure(method, width):
    assert far_cases(method, None, width) > 0.97


def test_a_rare_kind_of_training_case_keeps_its_prediction(rng):
    x = rng.normal(size=(5000, 4))
    x[:, 0] = np.arange(5000) % 250 == 0
    votes = rng.multinomial(3, np.where(x[:, :1], [0.02, 0.98], [0.9, 0.1]))
    ds = ensunc.Ensemble(members=2).fit(x, votes).predict([[1, 0.1, 0, 0]])
    assert ds.probability.values[:, 0, 1].mean() > 0.8


@pytest.mark.parametrize("method", ["uvc", "panel"])
def test_far_cases_keep_their_likeliest_grade_and_their_raters_disagreement(method):
    model, far = fitted(method, epochs=15), np.vstack([8 * NEW, NEW + 12])
    spread = model.predict(far)
    object.__setattr__(model._only_predictor(), "posterior", None)
    plain = model.predict(far)
    after, before = (ds.probability.values.mean(0) for ds in (spread, plain))
    assert (after.argmax(1) == before.argmax(1)).all() and 0.1 < abs(after - before).max() < 0.25
    if method == "panel":
        after, before = (ensunc.decompose(ds, measure="disagree") for ds in (spread, plain))
        assert (after.between_raters >= 0.75 * before.between_raters - 0.01).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "width", "group_size"), [("uvc", 10, 1), ("panel", 200, 1), ("uvc", 200, 20)]
)
def test_what_only_the_raters_know_is_not_epistemic(method, width, group_size):
    assert useless_features(method, width, group_size) < 0.02


def test_cases_beyond_the_sample_still_narrow_the_posterior(monkeypatch):
    whole = epistemic(fitted().predict(NEW)).mean()
    monkeypatch.setattr("ensunc.training.members.MOST_CASES", 180)
    assert epistemic(fitted().predict(NEW)).mean() == pytest.approx(whole, rel=0.4)


@pytest.mark.parametrize(
    "options", [{"network": own_network}, {"reads": "prelogits"}, TINY | {"finetune": True}]
)
def test_other_networks_are_bootstrapped_and_refuse_it(options):
    with pytest.raises(ensunc.InputError, match="Leave `diversity` out"):
        ensunc.Ensemble(diversity="laplace", **options).fit(X, VOTES)
    if "finetune" not in options:
        assert fitted(epochs=1, **options).settings["diversity"] == "bootstrap"


def test_a_folder_takes_more_members_and_needs_its_posterior(tmp_path):
    fitted(folder=tmp_path, members=2)
    grown = fitted(folder=tmp_path, members=3).predict(NEW)
    xr.testing.assert_equal(ensunc.Ensemble.load(tmp_path).predict(NEW), grown)
    np.testing.assert_allclose(grown.probability, fitted().predict(NEW).probability, atol=1e-4)
    next(tmp_path.glob("posterior-3.*")).unlink()
    with pytest.raises(ensunc.InputError, match="posterior-3"):
        ensunc.Ensemble.load(tmp_path)
