"""The flags and outputs that every recipe has."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import ensunc

Row = dict[str, Any]


def parser(name: str, description: str | None, members: int) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        f"ensunc recipe {name}", description=description, allow_abbrev=False
    )
    flags.add_argument("--out", type=Path, required=True, help="folder for the results")
    flags.add_argument("--quick", action="store_true", help="a tiny run, with no download")
    flags.add_argument("--members", type=int, default=members, help="networks in each ensemble")
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument("--device", help="auto, cpu, mps, cuda or cuda:N")
    flags.add_argument("--precision", default="auto", help="bfloat16 is faster on some CPUs")
    flags.add_argument(
        "--diversity",
        choices=("seeds", "bootstrap", "laplace"),
        default="seeds",
        help="how members differ; the default is by their seeds alone, as in the sources",
    )
    return flags


def shared(args: argparse.Namespace) -> dict[str, Any]:
    """The settings of `Ensemble` that those flags give."""
    members = 2 if args.quick else args.members
    return {
        "members": members,
        "seed": args.seed,
        "diversity": args.diversity,
        "device": args.device,
        "precision": args.precision,
    }


def dataset(result: xr.Dataset | xr.DataTree) -> xr.Dataset:
    """Return the result as it is, but refuse a tree of several findings."""
    if isinstance(result, xr.DataTree):
        raise ensunc.InputError("The data hold several findings. Give a recipe only one.")
    return result


def rows(
    table: xr.Dataset, names: Iterable[str], value: str = "auc", **labels: object
) -> list[Row]:
    """Scores of a comparison or a ranking, as rows of a recipe's table."""
    keys = {"value": value, "low": "low", "high": "high"}
    return [
        labels | {"score": name} | {k: float(table[v].sel(score=name)) for k, v in keys.items()}
        for name in names
    ]


def gap(table: xr.Dataset, score: str, versus: str, **labels: object) -> Row:
    pair = table.sel(score=score, versus=versus)
    values = {"value": pair.difference, "low": pair.difference_low, "high": pair.difference_high}
    return labels | {"score": f"{score} minus {versus}"} | {k: float(v) for k, v in values.items()}


def write_table(table: list[Row] | pd.DataFrame, path: Path) -> None:
    frame = pd.DataFrame(table)
    ensunc.write_csv(frame, path)
    print(frame.round(4).to_string(index=False, na_rep=""), f"Wrote {path}\n", sep="\n")


def panels(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4.4 * count, 3.6), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]
