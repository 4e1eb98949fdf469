"""Apply a finished study to an external cohort, and report what changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, as_result, for_finding, named_finding, require_findings
from ensunc.data.labels import as_text, positions
from ensunc.data.netcdf import load_dataset, save
from ensunc.errors import InputError, NothingToJudge, format_list, prefix_messages, warn
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.all_targets import compare_all
from ensunc.evaluate.external import Rules, changes, shared_target
from ensunc.grades.joined import on_scale_of
from ensunc.grades.privacy import without_paths
from ensunc.grades.shared_split import Findings, as_findings
from ensunc.grades.votes import case_variables
from ensunc.hints import Grade, Grades, PathLike
from ensunc.inputs.images.collection import Images
from ensunc.referral.request import Amount
from ensunc.report.evidence import cutoff_for
from ensunc.report.finding import FindingReport
from ensunc.report.page import Changes, write_page
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_output
from ensunc.study import reference
from ensunc.study.deploy import referral_rule
from ensunc.study.held_out import join_cases
from ensunc.study.new_cases import Block
from ensunc.tables.write import join_findings, write_csv
from ensunc.wording.external import QUESTION, describe_changes
from ensunc.wording.grades import summarise


@dataclass(frozen=True)
class ValidationRequest:
    out: Path
    rate: Amount
    cutoff: Grade | Mapping[str, Grade] | None
    by: list[str] | None


def output_files(run: RunFolder, out: Path) -> dict[str, Path]:
    names = ["report.html", "changes.csv", *(f"{method}.nc" for method in run.plan.methods)]
    return {Path(name).stem: out / name for name in names}


def check_outputs(run: RunFolder, out: Path, inputs: list[PathLike]) -> None:
    for path in (out, *output_files(run, out).values()):
        check_output(path, [run.path, *inputs])


def external_findings(run: RunFolder, grades: Grades) -> Findings:
    """Put the cohort's grades on the study's scales. Any split of its own has no meaning here."""
    given = as_findings(grades)
    findings = {}
    for name, folder in run.findings.items():
        graded = given.get(UNNAMED) if name == UNNAMED else named_finding(given, name)
        if graded is None and name == UNNAMED and folder.plan.finding:
            graded = named_finding(given, folder.plan.finding)
        if graded is not None:
            with prefix_messages(name):
                graded = without_paths(graded.drop_vars(["split", "fold"], errors="ignore"))
                findings[name] = on_scale_of(graded, folder.grades)
    wanted = [name or "one finding" for name in run.findings if name not in findings]
    if not findings:
        raise InputError(
            f"The study is about {format_list(wanted)}, and these grades are about "
            f"{format_list(name or 'one finding' for name in given)}. Read them with the same "
            "`finding` or `findings` as those of the study."
        )
    if wanted:
        warn(f"The cohort has no grades of {format_list(wanted)}, which is left out.")
    return findings


def validate(
    run: RunFolder,
    findings: Findings,
    blocks: Iterator[Block],
    gallery: Images | None,
    request: ValidationRequest,
) -> tuple[pd.DataFrame, list[str]]:
    """Write the files. Return the table of changes, and the sentences that sum it up."""
    require_findings(request.cutoff, list(findings), "cutoff")
    predicted = _join_blocks(list(blocks), findings)
    reports, changed = {}, {}
    for name, grades in findings.items():
        folder, settings = run.findings[name], run.plan.settings
        with prefix_messages(name):
            external = align_held_out(predicted[name], grades)
            own = {method: load_dataset(folder.held_out(method)) for method in predicted[name]}
            choice = folder.choice()
            rule = referral_rule(folder, choice.method(read=False), request.rate)
            assert rule.threshold is not None
            cutoff = cutoff_for(folder.grades, for_finding(request.cutoff, name))
            measure = reference.default_measure(folder)
            rules = Rules(choice.scores, measure, rule.threshold, cutoff)
            study = align_held_out(own, folder.grades)
            table = changes(study, external, rules)
            changed[name] = Changes(table, rule.rate)
            try:
                main = shared_target(study, external)
                comparisons = compare_all(external, settings.measure, settings.threshold, main=main)
            except NothingToJudge as error:
                warn(f"{error} The report has only what can be judged without disagreements.")
                continue
            summary = summarise(grades, settings.measure, settings.high_threshold)
            report = FindingReport(comparisons, grades, choice.scores, summary)
            reports[name] = replace(report, images=gallery, by=request.by, cutoff=cutoff)

    files = output_files(run, request.out)
    write_page(files["report"], reports, run.plan, changes=changed)
    for method in run.plan.methods:
        by_finding = {name: each[method] for name, each in predicted.items() if method in each}
        if by_finding:
            save(as_result(by_finding), files[method])
    table = join_findings({name: each.table for name, each in changed.items()})
    write_csv(table, files["changes"])
    lines = [QUESTION]
    for name, each in changed.items():
        lines.append(f"{name}: " * bool(name) + " ".join(describe_changes(each.table, each.rate)))
    return table.reset_index(drop=True), lines


def _join_blocks(blocks: list[Block], findings: Findings) -> dict[str, dict[str, xr.Dataset]]:
    """Give each method's predictions the cohort's votes and columns, as a study's own have."""
    predicted: dict[str, dict[str, xr.Dataset]] = {name: {} for name in findings}
    for name, grades in findings.items():
        for method in blocks[0][name]:
            ds = join_cases([block[name][method] for block in blocks])
            rows = positions(as_text(ds["case"].values), grades["case"].values)
            columns = case_variables(grades.isel(case=rows)).data_vars
            added = {key: column.variable for key, column in columns.items() if key not in ds}
            predicted[name][method] = ds.assign(added).assign_coords(grade=grades["grade"].values)
    return predicted
