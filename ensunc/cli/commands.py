"""One function for each command. Torch is loaded only by those that need it."""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import ensunc
from ensunc.cli.flags import PREDICTIONS, ROWS, TABLE, Flags
from ensunc.cli.output import (
    comparison_table,
    each_finding_of,
    print_each,
    ranking_lines,
    votes_table,
    write_result,
)
from ensunc.errors import InputError
from ensunc.evaluate.wording import as_lines, caveat
from ensunc.files import existing, paths_in
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.grades.summary import summarise
from ensunc.inputs.feature_files import FeatureTable
from ensunc.measures.split import threads
from ensunc.measures.spread import threshold_for
from ensunc.results.foreign import NETCDF
from ensunc.study.outputs import check_output
from ensunc.study.streaming import decompose_files, has_findings
from ensunc.tables.read import conditions

Args = dict[str, Any]
_INPUT_FLAGS = ("source", "files", "grades", "adjudicated", "features", "images", "validation")


def _take(args: Args, flags: Flags | list[str]) -> Args:
    names = (
        flags
        if isinstance(flags, list)
        else [about.get("dest", flag[2:]) for flag, about in flags.items()]
    )
    return {name: args.pop(name) for name in names if name in args}


def _rows(options: Args) -> Args:
    """The flags for the grades table that apply to the other tables too."""
    return {name: options[name] for name in ("case", "where") if name in options}


def _read_inputs(args: Args, rows: Args) -> None:
    if (level := args.pop("case_level", None)) is not None and "images" in args:
        args["images"] = ensunc.read_images(args["images"], case_level=level)
    if "features" in args:
        args["features"] = FeatureTable(args["features"], **rows)


def _check_out(args: Args) -> None:
    """For the commands that write one file."""
    if "out" in args:
        named = (args.get(flag) for flag in _INPUT_FLAGS)
        check_output(args["out"], [path for given in named for path in paths_in(given)])


def _findings(options: Args) -> Args:
    return {name: options[name] for name in ("finding", "findings") if name in options}


def _read_scores(path: Path | str, options: Args) -> xr.Dataset:
    """--finding is about the grades too, and a file that names its findings has no need of it."""
    if Path(path).suffix.lower() in NETCDF and has_findings([str(path)], {}):
        options = {name: value for name, value in options.items() if name != "finding"}
    return ensunc.read_predictions(path, **options)


def _as_in_the_run(run: "ensunc.Study", table: Args) -> Args:
    """The flags for a table of new grades, with the run's findings and cut points."""
    datasets = each_finding_of(run.grades)
    binned = {name: ds for name, ds in datasets.items() if "bins" in ds.attrs}
    bins = {name: ds.attrs["bins"] for name, ds in binned.items()}
    classes = {name: ds.grade.values.tolist() for name, ds in binned.items()}
    stored: Args = (
        {"bins": bins.get("", bins), "classes": classes.get("", classes)} if binned else {}
    )
    first = next(iter(datasets.values())).attrs
    if "finding_column" not in first:
        return stored | table
    flags, names = stored | table, [ds.attrs["columns"]["finding"] for ds in datasets.values()]
    column = flags.pop("finding", first["finding_column"])
    chosen = flags.pop("findings", names)
    if "" not in datasets:
        return flags | ({"finding": column} if column else {"findings": chosen})
    if column:  # One finding's own run.
        return flags | {"where": [*flags.get("where", ()), f"{column}={names[0]}"]}
    return {"grade": names[0]} | flags


def _print_device(args: Args) -> None:
    from ensunc.models.device import choose_device, describe_device

    print(f"Device: {describe_device(choose_device(args.get('device')))}.", flush=True)


def _load_training() -> None:
    """Torch takes seconds to import. On a first run, another core compiles meanwhile."""
    if threads() > 1 and "torch" not in sys.modules:
        code = "from ensunc.train.compiled import compile_ahead; compile_ahead()"
        with subprocess.Popen([sys.executable, "-P", "-c", code], stderr=subprocess.DEVNULL):
            import_module("ensunc.study.run")


def demo(args: Args) -> None:
    _load_training()
    import_module("ensunc.study.demo").demo(args.pop("out", "demo"), **args)


def study(args: Args) -> None:
    table = _take(args, TABLE)
    grades = ensunc.read_grades(args.pop("grades"), **table)
    _read_inputs(args, _rows(table))
    _load_training()
    ensunc.run_study(grades, args.pop("out"), raters=args.pop("panel_size", None), **args)


def train(args: Args) -> None:
    ensunc.Study(args.pop("run"), **_take(args, ["device"])).train(**args)


def gather(args: Args) -> None:
    _print_device(args)
    ensunc.Study(args.pop("run"), **_take(args, ["device"])).gather(**args)


def predict(args: Args) -> None:
    _print_device(args)
    run = ensunc.Study(args.pop("run"), **_take(args, ["device"]))
    _read_inputs(args, _take(args, ROWS))
    print("Wrote", ", ".join(map(str, run.predict(args.pop("out"), **args).values())))


