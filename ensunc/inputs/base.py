"""`Inputs`: the cases that networks read, of any kind."""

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

# A batch: a name for each of its parts, and the part as an array (case, ...).
Parts: TypeAlias = dict[str, np.ndarray]
# The name of the part in a batch that has only one.
SOLE_PART = "x"


@runtime_checkable
class Inputs(Protocol):
    """A kind of input is a frozen dataclass with the field `ids`, `__len__`, `take` and `batch`.

    A user's module gets a batch's only part as its argument, and several parts as keywords.
    """

    # Each case's id as text, or None if the cases have only positions.
    ids: np.ndarray | None
    # Without ids, labels that came with the cases and might be: a DataFrame's numeric index, say.
    row_labels: np.ndarray | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Rows) -> Self:
        """The cases at these positions."""

    @abstractmethod
    def batch(self, rows: np.ndarray) -> Parts:
        """What a network reads of the cases at these positions."""

    def row_hashes(self) -> list[str]:
        """A fingerprint of each case's content, whichever cases are beside it."""
        hashes = []
        for block in blocks(len(self), 1, 256):
            parts = self.batch(np.arange(block.start, block.stop)).values()
            flat = [part.reshape(len(part), -1) for part in parts]
            hashes += hash_rows(np.concatenate(flat, axis=1, dtype=np.float32))
        return hashes

    def digest(self) -> str:
        """One fingerprint of all the cases, which stored members carry."""
        return digest(self.row_hashes())

    def describe(self) -> str:
        """A noun phrase for a study's summary, such as "120 images"."""
        shapes = [part.shape[1:] for part in self.batch(np.arange(1)).values()]
        return f"{len(self):,} arrays of shape {' and '.join(map(str, shapes))}"

    def with_ids(self, ids: np.ndarray) -> Self:
        return replace(self, ids=ids)  # type: ignore[type-var]

    def select(self, cases: ArrayLike) -> Self:
        """The inputs of these cases, in their order."""
        assert self.ids is not None
        return self.take(locate(cases, self.ids, "the inputs"))

    def check(self, progress: bool = False) -> None:
        """Name every case that cannot be read, before any long work."""
        return None

    def with_fitted_window(self, progress: bool = False) -> Self:
        """Checked, and with any choice made that depends on all the cases, such as a window."""
        self.check(progress)
        return self

    def as_first_release(self) -> Self:
        """Read as that release read them."""
        return self

    def groups(self, column: str | None) -> np.ndarray | None:
        """Each case's group, if the inputs say. In training, `column` held the groups."""
        return None

    @property
    def from_images(self) -> bool:
        """Whether the cases are images, or a backbone's features of images."""
        return False

    def pixel_hashes(self) -> list[str] | None:
        """If so, a fingerprint of each image's pixels."""
        return None

    def resized(self, size: int | None) -> Self:
        """With any image files stretched to squares of this size, as they are read."""
        return self

    def in_memory(self) -> Parts | None:
        """Every case as one batch, if that takes no reading."""
        return None

    @property
    def is_ragged(self) -> bool:
        """Whether a batch's shape would depend on its cases, so that each must go alone."""
        return False

    @property
    def repeatable(self) -> bool:
        """Whether a case is the same at every reading, and threads may read side by side."""
        return False


def hash_rows(rows: Iterable[np.ndarray]) -> list[str]:
    return [
        hashlib.sha1(np.ascontiguousarray(row).tobytes(), usedforsecurity=False).hexdigest()
        for row in rows
    ]
