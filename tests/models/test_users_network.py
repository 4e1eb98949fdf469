import numpy as np
import pytest
import torch
from helpers import NEW, X, fitted, own_network
from sklearn.metrics import roc_auc_score
from torch import nn

import ensunc
from ensunc.training import loop
from ensunc.training.trainer import Trainer


def net_with(activation=torch.relu, dropout=0.0):
    class Net(nn.Module):
        def __init__(self, width=8, num_classes=2):
            super().__init__()
            self.first, self.last = nn.Linear(3, width), nn.Linear(width, num_classes)

        def forward(self, x):
            return self.last(
                nn.functional.dropout(activation(self.first(x)), dropout, self.training)
            )

    return Net


def test_a_class_is_a_network():
    assert fitted(network=net_with(), epochs=1).predict(NEW).sizes["class"] == 5


@pytest.mark.parametrize("change", [{"activation": torch.tanh}, {"dropout": 0.5}])
def test_changed_code_is_noticed_in_a_folder(tmp_path, count_epochs, change):
    fitted(network=net_with(), epochs=1, folder=tmp_path)
    fitted(network=net_with(), epochs=1, folder=tmp_path)
    assert len(count_epochs) == 3
    with pytest.raises(ensunc.InputError, match="its code has changed"):
        fitted(network=net_with(**change), epochs=1, folder=tmp_path)


def test_changed_code_is_noticed_in_a_checkpoint(tmp_path, monkeypatch):
    steps = Trainer.steps

    def stopping(trainer):
        if trainer.progress.epoch == 2:
            raise KeyboardInterrupt
        return steps(trainer)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Trainer, "steps", stopping)
    with pytest.raises(KeyboardInterrupt):
        fitted(network=net_with(), folder=tmp_path)
    with pytest.raises(ensunc.InputError, match="its code has changed"):
        fitted(network=net_with(torch.tanh), folder=tmp_path)


def test_changed_code_is_noticed_on_loading(tmp_path, recwarn):
    fitted(network=net_with(), epochs=1).save(tmp_path)
    ensunc.Ensemble.load(tmp_path, network=net_with(dropout=0.5))
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="computes something else"):
        ensunc.Ensemble.load(tmp_path, network=net_with(torch.tanh))


def test_a_module_may_call_view_on_images(pictures):
    class Flat(nn.Linear):
        def forward(self, x):
            return super().forward(x.view(len(x), -1))

    model = ensunc.Ensemble(network=lambda n: Flat(192, n), image_size=8, members=1, epochs=1)
    model.fit(pictures / "images", pictures / "grades.csv")
    assert model.predict(pictures / "images").sizes["case"] == 120


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_an_embedding_gets_integers(tmp_path, rng, dtype):
    def network(outputs):
        return nn.Sequential(nn.Embedding(20, 4), nn.Flatten(), nn.LazyLinear(outputs))

    tokens = rng.integers(20, size=(400, 2)).astype(dtype)
    high = tokens[:, 0] % 2
    votes = np.stack([2 - high, high], 1)
    ensunc.Ensemble("dup", network=network, members=1, epochs=10, learning_rate=0.05).fit(
        tokens, votes
    ).save(tmp_path)
    score = ensunc.score(ensunc.Ensemble.load(tmp_path, network=network).predict(tokens))
    assert roc_auc_score(high, score) > 0.99


def test_other_modules_get_integers_as_floats():
    whole = (10 * X).astype(int)
    as_int, as_float = (
        fitted(network=net_with(), x=x, epochs=1).predict(NEW) for x in (whole, 1.0 * whole)
    )
    np.testing.assert_array_equal(as_int.probability, as_float.probability)


def test_another_version_of_torch_carries_on(tmp_path, monkeypatch, count_epochs):
    fitted(network=own_network, folder=tmp_path)
    count_epochs.clear()
    layer = torch.nn.BatchNorm1d
    text = layer(16).extra_repr()
    other = (
        text.replace(" bias=True,", "")
        if "bias" in text
        else text.replace("affine=True,", "affine=True, bias=True,")
    )
    monkeypatch.setattr(layer, "extra_repr", lambda _: other)
    fitted(network=own_network, folder=tmp_path)
    assert other != text and not count_epochs
