import copy

import numpy as np
import pytest
import torch
from helpers import needs_torchscript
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


class Masked(nn.Linear):
    def forward(self, x, mask=None):
        return super().forward(x if mask is None else x * mask)


MASK = (X > 0).float()


@pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")
def test_a_mask_is_passed_or_its_absence_is_pointed_out():
    net, y = Masked(4, 3), torch.zeros(150)
    expected = net(X, MASK).softmax(1).detach()[None]
    loader = DataLoader(TensorDataset(X, MASK, y), 32)
    with pytest.warns(ensunc.EnsuncWarning, match="does not get part 2 of each batch"):
        ensunc.from_models(net, loader)
    items = [{"image": x, "mask": mask, "label": 0} for x, mask in zip(X, MASK, strict=True)]
    renamed = {"scan": X, "mask": MASK, "other": X}
    for x, inputs in ((loader, 2), (items, None), (renamed, ["scan", "mask"])):
        ds = ensunc.from_models(net, x, inputs=inputs)
        np.testing.assert_allclose(ds.probability, expected, atol=1e-6)
    ensunc.from_models(net, DataLoader(TensorDataset(X, y), 32))  # A label alone gets no warning.
    with pytest.raises(ensunc.InputError, match="missing a required argument: 'input2'"):
        ensunc.from_models(nn.Bilinear(4, 4, 3), loader)


@pytest.mark.filterwarnings("ignore:.*jit.trace.*")
@pytest.mark.parametrize("is_traced", [False, pytest.param(True, marks=needs_torchscript)])
def test_a_sigmoid_is_never_applied_twice_in_silence(is_traced):
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x).sigmoid()

    net = Net(4, 2)
    if is_traced:
        net = torch.jit.trace(nn.Sequential(nn.Linear(4, 2), nn.Sigmoid()), X)
    with pytest.warns(ensunc.EnsuncWarning, match="outputs='probabilities'"):
        ensunc.from_models(net, X[:1], findings=["a", "b"])
    tree = ensunc.from_models(net, X, findings=["a", "b"], outputs="probabilities")
    np.testing.assert_allclose(tree["b"].probability[0, :, 1], net(X)[:, 1].detach(), atol=1e-6)
    with pytest.raises(ensunc.InputError, match="not between 0 and 1"):
        ensunc.from_models(nn.Linear(4, 1), X, outputs="probabilities")


@pytest.mark.slow
@pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")
def test_a_tokenizers_dict_is_passed_as_keywords():
    from transformers import BatchEncoding, BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = BertConfig(vocab_size=9, num_hidden_layers=1, initializer_range=1.0, **sizes)
    net = BertForSequenceClassification(config).eval()
    tokens = {"input_ids": (X.abs() * 2).long(), "attention_mask": (X > -0.5).long()}
    expected = net(**tokens).logits.softmax(1).detach()[None]
    items = [{key: part[i] for key, part in tokens.items()} | {"labels": 0} for i in range(150)]
    as_lists = {key: part.tolist() for key, part in tokens.items()}
    pairs = DataLoader([(each, 0) for each in items], 16)
    for x in (BatchEncoding(tokens), as_lists, DataLoader(items, 16), pairs):
        np.testing.assert_allclose(ensunc.from_models(net, x).probability, expected, atol=1e-5)
    with pytest.raises(ensunc.InputError, match="padding=True"):
        ensunc.from_models(net, {"input_ids": [[1, 2], [1]]})


def test_functional_dropout_is_sampled_and_batch_norm_is_left_alone():
    import timm

    class Net(nn.Sequential):
        def forward(self, x):
            assert not self.training
            return nn.functional.dropout(super().forward(x), 0.5, self.training)

    net = Net(nn.Linear(4, 2), nn.BatchNorm1d(2))
    state, plain = copy.deepcopy(net.state_dict()), ensunc.from_models(net, X).probability[0]
    ds = ensunc.from_models(net, X, dropout=300)
    log_odds = [np.log(p[..., 1] / p[..., 0]) for p in (ds.probability.values, plain.values)]
    assert np.abs(log_odds[0].mean(0) - log_odds[1]).mean() < 0.1 < log_odds[0].std(0).mean()
    torch.testing.assert_close(net.state_dict(), state)
    resnet = timm.create_model("test_resnet", num_classes=3, drop_rate=0.3)
    ds = ensunc.from_models(resnet, torch.rand(2, 3, 16, 16), dropout=3, outputs="logits")
    assert (ds.probability.std("member") > 0).all()


ARRANGEMENTS = {
    "list": list,
    "members first": torch.stack,
    "cases first": lambda outs: torch.stack(outs, 1),
    "rows by member": torch.cat,
    "rows by case": lambda outs: torch.stack(outs, 1).flatten(0, 1),
    "columns": lambda outs: torch.cat(outs, 1),
}


@pytest.mark.parametrize("cases", [1, 3, 67])
@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_one_module_may_return_all_its_members(arrange, cases):
    class Together(nn.Module):
        def __init__(self):
            super().__init__()
            self.nets = nn.ModuleList(nn.Linear(4, 3) for _ in range(3))

        def forward(self, x):
            return arrange([net(x) for net in self.nets])

    together, options = Together(), {"outputs": "logits"}
    ds = ensunc.from_models(together, X[:cases], members=3, **options)
    expected = ensunc.from_models(together.nets, X[:cases], **options)
    np.testing.assert_allclose(ds.probability, expected.probability, atol=1e-6)
    if arrange is list:
        with pytest.warns(ensunc.EnsuncWarning, match="give their number as `members`"):
            ensunc.from_models(together, X)
    elif arrange is torch.stack:
        with pytest.raises(ensunc.InputError, match="give their number as `members`"):
            ensunc.from_models(together, X)
