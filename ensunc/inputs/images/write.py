"""Write a map for each case as a file that a viewer can lay over the case's image."""

import gzip
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import xarray as xr
from PIL import Image

from ensunc.data.labels import as_text, locate, require_unique
from ensunc.data.maps import as_volume, spatial_dims
from ensunc.errors import InputError, format_list
from ensunc.hints import PathLike
from ensunc.inputs.images.grid import Grid, turn
from ensunc.inputs.images.scans import import_optional
from ensunc.storage.writing import atomic_write


def write_maps(
    maps: xr.DataArray,
    folder: PathLike,
    ids: np.ndarray,
    grid_of: Callable[[int], Grid],
    inputs: Iterable[Path],
) -> list[Path]:
    """`grid_of` takes a position in `ids`. No file is written into the folders `inputs`."""
    if not isinstance(maps, xr.DataArray):
        raise InputError("Give the maps as a DataArray, such as one variable of a dataset.")
    maps = maps if "case" in maps.dims else maps.expand_dims("case")
    if not {"y", "x"} <= set(maps.dims) <= {"case", "z", "y", "x"}:
        raise InputError(
            f"The maps have the dimensions {format_list(maps.dims)}. Give case, y, x and perhaps "
            "z, and select one value of any other, or take the mean over it."
        )
    if "case" not in maps.coords and maps.sizes["case"] != len(ids):
        raise InputError("The maps have no case ids. Give them ids, or give a map for every case.")
    folder = Path(folder).expanduser()
    if folder.resolve() in map(Path.resolve, set(inputs)):
        raise InputError(f"{folder} holds masks or images, which could be lost. Give another.")
    cases = as_text(maps["case"].values) if "case" in maps.coords else ids
    stems = [re.sub(r"[^\w .-]|^\.", "_", case) for case in cases]
    require_unique([stem.casefold() for stem in stems], "The names of the maps' files")
    paths = []
    for position, row in enumerate(locate(cases, ids, "the cases")):
        grid = grid_of(row)
        values = maps.isel(case=position).compute().transpose(*spatial_dims(maps.ndim - 1)).values
        values = _without_padding(values, grid, cases[position])
        is_labels = values.dtype.kind in "iub" and 0 <= values.min() <= values.max() < 256
        values = values.astype(np.uint8 if is_labels else np.float32)
        paths.append(_write_map(values, grid, folder / stems[position]))
    return paths


def _without_padding(values: np.ndarray, grid: Grid, case: str) -> np.ndarray:
    """Padding may have been computed with, so it is known only by being the same everywhere."""
    volume, box = as_volume(values), tuple(map(slice, grid.volume_shape))
    is_padding = np.ones(volume.shape, dtype=bool)
    is_padding[box] = False
    if volume[box].shape != grid.volume_shape or len(np.unique(volume[is_padding])) > 1:
        raise InputError(
            f"The map of case {case} has the shape {values.shape}, and the case has {grid.shape}. "
            "Give maps that were computed for these cases."
        )
    return volume[box].reshape(grid.shape)


def _write_map(values: np.ndarray, grid: Grid, stem: Path) -> Path:
    """Write a scan's map as NIfTI, one of whole numbers as PNG, and any other as TIFF."""
    if grid.affine is not None:
        path = stem.with_name(f"{stem.name}.nii.gz")
        like = grid.affine[:, [2, 1, 0, 3]] if grid.stored_affine is None else grid.stored_affine
        image = import_optional("nibabel").Nifti1Image(*turn(values, grid.affine, like))
        image.header.set_xyzt_units("mm")
        with atomic_write(path) as temporary:
            temporary.write_bytes(gzip.compress(image.to_bytes(), compresslevel=6, mtime=0))
        return path
    is_plain = values.ndim == 2 and values.dtype.kind == "u"
    path = stem.with_name(f"{stem.name}.{'png' if is_plain else 'tif'}")
    first, *rest = map(Image.fromarray, values.reshape(-1, *values.shape[-2:]))
    with atomic_write(path) as temporary:
        if is_plain:
            first.save(temporary, "PNG")
        else:
            first.save(temporary, "TIFF", save_all=True, append_images=rest, compression="tiff_lzw")
    return path
