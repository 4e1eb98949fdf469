"""`write_report`: the page for a run folder, or for any scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import GradeModel
from ensunc.data.findings import as_result, by_finding
from ensunc.errors import InputError, NothingToJudge, prefix_messages, warn
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.comparisons import Comparisons, compare_all, default_score
from ensunc.grades.votes import as_grades
from ensunc.hints import Grades, PathLike, Scores
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.read import ImagesLike, as_images
from ensunc.measures.spread import threshold_for
from ensunc.report.page import part_of_page, write_page
from ensunc.report.sections import Section
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_output
from ensunc.runs.plan import StudyPlan
from ensunc.storage.files import as_list, paths_in
from ensunc.study.evidence import Evidence
from ensunc.wording import tables as typeset
from ensunc.wording.grades import summarise


class HasFolder(Protocol):
    """A `Study`, named without importing torch."""

    folder: Path


def write_report(
    source: PathLike | HasFolder | Scores,
    grades: Grades | None = None,
    *,
    out: PathLike | None = None,
    images: ImagesLike | None = None,
    thumbnails: bool = True,
    by: Sequence[str] | str | None = None,
) -> Path:
    """Write one self-contained HTML page, and return its path.

    Args:
        source: A run folder or a `Study`; or scores, as `compare` takes them.
        grades: The grades that go with scores.
        out: By default report.html, in the run folder or the current one. For a run, a name that
            ends in .md or .tex gets its comparison and quality tables alone.
        images: Where the gallery's images are, if not where the study found them.
        thumbnails: False leaves all images out, so that the page can be shared.
        by: Case columns to break the results down by. By default the first 30 that have up to
            20 values.

    >>> write_report({"mine": [0.1, 0.9] * 30}, [[2, 0], [1, 1]] * 30, out="mine.html").name
    'mine.html'
    """
    columns = None if by is None else as_list(by)
    if not isinstance(source, Mapping | xr.DataArray | xr.DataTree):
        folder = RunFolder(source.folder if hasattr(source, "folder") else source)
        path = Path(out or folder.report_file)
        check_output(
            path, [folder.path, *paths_in(images), *(folder.plan.images or ())], folder.report_file
        )
        folder.choice()
        judged = {}
        for name, each in (folder.findings or {"": folder}).items():
            with prefix_messages(name):
                judged[name] = Judged.of(each)
        if path.suffix.lower() in typeset.SUFFIXES:
            typeset.write_tables(_tables(judged), path)
            return path
        gallery = gallery_of(folder, images) if thumbnails else None
        return report_run(folder, judged, path, gallery, columns)
    path = Path(out or "report.html")
    if path.suffix.lower() in typeset.SUFFIXES:
        raise InputError("For tables of scores, give the result of compare to write_table.")
    check_output(path, [*paths_in(images), *paths_in(grades)])
    gallery = as_images(images) if thumbnails and images is not None else None
    parts = {}
    for name, given in by_finding({"scores": source, "grades": grades}):
        with prefix_messages(name):
            try:
                parts[name] = _part_of_scores(
                    given["scores"], given["grades"], gallery, columns, True
                )
            except NothingToJudge as error:
                warn(f"{error} It is left out.")
    write_page(path, parts or {"": _part_of_scores(source, grades, gallery, columns, False)})
    return path


def _part_of_scores(
    source: Scores, grades: Grades | None, images: Images | None, by: list[str] | None, brief: bool
) -> Section:
    held_out = align_held_out(source, grades)
    models = held_out.models
    record = next((model.record for model in models.values() if model.record.measure), None)
    measure = (record and record.measure) or "disagree"
    threshold = threshold_for(measure, record.threshold if record else None)
    every = held_out.grades if grades is None else as_grades(grades)
    chosen = {"unread": default_score(held_out.sources)}
    if of_grades := [name for name, model in models.items() if isinstance(model, GradeModel)]:
        chosen["read"] = default_score(of_grades)
    return part_of_page(
        compare_all(held_out, measure, threshold),
        every,
        measure=measure,
        chosen=chosen,
        summary=summarise(every, measure, threshold),
        notes=[],
        images=images,
        by=by,
        brief=brief,
    )


@dataclass(frozen=True)
class Judged:
    """A finished study of one finding, with what its results show."""

    folder: RunFolder
    comparisons: Comparisons
    evidence: Evidence

    @classmethod
    def of(cls, folder: RunFolder) -> "Judged":
        plan, evidence = folder.plan, Evidence.read(folder)
        held_out = align_held_out(folder.results(), folder.grades)
        unsplit = folder.grades.drop_vars(["split", "fold"], errors="ignore")
        repeats = [align_held_out(results, unsplit) for results in evidence.repeats]
        return cls(
            folder,
            compare_all(held_out, plan.measure, plan.threshold, plan.seed, repeats),
            evidence,
        )


def _tables(judged: Mapping[str, Judged]) -> list[pd.DataFrame]:
    """The comparison on the leading target, and the classifiers' quality."""
    leading = {name: next(iter(each.comparisons.tables.values())) for name, each in judged.items()}
    qualities: dict[str, dict[str, xr.Dataset]] = {}
    for name, each in judged.items():
        for method, table in each.comparisons.qualities.items():
            qualities.setdefault(method, {})[name] = table
    tables = [typeset.table_of(as_result(leading))]
    if by_method := {method: as_result(each) for method, each in qualities.items()}:
        tables.append(typeset.named_table(by_method, "Method"))
    return tables


