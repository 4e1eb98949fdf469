"""Raghu et al., section 2.1: two Gaussians, Table 1 beside its exact ceiling, and Corollary 1."""

import argparse
from typing import Literal

import numpy as np
import pandas as pd
from ensunc.recipes.reproductions import common

import ensunc

PAPER = {
    (3, 5): {"uvc": 0.691, "dup": 0.746},
    (5, 4): {"uvc": 0.620, "dup": 0.712},
    (10, 4): {"uvc": 0.560, "dup": 0.634},
}
THRESHOLD = 0.5


def two_gaussians(args: argparse.Namespace, cases: int) -> list[common.Row]:
    """Five votes on two classes never pass 0.5, so this keeps the usual threshold."""
    mixture = ensunc.GaussianMixture([[-1], [1]])
    (x, votes), (new, new_votes) = (mixture.sample(cases, seed=args.seed + i) for i in range(2))
    models = {m: ensunc.Ensemble(m, **common.shared(args)).fit(x, votes) for m in ("uvc", "dup")}
    grid = np.linspace(0, 3.5, 71)[:, None]
    figure, (ax,) = common.panels(1)
    for name, model in models.items():
        ensunc.save(ds := model.predict(grid), args.out / f"two-gaussians-{name}.nc")
        ax.plot(grid, ensunc.score(ds), label=name)
    ax.plot(grid, ensunc.score(mixture.truth(grid)), "k:", label="exact chance of high")
    ax.set(xlabel="|o|", ylabel="score")
    ax.legend()
    figure.savefig(args.out / "two-gaussians.png")
    scores = {name: model.predict(new) for name, model in models.items()}
    table = ensunc.compare(scores | {"ceiling": ensunc.score(mixture.truth(new))}, new_votes)
    return common.rows(table, ["uvc", "dup", "ceiling"], mixture="1d, 2G", repeat=0)


def one_mixture(
    args: argparse.Namespace, shape: tuple[int, int], repeat: int, cases: int
) -> list[common.Row]:
    seed, labels = args.seed + repeat, {"mixture": "{}d, {}G".format(*shape), "repeat": repeat}
    mixture = ensunc.GaussianMixture.random(*shape, seed=seed)
    everyone = mixture.sample(cases, seed=2 * seed)
    half_single = mixture.sample(cases, np.resize([5, 1], cases), 2 * seed)
    training: dict[str, tuple[Literal["uvc", "dup", "panel"], tuple[np.ndarray, np.ndarray]]] = {
        "uvc": ("uvc", everyone),
        "dup": ("dup", everyone),
        "dup, half single": ("dup", half_single),
        "panel, half single": ("panel", half_single),
        "panel, a tenth": ("panel", mixture.sample(max(cases // 10, 200), seed=2 * seed)),
    }
    new, votes = mixture.sample(cases, seed=2 * seed + 1)
    settings = common.shared(args) | {"seed": seed, "threshold": THRESHOLD}
    predicted = {
        name: ensunc.Ensemble(method, **settings).fit(*data).predict(new)
        for name, (method, data) in training.items()
    }
    for name in ("uvc", "dup"):
        ensunc.save(predicted[name], args.out / f"{shape[0]}d-{repeat}-{name}.nc")
    truth = mixture.truth(new)
    scores = {name: ensunc.score(ds) for name, ds in predicted.items()}
    table = ensunc.compare(
        scores | {"ceiling": ensunc.score(truth, threshold=THRESHOLD)}, votes, threshold=THRESHOLD
    )
    rows = common.rows(table, ["uvc", "dup", "ceiling"], **labels)
    rows += [common.gap(table, "ceiling", name, **labels) for name in list(predicted)[1:]]
    for measure in ("disagree", "variance"):
        measured = np.asarray(ensunc.bias(predicted["uvc"], votes, measure=measure))
        mean, error = measured.mean(), 1.96 * measured.std() / np.sqrt(cases)
        rows.append(
            labels
            | {
                "score": f"bias in {measure}, measured",
                "value": mean,
                "low": mean - error,
                "high": mean + error,
            }
        )
        rows.append(
            labels
            | {
                "score": f"bias in {measure}, exact",
                "value": float(ensunc.bias(truth, measure=measure).mean()),
            }
        )
    for name in list(predicted)[3:]:
        error = float((ensunc.bias(predicted[name]) - ensunc.bias(truth)).mean())
        rows.append(labels | {"score": f"error of hidden: {name}", "value": error})
    return [row | {"paper": PAPER[shape].get(row["score"])} for row in rows]


def averaged(every: pd.DataFrame) -> pd.DataFrame:
    """Means over repeats. Their test sets are independent, so the errors add in squares."""
    every = every.assign(square=((every["high"] - every["low"]) / 2) ** 2)
    by = every.groupby(["mixture", "score"], sort=False)
    mean, error = by["value"].mean(), by["square"].sum(min_count=1) ** 0.5 / by.size()
    columns = {
        "value": mean,
        "low": mean - error,
        "high": mean + error,
        "least": by["value"].min(),
        "most": by["value"].max(),
        "paper": by["paper"].first(),
    }
    return pd.DataFrame(columns).reset_index()


def main(argv: list[str]) -> None:
    args = common.parser("gaussians", __doc__, members=5).parse_args(argv)
    cases, repeats = (400, 1) if args.quick else (10_000, 3)
    rows = two_gaussians(args, cases)
    for shape in list(PAPER)[: 1 if args.quick else None]:
        for repeat in range(repeats):
            rows += one_mixture(args, shape, repeat, cases)
    ensunc.write_csv(pd.DataFrame(rows), args.out / "repeats.csv")
    common.write_table(averaged(pd.DataFrame(rows)), args.out / "table.csv")
