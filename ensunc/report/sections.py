"""The numbers and pictures of each part of the page."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import labelled_parts
from ensunc.data.labels import as_text, number
from ensunc.errors import InputError, format_list
from ensunc.evaluate import decision
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.compare import auc_table
from ensunc.evaluate.comparisons import Comparisons
from ensunc.evaluate.scored import BASELINES, ScoredCases
from ensunc.grades.case_columns import variable_name
from ensunc.inputs.images.collection import Images
from ensunc.measures.spread import pair_share
from ensunc.plot import draw
from ensunc.predictions.layout import Layout
from ensunc.report.pictures import figure, thumbnail
from ensunc.wording import comparison as wording

_BUDGETS = (0.05, 0.1, 0.2, 0.5)
_MOST_LEVELS = 20
_MOST_COLUMNS = 30
_GALLERY = 8
# What the template shows of one part of the page.
Section = dict[str, object]


def budget(comparisons: Comparisons, target: str, names: list[str], chosen: str) -> Section:
    caught = comparisons.caught(target, names)
    rows = [
        {"budget": share} | caught.sel(score=chosen, budget=share).to_pandas().to_dict()
        for share in _BUDGETS
    ]
    return {"score": chosen, "figure": figure(draw.budget, caught), "rows": rows, "tenth": rows[1]}


def overview(comparisons: Comparisons, chosen: dict[str, str]) -> Section:
    """A finding's row in the table of them all."""

    def auc(table: xr.Dataset | None, score: str | None) -> str:
        if table is None or score is None:
            return ""
        return "too few cases" if wording.too_few(table) else wording.with_interval(table, score)

    lead, second = next(iter(comparisons.tables.values())), comparisons.tables.get("second")
    aucs = {"auc": auc(lead, chosen["unread"]), "second": auc(second, chosen.get("read"))}
    return lead.attrs | aucs | {"score": chosen["unread"]}


def comparison(table: xr.Dataset, held_out: HeldOut) -> Section:
    headline = wording.headline_scores(table, held_out.models, held_out.classifier)
    best = wording.contenders(table)[0]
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
        "too_few": wording.too_few(table),
        "rows": rows[rows.index.isin(headline)].reset_index().to_dict("records"),
        "parts": rows[~rows.index.isin(headline)].reset_index().to_dict("records"),
        "duels": [
            wording.duel(table, *pair) for pair in pairs if set(pair) <= set(table.score.values)
        ],
    }


def calibration(comparisons: Comparisons, measure: str) -> list[Section]:
    figures: list[Section] = []
    for target, left_out, caption in (
        ("pairs", Layout.LOW_HIGH, "The chance that two raters differ."),
        (
            measure,
            Layout.GRADES,
            f"The chance that a case's {measure} is high, with the raters that it had.",
        ),
    ):
        models = comparisons.held_out.models
        names = [name for name, model in models.items() if model.layout is not left_out]
        if names and target in comparisons.scored:
            bins = {name: decision.calibration(comparisons.scored[target], name) for name in names}
            figures.append({"figure": figure(draw.calibration, bins), "caption": caption})
    return figures


def sources(scored: ScoredCases, table: xr.Dataset) -> Section:
    models = scored.held_out.models
    by_layout = {model.layout: name for name, model in reversed(models.items())}
    classifier = scored.held_out.classifier or next(iter(models))
    entropy = {name: pd.DataFrame(model.entropy).mean().to_dict() for name, model in models.items()}
    section: Section = {"entropy": entropy}
    if Layout.MIXTURE in by_layout:
        panel = models[by_layout[Layout.MIXTURE]]
        parts = labelled_parts(panel.parts("disagree"), panel, "disagree")
        section["panel"] = (parts.mean() / parts["total"].mean()).to_pandas().to_dict()
    else:
        parts = labelled_parts(models[classifier].entropy, models[classifier], "entropy")
    section["figure"] = figure(draw.split, parts)
    name = by_layout.get(Layout.LOW_HIGH) or by_layout.get(Layout.MIXTURE) or classifier
    unsure = f"{classifier}_epistemic"
    disputed = pair_share(scored.grades.votes.values)[scored.target.case]
    section["scatter"] = {
        "figure": figure(
            draw.against_epistemic, name, scored.scores[name], scored.scores[unsure], disputed
        ),
        "score": name,
        "epistemic": unsure,
        "correlation": float(table.correlation.sel(score=name, versus=unsure)),
    }
    shown = [key for key in scored.scores if key in models or key.endswith("_epistemic")]
    section["correlation"] = table.correlation.sel(score=shown, versus=shown).to_pandas()
    return section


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


def columns_to_show(grades: xr.Dataset, asked: list[str] | None) -> tuple[list[str], list[str]]:
    """The case columns that results are broken down by, and those left out for their number."""
    columns = [str(name) for name in grades.data_vars if grades.variables[name].dims == ("case",)]
    if asked is None:
        suitable = [
            name
            for name in columns
            if name not in ("split", "fold", "group")
            and 1 < len(pd.unique(as_text(grades.variables[name].values))) <= _MOST_LEVELS
        ]
        return suitable[:_MOST_COLUMNS], suitable[_MOST_COLUMNS:]
    aliases = {grades.attrs.get("columns", {}).get("group"): "group"}
    wanted = [name if name in columns else aliases.get(name, variable_name(name)) for name in asked]
    if unknown := set(wanted) - set(columns):
        raise InputError(
            f"There is no case column {format_list(unknown)}. Give --by one of {format_list(columns, 30)}."
        )
    return wanted, []


def by_column(scored: ScoredCases, chosen: str, columns: list[str]) -> dict[str, list[Section]]:
    grades, target = scored.grades, scored.target
    tables: dict[str, list[Section]] = {}
    for name in columns:
        levels = _levels(grades[name].values)[target.case]
        for level in sorted(set(levels)):
            rows = levels == level
            of_level = replace(
                target,
                case=target.case[rows],
                positive=target.positive[rows],
                negative=target.negative[rows],
                group=np.unique(target.group[rows], return_inverse=True)[1],
            )
            table = auc_table(
                ScoredCases(of_level, {chosen: scored.scores[chosen][rows]}, scored.held_out),
                resamples=400,
            )
            enough = min(table.attrs["disputed"], table.attrs["undisputed"]) >= wording.FEWEST_CASES
            tables.setdefault(name, []).append(
                table.attrs
                | {
                    "level": level,
                    "auc": wording.with_interval(table, chosen) if enough else "too few cases",
                }
            )
    return tables


def gallery(scored: ScoredCases, chosen: str, images: Images) -> dict[str, list[Section]]:
    grades, case, scores = scored.grades, scored.target.case, scored.scores[chosen]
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
        rows, names, images.select(names).thumbnails(range(len(rows)), 128), strict=True
    ):
        given = [
            f"{labels[g]} × {votes[row, g]}"
            for g in np.argsort(-votes[row], kind="stable")
            if votes[row, g]
        ]
        cards.append(
            {
                "case": name,
                "votes": format_list(given, 5),
                "score": scores[row],
                "image": thumbnail(pixels),
            }
        )
    return {"Most disputed": cards[:count], "Least disputed": cards[count:]}
