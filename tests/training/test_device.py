"""Device placement without a GPU, and the real thing where there is one."""

import threading
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pytest
import torch
from helpers import CPU, TINY, grades_of, objective_for, own_network

import ensunc
from ensunc.cli import check
from ensunc.config.settings import Settings
from ensunc.encoders.identity import UnchangedInputs
from ensunc.inputs.adapt import as_inputs, features_or_images
from ensunc.inputs.arrays import Arrays
from ensunc.inputs.images import collection
from ensunc.models import batches as batching
from ensunc.models import device as devices
from ensunc.models.backbone import Backbone
from ensunc.models.batches import SharedBatches
from ensunc.models.seeds import seeded
from ensunc.models.spec import NetworkSpec
from ensunc.training.gpus import GpuProcesses
from ensunc.training.optimizers import _built_in_optimizer
from ensunc.training.task import Progress, Task
from ensunc.training.trainer import Trainer
from ensunc.training.workers import Job, Workers

PROBE = devices._probe_device
needs_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]


def make_trainer(rng, method, images, device):
    augment = "dihedral" if images else None
    settings = Settings(method=method, finetune=images, augment=augment, batch_size=16)
    settings = settings.with_network_defaults(3)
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
    run = make_trainer(rng, method, images, torch.device("meta"))
    assert run.steps().shape == (2, len(run.members))
    assert all(
        tensor.is_meta for name, tensor in run.snapshot().items() if not name.endswith("step")
    )
    with pytest.raises((RuntimeError, NotImplementedError)):
        run.steps().sum().item()


