"""The classes that masks hold, and the values by which files mark them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ensunc.data.labels import normalise_text, require_unique
from ensunc.errors import InputError, format_list

Classes: TypeAlias = Sequence[str] | Mapping[str, int | str | Sequence[int | str]] | None
BACKGROUND = "background"
_UNNAMED = "foreground"
_HEX_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")
# How a mask of one class marks it: as 1, or as the white of 8 or of 16 bits.
_BINARY_VALUES = (1, 255, 65535)
# A colour is stored as 0xRRGGBB plus this, so that no grey level equals it.
COLOUR = 1 << 32
_MOST_CLASSES = 127


@dataclass(frozen=True)
class MaskClasses:
    # The classes after the background, and the value of each. A binary mask has no fixed value.
    names: tuple[str, ...] = (_UNNAMED,)
    values: tuple[int, ...] | None = None
    # The values and the names of segments that are background, besides any unclaimed 0.
    background_values: tuple[int, ...] = ()
    background_segments: tuple[str, ...] = ()

    @classmethod
    def parse(cls, classes: Classes) -> "MaskClasses":
        if classes is None:
            return cls()
        if isinstance(classes, str):
            classes = classes.split(",")
        if not isinstance(classes, Mapping | list | tuple):
            raise InputError(f"`classes` is {classes!r}. Give names, such as ['liver', 'tumour'].")
        names = tuple(str(name) for name in classes if normalise_text(str(name)) != BACKGROUND)
        if not 0 < len(names) <= _MOST_CLASSES:
            raise InputError(
                f"`classes` has {len(names)} classes besides the background. Give from 1 to "
                f"{_MOST_CLASSES}."
            )
        require_unique(list(map(normalise_text, names)), "The classes")
        if not isinstance(classes, Mapping):
            return cls(names, tuple(range(1, len(names) + 1)) if len(names) > 1 else None)
        given = {normalise_text(str(name)): value for name, value in classes.items()}
        background = given.pop(BACKGROUND, 0)
        others = list(background) if isinstance(background, list | tuple) else [background]
        segments = [x for x in others if isinstance(x, str) and not _HEX_COLOUR.fullmatch(x)]
        ignored = tuple(_parse_value(x) for x in others if x not in segments)
        values = tuple(map(_parse_value, given.values()))
        require_unique([*values, *ignored], "The values of the classes and of the background")
        return cls(names, values, ignored, tuple(map(normalise_text, segments)))

    @property
    def are_named(self) -> bool:
        return self.names != (_UNNAMED,)

    @property
    def labels(self) -> list[str]:
        return [BACKGROUND, *self.names]

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Turn a file's values into class numbers, from 0."""
        if values.dtype.kind == "f":  # NIfTI's scaling can turn 1 into 1.00000006.
            values = np.where(abs(values - values.round()) < 1e-3, values.round(), values)
        present = np.unique(values[values != 0]).tolist()
        known = self.values
        if known is None:
            known = tuple(value for value in _BINARY_VALUES if value in present)[-1:]
        if unknown := [x for x in present if x not in (*known, *self.background_values)]:
            raise InputError(self._describe_unknown(unknown))
        numbers = np.zeros(values.shape, np.uint8)
        for number, value in enumerate(known, 1):
            if value == 0 or value in present:
                numbers[values == value] = number
        return numbers

    def number_of(self, label: str) -> int:
        """Return the class of a segment that a file names."""
        numbers = {normalise_text(name): number for number, name in enumerate(self.names, 1)}
        numbers |= dict.fromkeys(self.background_segments, 0)
        if self.are_named and normalise_text(label) not in numbers:
            raise InputError(
                f'its segment "{label}" is not among `classes` ({format_list(self.names)}); if it '
                "is another structure, add it, or list it under background; if every file has one "
                "structure under different names, leave `classes` out"
            )
        return numbers.get(normalise_text(label), 1)

    def _describe_unknown(self, unknown: list[float]) -> str:
        found = f"it has the value {format_list(map(_format_value, unknown), 6)}"
        if len(unknown) > 20 or any(value % 1 for value in unknown):
            return f"{found}; if it was smoothed or holds probabilities, threshold it and save it"
        if self.values is not None:
            known = format_list(map(_format_value, self.values))
            return f"{found}, where `classes` has {known}; add a class, or list it under background"
        return (
            f"{found}, where a mask of one class has only 0 and either 1 or 255; give `classes` "
            "each class's value, and any other background's, as in {'lesion': 2} or "
            "{'lesion': '#ff0000', 'background': '#ffffff'}, which on the command line are "
            "lesion=2 and lesion=#ff0000,background=#ffffff"
        )


def parse_classes(items: Sequence[str]) -> Classes:
    """Read a flag's list of names, or of NAME=VALUE. The background may come several times."""
    if not any("=" in item for item in items):
        return list(items)
    classes: dict[str, list[int | str]] = {}
    for name, _, value in (item.rpartition("=") for item in items):
        if not name:
            raise InputError(f"`classes` gives {value} no value. Give every class one, or none.")
        classes.setdefault(name, []).append(int(value) if value.isdigit() else value)
    return {name: values[0] if len(values) == 1 else values for name, values in classes.items()}


def _parse_value(value: object) -> int:
    if isinstance(value, str) and _HEX_COLOUR.fullmatch(value):
        red, green, blue = bytes.fromhex(value[1:])
        return red if red == green == blue else COLOUR + int(value[1:], 16)
    if not isinstance(value, int | np.integer):
        raise InputError(f"`classes` has the value {value!r}. Give a whole number, or '#ff0000'.")
    return int(value)


def _format_value(value: float) -> str:
    return f"#{int(value) - COLOUR:06x}" if COLOUR <= value < 2 * COLOUR else f"{value:g}"
