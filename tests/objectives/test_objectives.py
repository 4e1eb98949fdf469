import numpy as np
import pytest
import torch
import xarray as xr
from helpers import MIXTURE, NEW, fitted, grades_of, objective_for
from sklearn.metrics import roc_auc_score

import ensunc
from ensunc.config.settings import Settings
from ensunc.objectives import objective_class
from ensunc.objectives.base import fit_temperature
from ensunc.predictions.layout import Layout


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 5), (5, 4), (10, 4)])
def test_dup_is_within_a_hundredth_of_the_ceiling(shape):
    mixture = ensunc.GaussianMixture.random(*shape)
    new, votes = mixture.sample(8000, seed=1)
    ds = ensunc.Ensemble("dup", threshold=0.5).fit(*mixture.sample(10_000)).predict(new)
    high = ensunc.disagreement(votes) > 0.5
    ceiling = ensunc.score(mixture.truth(new), threshold=0.5)
    assert roc_auc_score(high, ceiling) - roc_auc_score(high, ensunc.score(ds)) < 0.01


@pytest.mark.slow
def test_panel_learns_from_single_raters_and_finds_what_is_hidden():
    new, votes = MIXTURE.sample(8000, seed=1)
    ds = (
        ensunc.Ensemble("panel", threshold=0.5)
        .fit(*MIXTURE.sample(10_000, np.resize([1, 5], 10_000)))
        .predict(new)
    )
    high, truth = ensunc.disagreement(votes) > 0.5, MIXTURE.truth(new)
    assert ds.attrs["raters"] == 5 and ds.attrs["raters_per_case"]["1"] > 4000
    assert (
        roc_auc_score(high, ensunc.score(truth, threshold=0.5))
        - roc_auc_score(high, ensunc.score(ds))
        < 0.005
    )
    assert abs(ensunc.bias(ds).mean() - ensunc.bias(truth).mean()) < 0.015


def test_single_raters_train_uvc_but_not_dup():
    assert "1" in fitted("uvc").predict(NEW).attrs["raters_per_case"]
    assert "1" not in fitted("dup").predict(NEW).attrs["raters_per_case"]
    with pytest.raises(ValueError, match="nothing to learn"):
        fitted("dup", threshold=0.99)


def test_temperature():
    logits, target = np.array([[2.0, 0]] * 4), np.eye(2)[[0, 0, 0, 1]]
    assert fit_temperature(logits, target) == pytest.approx(2 / np.log(3), abs=1e-4)
    assert fit_temperature(-logits, target) > 0
    hot, plain = (fitted(calibrate=each, diversity="seeds").predict(NEW) for each in (True, False))
    expected = plain.probability ** (1 / xr.DataArray(hot.attrs["temperatures"], dims="member"))
    np.testing.assert_allclose(hot.probability, expected / expected.sum("class"), rtol=1e-4)
    assert len(set(hot.attrs["temperatures"])) == 3


def test_objectives_against_their_formulas(rng):
    votes, values = rng.multinomial(4, [0.5, 0.3, 0.2], 6), np.arange(3.0)

    def loss(objective):
        out = torch.tensor(rng.normal(size=(1, 6, objective.outputs)))
        return out, objective.loss(
            out, torch.tensor(objective.targets(grades_of(votes), np.arange(6)))
        )[0].numpy()

    panel = objective_for(Settings(method="panel"), 3, values)
    out, found = loss(panel)
    weight, p = (
        panel.predict(out)[name][0].numpy()
        for name in ("component_weight", "component_probability")
    )
    np.testing.assert_allclose(found, -np.log((weight * (p ** votes[:, None]).prod(-1)).sum(-1)))
    out, found = loss(
        objective_for(
            Settings(method="dup", target="soft", regression=2.0, second_head=True), 3, values
        )
    )
    spread, out = ensunc.disagreement(votes).values, out[0]
    soft, raw = spread * 1.5, (spread - 0.3) / spread.std()
    expected = -(out[:, :2].log_softmax(1).numpy() * np.stack([1 - soft, soft], 1)).sum(1)
    expected += 2 * (out[:, 2].numpy() - raw) ** 2 - (
        out[:, 3:].log_softmax(1).numpy() * votes / 4
    ).sum(1)
    np.testing.assert_allclose(found, expected)


def test_a_method_with_the_wrong_layout_is_refused_before_training(monkeypatch, count_epochs):
    monkeypatch.setattr(objective_class("dup"), "layout", Layout.GRADES)
    with pytest.raises(ensunc.InputError, match="predicts 2 classes, and its Layout.GRADES has 5"):
        fitted("dup")
    assert not count_epochs