def test_devices_are_chosen_in_order(monkeypatch):
    monkeypatch.setattr(devices, "_probe_device", lambda device: None)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.choose_device().type == "mps"
    with pytest.raises(ValueError, match="no device cuda"):
        devices.choose_device("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert devices.choose_device().type == "cuda"
    assert Workers().devices() == ["cuda:0", "cuda:1"] and Workers("cpu").devices() == ["cpu"]
    assert devices.autocast_dtype(torch.device("cpu"), "auto") is None


@pytest.fixture
def fake_gpus(monkeypatch):
    """Two GPUs that torch lists. Nothing can be computed on them."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "_probe_device", lambda device: None)


def test_a_gpu_that_cannot_compute_is_passed_over(fake_gpus, monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(devices, "_probe_device", PROBE.__wrapped__)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.warns(ensunc.EnsuncWarning, match="no kernel image.*the CPU is used"):
        assert devices.choose_device().type == "cpu" and Workers().devices() == [None]
    with pytest.raises(ensunc.InputError, match="cannot compute on cuda:1"):
        devices.choose_device("cuda:1")


def test_small_heads_leave_an_automatic_gpu_alone(rng, fake_gpus):
    run = make_trainer(rng, "uvc", False, CPU)
    task = replace(run.task, spec=replace(run.task.spec, settings=replace(run.settings, epochs=1)))
    job = Job(task, UnchangedInputs(run.batches.inputs), None)
    assert len(list(Workers().run(job, [0, 1], lambda epoch: None))) == 2


@pytest.mark.slow
def test_each_process_is_tied_to_one_of_the_jobs_gpus(fake_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    ask = "__import__('os').getpid(), __import__('os').environ['CUDA_VISIBLE_DEVICES']"
    with closing(GpuProcesses()) as processes:
        seen = [sorted(processes.map(eval, [ask] * 3, 3), key=lambda e: e[::-1]) for _ in range(2)]
    assert seen[0] == seen[1] and [gpu for _, gpu in seen[0]] == ["5", "5", "7"]


def test_only_pinned_memory_is_copied_without_waiting(rng, monkeypatch):
    waited = []
    monkeypatch.setattr(
        torch.Tensor, "to", lambda x, _, non_blocking: waited.append(not non_blocking)
    )
    batches = SharedBatches(Arrays(rng.random((2, 2))), CPU)
    for batches.device in (torch.device("mps"), torch.device("cuda")):
        batches._to_device({"x": torch.zeros(1)})
    assert waited == [True, False]


def test_mps_gets_plain_layouts_and_its_random_state_back(monkeypatch):
    state, mps = ["the user's"], torch.device("mps")
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda: state[-1])
    monkeypatch.setattr(torch.mps, "set_rng_state", state.append)
    monkeypatch.setattr(torch.mps, "manual_seed", state.append)
    with seeded(3, mps):
        assert state[-1] == 3
    assert state[-1] == "the user's"
    monkeypatch.setattr(
        torch.nn.Module, "to", lambda net, *_, **layout: state.append(layout) or net
    )
    settings = Settings(finetune=True).with_network_defaults(3)
    spec = NetworkSpec(settings, {"x": (3, 32, 32)}, [1, 1], Backbone("test_resnet", 32, {}))
    assert spec.build([0], mps).layout == state[-1]["memory_format"] == torch.contiguous_format


class RandomDataset:
    """A Dataset with a random transform, which notes who reads it."""

    def __init__(self):
        self.readers = set()

    def __len__(self):
        return 24

    def __getitem__(self, index):
        self.readers.add(threading.get_ident())
        return torch.rand(3, 32, 32)


def test_a_users_dataset_is_read_by_one_thread_and_anew_each_epoch(monkeypatch, tmp_path):
    monkeypatch.setattr(batching, "fits_in_memory", lambda device, size: True)
    images = features_or_images(as_inputs(dataset := RandomDataset()))
    assert SharedBatches(images, torch.device("cuda"), reread=True).on_device is None
    on_a_device = SharedBatches(images, torch.device("meta"))
    assert len(list(on_a_device.iterate(np.arange(24)[None], 6, [0]))) == 6
    assert dataset.readers == {threading.get_ident()}
    assert not images.is_worth_caching
    assert images.digest() == features_or_images(as_inputs(dataset)).digest()


def test_twelve_bits_survive_being_held_and_half_precision():
    ramp = np.arange(4096, dtype=np.uint16).reshape(1, 64, 64)
    pixels = torch.from_numpy(ensunc.read_images(ramp).batch(np.arange(1))["x"].copy())
    assert len(batching.unpack_pixels(batching.pack_pixels({"x": pixels[None]})).unique()) == 4096
    assert len(((pixels - 0.45) / 0.225).bfloat16().unique()) > 500


def test_sgd_survives_a_skipped_first_step(rng, monkeypatch):
    net = torch.nn.Linear(300, 300)
    before, optimizer = (
        net.weight.clone(),
        _built_in_optimizer(net, Settings(optimizer="sgd").with_network_defaults(3), CPU),
    )
    monkeypatch.setattr(torch, "empty_like", lambda x, **_: torch.full_like(x, 1e6))
    scaler = torch.GradScaler("cpu")
    for size in (float("inf"), 1.0):
        scaler.scale(net.weight.sum() * size).backward()
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    np.testing.assert_allclose((before - net.weight).detach(), 3e-3, atol=1e-6)


@pytest.mark.slow
def test_check_passes_and_can_fail(cli, monkeypatch):
    monkeypatch.setattr(check.rates, "training_rate", lambda device: 1.0)
    monkeypatch.setattr(check, "_DINOV2", replace(check._DINOV2, image_size=28))
    output = cli("check")
    assert output.count(" ok\n") == 15 and f"torch {version('torch')}" in output
    assert output.count("images a second") == 3 and "spent waiting for data" in output
    monkeypatch.setattr(check, "TRIALS", {"own": check.own_network})
    monkeypatch.setattr(check, "augmented_images", check.own_network)
    monkeypatch.setattr(check, "_print_rates", lambda *_: None)
    monkeypatch.setattr(NetworkSpec, "half", lambda spec, device: torch.bfloat16)
    monkeypatch.setattr("ensunc.training.loop.Checkpoint.save_if_due", lambda *_: None)
    failures = cli("check", fails=True).partition("checks failed: ")[2]
    assert "own, its error" in failures and "resuming, epochs" in failures


def test_a_users_network_gets_half_precision_only_on_request(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))

    def half(source, **options):
        spec = NetworkSpec(Settings(**options), {"x": (3,)}, [1, 1], source)
        return spec.half(torch.device("cuda"))

    assert half(own_network, network="custom") is None
    assert half(own_network, network="custom", precision="bfloat16") == torch.bfloat16
    assert half(Backbone("test_resnet", 32, {}), finetune=True) == torch.bfloat16


def test_describing_several_gpus_computes_on_none_but_the_first(fake_gpus, monkeypatch):
    probed = []
    monkeypatch.setattr(devices, "_probe_device", probed.append)
    monkeypatch.setattr("ensunc.training.workers.describe_device", str)
    assert Workers().describe() == "Device: cuda:0, cuda:1."
    assert set(probed) == {torch.device("cuda")}


@pytest.fixture(scope="module")
def stacks(tmp_path_factory):
    """Twenty volumes of one or two slices, padded to two."""
    paths = check.trials.volumes(tmp_path_factory.mktemp("volumes")).x[:20]
    return ensunc.read_images(paths).resized(32).stacked(evenly=False)


def held(images, device):
    batches = SharedBatches(images, device)
    batches.on_device = batches._hold_images()
    return batches


def test_images_are_preloaded_in_blocks_of_so_many_bytes(stacks, monkeypatch):
    read, sizes = type(stacks).batch, []
    monkeypatch.setattr(batching, "_BLOCK_BYTES", 3 * stacks.batch(np.arange(1))["x"].nbytes)
    monkeypatch.setattr(
        type(stacks), "batch", lambda x, rows: sizes.append(len(rows)) or read(x, rows)
    )
    preloaded = held(stacks, CPU)
    assert max(sizes) == 3
    order = np.random.default_rng(0).permutation(20)[None]
    torch.testing.assert_close(
        *(list(each.iterate(order, 3, [0])) for each in (preloaded, SharedBatches(stacks, CPU)))
    )


@pytest.mark.parametrize("preloaded", [False, True])
def test_steps_on_volumes_never_read_from_the_device(stacks, monkeypatch, preloaded):
    monkeypatch.setattr(batching, "fits_in_memory", lambda device, size: True)
    meta = torch.device("meta")
    batches = held(stacks, meta) if preloaded else SharedBatches(stacks, meta)
    settings = Settings(finetune=True, batch_size=8).with_network_defaults(3)
    objective, rows = objective_for(settings, 2, None), np.arange(20)
    spec = NetworkSpec(settings, batches.shapes(), [1, 1], Backbone("test_resnet", 32, {}))
    task = Task(spec, objective, np.full((20, 2), 0.5), rows[:16], rows[16:])
    assert Trainer(task, batches, Progress.start([0]), {}).steps().shape == (2, 1)


@pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
@pytest.mark.parametrize("options", [{"finetune": True}, {"reads": "prelogits"}])
def test_all_members_share_one_decoding_of_new_images(rng, monkeypatch, options):
    old, new = rng.random((2, 30, 32, 32, 3))
    model = ensunc.Ensemble(**TINY | {"members": 3, "epochs": 1} | options)
    model.fit(old, [[2, 0], [1, 1]] * 15)
    decode, decoded = collection.decode_case, []
    monkeypatch.setattr(collection, "decode_case", lambda *a: decoded.append(a[2]) or decode(*a))
    assert model.predict(new).sizes["member"] == 3
    assert [row for row in decoded if row] == list(range(1, 30))  # Case 0 also gives the shape.


class TestOnGpu:
    pytestmark = needs_gpu

    @pytest.mark.parametrize("images", [False, True])
    def test_data_is_held_on_the_device(self, rng, images):
        run = make_trainer(rng, "panel", images, torch.device("cuda"))
        assert run.batches.on_device["x"].is_cuda and run.steps().isfinite().all()
        assert (run.stepper.half is not None) == images

    def test_check(self, cli):
        assert "All checks passed" in cli("check", "--device", "cuda")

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
