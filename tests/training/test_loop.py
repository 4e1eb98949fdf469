import pytest
import torch
import xarray as xr
from helpers import NEW, X, fitted, own_network
from torch import nn

from ensunc.training import loop
from ensunc.training.augment import augment
from ensunc.training.trainer import Trainer


@pytest.mark.parametrize("network", [None, pytest.param(own_network, marks=pytest.mark.slow)])
@pytest.mark.parametrize("stop", [1, 3, 6])
@pytest.mark.parametrize("seconds", [0, 1000])
def test_a_restart_gives_the_same_predictions(tmp_path, monkeypatch, network, stop, seconds):
    settings = {
        "method": "panel",
        "network": network,
        "epochs": 30,
        "patience": 6 if network is None else 2,
    }
    steps, calls = Trainer.steps, []

    def counted(run):
        calls.append(run)
        if len(calls) == interrupt:
            raise KeyboardInterrupt
        return steps(run)

    monkeypatch.setattr(Trainer, "steps", counted)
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
            Breaks.steps += torch.is_grad_enabled()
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


def test_augmentation_moves_pixels_without_blurring():
    x = torch.arange(256.0).view(1, 1, 1, 16, 16).repeat(1, 64, 1, 1, 1)
    for kind, turns in {"shift": 1, "flip": 2, "dihedral": 8}.items():
        torch.manual_seed(0)
        middle = augment(x, kind)[0, :, 0, 7:9, 7:9]
        assert len({(float(m[0, 1] - m[0, 0]), float(m[1, 0] - m[0, 0])) for m in middle}) == turns
        assert (middle % 1 == 0).all()
