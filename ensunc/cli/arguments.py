"""From a command's flags to the tables, inputs and predictions that they name."""

from pathlib import Path
from typing import Any

import xarray as xr

import ensunc
from ensunc.analysis.streaming import has_findings
from ensunc.cli.topics import Flags, destination
from ensunc.data.findings import UNNAMED
from ensunc.errors import InputError
from ensunc.inputs.feature_files import FeatureTable
from ensunc.predictions.read import NETCDF
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_output
from ensunc.storage.files import paths_in

Args = dict[str, Any]
_INPUT_FLAGS = (
    "source",
    "files",
    "grades",
    "adjudicated",
    "case_table",
    "features",
    "images",
    "validation",
    "labels",
    "sample",
)


def take(args: Args, flags: Flags | list[str]) -> Args:
    """Remove these arguments from `args`, and return those that were given."""
    names = flags if isinstance(flags, list) else [destination(*item) for item in flags.items()]
    return {name: args.pop(name) for name in names if name in args}


def row_flags(options: Args) -> Args:
    """The flags for the grades table that apply to the other tables too."""
    return {name: options[name] for name in ("case", "where") if name in options}


def read_inputs(args: Args, rows: Args) -> None:
    if (level := args.pop("case_level", None)) is not None and "images" in args:
        args["images"] = ensunc.read_images(args["images"], case_level=level)
    if "features" in args:
        args["features"] = FeatureTable(args["features"], **rows)


def check_outputs(args: Args) -> None:
    """Refuse to write a file over an input, over a run's own file, or over another output."""
    inputs = [path for flag in _INPUT_FLAGS for path in paths_in(args.get(flag))]
    outputs = [args[flag] for flag in ("out", "suspects", "by_rater") if flag in args]
    if len({Path(out).expanduser().resolve() for out in outputs}) < len(outputs):
        raise InputError(f"{outputs[0]} is given for two outputs. Give each its own file.")
    for out in outputs:
        check_output(out, inputs)


def finding_flags(options: Args) -> Args:
    return {name: options[name] for name in ("finding", "findings") if name in options}


def read_scores(path: Path | str, options: Args) -> xr.Dataset | xr.DataTree:
    """--finding is about the grades too, and a file that names its findings has no need of it."""
    if Path(path).suffix.lower() in NETCDF and has_findings([str(path)], {}):
        options = {name: value for name, value in options.items() if name != "finding"}
    return ensunc.read_predictions(path, **options)


def as_in_the_run(run: RunFolder, table: Args) -> Args:
    """Complete the flags for a table of new grades with the run's cut points and findings."""
    findings = run.grades_by_finding()
    if run.plan.settings.on_masks:
        structures = run.grades["grade"].values[1:].tolist()
        return ({"classes": structures} if structures != ["foreground"] else {}) | table
    if run.plan.settings.answers == "measurements":
        return {"continuous": True} | table
    binned = {name: ds for name, ds in findings.items() if "bins" in ds.attrs}
    flags: Args = {}
    if binned:
        bins = {name: ds.attrs["bins"] for name, ds in binned.items()}
        classes = {name: ds.grade.values.tolist() for name, ds in binned.items()}
        flags = {"bins": bins.get(UNNAMED, bins), "classes": classes.get(UNNAMED, classes)}
    flags |= table
    attrs = next(iter(findings.values())).attrs
    if "finding_column" not in attrs:
        return flags
    names = [ds.attrs["columns"]["finding"] for ds in findings.values()]
    column = flags.pop("finding", attrs["finding_column"])
    chosen = flags.pop("findings", names)
    if UNNAMED not in findings:
        return flags | ({"finding": column} if column else {"findings": chosen})
    # This is the folder of one finding, inside a run of several.
    if column:
        return flags | {"where": [*flags.get("where", ()), f"{column}={names[0]}"]}
    return {"grade": names[0]} | flags


def print_device(args: Args) -> None:
    from ensunc.models.device import choose_device, describe_device

    print(f"Device: {describe_device(choose_device(args.get('device')))}.", flush=True)
