import pytest
import torch
import xarray as xr
from helpers import NEW, X, fitted, own_network
from torch import nn

from ensunc.training import loop
from ensunc.training.augment import augment_images
from ensunc.training.trainer import Trainer


def count_and_interrupt(monkeypatch, at_call=None):
    """A list that gains an entry for each epoch that begins. Epoch `at_call` is interrupted."""
    steps, calls = Trainer.steps, []

    def counted(trainer):
        calls.append(trainer)
        if len(calls) == at_call:
            raise KeyboardInterrupt
        return steps(trainer)

    monkeypatch.setattr(Trainer, "steps", counted)
    return calls


@pytest.fixture(scope="module", params=[None, pytest.param(own_network, marks=pytest.mark.slow)])
def uninterrupted(request):
    """The settings, the predictions and the number of epochs of a run that was not stopped."""
    patience = 6 if request.param is None else 2
    settings = {"method": "panel", "network": request.param, "epochs": 30, "patience": patience}
    with pytest.MonkeyPatch.context() as monkeypatch:
        calls = count_and_interrupt(monkeypatch)
        return settings, fitted(**settings).predict(NEW), len(calls)


@pytest.mark.parametrize("epochs_left", [1, 3, 6])
@pytest.mark.parametrize("seconds", [0, 1000])
def test_a_restart_gives_the_same_predictions(
    tmp_path, monkeypatch, uninterrupted, epochs_left, seconds
):
    settings, expected, total_epochs = uninterrupted
    interrupt = total_epochs - epochs_left + 1
    calls = count_and_interrupt(monkeypatch, interrupt)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", seconds)
    with pytest.raises(KeyboardInterrupt):
        fitted(folder=tmp_path, **settings)
    xr.testing.assert_equal(fitted(folder=tmp_path, **settings).predict(NEW), expected)
    assert seconds or len(calls) - interrupt == epochs_left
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

    with pytest.raises(ValueError, match="Lower `batch_size`"):
        fitted(network=lambda outputs: Hungry(3, outputs))
    assert (
        fitted(network=lambda outputs: Hungry(3, outputs), batch_size=8, epochs=1)
        .predict(NEW)
        .sizes["case"]
        == 30
    )


def test_augmentation_moves_pixels_without_blurring():
    x = torch.arange(256.0).view(1, 1, 1, 16, 16).repeat(1, 64, 1, 1, 1)
    for transform, orientations in {"shift": 1, "flip": 2, "dihedral": 8}.items():
        torch.manual_seed(0)
        middle = augment_images(x, transform)[0, :, 0, 7:9, 7:9]
        assert (
            len({(float(m[0, 1] - m[0, 0]), float(m[1, 0] - m[0, 0])) for m in middle})
            == orientations
        )
        assert (middle % 1 == 0).all()
