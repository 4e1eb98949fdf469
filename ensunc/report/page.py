"""Write the report as one HTML page: five answers, the details behind them, and the methods."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import jinja2
import pandas as pd
from markupsafe import Markup, escape

from ensunc.data.findings import UNNAMED
from ensunc.grades.votes import group_codes, readings
from ensunc.hints import PathLike
from ensunc.report import evidence, raters, sections
from ensunc.report.finding import Answer, FindingReport
from ensunc.report.methods import write_further_methods, write_methods
from ensunc.report.pictures import render_figure
from ensunc.report.several import pooled_answers
from ensunc.runs.plan import StudyPlan
from ensunc.storage.writing import atomic_write
from ensunc.version import __version__
from ensunc.wording import cautions, external, measurements, names
from ensunc.wording.answers import QUESTIONS


@dataclass(frozen=True)
class Changes:
    """What changed in an external cohort, for one finding. `rate` set the referral threshold."""

    table: pd.DataFrame
    rate: float


def write_page(
    path: PathLike,
    reports: Mapping[str, FindingReport],
    plan: StudyPlan | None = None,
    summary: Sequence[str] = (),
    changes: Mapping[str, Changes] | None = None,
) -> list[Answer]:
    """Return the page's answers. There are none if only `changes` could be worked out."""
    with names.method_names_for(reports[UNNAMED].table if UNNAMED in reports else None):
        return _write_page(path, reports, plan, summary, changes)


def _write_page(
    path: PathLike,
    reports: Mapping[str, FindingReport],
    plan: StudyPlan | None,
    summary: Sequence[str],
    changes: Mapping[str, Changes] | None,
) -> list[Answer]:
    answers = _answers(reports, plan, is_external=changes is not None) if reports else []
    html = (
        _templates()
        .get_template("page.html")
        .render(
            introduction=_introduction(reports, plan, is_external=changes is not None),
            questions=QUESTIONS,
            answers=answers,
            only=reports.get(UNNAMED),
            reports=reports,
            summary=summary,
            changes=changes,
            methods=write_methods(reports, plan, changes is not None) if reports else "",
            further_methods=write_further_methods(reports),
            version=__version__,
        )
    )
    with atomic_write(path) as temporary:
        temporary.write_text(html, encoding="utf-8")
    return answers


def _answers(
    reports: Mapping[str, FindingReport], plan: StudyPlan | None, is_external: bool
) -> list[Answer]:
    if UNNAMED in reports:
        *answers, last = reports[UNNAMED].answers
    else:
        *answers, last = pooled_answers(reports, plan.notes if plan else [])
    if plan and not is_external:
        last = replace(last, bullets=[*last.bullets[:-1], cautions.ONE_SOURCE, last.bullets[-1]])
    return [*answers, last]


def _introduction(
    reports: Mapping[str, FindingReport], plan: StudyPlan | None, is_external: bool
) -> str:
    if not reports:
        return ""
    first = next(iter(reports.values()))
    grades = first.grades
    raters = set(readings(grades)["rater"])
    kind = "simulated cases" if all(name.startswith("simulated") for name in raters) else "cases"
    text = f"This report is about {grades.sizes['case']:,} {kind}"
    if noun := names.groups_noun(grades):
        text += f" from {group_codes(grades).max() + 1:,} {noun}"
    if UNNAMED in reports:
        text += f". {first.describe_readings()}"
    else:
        text += f". Readers graded each case on {len(reports)} questions, called findings here."
    tested = first.comparisons.held_out.grades.sizes["case"]
    if plan:
        trained = "in an earlier study " if is_external else ""
        source = "images" if plan.backbone or plan.settings.on_masks else "data"
        text += (
            f" Models were trained {trained}to predict from a case's {source} whether readers "
            "would disagree on it."
        )
    if plan and plan.folds and not is_external:
        text += " Each case was tested with models that had not been trained on it."
    else:
        text += f" The predictions were tested on {tested:,} cases"
        text += " that the models had not been trained on." if plan else "."
    if (counted := max(each.table.attrs["cases"] for each in reports.values())) < tested:
        text += f" Disagreement could be judged on the {counted:,} that were read at least twice."
    return f"{text} CI stands for confidence interval."


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ensunc", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "percent": _formatter("{:.0%}"),
        "percent1": _formatter("{:.1%}"),
        "decimals2": _formatter("{:z.2f}"),
        "decimals3": _formatter("{:z.3f}"),
        "thousands": "{:,}".format,
        "prose": _with_flags,
        "label": names.score_label,
        "phrase": names.score_phrase,
        "svg": lambda picture: render_figure(picture),
    }
    modules = {"sections": sections, "evidence": evidence, "raters": raters, "external": external}
    environment.globals |= modules | {"names": names, "measurements": measurements}
    return environment


def _formatter(style: str) -> Callable[[float], str]:
    return lambda value: "n/a" if pd.isna(value) else style.format(value)


def _with_flags(text: str) -> Markup:
    """Show an argument that a message names, such as `folds`, as its flag."""
    pieces = re.split(r"`([a-z_]+)`", text)
    for place in range(1, len(pieces), 2):
        pieces[place] = Markup("<code>--{}</code>").format(pieces[place].replace("_", "-"))
    return Markup("").join(map(escape, pieces))
