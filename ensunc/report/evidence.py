"""The report's details on the model: its uncertainty, learning curve, quality and members."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import labelled_parts
from ensunc.evaluate.members import auc_by_ensemble_size, split_half_correlation
from ensunc.evaluate.quality import quality_table
from ensunc.hints import Grade
from ensunc.measures.significance import beats_chance, value_at
from ensunc.measures.spread import pair_share
from ensunc.plot.classifier import draw_confusion, draw_reliability, draw_risk_coverage
from ensunc.plot.scores import draw_against_epistemic, draw_split
from ensunc.plot.training import draw_history, draw_learning_curve
from ensunc.predictions.layout import Layout
from ensunc.report.finding import FindingReport
from ensunc.report.pictures import Picture
from ensunc.wording import names
from ensunc.wording.comparison import format_auc
from ensunc.wording.evidence import describe_trend
from ensunc.wording.names import DIAGNOSTIC_METRICS, capitalised, in_cell, score_label, score_phrase
from ensunc.wording.reliability import describe_reliability

_MOST_READERS = 30
_SOURCES = {
    "between_raters": ("Readers differ on the same case", "a second opinion"),
    "hidden": ("The model misses something, which may not be in its inputs", "better inputs"),
    "epistemic": ("The model has seen too few similar cases", "more training cases"),
}


def reliability_paragraphs(report: FindingReport) -> list[str]:
    return describe_reliability(report.reliability) if report.reliability else []


def unfamiliar_table(report: FindingReport) -> pd.DataFrame:
    withheld = report.evidence.withheld
    assert withheld is not None
    wanted = [*report.comparisons.held_out.sources, report.epistemic, "distance"]
    aucs = {
        capitalised(score_label(x)): format_auc(withheld, x)
        for x in wanted
        if x in withheld["score"]
    }
    return pd.DataFrame({"AUC for the unfamiliar cases": aucs}).rename_axis("Score")


def sources_table(report: FindingReport) -> pd.DataFrame | None:
    """Only a panel model can tell the readers' own differences from what the inputs lack."""
    models = report.comparisons.held_out.models.values()
    panel = next((model for model in models if model.layout is Layout.MIXTURE), None)
    if panel is None:
        return None
    parts = panel.parts("disagree")
    rows = {
        source: {
            "Share": f"{parts[name].mean() / parts['total'].mean():.1%}",
            "What reduces it": cure,
        }
        for name, (source, cure) in _SOURCES.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Source")


def source_pictures(report: FindingReport) -> list[Picture]:
    held_out, scored = report.comparisons.held_out, report.scored
    panel = next((x for x in held_out.models.values() if x.layout is Layout.MIXTURE), None)
    model = panel or held_out.models[str(held_out.classifier)]
    if panel:
        parts = labelled_parts(panel.parts("disagree"), panel, "disagree")
    else:
        parts = labelled_parts(model.uncertainty, model, "entropy")
    pictures = [Picture(draw_split, (parts,), "The sources of uncertainty, case by case.")]
    if report.reliability and not report.reliability.ranks_poorly:
        score, epistemic = report.score, report.epistemic
        disputed = pair_share(scored.grades["votes"].values)[scored.target.case]
        correlation = value_at(report.table, "correlation", score=score, versus=epistemic)
        caption = (
            "Each dot is a test case. The rank correlation between the disagreement score and the "
            f"model's own uncertainty is {correlation:z.2f}."
        )
        data = (score, scored.scores[score], scored.scores[epistemic], disputed)
        pictures.append(Picture(draw_against_epistemic, data, caption))
    return pictures


def entropy_table(report: FindingReport) -> pd.DataFrame:
    rows = {
        capitalised(score_label(name)): {
            x.capitalize(): f"{y.mean():z.3f}" for x, y in model.uncertainty.items()
        }
        for name, model in report.comparisons.held_out.models.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Mean entropy, in bits")


def shares_backbone(report: FindingReport) -> bool:
    return any(x.record.shared_backbone for x in report.comparisons.held_out.models.values())


class Curve(NamedTuple):
    advice: list[str]
    pictures: list[Picture]


def learning_curve(report: FindingReport) -> Curve | None:
    points, classifier = report.evidence.curve, report.comparisons.held_out.classifier
    if points is None or classifier is None:
        return None
    # Only the AUC is comparable between methods, since dup's loss and entropy are not about grades.
    of_classifier, of_score = (
        points[points["method"] == name] for name in (classifier, report.score)
    )
    has_learnt = beats_chance(report.table, report.score)
    advice = [describe_trend(of_score, "auc_gain", has_learnt, "disagreement")]
    if (quality := report.comparisons.qualities.get(classifier)) is not None:
        metric, by_chance = ("r2", 0) if "r2" in quality["metric"] else ("auc", 0.5)
        has_learnt = value_at(quality, "low", metric=metric) > by_chance
        advice.append(describe_trend(of_classifier, "log_loss_gain", has_learnt, report.predicted))
    panels = [
        (
            points,
            "auc",
            "AUC for disagreement",
            "How well disagreement is predicted. Higher is better.",
        ),
        (
            of_classifier,
            "log_loss",
            "log loss (bits)",
            f"The error in predicting {report.predicted}. Lower is better.",
        ),
        (
            of_classifier,
            "epistemic",
            "epistemic uncertainty (bits)",
            "This should fall about as far as the log loss.",
        ),
    ]
    return Curve(advice, [Picture(draw_learning_curve, x[:3], x[3], is_small=True) for x in panels])


def _cells(
    table: xr.Dataset, metrics: tuple[str, ...], style: str | None = None, prefix: str = ""
) -> dict[str, str]:
    return {
        names.METRICS[metric]: in_cell(
            (value_at(table, prefix + end, metric=metric) for end in ("value", "low", "high")),
            style or names.metric_style(metric, value_at(table, "value", metric=metric)),
        )
        for metric in metrics
    }


def quality_frame(report: FindingReport) -> pd.DataFrame:
    columns = {}
    for method, table in report.comparisons.qualities.items():
        metrics = report.comparisons.predictions[method].metric_names
        columns[capitalised(score_label(method))] = _cells(table, metrics)
    return pd.DataFrame(columns)


def quality_pictures(report: FindingReport) -> list[Picture]:
    held_out = report.comparisons.held_out
    predictions = report.comparisons.predictions
    classifier = str(held_out.classifier)
    panels: list[tuple[Callable[..., object], object, str]] = [
        (
            draw_confusion,
            predictions[classifier],
            f"What {score_phrase(classifier)} predicted, for each grade that a reader gave.",
        ),
        (
            draw_reliability,
            predictions,
            "Below the dotted line, the model is too sure of itself. Larger dots hold more cases.",
        ),
        (
            draw_risk_coverage,
            predictions,
            "The error if the model grades only the cases that it is surest of.",
        ),
    ]
    return [Picture(draw, (data,), caption, is_small=True) for draw, data, caption in panels]


def cutoff_for(grades: xr.Dataset, named: Grade | None) -> Grade | None:
    """Of two grades, the higher is positive or, if they have no order, the rarer."""
    if named is not None or grades.sizes["grade"] != 2 or "grade" not in grades.coords:
        return named
    order = (
        grades["grade_value"].values if "grade_value" in grades else -grades["votes"].values.sum(0)
    )
    return str(grades["grade"].values[order.argmax()])


class Diagnosis(NamedTuple):
    positive: str
    reference: str
    table: pd.DataFrame
    # How many readers are not shown.
    further_readers: int


def diagnosis(report: FindingReport) -> Diagnosis | None:
    cutoff, model = cutoff_for(report.grades, report.cutoff), report.chosen.get("read")
    if cutoff is None or model is None:
        return None
    table = quality_table(report.comparisons.held_out, model, cutoff)
    cases = f"{table.attrs['cases']:,}"
    rows = [
        (
            capitalised(score_phrase(model)),
            {"Cases": cases} | _cells(table, DIAGNOSTIC_METRICS, ".0%"),
        )
    ]
    readers = table["rater_cases"].to_series() if "rater" in table.dims else pd.Series(dtype=int)
    for reader, count in readers.nlargest(_MOST_READERS).sort_index().items():
        cells = _cells(table.sel(rater=reader), DIAGNOSTIC_METRICS, ".0%", "rater_")
        rows.append((f"Reader {reader}", {"Cases": f"{count:,}"} | cells))
    frame = pd.DataFrame([cells for _, cells in rows], [name for name, _ in rows])
    positive = names.joined(table.attrs["positive"]).replace(" and ", " or ")
    return Diagnosis(
        positive, table.attrs["reference"], frame, max(0, len(readers) - _MOST_READERS)
    )


def member_tables(report: FindingReport) -> list[pd.DataFrame]:
    """Members that are drawn together cannot be divided into smaller ensembles."""
    held_out, scored = report.comparisons.held_out, report.scored
    classifier = held_out.classifier
    if classifier is None or held_out.models[classifier].record.drawn_together:
        return []
    score = report.score if report.score in held_out.models else classifier
    sizes = (
        auc_by_ensemble_size(scored, score, classifier).set_index("members").map("{:.3f}".format)
    )
    headings = [
        "AUC of the disagreement score",
        "AUC of the epistemic uncertainty",
        "Its mean, in bits",
    ]
    tables = [sizes.set_axis(headings, axis=1).rename_axis("Networks")]
    halves = {
        capitalised(score_label(name)): correlations
        for name, model in held_out.models.items()
        if (correlations := split_half_correlation(model, scored.target))
    }
    if halves:
        frame = pd.DataFrame.from_dict(halves, orient="index").map("{:z.2f}".format)
        frame = frame.set_axis(["By disagreement score", "By epistemic uncertainty"], axis=1)
        tables.append(frame.rename_axis("Rank correlation between two halves of the networks"))
    return tables


def history_pictures(report: FindingReport) -> list[Picture]:
    """Draw each method's losses by epoch, for the first fold."""
    history, pictures = report.history, []
    if history is None:
        return []
    for method, rows in history[history["fold"] == 0].groupby("method", sort=False):
        losses = rows.set_index(["member", "epoch"]).to_xarray()
        losses["best_epoch"] = losses.best_epoch.max("epoch")
        name = "the first stage" if method == "base" else score_phrase(str(method))
        pictures.append(Picture(draw_history, (losses,), f"The networks of {name}.", is_small=True))
    return pictures