def _history(folder: RunFolder) -> pd.DataFrame | None:
    return pd.read_csv(folder.history_file) if folder.history_file.exists() else None


def _missing_evidence(plan: StudyPlan, evidence: Evidence) -> list[str]:
    notes = []
    if plan.evidence and evidence.curve is None:
        notes.append("There are too few training cases for a learning curve.")
    if plan.evidence and evidence.withheld is None:
        notes.append(
            "No kind of case was withheld: that takes two members, and enough other cases."
        )
    if len(evidence.repeats) + 1 < plan.repeats:
        notes.append(f"Only {len(evidence.repeats) + 1} of {plan.repeats} runs could be trained.")
    return notes


def gallery_of(folder: RunFolder, images: ImagesLike | None) -> Images | None:
    """The images that are given, or else those that the study found."""
    plan = folder.plan
    if images is not None:
        return as_images(images).read_as(plan.reading)
    try:
        return as_images(plan.images).read_as(plan.reading) if plan.images else None
    except InputError as error:
        warn(f"The report has no gallery: {error} Give the images' new place with --images.")
        return None


def report_run(
    folder: RunFolder,
    judged: Mapping[str, Judged],
    path: Path,
    gallery: Images | None,
    by: list[str] | None = None,
) -> Path:
    """`judged` is by finding; a study of one has it under ""."""
    parts = {name: _part_of_run(each, gallery, by, bool(name)) for name, each in judged.items()}
    write_page(path, parts, folder.plan.summary, folder.plan.notes)
    return path


def _part_of_run(
    judged: Judged, gallery: Images | None, by: list[str] | None, brief: bool
) -> Section:
    folder, comparisons, evidence = judged.folder, judged.comparisons, judged.evidence
    plan, models = folder.plan, comparisons.held_out.models
    members = next(iter(models.values())).ds.sizes["member"]
    bootstrapped = plan.settings_of(plan.methods[0], False).diversity != "seeds"
    route = "each from its own seed"
    if plan.two_stage:
        route = "heads on the prelogits of a classifier trained first"
    elif plan.trains_backbone:
        route = "trained end to end"
    if bootstrapped:
        route += ", with its own random weight for each group"
    method = [
        f"{members} members for each of {', '.join(models)}, {route}; seed {plan.seed}.",
        f"The study uses {default_score(models)} unless another score beats it on validation "
        "cases beyond noise.",
    ]
    return part_of_page(
        comparisons,
        folder.grades,
        measure=plan.measure,
        chosen=folder.choice().scores,
        summary=plan.summary + method,
        notes=plan.notes + _missing_evidence(plan, evidence),
        images=gallery,
        curve=evidence.curve,
        withheld=evidence.withheld,
        history=_history(folder),
        by=by,
        brief=brief,
    )
