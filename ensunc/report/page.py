"""The page, from comparisons that are already made."""

from collections.abc import Callable, Mapping, Sequence

import jinja2
import pandas as pd
import xarray as xr
from markupsafe import Markup

from ensunc.evaluate import decision
from ensunc.evaluate.comparisons import Comparisons
from ensunc.evaluate.scored import BASELINES
from ensunc.hints import PathLike
from ensunc.inputs.images.collection import Images
from ensunc.plot import draw
from ensunc.report import evidence, sections
from ensunc.report import raters as programme
from ensunc.report.pictures import figure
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
    history: pd.DataFrame | None = None,
    brief: bool = False,
) -> sections.Section:
    """`grades` are those of every case; `chosen` is the score without and with a first grade.

    One of several findings is `brief`: it leaves out the parts on the members and the classifier.
    """
    lead, scored = next(iter(comparisons.scored.items()))
    main, models = list(comparisons.held_out.sources), comparisons.held_out.models
    curves = main + [
        name
        for name in (f"{comparisons.held_out.classifier}_epistemic", "raters")
        if name in scored.scores
    ]
    columns, further_columns = sections.columns_to_show(scored.grades, by)
    content: sections.Section = {
        "overview": sections.overview(comparisons, chosen),
        "questions": _QUESTIONS,
        "caveat": caveat(comparisons.tables[lead]),
        "summary": summary,
        "notes": notes,
        "skipped": comparisons.skipped,
        "shared": any(model.record.shared_backbone for model in models.values()),
        "budget": sections.budget(comparisons, lead, main, chosen["unread"]),
        "tables": [
            sections.comparison(table, comparisons.held_out)
            for table in comparisons.tables.values()
        ],
        "roc": figure(draw.roc, scored, curves),
        "calibration": [] if brief else sections.calibration(comparisons, measure),
        "sources": models and not brief and sections.sources(scored, comparisons.tables[lead]),
        "by": sections.by_column(scored, chosen["unread"], columns),
        "further_columns": further_columns,
        "raters": programme.raters(grades),
        "half": decision.half_panel(scored, chosen["unread"]),
        "gallery": images and sections.gallery(scored, chosen["unread"], images),
    }
    if classifier := comparisons.held_out.classifier:
        content["central"] = evidence.central(comparisons, withheld, chosen["unread"])
        if not brief:
            content["reliance"] = evidence.reliance(scored, classifier, chosen["unread"])
        if curve is not None:
            content["curve"] = evidence.curve(curve, classifier, chosen["unread"])
    if comparisons.qualities and not brief:
        content["quality"] = evidence.quality(comparisons)
    if history is not None and not brief:
        content["histories"] = evidence.histories(history)
    if "second" in comparisons.scored and "read" in chosen:
        second = comparisons.scored["second"]
        names = [chosen["read"], *(name for name in BASELINES[1:] if name in second.scores)]
        content["after_first"] = sections.budget(comparisons, "second", names, chosen["read"])
    if "read" in chosen:
        content["replay"] = programme.replay(comparisons.held_out, chosen["read"], grades)
    return content


def write_page(
    path: PathLike,
    parts: Mapping[str, sections.Section],
    summary: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> None:
    """`parts` are by finding, and the rest is about them all. A single one is under ""."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ensunc", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "share": _formatter("{:.0%}"),
        "fixed": _formatter("{:z.3f}"),
        "fine_share": _formatter("{:.1%}"),
        "short": _formatter("{:z.2f}"),
        "count": "{:,}".format,
    }
    template = environment.get_template("finding.html")
    bodies = {name: Markup(template.render(part, finding=name)) for name, part in parts.items()}
    page = environment.get_template("page.html").render(
        parts=parts, bodies=bodies, summary=summary, notes=notes, version=__version__
    )
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _formatter(style: str) -> Callable[[float], str]:
    return lambda value: style.format(value) if value == value else "n/a"
