"""Flags by topic. One that is not given is not passed on, so the library holds the defaults."""

import argparse
import re
from typing import Any, get_args

from ensunc.grades.layouts import LAYOUTS
from ensunc.hints import (
    Augment,
    Crop,
    Decoding,
    Diversity,
    DupTarget,
    Optimizer,
    Precision,
    Reads,
    Scaling,
    Schedule,
)
from ensunc.measures.spread import MEASURES
from ensunc.objectives import method_names

METHODS = method_names()
Flags = dict[str, dict[str, Any]]


def words(text: str) -> list[str]:
    r"""A comma within a word is written `\,`."""
    return [word.strip().replace("\\,", ",") for word in re.split(r"(?<!\\),", text)]


def numbers(text: str) -> list[float]:
    return [float(word) for word in words(text)]


def widths(text: str) -> list[int]:
    return [int(word) for word in words(text) if word]


def class_weights(text: str) -> str | dict[str, float]:
    if "=" not in text:
        return text
    return {name: float(weight) for name, _, weight in (w.rpartition("=") for w in words(text))}


def flag(help: str, metavar: str | None = None, **more: Any) -> dict[str, Any]:
    return {"help": help} | ({"metavar": metavar} if metavar else {}) | more


def switch(help: str) -> dict[str, Any]:
    return flag(help, action="store_true")


