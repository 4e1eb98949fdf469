"""Sentences about raters' outlines."""

import xarray as xr

from ensunc.errors import format_count
from ensunc.grades.raters import FEWEST_RATERS

_NOTABLE = 0.05


def describe_mask_labels(labels: xr.Dataset, by_staple: int, by_majority: int) -> str:
    """`by_staple` and `by_majority` count the pixels that each marks as a structure."""
    few = int((labels["readings"] < FEWEST_RATERS).sum())
    sentences = [f"There are consensus masks for {format_count(labels.sizes['case'], 'case')}."]
    if few:
        sentences.append(
            f"With fewer than {FEWEST_RATERS} masks, the raters' errors cannot be estimated. That "
            f"holds for {format_count(few, 'case')}, whose consensus is whatever any rater marked, "
            "and has no confidence."
        )
    of_structures = labels["confusion"].isel(truth=slice(1, None), grade=0)
    missed = of_structures.mean("truth").to_series().dropna()
    if len(missed) > 1:
        sentences.append(
            f"The share of the consensus that a rater left unmarked ranged from {missed.min():.0%} "
            f"for {missed.idxmin()} to {missed.max():.0%} for {missed.idxmax()}."
        )
    if by_majority and abs(excess := by_staple / by_majority - 1) >= _NOTABLE:
        sentences.append(
            f"STAPLE marks {abs(excess):.0%} {'more' if excess > 0 else 'fewer'} pixels than a "
            "majority of the raters does, so look at both before you choose."
        )
    if len(missed):
        sentences.append(
            "The confidence treats every pixel's errors as independent, so it is usually too high."
        )
    return " ".join(sentences)
