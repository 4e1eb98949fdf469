"""The entropy post's curves, table and verdicts, and a test of its claim about distant inputs."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from ensunc.recipes.reproductions import common, small_images

import ensunc

PARTS = ("total", "aleatoric", "epistemic")


def two_members(mean: float, offsets: np.ndarray) -> xr.Dataset:
    positive = np.clip([mean + offsets, mean - offsets], 0, 1)
    return common.dataset(ensunc.from_arrays(positive=positive))


def curves(args: argparse.Namespace) -> None:
    figure, axes = common.panels(3)
    p = np.linspace(0, 1, 201)
    axes[0].plot(p, ensunc.score(ensunc.from_arrays(positive=[p]), measure="entropy"))
    axes[0].set(xlabel="probability", ylabel="entropy (bits)")
    for ax, mean in zip(axes[1:], (0.3, 0.5), strict=True):
        offsets = np.linspace(0, mean, 101)
        parts = ensunc.decompose(two_members(mean, offsets))
        for part in PARTS:
            ax.plot(offsets, parts[part], label=part)
        ax.set(xlabel="each member's distance from the mean", title=f"mean prediction {mean}")
        ax.legend()
    figure.savefig(args.out / "curves.png")


def table(args: argparse.Namespace) -> None:
    offsets = np.linspace(0, 0.2, 5)
    ensunc.save(ds := two_members(0.8, offsets), args.out / "table.nc")
    parts = ensunc.decompose(ds).to_dataframe()
    members = pd.DataFrame({"first": 0.8 + offsets, "second": 0.8 - offsets})
    common.write_table(
        members.join(parts).assign(epistemic_percent=100 * parts.epistemic / parts.total),
        args.out / "table.csv",
    )
    examples = ensunc.from_arrays(positive=[[0.99, 0.55, 0.99, 0.9], [0.98, 0.5, 0.01, 0.2]])
    verdicts = ensunc.trust(examples, epistemic_bits=0.1).drop_dims("class").to_dataframe()
    common.write_table(verdicts[["aleatoric", "epistemic", "verdict"]], args.out / "verdicts.csv")


def classifier(args: argparse.Namespace) -> ensunc.Ensemble:
    """Small networks trained from scratch, or heads on the default frozen backbone."""
    if args.backbone:
        stand_in: dict[str, Any] = {"network": "test_resnet", "weights": "none", "image_size": 32}
        return ensunc.Ensemble("uvc", **common.shared(args) | (stand_in if args.quick else {}))
    return ensunc.Ensemble(
        "uvc",
        network=partial(small_images.network, width=8 if args.quick else 32),
        epochs=1 if args.quick else args.epochs,
        batch_size=128,
        augment="flip",
        **common.shared(args),
    )


def shift(args: argparse.Namespace) -> None:
    train = small_images.load(args, "cifar10", train=True).first(args.cases)
    model = classifier(args)
    model.fit(train.images, np.eye(10, dtype=int)[train.labels])
    near, far = (
        small_images.load(args, name, train=False).first(args.cases) for name in ("cifar10", "svhn")
    )
    images = np.concatenate([near.images, far.images])
    is_far = np.arange(len(images)) >= len(near.images)
    groups = [f"cifar10 {g}" for g in near.groups] + [f"svhn {g}" for g in far.groups]
    ensunc.save(ds := model.predict(images).assign(far=("case", is_far)), args.out / "shift.nc")
    parts, trusted = common.dataset(ensunc.decompose(ds)), ensunc.trust(ds).trusted.values
    # Many SVHN crops are enlarged, so a score that needs no model is the fair baseline.
    scores = {part: parts[part] for part in PARTS} | {
        "smoothness": -np.abs(np.diff(images)).mean((1, 2, 3))
    }
    # compare finds the cases on which two votes differ, so those stand for "far".
    votes = np.stack([2 - is_far, is_far], axis=1)
    compared = ensunc.compare(
        scores, xr.Dataset({"votes": (("case", "grade"), votes), "group": ("case", groups)})
    )
    rows = [*common.rows(compared, scores), common.gap(compared, "epistemic", "aleatoric")]
    right = ds.probability.mean("member").argmax("class").values[~is_far] == near.labels
    rows.append({"score": "accuracy on CIFAR-10", "value": right.mean()})
    figure, axes = common.panels(3)
    for name, its_cases in (("CIFAR-10", ~is_far), ("SVHN", is_far)):
        rows.append(
            {
                "score": f"mean epistemic bits on {name}",
                "value": parts.epistemic.values[its_cases].mean(),
            }
        )
        rows.append(
            {"score": f"share distrusted on {name}", "value": 1 - trusted[its_cases].mean()}
        )
        for ax, part in zip(axes, PARTS, strict=True):
            ax.hist(parts[part].values[its_cases], 40, density=True, histtype="step", label=name)
            ax.set(xlabel=f"{part} (bits)")
    axes[0].legend()
    figure.savefig(args.out / "shift.png")
    common.write_table(rows, args.out / "shift.csv")


def main(argv: list[str]) -> None:
    parser = common.parser("entropy", __doc__, members=5)
    small_images.add_data_flag(parser)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument(
        "--backbone", action="store_true", help="test shift on the default backbone"
    )
    parser.add_argument("--cases", type=int, help="use only the first so many images of each set")
    args = parser.parse_args(argv)
    for step in (table, curves, shift):
        step(args)