def refer(args: Args) -> None:
    _check_out(args)
    source, out, table, reading = (
        existing(args.pop("source")),
        args.pop("out"),
        _take(args, TABLE),
        _take(args, PREDICTIONS),
    )
    if source.is_dir() and args.keys() & {"images", "features"}:
        _print_device(args)
    run = ensunc.Study(source, **_take(args, ["device"])) if source.is_dir() else None
    if "grades" in args:
        flags = _as_in_the_run(run, table) if run else table
        args["given"] = ensunc.read_grades(args.pop("grades"), **flags)
    if unused := _take(
        args, ["validation"] if run else ["images", "features", "method", "device", "case_level"]
    ):
        raise InputError(
            f"--{next(iter(unused))} is for {'a file' if run else 'a run folder'}. Leave it out."
        )
    if run:
        _read_inputs(args, _rows(table))
        column = next(iter(each_finding_of(run.grades).values())).attrs.get("finding_column")
        if column and column in conditions(table.get("where")):
            raise InputError(
                f"To count only some findings, give --findings, not --where {column}=."
            )
        listed = run.refer(findings=table.get("findings"), **args)
    else:
        reading |= _rows(table) | _findings(table) | _take(table, ["classes"])
        if "validation" in args:
            args["validation"] = _read_scores(args["validation"], reading)
        listed = ensunc.refer(_read_scores(source, reading), **args)
    ensunc.write_csv(listed, out)
    by = f" by {listed.attrs['method']}" if run else ""
    print(
        f"Refer {listed.refer.sum():,} of {len(listed):,} cases{by}; doubtful scores: "
        f"{listed.doubtful.sum():,}. List: {out}"
    )


def compare(args: Args) -> None:
    _check_out(args)
    files, out, table = (
        [Path(file) for file in args.pop("files")],
        args.pop("out", None),
        _take(args, TABLE),
    )
    reading = _take(args, PREDICTIONS) | _rows(table) | _findings(table)
    if table.keys() - {"case", "where", "finding", "findings"} and "grades" not in args:
        raise InputError("Those flags describe a table of grades. Give it with --grades.")
    grades = ensunc.read_grades(args.pop("grades"), **table) if "grades" in args else None
    distinct = len({file.stem for file in files}) == len(files)
    scores = {
        file.stem if distinct else str(file.with_suffix("")): _read_scores(file, reading)
        for file in files
    }
    if "distance" in args:
        if extra := args.keys() - {"distance", "seed"}:
            raise InputError(
                f"--distance ranks cases, and takes no --{extra.pop()}. Leave one out."
            )
        judged = ensunc.rank(scores, grades, **args)
        print_each(judged, ranking_lines)
        write_result(judged, lambda ds: ds.drop_dims("raters").to_dataframe().reset_index(), out)
    else:
        judged = ensunc.compare(scores, grades, **args)
        print_each(judged, as_lines)
        write_result(judged, comparison_table, out)
    print(caveat(next(iter(each_finding_of(judged).values()))))


def decompose(args: Args) -> None:
    _check_out(args)
    measure, files, out = args.pop("measure", "entropy"), args.pop("files"), args.pop("out", None)
    title = f"Mean {measure}{' in bits' if measure == 'entropy' else ''}"
    if has_findings(files, args):
        parts = ensunc.decompose(ensunc.read_predictions(files, **args), measure=measure)
        write_result(parts, lambda ds: ds.to_dataframe().reset_index(), out)
        by_finding = {name: ds.mean().to_pandas() for name, ds in each_finding_of(parts).items()}
        print(f"{title}:", pd.DataFrame(by_finding).T.round(6).to_string(), sep="\n")
        return
    cases, means = decompose_files(files, out, measure, **args)
    print(f"{title} over {cases:,} cases:", means.round(6).to_string(), sep="\n")


def grades(args: Args) -> None:
    _check_out(args)
    graded = ensunc.read_grades(args["grades"], **_take(args, TABLE))
    measure = args.get("measure", "disagree")

    def lines(ds: xr.Dataset) -> list[str]:
        warn_of_tie_breaks(ds)
        return summarise(ds, measure, threshold_for(measure, args.get("threshold")))

    print_each(graded, lines)
    write_result(graded, votes_table, args.get("out"))


def embed(args: Args) -> None:
    out = args.setdefault("out", "features.npz")
    _check_out(args)
    _print_device(args)
    cases, width = ensunc.embed(args.pop("images"), **args).values.shape
    print(f"Wrote {width:,} features for each of {cases:,} images to {out}")


def report(args: Args) -> None:
    print("Report:", ensunc.write_report(args.pop("run"), **args))


def check(args: Args) -> None:
    import_module("ensunc.study.check").check(**args)


def recipe(args: Args) -> None:
    flags = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    flags.add_argument("--device")
    if "--help" not in args.get("flags", []):
        _print_device(vars(flags.parse_known_args(args.get("flags", []))[0]))
    import_module(f"ensunc.recipes.{args['name']}").main(args.get("flags", []))
