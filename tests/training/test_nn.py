"""The losses of `ensunc.nn`, in a loop of the user's own."""

import numpy as np
import pytest
import torch
import xarray as xr
from helpers import NEW, VOTES, X, fitted
from scipy.stats import multinomial
from torch import nn

import ensunc
from ensunc.models.spec import NetworkSpec
from ensunc.nn import DUPLoss, PanelLoss, UVCLoss, bootstrap_weights
from ensunc.training.task import Task

LOSSES = {"uvc": UVCLoss(5), "dup": DUPLoss(5, threshold=0.5), "panel": PanelLoss(5, raters=5)}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def batch(loss, cases=40):
    out = torch.randn(cases, loss.outputs, generator=torch.Generator().manual_seed(0))
    return out.requires_grad_(), torch.tensor(VOTES[:cases])


def test_the_losses_are_what_their_definitions_say():
    out, votes = batch(LOSSES["uvc"])
    expected = nn.functional.cross_entropy(out, votes / votes.sum(1, keepdim=True))
    torch.testing.assert_close(LOSSES["uvc"](out, votes), expected)

    out, votes = batch(LOSSES["dup"])
    spread = torch.tensor(ensunc.disagreement(votes.numpy()).values)
    labels = torch.where(spread.isnan(), -100, (spread > 0.5).long())
    expected = nn.functional.cross_entropy(out, labels, reduction="sum") / len(out)
    torch.testing.assert_close(LOSSES["dup"](out, votes), expected)

    out, votes = batch(loss := LOSSES["panel"])
    mixture = loss.predict(out.detach().double())
    chances = [
        sum(w * multinomial.pmf(v, v.sum(), p) for w, p in zip(weights, components, strict=True))
        / multinomial.pmf(v, v.sum(), np.full(5, 0.2))
        * 0.2 ** v.sum()
        for v, weights, components in zip(
            votes.numpy(),
            mixture["component_weight"].numpy(),
            mixture["component_probability"].numpy(),
            strict=True,
        )
    ]
    assert loss(out, votes).item() == pytest.approx(-np.log(chances).mean(), rel=1e-5)


@pytest.mark.parametrize("measure", ["disagree", "variance", "entropy"])
def test_high_means_what_it_means_everywhere_else_even_on_the_threshold(measure, rng):
    votes = rng.multinomial(rng.integers(2, 10, 500), [0.6, 0.3, 0.1])
    spread = ensunc.disagreement(votes, measure=measure).values
    for threshold in np.unique(spread):
        high = DUPLoss(3, measure, threshold).targets(torch.tensor(votes).float())[:, 1]
        np.testing.assert_array_equal(high, spread > threshold + 1e-8)


@each_loss
def test_cases_with_too_few_raters_teach_nothing(loss):
    out, _ = batch(loss, 3)
    loss(out, torch.tensor([[0, 0, 0, 0, 0], [0, 1, 0, 0, 0], [2, 2, 1, 0, 0]])).backward()
    assert out.grad.any(1).tolist() == [False, not isinstance(loss, DUPLoss), True]
    assert loss(out, torch.zeros(3, 5)).item() == 0


@each_loss
def test_weights_members_and_half_precision(loss):
    out, votes = batch(loss)
    twice = torch.tensor([2.0, 0.0] * 20)
    torch.testing.assert_close(loss(out, votes, twice), loss(out[::2], votes[::2]))
    torch.testing.assert_close(loss(out.expand(3, -1, -1), votes), loss(out, votes))
    extreme = (60 * out).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        value = loss(extreme, votes)
    assert value.dtype == torch.float32 and value == loss(extreme.float(), votes)
    assert torch.autograd.grad(value, out)[0].isfinite().all()


@pytest.mark.slow
@each_loss
def test_a_loss_compiles_to_one_graph(loss):
    out, votes = batch(loss)
    value = torch.compile(loss, fullgraph=True, backend="aot_eager")(out, votes)
    gradients = (torch.autograd.grad(each, out) for each in (value, loss(out, votes)))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PanelLoss(3)(torch.zeros(4, 3), torch.ones(4, 3)), r"loss.outputs = 44"),
        (lambda: DUPLoss(3)(torch.zeros(4), torch.ones(4, 3)), r"loss.outputs = 2"),
        (lambda: UVCLoss(3)(torch.zeros(3, 3), torch.tensor([0, 1, 2])), r"one_hot\(labels, 3\)"),
        (lambda: DUPLoss(3)(torch.zeros(4, 2), torch.ones(4, 2)), r"\(4, 3\) was expected"),
        (lambda: DUPLoss(2)(torch.zeros(1, 2), torch.tensor([[0.5, 0.5]])), "counts, not shares"),
        (lambda: UVCLoss(2)(torch.zeros(1, 2), torch.tensor([[-1, 2]])), "negative"),
        (lambda: UVCLoss(2)(torch.zeros(4, 2), torch.ones(4, 2), torch.ones(4, 1)), "one member's"),
        (lambda: UVCLoss(2)({"logits": 0}, torch.ones(4, 2)), "output.logits"),
        (lambda: DUPLoss(["mild", "severe"], "variance"), "ordered=True"),
        (lambda: UVCLoss(1), "at least 2"),
        (lambda: ensunc.from_models(nn.Linear(3, 5), X, loss=PanelLoss(5)), "loss.outputs = 62"),
        (lambda: ensunc.from_models(nn.Linear(3, 5), X, loss=nn.NLLLoss()), "from ensunc.nn"),
    ],
)
def test_mistakes_name_their_fix(call, message):
    with pytest.raises(ensunc.InputError, match=message):
        call()


