"""Small heads beside torchensemble, and a whole image study beside its backbone."""

import io
import os
import tempfile
import time
import zipfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from PIL import Image
from timing import report, timed
from torch import nn

import ensunc
from ensunc.cli.check import rates
from ensunc.config.settings import Settings
from ensunc.encoders.embedding import FrozenBackbone
from ensunc.models.backbone import Backbone
from ensunc.models.device import CPU, autocast, autocast_dtype
from ensunc.models.pipeline import Pipeline
from ensunc.models.published import load_backbone

MEMBERS, EPOCHS, BATCH, RATE = 10, 3, 32, 1e-4


class Head(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Linear(512, 300), nn.ReLU(), nn.Linear(300, 300), nn.ReLU(), nn.Linear(300, 5)
        )


def _ours(x, y, new, device):
    """Also pays for 100 validation cases, the averaged weights and the temperatures."""
    split = ["train"] * len(x) + ["validation"] * 100
    grades = xr.Dataset(
        {
            "votes": (("case", "grade"), np.eye(5, dtype=int)[y[: len(split)]]),
            "split": ("case", split),
        }
    )
    options = {
        "hidden": (300, 300),
        "epochs": EPOCHS,
        "batch_size": BATCH,
        "learning_rate": RATE,
        "weight_decay": 0,
        "calibrate": False,
    }
    model = ensunc.Ensemble(
        members=MEMBERS, diversity="seeds", device=device, jobs=1, **options
    ).fit(torch.cat([x, new[:100]]), grades)
    return torch.tensor(model.predict(new).probability.values).mean(0)


def _torchensemble(x, y, new, device, jobs=1):
    from torchensemble import VotingClassifier

    model = VotingClassifier(
        estimator=Head, n_estimators=MEMBERS, cuda=device.type == "cuda", n_jobs=jobs
    )
    model.set_optimizer("Adam", lr=RATE)
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(x, y[: len(x)]), BATCH, shuffle=True
    )
    with redirect_stdout(io.StringIO()):
        model.fit(loader, epochs=EPOCHS, log_interval=10**9, save_model=False)
    return model.predict(new).cpu()


def _plain_loop(x, y, new, device):
    x, y, found = x.to(device), y.to(device), []
    for _ in range(MEMBERS):
        net = Head().to(device)
        optimizer = torch.optim.Adam(net.parameters(), RATE)
        for rows in (rows for _ in range(EPOCHS) for rows in torch.randperm(len(x)).split(BATCH)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimizer.step()
        found.append(net(new.to(device)).detach().softmax(1).cpu())
    return torch.stack(found).mean(0)


def heads(device):
    for cases in (1_280, 12_800):
        torch.manual_seed(0)
        every = torch.randn(cases + 2000, 512)
        y = torch.multinomial((every @ torch.randn(512, 5) / 10).softmax(1), 1)[:, 0]
        x, new, seconds, losses = every[:cases], every[cases:], {}, {}
        ways = {"ensunc": _ours, "torchensemble": _torchensemble, "plain": _plain_loop}
        if device.type == "cpu":
            ways["torchensemble_processes"] = partial(_torchensemble, jobs=torch.get_num_threads())
        for name, way in ways.items():
            seconds[name], p = timed(partial(way, x, y, new, device), 2 if cases < 2000 else 1)
            losses[f"{name}_loss"] = float(nn.functional.nll_loss(p[100:].log(), y[cases + 100 :]))
        peer = min(time for name, time in seconds.items() if name.startswith("torchensemble"))
        report(f"heads {cases}", **seconds, times_faster=peer / seconds["ensunc"], **losses)


def _bare_pass(net, batches, device):
    with torch.no_grad(), autocast(device, autocast_dtype(device, "auto")):
        return [net(batch.to(device)).cpu() for batch in batches]


def _image_study(name, grades, path, device, **options):
    images = ensunc.read_images(path)
    backbone = load_backbone(Settings(), images)
    net = backbone.module().eval().to(device, memory_format=torch.channels_last)
    pixels = images.read(range(len(images)), backbone.size)
    batches = torch.from_numpy(pixels).permute(0, 3, 1, 2).split(32)
    _bare_pass(net, batches[:2], device)
    bare = timed(partial(_bare_pass, net, batches, device))[0]
    with tempfile.TemporaryDirectory() as out:
        options |= {"images": path, "device": device, "quiet": True}
        whole = timed(partial(ensunc.run_study, grades, out, **options))[0]
    report(f"image study, {name}", seconds=whole, bare_pass=bare, ratio=whole / bare)


def study(device):
    """A default study of AMi-Br or, without ENSUNC_DATA, of as many simulated images."""
    if data := os.environ.get("ENSUNC_DATA"):
        folder = Path(data, "amibr")
        return _image_study("amibr", folder / "grades.csv", folder / "images.zip", device)
    rng = np.random.default_rng(0)
    light = rng.random(3720)
    with tempfile.TemporaryDirectory() as folder:
        with zipfile.ZipFile(path := Path(folder, "images.zip"), "w") as archive:
            for case, own in enumerate(light):
                pixels = np.uint8(200 * own + rng.integers(50, size=(128, 128, 3)))
                with archive.open(f"{case:05d}.jpg", "w") as file:
                    Image.fromarray(pixels).save(file, "JPEG")
        votes = rng.multinomial(3, np.stack([light, 1 - light], 1))
        return _image_study("simulated", votes, path, device)


def _sleeping_network(seconds_an_image, batch):
    time.sleep(seconds_an_image * len(batch))
    return batch[:, 0, 0]


def pipeline(device):
    """A network that only sleeps stands in for a GPU, at several multiples of decoding's rate."""
    with tempfile.TemporaryDirectory() as folder:
        image, count = rates.photograph(Path(folder)), 384
        frozen = FrozenBackbone(Backbone("test_resnet", 224, {}), CPU, "auto")
        decoding = timed(lambda: sum(map(len, frozen.batches(image, [0] * count))), 2)[0] / count
        for speed in (0.5, 1, 10):
            busy = {}
            for name, in_background in (("overlapped", True), ("in_turn", False)):
                run = Pipeline(partial(_sleeping_network, decoding / speed), CPU, in_background).run
                seconds = timed(partial(list, run(frozen.batches(image, [0] * count))))[0]
                busy[f"busy_{name}"] = count * decoding / speed / seconds
            report(f"a network at {speed} times {1 / decoding:.0f} images a second", **busy)
