"""The report's sections on the disagreement scores, each as the values that the template shows."""

from typing import get_args

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import labelled_parts
from ensunc.data.labels import as_text, number
from ensunc.errors import InputError, format_list
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.all_targets import Comparisons
from ensunc.evaluate.compare import auc_table
from ensunc.evaluate.decision import calibration_bins
from ensunc.evaluate.scored import FIRST_GRADE_BASELINES, ScoredCases
from ensunc.grades.case_columns import variable_name
from ensunc.hints import Method
from ensunc.inputs.images.collection import Images
from ensunc.measures.significance import (
    contenders,
    has_reliable_intervals,
    has_too_few_cases,
    value_at,
)
from ensunc.measures.spread import pair_share
from ensunc.plot.scores import draw_against_epistemic, draw_budget, draw_calibration, draw_split
from ensunc.predictions.layout import Layout
from ensunc.report.pictures import render_figure, render_thumbnail
from ensunc.wording.comparison import (
    describe_comparison,
    describe_difference,
    describe_no_gain,
    describe_unreliable,
    format_auc,
    headline_scores,
)

_BUDGETS = [0.05, 0.1, 0.2, 0.5]
_MOST_LEVELS = 20
_MOST_COLUMNS = 30
_GALLERY_ROW = 8
# The values that the template shows in one part of the page.
Section = dict[str, object]


def budget_section(comparisons: Comparisons, target: str, names: list[str], chosen: str) -> Section:
    """Show the share of disputes that a second reading catches, for several budgets."""
    curves = comparisons.budget_curves(target, names)
    table = curves.sel(score=chosen, budget=_BUDGETS).to_dataframe().reset_index()
    rows = table.to_dict("records")
    tenth = rows[_BUDGETS.index(0.1)]
    return {
        "score": chosen,
        "figure": render_figure(draw_budget, curves),
        "rows": rows,
        "tenth": tenth,
        "no_gain": describe_no_gain(tenth["low"], tenth["budget"]),
    }


def overview(comparisons: Comparisons, chosen: dict[str, str]) -> Section:
    """Make a finding's row in the table of all findings."""

    def auc(table: xr.Dataset | None, score: str | None) -> str:
        if table is None or score is None:
            return ""
        return format_auc(table, score) if has_reliable_intervals(table) else "too few cases"

    main_table = next(iter(comparisons.tables.values()))
    return main_table.attrs | {
        "score": chosen["unread"],
        "auc": auc(main_table, chosen["unread"]),
        "second": auc(comparisons.tables.get("second"), chosen.get("read")),
    }


def comparison_section(table: xr.Dataset, held_out: HeldOut, judge_epistemic: bool) -> Section:
    best = contenders(table)[0]
    rows = table.sel(versus=best, drop=True).to_dataframe().reset_index()
    rows = rows.sort_values("auc", ascending=False, kind="stable")
    is_headline = rows["score"].isin(headline_scores(table, held_out.models, held_out.classifier))
    if table.attrs["target"] == "second":
        pairs = [("panel", name) for name in ("uvc", *FIRST_GRADE_BASELINES)]
    else:
        pairs = [("dup", "uvc"), ("dup", "uvc_epistemic"), ("panel", "dup"), ("panel", "uvc")]
    pairs += [(name, "uvc") for name in held_out.models if name not in get_args(Method)]
    scores = set(table.score.values) - (set() if judge_epistemic else {"uvc_epistemic"})
    return table.attrs | {
        "summary": describe_comparison(table, judge_epistemic),
        "best": best,
        "too_few": describe_unreliable(table),
        "rows": rows[is_headline].to_dict("records"),
        "other_rows": rows[~is_headline].to_dict("records"),
        "differences": [describe_difference(table, *pair) for pair in pairs if set(pair) <= scores],
    }


def calibration_sections(comparisons: Comparisons, measure: str) -> list[Section]:
    # Each target has one kind of model whose score is no probability of it.
    panels = [
        ("pairs", Layout.LOW_HIGH, "The chance that two raters differ."),
        (
            measure,
            Layout.GRADES,
            f"The chance that a case's {measure} is high, with the raters that it had.",
        ),
    ]
    models = comparisons.held_out.models
    sections: list[Section] = []
    for target, excluded, caption in panels:
        names = [name for name, model in models.items() if model.layout is not excluded]
        if names and target in comparisons.scored:
            bins = {name: calibration_bins(comparisons.scored[target], name) for name in names}
            sections.append({"figure": render_figure(draw_calibration, bins), "caption": caption})
    return sections


