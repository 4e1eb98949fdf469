"""Assemble the report's sections from finished comparisons, and write them as one HTML page."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import jinja2
import pandas as pd
import xarray as xr
from markupsafe import Markup

from ensunc.data.findings import UNNAMED
from ensunc.evaluate.all_targets import Comparisons
from ensunc.evaluate.decision import split_panel_auc
from ensunc.evaluate.reliability import reliability_of
from ensunc.evaluate.scored import FIRST_GRADE_BASELINES
from ensunc.hints import PathLike
from ensunc.inputs.images.collection import Images
from ensunc.measures.reliability import may_judge_epistemic
from ensunc.plot.scores import draw_roc
from ensunc.report import evidence, raters, sections
from ensunc.report.pictures import render_figure
from ensunc.storage.writing import atomic_write
from ensunc.version import __version__
from ensunc.wording.comparison import caveat

_QUESTIONS = {
    "pairs": "whether two of a case's raters differ",
    "first_two": "whether a case's first two readings differ",
    "second": "whether a second rater differs from a known first grade",
    "disagree": "whether a case's votes are split, by the measure disagree",
    "variance": "whether a case's grades lie far apart, by their variance",
    "entropy": "whether a case's votes are split, by their entropy",
    "majority": "whether the majority differs from the adjudicated grade",
    "median": "whether the median grade differs from the adjudicated grade",
}


def part_of_page(
    comparisons: Comparisons,
    grades: xr.Dataset,
    *,
    measure: str,
    chosen: dict[str, str],
    summary: list[str],
    notes: list[str],
    images: Images | None,
    by: list[str] | None,
    curve: pd.DataFrame | None = None,
    withheld: xr.Dataset | None = None,
    reseeded: xr.Dataset | None = None,
    history: pd.DataFrame | None = None,
    brief: bool = False,
) -> sections.Section:
    """Collect everything that the page shows for one finding.

    `grades` holds every case's. `chosen` names the recommended score before any reading, under
    "unread", and after the first, under "read". `brief`, which is for one of several findings,
    leaves out the sections on calibration, the sources of uncertainty, quality and the members.
    """
    held_out = comparisons.held_out
    classifier = held_out.classifier
    target, scored = next(iter(comparisons.scored.items()))
    table = comparisons.tables[target]
    score = chosen["unread"]
    source_names = list(held_out.sources)
    baselines = [name for name in (f"{classifier}_epistemic", "raters") if name in scored.scores]
    columns, further_columns = sections.choose_subgroup_columns(scored.grades, by)
    reliability = reliability_of(held_out, reseeded, curve)
    judge_epistemic = may_judge_epistemic(reliability)
    content: sections.Section = {
        "judge_epistemic": judge_epistemic,
        "overview": sections.overview(comparisons, chosen),
        "questions": _QUESTIONS,
        "methods": source_names,
        "caveat": caveat(table),
        "summary": summary,
        "notes": notes,
        "skipped": comparisons.skipped,
        "shared_backbone": any(model.record.shared_backbone for model in held_out.models.values()),
        "budget": sections.budget_section(comparisons, target, source_names, score),
        "tables": [
            sections.comparison_section(each, held_out, judge_epistemic)
            for each in comparisons.tables.values()
        ],
        "roc": render_figure(draw_roc, scored, source_names + baselines),
        "subgroups": {column: sections.subgroup_rows(scored, score, column) for column in columns},
        "further_columns": further_columns,
        "raters": raters.agreement_section(grades),
        "split_panel": split_panel_auc(scored, score),
    }
    if images:
        content["gallery"] = sections.gallery_section(scored, score, images)
    if reliability:
        content["epistemic"] = evidence.epistemic_section(comparisons, reliability, withheld, score)
    if classifier and curve is not None:
        content["curve"] = evidence.curve_section(curve, classifier, score)
    if "read" in chosen:
        content["replay"] = raters.replay_section(held_out, chosen["read"], grades)
    if "read" in chosen and "second" in comparisons.scored:
        second_scores = comparisons.scored["second"].scores
        names = [chosen["read"], *(name for name in FIRST_GRADE_BASELINES if name in second_scores)]
        content["after_first"] = sections.budget_section(comparisons, "second", names, names[0])
    if brief:
        return content

    content["calibration"] = sections.calibration_sections(comparisons, measure)
    if classifier:
        content["decomposition"] = sections.decomposition_section(scored, table)
    if classifier and not held_out.models[classifier].record.drawn_together:
        content["members"] = evidence.members_section(scored, classifier, score)
    if comparisons.qualities:
        content["quality"] = evidence.quality_section(comparisons)
    if history is not None:
        content["histories"] = evidence.history_figures(history)
    return content


def write_page(
    path: PathLike,
    parts: Mapping[str, sections.Section],
    summary: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> None:
    """Write the page. `parts` has one for each finding; `summary` and `notes` are about all."""
    template = _templates().get_template("finding.html")
    bodies = {name: Markup(template.render(part, finding=name)) for name, part in parts.items()}
    page = _templates().get_template("page.html")
    html = page.render(
        parts=parts,
        bodies=bodies,
        only_body=bodies.get(UNNAMED),
        summary=summary,
        notes=notes,
        version=__version__,
    )
    with atomic_write(path) as temporary:
        temporary.write_text(html, encoding="utf-8")


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ensunc", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _formatter("{:.0%}"),
        "percent1": _formatter("{:.1%}"),
        "decimals2": _formatter("{:z.2f}"),
        "decimals3": _formatter("{:z.3f}"),
        "thousands": "{:,}".format,
    }
    return environment


def _formatter(style: str) -> Callable[[float], str]:
    return lambda value: "n/a" if pd.isna(value) else style.format(value)
