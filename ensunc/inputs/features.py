"""`Features`: a row of numbers for each case."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ensunc.data.labels import as_ids, as_text, grade_key, locate, normalise_text
from ensunc.errors import InputError, format_list
from ensunc.hints import ArrayLike, PathLike, Rows
from ensunc.inputs.base import SOLE_PART, Inputs, Parts
from ensunc.inputs.images.locate import locate_files
from ensunc.storage.files import digest, to_json
from ensunc.storage.writing import atomic_write
from ensunc.tables import columns as named
from ensunc.tables.cells import each_value, is_missing


@dataclass(frozen=True)
class Features(Inputs):
    """Made by `read_features`.

    `values` is float32: NaN where blank, and a code in `categories` for words. `residual` is what
    float32 rounded off, if anything. `cells` has the text of each column that could name things.
    """

    values: np.ndarray = field(repr=False)
    ids: np.ndarray | None = None
    columns: list[str] | None = None
    categories: dict[str, list[str]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    # How images became these features, and each image's file name and fingerprint.
    backbone: dict[str, object] | None = None
    files: np.ndarray | None = field(default=None, repr=False)
    pixels: np.ndarray | None = field(default=None, repr=False)
    residual: np.ndarray | None = field(default=None, repr=False)
    cells: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    row_labels: np.ndarray | None = field(default=None, repr=False)
    # Left out for having too many words. That matters in training alone.
    too_varied: list[str] = field(default_factory=list, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> "Features":
        names = ("values", "ids", "files", "pixels", "residual", "row_labels")
        taken = {name: part[rows] for name in names if (part := getattr(self, name)) is not None}
        return replace(self, cells={name: text[rows] for name, text in self.cells.items()}, **taken)

    def exact(self, columns: np.ndarray | int) -> np.ndarray:
        values = self.values[:, columns].astype(float)
        return values if self.residual is None else values + self.residual[:, columns]

    def text(self, column: str) -> np.ndarray | None:
        """A column's cells, whatever the letter case of its name."""
        key = normalise_text(column)
        return next(
            (text for name, text in self.cells.items() if normalise_text(name) == key), None
        )

    def groups(self, column: str | None) -> np.ndarray | None:
        usual = [name for name in self.cells if named.key(name) in named.USUAL["group"]]
        candidates = [self.text(name) for name in ([column, *usual] if column else usual)]
        return next((text for text in candidates if text is not None), None)

    def batch(self, rows: np.ndarray) -> Parts:
        return {SOLE_PART: self.values[rows]}

    def in_memory(self) -> Parts:
        return {SOLE_PART: self.values}

    def select(self, cases: ArrayLike) -> "Features":
        """The rows of these cases, in their order."""
        assert self.ids is not None
        if self.files is None:
            return self.take(locate(cases, self.ids, "the features"))
        level = (self.backbone or {}).get("level")
        rows = locate_files(cases, list(self.files), level if isinstance(level, int) else 0)
        return replace(self.take(rows), ids=as_text(cases))

    def without(self, names: Collection[str]) -> "Features":
        kept = [j for j, name in enumerate(self.columns or ()) if name not in names]
        if self.columns is None or len(kept) == len(self.columns):
            return self
        return replace(
            self,
            values=self.values[:, kept],
            residual=None if self.residual is None else self.residual[:, kept],
            columns=[self.columns[j] for j in kept],
            categories={k: v for k, v in self.categories.items() if k not in names},
            left_out=[*self.left_out, *(name for name in self.columns if name in names)],
        )

    @property
    def from_images(self) -> bool:
        return self.backbone is not None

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
        """Write an NPZ file that `read_features` and `--features` read."""
        about = {
            key: getattr(self, key) for key in ("columns", "categories", "left_out", "backbone")
        }
        text = {
            "case": self.ids,
            "files": self.files,
            "pixels": self.pixels,
            "about": to_json(about),
        }
        arrays: dict[str, Any] = {
            k: np.asarray(v, dtype=str) for k, v in text.items() if v is not None
        }
        if self.residual is not None:
            arrays["residual"] = self.residual
        with atomic_write(path) as temporary, open(temporary, "wb") as file:
            np.savez(file, features=self.values, **arrays)


def from_numbers(values: np.ndarray, ids: np.ndarray | None = None) -> Features:
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or values.dtype.kind not in "biuf" or not values.size:
        raise InputError(
            f"Features have shape {values.shape} and type {values.dtype}; expected numbers of "
            "shape "
            "(case, feature). Pass words in a DataFrame, and images with --images."
        )
    if ids is not None:
        as_ids(ids)
        if len(ids) != len(values):
            raise InputError(f"There are {len(ids):,} ids for {len(values):,} rows. Give one each.")
    with np.errstate(over="ignore"):
        rounded = np.ascontiguousarray(values, dtype=np.float32)
    if len(infinite := np.argwhere(np.isinf(rounded))):
        row, column = infinite[0]
        raise InputError(
            f"Feature {column} of case {row if ids is None else ids[row]} is infinite. Correct it, "
            "or use NaN for a missing value."
        )
    residual = None
    if not np.can_cast(values.dtype, np.float32):
        residual = np.nan_to_num((values - rounded).astype(np.float32), copy=False)
    return Features(
        rounded,
        None if ids is None else as_text(ids),
        residual=residual if residual is not None and residual.any() else None,
    )


def as_words(cells: ArrayLike) -> np.ndarray:
    """Each cell's category, or None where it is blank."""
    words = each_value(cells, grade_key)
    words[is_missing(cells)] = None
    return words
