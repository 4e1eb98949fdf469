"""Each command is one function here. Only those that need torch import it."""

import argparse
import json
import subprocess
import sys
from collections.abc import Hashable, Mapping
from importlib import import_module
from pathlib import Path

import pandas as pd
import xarray as xr

import ensunc
from ensunc.analysis.streaming import decompose_files, has_findings
from ensunc.cli.arguments import (
    Args,
    check_outputs,
    finding_flags,
    print_device,
    read_inputs,
    read_scores,
    row_flags,
    take,
)
from ensunc.cli.audit import audited_labels_table, write_audit_sample
from ensunc.cli.output import (
    agreement_lines,
    comparison_table,
    measurement_agreement_lines,
    measurements_table,
    print_each,
    ranking_lines,
    subgroup_lines,
    votes_table,
    write_result,
)
from ensunc.cli.recipes import REPRODUCTIONS, list_recipes, run_recipe
from ensunc.cli.topics import OPENING, PREDICTIONS, ROWS, TABLE
from ensunc.config.study import keywords_from_flags
from ensunc.config.table import GradeTable
from ensunc.data.findings import datasets_of
from ensunc.errors import InputError, format_list
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.grades.votes import holds_masks, holds_measurements
from ensunc.masks.agreement import mask_agreement
from ensunc.measures.resample import RESAMPLES
from ensunc.measures.spread import threshold_for
from ensunc.measures.threads import threads
from ensunc.predictions.regression import is_regression
from ensunc.runs.folder import RunFolder
from ensunc.storage.files import existing
from ensunc.wording import mask_answers
from ensunc.wording.comparison import as_lines, caveat
from ensunc.wording.grades import account_for_the_rest, rater_frame, summarise
from ensunc.wording.measurements import summarise_measurements
from ensunc.wording.names import UNCERTAINTY_PARTS

# With more readings, intervals take longer than reading the table, so they need --by-rater.
_MAX_READINGS_FOR_INTERVALS = 60_000


def _import_training() -> None:
    """Import torch, which takes seconds, while another process compiles the training kernels."""
    if threads() > 1 and "torch" not in sys.modules:
        code = "from ensunc.training.compiled import compile_ahead; compile_ahead()"
        with subprocess.Popen([sys.executable, "-P", "-c", code], stderr=subprocess.DEVNULL):
            import_module("ensunc.study.run")


def demo(args: Args) -> None:
    _import_training()
    import_module("ensunc.cli.demo").demo(args.pop("out", "demo"), **args)


def study(args: Args) -> None:
    keywords = keywords_from_flags(args)
    _ = keywords["grades"].grades  # A bad table is reported before the wait for torch.
    _import_training()
    ensunc.run_study(**keywords)


def train(args: Args) -> None:
    ensunc.Study(args.pop("run"), **take(args, OPENING)).train(**args)


def gather(args: Args) -> None:
    print_device(args)
    ensunc.Study(args.pop("run"), **take(args, OPENING)).gather(**args)


def predict(args: Args) -> None:
    print_device(args)
    run = ensunc.Study(args.pop("run"), **take(args, OPENING))
    read_inputs(args, take(args, ROWS))
    files = run.predict(**args).values()
    print(f"The predictions are in {format_list(files)}.")
    if args.get("maps"):
        print(f"The maps of {run.chosen['read']} for a viewer are in the folders beside them.")


def compare(args: Args) -> None:
    check_outputs(args)
    files, out = [Path(file) for file in args.pop("files")], args.pop("out", None)
    table = take(args, TABLE)
    read_options = take(args, PREDICTIONS) | row_flags(table) | finding_flags(table)
    if table.keys() - {"case", "where", "finding", "findings"} and "grades" not in args:
        raise InputError("Those flags describe a table of grades. Give it with --grades.")
    stems_differ = len({file.stem for file in files}) == len(files)
    scores = {
        file.stem if stems_differ else str(file.with_suffix("")): read_scores(file, read_options)
        for file in files
    }
    if any(map(is_regression, scores.values())):
        table.setdefault("continuous", True)
    grades = GradeTable(args.pop("grades"), table).grades if "grades" in args else None
    if "distance" in args:
        if extra := args.keys() - {"distance", "seed"}:
            raise InputError(
                f"--distance ranks cases, and takes no --{extra.pop()}. Leave one out."
            )
        result = ensunc.rank(scores, grades, **args)
        print_each(result, ranking_lines)
        write_result(result, lambda ds: ds.drop_dims("raters").to_dataframe().reset_index(), out)
    else:
        result = ensunc.compare(scores, grades, **args)
        print_each(result, subgroup_lines if "by" in args else as_lines)
        write_result(result, comparison_table, out)
    print(caveat(next(iter(datasets_of(result).values()))))


