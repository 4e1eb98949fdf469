"""Each command, with its summary and its flags."""

import argparse
from typing import NamedTuple, get_args

from ensunc.cli.recipes import REPRODUCTIONS, TRAINING_RECIPES
from ensunc.cli.topics import (
    CUTOFF,
    DEVICE,
    FINDINGS,
    HARDWARE,
    IMAGES,
    NEW_CASES,
    OPENING,
    PREDICTIONS,
    ROWS,
    SEED,
    STUDY,
    TABLE,
    THUMBNAILS,
    TRAINING,
    Flags,
    converter,
    flag,
    pick,
)
from ensunc.cli.worklists import parse_readers
from ensunc.config.values import FLOATS, LIST
from ensunc.evaluate.targets import TARGETS
from ensunc.hints import Goal
from ensunc.measures.spread import DISTANCES, MEASURES
from ensunc.objectives import method_names


class Command(NamedTuple):
    summary: str
    flags: Flags
    # Further flags, under the headings that they have in the command's help.
    groups: dict[str, Flags]


def _out(help: str, metavar: str, required: bool = True) -> Flags:
    return {"--out": flag(help, metavar, required=required)}


_RUN: Flags = {"run": flag("A run folder.", "RUN")}
_GRADES_ARGUMENT: Flags = {
    "grades": flag(
        "A CSV, XLSX, JSON or Parquet table of grades, or a file for each rater. Masks are a "
        "table of case, rater and path, or a folder with a subfolder for each rater.",
        "GRADES",
        nargs="+",
    )
}
_GRADES_FLAG: Flags = {
    "--grades": flag("A table of grades or of masks, or a file for each rater.", "FILE", nargs="+")
}
_FILES: Flags = {
    "files": flag(
        "NetCDF, NumPy or CSV predictions, or a folder with a file for each member.",
        "FILE",
        nargs="+",
    )
}
_TOLERANCE: Flags = {
    "--tolerance": TRAINING["--tolerance"]
    | {"help": "Measurements agree if they differ by at most this. By default, as in training."}
}
_READERS = {"reading the table": TABLE, "reading predictions": PREDICTIONS}

