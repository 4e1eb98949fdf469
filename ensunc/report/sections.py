"""The numbers and pictures of each part of the page."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import parts_of
from ensunc.errors import InputError, listing
from ensunc.evaluate import decision, finding
from ensunc.evaluate.battery import Battery
from ensunc.evaluate.compare import judge
from ensunc.evaluate.trial import BASELINES, Trial
from ensunc.grades.agreement import agreement
from ensunc.grades.case_columns import variable_name
from ensunc.inputs.images import Images
from ensunc.labels import as_text, number
from ensunc.measures.spread import pair_share
from ensunc.plot import draw
from ensunc.report.pictures import figure, thumbnail
from ensunc.results.dataset import method_of

_BUDGETS = (0.05, 0.1, 0.2, 0.5)
_MOST_LEVELS = 20
_MOST_RATERS = 30
_GALLERY = 8


def budget(trial: Trial, names: list[str], chosen: str) -> dict[str, Any]:
    caught = decision.caught(trial, names)
    own = caught.sel(score=chosen)
    rows = [
        {"budget": b} | {key: float(own[key].sel(budget=b)) for key in own.data_vars}
        for b in _BUDGETS
    ]
    return {"score": chosen, "figure": figure(draw.budget, caught), "rows": rows, "tenth": rows[1]}


def comparison(table: xr.Dataset) -> dict[str, Any]:
    best = finding.contenders(table)[0]
    rows = (
        table.sel(versus=best)
        .drop_vars("versus")
        .to_dataframe()
        .sort_values("auc", ascending=False, kind="stable")
    )
    pairs = [("dup", "uvc"), ("dup", "uvc_epistemic"), ("panel", "dup"), ("panel", "uvc")]
    if table.attrs["target"] == "second":
        pairs = [("panel", "uvc"), *(("panel", name) for name in BASELINES[1:])]
    return table.attrs | {
        "best": best,
        "too_few": finding.too_few(table),
        "rows": rows.reset_index().to_dict("records"),
        "duels": [
            finding.duel(table, *pair) for pair in pairs if set(pair) <= set(table.score.values)
        ],
    }


def calibration(
    battery: Battery, datasets: dict[str, xr.Dataset], measure: str
) -> list[dict[str, str]]:
    found = []
    for target, methods, caption in (
        ("pairs", ("uvc", "panel"), "The chance that two raters differ."),
        (measure, ("dup", "panel"), f"The chance that a case's {measure} is high."),
    ):
        names = [name for name, ds in datasets.items() if method_of(ds) in methods]
        if names and target in battery.trials:
            bins = {name: decision.calibration(battery.trials[target], name) for name in names}
            found.append({"figure": figure(draw.calibration, bins), "caption": caption})
    return found


def sources(datasets: dict[str, xr.Dataset], trial: Trial, table: xr.Dataset) -> dict[str, Any]:
    by_method = {method_of(ds): name for name, ds in reversed(datasets.items())}
    found: dict[str, Any] = {
        "entropy": {
            n: parts_of(ds, "entropy").mean().to_pandas().to_dict() for n, ds in datasets.items()
        }
    }
    if "panel" in by_method:
        parts = parts_of(datasets[by_method["panel"]], "disagree")
        found["panel"] = (parts.mean() / parts["total"].mean()).to_pandas().to_dict()
    else:
        parts = parts_of(datasets[by_method.get("uvc", next(iter(datasets)))], "entropy")
    found["figure"] = figure(draw.split, parts)
    name, unsure = (
        by_method.get("dup") or by_method.get("panel") or by_method["uvc"],
        f"{by_method.get('uvc', next(iter(datasets)))}_epistemic",
    )
    disputed = pair_share(trial.grades.votes.values)[trial.target.case]
    found["scatter"] = {
        "figure": figure(
            draw.against_epistemic, name, trial.scores[name], trial.scores[unsure], disputed
        ),
        "score": name,
        "epistemic": unsure,
        "correlation": float(table.correlation.sel(score=name, versus=unsure)),
    }
    shown = [key for key in trial.scores if key in datasets or key.endswith("_epistemic")]
    found["correlation"] = table.correlation.sel(score=shown, versus=shown).to_pandas()
    return found


def _levels(values: np.ndarray) -> np.ndarray:
    """A column's values, or its quartiles if it holds many numbers."""
    text = as_text(values)
    distinct = [value for value in set(text) if value]
    if len(distinct) > _MOST_LEVELS and None not in map(number, distinct):
        quartiles = pd.qcut(
            np.array([number(value) for value in text], dtype=float), 4, duplicates="drop"
        )
        text = np.array([str(q) if pd.notna(q) else "" for q in quartiles], dtype=object)
    return np.where(text == "", "(blank)", text)


