"""What an item of a torch Dataset holds: the input, and perhaps its case's id."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ensunc.data.labels import as_text
from ensunc.errors import InputError, format_list, warn
from ensunc.hints import Indexable
from ensunc.predictions.dataset import to_numpy

ID_KEYS = ("case", "case_id")
_LABELS = re.compile(r"label|target|grade|vote|^y$")


def item(data: Indexable, index: int) -> np.ndarray:
    """One input of an array or a torch Dataset."""
    entry = data[index]
    return to_numpy(entry if isinstance(entry, list) else input_of(entry))


def input_of(entry: object) -> object:
    """Of an item or a batch of them, the input without the labels and ids beside it."""
    if isinstance(entry, Mapping):
        entry = next((entry[key] for key in ("image", "pixel_values", "x") if key in entry), None)
        if entry is None:
            raise InputError(
                "The Dataset's items are dicts with no 'image' or 'x'. Give the input one of "
                "those keys, or return it alone."
            )
    elif isinstance(entry, tuple | list):
        entry = next((part for part in entry if not _is_text(part)), entry)
    return entry


def fields_of(entry: object) -> Mapping[object, object]:
    if isinstance(entry, tuple):
        return dict(zip(getattr(entry, "_fields", range(len(entry))), entry, strict=True))
    return entry if isinstance(entry, Mapping) else {}


def _is_text(part: object) -> bool:
    return isinstance(part[0] if isinstance(part, tuple | list) and part else part, str)


class CarriedIds(NamedTuple):
    """What a Dataset's items carry: their `case`, or else something else that differs in each."""

    ids: np.ndarray | None = None
    row_labels: np.ndarray | None = None


def _warn_of_dropped(entry: object) -> None:
    """The last part of a tuple is taken for its label, and so is what a dict calls one."""
    fields, kept = dict(fields_of(entry)), input_of(entry)
    if isinstance(entry, tuple):
        fields.popitem()
    dropped = [
        name
        for name, part in fields.items()
        if part is not kept
        and len(getattr(part, "shape", ())) > 0
        and not _LABELS.search(str(name).lower())
    ]
    if dropped:
        warn(
            f"Only one part of the Dataset's items is an input; part {format_list(dropped)} is left "
            'out. To use several, pass a dict such as {"image": images, "table": table}, or give a '
            "study images= and features=."
        )


def carried_ids(data: Indexable) -> CarriedIds:
    if len(data) and not hasattr(data, "shape"):
        _warn_of_dropped(data[0])
    first = fields_of(data[0]) if len(data) else {}
    named: list[object] = [key for key in ID_KEYS if key in first]
    keys = named or [key for key, value in first.items() if _could_be_an_id(value)]
    columns: dict[object, dict[object, None]] = {key: {} for key in keys}
    for index in range(len(data)):
        if not columns:
            break
        each = fields_of(data[index])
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


@contextmanager
def same_transforms() -> Iterator[None]:
    """A Dataset may draw random transforms, and a fingerprint must not."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