@pytest.mark.parametrize("method", LOSSES)
def test_from_models_gives_the_dataset_of_an_ensemble_with_the_same_networks(method):
    grades = xr.Dataset(
        {"votes": (("case", "grade"), VOTES), "grade_value": ("grade", [1.0, 2, 3, 4, 9])},
        {"grade": list("abcde")},
    )
    options = {"measure": "variance", "threshold": 0.9}
    model = ensunc.Ensemble(
        method, network=lambda k: nn.Linear(3, k), members=2, epochs=1, calibrate=False, **options
    ).fit(X, grades)
    nets = [net.module for net in model.module().members.nets]
    loss = type(LOSSES[method])(grades, **options, **({"raters": 5} if method == "panel" else {}))
    ids = [f"c{i}" for i in range(len(NEW))]
    ours, expected = ensunc.from_models(nets, NEW, ids, loss=loss), model.predict(NEW, cases=ids)
    expected = expected.drop_vars(["split", "seen_case"], errors="ignore")
    xr.testing.assert_allclose(ours, expected, atol=1e-6)
    xr.testing.assert_allclose(ensunc.score(ours), ensunc.score(expected), atol=1e-6)
    assert ours.attrs.items() <= expected.attrs.items()


def test_bootstrap_weights_are_those_of_the_built_in_training():
    grades = ensunc.split_cases(ensunc.split_cases(VOTES).drop_vars("split"))
    groups = np.arange(len(VOTES)) // 4
    train, validation = (np.flatnonzero(grades.split == part) for part in ("train", "validation"))
    predictor = fitted(diversity="bootstrap", seed=3, epochs=1)._only_predictor()
    spec = NetworkSpec(predictor.settings, {"x": (3,)}, [1.0])
    task = Task(spec, predictor.objective, VOTES, train, validation, groups)
    weights = bootstrap_weights(grades, 3, groups=[f"{group:03}" for group in groups], seed=3)
    for member, rows in enumerate([train, validation, train]):
        np.testing.assert_allclose(weights[member, rows], task.weights(member)[rows], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dup", "panel"])
def test_a_short_loop_comes_close_to_the_exact_ceiling(method):
    mixture = ensunc.GaussianMixture.random(3, 5)
    x, votes = (torch.tensor(each) for each in mixture.sample(5000))
    new, new_votes = mixture.sample(5000, seed=1)
    loss = LOSSES[method] if method == "dup" else PanelLoss(5, raters=5, threshold=0.5)
    torch.manual_seed(0)
    nets = []
    for weights in bootstrap_weights(votes, 2):
        net = nn.Sequential(nn.Linear(3, 64), nn.GELU(), nn.Linear(64, loss.outputs))
        optimizer = torch.optim.AdamW(net.parameters(), 1e-2)
        for _ in range(15):
            for rows in torch.randperm(len(x)).split(256):
                optimizer.zero_grad()
                loss(net(x[rows].float()), votes[rows], weights[rows]).backward()
                optimizer.step()
        nets.append(net)
    scores = {
        "ours": ensunc.from_models(nets, new, loss=loss),
        "ceiling": ensunc.score(mixture.truth(new), threshold=0.5),
    }
    auc = ensunc.compare(scores, new_votes, threshold=0.5).auc
    assert auc.sel(score="ours") > auc.sel(score="ceiling") - 0.02 > 0.62


def test_a_final_softmax_is_not_applied_twice():
    def network(outputs):
        return nn.Sequential(nn.Linear(3, outputs), nn.Softmax(1))

    with pytest.raises(ensunc.InputError, match="Remove that layer"):
        ensunc.from_models(network(2), NEW, loss=LOSSES["dup"])
    with pytest.warns(ensunc.EnsuncWarning, match="end in a Softmax"):
        fitted("dup", network=network, members=1, epochs=1)


def test_the_votes_of_read_grades_are_taken_as_they_are():
    out, votes = torch.randn(8, 5), xr.DataArray(VOTES[:8], dims=("case", "grade"))
    assert LOSSES["uvc"](out, votes) == LOSSES["uvc"](out, torch.tensor(VOTES[:8]))
