"""Put a study's results into words: its page, its tables for a paper, and its closing lines."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, as_result
from ensunc.errors import InputError, prefix_messages, warn
from ensunc.evaluate.all_targets import default_score
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.read import ImagesLike, as_images
from ensunc.measures.reliability import may_judge_epistemic
from ensunc.report.page import part_of_page, write_page
from ensunc.report.sections import Section, overview
from ensunc.report.summary import describe_data, describe_grades, describe_images
from ensunc.runs.plan import StudyPlan
from ensunc.runs.results import FindingResults
from ensunc.wording.comparison import as_lines, caveat, headline_scores
from ensunc.wording.evidence import answer
from ensunc.wording.reliability import describe_reliability, reliability_warnings
from ensunc.wording.tables import named_table, table_of

Results = Mapping[str, FindingResults]
_OVERVIEW_HEADINGS = {
    "target": "target",
    "score": "score",
    "auc": "AUC (95% interval)",
    "second": "after a first grade",
}
_DIVERSITY = {
    "laplace": ", with its own random draw of what the training data leave open",
    "bootstrap": ", with its own random weight for each group",
    "seeds": "",
}


def write_study_page(
    path: Path,
    plan: StudyPlan,
    results: Results,
    gallery: Images | None,
    by: list[str] | None = None,
) -> None:
    findings = {name: each.grades for name, each in results.items()}
    summary = describe_data(plan, findings) + describe_images(plan)
    parts = {}
    for name, each in results.items():
        # With several findings, the summary of the whole study is at the top of the page.
        own_summary = summary if name == UNNAMED else describe_grades(plan, each.grades)
        with prefix_messages(name):
            parts[name] = _finding_section(each, own_summary, gallery, by, brief=name != UNNAMED)
    write_page(path, parts, summary, plan.notes)


def _finding_section(
    results: FindingResults,
    summary: list[str],
    gallery: Images | None,
    by: list[str] | None,
    brief: bool,
) -> Section:
    return part_of_page(
        results.comparisons,
        results.grades,
        measure=results.plan.settings.measure,
        chosen=results.choice.scores,
        summary=summary + _describe_training(results),
        notes=results.plan.notes + _describe_missing_evidence(results),
        images=gallery,
        curve=results.evidence.curve,
        withheld=results.evidence.withheld,
        reseeded=results.evidence.reseeded,
        history=results.history,
        by=by,
        brief=brief,
    )


def _describe_training(results: FindingResults) -> list[str]:
    plan, methods = results.plan, list(results.held_out)
    members = results.held_out[methods[0]].sizes["member"]
    how = "each from its own seed"
    if plan.two_stage:
        how = "heads on the prelogits of a classifier trained first"
    elif plan.trains_backbone:
        how = "trained end to end"
    how += _DIVERSITY[results.held_out[methods[0]].attrs["settings"].get("diversity") or "seeds"]
    return [
        f"{members} members for each of {', '.join(methods)}, {how}; seed {plan.settings.seed}.",
        f"The study uses {default_score(methods)} unless another score is significantly better on "
        "the validation cases.",
    ]


def _describe_missing_evidence(results: FindingResults) -> list[str]:
    plan, evidence, notes = results.plan, results.evidence, []
    if plan.evidence and evidence.curve is None:
        notes.append("There are too few training cases for a learning curve.")
    if plan.evidence and evidence.withheld is None:
        notes.append(
            "No kind of case was withheld: that takes two members, and enough other cases."
        )
    runs = len(evidence.repeats) + 1
    if runs < plan.repeats:
        notes.append(f"Only {runs} of {plan.repeats} runs could be trained.")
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


def paper_tables(results: Results) -> list[pd.DataFrame]:
    """Format the comparison on the main target, and the quality of the classifiers."""
    comparisons = {}
    qualities: dict[str, dict[str, xr.Dataset]] = {}
    for name, each in results.items():
        with prefix_messages(name):
            comparisons[name] = _main_comparison(each)
        for method, table in each.comparisons.qualities.items():
            qualities.setdefault(method, {})[name] = table
    tables = [table_of(as_result(comparisons))]
    if qualities:
        by_method = {method: as_result(by_finding) for method, by_finding in qualities.items()}
        tables.append(named_table(by_method, "Method"))
    return tables


def closing_lines(results: Results) -> list[str]:
    """Return what is printed when a study ends: one finding's scores, or a row for each finding."""
    first = next(iter(results.values()))
    if UNNAMED in results:
        lines = _describe_scores(first)
    else:
        rows = {
            name: overview(each.comparisons, each.choice.scores) for name, each in results.items()
        }
        table = pd.DataFrame(rows).T[list(_OVERVIEW_HEADINGS)]
        lines = [table.rename(columns=_OVERVIEW_HEADINGS).to_string()]
    return [*lines, caveat(_main_comparison(first))]


def _describe_scores(results: FindingResults) -> list[str]:
    table, held_out = _main_comparison(results), results.comparisons.held_out
    withheld, reliability = results.evidence.withheld, results.reliability
    scores = headline_scores(table, held_out.models, held_out.classifier)
    lines = as_lines(table, scores, may_judge_epistemic(reliability))
    if reliability is None:
        return lines
    if withheld is not None:
        score, epistemic = results.choice.scores["unread"], f"{reliability.method}_epistemic"
        lines.append(f"\nExtra ensembles were trained without {withheld.attrs['kind']}.")
        lines.append(answer(table, withheld, score, epistemic, reliability.ranks_poorly))
    warned = reliability_warnings(reliability)
    return lines + [line for line in describe_reliability(reliability) if line not in warned]


def warn_of_unreliable(results: Results) -> None:
    for name, each in results.items():
        with prefix_messages(name):
            for message in reliability_warnings(each.reliability) if each.reliability else ():
                warn(message)


def _main_comparison(results: FindingResults) -> xr.Dataset:
    return next(iter(results.comparisons.tables.values()))
