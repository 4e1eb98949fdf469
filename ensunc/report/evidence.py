"""The report's sections on the model: its uncertainty, learning curve, quality and members."""

import pandas as pd
import xarray as xr

from ensunc.evaluate.all_targets import Comparisons
from ensunc.evaluate.members import FEWEST_FOR_HALVES, auc_by_ensemble_size, split_half_correlation
from ensunc.evaluate.quality import GradePredictions
from ensunc.evaluate.scored import ScoredCases
from ensunc.measures.reliability import Reliability
from ensunc.measures.significance import value_at
from ensunc.plot.classifier import draw_confusion, draw_reliability, draw_risk_coverage
from ensunc.plot.training import draw_history, draw_learning_curve
from ensunc.report.pictures import render_figure
from ensunc.report.sections import Section
from ensunc.wording.evidence import DISTANCE, answer, describe_learning_curve
from ensunc.wording.reliability import describe_reliability, reliability_warnings

_METRIC_LABELS = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss, in bits",
    "brier": "Brier score",
    "ece": "Calibration error",
    "auc": "AUC, each grade against the rest",
    "aurc": "Area under risk and coverage",
}


def epistemic_section(
    comparisons: Comparisons, reliability: Reliability, withheld: xr.Dataset | None, chosen: str
) -> Section:
    """Compare disagreement scores with epistemic uncertainty, for disputed and unfamiliar cases."""
    held_out = comparisons.held_out
    epistemic = f"{reliability.method}_epistemic"
    disputed = next(iter(comparisons.tables.values()))
    tables = [disputed]
    labels = dict.fromkeys(held_out.sources, "disagreement") | {epistemic: "the model's own"}
    unfamiliar = None
    if withheld is not None:
        tables.append(withheld)
        labels[DISTANCE] = "baseline"
        if {chosen, epistemic} <= set(withheld.score.values):
            unfamiliar = withheld
    return {
        "summary": answer(disputed, unfamiliar, chosen, epistemic, reliability.ranks_poorly),
        "reliability": describe_reliability(reliability),
        "warnings": reliability_warnings(reliability),
        "is_poorly_sized": reliability.is_poorly_sized,
        "withheld": None if withheld is None else withheld.attrs,
        "rows": [
            {"score": name, "label": label, "cells": [_auc_cell(table, name) for table in tables]}
            for name, label in labels.items()
        ],
    }


def _auc_cell(table: xr.Dataset, score: str) -> dict[str, float] | None:
    if score not in table.score.values:
        return None
    return {name: value_at(table, name, score=score) for name in ("auc", "low", "high")}


def curve_section(points: pd.DataFrame, classifier: str, chosen: str) -> Section:
    # Only the AUC is comparable between methods, since dup's loss and entropy are not about grades.
    classifier_points = points[points["method"] == classifier]
    panels = [
        (classifier_points, "log_loss", "log loss (bits)"),
        (points, "auc", "AUC for disputes"),
        (classifier_points, "epistemic", "epistemic entropy (bits)"),
    ]
    return {
        "advice": describe_learning_curve(points, classifier, chosen),
        "figures": [render_figure(draw_learning_curve, *panel, small=True) for panel in panels],
        "rows": points.to_dict("records"),
    }


def quality_section(comparisons: Comparisons) -> Section:
    held_out = comparisons.held_out
    frames = {name: table.to_dataframe() for name, table in comparisons.qualities.items()}
    predictions = {name: GradePredictions.from_held_out(held_out, name) for name in frames}
    assert held_out.classifier is not None
    return {
        "names": list(frames),
        "rows": {
            label: [frame.loc[metric].to_dict() for frame in frames.values()]
            for metric, label in _METRIC_LABELS.items()
        },
        "classifier": held_out.classifier,
        "confusion": render_figure(draw_confusion, predictions[held_out.classifier], small=True),
        "reliability": render_figure(draw_reliability, predictions, small=True),
        "risk": render_figure(draw_risk_coverage, predictions, small=True),
    }


def members_section(scored: ScoredCases, classifier: str, chosen: str) -> Section:
    models = scored.held_out.models
    score = chosen if chosen in models else classifier
    halves = {name: split_half_correlation(model, scored.target) for name, model in models.items()}
    return {
        "score": score,
        "classifier": classifier,
        "fewest": FEWEST_FOR_HALVES,
        "halves": {name: correlations for name, correlations in halves.items() if correlations},
        "rows": auc_by_ensemble_size(scored, score, classifier).to_dict("records"),
    }


def history_figures(history: pd.DataFrame) -> dict[str, str]:
    """Draw each method's losses by epoch, for the first fold."""
    figures = {}
    for method, rows in history[history["fold"] == 0].groupby("method", sort=False):
        losses = rows.set_index(["member", "epoch"]).to_xarray()
        losses["best_epoch"] = losses.best_epoch.max("epoch")
        figures[str(method)] = render_figure(draw_history, losses, small=True)
    return figures
