"""Measure how well raters' outlines agree, and who draws large or small."""

import math
from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import NothingToJudge, format_list, warn
from ensunc.grades.answers import mask_raters
from ensunc.grades.votes import group_codes
from ensunc.masks.dataset import CaseMasks, case_masks
from ensunc.measures.overlap import Overlap, overlap
from ensunc.measures.resample import Draws, mean_draws
from ensunc.measures.significance import FEWEST_GROUPS


def mask_agreement(masks: xr.Dataset, resamples: int, seed: int) -> xr.Dataset:
    by_case = np.full((masks.sizes["case"], len(Overlap._fields)), np.nan)
    by_rater: dict[str, list[tuple[int, float, float, float]]] = defaultdict(list)
    empty_pairs, all_pairs, are_scans = 0, 0, set()
    for row in range(masks.sizes["case"]):
        case = case_masks(masks, row)
        if len(case.masks) < 2:
            continue
        pairs = _compare_pairs(case)
        by_case[row] = pairs.mean().to_numpy()
        sizes = np.array([np.count_nonzero(mask) for mask in case.masks])
        empty_pairs += math.comb(int((sizes == 0).sum()), 2)
        all_pairs += len(pairs)
        are_scans.add(case.grid.spacing is not None)
        for reading, rater in enumerate(case.raters):
            dice = pairs["dice"][[reading in pair for pair in pairs.index]].mean()
            by_rater[rater].append((row, dice, *_relative_sizes(sizes, reading)))
    if not all_pairs:
        raise NothingToJudge("No case has two masks, so there is no agreement to measure.")
    if len(are_scans) > 1:  # Millimetres and pixels cannot be averaged.
        by_case[:, Overlap._fields.index("surface_distance")] = np.nan

    groups = group_codes(masks)
    ds = xr.Dataset(
        coords={"case": masks["case"].values}, attrs={"empty_pairs": empty_pairs / all_pairs}
    )
    for name, values in zip(Overlap._fields, by_case.T, strict=True):
        draws = _mean(values[None], groups, resamples, seed)
        ds = ds.assign(_with_interval(name, draws.values[0], draws.groups))
        ds[f"case_{name}"] = ("case", values)
    ds["surface_distance"].attrs["units"] = "mm" if True in are_scans else "pixels"
    by_rater.pop("", None)
    if alone := sorted(mask_raters(masks) - set(by_rater)):
        warn(
            f"{format_list(alone)} shares no case with another rater, and is left out. Check that "
            "every rater's masks name the cases in the same way."
        )
    raters = [
        _describe_rater(np.array(by_rater[x]), groups, resamples, seed) for x in sorted(by_rater)
    ]
    if raters:
        ds = ds.merge(xr.concat(raters, pd.Index(sorted(by_rater), name="rater", dtype=object)))
    return ds


def _compare_pairs(case: CaseMasks) -> pd.DataFrame:
    spacing = np.ones(len(case.grid.shape)) if case.grid.spacing is None else case.grid.spacing
    pairs = list(combinations(range(len(case.masks)), 2))
    # One slice of a longer scan has a surface above and below it too.
    masks = [np.pad(mask, 1) for mask in case.masks] if case.grid.omitted_pixels else case.masks
    rows = [overlap(masks[a], masks[b], spacing.tolist()) for a, b in pairs]
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(pairs))


def _relative_sizes(sizes: np.ndarray, reading: int) -> tuple[float, float]:
    """Return a mask's size, and the others' mean size, over the mean of all. Both are at most n."""
    if not sizes.any():
        return np.nan, np.nan
    return sizes[reading] / sizes.mean(), np.delete(sizes, reading).mean() / sizes.mean()


def _describe_rater(rows: np.ndarray, groups: np.ndarray, resamples: int, seed: int) -> xr.Dataset:
    """Each of `rows` is a case's position, the rater's Dice on it, and the two relative sizes."""
    own_groups = groups[rows[:, 0].astype(int)]
    dice = _mean(rows[:, 1:2].T, own_groups, resamples, seed)
    sizes = _mean(rows[:, 2:].T, own_groups, resamples, seed)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = sizes.values[0] / sizes.values[1]
    return xr.Dataset(
        {"readings": len(rows)}
        | _with_interval("rater_dice", dice.values[0], dice.groups)
        | _with_interval("size_ratio", np.where(np.isinf(ratio), np.nan, ratio), sizes.groups)
    )


def _mean(values: np.ndarray, groups: np.ndarray, resamples: int, seed: int) -> Draws:
    """Bootstrap the mean of each row of `values` (row, case), over the cases that have one."""
    is_known = ~np.isnan(values[0])
    if not is_known.any():
        return Draws(np.full((len(values), resamples + 1), np.nan), 0)
    distinct, group = np.unique(groups[is_known], return_inverse=True)
    return mean_draws(values[:, is_known], group, len(distinct), None, resamples, seed)


def _with_interval(name: str, draws: np.ndarray, groups: int) -> dict[str, float]:
    if len(draws) == 1:
        return {name: float(draws[0])}
    value, low, high = Draws(draws, groups).estimate()
    if groups < FEWEST_GROUPS:
        low = high = np.array(np.nan)
    return {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}
