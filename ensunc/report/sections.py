"""The report's details on the disagreement scores, as the tables and figures that it shows."""

from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.evaluate.decision import calibration_bins, split_panel_auc
from ensunc.evaluate.targets import Target
from ensunc.hints import Method
from ensunc.measures.reliability import may_judge_epistemic
from ensunc.measures.significance import has_reliable_intervals, value_at
from ensunc.measures.spread import MEASURES
from ensunc.plot.scores import draw_calibration
from ensunc.predictions.layout import Layout
from ensunc.report.finding import FindingReport, caught_in_budget
from ensunc.report.pictures import Picture, render_thumbnail
from ensunc.wording.comparison import describe_difference, format_auc, headline_scores
from ensunc.wording.names import TARGETS, capitalised, in_cell, joined, score_label, score_phrase
from ensunc.wording.subgroups import describe_subgroups, subgroup_frame

_BUDGETS = [0.05, 0.1, 0.2, 0.5]
_GALLERY_ROW = 8


def score_table(report: FindingReport, others: bool = False) -> pd.DataFrame:
    """Tabulate the main scores or, with `others`, the remaining parts of the ensembles' entropy."""
    table, held_out = report.table, report.comparisons.held_out
    main = headline_scores(table, held_out.models, held_out.classifier)
    rows = {
        _row_label(name): {
            "AUC": format_auc(table, name),
            "Average precision": f"{value_at(table, 'average_precision', score=name):.3f}",
        }
        for name in table["score"].values
        if (name in main) != others
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Score")


def _row_label(name: str) -> str:
    """Add the name that the score has in the study's files."""
    return name if score_label(name) == name else f"{capitalised(score_label(name))} ({name})"


def differences(report: FindingReport) -> list[str]:
    table = report.table
    pairs = [("dup", "uvc"), ("dup", "uvc_epistemic"), ("panel", "dup"), ("panel", "uvc")]
    sources = report.comparisons.held_out.sources
    pairs += [
        (name, report.score) for name in sources if name not in (*get_args(Method), report.score)
    ]
    scores = set(table["score"].values)
    if not may_judge_epistemic(report.reliability):
        scores.discard("uvc_epistemic")
    return [describe_difference(table, *pair) for pair in pairs if set(pair) <= scores]


def targets_table(report: FindingReport) -> pd.DataFrame:
    """Tabulate the AUCs for each way to define disagreement, but only once for the same event."""
    comparisons = report.comparisons
    names = [*comparisons.held_out.sources, "first_grade", "first_grade_rater"]
    rows = {}
    shown: list[Target] = []
    for target, table in comparisons.tables.items():
        event = comparisons.scored[target].target
        if target != "second" and any(event.is_same_event(each) for each in shown):
            continue
        shown.append(event)
        rows[f"{capitalised(TARGETS[target])} ({target})"] = {
            capitalised(score_label(name)): _auc_cell(table, name)
            for name in names
            if name in table["score"]
        }
    return pd.DataFrame.from_dict(rows, orient="index").fillna("").rename_axis("What is predicted")


def _auc_cell(table: xr.Dataset | None, score: str | None) -> str:
    if table is None or score is None:
        return ""
    return format_auc(table, score) if has_reliable_intervals(table) else "too few cases"


def split_panel(report: FindingReport) -> dict[str, float] | None:
    return split_panel_auc(report.scored, report.score)


def calibration_pictures(report: FindingReport) -> list[Picture]:
    comparisons = report.comparisons
    models = comparisons.held_out.models
    measure = next((model.measure for model in models.values()), MEASURES[0])
    # Each target has one kind of model whose score is no probability of it.
    panels = [("pairs", Layout.LOW_HIGH), (measure, Layout.GRADES)]
    pictures = []
    for target, excluded in panels:
        names = [name for name, model in models.items() if model.layout is not excluded]
        if names and target in comparisons.scored:
            bins = {name: calibration_bins(comparisons.scored[target], name) for name in names}
            gaps = [
                f"{100 * (x.predicted - x.observed).abs().mean():.0f} for {score_phrase(name)}"
                for name, x in bins.items()
            ]
            caption = (
                f"The probability that {TARGETS[target]}. On average, the points miss the line by "
                f"this many percentage points, partly by chance: {joined(gaps)}."
            )
            pictures.append(Picture(draw_calibration, (bins,), caption))
    return pictures


def budget_table(report: FindingReport) -> pd.DataFrame:
    headings = {"unread": "Found before any reading", "read": "Found after the first reading"}
    columns = {}
    for when, curves in report.rereading.items():
        rows = curves.isel(score=0).sel(budget=_BUDGETS)
        ends = zip(*(rows[name].values for name in ("caught", "low", "high")), strict=True)
        columns[headings[when]] = [in_cell(row, ".0%") for row in ends]
    return pd.DataFrame(columns, pd.Index([f"{x:.0%}" for x in _BUDGETS], name="Cases read again"))


def subgroup_parts(report: FindingReport) -> list[tuple[str, pd.DataFrame]]:
    score = report.score
    return [(describe_subgroups(x, score), subgroup_frame(x, score)) for x in report.subgroups]


def overview(reports: dict[str, FindingReport]) -> pd.DataFrame:
    """Make a row for each of several findings."""
    rows = {
        name: {
            "Test cases": f"{each.table.attrs['cases']:,}",
            "Kappa": f"{float(each.agreement['kappa']):z.2f}",
            "Method": score_label(each.score),
            "AUC before any reading": _auc_cell(each.table, each.score),
            "AUC after the first": _auc_cell(each.after_first, each.chosen.get("read")),
            "Found in the top 10%": f"{caught_in_budget(each.rereading['unread'])[0]:.0%}",
        }
        for name, each in reports.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Finding")


class Card(NamedTuple):
    case: str
    votes: str
    score: float
    image: str


def gallery(report: FindingReport) -> dict[str, list[Card]]:
    """Show the images of the cases with the highest scores, and with the lowest."""
    images, scored = report.images, report.scored
    if images is None:
        return {}
    grades, scores = scored.grades, scored.scores[report.score]
    order = np.argsort(scores, kind="stable")
    count = min(_GALLERY_ROW, len(order) // 2)
    rows = np.concatenate([order[::-1][:count], order[:count]])
    case_ids = grades["case"].values[scored.target.case[rows]]
    thumbnails = report.gallery_images(case_ids).thumbnails(range(len(rows)), 128)
    cards = [
        Card(
            case_id,
            report.format_readings(scored.target.case[row]),
            scores[row],
            render_thumbnail(pixels),
        )
        for row, case_id, pixels in zip(rows, case_ids, thumbnails, strict=True)
    ]
    return {"The highest scores": cards[:count], "The lowest scores": cards[count:]}
