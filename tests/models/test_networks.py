import torch
from helpers import CPU, X, fitted, own_network

from ensunc.config.settings import Settings
from ensunc.models.spec import NetworkSpec


def test_a_stack_equals_separate_perceptrons():
    stack = NetworkSpec(Settings(hidden=(6,), shortcut=False), {"x": (3,)}, [1.0] * 4).build(
        [0, 1], CPU
    )
    x = torch.randn(2, 5, 3)
    for member in range(2):
        (w1, w2), (b1, b2) = (
            [layer[member] for layer in part] for part in (stack.weights, stack.biases)
        )
        torch.testing.assert_close(stack({"x": x})[member], (x[member] @ w1 + b1).relu() @ w2 + b2)


def test_batch_statistics_are_per_member_and_no_batch_has_one_case():
    rows = len(fitted(epochs=1).predict(X).query(case="split == 'train'").case)
    members = fitted(network=own_network, batch_size=rows - 1)._only_predictor().members
    assert not torch.equal(*(members[m].state["module.1.running_mean"] for m in (0, 1)))
