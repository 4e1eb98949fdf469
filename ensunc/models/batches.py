"""Serve inputs as batches on a device, from its memory if they fit, or else by prefetching."""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch

from ensunc.inputs.base import SOLE_PART, Inputs
from ensunc.inputs.prefetch import prefetch
from ensunc.models.device import fits
from ensunc.models.spec import Shapes
from ensunc.models.tensors import Batch

# The number of batches read at once. Reading one already uses every core.
_READERS = 2
# Pixels are held as int16 on this scale. Unlike float16, it represents 8-bit levels exactly and
# keeps 12-bit levels distinct.
_LEVELS = 255 * 128


class Batches(Protocol):
    device: torch.device
    is_ragged: bool

    def shapes(self) -> Shapes: ...

    def whole(self, member: int) -> torch.Tensor:
        """The features (case, feature) that this member's head reads."""

    def each(
        self, order: np.ndarray, count: int, members: Sequence[int]
    ) -> Iterator[tuple[Batch, torch.Tensor]]:
        """Split the rows `order` (member or 1, case) into `count` batches, and yield both."""


class SharedBatches:
    """Every member reads the same inputs. `reread` says that they are needed many times."""

    def __init__(self, inputs: Inputs, device: torch.device, reread: bool = False) -> None:
        self.inputs, self.device, self.is_ragged = inputs, device, inputs.is_ragged
        self.held = self._load_if_it_fits(reread)

    def _load_if_it_fits(self, reread: bool) -> Batch | None:
        device = self.device
        all_rows = np.arange(len(self.inputs))
        parts = self.inputs.in_memory()
        if parts is not None:
            if device.type == "cpu":
                if all(map(_needs_no_copy, parts.values())):
                    return {name: torch.from_numpy(part) for name, part in parts.items()}
            elif fits(device, 4 * sum(part.size for part in parts.values())):
                return {name: part.to(device) for name, part in self._read(all_rows).items()}
        elif (
            reread and self.inputs.repeatable and self.inputs.from_images and device.type == "cuda"
        ):
            shape, *others = self.shapes().values()
            if not others and fits(device, 2 * int(np.prod(shape)) * len(all_rows)):
                blocks = np.array_split(all_rows[None], math.ceil(len(all_rows) / 64), axis=1)
                return {SOLE_PART: torch.cat([*map(pack_pixels, self._read_ahead(blocks))])}
        return None

    def _read(self, rows: np.ndarray) -> Batch:
        """Read the parts on the host. Their first axes have the shape of `rows`."""
        return {
            name: torch.from_numpy(_cast(part)).unflatten(0, rows.shape)
            for name, part in self.inputs.batch(rows.ravel()).items()
        }

    def shapes(self) -> Shapes:
        return {name: part.shape[1:] for name, part in self.inputs.batch(np.arange(1)).items()}

    def whole(self, member: int) -> torch.Tensor:
        (x,) = (self.held or self._read(np.arange(len(self.inputs)))).values()
        return x

    def _read_ahead(self, blocks: Sequence[np.ndarray]) -> Iterator[Batch]:
        # A CPU's cores are busy with the network, and a user's Dataset may not be thread-safe.
        if self.device.type == "cpu" or not self.inputs.repeatable:
            return map(self._to_device, map(self._read_pinned, blocks))
        return map(self._to_device, prefetch(self._read_pinned, blocks, _READERS))

    def _read_pinned(self, rows: np.ndarray) -> Batch:
        batch = self._read(rows)
        if self.device.type != "cuda":
            return batch
        return {name: part.pin_memory() for name, part in batch.items()}

    def _to_device(self, batch: Batch) -> Batch:
        # Only pinned memory outlives a copy that is not waited for; MPS would read freed memory.
        pinned = self.device.type == "cuda"
        return {name: part.to(self.device, non_blocking=pinned) for name, part in batch.items()}

    def _gather(self, rows: torch.Tensor) -> Batch:
        assert self.held is not None
        return {
            name: unpack_pixels(part.index_select(0, rows.reshape(-1)).unflatten(0, rows.shape))
            for name, part in self.held.items()
        }

    def each(
        self, order: np.ndarray, count: int, members: Sequence[int]
    ) -> Iterator[tuple[Batch, torch.Tensor]]:
        row_blocks = torch.as_tensor(order, device=self.device).tensor_split(count, dim=1)
        if self.held is None:
            batches = self._read_ahead(np.array_split(order, count, axis=1))
        else:
            batches = map(self._gather, row_blocks)
        for batch, rows in zip(batches, row_blocks, strict=True):
            yield {name: x.expand(len(members), *x.shape[1:]) for name, x in batch.items()}, rows


def pack_pixels(images: Batch) -> torch.Tensor:
    return (images[SOLE_PART][0] * _LEVELS).round().to(torch.int16)


def unpack_pixels(part: torch.Tensor) -> torch.Tensor:
    return part / _LEVELS if part.dtype == torch.int16 else part


def _cast(part: np.ndarray) -> np.ndarray:
    """As float32, unless that could round an index into an embedding."""
    wide_integers = part.dtype.kind in "iu" and part.itemsize > 2
    return part.astype(np.int64 if wide_integers else np.float32, copy=False)


def _needs_no_copy(part: np.ndarray) -> bool:
    return part.dtype == np.float32 and part.flags.writeable and part.flags.c_contiguous


class MemberBatches:
    """Each member reads its own array (case, feature)."""

    def __init__(self, arrays: dict[int, np.ndarray], device: torch.device) -> None:
        self.device, self.is_ragged = device, False
        self.held = {member: torch.as_tensor(x, device=device) for member, x in arrays.items()}

    def shapes(self) -> Shapes:
        return {SOLE_PART: tuple(next(iter(self.held.values())).shape[1:])}

    def whole(self, member: int) -> torch.Tensor:
        return self.held[member]

    def each(
        self, order: np.ndarray, count: int, members: Sequence[int]
    ) -> Iterator[tuple[Batch, torch.Tensor]]:
        for rows in torch.as_tensor(order, device=self.device).tensor_split(count, dim=1):
            by_member = zip(members, rows.expand(len(members), -1), strict=True)
            x = torch.stack([self.held[member][member_rows] for member, member_rows in by_member])
            yield {SOLE_PART: x}, rows
