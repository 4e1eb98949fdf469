"""`Masks`: several raters' outlines of a set of cases, read one case at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd
import xarray as xr
from PIL import UnidentifiedImageError

from ensunc.data.labels import positions
from ensunc.data.maps import spatial_dims
from ensunc.data.marks import SEEN_CASE
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.votes import refuse_masks
from ensunc.hints import PathLike
from ensunc.inputs.images.grid import Grid, place, shared_grid
from ensunc.inputs.images.scans import MissingExtra
from ensunc.inputs.images.write import write_maps
from ensunc.masks.classes import MaskClasses
from ensunc.masks.dataset import CaseMasks, build_dataset
from ensunc.masks.files import DecodedMask, decode_mask


class MaskSource(NamedTuple):
    """One rater's mask of one case. `load` returns the bytes of a file, or an array of values."""

    name: str
    load: Callable[[], bytes | np.ndarray]
    # The file on disk, if it is one, so that it is never overwritten.
    path: Path | None = None


@dataclass(frozen=True)
class Masks:
    """The raters' outlines, as `read_masks` returns them. They are decoded on demand."""

    # The cases' ids and columns, and `reading_case` and `reading_rater` for each of `sources`.
    cases: xr.Dataset
    classes: MaskClasses
    sources: Sequence[MaskSource] = field(repr=False)
    # The folder whose subfolders are the raters, if the masks came from one.
    folder: Path | None = None

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        refuse_masks()  # Whatever takes only grades ends here, as it tries them as votes.

    def to_answers(self) -> xr.Dataset:
        return self._dataset

    @cached_property
    def _dataset(self) -> xr.Dataset:
        return build_dataset(self.cases, map(self.load, range(len(self))), self.classes.labels)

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
        if self.folder and Path(folder).expanduser().resolve().is_relative_to(self.folder):
            raise InputError(
                f"{folder} would later be read as a rater's. Give one outside {self.folder}."
            )

        def grid_of(row: int) -> Grid:
            grid = self.load(row).grid
            if grid.is_partial and SEEN_CASE in maps.coords:
                raise InputError(
                    "Predictions cover the whole scan, and DICOM SEG only a part of it. Write "
                    "them with read_images(...).write."
                )
            return grid

        raters_folders = [source.path.parent for source in self.sources if source.path]
        return write_maps(maps, folder, self.ids, grid_of, raters_folders)
