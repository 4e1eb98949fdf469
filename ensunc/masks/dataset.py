"""Masks as a dataset, in the form that `grades/answers.py` describes, and one case read from it."""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from ensunc.data.maps import MapStore, as_volume, read_case
from ensunc.errors import InputError, warn
from ensunc.inputs.images.grid import Grid, affine_of, affines_of, place, turn
from ensunc.measures.overlap import distance_to_others


class CaseMasks(NamedTuple):
    # Class numbers (reading, [z,] y, x), and each reading's rater, or "" if it has no name.
    masks: np.ndarray
    raters: np.ndarray
    grid: Grid


def build_dataset(cases: xr.Dataset, decoded: Iterable[CaseMasks], labels: list[str]) -> xr.Dataset:
    """Add the masks of each of the `cases`, whose pixels go into a temporary file."""
    store, grids = MapStore(), []
    raters, sizes, distances, checksums, scan_pixels = [], [], [], [], []
    for masks, names, grid in decoded:
        store.append(mask=as_volume(masks, 1).view(np.int8))
        grids.append(grid)
        raters.append(names)
        sizes.append([np.count_nonzero(mask) for mask in masks])
        distances.append(distance_to_others(masks))
        checksums.append([zlib.crc32(mask.tobytes()) for mask in masks])
        scan_pixels.append([grid.scan_pixels if grid.is_partial else -1] * len(masks))
    has_volumes = any(len(grid.shape) == 3 for grid in grids)
    ds = cases.drop_dims("reading").assign(
        mask=store.variable("mask", ("case", "slot"), with_z=has_volumes),
        mask_rater=_by_slot(raters, np.array("", dtype=object)),
        mask_size=_by_slot(sizes, np.array(-1, dtype=np.int64)),
        mask_disagreement=_by_slot(distances, np.array(np.nan)),
        mask_checksum=_by_slot(checksums, np.array(-1, dtype=np.int64)),
    )
    if any(grid.affine is not None for grid in grids):
        ds["mask_affine"] = affines_of(grids)
        ds["mask_scan_pixels"] = _by_slot(scan_pixels, np.array(-1, dtype=np.int64))
    return ds.assign_coords(grade=np.array(labels, dtype=object))


def _by_slot(rows: Sequence[Sequence[object] | np.ndarray], unused: np.ndarray) -> xr.Variable:
    table = np.full((len(rows), max(map(len, rows))), unused)
    for of_case, values in zip(table, rows, strict=True):
        of_case[: len(values)] = values
    return xr.Variable(("case", "slot"), table)


def case_masks(ds: xr.Dataset, row: int) -> CaseMasks:
    is_used = ds.variables["mask_size"].values[row] >= 0
    masks = read_case(ds.variables["mask"], row, ["slot"])[is_used].astype(np.uint8)
    raters = ds.variables["mask_rater"].values[row][is_used]
    affine = affine_of(ds, "mask_affine", row)
    if affine is None:
        masks = masks[:, 0] if masks.shape[1] == 1 else masks
        return CaseMasks(masks, raters, Grid(masks.shape[1:]))
    scan_pixels = int(ds.variables["mask_scan_pixels"].values[row, 0])
    grid = Grid(masks.shape[1:], affine, None, scan_pixels >= 0, max(scan_pixels, 0))
    return CaseMasks(masks, raters, grid)


def masks_on(ds: xr.Dataset, row: int, grid: Grid, whose: str) -> np.ndarray:
    """Return a case's masks (reading, z, y, x) on the grid of `whose`, such as "its image"."""
    masks, _, own = case_masks(ds, row)
    if own.affine is None or grid.affine is None:
        if own.volume_shape == grid.volume_shape:
            return as_volume(masks, 1)
    else:
        placed = [_turn_and_place(mask, own, grid) for mask in masks]
        fitting = [mask for mask in placed if mask is not None]
        if len(fitting) == len(masks):
            return np.stack(fitting)
    raise InputError(
        f"The masks of case {ds['case'].values[row]} have {own.describe()}, and {whose} has "
        f"{grid.describe()}. Export every mask on the grid of the case's image."
    )


def _turn_and_place(mask: np.ndarray, own: Grid, grid: Grid) -> np.ndarray | None:
    assert own.affine is not None
    turned, affine = turn(mask, own.affine, like=grid.affine)
    return place(turned, Grid(turned.shape, affine, is_partial=own.is_partial), grid)


def warn_if_unchecked(ds: xr.Dataset, row: int, image: Grid) -> bool:
    """Warn if only one of a case's image and its masks was turned, and say whether that is so."""
    image_was_turned = image.stored_affine is not None or image.volume_shape[0] > 1
    if affine_of(ds, "mask_affine", row) is None:
        is_unchecked, lacking = image.affine is not None and image_was_turned, "its masks do"
    else:
        is_unchecked, lacking = image.affine is None, "its image does"
    if is_unchecked:
        warn(
            f"Case {ds['case'].values[row]} is partly stored as a scan, which is turned to the "
            f"radiological convention, but {lacking} not state an orientation. They may therefore "
            "not lie on each other. Save both as NIfTI or DICOM, or check the report's pictures."
        )
    return is_unchecked
