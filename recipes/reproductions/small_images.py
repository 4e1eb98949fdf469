"""CIFAR-10 and SVHN as arrays, and the paper's network for them."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import ensunc


@dataclass
class Part:
    """Images (case, 3, 32, 32) from 0 to 1, their class, and the photograph each was cut from."""

    images: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    def first(self, count: int | None) -> "Part":
        return Part(self.images[:count], self.labels[:count], self.groups[:count])


def add_data_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("~/.cache/ensunc"),
        help="a folder with cifar10n (training images), cifar10h (test images) and svhn, each of "
        "NPZ files and cases.csv; without those, torchvision downloads the full sets into it",
    )


def load(args: argparse.Namespace, name: str, train: bool) -> Part:
    if args.quick:
        return _noise(name, train)
    root = args.data.expanduser()
    folder = root / ("svhn" if name == "svhn" else "cifar10n" if train else "cifar10h")
    if not (folder / "cases.csv").exists():
        return _download(root, name, train)
    cases = pd.read_csv(folder / "cases.csv")
    labels = pd.factorize(cases["digit" if name == "svhn" else "label"], sort=True)[0]
    groups = cases.get("source_image", cases["case"]).astype(str)
    rows = (
        np.flatnonzero(groups.str.startswith("train") == train)
        if name == "svhn"
        else np.arange(len(cases))
    )
    images = ensunc.read_images(sorted(folder.glob("*.npz"))).select(cases["case"]).read(rows)
    named = (f"{folder.name} " + groups).to_numpy()  # Each folder numbers its cases from 0.
    return Part(np.ascontiguousarray(images.transpose(0, 3, 1, 2)), labels[rows], named[rows])


def _download(root: Path, name: str, train: bool) -> Part:
    from torchvision import datasets

    try:
        if name == "svhn":
            dataset = datasets.SVHN(root, "train" if train else "test", download=True)
            images, labels = dataset.data, dataset.labels
        else:
            dataset = datasets.CIFAR10(root, train, download=True)
            images, labels = dataset.data.transpose(0, 3, 1, 2), np.array(dataset.targets)
    except (OSError, RuntimeError) as error:
        raise ensunc.InputError(
            f"{name} could not be downloaded ({error}). Give a folder with --data."
        ) from error
    return Part(
        np.ascontiguousarray(images, dtype=np.float32) / 255,
        labels,
        _photographs(name, train, len(labels)),
    )


def _photographs(name: str, train: bool, count: int) -> np.ndarray:
    """A group for each image, with other ids in training than in testing."""
    return np.array([f"{name} {'train' if train else 'test'} {i:06d}" for i in range(count)])


def _noise(name: str, train: bool) -> Part:
    """Stand-ins for --quick: noise in a tint that gives the class."""
    rng, cases = np.random.default_rng([len(name), train]), 160
    labels, tints = (
        rng.integers(10, size=cases),
        np.random.default_rng(len(name)).random((10, 3, 1, 1)),
    )
    images = (tints[labels] + rng.random((cases, 3, 32, 32))) / 2
    return Part(images.astype(np.float32), labels, _photographs(name, train, cases))


class WithDetail(nn.Module):
    """Adds a channel: the logarithm of the finest detail, too faint to learn from pixels."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        detail = images.diff(2, dim=2).diff(2, dim=3).abs().mean(1, keepdim=True)
        faint = nn.functional.pad((detail + 1e-6).log(), (1, 1, 1, 1), mode="replicate")
        return torch.cat([nn.functional.group_norm(images, 1), (faint + 7) / 2], dim=1)


def network(outputs: int, width: int = 64, high_pass: bool = False) -> nn.Module:
    """Appendix C: channels 64, 128, 256, then layers of 1,000 and 200, with batch normalisation.

    The paper names no pooling or preprocessing. Here each image is standardised, and each
    convolution is followed by 2 x 2 max pooling.
    """
    layers: list[nn.Module] = [WithDetail() if high_pass else nn.GroupNorm(1, 3, affine=False)]
    for before, after in ((3 + high_pass, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [
            nn.Conv2d(before, after, 3, padding=1),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
    layers.append(nn.Flatten())
    for before, after in ((64 * width, 1000 * width // 64), (1000 * width // 64, 200)):
        layers += [nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(200, outputs)).to(memory_format=torch.channels_last)
