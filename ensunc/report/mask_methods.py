"""The sentences of the Methods paragraph that are about masks."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from ensunc.errors import format_count
from ensunc.grades.answers import count_readings, mask_raters
from ensunc.report.finding import FindingReport
from ensunc.wording.names import joined

METHODS = {
    "uvc": "a classifier of each pixel's share of the votes (uncertainty via classification, UVC)",
    "dup": "a predictor of the readers' mean 1 - IoU (direct uncertainty prediction, DUP)",
    "panel": "a model of several whole masks for each case, fitted by the energy distance (the "
    "panel model)",
}
EPISTEMIC = (
    "Epistemic uncertainty was the entropy of the networks' mean prediction, minus the mean of "
    "their entropies, summed over the pixels and divided by the structure's predicted size plus 1."
)
_AUGMENTATIONS = {
    "shift": ", with random shifts",
    "flip": ", with random shifts and mirroring",
    "dihedral": ", with random shifts, mirroring and quarter turns",
    "custom": ", with a custom augmentation",
}


def describe_readings(masks: xr.Dataset) -> str:
    counts = count_readings(masks)
    fewest, most = counts.min(), counts.max()
    outlines = format_count(most, "outline") if fewest == most else f"{fewest} to {most} outlines"
    raters = mask_raters(masks)
    return f"{outlines} by a pool of {len(raters):,} readers" if raters else outlines


def describe_inputs(settings: Mapping[str, Any], is_custom: bool) -> str:
    network = "a network of our own design"
    if not is_custom:
        network = f"a U-Net with levels of {joined(list(map(str, settings['hidden'])))} channels"
    size, patch = settings["image_size"], settings["patch_size"]
    resized = f"resized to {size} pixels and " if size else ""
    slices = " Any volumes were read slice by slice, and scored whole." if len(patch) == 2 else ""
    return (
        f"Images were {resized}read by {network}. It was trained on patches of "
        f"{' by '.join(map(str, patch))} pixels{_AUGMENTATIONS.get(settings['augment'], '')}, and "
        f"predicted larger images in overlapping tiles.{slices}"
    )


def write_further_methods(report: FindingReport) -> list[str]:
    sentences = [
        "Agreement was measured on all cases with at least two outlines, by Dice and IoU, averaged "
        "over each case's pairs of readers and then over the cases. Two empty masks had an IoU of "
        "1. The threshold for a disputed case was the median disagreement of the test cases, or "
        "the next lower value if no case was above the median."
    ]
    if report.comparisons.qualities:
        sentences.append(
            "The generalised energy distance used 1 - IoU as the distance, and 16 masks for each "
            "case, drawn at evenly spaced quantiles. Its means included each mask's distance to "
            "itself. Soft Dice was the mean over the thresholds 0.1, 0.3, 0.5, 0.7 and 0.9."
        )
    return sentences
