"""`MultimodalInputs`: inputs of more than one kind for each case, such as images and a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ensunc.errors import InputError
from ensunc.hints import ArrayLike, Rows
from ensunc.inputs.base import Inputs, Parts
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.locate import MissingImages
from ensunc.storage.files import digest

# The names of a study's two parts, which a user's module may take as keywords.
IMAGE, TABLE = "image", "table"


@dataclass(frozen=True)
class MultimodalInputs(Inputs):
    """The parts have the same cases once they are matched with grades, or `aligned`."""

    parts: Mapping[str, Inputs]
    ids: np.ndarray | None = None

    @classmethod
    def of(cls, parts: Mapping[str, Inputs]) -> "MultimodalInputs":
        return cls(parts, next((part.ids for part in parts.values() if part.ids is not None), None))

    def each(self, change: Callable[[Inputs], Inputs]) -> "MultimodalInputs":
        return MultimodalInputs.of({name: change(part) for name, part in self.parts.items()})

    def aligned(self) -> "MultimodalInputs":
        """The first part's cases if the others have them all, and otherwise the last part's."""
        ids = [part.ids for part in self.parts.values() if part.ids is not None]
        lengths = {name: len(part) for name, part in self.parts.items()}
        if len(ids) < len(self.parts):
            if len(set(lengths.values())) > 1 or any(not np.array_equal(ids[0], i) for i in ids):
                raise InputError(
                    f"The inputs have {lengths} cases. Without ids they are matched by position: "
                    "give ids to all, or the same cases in the same order."
                )
            return self
        if all(set(ids[0]) <= set(each) for each in ids):
            return self.select(ids[0])
        try:
            return self.select(ids[-1])
        except MissingImages as error:  # The table may hold more cases, whose ids name folders.
            fewer, images = [case for case in ids[-1] if case not in error.cases], images_in(self)
            if not fewer or images is None or _files(images.select(fewer)) < _files(images):
                raise
            return self.select(fewer)

    def __len__(self) -> int:
        return len(next(iter(self.parts.values())))

    def take(self, rows: Rows) -> "MultimodalInputs":
        return self.each(lambda part: part.take(rows))

    def select(self, cases: ArrayLike) -> "MultimodalInputs":
        return self.each(lambda part: part.select(cases))

    def with_ids(self, ids: np.ndarray) -> "MultimodalInputs":
        return self.each(lambda part: part.with_ids(ids))

    def batch(self, rows: np.ndarray) -> Parts:
        return {name: next(iter(part.batch(rows).values())) for name, part in self.parts.items()}

    def in_memory(self) -> Parts | None:
        held = {name: part.in_memory() or {} for name, part in self.parts.items()}
        if not all(held.values()):
            return None
        return {name: next(iter(batch.values())) for name, batch in held.items()}

    def check(self, progress: bool = False) -> None:
        for part in self.parts.values():
            part.check(progress)

    def with_fitted_window(self, progress: bool = False) -> "MultimodalInputs":
        return self.each(lambda part: part.with_fitted_window(progress))

    def digest(self) -> str:
        return digest({name: part.digest() for name, part in self.parts.items()})

    def groups(self, column: str | None) -> np.ndarray | None:
        every = (part.groups(column) for part in self.parts.values())
        return next((groups for groups in every if groups is not None), None)

    def describe(self) -> str:
        return ". With ".join(part.describe() for part in self.parts.values())

    def pixel_hashes(self) -> list[str] | None:
        return next(filter(None, (part.pixel_hashes() for part in self.parts.values())), None)

    @property
    def from_images(self) -> bool:
        return any(part.from_images for part in self.parts.values())

    @property
    def is_ragged(self) -> bool:
        return any(part.is_ragged for part in self.parts.values())

    @property
    def repeatable(self) -> bool:
        return all(part.repeatable or part.in_memory() is not None for part in self.parts.values())


def _files(images: Images) -> int:
    return sum(map(len, images.grouping.files))


def parts_of(inputs: Inputs) -> list[Inputs]:
    return list(inputs.parts.values()) if isinstance(inputs, MultimodalInputs) else [inputs]


def images_in(inputs: Inputs) -> Images | None:
    return next((part for part in parts_of(inputs) if isinstance(part, Images)), None)


def with_images(inputs: Inputs, changed: Inputs) -> Inputs:
    """With this in the place of its images."""
    if not isinstance(inputs, MultimodalInputs):
        return changed
    images = images_in(inputs)
    parts = {name: changed if part is images else part for name, part in inputs.parts.items()}
    return replace(inputs, parts=parts)


def require_one_part(inputs: Inputs) -> None:
    if isinstance(inputs, MultimodalInputs):
        raise InputError(
            "This ensemble was trained on one kind of input, and these are several. Give that one."
        )
