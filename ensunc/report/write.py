"""`write_report`: the page for a run folder, or for any scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import xarray as xr

from ensunc.data.findings import UNNAMED, by_finding, for_finding, require_findings
from ensunc.errors import InputError, NothingToJudge, prefix_messages, warn
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.all_targets import compare_all, default_score
from ensunc.grades.answers import MaskFiles, are_masks, as_answers
from ensunc.hints import Grade, Grades, PathLike, Scores
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.read import ImagesLike, as_images
from ensunc.measures.spread import threshold_for
from ensunc.report.finding import FindingReport
from ensunc.report.kinds import report_class
from ensunc.report.page import write_page
from ensunc.report.study import Cutoff, find_gallery, paper_tables, write_study_page
from ensunc.report.summary import summarise_answers
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_output
from ensunc.runs.results import read_results
from ensunc.storage.files import as_list, paths_in
from ensunc.wording.tables import SUFFIXES as TABLE_SUFFIXES
from ensunc.wording.tables import write_tables


class HasFolder(Protocol):
    """A `Study`, named without importing torch."""

    folder: Path


def write_report(
    source: PathLike | HasFolder | Scores,
    grades: Grades | MaskFiles | None = None,
    *,
    out: PathLike | None = None,
    images: ImagesLike | None = None,
    thumbnails: bool = True,
    by: Sequence[str] | str | None = None,
    cutoff: Grade | Mapping[str, Grade] | None = None,
    tolerance: float | None = None,
) -> Path:
    """Write a report as one HTML page that needs no other file.

    Parameters
    ----------
    source : path, Study or mapping
        A run folder, a `Study`, or any scores in a form that `compare` takes.
    grades : Dataset, DataTree, DataFrame, path, array or Masks, optional
        The grades or masks that the scores are to be compared with. A run has its own.
    out : path, optional
        The default is report.html, in the run folder or else the current one. For a run, a name
        that ends in .md or .tex gets only its tables: AUCs, the classifiers' quality, and any
        subgroups that `by` names.
    images : path, list of paths, array or the result of read_images, optional
        The images for the gallery, if they are not where the study found them.
    thumbnails : bool, default True
        False leaves all images and case ids out, so that the page can be shared.
    by : str or list of str, optional
        The case columns to break the results down by. The default is the first 30 that have up to
        20 values.
    cutoff : grade or dict by finding, optional
        The lowest grade that counts as positive, for the sensitivity and the specificity of the
        model and of each reader. With only two grades, the page has these anyway.
    tolerance : float, optional
        For scores of measurements, the tolerance as in `compare`. A run has its own.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> write_report({"mine": [0.1, 0.9] * 30}, [[2, 0], [1, 1]] * 30, out="mine.html").name
    'mine.html'
    """
    columns = None if by is None else as_list(by)
    if out is not None:
        _require_replaceable(Path(out).expanduser())
    if are_masks(source):
        raise InputError("Give a run folder or predictions first, and any masks after them.")
    if isinstance(source, Mapping | xr.DataArray | xr.DataTree):
        path = Path(out or "report.html")
        check_output(path, [*paths_in(images), *paths_in(grades)])
        gallery = as_images(images) if thumbnails and images is not None else None
        _write_scores_page(path, source, grades, gallery, columns, cutoff, tolerance, thumbnails)
        return path
    if tolerance is not None:
        raise InputError("A run keeps its own `tolerance`. For another, give its results instead.")
    run = RunFolder(source.folder if hasattr(source, "folder") else source)
    path = Path(out or run.report_file)
    if path.expanduser().resolve() != run.report_file.resolve():
        check_output(path, [run.path, *paths_in(images)])
    results = read_results(run)
    if path.suffix.lower() in TABLE_SUFFIXES:
        write_tables(paper_tables(results, columns, cutoff), path)
    else:
        gallery = find_gallery(run.plan, images) if thumbnails else None
        write_study_page(path, run.plan, results, gallery, columns, cutoff, thumbnails)
    return path


def _require_replaceable(path: Path) -> None:
    if path.suffix.lower() in (".html", ".htm", *TABLE_SUFFIXES):
        return
    if not path.is_file():
        warn(f"{path} will hold an HTML page. For tables alone, end the name in .md or .tex.")
        return
    with path.open("rb") as file:
        is_page = file.read(9) in (b"", b"<!doctype")
    if not is_page:
        raise InputError(f"{path} is not a report, and would be lost. Give another `out`.")


def _write_scores_page(
    path: Path,
    scores: Scores,
    grades: Grades | MaskFiles | None,
    gallery: Images | None,
    by: list[str] | None,
    cutoff: Cutoff,
    tolerance: float | None,
    names_cases: bool,
) -> None:
    if path.suffix.lower() in TABLE_SUFFIXES:
        raise InputError("For tables of scores, give the result of compare to write_table.")
    reports = {}
    for name, given in by_finding({"scores": scores, "grades": grades}):
        with prefix_messages(name):
            try:
                reports[name] = _report_of(given["scores"], given["grades"], tolerance)
            except NothingToJudge as error:
                warn(f"{error} It is left out.")
    reports = reports or {UNNAMED: _report_of(scores, grades, tolerance)}
    if UNNAMED not in reports and any("votes" not in each.grades for each in reports.values()):
        raise InputError("A report is about one measurement. Pick it from the tree by its name.")
    require_findings(cutoff, list(reports), "cutoff")
    shown = {
        name: replace(
            x, images=gallery, names_cases=names_cases, by=by, cutoff=for_finding(cutoff, name)
        )
        for name, x in reports.items()
    }
    write_page(path, shown)


def _report_of(
    scores: Scores, grades: Grades | MaskFiles | None, tolerance: float | None
) -> FindingReport:
    held_out = align_held_out(scores, grades, tolerance)
    models = held_out.models
    record = next((model.record for model in models.values() if model.record.measure), None)
    measure = (record and record.measure) or "disagree"
    threshold = threshold_for(measure, record.threshold if record else None)
    all_grades = held_out.grades if grades is None else as_answers(grades)
    chosen = {"unread": default_score(held_out.sources)}
    if classifiers := [name for name, model in models.items() if model.uses_readings]:
        chosen["read"] = default_score(classifiers)
    comparisons = compare_all(held_out, measure, threshold)
    if (tolerance := held_out.grades.attrs.get("tolerance")) != all_grades.attrs.get("tolerance"):
        all_grades = all_grades.assign_attrs(tolerance=tolerance, tolerance_was_chosen=False)
    summary = summarise_answers(all_grades, measure, threshold)
    return report_class(all_grades)(comparisons, all_grades, chosen, summary)
