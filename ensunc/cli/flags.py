"""Each command, with its own flags and the topics that it takes."""

import argparse
from typing import get_args

from ensunc.cli.topics import (
    BACKBONE,
    CASE_LEVEL,
    CLASSES,
    CUTOFF,
    DEVICE,
    EVIDENCE,
    FINDINGS,
    FURTHER,
    IMAGES,
    INPUTS,
    MEASURE,
    METHODS,
    PREDICTIONS,
    ROWS,
    SEED,
    TABLE,
    THRESHOLD,
    THUMBNAILS,
    TRAINING,
    WORKERS,
    Flags,
    flag,
    numbers,
    words,
)
from ensunc.evaluate.targets import TARGETS
from ensunc.hints import (
    Goal,
)
from ensunc.measures.spread import DISTANCES

RECIPES = ("gaussians", "blur", "retina", "entropy")
PROGRAMME = ("refer", "consensus", "replay")


def _out(help: str, metavar: str, required: bool = True) -> Flags:
    return {"--out": flag(help, metavar, required=required)}


_RUN: Flags = {"run": flag("a run folder", "RUN")}
_TABLES: Flags = {
    "grades": flag("a CSV, XLSX, JSON or Parquet table, or a file per rater", "GRADES", nargs="+")
}
_FILES: Flags = {
    "files": flag(
        "NetCDF, NumPy or CSV predictions, or a folder with a file per member", "FILE", nargs="+"
    )
}
_GRADES: Flags = {"--grades": flag("a table of grades, or a file per rater", "FILE", nargs="+")}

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
            "--config": flag(
                "any of these flags, as TOML; those given here override it", "FILE.toml"
            ),
            "--prepare": flag(
                "stop before training, for job arrays", dest="prepare_only", action="store_true"
            ),
        },
        {
            "reading the table": TABLE,
            "images": BACKBONE,
            "training": TRAINING,
            "further settings": FURTHER,
            "evidence": EVIDENCE,
            "hardware": DEVICE | WORKERS,
        },
    ),
    "train": (
        "train a prepared study's members",
        _RUN | {"--member": flag("only this one, from 0", "K", type=int)} | DEVICE | WORKERS,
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
        {
            "source": flag(
                "a run folder, or a file of predictions; --goal label can do without",
                "RUN|FILE",
                nargs="?",
            )
        }
        | INPUTS
        | CASE_LEVEL
        | _out("the list", "FILE.csv")
        | {
            "--budget": flag("refer this share or count of the batch", "10%"),
            "--rate": flag(
                "refer above the cut-off that this share of validation cases exceeds", "10%"
            ),
            "--miss": flag("refer as few as will miss this share of disputes, on average", "10%"),
            "--goal": flag(
                "find disputes, or improve the final label (disagreement)", choices=get_args(Goal)
            ),
            "--enough": flag("leave out cases with this many readings", "N", type=int),
            "--method": flag("use this score and not the study's choice", choices=METHODS),
            "--validation": flag(
                "validation predictions, for --rate or --miss with a file", "FILE"
            ),
        }
        | _GRADES
        | CUTOFF
        | DEVICE,
        {"reading the table": TABLE, "reading predictions": PREDICTIONS},
    ),
    "consensus": (
        "give each case its final label and confidence",
        _TABLES
        | _out("the labels", "FILE.csv|.nc")
        | {
            "--run": flag(
                "a run folder or a file of predictions, to vote too", "RUN|FILE", dest="source"
            ),
            "--suspects": flag("also list the readings that are likeliest to be wrong", "FILE.csv"),
        }
        | INPUTS
        | CASE_LEVEL
        | DEVICE,
        {"reading the table": TABLE, "reading predictions": PREDICTIONS},
    ),
    "replay": (
        "play recorded readings back under each policy and budget",
        {"source": flag("a run folder, or a file of predictions", "RUN|FILE")}
        | _GRADES
        | {
            "--budgets": flag("mean readings a case", "1,1.25,1.5,2,3", type=numbers),
            "--reference-raters": flag(
                "those who voted in the reference, and are never played", "A,B", type=words
            ),
        }
        | SEED
        | _out("also write the table", "FILE.csv|.nc", required=False),
        {"reading the table": TABLE, "reading predictions": PREDICTIONS},
    ),
    "compare": (
        "judge predictions against grades",
        _FILES
        | _GRADES
        | {
            "--target": flag(
                "what to predict (pairs if the number of raters varies, else disagree)",
                choices=TARGETS,
            ),
            "--distance": flag(
                "rank against the distance to the adjudicated grade", choices=DISTANCES
            ),
        }
        | THRESHOLD
        | CUTOFF
        | SEED
        | _out("also write the table", "FILE.csv|.nc|.md|.tex", required=False),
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
        | _out("also write the votes", "FILE.nc|.csv", required=False)
        | {"--by-rater": flag("also write each rater's accuracy and lean", "FILE.csv|.nc")},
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
        | _out("where to write it; .md or .tex gives its tables", "FILE.html", required=False)
        | {"--by": flag("case columns to break results down by", "A,B", type=words)},
        {},
    ),
    "check": ("test this machine's device against its CPU, and time it", DEVICE, {}),
    "recipe": (
        "rerun a published experiment",
        {
            "name": flag("`ensunc recipe NAME --help` lists its flags", choices=RECIPES),
            "flags": flag("--out DIR [--quick] ...", nargs=argparse.REMAINDER),
        },
        {},
    ),
}
