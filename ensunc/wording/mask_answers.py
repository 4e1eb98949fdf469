"""Sentences of the report that are about masks, where those about grades would not do."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import format_count
from ensunc.grades.answers import count_readings, mask_raters, pair_disagreement
from ensunc.measures.significance import (
    estimate_of,
    has_reliable_intervals,
    is_significant_among,
)
from ensunc.wording.answers import describe_baseline, some_of
from ensunc.wording.comparison import auc_of
from ensunc.wording.names import in_cell, with_interval

HOW_METHODS_WORK = {
    "uvc": "predicts how many readers will mark each pixel, draws outlines from that map, and "
    "measures how much they differ",
    "dup": "is trained to tell how much the readers' outlines will differ",
    "panel": "predicts several whole outlines that readers might draw, and how much two readers "
    "will differ",
}
DEFINE_OVERLAP = (
    "IoU is the number of pixels that both marked, divided by the number that either marked. In "
    "the rest of this report, the disagreement on a case is 1 minus the IoU, averaged over its "
    "pairs of readers and over its structures."
)
# A predicted amount of disagreement is called too high or too low beyond this share.
_NOTABLE = 0.1


def summarise_masks(masks: xr.Dataset) -> list[str]:
    counts, disagreement = count_readings(masks), pair_disagreement(masks)
    per_case = f"{counts.min()} to {counts.max()}" if np.ptp(counts) else str(counts[0])
    raters = mask_raters(masks)
    by = f", by {format_count(len(raters), 'reader')}" if raters else ""
    empty = (masks["mask_size"].values == 0).sum()
    lines = [
        f"There are {counts.sum():,} masks of {len(counts):,} cases, {per_case} for each case{by}. "
        f"Of these masks, {empty:,} are empty.",
        f"The classes are {some_of(list(map(str, masks['grade'].values)), 12)}.",
    ]
    if (counts > 1).any():
        lines.append(f"The mean IoU between two readers is {1 - np.nanmean(disagreement):.2f}.")
    return lines


def describe_overlap(agreement: xr.Dataset) -> str:
    dice, iou = (with_interval(*estimate_of(agreement, name)) for name in ("dice", "iou"))
    return (
        f"Two readers' outlines of the same case had a mean Dice of {dice} and a mean IoU of "
        f"{iou}, where 0 is no overlap and 1 is the same outline."
    )


def describe_empty(agreement: xr.Dataset) -> str:
    share = agreement.attrs["empty_pairs"]
    if not share:
        return ""
    return (
        f"In {share:.1%} of the comparisons neither reader marked anything, which counts as full "
        "agreement."
    )


def describe_sizes(agreement: xr.Dataset) -> str:
    """Name the reader who differs most, if that is significant among so many readers."""
    if "rater" not in agreement.dims or agreement.sizes["rater"] < 2:
        return ""
    raters = agreement["rater"].values
    ratios = {rater: estimate_of(agreement, "size_ratio", rater=rater) for rater in raters}
    if all(np.isnan(low) for _, low, _ in ratios.values()):
        return "There are too few cases to tell whether any reader draws larger than the others."
    unusual = [
        rater
        for rater, (ratio, low, high) in ratios.items()
        if abs(ratio - 1) >= _NOTABLE
        and is_significant_among(ratio - 1, low - 1, high - 1, len(raters))
    ]
    if not unusual:
        return "No reader was shown to draw much larger or smaller outlines than the others."
    rater = max(unusual, key=lambda name: abs(np.log(max(ratios[name][0], 1e-9))))
    return (
        f"The reader who differed most in size was {rater}, whose outlines were "
        f"{with_interval(*ratios[rater], unit=' times')} as large as the others' on the same cases."
    )


def readers_table(agreement: xr.Dataset, most: int = 30) -> pd.DataFrame:
    if "rater" not in agreement.dims:
        return pd.DataFrame()
    rows = {
        rater: {
            "Masks": f"{count:,}",
            "Dice with the others": in_cell(
                estimate_of(agreement, "rater_dice", rater=rater), ".2f"
            ),
            "Size over the others'": in_cell(
                estimate_of(agreement, "size_ratio", rater=rater), ".2f"
            ),
        }
        for rater, count in agreement["readings"].to_series().nlargest(most).sort_index().items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Reader")


def name_outcome(threshold: float) -> str:
    return (
        f"a case is disputed, meaning that its disagreement is above {threshold:.2f}, a value that "
        "was chosen to divide the test cases into two halves"
    )


def describe_correlation(table: xr.Dataset, score: str) -> str:
    """Give the rank correlation, and set the score against the size of the structure."""
    if not has_reliable_intervals(table):
        return ""
    correlation = with_interval(*estimate_of(table, "spearman", score=score))
    text = f"The score's rank correlation with the readers' disagreement was {correlation}."
    if "predicted_size" not in table["score"]:
        return text
    size = describe_baseline(table, score, "predicted_size")
    return f"{text} The predicted size of the structure alone gave an AUC of {size}."


def describe_amount(table: xr.Dataset, score: str) -> str:
    """Say whether the score is the right size, if it is a model's."""
    ratio, low, high = estimate_of(table, "expected_ratio", score=score)
    if np.isnan(ratio) or not has_reliable_intervals(table):
        return ""
    times = with_interval(ratio, low, high, unit=" times")
    text = f"On average, the predicted disagreement was {times} the observed one."
    if abs(ratio - 1) > _NOTABLE and not low <= 1 <= high:
        return f"{text} So use the score only to rank cases, and not as an amount."
    return text


def describe_after_first(table: xr.Dataset, score: str) -> str:
    if not has_reliable_intervals(table):
        return ""
    return (
        "Once a first reader's outline was known, the AUC for whether the other readers would "
        f"differ widely from it was {with_interval(*auc_of(table, score))}. Without the model, the "
        f"size of that outline gave {describe_baseline(table, score, 'first_outline_size')}."
    )
