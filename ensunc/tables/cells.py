"""The cells of text that every file format is read into, and which of them count as blank."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text
from ensunc.errors import InputError
from ensunc.hints import ArrayLike
from ensunc.storage import limits
from ensunc.tables.write import unguard

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "#n/a", "<na>", "nan", "null", "-", "--", "–", "—"}
)
_INVISIBLE = " \t\r\n\xa0\u200b\u202f\u3000"
# SAS and Stata write a missing value as a full stop.
NO_VALUE = MISSING | {"."}


@dataclass(frozen=True)
class Cells:
    """A table as rows of text: lists of any length, or an array of objects.

    `header` says whether the first row is a header, or is None if the format does not tell.
    `orders` holds the categories of each ordered categorical column, from lowest to highest.
    """

    rows: list[list[str]] | np.ndarray
    header: bool | None = None
    orders: dict[str, list[str]] = field(default_factory=dict)
    # Whether the format itself has lists and records, as JSON does.
    has_records: bool = False


def check_size(name: str, *, cells: int = 0, size: int = 0) -> None:
    if cells > limits.TABLE_CELLS or size > limits.TABLE_BYTES:
        raise InputError(
            f"{name} is past the limit of {limits.TABLE_BYTES >> 30} GiB, unpacked, or "
            f"{limits.TABLE_CELLS:,} cells for a table. Drop unused columns, or save features "
            "as NPZ."
        )


def each_value(
    cells: ArrayLike, function: Callable[[str], object], dtype: type = object
) -> np.ndarray:
    """Map a function over a column, calling it once for each distinct value."""
    codes, distinct = pd.factorize(np.asarray(cells, dtype=object), use_na_sentinel=False)
    return np.array([function(value) for value in distinct], dtype=dtype)[codes]


def is_missing(cells: ArrayLike) -> np.ndarray:
    return each_value(cells, lambda text: normalise_text(text) in MISSING, bool)


def strip_cell(text: str) -> str:
    return unguard(text.strip(_INVISIBLE))
