"""Inputs that go to a user's module as they are: arrays, and the items of a torch Dataset."""

from dataclasses import dataclass, field

import numpy as np

from ensunc.errors import InputError
from ensunc.hints import Indexable, Rows
from ensunc.inputs.base import SOLE_PART, Inputs, Parts, hash_rows
from ensunc.inputs.items import fixed_torch_seed, item, reads_differ
from ensunc.storage.files import digest


@dataclass(frozen=True)
class Arrays(Inputs):
    """An array of shape (case, ...), which may be memory-mapped."""

    values: np.ndarray = field(repr=False)
    ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> "Arrays":
        return Arrays(self.values[rows], None if self.ids is None else self.ids[rows])

    def batch(self, rows: np.ndarray) -> Parts:
        return {SOLE_PART: self.values[rows]}

    def in_memory(self) -> Parts:
        return {SOLE_PART: self.values}

    def digest(self) -> str:
        return digest(hash_rows(self.values), None)


@dataclass(frozen=True)
class DatasetItems(Inputs):
    """Some items of a Dataset. They are read anew each time, so random transforms still apply."""

    dataset: Indexable = field(repr=False)
    indices: np.ndarray = field(repr=False)
    ids: np.ndarray | None = None
    row_labels: np.ndarray | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, row: int) -> np.ndarray:
        return item(self.dataset, int(self.indices[row]))

    def take(self, rows: Rows) -> "DatasetItems":
        ids = None if self.ids is None else self.ids[rows]
        return DatasetItems(self.dataset, self.indices[rows], ids)

    def batch(self, rows: np.ndarray) -> Parts:
        items = [self[row] for row in rows]
        if len({values.shape for values in items}) > 1:
            raise InputError("The Dataset's items differ in shape. Resize them to one shape.")
        return {SOLE_PART: np.stack(items)}

    def varies(self, row: int) -> bool:
        return reads_differ(lambda: self[row])

    def row_hashes(self) -> list[str]:
        hashes = []
        for row in range(len(self)):
            with fixed_torch_seed():
                hashes += hash_rows([self[row].astype(np.float32)])
        return hashes

    def digest(self) -> str:
        with fixed_torch_seed():
            return digest(hash_rows(self[row] for row in range(len(self))), None)
