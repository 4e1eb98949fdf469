"""`FindingResults`: what a study found for one finding, and how a run folder stores it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, as_result
from ensunc.data.netcdf import load_dataset, save
from ensunc.errors import prefix_messages
from ensunc.evaluate import curve
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.all_targets import Comparisons, compare_all
from ensunc.evaluate.case_table import case_table
from ensunc.evaluate.reliability import reliability_of
from ensunc.measures.reliability import Reliability
from ensunc.runs.folder import Choice, RunFolder
from ensunc.runs.plan import StudyPlan
from ensunc.runs.scores import scores_of, write_scores
from ensunc.tables.write import join_findings, write_csv


@dataclass(frozen=True)
class Evidence:
    """What the extra ensembles showed."""

    # The learning curve, with a row for each method and number of training cases.
    curve: pd.DataFrame | None = None
    # How well each score finds the kind of case that was withheld from training.
    withheld: xr.Dataset | None = None
    # For the classifier, the rank correlation of its epistemic entropy between two seeds.
    reseeded: xr.Dataset | None = None
    # For each repeat of the study, each method's held-out predictions.
    repeats: list[dict[str, xr.Dataset]] = field(default_factory=list)


@dataclass(frozen=True)
class FindingResults:
    plan: StudyPlan
    grades: xr.Dataset
    # Each method's predictions for the test cases, and for the validation cases.
    held_out: dict[str, xr.Dataset]
    validation: dict[str, xr.Dataset]
    choice: Choice
    evidence: Evidence
    # The losses of each method, fold, member and epoch. Format 1 did not keep them.
    history: pd.DataFrame | None

    @cached_property
    def comparisons(self) -> Comparisons:
        settings = self.plan.settings
        held_out = align_held_out(self.held_out, self.grades)
        unsplit = self.grades.drop_vars(["split", "fold"], errors="ignore")
        repeats = [align_held_out(predictions, unsplit) for predictions in self.evidence.repeats]
        return compare_all(held_out, settings.measure, settings.threshold, settings.seed, repeats)

    @cached_property
    def reliability(self) -> Reliability | None:
        evidence = self.evidence
        return reliability_of(self.comparisons.held_out, evidence.reseeded, evidence.curve)

    @cached_property
    def scores(self) -> xr.Dataset:
        held_out, threshold = self.comparisons.held_out, self.plan.settings.high_threshold
        return scores_of(held_out, self.choice.target, threshold, self.choice.scores["unread"])

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return each CSV table that has any rows, by its name."""
        comparisons, evidence = self.comparisons, self.evidence
        threshold = self.plan.settings.high_threshold
        tables = {
            "cases": case_table(self.grades, comparisons.held_out, self.choice.target, threshold),
            "comparison": comparisons.frame(),
        }
        if comparisons.qualities:
            tables["quality"] = comparisons.quality_frame()
        if self.history is not None:
            tables["history"] = self.history
        if evidence.curve is not None:
            tables["curve"] = evidence.curve[curve.COLUMNS]
        if evidence.withheld is not None:
            aucs = evidence.withheld[["auc", "low", "high"]]
            tables["withheld"] = aucs.to_dataframe().reset_index()
        if self.reliability and len(checks := self.reliability.frame()):
            tables["epistemic"] = checks
        return tables


def write_results(run: RunFolder, results: Mapping[str, FindingResults]) -> None:
    """Replace any earlier results. Writing a folder's choice marks it as finished."""
    tables = {}
    for name, folder in run.findings.items():
        _remove_evidence(folder, run)
        _write_evidence(folder, results[name].evidence)
        with prefix_messages(name):
            write_scores({UNNAMED: results[name].scores}, folder.scores_file)
        _write_predictions(folder, {UNNAMED: results[name]})
        with prefix_messages(name):
            tables[name] = results[name].tables()
        _write_tables(folder, {UNNAMED: tables[name]})
    if UNNAMED not in results:  # The run folder has the findings together, as trees and tables.
        _write_tables(run, tables)
        write_scores({name: each.scores for name, each in results.items()}, run.scores_file)
        _write_predictions(run, results)


def _write_predictions(folder: RunFolder, results: Mapping[str, FindingResults]) -> None:
    for method in folder.plan.methods:
        trained = {name: each for name, each in results.items() if method in each.held_out}
        held_out = {name: each.held_out[method] for name, each in trained.items()}
        validation = {name: each.validation[method] for name, each in trained.items()}
        save(as_result(held_out), folder.held_out(method))
        save(as_result(validation), folder.validation(method))
    folder.write_choice(next(iter(results.values())).choice)


def _write_tables(folder: RunFolder, tables: Mapping[str, Mapping[str, pd.DataFrame]]) -> None:
    by_table: dict[str, dict[str, pd.DataFrame]] = defaultdict(dict)
    for finding, frames in tables.items():
        for table, frame in frames.items():
            by_table[table][finding] = frame
    for optional in ("quality", "epistemic"):
        folder.table(optional).unlink(missing_ok=True)
    for table, by_finding in by_table.items():
        write_csv(join_findings(by_finding), folder.table(table))


def _remove_evidence(folder: RunFolder, run: RunFolder) -> None:
    """Earlier evidence would describe other members."""
    for name in ("curve", "withheld"):
        if folder.evidence(name).exists():
            for path in (folder.table(name), run.table(name), folder.evidence(name)):
                path.unlink(missing_ok=True)
    for path in (*folder.path.glob("evidence/repeat-*.nc"), folder.evidence("reseeded")):
        path.unlink(missing_ok=True)


def _write_evidence(folder: RunFolder, evidence: Evidence) -> None:
    if evidence.curve is not None:
        save(evidence.curve.rename_axis("point").to_xarray(), folder.evidence("curve"))
    for name, table in (("withheld", evidence.withheld), ("reseeded", evidence.reseeded)):
        if table is not None:
            save(table, folder.evidence(name))
    for number, predictions in enumerate(evidence.repeats, 1):
        for method, ds in predictions.items():
            save(ds, folder.evidence(f"repeat-{number}-{method}"))


def read_results(run: RunFolder) -> dict[str, FindingResults]:
    run.require_finished()
    return {name: _read_finding(folder) for name, folder in run.findings.items()}


def _read_finding(folder: RunFolder) -> FindingResults:
    plan, history_file = folder.plan, folder.table("history")
    return FindingResults(
        plan,
        folder.grades,
        held_out={method: load_dataset(folder.held_out(method)) for method in plan.methods},
        validation={method: load_dataset(folder.validation(method)) for method in plan.methods},
        choice=folder.choice(),
        evidence=_read_evidence(folder),
        history=pd.read_csv(history_file) if history_file.exists() else None,
    )


def _read_evidence(folder: RunFolder) -> Evidence:
    files = [folder.evidence(name) for name in ("curve", "withheld", "reseeded")]
    points, withheld, reseeded = (load_dataset(file) if file.exists() else None for file in files)
    repeats: dict[str, dict[str, xr.Dataset]] = defaultdict(dict)
    for path in sorted(folder.path.glob("evidence/repeat-*-*.nc")):
        _, number, method = path.stem.split("-", 2)
        repeats[number][method] = load_dataset(path)
    curve_frame = None if points is None else points.to_dataframe()
    return Evidence(curve_frame, withheld, reseeded, list(repeats.values()))