_STUDY_FLAGS: Flags = {
    **_GRADES_ARGUMENT,
    **{name: keywords for name, keywords in STUDY.items() if name != "--grades"},
    "--out": STUDY["--out"] | {"required": True, "metavar": "RUN"},
    "--config": flag("A TOML file with any of these flags. Those given here override it.", "FILE"),
}
_REFER_FLAGS: Flags = {
    "source": flag(
        "A run folder, or a file of predictions. With --goal label it may be left out.",
        "RUN|FILE",
        nargs="?",
    ),
    **NEW_CASES,
    **_out("Where to write the list.", "FILE.csv|.nc"),
    "--budget": flag("Refer this share, or this number, of the cases.", "10%"),
    "--rate": flag(
        "Refer the cases above the cut-off that this share of validation cases exceeds.", "10%"
    ),
    "--miss": flag("Refer as few cases as will miss this share of disputes, on average.", "10%"),
    "--goal": flag(
        "Find disputes, which is the default, or improve the final label.", choices=get_args(Goal)
    ),
    "--enough": flag("Leave out the cases that have this many readings.", "N", type=int),
    "--method": flag("Use this score, and not the study's choice.", choices=method_names()),
    "--validation": flag("Validation predictions, for --rate or --miss with a file.", "FILE"),
    **_GRADES_FLAG,
    **_TOLERANCE,
    **CUTOFF,
    "--readers": flag(
        "Deal the referred cases to these readers, each with the most cases that they can take. "
        "Nobody gets a case that they have read.",
        "Ann=50,Bo=30",
        type=parse_readers,
    ),
    "--worklists": flag("A folder for each reader's list, which shows no earlier grades.", "DIR"),
    **OPENING,
}
_BY: Flags = {
    "--by": flag("The case columns, such as site, that define subgroups.", "A,B", type=LIST.parse)
}
_POSITIVE: Flags = {
    "--cutoff": flag(
        "The lowest grade that counts as positive, for sensitivity and specificity. With several "
        "findings, put FINDING= in front to set it for one.",
        "GRADE",
    )
}
_VALIDATE_FLAGS: Flags = {
    **_RUN,
    "--grades": _GRADES_FLAG["--grades"] | {"required": True},
    **NEW_CASES,
    **_out("A folder for the report and the predictions.", "DIR"),
    "--rate": flag(
        "Test the threshold that refers this share of the study's validation cases. The default is "
        "10%%.",
        "10%",
    ),
    **_POSITIVE,
    **_BY,
    **THUMBNAILS,
    **OPENING,
}
_CONSENSUS_FLAGS: Flags = {
    **_GRADES_ARGUMENT,
    **_out("Where to write the labels.", "FILE.csv|.nc"),
    "--run": flag(
        "A run folder or a file of predictions, whose model also votes.", "RUN|FILE", dest="source"
    ),
    "--suspects": flag("Also list the readings that are likeliest to be wrong.", "FILE.csv"),
    "--use-adjudicated": flag(
        "Give adjudicated cases that grade, and learn the raters' accuracy from them. This is the "
        "default if --adjudicated is given.",
        action=argparse.BooleanOptionalAction,
    ),
    **NEW_CASES,
    **OPENING,
}
_AUDIT_FLAGS: Flags = {
    "labels": flag("The file of labels that `ensunc consensus` wrote.", "LABELS"),
    "--budget": flag(
        "Draw a sample of this many cases. The default is 200, unless --sample is given.",
        "N",
        type=int,
    ),
    "--sample": flag(
        "A sample whose column adjudicated is filled in. With --budget too, its answers are copied "
        "into the new, larger sample.",
        "FILE",
    ),
    "--precision": flag(
        "The wanted half-width of the interval. The default is 0.02, or 2 percentage points.",
        "X",
        type=float,
    ),
    **SEED,
    **_out(
        "Where to write the new sample, or else the labels with their corrected confidence.",
        "FILE.csv",
        required=False,
    ),
}
_REPLAY_FLAGS: Flags = {
    "source": flag("A run folder, or a file of predictions.", "RUN|FILE"),
    **_GRADES_FLAG,
    "--budgets": flag(
        "The mean numbers of readings per case.", "1,1.25,1.5,2,3", type=converter(FLOATS)
    ),
    "--reference-raters": flag(
        "The raters who voted in the reference, whose readings are not used.",
        "A,B",
        type=LIST.parse,
    ),
    "--margin": flag(
        "How many more wrong labels a cheaper policy may give and still count as a saving. The "
        "default is 0.01, or 1 percentage point.",
        "X",
        type=float,
    ),
    **SEED,
    **_out("Also write the table.", "FILE.csv|.nc", required=False),
}
_COMPARE_FLAGS: Flags = {
    **_FILES,
    **_GRADES_FLAG,
    "--target": flag(
        "What to predict. The default is pairs if the number of raters varies, and else disagree. "
        "For masks, it is overlap.",
        choices=TARGETS,
    ),
    "--distance": flag("Rank against this distance to the adjudicated grade.", choices=DISTANCES),
    **pick(TRAINING, "threshold"),
    **_TOLERANCE,
    **CUTOFF,
    "--by": flag("Give the results for each value of this case column, such as site.", "COLUMN"),
    **SEED,
    **_out("Also write the table.", "FILE.csv|.nc|.md|.tex", required=False),
}
_DECOMPOSE_FLAGS: Flags = {
    **_FILES,
    "--measure": flag(
        "The measure of uncertainty. The default is entropy or, for measurements, variance.",
        choices=MEASURES,
    ),
    **_out("Write each case's parts.", "FILE.nc|.csv", required=False),
}
_GRADES_FLAGS: Flags = {
    **_GRADES_ARGUMENT,
    **pick(TRAINING, "measure", "threshold"),
    **_out("Also write the votes or the measurements.", "FILE.nc|.csv", required=False),
    "--by-rater": flag(
        "Also write each rater's accuracy and bias, or offset and precision.", "FILE.csv|.nc"
    ),
}
_EMBED_FLAGS: Flags = {
    "--images": IMAGES["--images"] | {"required": True},
    **pick(NEW_CASES, "case-level"),
    **_out("The file to write. The default is features.npz.", "FILE.npz", required=False),
    **pick(TRAINING, "network", "weights", "image-size", "precision"),
    **pick(STUDY, "crop", "window", "decoding", "plane", "dicom"),
    "--layers": flag(
        "Whether to keep several of the backbone's layers, which is the default, or only the "
        "last, for a file a fifth as large.",
        choices=("several", "last"),
    ),
    **DEVICE,
}
_REPORT_FLAGS: Flags = {
    **_RUN,
    **IMAGES,
    **THUMBNAILS,
    **_out("Where to write it. A .md or .tex file gets its tables.", "FILE.html", required=False),
    **_BY,
    **_POSITIVE,
}
_EXPORT_FLAGS: Flags = {
    "run": flag("A run folder, or a folder that Ensemble.save wrote.", "RUN"),
    **_out("The file to write. Its description goes beside it, as JSON.", "FILE.pt2|.onnx"),
    "--method": flag("Export this method, and not the study's choice.", choices=method_names()),
    "--finding": flag("The finding to export, if there are several.", "NAME"),
    "--score": flag("Add each case's score for referral as a second output.", action="store_true"),
    "--rate": flag(
        "The referral threshold is the score that this share of validation cases exceeds. The "
        "default is 10%%.",
        "10%",
    ),
    **pick(OPENING, "network"),
}
_RECIPE_FLAGS: Flags = {
    "name": flag(
        "Without a name, the recipes are listed. `ensunc recipe NAME --help` lists one's flags.",
        choices=[*TRAINING_RECIPES, *REPRODUCTIONS],
        nargs="?",
        default=None,
    ),
    "flags": flag(
        "The recipe's flags, or --copy DIR to copy it for editing.", nargs=argparse.REMAINDER
    ),
}
_MAPS: Flags = {
    "--maps": flag(
        "For a study of masks, also write each case's mask and maps as files for a viewer.",
        action="store_true",
    )
}
_MEMBER: Flags = {"--member": flag("Train only this member, counted from 0.", "K", type=int)}

