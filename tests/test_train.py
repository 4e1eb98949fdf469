import numpy as np
import pytest
import torch
import xarray as xr
from sklearn.metrics import roc_auc_score
from torch import nn

import ensunc
from ensunc.train import backbone, infer, loop
from ensunc.train.batches import augment
from ensunc.train.networks import Blueprint
from ensunc.train.objectives import fit_temperature, objective_for
from ensunc.train.settings import VARIANTS, Settings

MIXTURE = ensunc.GaussianMixture.random(3, 5)
X, VOTES = MIXTURE.sample(400, np.resize([1, 5, 5, 5], 400))
NEW = MIXTURE.sample(30, seed=1)[0]
TINY = {"network": "test_resnet", "weights": "none", "image_size": 32, "members": 2, "epochs": 2}
ONE_MODULE = nn.Linear(3, 5)
CPU = torch.device("cpu")


def own_network(outputs):
    return nn.Sequential(
        nn.Linear(3, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, outputs)
    )


def fitted(method="uvc", x=X, folder=None, **settings):
    return ensunc.Ensemble(method, **{"members": 3, "epochs": 4, "threshold": 0.5} | settings).fit(
        x, VOTES, folder=folder
    )


@pytest.mark.parametrize("shape", [(3, 5), (5, 4), (10, 4)])
def test_dup_is_within_a_hundredth_of_the_ceiling(shape):
    mixture = ensunc.GaussianMixture.random(*shape)
    new, votes = mixture.sample(8000, seed=1)
    ds = ensunc.Ensemble("dup", threshold=0.5).fit(*mixture.sample(10_000)).predict(new)
    high = ensunc.disagreement(votes) > 0.5
    ceiling = ensunc.score(mixture.truth(new), threshold=0.5)
    assert roc_auc_score(high, ceiling) - roc_auc_score(high, ensunc.score(ds)) < 0.01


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
    hot, plain = (fitted(calibrate=calibrate).predict(NEW) for calibrate in (True, False))
    expected = plain.probability ** (1 / xr.DataArray(hot.attrs["temperatures"], dims="member"))
    np.testing.assert_allclose(hot.probability, expected / expected.sum("class"), rtol=1e-4)
    assert len(set(hot.attrs["temperatures"])) == 3


@pytest.mark.parametrize("network", [None, own_network])
def test_members_differ_and_depend_on_their_index_alone(network):
    state = torch.random.get_rng_state()
    three, again, one, other = (
        fitted(network=network, **s).predict(NEW).probability
        for s in ({}, {}, {"members": 1}, {"seed": 1})
    )
    assert torch.equal(state, torch.random.get_rng_state())
    np.testing.assert_array_equal(three, again)
    np.testing.assert_allclose(three[0], one[0], atol=1e-4)
    assert abs(three[0] - three[1]).max() > 1e-3 and abs(three[1] - other[0]).max() > 1e-3


def test_a_stack_equals_separate_perceptrons():
    stack = Blueprint(Settings(hidden=(6,), shortcut=False), (3,), 4).build([0, 1], CPU)
    x = torch.randn(2, 5, 3)
    for member in range(2):
        (w1, w2), (b1, b2) = (
            [own[member] for own in part] for part in (stack.weights, stack.biases)
        )
        torch.testing.assert_close(stack(x)[member], (x[member] @ w1 + b1).relu() @ w2 + b2)


def test_batch_statistics_are_per_member_and_no_batch_has_one_case():
    rows = len(fitted(epochs=1).predict(X).query(case="split == 'train'").case)
    members = fitted(network=own_network, batch_size=rows - 1)._model.members
    assert not torch.equal(*(members[m].state["module.1.running_mean"] for m in (0, 1)))


def test_objectives_against_their_formulas(rng):
    votes, values = rng.multinomial(4, [0.5, 0.3, 0.2], 6), np.arange(3.0)

    def loss(objective):
        out = torch.tensor(rng.normal(size=(1, 6, objective.outputs)))
        return out, objective.loss(out, torch.tensor(objective.targets(votes, np.arange(6))))[
            0
        ].numpy()

    panel = objective_for(Settings("panel"), 3, values)
    out, found = loss(panel)
    weight, p = (
        panel.predict(out)[name][0].numpy()
        for name in ("component_weight", "component_probability")
    )
    np.testing.assert_allclose(found, -np.log((weight * (p ** votes[:, None]).prod(-1)).sum(-1)))
    out, found = loss(
        objective_for(Settings("dup", target="soft", regression=2.0, second_head=True), 3, values)
    )
    spread, out = ensunc.disagreement(votes).values, out[0]
    soft, raw = spread * 1.5, (spread - 0.3) / spread.std()
    expected = -(out[:, :2].log_softmax(1).numpy() * np.stack([1 - soft, soft], 1)).sum(1)
    expected += 2 * (out[:, 2].numpy() - raw) ** 2 - (
        out[:, 3:].log_softmax(1).numpy() * votes / 4
    ).sum(1)
    np.testing.assert_allclose(found, expected)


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


