"""What an item of a torch Dataset holds: the input, and perhaps its case's id."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ensunc.errors import InputError
from ensunc.hints import Indexable
from ensunc.labels import as_text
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
    """What a Dataset's items carry: their `case`, or else something else that differs in each."""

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
    keys = named or [key for key, value in first.items() if _could_be_an_id(value)]
    columns: dict[object, dict[object, None]] = {key: {} for key in keys}
    for index in range(len(data)):
        if not columns:
            break
        each = fields(index)
        for key, values in list(columns.items()):
            values[to_numpy(each[key]).tolist()] = None
            if len(values) <= index:  # It repeats, so it is a label.
                del columns[key]
    # Text before numbers, which could be positions.
    labels = sorted((np.array(list(values)) for values in columns.values()), key=_is_numeric)
    if not labels:
        return CarriedIds()
    if named:
        return CarriedIds(as_text(labels[0]))
    return CarriedIds(None, labels[0] if _is_numeric(labels[0]) else as_text(labels[0]))


def _could_be_an_id(value: object) -> bool:
    return isinstance(value, str | int | np.integer)


def _is_numeric(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "iu"