def decompose(args: Args) -> None:
    check_outputs(args)
    measure, files, out = args.pop("measure", None), args.pop("files"), args.pop("out", None)
    if has_findings(files, args):
        parts = ensunc.decompose(ensunc.read_predictions(files, **args), measure=measure)
        write_result(parts, lambda ds: ds.to_dataframe().reset_index(), out)
        by_finding = {
            name: {part: float(ds[part].mean()) for part in UNCERTAINTY_PARTS if part in ds}
            for name, ds in datasets_of(parts).items()
        }
        title = _mean_of(next(iter(datasets_of(parts).values())).attrs)
        print(f"{title}:", pd.DataFrame(by_finding).T.round(6).to_string(), sep="\n")
        return
    n_cases, means = decompose_files(files, out, measure, **args)
    print(f"{_mean_of(means.attrs)} over {n_cases:,} cases:")
    for name, mean in means.items():
        amount = f"{mean:.6g}" if means.attrs["measure"] == "variance" else f"{mean:.6f}"
        print(f"{name:<15}{amount:<9} {UNCERTAINTY_PARTS[str(name)]}")


def _mean_of(attrs: Mapping[Hashable, object]) -> str:
    units = "bits" if attrs["measure"] == "entropy" else attrs.get("units")
    return f"Mean {attrs['measure']}" + (f" in {units}" if units else "")


def grades(args: Args) -> None:
    check_outputs(args)
    votes = GradeTable(args["grades"], take(args, TABLE)).grades
    if holds_masks(votes):
        _describe_masks(votes, args)
        return
    if any(map(holds_measurements, datasets_of(votes).values())):
        _describe_measurements(votes, args)
        return
    measure = args.get("measure", "disagree")

    def summary_lines(ds: xr.Dataset) -> list[str]:
        warn_of_tie_breaks(ds)
        layout, *rest = summarise(ds, measure, threshold_for(measure, args.get("threshold")))
        return [layout, *account_for_the_rest(ds), *rest]

    print_each(votes, summary_lines)
    write_result(votes, votes_table, args.get("out"))
    readings = sum(int(ds.votes.sum()) for ds in datasets_of(votes).values())
    if "by_rater" not in args and readings > _MAX_READINGS_FOR_INTERVALS:
        print("For intervals and each rater's accuracy, give --by-rater FILE.csv.")
        return
    agreement = ensunc.agreement(votes)
    print_each(agreement, agreement_lines)
    write_result(agreement, lambda ds: rater_frame(ds).reset_index(), args.get("by_rater"))


def _describe_measurements(measurements: xr.Dataset | xr.DataTree, args: Args) -> None:
    if unused := args.keys() & {"measure", "threshold"}:
        raise InputError(
            f"`{unused.pop()}` is for grades, and these are measurements. Leave it out."
        )
    print_each(measurements, lambda ds: [*summarise_measurements(ds), *account_for_the_rest(ds)])
    write_result(measurements, measurements_table, args.get("out"))
    agreement = ensunc.agreement(measurements)
    print_each(agreement, measurement_agreement_lines)
    write_result(agreement, lambda ds: rater_frame(ds).reset_index(), args.get("by_rater"))


def _describe_masks(masks: xr.Dataset, args: Args) -> None:
    agreement = mask_agreement(masks, RESAMPLES, seed=0)
    print(*mask_answers.summarise_masks(masks), mask_answers.describe_overlap(agreement), sep="\n")
    if "rater" in agreement.dims:
        print(mask_answers.readers_table(agreement).rename_axis(None).to_string())
    elif "by_rater" in args:
        raise InputError("The masks name no raters. Leave `by_rater` out, or add a column rater.")
    for flag, dim in (("out", "case"), ("by_rater", "rater")):
        if flag in args:
            table = agreement[[name for name in agreement if agreement[name].dims == (dim,)]]
            write_result(table, lambda ds: ds.to_dataframe().reset_index(), args[flag])


def audit(args: Args) -> None:
    check_outputs(args)
    if "sample" in args and "budget" not in args:
        result = ensunc.audit(args["labels"], args["sample"], **take(args, ["precision"]))
        print_each(result, lambda each: [each.attrs["summary"]])
        write_result(result, audited_labels_table, args.get("out"))
    else:
        write_audit_sample(args)


def embed(args: Args) -> None:
    out = args.setdefault("out", "features.npz")
    check_outputs(args)
    print_device(args)
    n_images, n_features = ensunc.embed(args.pop("images"), **args).values.shape
    print(f"Wrote {n_features:,} features for each of {n_images:,} images to {out}.")


def export(args: Args) -> None:
    folder, out, opening = existing(args.pop("run")), args.pop("out"), take(args, OPENING)
    if RunFolder(folder).is_run():
        beside = ensunc.Study(folder, **opening).export(out, **args)
    elif "method" in args:
        raise InputError(f"{folder} is no study, so it has only one method. Leave `method` out.")
    else:
        beside = ensunc.Ensemble.load(folder, **opening).export(out, **args)
    described = json.loads(beside.read_text(encoding="utf-8"))
    print(f"Wrote the {described['method']} ensemble to {out}.")
    print(f"Its inputs, its classes and its referral threshold are described in {beside}.")


def report(args: Args) -> None:
    print(f"The report is in {ensunc.write_report(args.pop('run'), **args)}.")


def check(args: Args) -> None:
    import_module("ensunc.cli.check").check(**args)


def recipe(args: Args) -> None:
    name, flags = args["name"], args.get("flags", [])
    if name is None:
        list_recipes()
        return
    if name in REPRODUCTIONS and "--help" not in flags:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--device")
        print_device(vars(parser.parse_known_args(flags)[0]))
    run_recipe(name, flags)
