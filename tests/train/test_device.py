"""Device placement without a GPU, and the real thing where there is one."""

import numpy as np
import pytest
import torch
from helpers import grades_of, objective_for

import ensunc
from ensunc.inputs.arrays import Arrays
from ensunc.models import device as devices
from ensunc.models.backbone import Backbone
from ensunc.models.batches import SharedBatches
from ensunc.models.spec import NetworkSpec
from ensunc.settings import Settings
from ensunc.train.trainer import Progress, Task, Trainer
from ensunc.train.workers import Workers

needs_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]


def one_epoch(rng, method, images, device):
    augment = "dihedral" if images else None
    settings = Settings(method, finetune=images, augment=augment, batch_size=16).resolved(3)
    votes, objective = rng.multinomial(3, [0.8, 0.2], 40), objective_for(settings, 2, None)
    inputs, source = Arrays(rng.random((40, 3), dtype=np.float32)), None
    if images:
        inputs = ensunc.read_images(rng.random((40, 32, 32, 3)))
        source = Backbone("test_resnet", 32, {})
    batches = SharedBatches(inputs, device, reread=True)
    spec = NetworkSpec(settings, batches.shapes(), objective.gains(), source)
    train, validation = np.arange(32), np.arange(32, 40)
    task = Task(spec, objective, objective.targets(grades_of(votes), train), train, validation)
    return Trainer(task, batches, Progress.start([0] if images else [0, 1]), {})


@pytest.mark.parametrize("method", ["uvc", "dup", "panel"])
@pytest.mark.parametrize("images", [False, True])
def test_steps_stay_on_the_device_and_never_read_from_it(rng, method, images):
    """Meta tensors are fakes with no values: mixing in a host tensor, or reading one, raises."""
    run = one_epoch(rng, method, images, torch.device("meta"))
    assert run.steps().shape == (2, len(run.members))
    assert all(
        tensor.is_meta for name, tensor in run.snapshot().items() if not name.endswith("step")
    )
    with pytest.raises((RuntimeError, NotImplementedError)):
        run.steps().sum().item()


def test_devices_are_chosen_in_order(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.choose_device().type == "mps"
    with pytest.raises(ValueError, match="no device cuda"):
        devices.choose_device("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert devices.choose_device().type == "cuda"
    assert Workers().devices() == ["cuda:0", "cuda:1"] and Workers("cpu").devices() == ["cpu"]
    assert devices.half_type(torch.device("cpu"), "auto") is None


class TestOnGpu:
    pytestmark = needs_gpu

    @pytest.mark.parametrize("images", [False, True])
    def test_data_is_held_on_the_device(self, rng, images):
        run = one_epoch(rng, "panel", images, torch.device("cuda"))
        assert run.batches.held["x"].is_cuda and run.steps().isfinite().all()
        assert (run.half is not None) == images

    def test_heads_match_the_cpu(self):
        x, votes = ensunc.GaussianMixture.random(3, 5).sample(500)
        cpu, gpu = (
            ensunc.Ensemble("panel", epochs=2, device=d).fit(x, votes).predict(x)
            for d in ("cpu", "cuda")
        )
        np.testing.assert_allclose(gpu.probability, cpu.probability, atol=1e-2)

    @pytest.mark.parametrize("finetune", [False, True])
    def test_an_image_study(self, pictures, tmp_path, finetune):
        options = {
            "network": "test_resnet",
            "weights": "none",
            "members": 2,
            "epochs": 10,
            "folds": 0,
            "finetune": finetune,
        }
        study = ensunc.run_study(
            pictures / "grades.csv", tmp_path, images=pictures / "images", device="cuda", **options
        )
        assert np.isfinite(study.results["panel"].probability).all()
