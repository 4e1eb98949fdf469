"""`Features`: a row of numbers for each case, from a table or a NumPy file."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ensunc import limits
from ensunc.errors import InputError, listing, warn
from ensunc.files import digest, existing, read_arrays, replacing, to_json
from ensunc.hints import ArrayLike, PathLike, Rows
from ensunc.inputs.base import SOLE_PART, Inputs, Parts
from ensunc.inputs.images import locate_files
from ensunc.inputs.stores import ID_ARRAYS
from ensunc.labels import as_text, grade_key, locate, normalise_text, require_unique
from ensunc.tables import columns as named
from ensunc.tables.numbers import decimal_mark, numbers
from ensunc.tables.read import Table, Where, each_value, is_missing, read_table, select_rows

_ROLES = ("case", "rater", "group", "adjudicated", "split")
_NEVER = {name for role in _ROLES for name in named.USUAL[role]} | {
    "grade",
    "label",
    "fold",
    "index",
}


@dataclass(frozen=True)
class Features(Inputs):
    """Made by `read_features`.

    `values` is NaN where blank, and a code in `categories` for words.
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

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> "Features":
        per_case = {name: getattr(self, name) for name in ("values", "ids", "files", "pixels")}
        return replace(self, **{k: v[rows] for k, v in per_case.items() if v is not None})

    def batch(self, rows: np.ndarray) -> Parts:
        return {SOLE_PART: self.values[rows]}

    def in_memory(self) -> Parts:
        return {SOLE_PART: self.values}

    def select(self, cases: ArrayLike) -> "Features":
        """The rows of these cases, in their order."""
        assert self.ids is not None
        if self.files is None:
            return self.take(locate(cases, self.ids, "the features"))
        rows = locate_files(cases, list(self.files), "the features")
        return replace(self.take(rows), ids=as_text(cases))

    def without(self, names: Collection[str]) -> "Features":
        kept = [j for j, name in enumerate(self.columns or ()) if name not in names]
        if self.columns is None or len(kept) == len(self.columns):
            return self
        return replace(
            self,
            values=self.values[:, kept],
            columns=[self.columns[j] for j in kept],
            categories={k: v for k, v in self.categories.items() if k not in names},
            left_out=[*self.left_out, *(name for name in self.columns if name in names)],
        )

    def describe(self) -> str:
        text = f"Inputs: {self.values.shape[1]:,} features"
        if self.backbone:
            text += f" from {self.backbone['architecture']} at {self.backbone['size']} px"
        if self.columns:
            text += f": {listing(self.columns, 20)}"
        if self.left_out:
            text += f". Not used as features: {listing(self.left_out, 20)}"
        return f"{text}."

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
        with replacing(path) as temporary, open(temporary, "wb") as file:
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
        require_unique(as_text(ids), "The features' case ids")
        if len(ids) != len(values):
            raise InputError(f"There are {len(ids):,} ids for {len(values):,} rows. Give one each.")
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(values, dtype=np.float32)
    if len(infinite := np.argwhere(np.isinf(values))):
        row, column = infinite[0]
        raise InputError(
            f"Feature {column} of case {row if ids is None else ids[row]} is infinite. Correct it, "
            "or use NaN for a missing value."
        )
    return Features(values, None if ids is None else as_text(ids))


def read_features(
    table: Table, *, case: named.Columns = None, where: Where = None, sheet: str | None = None
) -> Features:
    """Read a CSV, TSV or XLSX file or a DataFrame with a row per case, or a NumPy file.

    An NPZ holds `features` and `case`. Columns named like ids, groups, splits or grades are left
    out, and listed in `.left_out`. Blanks and words are kept for `Ensemble.fit` to handle.

    Args:
        table: The path or DataFrame.
        case: The id column, or several to be joined by "_". By default one with a usual name.
        where: Rows to keep, as {"site": "north"} or "site=north".
        sheet: The Excel sheet, if there are several.

    >>> table = pd.DataFrame({"case": ["a", "b"], "size": [1.5, None], "grade": [1, 2]})
    >>> read_features(table).columns
    ['size']
    """
    if not isinstance(table, pd.DataFrame) and existing(table).suffix in (".npz", ".npy"):
        return _from_numpy(table)
    frame = select_rows(read_table(table, sheet=sheet), where, only_present=True)
    keys: list[str] = []
    has_ids = (
        case is not None or named.usual_column(frame, "case") or named.usual_column(frame, "group")
    )
    if isinstance(table, pd.DataFrame) and not has_ids:
        plain = table.index.name is None and table.index.dtype.kind == "i"
        ids = None if plain else as_text(table.index)
        keys = [] if table.index.name is None else [str(table.index.name)]
    else:
        keys = named.case_columns(frame, case, or_usual=True)
        named.require_one_row_per_case(frame, keys)
        ids = named.case_ids(frame, keys)
    mark, by_name, categories = decimal_mark(frame.drop(columns=keys)), {}, {}
    for name in frame.columns:
        if name in keys or _never_a_feature(name):
            continue
        if (values := numbers(frame, name, mark)) is None:
            values, levels = pd.factorize(
                np.where(is_missing(frame[name]), np.nan, each_value(frame[name], grade_key)),
                sort=True,
            )
            if len(levels) > limits.CATEGORIES or len(levels) > max(20, 0.5 * len(frame)):
                warn(
                    f"Column {name} is left out: its {len(levels):,} values are not numbers or "
                    "categories."
                )
                continue
            values, categories[name] = np.where(values < 0, np.nan, values), list(levels)
        by_name[name] = values
    if not by_name:
        raise InputError(
            f"{named.source(frame)} has no feature columns beside ids and grades. Add some."
        )
    return replace(
        from_numbers(np.stack(list(by_name.values()), axis=1), ids),
        columns=list(by_name),
        categories=categories,
        left_out=[name for name in frame.columns if name not in by_name and name not in keys],
    )


def _never_a_feature(name: str) -> bool:
    text = normalise_text(name)
    person = (
        named.RATER_COLUMN.fullmatch(text)
        and not text[1:].lstrip("_ .-")[:1].isdigit()
        and not text.startswith("r_")
    )
    derived = text.startswith(
        ("unnamed", "majority", "consensus", "comment", "remark", "note")
    ) or text.endswith(("_id", " id"))
    return named.key(name) in _NEVER or bool(person) or derived


def _from_numpy(path: PathLike) -> Features:
    arrays = read_arrays(path)
    names = [key for key, values in arrays.items() if values.ndim >= 2]
    if "features" not in arrays and len(names) != 1:
        raise InputError(
            f"{path} holds {listing(arrays)}. Name the (case, feature) array 'features'."
        )
    ids = next((arrays[key] for key in ID_ARRAYS if key in arrays), None)
    features = from_numbers(arrays["features" if "features" in arrays else names[0]], ids)
    if "about" not in arrays:
        return features
    about = json.loads(str(arrays["about"]))
    return replace(
        features,
        **{key: about[key] for key in ("columns", "categories", "left_out", "backbone")},
        files=as_text(arrays["files"]) if "files" in arrays else None,
        pixels=arrays.get("pixels"),
    )
