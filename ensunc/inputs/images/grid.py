"""The grid that an image or a mask lies on, and how a mask is placed on another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from ensunc.errors import InputError
from ensunc.inputs.images.pixels import require_within_limits
from ensunc.inputs.images.scans import import_optional

# Toward the head, the back and the left, which is how `read_images` turns a volume.
_AXES = ("S", "P", "L")
# Two grids are the same if their corners are within this many pixels of each other.
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Grid:
    """The shape is (y, x) or (z, y, x). Only a scan's grid has a place in the patient."""

    shape: tuple[int, ...]
    # From indices to millimetres toward the patient's right, front and head.
    affine: np.ndarray | None = None
    # The same for the axes as a NIfTI file stored them, so that a result can return to them.
    stored_affine: np.ndarray | None = None
    # Whether the file may have left out empty slices or edges, as DICOM SEG does.
    is_partial: bool = False
    # For such a file, the number of pixels in the images that it refers to.
    scan_pixels: int = 0

    @property
    def spacing(self) -> np.ndarray | None:
        return None if self.affine is None else np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def volume_shape(self) -> tuple[int, ...]:
        return (1, *self.shape)[-3:]

    @property
    def omitted_pixels(self) -> int:
        return max(0, self.scan_pixels - math.prod(self.shape))

    def describe(self) -> str:
        text = " x ".join(map(str, self.shape)) + " pixels"
        if self.affine is None or self.spacing is None:
            return text
        steps = " x ".join(f"{step:.4g}" for step in self.spacing)
        corner = ", ".join(f"{x:z.2f}" for x in self.affine[:3, 3])
        return f"{text} of {steps} mm, with a corner at {corner}"


def turn(
    values: np.ndarray, affine: np.ndarray, like: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Flip and swap a volume's axes: to those of the affine `like`, or else to the usual ones."""
    orientations = import_optional("nibabel.orientations")
    if not np.isfinite(affine).all() or not np.linalg.det(affine[:3, :3]):
        raise InputError("its orientation or its spacing is not valid")
    wanted = orientations.axcodes2ornt(_AXES) if like is None else orientations.io_orientation(like)
    change = orientations.ornt_transform(orientations.io_orientation(affine), wanted)
    turned = np.ascontiguousarray(orientations.apply_orientation(values, change))
    return turned, affine @ orientations.inv_ornt_aff(change, values.shape)


def _positions(grid: Grid, on: Grid) -> list[np.ndarray] | None:
    """Return where each axis's indices lie along that axis of `on`, or None if they lie off it."""
    if grid.affine is None or on.affine is None:
        is_alike = grid.affine is on.affine and grid.shape == on.shape
        return [np.arange(size) for size in grid.shape] if is_alike else None
    mapping = np.linalg.inv(on.affine) @ grid.affine
    rounded = mapping.round()
    rounded[:3, :3] = np.diag(np.diag(rounded)[:3])
    drift = np.abs(mapping - rounded)[:3] @ [*(np.array(grid.shape) - 1), 1]
    steps, starts = np.diag(rounded)[:3].astype(int), rounded[:3, 3].astype(int)
    # Only slices can be left out between others, and pixels cannot.
    if drift.max() > _TOLERANCE or np.count_nonzero(steps[np.array(grid.shape) > 1] != 1) > 1:
        return None
    axes = zip(starts, steps, grid.shape, strict=True)
    return [start + step * np.arange(size) for start, step, size in axes]


def shared_grid(grids: Sequence[Grid]) -> Grid:
    """Return the first whole grid or, if all are partial, the smallest one that holds them."""
    if whole := [grid for grid in grids if not grid.is_partial]:
        return whole[0]

    def coarseness(grid: Grid) -> tuple[bool, float]:
        assert grid.spacing is not None
        return 1 in grid.shape, round(float(grid.spacing.prod()), 6)

    finest = min(grids, key=coarseness)
    placed = [each for grid in grids if (each := _positions(grid, finest))]
    first = np.min([[axis[0] for axis in axes] for axes in placed], axis=0)
    last = np.max([[axis[-1] for axis in axes] for axes in placed], axis=0)
    assert finest.affine is not None
    affine = finest.affine.copy()
    affine[:, 3] = finest.affine @ [*first, 1]
    shape = tuple((last - first + 1).tolist())
    require_within_limits(*shape)
    scan_pixels = max(grid.scan_pixels for grid in grids)
    return Grid(shape, affine, is_partial=True, scan_pixels=scan_pixels)


def place(mask: np.ndarray, grid: Grid, on: Grid) -> np.ndarray | None:
    """Return the mask on another grid, or None if that would take resampling or cut it."""
    positions = _positions(grid, on)
    if positions is None:
        return None
    axes = list(zip(positions, on.shape, strict=True))
    if all(np.array_equal(axis, np.arange(size)) for axis, size in axes):
        return mask
    inside = [(axis >= 0) & (axis < size) for axis, size in axes]
    kept = mask[np.ix_(*inside)]
    if not grid.is_partial or np.count_nonzero(kept) < np.count_nonzero(mask):
        return None
    placed = np.zeros(on.shape, mask.dtype)
    placed[np.ix_(*(axis[keep] for axis, keep in zip(positions, inside, strict=True)))] = kept
    return placed


def affines_of(grids: Sequence[Grid]) -> xr.Variable:
    """Return the grids' places as a variable for a dataset, with NaN for a grid that has none."""
    affines = [np.full((4, 4), np.nan) if grid.affine is None else grid.affine for grid in grids]
    return xr.Variable(("case", "affine_row", "affine_column"), np.array(affines))


def affine_of(ds: xr.Dataset, name: str, row: int) -> np.ndarray | None:
    """Undo `affines_of` for one case. A dataset without any scans need not have the variable."""
    affine = ds.variables[name].values[row] if name in ds else None
    return None if affine is None or np.isnan(affine).any() else affine
