"""Every flag. One that is not given is not passed on, so the library holds the only defaults."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, get_args

from ensunc.evaluate.targets import TARGETS
from ensunc.findings import OTHERS
from ensunc.grades.layouts import LAYOUTS
from ensunc.hints import Augment, Crop, Decoding, Diversity, Precision, Scaling, Schedule
from ensunc.measures.spread import DISTANCES, MEASURES
from ensunc.objectives import method_names
from ensunc.version import __version__

RECIPES = ("gaussians", "blur", "retina", "entropy")
METHODS = method_names()
Flags = dict[str, dict[str, Any]]


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def numbers(text: str) -> list[float]:
    return [float(word) for word in _words(text)]


def widths(text: str) -> list[int]:
    return [int(word) for word in _words(text) if word]


def class_weights(text: str) -> str | dict[str, float]:
    if "=" not in text:
        return text
    return {name: float(weight) for name, _, weight in (w.rpartition("=") for w in _words(text))}


def _flag(help: str, metavar: str | None = None, **more: Any) -> dict[str, Any]:
    return {"help": help} | ({"metavar": metavar} if metavar else {}) | more


def _switch(help: str) -> dict[str, Any]:
    return _flag(help, action="store_true")


ROWS: Flags = {
    "--case": _flag("the column of case ids, or several that together make one", "A[,B]"),
    "--where": _flag("keep only these rows; may be repeated", "COLUMN=VALUE", action="append"),
}
CLASSES: Flags = {
    "--classes": _flag(
        "every grade of the scale; FINDING=A,B,C for one of several", "A,B,C", type=_words
    )
}
FINDINGS: Flags = {
    "--finding": _flag("the column that says which of several findings a row is about", "COLUMN"),
    "--findings": _flag("the columns of several findings, one for each", "A,B", type=_words),
}
TABLE: Flags = (
    ROWS
    | FINDINGS
    | CLASSES
    | {
        "--layout": _flag("a row per reading, a column per rater, or counts", choices=LAYOUTS),
        "--rater": _flag("the column that says who read", "COLUMN"),
        "--grade": _flag("the column of grades", "COLUMN"),
        "--raters": _flag("the columns of a table with a column per rater or grade", "A,B,C"),
        "--group": _flag("the column of patients or slides, kept in one split", "COLUMN"),
        "--adjudicated": _flag("reference grades", "COLUMN|FILE"),
        "--split": _flag("a column of train, validation and test", "COLUMN"),
        "--order": _flag("the column that gives the order of readings", "COLUMN"),
        "--ordered": _flag(
            "whether the grades run from lowest to highest; findings' names may follow",
            action=argparse.BooleanOptionalAction,
        ),
        "--bins": _flag("cut points that turn scores into grades", "25,50,75", type=numbers),
        "--missing": _flag("further cells that mean no reading", "A,B", type=_words),
        "--header": _flag(
            "whether there is a header; without, columns are 1, 2, ...",
            action=argparse.BooleanOptionalAction,
        ),
        "--sheet": _flag("the Excel sheet", "NAME"),
    }
)
PREDICTIONS: Flags = {
    "--logits": _switch("the files hold logits"),
    "--models": _flag("keep only these members or models", "A,B", type=_words, dest="members"),
    "--variable": _flag("the array or column that holds the predictions", "NAME"),
    "--dims": _flag(
        "NetCDF: its names for member, case, class. NumPy: their order", "A,B,C", type=_words
    ),
}
IMAGES: Flags = {
    "--images": _flag(
        "folders, zips or NPZ files of images or scans, or a table of case and path",
        "PATH",
        nargs="+",
    )
}
CASE_LEVEL: Flags = {
    "--case-level": _flag(
        "a case is a file (0), its folder (1) or the one above (2); by default as in training",
        "N",
        type=int,
    )
}
INPUTS: Flags = IMAGES | {
    "--features": _flag("a CSV, XLSX or NPZ file with a row per case", "FILE")
}
MEASURE: Flags = {"--measure": _flag("the measure of spread", choices=MEASURES)}
THRESHOLD: Flags = {
    "--threshold": _flag("the measure is high above this (0.3, 2/9 or 0.7)", "T", type=float)
}
CUTOFF: Flags = {
    "--cutoff": _flag("the first referable grade: only differences across it count", "GRADE")
}
SEED: Flags = {"--seed": _flag("seed of every random choice (0)", "N", type=int)}
DEVICE: Flags = {"--device": _flag("auto, cpu, mps, cuda or cuda:N", "NAME")}
THUMBNAILS: Flags = {
    "--no-thumbnails": _flag(
        "leave images out of the report", dest="thumbnails", action="store_false"
    )
}
BACKBONE: Flags = {
    "--network": _flag(
        "a timm name, hub id or folder (DINOv2 frozen, ResNet-18 fine-tuned)", "NAME"
    ),
    "--weights": _flag("a local file of weights for that network, or 'none'", "FILE"),
    "--image-size": _flag("pixels a side (128 for small images, else 224)", "N", type=int),
    "--crop": _flag("keep a retina's disc, or the middle half", choices=get_args(Crop)),
    "--window": _flag(
        "lung, bone, brain, ... or CENTRE,WIDTH; several are channels (a file's own, or chosen)",
        "W",
        nargs="+",
        action="extend",
    ),
    "--decoding": _flag(
        "fast decodes large JPEGs at reduced size; full is as in format 1 (fast)",
        choices=get_args(Decoding),
    ),
    "--precision": _flag(
        "auto is mixed on CUDA and float32 elsewhere", choices=get_args(Precision)
    ),
}
WORKERS: Flags = {
    "--jobs": _flag("processes to train in (one for each GPU)", "N", type=int),
    "--scheduler": _flag("train on this Dask scheduler's workers", "ADDRESS"),
}
TRAINING: Flags = {
    "--members": _flag("networks in each ensemble (5)", "K", type=int),
    "--methods": _flag(f"some of {','.join(METHODS)}", "A,B", type=_words),
    "--folds": _flag(
        "predict every case by cross-validation (5 for small data; 0 never)", "N", type=int
    ),
    "--finetune": _switch("train the backbone end to end"),
    "--two-stage": _switch("train a classifier end to end, then heads on its prelogits"),
    "--panel-size": _flag("raters in the panel that is scored (the usual number)", "N", type=int),
    "--hidden": _flag("widths of the hidden layers", "300,300", type=widths),
    "--epochs": _flag("the most epochs", "N", type=int),
    "--patience": _flag("epochs without gain before a member stops", "N", type=int),
    "--batch-size": _flag("cases in a step", "N", type=int),
    "--learning-rate": _flag("the optimiser's rate", "R", type=float),
    "--weight-decay": _flag("AdamW's decay", "R", type=float),
    "--diversity": _flag(
        "members weigh the groups differently, or differ by their seeds alone (bootstrap)",
        choices=get_args(Diversity),
    ),
    "--schedule": _flag("of the learning rate (constant)", choices=get_args(Schedule)),
    "--class-weights": _flag("balanced, or a weight by name", "A=1,B=5", type=class_weights),
    "--scaling": _flag(
        "robust takes a far value such as -999 for a blank (robust)", choices=get_args(Scaling)
    ),
    "--augment": _flag("for --finetune (shift)", choices=get_args(Augment)),
}
EVIDENCE: Flags = {
    "--evidence": _flag(
        "train extra ensembles for a learning curve and a withheld kind of case (for heads)",
        action=argparse.BooleanOptionalAction,
    ),
    "--withhold": _flag('that kind, such as "diameter_mm>15" or site=B', "CONDITION"),
    "--repeats": _flag(
        "runs with other seeds and splits, to widen the intervals (1)", "N", type=int
    ),
}


def _out(help: str, metavar: str, required: bool = True) -> Flags:
    return {"--out": _flag(help, metavar, required=required)}


_RUN: Flags = {"run": _flag("a run folder", "RUN")}
_TABLES: Flags = {
    "grades": _flag("a CSV, TSV or XLSX table, or a file per rater", "GRADES", nargs="+")
}
_FILES: Flags = {
    "files": _flag(
        "NetCDF, NumPy or CSV predictions, or a folder with a file per member", "FILE", nargs="+"
    )
}
_GRADES: Flags = {"--grades": _flag("a table of grades, or a file per rater", "FILE", nargs="+")}

# A command's summary, its own flags, and its further flags under their headings.
COMMANDS: dict[str, tuple[str, Flags, dict[str, Flags]]] = {
    "demo": (
        "run a study of a simulated clinic",
        _out("a new folder (demo)", "DIR", required=False) | DEVICE,
        {},
    ),
    "study": (
        "train ensembles, and compare them on held-out cases",
        _TABLES
        | INPUTS
        | _out("the run folder", "RUN")
        | MEASURE
        | THRESHOLD
        | SEED
        | THUMBNAILS
        | {
            "--prepare": _flag(
                "stop before training, for job arrays", dest="prepare_only", action="store_true"
            )
        },
        {
            "reading the table": TABLE,
            "images": BACKBONE,
            "training": TRAINING,
            "evidence": EVIDENCE,
            "hardware": DEVICE | WORKERS,
        },
    ),
    "train": (
        "train a prepared study's members",
        _RUN | {"--member": _flag("only this one, from 0", "K", type=int)} | DEVICE | WORKERS,
        {},
    ),
    "gather": ("write a trained study's results and report", _RUN | DEVICE | THUMBNAILS, {}),
    "predict": (
        "predict new cases",
        _RUN | INPUTS | CASE_LEVEL | _out("a folder for the NetCDF files", "DIR") | ROWS | DEVICE,
        {},
    ),
    "refer": (
        "list the cases that need a second reading",
        {"source": _flag("a run folder, or a file of predictions", "RUN|FILE")}
        | INPUTS
        | CASE_LEVEL
        | _out("the list", "FILE.csv")
        | {
            "--budget": _flag("refer this share or count of the batch", "10%"),
            "--rate": _flag(
                "refer above the cut-off that this share of validation cases exceeds", "10%"
            ),
            "--enough": _flag("leave out cases with this many readings", "N", type=int),
            "--method": _flag("use this score and not the study's choice", choices=METHODS),
            "--validation": _flag("validation predictions, for --rate with a file", "FILE"),
        }
        | _GRADES
        | CUTOFF
        | DEVICE,
        {"reading the table": TABLE, "reading predictions": PREDICTIONS},
    ),
    "compare": (
        "judge predictions against grades",
        _FILES
        | _GRADES
        | {
            "--target": _flag(
                "what to predict (pairs if the number of raters varies, else disagree)",
                choices=TARGETS,
            ),
            "--distance": _flag(
                "rank against the distance to the adjudicated grade", choices=DISTANCES
            ),
        }
        | THRESHOLD
        | CUTOFF
        | SEED
        | _out("also write the table", "FILE.csv|.nc", required=False),
        {"reading the table": TABLE, "reading predictions": PREDICTIONS},
    ),
    "decompose": (
        "split uncertainty into its sources",
        _FILES | MEASURE | _out("write each case's parts", "FILE.nc|.csv", required=False),
        {"reading predictions": PREDICTIONS | ROWS | FINDINGS | CLASSES},
    ),
    "grades": (
        "say what a table holds and how well its raters agree",
        _TABLES
        | MEASURE
        | THRESHOLD
        | _out("also write the votes", "FILE.nc|.csv", required=False),
        {"reading the table": TABLE},
    ),
    "embed": (
        "turn images into a features file, once",
        {"--images": IMAGES["--images"] | {"required": True}}
        | CASE_LEVEL
        | _out("the file (features.npz)", "FILE.npz", required=False)
        | BACKBONE
        | DEVICE,
        {},
    ),
    "report": (
        "write a study's report again",
        _RUN
        | IMAGES
        | THUMBNAILS
        | _out("where to write it", "FILE.html", required=False)
        | {"--by": _flag("case columns to break results down by", "A,B", type=_words)},
        {},
    ),
    "check": ("test this machine's device against its CPU, and time it", DEVICE, {}),
    "recipe": (
        "rerun a published experiment",
        {
            "name": _flag("`ensunc recipe NAME --help` lists its flags", choices=RECIPES),
            "flags": _flag("--out DIR [--quick] ...", nargs=argparse.REMAINDER),
        },
        {},
    ),
}


class _ByFinding(argparse.Action):
    """Collects a dict by finding. `const` converts a value, or is the value of a switch."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        space: argparse.Namespace,
        text: object,
        flag: str | None = None,
    ) -> None:
        values = vars(space).setdefault(self.dest, {})
        if isinstance(self.const, bool):
            values |= dict.fromkeys(_words(text) if isinstance(text, str) else [OTHERS], self.const)
            return
        name, sign, value = str(text).partition("=")
        try:
            if sign and name and name[-1] not in "<>":
                values[name] = self.const(value)
            else:
                values[OTHERS] = self.const(str(text))
        except ValueError:
            parser.error(f"argument {flag}: invalid value: {text!r}")


