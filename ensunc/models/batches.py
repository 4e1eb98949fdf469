"""Serve inputs as batches on a device, from its memory if they fit, or else by prefetching."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch

from ensunc.inputs.base import SOLE_PART, Inputs, Parts
from ensunc.inputs.prefetch import prefetch
from ensunc.measures.spread import blocks
from ensunc.models.backbone import filled_positions, is_filled
from ensunc.models.device import fits_in_memory
from ensunc.models.loader import BatchLoader
from ensunc.models.spec import Shapes
from ensunc.models.tensors import FILLED, Batch

# The number of batches read at once. Reading one already uses every core.
_READERS = 2
# Pixels are held as int16 on this scale. Unlike float16, it represents 8-bit levels exactly and
# keeps 12-bit levels distinct.
_LEVELS = 255 * 128
# Images are preloaded in blocks of this many bytes. Several blocks are in memory at once.
_BLOCK_BYTES = 1 << 27


class Batches(Protocol):
    """A source of batches. With `is_ragged`, cases differ in shape and cannot share a batch."""

    device: torch.device
    is_ragged: bool

    def shapes(self) -> Shapes: ...

    def features(self, member: int) -> torch.Tensor:
        """Return all the features (case, feature) that this member's head reads."""

    def iterate(
        self, order: np.ndarray, count: int, members: Sequence[int]
    ) -> Iterator[tuple[Batch, torch.Tensor]]:
        """Split the rows `order` (member or 1, case) into `count` batches.

        Yield each batch, whose parts are (member, case, ...), together with its rows.
        """


class SharedBatches:
    """Batches in which every member reads the same inputs.

    `on_device` has all the inputs, or is None if each batch is read when it is needed.
    Images are worth holding only with `reread`, which says that they are needed many times.
    """

    def __init__(self, inputs: Inputs, device: torch.device, reread: bool = False) -> None:
        self.inputs = inputs
        self.device = device
        self.is_ragged = inputs.is_ragged
        self.on_device: Batch | None = None
        # For stacks of frames that are held on the device, which frames (case, frame) are filled.
        self._filled: torch.Tensor | None = None
        self._loader: BatchLoader | None = None
        arrays = inputs.in_memory()
        if arrays is not None:
            self.on_device = self._hold_arrays(arrays)
        elif reread and inputs.repeatable and inputs.from_images and device.type == "cuda":
            self.on_device = self._hold_images()

    def use_loader(self, options: Mapping[str, object]) -> None:
        """Read a user's Dataset through a DataLoader. Image files are read by threads already."""
        if not self.inputs.repeatable:
            self._loader = BatchLoader(partial(_read_with_positions, self.inputs), options)

    def _hold_arrays(self, arrays: Parts) -> Batch | None:
        if self.device.type == "cpu":
            if not all(map(_needs_no_copy, arrays.values())):
                return None
            return {name: torch.from_numpy(array) for name, array in arrays.items()}
        n_values = sum(array.size for array in arrays.values())
        if not fits_in_memory(self.device, n_values * torch.float32.itemsize):
            return None
        return {name: part.to(self.device) for name, part in self._read_all().items()}

    def _hold_images(self) -> Batch | None:
        shape, *other_parts = self.shapes().values()
        n_cases = len(self.inputs)
        if other_parts or not fits_in_memory(
            self.device, n_cases * math.prod(shape) * torch.int16.itemsize
        ):
            return None
        held = torch.empty((n_cases, *shape), dtype=torch.int16, device=self.device)
        slices = list(blocks(n_cases, math.prod(shape) * torch.float32.itemsize, _BLOCK_BYTES))
        row_blocks = [np.arange(n_cases)[None, rows] for rows in slices]
        filled = []
        for rows, batch in zip(slices, self._read_ahead(row_blocks), strict=True):
            held[rows] = pack_pixels(self._to_device(batch))
            if FILLED in batch:
                filled.append(is_filled(batch[SOLE_PART][0]))
        self._filled = torch.cat(filled) if filled else None
        return {SOLE_PART: held}

    def _read_all(self) -> Batch:
        return _read(self.inputs, np.arange(len(self.inputs)))

    def shapes(self) -> Shapes:
        return {name: part.shape[1:] for name, part in self.inputs.batch(np.arange(1)).items()}

    def features(self, member: int) -> torch.Tensor:
        (x,) = (self.on_device or self._read_all()).values()
        return x

    def _read_ahead(self, row_blocks: Sequence[np.ndarray]) -> Iterator[Batch]:
        """Read blocks of rows on the host, in background threads where that helps."""
        if self._loader:
            return map(self._pinned, self._loader(row_blocks))
        # A CPU's cores are busy with the network, and a user's Dataset may not be thread-safe.
        if self.device.type == "cpu" or not self.inputs.repeatable:
            return map(self._read_for_device, row_blocks)
        return prefetch(self._read_for_device, row_blocks, _READERS)

    def _read_for_device(self, rows: np.ndarray) -> Batch:
        return self._pinned(_read_with_positions(self.inputs, rows))

    def _pinned(self, batch: Batch) -> Batch:
        if self.device.type != "cuda":
            return batch
        with torch.cuda.device(self.device):  # A new thread would otherwise use the first GPU.
            return {name: part.pin_memory() for name, part in batch.items()}

    def _to_device(self, batch: Batch) -> Batch:
        # An asynchronous copy is safe only from pinned memory. On MPS it would read freed memory.
        pinned = self.device.type == "cuda"
        return {name: part.to(self.device, non_blocking=pinned) for name, part in batch.items()}

    def _gather(self, rows: torch.Tensor, host_rows: np.ndarray) -> Batch:
        assert self.on_device is not None
        batch = {}
        for name, part in self.on_device.items():
            selected = part.index_select(0, rows.reshape(-1))
            batch[name] = unpack_pixels(selected.unflatten(0, rows.shape))
        if self._filled is not None:
            positions = filled_positions(self._filled[host_rows[0]])
            batch |= self._to_device(self._pinned({FILLED: positions}))
        return batch

    def iterate(
        self, order: np.ndarray, count: int, members: Sequence[int]
    ) -> Iterator[tuple[Batch, torch.Tensor]]:
        row_blocks = torch.as_tensor(order, device=self.device).tensor_split(count, dim=1)
        host_blocks = np.array_split(order, count, axis=1)
        batches: Iterator[Batch]
        if self.on_device is None:
            batches = map(self._to_device, self._read_ahead(host_blocks))
        else:
            batches = map(self._gather, row_blocks, host_blocks)
        for batch, rows in zip(batches, row_blocks, strict=True):
            yield {name: x.expand(len(members), *x.shape[1:]) for name, x in batch.items()}, rows