ROWS: Flags = {
    "--case": flag("the column of case ids, or several that together make one", "A[,B]"),
    "--where": flag("keep only these rows; may be repeated", "COLUMN=VALUE", action="append"),
}
CLASSES: Flags = {
    "--classes": flag(
        "every grade of the scale; FINDING=A,B,C for one of several", "A,B,C", type=words
    )
}
FINDINGS: Flags = {
    "--finding": flag("the column that says which of several findings a row is about", "COLUMN"),
    "--findings": flag(
        "the columns of several findings; for refer, those that count", "A,B", type=words
    ),
}
TABLE: Flags = (
    ROWS
    | FINDINGS
    | CLASSES
    | {
        "--layout": flag(
            "a row per reading, a column per rater, counts, or a row per rater", choices=LAYOUTS
        ),
        "--rater": flag("the column that says who read", "COLUMN"),
        "--grade": flag("the column of grades", "COLUMN"),
        "--raters": flag("the columns of a table with a column per rater or grade", "A,B,C"),
        "--group": flag("the column of patients or slides, kept in one split", "COLUMN"),
        "--adjudicated": flag("reference grades", "COLUMN|FILE"),
        "--split": flag("a column of train, validation and test", "COLUMN"),
        "--order": flag("the column that gives the order of readings", "COLUMN"),
        "--ordered": flag(
            "whether the grades run from lowest to highest; findings' names may follow",
            action=argparse.BooleanOptionalAction,
        ),
        "--bins": flag("cut points that turn scores into grades", "25,50,75", type=numbers),
        "--missing": flag("further cells that mean no reading", "A,B", type=words),
        "--header": flag(
            "whether there is a header; without, columns are 1, 2, ...",
            action=argparse.BooleanOptionalAction,
        ),
        "--sheet": flag("the Excel sheet", "NAME"),
    }
)
PREDICTIONS: Flags = {
    "--logits": switch("the files hold logits"),
    "--models": flag("keep only these members or models", "A,B", type=words, dest="members"),
    "--variable": flag("the array or column that holds the predictions", "NAME"),
    "--dims": flag(
        "NetCDF: its names for member, case, class. NumPy: their order", "A,B,C", type=words
    ),
}
IMAGES: Flags = {
    "--images": flag(
        "folders, zips or NPZ files of images or scans, or a table of case and path",
        "PATH",
        nargs="+",
    )
}
CASE_LEVEL: Flags = {
    "--case-level": flag(
        "a case is a file (0), its folder (1) or the one above (2); by default as in training",
        "N",
        type=int,
    )
}
INPUTS: Flags = IMAGES | {"--features": flag("a table or NPZ file with a row per case", "FILE")}
MEASURE: Flags = {"--measure": flag("the measure of spread", choices=MEASURES)}
THRESHOLD: Flags = {
    "--threshold": flag("the measure is high above this (0.3, 2/9 or 0.7)", "T", type=float)
}
CUTOFF: Flags = {
    "--cutoff": flag(
        "the first referable grade: only differences across it count; or FINDING=GRADE", "GRADE"
    )
}
SEED: Flags = {"--seed": flag("seed of every random choice (0)", "N", type=int)}
DEVICE: Flags = {"--device": flag("auto, cpu, mps, cuda or cuda:N", "NAME")}
THUMBNAILS: Flags = {
    "--no-thumbnails": flag(
        "leave images out of the report", dest="thumbnails", action="store_false"
    )
}
BACKBONE: Flags = {
    "--network": flag(
        "a timm name, hub id or folder (DINOv2 frozen, ResNet-18 fine-tuned)", "NAME"
    ),
    "--weights": flag("a local file of weights for that network, or 'none'", "FILE"),
    "--image-size": flag("pixels a side (128 for small images, else 224)", "N", type=int),
    "--crop": flag("keep a retina's disc, or the middle half", choices=get_args(Crop)),
    "--window": flag(
        "lung, bone, brain, ... or CENTRE,WIDTH; several are channels (a file's own, or chosen)",
        "W",
        nargs="+",
        action="extend",
    ),
    "--decoding": flag(
        "fast decodes large JPEGs at reduced size; full is as in format 1 (fast)",
        choices=get_args(Decoding),
    ),
    "--precision": flag("auto is mixed on CUDA and float32 elsewhere", choices=get_args(Precision)),
}
WORKERS: Flags = {
    "--jobs": flag("processes to train in (one for each GPU)", "N", type=int),
    "--scheduler": flag("train on this Dask scheduler's workers", "ADDRESS"),
}
TRAINING: Flags = {
    "--members": flag("networks in each ensemble (5)", "K", type=int),
    "--methods": flag(f"some of {','.join(METHODS)}", "A,B", type=words),
    "--folds": flag(
        "predict every case by cross-validation (5 for small data; 0 never)", "N", type=int
    ),
    "--finetune": switch("train the backbone end to end"),
    "--two-stage": switch("train a classifier end to end, then heads on its prelogits"),
    "--panel-size": flag("raters in the panel that is scored (the usual number)", "N", type=int),
    "--hidden": flag("widths of the hidden layers", "300,300", type=widths),
    "--epochs": flag("the most epochs", "N", type=int),
    "--patience": flag("epochs without gain before a member stops", "N", type=int),
    "--batch-size": flag("cases in a step", "N", type=int),
    "--learning-rate": flag("the optimiser's rate", "R", type=float),
    "--weight-decay": flag("AdamW's decay", "R", type=float),
    "--diversity": flag(
        "members weigh the groups differently, or differ by their seeds alone (bootstrap)",
        choices=get_args(Diversity),
    ),
    "--schedule": flag("of the learning rate (constant)", choices=get_args(Schedule)),
    "--class-weights": flag("balanced, or a weight by name", "A=1,B=5", type=class_weights),
    "--scaling": flag(
        "robust takes a far value such as -999 for a blank (robust)", choices=get_args(Scaling)
    ),
    "--augment": flag("for --finetune (shift)", choices=get_args(Augment)),
}
FURTHER: Flags = {
    "--components": flag("of a panel's mixture (8)", "N", type=int),
    "--mixture-gain": flag("how far that mixture follows the input", "R", type=float),
    "--shortcut": flag(
        "a linear path beside the hidden layers", action=argparse.BooleanOptionalAction
    ),
    "--optimizer": flag("AdamW, or SGD with momentum (adam)", choices=get_args(Optimizer)),
    "--calibrate": flag(
        "fit a temperature for uvc and dup (yes)", action=argparse.BooleanOptionalAction
    ),
    "--min-raters": flag("train only on cases with this many raters (1)", "N", type=int),
    "--reads": flag("what the heads of two stages read", choices=get_args(Reads)),
    "--target": flag("what dup learns (binary)", choices=get_args(DupTarget)),
    "--regression": flag("for dup, the weight of a further loss on the measure", "R", type=float),
    "--second-head": switch("dup classifies the grades too"),
}
EVIDENCE: Flags = {
    "--evidence": flag(
        "train extra ensembles for a learning curve and a withheld kind of case (for heads)",
        action=argparse.BooleanOptionalAction,
    ),
    "--withhold": flag('that kind, such as "diameter_mm>15" or site=B', "CONDITION"),
    "--repeats": flag(
        "runs with other seeds and splits, to widen the intervals (1)", "N", type=int
    ),
}
