import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import ensunc

X = torch.randn(150, 4, generator=torch.Generator().manual_seed(0))


def network():
    layers = (
        nn.ReLU(inplace=True),
        nn.Linear(4, 8),
        nn.BatchNorm1d(8),
        nn.Dropout(0.5),
        nn.Linear(8, 3),
    )
    return nn.Sequential(*layers)


def test_every_form_of_input_gives_the_modules_own_predictions():
    nets, dataset = [network(), network()], TensorDataset(X, torch.zeros(150))
    expected = torch.stack(
        [copy.deepcopy(net).eval()(X.clone()).softmax(1) for net in nets]
    ).detach()
    for x in (X, X.double().numpy(), dataset, DataLoader(dataset, 7)):
        np.testing.assert_allclose(ensunc.from_models(nets, x).probability, expected, atol=1e-6)
    items = [{"image": x, "case": f"c{i}"} for i, x in enumerate(X)]
    ds = ensunc.from_models(nets, DataLoader(items, 16, shuffle=True), classes=list("abc"))
    np.testing.assert_allclose(
        ds.probability.sel(case=[i["case"] for i in items]), expected, atol=1e-6
    )


def test_dropout_samples_members_and_leaves_everything_as_it_was():
    net = network()
    net[3].eval()
    state, random, x = copy.deepcopy(net.state_dict()), torch.get_rng_state(), X.clone()
    ds = ensunc.from_models(net, x, dropout=30)
    assert ds.sizes["member"] == 30 and ensunc.decompose(ds).epistemic.median() > 0.005
    assert [layer.training for layer in net] == [True, True, True, False, True]
    torch.testing.assert_close(net.state_dict(), state)
    assert torch.equal(random, torch.get_rng_state()) and torch.equal(x, X)
    assert ds.equals(ensunc.from_models(net, x, dropout=30))


def test_probabilities_are_not_softmaxed_again():
    three, one = nn.Linear(4, 3), nn.Linear(4, 1)
    for net, last in ((three, nn.Softmax(1)), (three, nn.LogSoftmax(1)), (one, nn.Sigmoid())):
        plain, wrapped = (
            ensunc.from_models(m, X).probability for m in (net, nn.Sequential(net, last))
        )
        np.testing.assert_allclose(wrapped, plain, atol=1e-6)
    np.testing.assert_allclose(plain[0, :, 1:], one(X).sigmoid().detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("models", "x", "options", "message"),
    [
        (nn.Linear(4, 3), X, {"dropout": 5}, "no nn.Dropout"),
        (network(), DataLoader(TensorDataset(X), 7, shuffle=True), {}, "shuffles"),
        (
            network(),
            DataLoader(TensorDataset(X), 7, sampler=DistributedSampler(X, 1, 0)),
            {},
            "shuffles",
        ),
        (network(), DataLoader(TensorDataset(X), 7, drop_last=True), {}, "drops"),
        (nn.Sequential(nn.Linear(4, 3), nn.Sigmoid()), X, {}, "a sigmoid for each"),
        (network, X, {}, "trained torch.nn.Module"),
    ],
)
def test_misuse(models, x, options, message):
    with pytest.raises(ensunc.InputError, match=message):
        ensunc.from_models(models, x, **options)


def test_dropout_inside_a_transformer_is_sampled():
    layer = nn.TransformerEncoderLayer(2, 2, 8, 0.3, batch_first=True, norm_first=True)
    net = nn.Sequential(nn.Unflatten(1, (2, 2)), layer, nn.Flatten(), nn.Linear(4, 3))
    assert ensunc.from_models(net, X, dropout=5).probability.std("member").mean() > 1e-3
    assert torch.backends.mha.get_fastpath_enabled()


def test_unused_dropout_and_functional_sigmoids_are_noticed():
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x).sigmoid()

    (net := Net(4, 3)).unused = nn.Dropout()
    with pytest.raises(ensunc.InputError, match="all the same"):
        ensunc.from_models(net, X, dropout=2)
    with pytest.warns(ensunc.EnsuncWarning, match="If they are sigmoids"):
        ensunc.from_models(net, X)
