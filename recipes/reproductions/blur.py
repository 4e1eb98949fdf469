"""Raghu et al., Table 2 and Figure 4: simulated raters who err more on blurrier images."""

import argparse
from functools import partial
from importlib.util import find_spec

import numpy as np
import xarray as xr
from ensunc.recipes.reproductions import common, small_images
from scipy.ndimage import gaussian_filter

import ensunc

PAPER = {"cifar10": {"uvc": 0.791, "dup": 0.853}, "svhn": {"uvc": 0.758, "dup": 0.880}}
# For a blur of variance 0, 1, 2 and 3: the chance of each of four wrong labels.
WRONG = np.array([0, 0.02, 0.08, 0.12])
RATERS = 3
# A smaller training set is used several times over, each time with a new blur and new labels.
ENOUGH = 20_000


def blurred(
    part: small_images.Part, copies: int, rng: np.random.Generator
) -> tuple[np.ndarray, xr.Dataset]:
    images, labels = np.tile(part.images, (copies, 1, 1, 1)), np.tile(part.labels, copies)
    variance = rng.integers(len(WRONG), size=len(labels))
    for level in range(1, len(WRONG)):
        images[variance == level] = gaussian_filter(
            images[variance == level], level**0.5, axes=(2, 3)
        )
    p, cases = np.zeros((len(labels), 10)), np.arange(len(labels))
    others = labels[:, None] + 1 + rng.random((len(labels), 9)).argsort(1)[:, :4]
    p[cases[:, None], others % 10] = WRONG[variance, None]
    p[cases, labels] = 1 - 4 * WRONG[variance]
    votes = rng.multinomial(RATERS, p)
    return images, xr.Dataset(
        {
            "votes": (("case", "grade"), votes),
            "group": ("case", np.tile(part.groups, copies)),
            "blur": ("case", variance),
        }
    )


def experiment(args: argparse.Namespace, name: str) -> list[common.Row]:
    rng, train = np.random.default_rng(args.seed), small_images.load(args, name, train=True)
    x, grades = blurred(train, 1 if args.quick else max(1, ENOUGH // len(train.labels)), rng)
    new, new_grades = blurred(small_images.load(args, name, train=False), 1, rng)
    settings = common.shared(args) | {
        "network": partial(
            small_images.network, width=8 if args.quick else 64, high_pass=args.high_pass
        ),
        "epochs": 1 if args.quick else args.epochs,
        "patience": 2,
        "batch_size": 128,
        "augment": "shift",
    }
    models = {
        method: ensunc.Ensemble(method, **settings).fit(x, grades) for method in ("uvc", "dup")
    }
    predicted = {method: model.predict(new) for method, model in models.items()}
    for method, ds in predicted.items():
        ensunc.save(ds.assign(new_grades.data_vars), args.out / f"{name}-{method}.nc")
    shown = [int(np.argmax(new_grades.blur.values == level)) for level in (0, 2)]
    if find_spec("captum"):
        maps = ensunc.saliency(models, new[shown], samples=4 if args.quick else 64)
        ensunc.plot.saliency(maps).savefig(args.out / f"{name}-figure4.png")
    else:
        print("Figure 4 is left out. It needs ensunc's extra [saliency].")
    table = ensunc.compare(predicted | {"ceiling": new_grades.blur}, new_grades)
    rows = common.rows(table, ["uvc", "dup", "ceiling"], data=name)
    rows += [common.gap(table, *pair, data=name) for pair in (("dup", "uvc"), ("ceiling", "dup"))]
    return [row | {"paper": PAPER[name].get(row["score"])} for row in rows]


def main(argv: list[str]) -> None:
    parser = common.parser("blur", __doc__, members=2)
    small_images.add_data_flag(parser)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--high-pass", action="store_true", help="add a channel of fine detail")
    parser.add_argument("--only", choices=list(PAPER), help="one data set")
    args = parser.parse_args(argv)
    rows = [row for name in ([args.only] if args.only else PAPER) for row in experiment(args, name)]
    common.write_table(rows, args.out / "table.csv")
