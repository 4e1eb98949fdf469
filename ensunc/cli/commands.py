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
from ensunc.errors import InputError
from ensunc.evaluate.wording import as_lines, caveat, left_out_in_words
from ensunc.files import existing, paths_in
from ensunc.grades.agreement import warn_of_tie_breaks
from ensunc.grades.summary import summarise
from ensunc.inputs.feature_files import FeatureTable
from ensunc.measures.split import threads
from ensunc.measures.spread import threshold_for
from ensunc.study.outputs import check_output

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


def _read_features(args: Args, rows: Args) -> None:
    if "features" in args:
        args["features"] = FeatureTable(args["features"], **rows)


def _check_out(args: Args) -> None:
    """For the commands that write one file."""
    if "out" in args:
        named = (args.get(flag) for flag in _INPUT_FLAGS)
        check_output(args["out"], [path for given in named for path in paths_in(given)])


def _write(ds: xr.Dataset, frame: pd.DataFrame, out: str | None) -> None:
    if out:
        ensunc.save(ds, out) if out.endswith(".nc") else ensunc.write_csv(frame, out)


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
    _read_features(args, _rows(table))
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
    _read_features(args, _take(args, ROWS))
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
        if run and "bins" in run.grades.attrs:
            table = {
                "bins": run.grades.attrs["bins"],
                "classes": run.grades.grade.values.tolist(),
            } | table
        args["given"] = ensunc.read_grades(args.pop("grades"), **table)
    if unused := _take(args, ["validation"] if run else ["images", "features", "method", "device"]):
        raise InputError(
            f"--{next(iter(unused))} is for {'a file' if run else 'a run folder'}. Leave it out."
        )
    if run:
        _read_features(args, _rows(table))
        listed = run.refer(**args)
    else:
        reading |= _rows(table) | _take(table, ["classes"])
        if "validation" in args:
            args["validation"] = ensunc.read_predictions(args["validation"], **reading)
        listed = ensunc.refer(ensunc.read_predictions(source, **reading), **args)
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
    reading = _take(args, PREDICTIONS) | _rows(table)
    if table.keys() - {"case", "where"} and "grades" not in args:
        raise InputError("Those flags describe a table of grades. Give it with --grades.")
    grades = ensunc.read_grades(args.pop("grades"), **table) if "grades" in args else None
    distinct = len({file.stem for file in files}) == len(files)
    scores = {
        file.stem if distinct else str(file.with_suffix("")): ensunc.read_predictions(
            file, **reading
        )
        for file in files
    }
    if "distance" in args:
        if extra := args.keys() - {"distance", "seed"}:
            raise InputError(
                f"--distance ranks cases, and takes no --{extra.pop()}. Leave one out."
            )
        judged = ensunc.rank(scores, grades, **args)
        frame = judged.drop_dims("raters").to_dataframe()
        print(
            frame.round(3).to_string(),
            "worth: the number of raters who rank the cases as well.",
            *filter(None, [left_out_in_words(judged.attrs)]),
            caveat(judged),
            sep="\n",
        )
    else:
        judged = ensunc.compare(scores, grades, **args)
        frame = judged.drop_dims("versus").to_dataframe()
        frame.index = pd.MultiIndex.from_product(
            [[judged.attrs["target"]], frame.index], names=["target", "score"]
        )
        print(*as_lines(judged), caveat(judged), sep="\n")
    _write(judged, frame.reset_index(), out)


def decompose(args: Args) -> None:
    from ensunc.study.streaming import decompose_files

    _check_out(args)
    measure = args.pop("measure", "entropy")
    cases, means = decompose_files(args.pop("files"), args.pop("out", None), measure, **args)
    print(
        f"Mean {measure}{' in bits' if measure == 'entropy' else ''} over {cases:,} cases:",
        means.round(6).to_string(),
        sep="\n",
    )


def grades(args: Args) -> None:
    _check_out(args)
    graded = ensunc.read_grades(args["grades"], **_take(args, TABLE))
    measure = args.get("measure", "disagree")
    print(*summarise(graded, measure, threshold_for(measure, args.get("threshold"))), sep="\n")
    warn_of_tie_breaks(graded)
    if out := args.get("out"):
        votes = graded.votes
        columns = [f"votes_{grade}" for grade in graded.grade.values]
        frame = pd.DataFrame(votes.values, columns=columns, copy=False)
        frame.insert(0, "case", graded.case.values)
        _write(graded, frame, out)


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
