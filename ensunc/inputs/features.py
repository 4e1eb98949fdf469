"""`Features`: a row of numbers and categories for each case, from a table or a backbone."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from ensunc.data.labels import as_ids, as_text, grade_key, locate, normalise_text
from ensunc.errors import InputError, format_list
from ensunc.hints import ArrayLike, PathLike, Rows
from ensunc.inputs.base import SOLE_PART, Inputs, Parts
from ensunc.inputs.images.locate import locate_embedded
from ensunc.storage.files import digest, to_json
from ensunc.storage.writing import atomic_write
from ensunc.tables import columns as named
from ensunc.tables.cells import each_value, is_missing

# The fields that a features file holds as JSON, in its array "about".
JSON_FIELDS = ("columns", "categories", "left_out", "backbone")
# The array of that file that holds, in 16 bits, the features beyond a backbone's last layer.
FURTHER = "further_features"
LAYOUT_KEYS = ("blocks", "last_layer")
_PER_CASE_FIELDS = ("values", "ids", "files", "pixels", "residual", "row_labels")


@dataclass(frozen=True)
class Features(Inputs):
    """The features of a set of cases, as `read_features` and `embed` return them."""

    # (case, feature) in float32. A blank is NaN, and a category is its index in `categories`.
    values: np.ndarray = field(repr=False)
    ids: np.ndarray | None = None
    columns: list[str] | None = None
    categories: dict[str, list[str]] = field(default_factory=dict)
    # The table's columns that are not features, such as grades and free text.
    left_out: list[str] = field(default_factory=list)
    # For features of images: how they were computed, and each image's name and pixel hash.
    backbone: dict[str, object] | None = None
    files: np.ndarray | None = field(default=None, repr=False)
    pixels: np.ndarray | None = field(default=None, repr=False)
    # What was lost in rounding the values to float32, if anything.
    residual: np.ndarray | None = field(default=None, repr=False)
    # The original text of each column that could hold groups or categories.
    cells: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    row_labels: np.ndarray | None = field(default=None, repr=False)
    # Text columns that were left out for having too many distinct values to be categories.
    high_cardinality: list[str] = field(default_factory=list, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> "Features":
        arrays = {name: getattr(self, name) for name in _PER_CASE_FIELDS}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, cells={name: text[rows] for name, text in self.cells.items()}, **taken)

    def exact(self, columns: np.ndarray | int) -> np.ndarray:
        """The values of these columns in float64, with the digits that float32 lost."""
        values = self.values[:, columns].astype(float)
        return values if self.residual is None else values + self.residual[:, columns]

    def column_text(self, column: str) -> np.ndarray | None:
        """A column's original text, found whatever the letter case of its name."""
        for name, text in self.cells.items():
            if normalise_text(name) == normalise_text(column):
                return text
        return None

    def groups(self, column: str | None) -> np.ndarray | None:
        names = [name for name in self.cells if named.key(name) in named.USUAL["group"]]
        if column:
            names.insert(0, column)
        return next((text for text in map(self.column_text, names) if text is not None), None)

    def batch(self, rows: np.ndarray) -> Parts:
        return {SOLE_PART: self.values[rows]}

    def in_memory(self) -> Parts:
        return {SOLE_PART: self.values}

    def select(self, cases: ArrayLike) -> "Features":
        """Select the rows of some cases by id.

        Parameters
        ----------
        cases : array_like
            Case ids. For features of images, an id may also be the name of an image's file.

        Returns
        -------
        Features
            The features of these cases, in their order.
        """
        assert self.ids is not None
        if self.files is None:
            return self.take(locate(cases, self.ids, "the features"))
        level = (self.backbone or {}).get("level")
        rows = locate_embedded(cases, list(self.files), level if isinstance(level, int) else 0)
        return replace(self.take(rows), ids=as_text(cases))

    def drop_columns(self, names: Collection[str]) -> "Features":
        columns = self.columns or []
        dropped = [name for name in columns if name in names]
        if not dropped:
            return self
        kept = [j for j, name in enumerate(columns) if name not in names]
        categories = {name: levels for name, levels in self.categories.items() if name not in names}
        return replace(
            self,
            values=self.values[:, kept],
            residual=None if self.residual is None else self.residual[:, kept],
            columns=[columns[j] for j in kept],
            categories=categories,
            left_out=[*self.left_out, *dropped],
        )

    @property
    def from_images(self) -> bool:
        return self.backbone is not None

    @property
    def block_widths(self) -> list[int]:
        """For features of several layers of a backbone, the width of each block of columns."""
        return cast(list[int], (self.backbone or {}).get("blocks", []))

    def last_layer(self) -> "Features":
        """Keep only the leading columns, which come from a backbone's last layer."""
        if not self.backbone or not self.block_widths:
            return self
        width = cast(int, self.backbone["last_layer"])
        record = {key: value for key, value in self.backbone.items() if key not in LAYOUT_KEYS}
        return replace(self, values=self.values[:, :width], backbone=record)

    def pixel_hashes(self) -> list[str] | None:
        return None if self.pixels is None else self.pixels.tolist()

    def describe(self) -> str:
        text = f"{self.values.shape[1]:,} features"
        if self.backbone:
            text += f" from {self.backbone['architecture']} at {self.backbone['size']} px"
        if self.columns:
            text += f": {format_list(self.columns, 20)}"
        if self.left_out:
            text += f". Not used as features: {format_list(self.left_out, 20)}"
        return text

    def digest(self) -> str:
        return digest(self.values, self.columns, self.categories)

    def save(self, path: PathLike) -> None:
        """Write the features to an NPZ file, which `read_features` can read.

        Parameters
        ----------
        path : path
            The file to write. Its name should end in ``.npz``.
        """
        about = to_json({name: getattr(self, name) for name in JSON_FIELDS})
        texts = {"case": self.ids, "files": self.files, "pixels": self.pixels, "about": about}
        arrays = {name: np.asarray(text, str) for name, text in texts.items() if text is not None}
        if self.residual is not None:
            arrays["residual"] = self.residual
        leading = self.last_layer().values
        if self.block_widths:
            arrays[FURTHER] = self.values[:, leading.shape[1] :].astype(np.float16)
        with atomic_write(path) as temporary, open(temporary, "wb") as file:
            np.savez(file, features=leading, **arrays)  # type: ignore[arg-type]


