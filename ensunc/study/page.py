"""`write_report`: the page for a run folder, or for any scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from ensunc.errors import InputError, warn
from ensunc.evaluate.battery import Battery, default_score, run_battery
from ensunc.evaluate.trial import line_up
from ensunc.files import PathLike, as_list
from ensunc.grades.summary import summarise
from ensunc.grades.votes import as_grades
from ensunc.inputs.images import Images, read_images
from ensunc.measures.spread import threshold_for
from ensunc.report.page import write_page
from ensunc.results.dataset import method_of
from ensunc.study.folder import RunFolder


def write_report(
    source: Any,
    grades: Any = None,
    *,
    out: PathLike | None = None,
    images: Any = None,
    thumbnails: bool = True,
    by: Sequence[str] | str | None = None,
) -> Path:
    """Write one self-contained HTML page, and return its path.

    Args:
        source: A run folder, or scores as `compare` takes them, with their `grades`.
        out: By default report.html, in the run folder or the current one.
        images: Where the gallery's images are, if not where the study found them.
        thumbnails: False leaves all images out, so that the page can be shared.
        by: Case columns to break the results down by. By default those with up to 20 values.
    """
    columns = None if by is None else as_list(by)
    if not isinstance(source, Mapping):
        folder = RunFolder(getattr(source, "folder", source))
        results = folder.results()
        return report_run(
            folder, results, judge_run(folder, results), out, images, thumbnails, columns
        )
    sources, held_out, _ = line_up(source, grades)
    datasets = {name: ds for name, ds in sources.items() if isinstance(ds, xr.Dataset)}
    attrs = next((ds.attrs for ds in datasets.values() if "measure" in ds.attrs), {})
    measure = attrs.get("measure", "disagree")
    threshold = threshold_for(measure, attrs.get("threshold"))
    every = held_out if grades is None else as_grades(grades)
    chosen = {"unread": default_score(sources)}
    if readers := [name for name, ds in datasets.items() if method_of(ds) != "dup"]:
        chosen["read"] = default_score(readers)
    path = Path(out or "report.html")
    write_page(
        path,
        run_battery(dict(sources), every, measure, threshold),
        datasets,
        every,
        measure=measure,
        chosen=chosen,
        summary=summarise(every, measure, threshold),
        notes=[],
        images=_images(images, None) if thumbnails and images is not None else None,
        by=columns,
    )
    return path


def _images(images: Any, crop: str | None) -> Images:
    return images if isinstance(images, Images) else read_images(images, crop=crop)


def judge_run(folder: RunFolder, results: dict[str, xr.Dataset]) -> Battery:
    settings = folder.settings
    return run_battery(
        results, folder.grades, settings["measure"], settings["threshold"], settings["seed"]
    )


def report_run(
    folder: RunFolder,
    results: dict[str, xr.Dataset],
    battery: Battery,
    out: PathLike | None,
    images: Any,
    thumbnails: bool,
    by: list[str] | None,
) -> Path:
    settings, chosen = folder.settings, folder.choice()["scores"]
    gallery = None
    if thumbnails and images is not None:
        gallery = _images(images, settings["crop"])
    elif thumbnails and settings["images"]:
        try:
            gallery = _images(settings["images"], settings["crop"])
        except InputError as error:
            warn(f"The report has no gallery: {error} Give the images' new place with --images.")
    members = next(iter(results.values())).sizes["member"]
    route = (
        "heads on the prelogits of a classifier trained first"
        if settings["two_stage"]
        else "trained end to end"
        if settings["options"]["finetune"]
        else "each from its own seed"
    )
    method = [
        f"{members} members for each of {', '.join(results)}, {route}; seed {settings['seed']}.",
        f"The study uses {default_score(results)} unless another score beats it on validation "
        "cases beyond noise.",
    ]
    path = Path(out or folder.report_file)
    write_page(
        path,
        battery,
        results,
        folder.grades,
        measure=settings["measure"],
        chosen=chosen,
        summary=settings["summary"] + method,
        notes=settings["notes"],
        images=gallery,
        by=by,
    )
    return path
