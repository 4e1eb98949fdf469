"""`MultimodalInputs`: more than one kind of input for each case, such as images and a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ensunc.errors import InputError
from ensunc.hints import ArrayLike, Rows
from ensunc.inputs.base import Inputs, Parts
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.locate import MissingImages
from ensunc.storage.files import digest

# The names of a study's two parts, which a user's module may take as keyword arguments.
IMAGE = "image"
TABLE = "table"


@dataclass(frozen=True)
class MultimodalInputs(Inputs):
    """Named parts. Their cases may differ until they are aligned, or matched with grades."""

    parts: Mapping[str, Inputs]
    ids: np.ndarray | None = None

    @classmethod
    def of(cls, parts: Mapping[str, Inputs]) -> "MultimodalInputs":
        """Take the ids from the first part that has any."""
        ids = next((part.ids for part in parts.values() if part.ids is not None), None)
        return cls(parts, ids)

    def map_parts(self, change: Callable[[Inputs], Inputs]) -> "MultimodalInputs":
        return MultimodalInputs.of({name: change(part) for name, part in self.parts.items()})

    def aligned(self) -> "MultimodalInputs":
        """Keep the first part's cases if the others have them all, and else the last part's."""
        ids_by_part = [part.ids for part in self.parts.values() if part.ids is not None]
        if len(ids_by_part) < len(self.parts):
            lengths = {name: len(part) for name, part in self.parts.items()}
            same_ids = all(np.array_equal(ids, ids_by_part[0]) for ids in ids_by_part)
            if len(set(lengths.values())) > 1 or not same_ids:
                raise InputError(
                    f"The inputs have {lengths} cases. Without ids they are matched by position: "
                    "give ids to all, or the same cases in the same order."
                )
            return self
        if all(set(ids_by_part[0]) <= set(ids) for ids in ids_by_part):
            return self.select(ids_by_part[0])
        try:
            return self.select(ids_by_part[-1])
        except MissingImages as missing:
            # The table's ids may name folders of images. It may then hold further cases, as long
            # as every image belongs to one of its cases.
            present = [case for case in ids_by_part[-1] if case not in missing.cases]
            images = images_in(self)
            if not present or images is None:
                raise
            if images.select(present).count_files() < images.count_files():
                raise
            return self.select(present)

    def __len__(self) -> int:
        return len(next(iter(self.parts.values())))

    def take(self, rows: Rows) -> "MultimodalInputs":
        return self.map_parts(lambda part: part.take(rows))

    def select(self, cases: ArrayLike) -> "MultimodalInputs":
        return self.map_parts(lambda part: part.select(cases))

    def with_ids(self, ids: np.ndarray) -> "MultimodalInputs":
        return self.map_parts(lambda part: part.with_ids(ids))

    def batch(self, rows: np.ndarray) -> Parts:
        return {name: _first_array(part.batch(rows)) for name, part in self.parts.items()}

    def in_memory(self) -> Parts | None:
        arrays = {}
        for name, part in self.parts.items():
            batch = part.in_memory()
            if not batch:
                return None
            arrays[name] = _first_array(batch)
        return arrays

    def check(self, progress: bool = False) -> None:
        for part in self.parts.values():
            part.check(progress)

    def with_fitted_window(self, progress: bool = False) -> "MultimodalInputs":
        return self.map_parts(lambda part: part.with_fitted_window(progress))

    def varies(self, row: int) -> bool:
        return any(part.varies(row) for part in self.parts.values())

    def digest(self) -> str:
        return digest({name: part.digest() for name, part in self.parts.items()})

    def groups(self, column: str | None) -> np.ndarray | None:
        candidates = (part.groups(column) for part in self.parts.values())
        return next((groups for groups in candidates if groups is not None), None)

    def describe(self) -> str:
        return ". With ".join(part.describe() for part in self.parts.values())

    def pixel_hashes(self) -> list[str] | None:
        candidates = (part.pixel_hashes() for part in self.parts.values())
        return next((hashes for hashes in candidates if hashes), None)

    @property
    def from_images(self) -> bool:
        return any(part.from_images for part in self.parts.values())

    @property
    def is_ragged(self) -> bool:
        return any(part.is_ragged for part in self.parts.values())

    @property
    def repeatable(self) -> bool:
        return all(part.repeatable or part.in_memory() is not None for part in self.parts.values())


def _first_array(batch: Parts) -> np.ndarray:
    return next(iter(batch.values()))


def images_in(inputs: Inputs) -> Images | None:
    """The inputs themselves if they are images, or else their first part that is, if any."""
    parts = inputs.parts.values() if isinstance(inputs, MultimodalInputs) else [inputs]
    return next((part for part in parts if isinstance(part, Images)), None)


def with_images(inputs: Inputs, changed: Inputs) -> Inputs:
    """Replace the images among the inputs by `changed`."""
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
