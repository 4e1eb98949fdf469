"""`Masks`: several raters' outlines of a set of cases, read one case at a time."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from PIL import UnidentifiedImageError

from ensunc.data.labels import as_text, locate, positions, require_unique
from ensunc.errors import InputError, format_list, warn
from ensunc.hints import PathLike
from ensunc.inputs.images.scans import MissingExtra
from ensunc.masks.classes import MaskClasses
from ensunc.masks.files import DecodedMask, decode_mask, write_map
from ensunc.masks.grid import Grid, place, shared_grid


class MaskSource(NamedTuple):
    """One rater's mask of one case. `load` returns the bytes of a file, or an array of values."""

    name: str
    load: Callable[[], bytes | np.ndarray]
    # The file on disk, if it is one, so that it is never overwritten.
    path: Path | None = None


class CaseMasks(NamedTuple):
    # Class numbers (reading, [z,] y, x), and each reading's rater, or "" if it has no name.
    masks: np.ndarray
    raters: np.ndarray
    grid: Grid


@dataclass(frozen=True)
class Masks:
    """The raters' outlines, as `read_masks` returns them. They are decoded on demand."""

    # The cases' ids and columns, and `reading_case` and `reading_rater` for each of `sources`.
    cases: xr.Dataset
    classes: MaskClasses
    sources: Sequence[MaskSource] = field(repr=False)
    # The folder whose subfolders are the raters, if the masks came from one.
    folder: Path | None = None

    def __len__(self) -> int:
        return self.cases.sizes["case"]

    @property
    def ids(self) -> np.ndarray:
        return self.cases["case"].values

    @cached_property
    def _readings(self) -> dict[int, np.ndarray]:
        rows = positions(self.cases["reading_case"].values, self.ids)
        return pd.Series(rows).groupby(rows).indices

    def load(self, row: int) -> CaseMasks:
        """Decode the masks of the case at this position, and put them on one grid."""
        readings = self._readings[row]
        sources = [self.sources[reading] for reading in readings]
        decoded = [self._decode(row, source) for source in sources]
        self._warn_of_slips(row, sources, decoded)
        shared = shared_grid([each.grid for each in decoded])
        masks = np.empty((len(decoded), *shared.shape), np.uint8)
        for number, (mask, grid, _) in enumerate(decoded):
            if (placed := place(mask, grid, shared)) is None:
                raise InputError(
                    f"The masks of case {self.ids[row]} are on different grids: "
                    f"{sources[number].name} has {grid.describe()}, and another has "
                    f"{shared.describe()}. Export every mask on the grid of the case's image."
                )
            masks[number] = placed
        return CaseMasks(masks, self.cases["reading_rater"].values[readings], shared)

    def _warn_of_slips(
        self, row: int, sources: list[MaskSource], decoded: list[DecodedMask]
    ) -> None:
        segments = {name.casefold() for each in decoded for name in each.segments}
        if len(segments) > 1 and not self.classes.are_named:
            warn(
                f"The segments {format_list(sorted(segments))} count as one structure. If they are "
                "different ones, list them as `classes`."
            )
        for source, (mask, _, _) in zip(sources, decoded, strict=True):
            if mask[..., [0, -1], :].all() and mask[..., [0, -1]].all():
                warn(
                    f"A mask of case {self.ids[row]} ({source.name}) marks the whole border of "
                    "the image. If that is its background, give its value in `classes`, as in "
                    "{'lesion': 0, 'background': 255}."
                )

    def _decode(self, row: int, source: MaskSource) -> DecodedMask:
        try:
            content = source.load()
            if isinstance(content, bytes):
                return decode_mask(source.name, content, self.classes)
            return DecodedMask(self.classes.encode(content), Grid(content.shape))
        except MissingExtra:
            raise
        except Exception as error:  # Each decoder has errors of its own.
            is_unknown = isinstance(error, UnidentifiedImageError)
            cause = "it is not PNG, TIFF, NIfTI or DICOM SEG" if is_unknown else str(error)
            which = f"A mask of case {self.ids[row]} cannot be read ({source.name})"
            raise InputError(f"{which}: {cause.rstrip('.')}.") from error

    def read(self, case: str | int) -> xr.DataArray:
        """Decode the masks of one case.

        Parameters
        ----------
        case : str or int
            The case's id.

        Returns
        -------
        xarray.DataArray
            Class numbers (rater, [z,] y, x), where 0 is the background. A scan is turned as
            `read_images` turns it, and ``attrs["spacing"]`` has its steps in millimetres.
        """
        (row,) = positions([case], self.ids)
        if row < 0:
            raise InputError(f"No case has the id {case}. Give one such as {self.ids[0]}.")
        masks, raters, grid = self.load(row)
        attrs: dict[str, object] = {"classes": self.classes.labels}
        if grid.spacing is not None:
            attrs["spacing"] = grid.spacing.tolist()
        dims = ("rater", *spatial_dims(len(grid.shape)))
        return xr.DataArray(masks, {"rater": raters}, dims, attrs=attrs)

    def write(self, maps: xr.DataArray, folder: PathLike) -> list[Path]:
        """Write a map for each case, on the grid and in the orientation of that case's masks.

        Parameters
        ----------
        maps : xarray.DataArray
            Values (case, [z,] y, x), such as the `label` or the `confidence` of `consensus`.
        folder : path
            The folder for the files, which are named after the cases.

        Returns
        -------
        list of pathlib.Path
            The files. A scan gives NIfTI, an image's class numbers PNG, and anything else TIFF.
        """
        if not isinstance(maps, xr.DataArray) or "case" not in maps.coords:
            raise InputError("Give the maps as a DataArray with case ids, such as labels.label.")
        maps = maps if "case" in maps.dims else maps.expand_dims("case")
        if not {"y", "x"} <= set(maps.dims) <= {"case", "z", "y", "x"}:
            raise InputError(
                f"The maps have the dimensions {format_list(maps.dims)}. Give case, y, x and "
                "perhaps z, and select one value of any other."
            )
        folder = Path(folder).expanduser()
        resolved = folder.resolve()
        if self.folder and resolved.is_relative_to(self.folder):
            raise InputError(
                f"{folder} would later be read as a rater's. Give one outside {self.folder}."
            )
        raters_folders = {source.path.parent for source in self.sources if source.path}
        if resolved in map(Path.resolve, raters_folders):
            raise InputError(f"{folder} holds raters' masks, which could be lost. Give another.")
        ids = as_text(maps["case"].values)
        stems = [re.sub(r"[^\w .-]|^\.", "_", case) for case in ids]
        require_unique([stem.casefold() for stem in stems], "The names of the maps' files")
        paths = []
        for position, row in enumerate(locate(ids, self.ids, "the masks")):
            grid = self.load(row).grid
            values = maps.isel(case=position).transpose(*spatial_dims(maps.ndim - 1)).values
            values = values[0] if values.ndim > len(grid.shape) else values
            if values.ndim != len(grid.shape) or np.less(values.shape, grid.shape).any():
                raise InputError(
                    f"The map of case {ids[position]} has the shape {values.shape}, and its masks "
                    f"have {grid.shape}. Give maps that were computed for these masks."
                )
            values = values[tuple(map(slice, grid.shape))]  # Smaller cases are padded in `maps`.
            is_labels = values.dtype.kind in "iub" and 0 <= values.min() <= values.max() < 256
            values = values.astype(np.uint8 if is_labels else np.float32)
            paths.append(write_map(values, grid, folder / stems[position]))
        return paths


def spatial_dims(count: int) -> tuple[str, ...]:
    return ("z", "y", "x")[-count:]
