"""Put a study's results into words: its page, its tables for a paper, and its closing lines."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, as_result, for_finding, require_findings
from ensunc.errors import InputError, prefix_messages, warn
from ensunc.evaluate.compare import subgroup_table
from ensunc.evaluate.quality import quality_table
from ensunc.hints import Grade
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.read import ImagesLike, as_images
from ensunc.measures.significance import has_reliable_intervals
from ensunc.report.kinds import report_class
from ensunc.report.page import write_page
from ensunc.report.sections import overview
from ensunc.report.summary import describe_data, describe_grades, describe_images
from ensunc.runs.plan import StudyPlan
from ensunc.runs.results import FindingResults
from ensunc.wording.answers import BUDGET, QUESTIONS
from ensunc.wording.comparison import caveat, headline_scores, score_lines
from ensunc.wording.reliability import reliability_warnings
from ensunc.wording.tables import named_table, table_of

Results = Mapping[str, FindingResults]
Cutoff = Grade | Mapping[str, Grade] | None
_LINE_WIDTH = 100


def write_study_page(
    path: Path,
    plan: StudyPlan,
    results: Results,
    gallery: Images | None,
    by: list[str] | None = None,
    cutoff: Cutoff = None,
    names_cases: bool = True,
) -> list[str]:
    """Return the lines that a study ends with: a table of AUCs, and each answer in short."""
    require_findings(cutoff, list(results), "cutoff")
    findings = {name: each.grades for name, each in results.items()}
    summary = describe_data(plan, findings) + describe_images(plan)
    reports = {
        name: report_class(each.grades)(
            each.comparisons,
            each.grades,
            each.choice.scores,
            # With several findings, the summary of the whole study is given once.
            summary=summary if name == UNNAMED else describe_grades(plan, each.grades),
            notes=each.plan.notes + _describe_missing_evidence(each),
            evidence=each.evidence,
            history=each.history,
            images=gallery,
            names_cases=names_cases,
            by=by,
            cutoff=for_finding(cutoff, name),
        )
        for name, each in results.items()
    }
    answers = write_page(path, reports, plan, summary)

    first = next(iter(reports.values()))
    if UNNAMED in reports:
        held_out = first.comparisons.held_out
        lines = score_lines(
            first.table, headline_scores(first.table, held_out.models, held_out.classifier)
        )
    else:
        lines = [overview(reports).rename_axis(None).to_string()]
    for question, answer in zip(QUESTIONS, answers, strict=True):
        indented = textwrap.wrap(
            answer.lead, _LINE_WIDTH, initial_indent="  ", subsequent_indent="  "
        )
        lines += ["", question, *indented]
    return [*lines, "", *textwrap.wrap(caveat(first.table), _LINE_WIDTH)]


def _describe_missing_evidence(results: FindingResults) -> list[str]:
    plan, evidence, notes = results.plan, results.evidence, []
    if plan.evidence and evidence.curve is None and not plan.settings.on_masks:
        notes.append("There are too few training cases to test whether more of them would help.")
    is_one_split = plan.settings.on_masks and not (plan.folds or plan.split_given)
    if is_one_split and not has_reliable_intervals(results.comparisons.tables["overlap"]):
        notes.append("Run the study with `--folds 5`, so that every case is tested.")
    if plan.evidence and evidence.withheld is None:
        notes.append(
            "It was not tested whether the model recognises unfamiliar cases. That takes at least "
            "two networks, and enough cases to leave some out."
        )
    runs = len(evidence.repeats) + 1
    if runs < plan.repeats:
        notes.append(f"Only {runs} of the {plan.repeats} repeated runs could be trained.")
    return notes


def find_gallery(plan: StudyPlan, images: ImagesLike | None) -> Images | None:
    """Use the images that are given, or else those in the place where the study found them."""
    if images is not None:
        return as_images(images).read_as(plan.decode_options)
    try:
        return as_images(plan.images).read_as(plan.decode_options) if plan.images else None
    except InputError as error:
        warn(f"The report has no gallery: {error} Give the images' new place as `images`.")
        return None


def paper_tables(results: Results, by: list[str] | None, cutoff: Cutoff) -> list[pd.DataFrame]:
    """Format the comparison on the main target, the classifiers' quality, and any subgroups."""
    require_findings(cutoff, list(results), "cutoff")
    comparisons = {}
    qualities: dict[str, dict[str, xr.Dataset]] = {}
    subgroups: dict[str, dict[str, xr.Dataset]] = {column: {} for column in by or ()}
    for name, each in results.items():
        with prefix_messages(name):
            compared, positive = each.comparisons, for_finding(cutoff, name)
            comparisons[name] = compared.table
            for method, table in compared.qualities.items():
                if positive is not None:
                    table = quality_table(compared.held_out, method, positive)
                if method != each.choice.scores.get("read"):  # The readers are listed once.
                    table = table.drop_dims("rater", errors="ignore")
                qualities.setdefault(method, {})[name] = table
            for column, by_finding in subgroups.items():
                table = subgroup_table(compared.scored[compared.target], column, BUDGET)
                by_finding[name] = table.sel(score=list(each.held_out))
    tables = [table_of(as_result(comparisons))]
    if qualities:
        by_method = {method: as_result(by_finding) for method, by_finding in qualities.items()}
        rows = named_table(by_method, "Method").fillna({"Reader": "model"})
        tables.append(rows[[*rows.columns.drop(["Metric", "Value"]), "Metric", "Value"]])
    return tables + [table_of(as_result(by_finding)) for by_finding in subgroups.values()]


def warn_of_unreliable(results: Results) -> None:
    for name, each in results.items():
        with prefix_messages(name):
            for message in reliability_warnings(each.reliability) if each.reliability else ():
                warn(message)