def by_column(
    trial: Trial, chosen: str, asked: list[str] | None
) -> dict[str, list[dict[str, Any]]]:
    grades, target = trial.grades, trial.target
    columns = [
        str(name) for name, variable in grades.data_vars.items() if variable.dims == ("case",)
    ]
    if asked is None:
        wanted = [
            n
            for n in columns
            if n not in ("split", "fold", "group")
            and 1 < len(set(as_text(grades[n].values))) <= _MOST_LEVELS
        ]
    else:
        aliases = {grades.attrs.get("columns", {}).get("group"): "group"}
        wanted = [
            name if name in columns else aliases.get(name, variable_name(name)) for name in asked
        ]
        if unknown := set(wanted) - set(columns):
            raise InputError(
                f"There is no case column {listing(unknown)}. Give --by one of "
                f"{listing(columns, 30)}."
            )
    found: dict[str, list[dict[str, Any]]] = {}
    for name in wanted:
        levels = _levels(grades[name].values)[target.case]
        for level in sorted(set(levels)):
            rows = levels == level
            own = replace(
                target,
                case=target.case[rows],
                positive=target.positive[rows],
                negative=target.negative[rows],
                group=np.unique(target.group[rows], return_inverse=True)[1],
            )
            table = judge(Trial(own, {chosen: trial.scores[chosen][rows]}, grades), resamples=400)
            enough = min(table.attrs["disputed"], table.attrs["undisputed"]) >= finding.FEWEST_CASES
            found.setdefault(name, []).append(
                table.attrs
                | {
                    "level": level,
                    "auc": finding.with_interval(table, chosen) if enough else "too few cases",
                }
            )
    return found


def raters(grades: xr.Dataset) -> dict[str, Any]:
    found = agreement(grades)
    each = (
        found[["agrees", "readings"]].to_dataframe().nlargest(_MOST_RATERS, "readings")
        if "rater" in found.dims
        else pd.DataFrame()
    )
    return found.attrs | {
        "kappa": float(found.kappa),
        "alpha": float(found.alpha),
        "count": found.sizes.get("rater", 0),
        "each": each.sort_index().reset_index().to_dict("records"),
    }


def gallery(trial: Trial, chosen: str, images: Images) -> dict[str, list[dict[str, Any]]]:
    grades, case, scores = trial.grades, trial.target.case, trial.scores[chosen]
    votes, labels = grades.votes.values[case], as_text(grades.grade.values)
    order = np.lexsort((scores, pair_share(votes)))
    count = min(_GALLERY, len(order) // 2)
    rows = np.concatenate([order[::-1][:count], order[:count]])
    names = grades["case"].values[case[rows]]
    if images.ids is None:
        raise InputError(
            "The gallery's images have no ids. Give them with read_images(images, cases=)."
        )
    cards = []
    for row, name, pixels in zip(
        rows, names, images.select(names).read(range(len(rows)), 128), strict=True
    ):
        given = [
            f"{labels[g]} × {votes[row, g]}"
            for g in np.argsort(-votes[row], kind="stable")
            if votes[row, g]
        ]
        cards.append(
            {
                "case": name,
                "votes": listing(given, 5),
                "score": scores[row],
                "image": thumbnail(pixels),
            }
        )
    return {"Most disputed": cards[:count], "Least disputed": cards[count:]}
