"""Find the input, and any case id, among the parts of a torch Dataset's items."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ensunc.data.labels import as_text
from ensunc.errors import InputError, format_list, warn
from ensunc.hints import Indexable
from ensunc.predictions.dataset import to_numpy

ID_KEYS = ("case", "case_id")
INPUT_KEYS = ("image", "pixel_values", "x")
_LABEL_KEY = re.compile(r"label|target|grade|vote|^y$")


def item(data: Indexable, index: int) -> np.ndarray:
    """Read one input from an array or a torch Dataset."""
    entry = data[index]
    return to_numpy(entry if isinstance(entry, list) else input_of(entry))


def input_of(entry: object) -> object:
    """Pick the input out of an item or a batch of items, leaving the labels and ids."""
    if isinstance(entry, Mapping):
        entry = next((entry[key] for key in INPUT_KEYS if key in entry), None)
        if entry is None:
            raise InputError(
                "The Dataset's items are dicts with no 'image' or 'x'. Give the input one of "
                "those keys, or return it alone. For text, pass the tokenizer's dict of all the "
                "cases in place of the Dataset."
            )
    elif isinstance(entry, tuple | list):
        entry = next((part for part in entry if not is_text(part)), entry)
    return entry


def fields_of(entry: object) -> Mapping[object, object]:
    """An item's parts, by key, field name or position. An item that is one array has none."""
    if isinstance(entry, tuple):
        keys = getattr(entry, "_fields", range(len(entry)))
        return dict(zip(keys, entry, strict=True))
    return entry if isinstance(entry, Mapping) else {}


def is_label_key(key: object) -> bool:
    return bool(_LABEL_KEY.search(str(key).lower()))


def is_text(part: object) -> bool:
    # A batch holds its strings in a sequence.
    if isinstance(part, tuple | list | np.ndarray) and np.iterable(part) and len(part):
        part = part[0]
    return isinstance(part, str)


class ItemIds(NamedTuple):
    # From a part that is named like an id.
    ids: np.ndarray | None = None
    # Failing that, from any other part that differs in every item, such as a file name.
    row_labels: np.ndarray | None = None


def find_item_ids(data: Indexable) -> ItemIds:
    if not len(data):
        return ItemIds()
    if not hasattr(data, "shape"):
        _warn_of_unused_parts(data[0])
    first = fields_of(data[0])
    id_keys: list[object] = [key for key in ID_KEYS if key in first]
    keys = id_keys or [key for key in first if isinstance(first[key], str | int | np.integer)]
    candidates = _read_unique_parts(data, keys)
    if not candidates:
        return ItemIds()
    labels = min(candidates, key=_is_integer)  # Prefer text, since numbers may be mere positions.
    if id_keys:
        return ItemIds(ids=as_text(labels))
    return ItemIds(row_labels=labels if _is_integer(labels) else as_text(labels))


def _read_unique_parts(data: Indexable, keys: list[object]) -> list[np.ndarray]:
    """Read these parts of every item, giving up on each as soon as one of its values repeats."""
    # The inner dicts serve as ordered sets.
    seen: dict[object, dict[object, None]] = {key: {} for key in keys}
    for index in range(len(data)):
        if not seen:
            break
        fields = fields_of(data[index])
        for key, values in list(seen.items()):
            value = to_numpy(fields[key]).tolist()
            if value in values:
                del seen[key]
            values[value] = None
    return [np.array(list(values)) for values in seen.values()]


def _is_integer(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "iu"


def _warn_of_unused_parts(entry: object) -> None:
    fields = dict(fields_of(entry))
    used = input_of(entry)
    if isinstance(entry, tuple):
        fields.popitem()  # By convention, the last part is the label.
    unused = [
        key
        for key, part in fields.items()
        if part is not used and len(getattr(part, "shape", ())) > 0 and not is_label_key(key)
    ]
    if unused:
        warn(
            f"Only one part of the Dataset's items is an input; part {format_list(unused)} is left "
            'out. To use several, pass a dict such as {"image": images, "table": table}, or give a '
            "study `images` and `features`."
        )


@contextmanager
def fixed_torch_seed() -> Iterator[None]:
    """Make a Dataset's random transforms the same every time, as a fingerprint needs."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def reads_differ(read: Callable[[], np.ndarray]) -> bool:
    """Read an item a few times, and leave the random states of torch and NumPy as they were."""
    numpy_state = np.random.get_state()
    with fixed_torch_seed():
        readings = {read().tobytes() for _ in range(4)}
    np.random.set_state(numpy_state)
    return len(readings) > 1
