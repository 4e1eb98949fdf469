import numpy as np
import pytest
import torch
import xarray as xr
from helpers import NEW, VOTES, X, fitted, grades_of, own_network
from torch import nn

import ensunc
from ensunc.config.variants import VARIANTS

ONE_MODULE = nn.Linear(3, 5)


@pytest.mark.parametrize("network", [None, own_network])
def test_members_differ_and_depend_on_their_index_alone(network):
    state = torch.random.get_rng_state()
    three, again, one, other = (
        fitted(network=network, diversity="bootstrap", **s).predict(NEW).probability
        for s in ({}, {}, {"members": 1}, {"seed": 1})
    )
    assert torch.equal(state, torch.random.get_rng_state())
    np.testing.assert_array_equal(three, again)
    np.testing.assert_allclose(three[0], one[0], atol=1e-4)
    assert abs(three[0] - three[1]).max() > 1e-3 and abs(three[1] - other[0]).max() > 1e-3


def test_every_kind_of_input_gives_the_same_model(tmp_path):
    import pandas as pd

    tensor, ids = torch.tensor(X, dtype=torch.float32), [f"c{i}" for i in range(400)]
    frame = pd.DataFrame(X, columns=list("abc")).assign(case=ids)
    frame.to_csv(tmp_path / "x.csv", index=False)
    np.savez(tmp_path / "x.npz", features=X, case=ids)
    expected = fitted().predict(NEW).probability
    for x in (
        tensor,
        torch.utils.data.TensorDataset(tensor, torch.zeros(400)),
        frame,
        tmp_path / "x.csv",
        tmp_path / "x.npz",
    ):
        np.testing.assert_allclose(fitted(x=x).predict(NEW).probability, expected, atol=1e-6)
    grades = xr.Dataset({"votes": (("case", "grade"), VOTES)}, {"case": ids})
    shuffled = ensunc.Ensemble(members=3, epochs=4).fit(frame[::-1], grades)
    np.testing.assert_allclose(shuffled.predict(NEW).probability, expected, atol=1e-6)
    with pytest.raises(ValueError, match="Every case was used"):
        ensunc.compare({"uvc": shuffled.predict(frame)}, grades)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ensunc.Ensemble("dpu"), "one of uvc"),
        (lambda: ensunc.Ensemble(epoch=3), "epochs"),
        (lambda: ensunc.Ensemble(members=0), "at least 1"),
        (lambda: ensunc.Ensemble(device="tpu:9x"), "device"),
        (lambda: ensunc.Ensemble(network=nn.Linear(3, 5)), "function that builds"),
        (lambda: ensunc.Ensemble().predict(X), "Call fit"),
        (lambda: fitted(x=X[:5]), "matched by position"),
        (lambda: fitted(network=lambda: nn.Linear(3, 4)), "logits of shape"),
        (lambda: fitted(network=lambda: ONE_MODULE), "same weights"),
        (lambda: fitted(finetune=True), "for images"),
        (lambda: fitted().predict(X[:, :2]), "trained on 3 features"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(ensunc.InputError, match=message):
        call()


def test_variants_read_their_base_member_by_member():
    base = fitted("Histogram-E2E", members=2, epochs=2, batch_size=64)
    found = {}
    for name, preset in VARIANTS.items():
        options = {"base": base} if "reads" in preset else {"batch_size": 64}
        threshold = {"variance": 1.0, "entropy": 1.4}.get(preset.get("measure"), 0.5)
        model = fitted(name, members=2, epochs=2, threshold=threshold, **options)
        found[name] = ensunc.score(model.predict(NEW)).values.tobytes()
        assert (model.predict(NEW).attrs["temperatures"] != [1, 1]) == name.endswith("C")
        assert (
            model._only_predictor().spec.shape
            == {"prelogits": base.settings["hidden"][-1:], "logits": (5,), None: (3,)}[
                preset.get("reads")
            ]
        )
    assert len(set(found.values())) == len(VARIANTS)
    head = fitted("Disagree-P", members=2, epochs=2, base=base)
    before = head.predict(NEW).probability
    base._only_predictor().members[1] = base._only_predictor().members[0]
    after = head.predict(NEW).probability
    assert (before[0] == after[0]).all() and (before[1] != after[1]).any()


def test_a_grade_that_only_test_cases_have_warns():
    votes = np.pad(VOTES, ((0, 0), (0, 1)))
    votes[-3:, -1] = 1
    grades = grades_of(votes).assign(split=("case", ["train"] * 300 + ["test"] * 100))
    with pytest.warns(ensunc.EnsuncWarning, match="No training case has the grade 5.* 3 held-out"):
        ensunc.Ensemble(members=1, epochs=1).fit(X, grades)


@pytest.mark.parametrize(
    "settings",
    [
        {"image_size": 32},
        {"optimizer": "sgd", "weight_decay": 1},
        {"network": own_network, "hidden": 4},
    ],
)
def test_a_setting_with_nothing_to_act_on_warns(settings):
    with pytest.warns(ensunc.EnsuncWarning, match=f"{list(settings)[-1]} has no effect"):
        fitted(members=1, epochs=1, **settings)
