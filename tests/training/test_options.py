"""Class weights, the schedule, a user's augmentation, the history and the callback."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray as xr
from helpers import NEW, VOTES, X, fitted, grades_of, objective_for, own_network

import ensunc
from ensunc.config.settings import Settings
from ensunc.training import loop
from ensunc.training.steps import EpochPlan


@pytest.mark.parametrize("method", ["uvc", "dup", "panel"])
def test_class_weights_change_the_loss_but_not_its_best_probabilities(rng, method):
    votes = rng.multinomial(3, rng.dirichlet([9, 1], 500))
    objective = objective_for(Settings(method=method, components=2), 2, None)
    target = torch.tensor(objective.targets(grades_of(votes), np.arange(500)))[None]

    def best(loss):
        out = torch.zeros(1, 1, objective.outputs, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS([out], max_iter=200, line_search_fn="strong_wolfe")

        def step():
            optimizer.zero_grad()
            (value := loss(out.expand(1, 500, -1)).mean()).backward()
            return value

        optimizer.step(step)
        return objective.predict(out.detach())["probability"], step().item()

    weights = torch.tensor([0.5, 8.0], dtype=torch.float64)
    plain = best(lambda out: objective.loss(out, target))
    weighted = best(lambda out: objective.weighted_loss(out, target, weights))
    torch.testing.assert_close(weighted[0], plain[0], atol=1e-3, rtol=0)
    assert weighted[1] > 1.2 * plain[1]


@pytest.mark.parametrize("weights", ["balanced", [1, 9], {1: 9, "high": 2}])
def test_class_weights_reach_training(rng, count_epochs, weights):
    x = rng.normal(size=(1500, 2))
    rare = rng.binomial(3, 1 / (1 + np.exp(3 - x[:, 0])))
    model = ensunc.Ensemble(members=2, epochs=15, calibrate=False, class_weights=weights)
    p = model.fit(x, np.stack([3 - rare, rare], 1)).predict(x).probability[..., 1]
    first, second = count_epochs[0].stepper.class_weights
    assert second > 8 * first and p.mean() == pytest.approx(rare.mean() / 3, abs=0.02)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "2 class_weights"),
        ({"x": 2}, "names x"),
        ([0] * 5, "above 0"),
        ("even", "balanced"),
    ],
)
def test_unclear_class_weights(weights, message):
    with pytest.raises(ensunc.InputError, match=message):
        fitted(class_weights=weights)


def test_the_cosine_schedule_and_the_history_survive_a_restart(tmp_path, monkeypatch, count_epochs):
    rates, options = [], {"schedule": "cosine", "epochs": 6, "members": 1}

    def watch(epoch):
        task, progress = count_epochs[-1].task, count_epochs[-1].progress
        plan = EpochPlan.of(task, replace(progress, epoch=progress.epoch - 1))
        rates.append(0.003 * plan.rate_factors[-1])
        if len(rates) == 9:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    whole = ensunc.Ensemble(**options).fit(X, VOTES, callback=watch)
    constant = ensunc.Ensemble(**options | {"schedule": "constant"}).fit(X, VOTES)
    assert not constant.history.equals(whole.history)
    assert (
        (np.diff(rates) < 0).all()
        and rates[2] == pytest.approx(0.0015, rel=0.1)
        and rates[5] < 2e-5
    )
    with pytest.raises(KeyboardInterrupt):
        ensunc.Ensemble(**options).fit(X, VOTES, folder=tmp_path, callback=watch)
    ensunc.Ensemble(**options).fit(X, VOTES, folder=tmp_path)
    resumed = ensunc.Ensemble.load(tmp_path)
    xr.testing.assert_equal(resumed.predict(NEW), whole.predict(NEW))
    xr.testing.assert_equal(resumed.history, whole.history)


def test_a_users_augmentation_gets_training_batches_alone(tmp_path):
    sizes, x = [], X.astype(np.float32)

    def jitter(batch):
        sizes.append(len(batch))
        return batch.add_(torch.randn_like(batch))

    options = {"network": own_network, "x": x, "members": 1, "epochs": 1}
    model = fitted(augment=jitter, folder=tmp_path, **options)
    assert (
        sum(sizes) == (model.predict(x).split == "train").sum()
        and (x == X.astype(np.float32)).all()
    )
    assert not model.predict(NEW).equals(fitted(**options).predict(NEW))
    xr.testing.assert_equal(
        ensunc.Ensemble.load(tmp_path, network=own_network).predict(NEW), model.predict(NEW)
    )
    with pytest.raises(ensunc.InputError, match="other data or settings"):
        fitted(augment=lambda batch: batch, folder=tmp_path, **options)
    with pytest.raises(ensunc.InputError, match="same cases"):
        fitted(augment=lambda batch: batch[:1], **options)


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_history_is_the_losses_and_the_callback_hears_each_once(jobs):
    heard = []
    model = ensunc.Ensemble(members=2, patience=2, diversity="seeds", calibrate=False, jobs=jobs)
    history = model.fit(X, VOTES, callback=heard.append).history
    assert len(heard) == history.train_loss.count() == (history.best_epoch + 2).sum()
    for epoch in heard:
        stored = history.sel(member=epoch["member"], epoch=epoch["epoch"])
        assert (stored.train_loss, stored.validation_loss) == (
            epoch["train_loss"],
            epoch["validation_loss"],
        )
    ds = model.predict(X)
    losses = -(np.log(ds.probability.values) * VOTES / VOTES.sum(1, keepdims=True)).sum(-1)
    kept = history.sel(epoch=history.best_epoch)
    np.testing.assert_allclose(
        kept.validation_loss, losses[:, ds.split == "validation"].mean(1), rtol=1e-5
    )
    np.testing.assert_allclose(kept.train_loss, losses[:, ds.split == "train"].mean(1), rtol=0.05)
    ax = ensunc.plot.history(history)
    np.testing.assert_array_equal(ax.collections[0].get_offsets()[:, 0], history.best_epoch)
