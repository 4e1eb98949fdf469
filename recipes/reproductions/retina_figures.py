"""Figures 2 and 5 of the `retina` recipe."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from ensunc.recipes.reproductions import common
from matplotlib.figure import Figure

import ensunc

SHARES = (0.1, 0.3, 0.6, 1.0)
EPOCHS = (1, 2, 4, 8)


def examples(images: Any, grades: xr.Dataset) -> Figure:
    """Figure 2: the least and the most disputed photograph, each beside its votes."""
    spread = ensunc.disagreement(grades)
    figure = Figure(figsize=(7, 6), layout="constrained")
    for (left, right), case in zip(
        figure.subplots(2, 2), (spread.idxmin().item(), spread.idxmax().item()), strict=True
    ):
        graded = grades.sel(case=case)
        left.imshow(images.select([case]).read([0], 256)[0])
        left.set_axis_off()
        right.bar(range(graded.sizes["grade"]), graded.votes)
        right.set_xticks(range(graded.sizes["grade"]), graded.grade.values, parse_math=False)
        right.set(xlabel="grade", ylabel="votes")
        if "adjudicated" in graded:
            right.set_title(f"adjudicated: {graded.adjudicated.item()}", parse_math=False)
    return figure


def learning_curves(
    inputs: Any, grades: xr.Dataset, repeats: int, settings: dict[str, Any]
) -> Iterator[common.Row]:
    """Figure 5: the heads' AUC by their share of the training groups, and by epoch."""
    test = inputs.select(grades.case[grades.split == "test"])
    groups = pd.factorize(grades.get("group", grades.case).values)[0]
    for repeat in range(repeats):
        draw = np.random.default_rng(repeat).random(groups.max() + 1)[groups]
        for varied, amount in [
            *(("share", share) for share in SHARES),
            *(("epochs", n) for n in EPOCHS),
        ]:
            options: dict[str, Any] = (
                settings
                | {"seed": settings["seed"] + repeat}
                | ({"epochs": amount} if varied == "epochs" else {})
            )
            unused = (grades.split == "train") & (draw > (amount if varied == "share" else 1))
            fewer = grades.assign(split=grades.split.where(~unused, "test"))
            for name in ("Histogram-PC", "Disagree-P"):
                try:
                    model = ensunc.Ensemble(name, **options).fit(inputs, fewer)
                except ensunc.InputError:
                    if amount >= 1:
                        raise
                    continue  # So small a share can hold no disputed case.
                table = ensunc.compare(
                    {name: ensunc.score(model.predict(test))},
                    grades,
                    target="disagree",
                    resamples=0,
                )
                yield {
                    "varied": varied,
                    "amount": amount,
                    "score": name,
                    "auc": float(table.auc[0]),
                }


def draw_curves(curves: pd.DataFrame) -> Figure:
    figure, axes = common.panels(2)
    for ax, (varied, label) in zip(
        axes, {"share": "share of training groups", "epochs": "epochs allowed"}.items(), strict=True
    ):
        for name, of_score in curves[curves["varied"] == varied].groupby("score"):
            by = of_score.groupby("amount")["auc"]
            ax.plot(by.mean(), "o-", label=name)
            ax.fill_between(by.mean().index, by.min(), by.max(), alpha=0.15)
        ax.set(xlabel=label, ylabel="AUC")
        ax.legend()
    return figure
