"""What an item of a torch Dataset holds: the input, and perhaps its case's id."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ensunc.errors import InputError
from ensunc.hints import Indexable
from ensunc.labels import cell_text
from ensunc.results.dataset import to_numpy


def item(data: Indexable, index: int) -> np.ndarray:
    """One input of an array or a torch Dataset, without the label that a Dataset may add."""
    entry = data[index]
    if isinstance(entry, Mapping):
        entry = next((entry[key] for key in ("image", "pixel_values", "x") if key in entry), None)
        if entry is None:
            raise InputError(
                "The Dataset's items are dicts with no 'image' or 'x'. Give the input one of "
                "those keys, or return it alone."
            )
    if isinstance(entry, tuple):
        entry = next((part for part in entry if not isinstance(part, str)), entry)
    return to_numpy(entry)


class CarriedIds(NamedTuple):
    """What a Dataset's items carry: their `case`, or else other text that differs in each."""

    ids: np.ndarray | None = None
    row_labels: np.ndarray | None = None


def carried_ids(data: Indexable) -> CarriedIds:
    def fields(index: int) -> Mapping[object, object]:
        entry = data[index]
        if isinstance(entry, tuple):
            return dict(zip(getattr(entry, "_fields", range(len(entry))), entry, strict=True))
        return entry if isinstance(entry, Mapping) else {}

    first = fields(0) if len(data) else {}
    named: list[object] = [key for key in ("case", "case_id") if key in first]
    keys = named or [k for k, v in first.items() if isinstance(v, str) or k in ("id", "image_id")]
    if not keys:
        return CarriedIds()
    rows = [
        [to_numpy(each[key]).tolist() for key in keys] for each in map(fields, range(len(data)))
    ]
    for column in zip(*rows, strict=True):
        labels = np.array([cell_text(value) for value in column], dtype=object)
        if len(set(labels)) == len(labels):
            return CarriedIds(labels) if named else CarriedIds(None, labels)
    return CarriedIds()
