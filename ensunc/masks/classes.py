"""The classes that masks hold, and the values by which files mark them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ensunc.data.labels import normalise_text, require_unique
from ensunc.errors import InputError, format_list

Classes: TypeAlias = Sequence[str] | Mapping[str, int | str] | None
BACKGROUND = "background"
# How a mask of one class marks it: as 1, or as the white of 8 or of 16 bits.
_BINARY_VALUES = (1, 255, 65535)
# A colour is stored as 0xRRGGBB plus this, so that no grey level equals it.
COLOUR = 1 << 32
_MOST_CLASSES = 127


@dataclass(frozen=True)
class MaskClasses:
    # The classes after the background, and the value of each. A binary mask has no fixed value.
    names: tuple[str, ...]
    values: tuple[int, ...] | None

    @classmethod
    def parse(cls, classes: Classes) -> "MaskClasses":
        if classes is None:
            return cls(("foreground",), None)
        if isinstance(classes, str):
            classes = classes.split(",")
        if not isinstance(classes, Mapping):
            listed = [name for name in classes if normalise_text(str(name)) != BACKGROUND]
            classes = {name: value for value, name in enumerate(listed, 1)}
        values = {str(name): _parse_value(value) for name, value in classes.items()}
        values = {name: value for name, value in values.items() if value}
        if not 0 < len(values) <= _MOST_CLASSES:
            raise InputError(
                f"`classes` has {len(values)} classes besides the background, whose value is 0. "
                f"Give from 1 to {_MOST_CLASSES}."
            )
        require_unique([normalise_text(name) for name in (BACKGROUND, *values)], "The classes")
        require_unique(list(values.values()), "The classes' values")
        return cls(tuple(values), tuple(values.values()))

    @property
    def labels(self) -> list[str]:
        return [BACKGROUND, *self.names]

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Turn a file's values into class numbers, from 0."""
        present = np.unique(values[values != 0])
        known = self.values
        if known is None:
            known = tuple(value for value in _BINARY_VALUES if value in present)[-1:]
        if unknown := [value for value in present.tolist() if value not in known]:
            raise InputError(self._describe_unknown(unknown))
        numbers = np.zeros(values.shape, np.uint8)
        for number, value in enumerate(known, 1):
            if value in present:
                numbers[values == value] = number
        return numbers

    def number_of(self, label: str) -> int:
        """Return the class of a segment that a file names."""
        numbers = {normalise_text(name): number for number, name in enumerate(self.names, 1)}
        if self.values is not None and normalise_text(label) not in numbers:
            raise InputError(
                f'its segment "{label}" is not among `classes` ({format_list(self.names)}); add it'
            )
        return numbers.get(normalise_text(label), 1)

    def _describe_unknown(self, unknown: list[float]) -> str:
        found = f"it has the value {format_list(map(_format_value, unknown), 6)}"
        if len(unknown) > 20 or any(value % 1 for value in unknown):
            return f"{found}; if it was smoothed or holds probabilities, threshold it and save it"
        if self.values is not None:
            known = format_list(map(_format_value, self.values))
            return f"{found}, where `classes` has only {known}; add the class, or correct the mask"
        example = unknown[0]
        value = repr(_format_value(example)) if example >= COLOUR else _format_value(example)
        return (
            f"{found}, where a mask of one class has only 0 and either 1 or 255; name each class's "
            f"value, as in `classes={{'lesion': {value}}}`"
        )


def _parse_value(value: int | str) -> int:
    if isinstance(value, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", value):
        red, green, blue = bytes.fromhex(value[1:])
        return red if red == green == blue else COLOUR + int(value[1:], 16)
    if not isinstance(value, int | np.integer):
        raise InputError(f"`classes` has the value {value!r}. Give a whole number, or '#ff0000'.")
    return int(value)


def _format_value(value: float) -> str:
    return f"#{int(value) - COLOUR:06x}" if COLOUR <= value < 2 * COLOUR else f"{value:g}"