@pytest.mark.parametrize("network", [None, own_network])
def test_save_and_load(tmp_path, network):
    fitted("uvc", network=network).save(tmp_path)
    (model := fitted("panel", network=network)).save(tmp_path)
    xr.testing.assert_equal(
        ensunc.Ensemble.load(tmp_path, network=network).predict(NEW), model.predict(NEW)
    )
    files = sorted(tmp_path.glob("*.safetensors"))
    assert len(files) == 3
    files[0].write_bytes(files[0].read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(ValueError, match="damaged"):
        ensunc.Ensemble.load(tmp_path, network=network)


@pytest.mark.parametrize("network", [None, own_network])
@pytest.mark.parametrize("stop", [1, 3, 6])
@pytest.mark.parametrize("seconds", [0, 1000])
def test_a_restart_gives_the_same_predictions(tmp_path, monkeypatch, network, stop, seconds):
    settings = {
        "method": "panel",
        "network": network,
        "epochs": 30,
        "patience": 6 if network is None else 2,
    }
    steps, calls = loop.Run.steps, []

    def counted(run):
        calls.append(run)
        if len(calls) == interrupt:
            raise KeyboardInterrupt
        return steps(run)

    monkeypatch.setattr(loop.Run, "steps", counted)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", seconds)
    interrupt = None
    expected, whole = fitted(**settings).predict(NEW), len(calls)
    interrupt = 2 * whole - stop + 1
    with pytest.raises(KeyboardInterrupt):
        fitted(folder=tmp_path, **settings)
    xr.testing.assert_equal(fitted(folder=tmp_path, **settings).predict(NEW), expected)
    assert seconds or len(calls) - interrupt == stop
    assert not list(tmp_path.glob("checkpoint*"))
    with pytest.raises(ValueError, match="other data or settings"):
        fitted(x=X + 1, folder=tmp_path, **settings)


def test_a_nan_loss_names_the_member_and_keeps_the_finished(tmp_path, monkeypatch):
    class Breaks(nn.Linear):
        steps = 0

        def forward(self, x):
            Breaks.steps += self.training
            return super().forward(x) * (float("nan") if Breaks.steps >= 15 else 1)

    with pytest.raises(ValueError, match="member 1 turned NaN or infinite at step 3"):
        fitted(network=lambda outputs: Breaks(3, outputs), epochs=2, batch_size=64, folder=tmp_path)
    assert [path.name[:8] for path in tmp_path.glob("member*")] == ["member-0"]


def test_out_of_memory():
    class Hungry(nn.Linear):
        def forward(self, x):
            if len(x) > 8:
                raise torch.OutOfMemoryError("out of memory")
            return super().forward(x)

    with pytest.raises(ValueError, match="Lower --batch-size"):
        fitted(network=lambda outputs: Hungry(3, outputs))
    assert (
        fitted(network=lambda outputs: Hungry(3, outputs), batch_size=8, epochs=1)
        .predict(NEW)
        .sizes["case"]
        == 30
    )


def test_unlike_cases_warn(recwarn):
    model = fitted()
    model.predict(MIXTURE.sample(300, seed=5)[0])
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="unlike the training data"):
        model.predict(NEW + 3)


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
            model._model.shape
            == {"prelogits": base.settings["hidden"][-1:], "logits": (5,), None: (3,)}[
                preset.get("reads")
            ]
        )
    assert len(set(found.values())) == len(VARIANTS)
    head = fitted("Disagree-P", members=2, epochs=2, base=base)
    before = head.predict(NEW).probability
    base._model.members[1] = base._model.members[0]
    after = head.predict(NEW).probability
    assert (before[0] == after[0]).all() and (before[1] != after[1]).any()