def decomposition_section(scored: ScoredCases, table: xr.Dataset) -> Section:
    """Show the sources of uncertainty, and how the scores correlate with epistemic entropy."""
    models = scored.held_out.models
    first_by_layout = {model.layout: name for name, model in reversed(models.items())}
    panel = first_by_layout.get(Layout.MIXTURE)
    classifier = scored.held_out.classifier or next(iter(models))
    section: Section = {}
    if panel is None:
        parts = labelled_parts(models[classifier].entropy, models[classifier], "entropy")
    else:
        parts = labelled_parts(models[panel].parts("disagree"), models[panel], "disagree")
        section["panel"] = (parts.mean() / parts["total"].mean()).to_pandas().to_dict()
    score = first_by_layout.get(Layout.LOW_HIGH) or panel or classifier
    epistemic = f"{classifier}_epistemic"
    disputed = pair_share(scored.grades.votes.values)[scored.target.case]
    scatter = render_figure(
        draw_against_epistemic, score, scored.scores[score], scored.scores[epistemic], disputed
    )
    shown = [name for name in scored.scores if name in models or name.endswith("_epistemic")]
    return section | {
        "entropy": {name: pd.DataFrame(m.entropy).mean().to_dict() for name, m in models.items()},
        "figure": render_figure(draw_split, parts),
        "scatter": {
            "figure": scatter,
            "score": score,
            "epistemic": epistemic,
            "correlation": value_at(table, "correlation", score=score, versus=epistemic),
        },
        "correlation": table.correlation.sel(score=shown, versus=shown).to_pandas(),
    }


def choose_subgroup_columns(
    grades: xr.Dataset, requested: list[str] | None
) -> tuple[list[str], list[str]]:
    """Return the case columns to break results down by, and any further ones that do not fit."""
    columns = [str(name) for name in grades.data_vars if grades.variables[name].dims == ("case",)]
    if requested is None:
        suitable = [
            name
            for name in columns
            if name not in ("split", "fold", "group")
            and 1 < len(pd.unique(as_text(grades.variables[name].values))) <= _MOST_LEVELS
        ]
        return suitable[:_MOST_COLUMNS], suitable[_MOST_COLUMNS:]
    aliases = {grades.attrs.get("columns", {}).get("group"): "group"}
    names = [
        name if name in columns else aliases.get(name, variable_name(name)) for name in requested
    ]
    if unknown := set(names) - set(columns):
        raise InputError(
            f"There is no case column {format_list(unknown)}. Give `by` one of "
            f"{format_list(columns, 30)}."
        )
    return names, []


def subgroup_rows(scored: ScoredCases, chosen: str, column: str) -> list[Section]:
    """Give the chosen score's AUC within each level of a case column."""
    levels = _subgroup_levels(scored.grades[column].values)[scored.target.case]
    rows: list[Section] = []
    for level in sorted(set(levels)):
        items = levels == level
        scores = {chosen: scored.scores[chosen][items]}
        subgroup = ScoredCases(scored.target.select(items), scores, scored.held_out)
        table = auc_table(subgroup, resamples=400)
        auc = "too few cases" if has_too_few_cases(table) else format_auc(table, chosen)
        rows.append(table.attrs | {"level": level, "auc": auc})
    return rows


def _subgroup_levels(values: np.ndarray) -> np.ndarray:
    """Return a column's values as text, or their quartiles if it holds many different numbers."""
    text = as_text(values)
    distinct = [value for value in set(text) if value]
    if len(distinct) > _MOST_LEVELS and None not in map(number, distinct):
        numbers = np.array([number(value) for value in text], dtype=float)
        quartiles = pd.qcut(numbers, 4, duplicates="drop")
        text = np.array([str(q) if pd.notna(q) else "" for q in quartiles], dtype=object)
    return np.where(text == "", "(blank)", text)


def gallery_section(scored: ScoredCases, chosen: str, images: Images) -> dict[str, list[Section]]:
    """Show the images of the most and the least disputed cases."""
    if images.ids is None:
        raise InputError(
            "The gallery's images have no ids. Give them with read_images(images, cases=)."
        )
    grades = scored.grades
    scores = scored.scores[chosen]
    votes = grades.votes.values[scored.target.case]
    labels = as_text(grades.grade.values)
    order = np.lexsort((scores, pair_share(votes)))
    count = min(_GALLERY_ROW, len(order) // 2)
    rows = np.concatenate([order[::-1][:count], order[:count]])
    case_ids = grades["case"].values[scored.target.case[rows]]
    thumbnails = images.select(case_ids).thumbnails(range(len(rows)), 128)
    cards: list[Section] = [
        {
            "case": case_id,
            "votes": _format_votes(votes[row], labels),
            "score": scores[row],
            "image": render_thumbnail(pixels),
        }
        for row, case_id, pixels in zip(rows, case_ids, thumbnails, strict=True)
    ]
    return {"Most disputed": cards[:count], "Least disputed": cards[count:]}


def _format_votes(votes: np.ndarray, labels: np.ndarray) -> str:
    order = np.argsort(-votes, kind="stable")
    return format_list([f"{labels[grade]} × {votes[grade]}" for grade in order if votes[grade]], 5)
