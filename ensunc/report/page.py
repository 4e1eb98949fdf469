"""The page, from comparisons that are already made."""

from typing import Any

import jinja2
import xarray as xr

from ensunc.evaluate import decision
from ensunc.evaluate.battery import Battery
from ensunc.evaluate.finding import CAVEAT
from ensunc.evaluate.trial import BASELINES
from ensunc.files import PathLike, replacing
from ensunc.inputs.images import Images
from ensunc.plot import draw
from ensunc.report import sections
from ensunc.report.pictures import figure
from ensunc.version import __version__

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


def write_page(
    path: PathLike,
    battery: Battery,
    datasets: dict[str, xr.Dataset],
    grades: xr.Dataset,
    *,
    measure: str,
    chosen: dict[str, str],
    summary: list[str],
    notes: list[str],
    images: Images | None,
    by: list[str] | None,
) -> None:
    """`datasets` hold the held-out cases; `chosen` is the score without and with a first grade."""
    lead, trial = next(iter(battery.trials.items()))
    main = [
        name
        for name in trial.scores
        if name in datasets or not name.startswith(tuple(f"{d}_" for d in datasets))
    ]
    main = [name for name in main if name not in BASELINES]
    curves = main + [name for name in ("uvc_epistemic", "raters") if name in trial.scores]
    content: dict[str, Any] = {
        "version": __version__,
        "questions": _QUESTIONS,
        "caveat": CAVEAT,
        "summary": summary,
        "notes": notes,
        "skipped": battery.skipped,
        "shared": any(ds.attrs.get("shared_backbone") for ds in datasets.values()),
        "budget": sections.budget(trial, main, chosen["unread"]),
        "tables": [sections.comparison(table) for table in battery.tables.values()],
        "roc": figure(draw.roc, trial, curves),
        "calibration": sections.calibration(battery, datasets, measure),
        "sources": datasets and sections.sources(datasets, trial, battery.tables[lead]),
        "by": sections.by_column(trial, chosen["unread"], by),
        "raters": sections.raters(grades),
        "half": decision.half_panel(trial, chosen["unread"]),
        "gallery": images and sections.gallery(trial, chosen["unread"], images),
    }
    if "second" in battery.trials and "read" in chosen:
        second = battery.trials["second"]
        names = [chosen["read"], *(name for name in BASELINES[1:] if name in second.scores)]
        content["after_first"] = sections.budget(second, names, chosen["read"])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ensunc", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "share": _formatter("{:.0%}"),
        "fixed": _formatter("{:z.3f}"),
        "count": "{:,}".format,
    }
    with replacing(path) as temporary:
        temporary.write_text(
            environment.get_template("page.html").render(content), encoding="utf-8"
        )


def _formatter(style: str) -> Any:
    return lambda value: style.format(value) if value == value else "n/a"