@pytest.mark.parametrize("settings", [{}, {"finetune": True}, {"method": "Disagree-PC"}])
def test_images_train_save_and_explain(pictures, tmp_path, settings):
    grades, images = (
        ensunc.read_grades(pictures / "grades.csv"),
        ensunc.read_images(pictures / "images"),
    )
    model = ensunc.Ensemble(**TINY | settings).fit(images, grades)
    model.save(tmp_path)
    few = images.select(["im1", "im2"])
    ds = ensunc.Ensemble.load(tmp_path).predict(few)
    np.testing.assert_allclose(ds.probability, model.predict(few).probability, atol=1e-6)
    assert ds.attrs["shared_backbone"] == (not settings)
    maps = ensunc.saliency({"a": model}, few, samples=1000)
    change = ensunc.score(ds) - ensunc.score(model.predict(np.zeros((1, 32, 32, 3)))).item()
    np.testing.assert_allclose(maps.integrated.sum(["x", "y"])[0], change, rtol=0.1, atol=2e-3)
    assert maps.smoothgrad.min() >= 0 and maps.smoothgrad.max() > 0


def test_images_are_embedded_once_in_batches_and_resumably(pictures, tmp_path, monkeypatch):
    forward, sizes = backbone.Embedder.forward, []

    def counted(self, images):
        if sum(sizes) == stop:
            raise KeyboardInterrupt
        sizes.append(len(images))
        return forward(self, images)

    monkeypatch.setattr(backbone.Embedder, "forward", counted)
    monkeypatch.setattr(infer, "PART", 40)
    options, stop = {"network": "test_resnet", "weights": "none", "image_size": 40}, 80
    with pytest.raises(KeyboardInterrupt):
        ensunc.embed(pictures / "images", tmp_path / "f.npz", **options)
    infer._remembered.clear()
    stop = None
    ensunc.embed(pictures / "images", tmp_path / "f.npz", **options)
    assert sizes == [40] * 3 and [path.name for path in tmp_path.iterdir()] == ["f.npz"]
    grades = ensunc.read_grades(pictures / "grades.csv")
    models = [
        ensunc.Ensemble(method, epochs=1, **options).fit(pictures / "images", grades)
        for method in ("uvc", "dup")
    ]
    assert sum(sizes) == 240
    from_file, from_images = (
        models[0].predict(x).probability for x in (tmp_path / "f.npz", pictures / "images")
    )
    np.testing.assert_allclose(from_file, from_images, atol=1e-5)


def test_weights_from_a_local_folder(pictures, tmp_path):
    import safetensors.torch
    import timm

    body = timm.create_model("test_resnet").eval()
    safetensors.torch.save_file(body.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"architecture": "test_resnet"}')
    images = ensunc.read_images(pictures / "images").take([0])
    mean, std = (torch.tensor(body.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    x = (torch.tensor(images.read([0], 32)).permute(0, 3, 1, 2) - mean) / std
    expected = body.forward_head(body.forward_features(x), pre_logits=True).detach()
    for options in (
        {"network": tmp_path},
        {"network": "test_resnet", "weights": tmp_path / "model.safetensors"},
    ):
        found = ensunc.embed(images, image_size=32, **options).values
        np.testing.assert_allclose(found[:, : expected.shape[1]], expected, atol=1e-5)


def test_dinov2_gives_the_features_of_its_reference_implementation():
    """The expected values are the pooled output of the same weights in `transformers`."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        hf_hub_download("facebook/dinov2-small", "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip("needs the model hub")
    y, x = np.mgrid[:518, :518]
    image = np.uint8(np.stack([x, y, x * y], -1) % 256)
    found = ensunc.embed(image[None], image_size=518, precision="float32").values
    np.testing.assert_allclose(found[0, :4], [-3.3103, 1.1977, -1.7314, -2.9604], atol=0.01)


def test_augmentation_moves_pixels_without_blurring():
    x = torch.arange(256.0).view(1, 1, 1, 16, 16).repeat(1, 64, 1, 1, 1)
    for kind, turns in {"shift": 1, "flip": 2, "dihedral": 8}.items():
        torch.manual_seed(0)
        middle = augment(x, kind)[0, :, 0, 7:9, 7:9]
        assert len({(float(m[0, 1] - m[0, 0]), float(m[1, 0] - m[0, 0])) for m in middle}) == turns
        assert (middle % 1 == 0).all()
