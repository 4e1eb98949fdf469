"""Which cases an ensemble was fitted on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ensunc.inputs.base import Inputs


@dataclass(frozen=True)
class Seen:
    parts: dict[tuple[object, str], str]

    @classmethod
    def of(cls, inputs: Inputs, split: np.ndarray) -> "Seen":
        parts = zip(_keys(inputs), split, strict=True)
        return cls({key: part for key, part in parts if part != "test"})

    def split(self, inputs: Inputs) -> np.ndarray:
        return np.array([self.parts.get(key, "test") for key in _keys(inputs)], dtype=object)


def _keys(inputs: Inputs) -> Iterable[tuple[object, str]]:
    names = range(len(inputs)) if inputs.ids is None else inputs.ids
    return zip(names, inputs.row_hashes(), strict=True)
