"""The parts of the page on the model itself: its uncertainty, curve, quality and members."""

from functools import partial

import pandas as pd
import xarray as xr

from ensunc.evaluate import curve as learning
from ensunc.evaluate import members
from ensunc.evaluate.answer import DISTANCE, answer
from ensunc.evaluate.comparisons import Comparisons
from ensunc.evaluate.quality import Classified
from ensunc.evaluate.scored import ScoredCases
from ensunc.plot import classifier as classifier_plots
from ensunc.plot import training
from ensunc.report import pictures
from ensunc.report.sections import Section

figure = partial(pictures.figure, small=True)
_METRICS = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss, in bits",
    "brier": "Brier score",
    "ece": "Calibration error",
    "auc": "AUC, each grade against the rest",
    "aurc": "Area under risk and coverage",
}
_CURVES = {
    "log_loss": "log loss (bits)",
    "auc": "AUC for disputes",
    "epistemic": "epistemic entropy (bits)",
}


def central(comparisons: Comparisons, withheld: xr.Dataset | None, chosen: str) -> Section | None:
    held_out, disputed = comparisons.held_out, next(iter(comparisons.tables.values()))
    classifier = held_out.classifier
    if classifier is None or held_out.models[classifier].ds.sizes["member"] < 2:
        return None
    epistemic = f"{classifier}_epistemic"
    kinds = dict.fromkeys(held_out.sources, "disagreement") | {epistemic: "the model's own"}
    if withheld is not None:
        kinds[DISTANCE] = "baseline"
    comparable = withheld is not None and {chosen, epistemic} <= set(withheld.score.values)
    return {
        "sentence": answer(disputed, withheld if comparable else None, chosen, epistemic),
        "withheld": None if withheld is None else withheld.attrs,
        "rows": [
            {
                "score": name,
                "kind": kind,
                "cells": [_cell(t, name) for t in (disputed, withheld) if t is not None],
            }
            for name, kind in kinds.items()
        ],
    }


def _cell(table: xr.Dataset, score: str) -> dict[str, float] | None:
    if score not in table.score.values:
        return None
    return {key: float(table[key].sel(score=score)) for key in ("auc", "low", "high")}


def curve(points: pd.DataFrame, classifier: str, chosen: str) -> Section:
    # The loss of dup is about another question, so it shares no axis with that of the grades.
    of_classifier = points[points["method"] == classifier]
    return {
        "advice": learning.advice(points, classifier, chosen),
        "figures": [
            figure(training.curve, points if column == "auc" else of_classifier, column, label)
            for column, label in _CURVES.items()
        ],
        "rows": points.to_dict("records"),
    }


def quality(comparisons: Comparisons) -> Section:
    tables, held_out = comparisons.qualities, comparisons.held_out
    classified = {name: Classified.of(held_out, name) for name in tables}
    assert held_out.classifier is not None
    return {
        "names": list(tables),
        "rows": {
            label: [table.sel(metric=metric).to_pandas().to_dict() for table in tables.values()]
            for metric, label in _METRICS.items()
        },
        "classifier": held_out.classifier,
        "confusion": figure(classifier_plots.confusion, classified[held_out.classifier]),
        "reliability": figure(classifier_plots.reliability, classified),
        "risk": figure(classifier_plots.risk_coverage, classified),
    }


def reliance(scored: ScoredCases, classifier: str, chosen: str) -> Section:
    models = scored.held_out.models
    score = chosen if chosen in models else classifier
    halves = {name: members.between_halves(model, scored) for name, model in models.items()}
    return {
        "score": score,
        "classifier": classifier,
        "fewest": members.FEWEST_FOR_HALVES,
        "halves": {name: each for name, each in halves.items() if each},
        "rows": members.by_members(scored, score, classifier).to_dict("records"),
    }


def histories(history: pd.DataFrame) -> dict[str, str]:
    """A figure for each method, in the first fold."""
    figures = {}
    for method, rows in history[history["fold"] == 0].groupby("method", sort=False):
        losses = rows.set_index(["member", "epoch"]).to_xarray()
        losses["best_epoch"] = losses.best_epoch.max("epoch")
        figures[str(method)] = figure(training.history, losses)
    return figures