COMMANDS = {
    "demo": Command(
        "run a study of a simulated clinic",
        _out("A new folder. The default is demo.", "DIR", required=False) | DEVICE,
        {},
    ),
    "study": Command(
        "train ensembles, and compare them on held-out cases",
        _STUDY_FLAGS,
        {"reading the table": TABLE, "training": TRAINING, "hardware": HARDWARE},
    ),
    "train": Command("train a prepared study's members", _RUN | _MEMBER | OPENING | HARDWARE, {}),
    "gather": Command("write a study's results and report", _RUN | OPENING | THUMBNAILS, {}),
    "predict": Command(
        "predict new cases",
        _RUN | NEW_CASES | _out("A folder for the NetCDF files.", "DIR") | _MAPS | ROWS | OPENING,
        {},
    ),
    "refer": Command("list the cases that need a second reading", _REFER_FLAGS, _READERS),
    "validate": Command(
        "test a finished study on an external cohort", _VALIDATE_FLAGS, {"reading the table": TABLE}
    ),
    "consensus": Command("give each case a final label or value", _CONSENSUS_FLAGS, _READERS),
    "audit": Command("measure how many final labels are wrong", _AUDIT_FLAGS, {}),
    "replay": Command(
        "test strategies for rereading on recorded readings", _REPLAY_FLAGS, _READERS
    ),
    "compare": Command("compare predictions with grades", _COMPARE_FLAGS, _READERS),
    "decompose": Command(
        "split uncertainty into its sources",
        _DECOMPOSE_FLAGS,
        {"reading predictions": PREDICTIONS | ROWS | FINDINGS | pick(TABLE, "classes")},
    ),
    "grades": Command(
        "say what a table holds and how well its raters agree",
        _GRADES_FLAGS,
        {"reading the table": TABLE},
    ),
    "embed": Command("turn images into a file of features, once", _EMBED_FLAGS, {}),
    "export": Command("write a trained ensemble for torch or ONNX", _EXPORT_FLAGS, {}),
    "report": Command("write a study's report again", _REPORT_FLAGS, {}),
    "check": Command("test this machine's device against its CPU, and time it", DEVICE, {}),
    "recipe": Command("list, run or copy the recipes", _RECIPE_FLAGS, {}),
}