def _by_finding(flags: Flags) -> Flags:
    """With the flags that can each name a finding."""
    flags = dict(flags)
    for flag in flags.keys() & {"--classes", "--bins", "--cutoff"}:
        convert = flags[flag].get("type", str)
        flags[flag] = _flag(flags[flag]["help"], "[FINDING=]...", action=_ByFinding, const=convert)
    if "--ordered" in flags:
        for flag, value in {"--ordered": True, "--no-ordered": False}.items():
            flags[flag] = _flag(
                "for all findings, or these",
                "A,B",
                action=_ByFinding,
                nargs="?",
                const=value,
                dest="ordered",
            )
    return flags


def parse(argv: Sequence[str]) -> dict[str, Any]:
    """Other flags name findings only beside --finding or --findings."""
    several = any(word.partition("=")[0] in FINDINGS for word in argv)
    return vars(build_parser(several).parse_args(argv))


def build_parser(several_findings: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ensunc", description="Find the cases that raters disagree on.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, main_flags, groups) in COMMANDS.items():
        # Abbreviations would break when a later flag starts the same way.
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        # So that a value such as -600,1500 is not taken for a flag.
        command._negative_number_matcher = re.compile(r"-\.?\d")
        for title, flags in ({"": main_flags} | groups).items():
            group = command.add_argument_group(title) if title else command
            for flag, options in (_by_finding(flags) if several_findings else flags).items():
                group.add_argument(flag, **options)
    return parser
