"""`Inputs`: the interface that every kind of input to a network implements."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from ensunc.data.labels import locate
from ensunc.hints import ArrayLike, Rows
from ensunc.measures.spread import blocks
from ensunc.storage.files import digest

# A batch, as one or more named arrays of shape (case, ...).
Parts: TypeAlias = dict[str, np.ndarray]
# The name of the part in a batch that has only one.
SOLE_PART = "x"


@runtime_checkable
class Inputs(Protocol):
    """The inputs of a set of cases.

    To add a kind of input, subclass this as a frozen dataclass with the field `ids`, and define
    `__len__`, `take` and `batch`. If a batch has one part, a user's module gets it as its only
    argument. It gets several parts as keyword arguments.
    """

    # Each case's id as text, or None if the cases have only positions.
    ids: np.ndarray | None
    # Labels that came with the cases and may or may not be ids, such as a numeric index.
    row_labels: np.ndarray | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Rows) -> Self:
        """Select the cases at these positions."""

    @abstractmethod
    def batch(self, rows: np.ndarray) -> Parts:
        """Load the arrays that a network reads for the cases at these positions."""

    def row_hashes(self) -> list[str]:
        """A fingerprint of each case's content, which does not depend on the other cases."""
        hashes = []
        for block in blocks(len(self), 1, 256):
            parts = self.batch(np.arange(block.start, block.stop)).values()
            flat = [part.reshape(len(part), -1) for part in parts]
            hashes += hash_rows(np.concatenate(flat, axis=1, dtype=np.float32))
        return hashes

    def digest(self) -> str:
        """One fingerprint of all the cases. It is saved with trained members, to detect changes."""
        return digest(self.row_hashes())

    def describe(self) -> str:
        """A noun phrase for a study's summary, such as "120 images"."""
        shapes = [part.shape[1:] for part in self.batch(np.arange(1)).values()]
        return f"{len(self):,} arrays of shape {' and '.join(map(str, shapes))}"

    def with_ids(self, ids: np.ndarray) -> Self:
        return replace(self, ids=ids)  # type: ignore[type-var]

    def select(self, cases: ArrayLike) -> Self:
        """Select the inputs of these case ids, in their order."""
        assert self.ids is not None
        return self.take(locate(cases, self.ids, "the inputs"))

    def check(self, progress: bool = False) -> None:
        """Raise an error that names every unreadable case, before any long work starts."""
        return None

    def with_fitted_window(self, progress: bool = False) -> Self:
        """Check the cases, and fit any preprocessing that depends on them all, such as a window."""
        self.check(progress)
        return self

    def groups(self, column: str | None) -> np.ndarray | None:
        """Each case's group, if the inputs include one. `column` held the groups in training."""
        return None

    @property
    def from_images(self) -> bool:
        """Whether the cases are images, or a backbone's features of images."""
        return False

    def pixel_hashes(self) -> list[str] | None:
        """A fingerprint of each image's pixels, if the cases come from images."""
        return None

    def resized(self, size: int | None) -> Self:
        """Have any images resized to squares of this size when they are read."""
        return self

    def in_memory(self) -> Parts | None:
        """All the cases as one batch, if they are in memory already."""
        return None

    @property
    def is_ragged(self) -> bool:
        """Whether the cases differ in shape, so that each needs a batch of its own."""
        return False

    def varies(self, row: int) -> bool:
        """Whether this case was seen to change from one reading to the next, as if augmented."""
        return False

    @property
    def repeatable(self) -> bool:
        """Whether a case is the same each time it is read, and threads may read at once."""
        return False


def hash_rows(rows: Iterable[np.ndarray]) -> list[str]:
    return [
        hashlib.sha1(np.ascontiguousarray(row).tobytes(), usedforsecurity=False).hexdigest()
        for row in rows
    ]