def _read(inputs: Inputs, rows: np.ndarray) -> Batch:
    """Read the parts on the host. Their first axes have the shape of `rows`."""
    return {
        name: torch.from_numpy(_cast(part)).unflatten(0, rows.shape)
        for name, part in inputs.batch(rows.ravel()).items()
    }


def _read_with_positions(inputs: Inputs, rows: np.ndarray) -> Batch:
    """Read the parts and, for stacks of frames, the positions of those that are no padding."""
    batch = _read(inputs, rows)
    stacks = [part[0] for part in batch.values() if part.ndim == 6]
    if inputs.from_images and len(stacks) == 1:
        batch[FILLED] = filled_positions(is_filled(stacks[0]))
    return batch


def pack_pixels(images: Batch) -> torch.Tensor:
    return (images[SOLE_PART][0] * _LEVELS).round().to(torch.int16)


def unpack_pixels(part: torch.Tensor) -> torch.Tensor:
    return part / _LEVELS if part.dtype == torch.int16 else part


def _cast(part: np.ndarray) -> np.ndarray:
    """Convert to float32, except for integers that it could round, such as embedding indices."""
    wide_integers = part.dtype.kind in "iu" and part.itemsize > 2
    return part.astype(np.int64 if wide_integers else np.float32, copy=False)


def _needs_no_copy(part: np.ndarray) -> bool:
    return part.dtype == np.float32 and part.flags.writeable and part.flags.c_contiguous


class MemberBatches:
    """Batches in which each member reads a separate array (case, feature)."""

    def __init__(self, arrays: dict[int, np.ndarray], device: torch.device) -> None:
        self.device = device
        self.is_ragged = False
        self.on_device = {member: torch.as_tensor(x, device=device) for member, x in arrays.items()}

    def shapes(self) -> Shapes:
        first = next(iter(self.on_device.values()))
        return {SOLE_PART: tuple(first.shape[1:])}

    def features(self, member: int) -> torch.Tensor:
        return self.on_device[member]

    def iterate(
        self, order: np.ndarray, count: int, members: Sequence[int]
    ) -> Iterator[tuple[Batch, torch.Tensor]]:
        for rows in torch.as_tensor(order, device=self.device).tensor_split(count, dim=1):
            by_member = zip(members, rows.expand(len(members), -1), strict=True)
            x = torch.stack(
                [self.on_device[member][member_rows] for member, member_rows in by_member]
            )
            yield {SOLE_PART: x}, rows