def build_features(values: np.ndarray, ids: np.ndarray | None = None) -> Features:
    """Check an array of numbers of shape (case, feature), and wrap it."""
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or values.dtype.kind not in "biuf" or not values.size:
        raise InputError(
            f"Features have shape {values.shape} and type {values.dtype}; expected numbers of "
            "shape (case, feature). Pass words in a DataFrame, and images with `images`."
        )
    if ids is not None:
        ids = as_ids(ids)
        if len(ids) != len(values):
            raise InputError(f"There are {len(ids):,} ids for {len(values):,} rows. Give one each.")
    with np.errstate(over="ignore"):
        rounded = np.ascontiguousarray(values, dtype=np.float32)
    infinite = np.argwhere(np.isinf(rounded))
    if len(infinite):
        row, column = infinite[0]
        raise InputError(
            f"Feature {column} of case {row if ids is None else ids[row]} is infinite. Correct it, "
            "or use NaN for a missing value."
        )
    if np.can_cast(values.dtype, np.float32):
        return Features(rounded, ids)
    residual = np.nan_to_num((values - rounded).astype(np.float32), copy=False)
    return Features(rounded, ids, residual=residual if residual.any() else None)


def as_categories(cells: ArrayLike) -> np.ndarray:
    """Normalise the spelling of each cell's category. A blank becomes None."""
    categories = each_value(cells, grade_key)
    categories[is_missing(cells)] = None
    return categories


def decode_categories(codes: np.ndarray, categories: list[str]) -> np.ndarray:
    """Look up the category of each code in a column of values. A blank becomes ""."""
    return np.array([*categories, ""], dtype=object)[np.nan_to_num(codes, nan=-1).astype(int)]
