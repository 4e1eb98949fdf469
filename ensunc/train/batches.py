"""Inputs as batches on a device: held there if they fit, and otherwise read ahead of need."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ensunc.errors import InputError
from ensunc.inputs.images import Images
from ensunc.inputs.stores import item
from ensunc.train.device import fits

_READERS = 8


class Batches:
    """Over an array (case, ...), a dict of one such array a member, `Images` or a Dataset."""

    def __init__(
        self, data: Any, device: torch.device, size: int | None = None, reread: bool = False
    ) -> None:
        self.data, self.device, self.size = data, device, size
        self.held: Any = None
        if isinstance(data, dict):
            self.held = {
                member: torch.as_tensor(own, device=device) for member, own in data.items()
            }
        elif isinstance(data, np.ndarray):
            if device.type != "cpu" and fits(device, data.size * 4):
                self.held = torch.tensor(self._read(np.arange(len(data))), device=device)
            elif (
                device.type == "cpu"
                and data.dtype == np.float32
                and data.flags.writeable
                and data.flags.c_contiguous
            ):
                self.held = torch.from_numpy(data)
        elif (
            reread
            and isinstance(data, Images)
            and device.type == "cuda"
            and fits(device, 2 * len(data) * self._read(np.arange(1)).size)
        ):
            every = np.array_split(np.arange(len(data))[None], -(-len(data) // 64), axis=1)
            self.held = torch.cat([x[0].half() for x in self._ahead(every)])

    def _read(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self.data, Images):
            return self.data.read(rows, self.size).transpose(0, 3, 1, 2)
        if isinstance(self.data, np.ndarray):
            return self.data[rows].astype(np.float32, copy=False)
        items = [item(self.data, int(row)) for row in rows]
        if len({x.shape for x in items}) > 1:
            raise InputError("The Dataset's items differ in shape. Resize them to one shape.")
        return np.stack(items).astype(np.float32, copy=False)

    def shape(self) -> tuple[int, ...]:
        if isinstance(self.data, dict):
            return next(iter(self.data.values())).shape[1:]
        return self._read(np.arange(1)).shape[1:]

    def _host_batch(self, rows: np.ndarray) -> torch.Tensor:
        batch = torch.from_numpy(self._read(rows.ravel())).unflatten(0, rows.shape)
        return batch.pin_memory() if self.device.type == "cuda" else batch

    def _ahead(self, every: Sequence[np.ndarray]) -> Iterator[torch.Tensor]:
        if self.device.type == "cpu":  # Its cores are busy with the network.
            yield from map(self._host_batch, every)
            return
        # A Dataset's random transforms are repeatable only if one thread draws them.
        with ThreadPoolExecutor(_READERS if isinstance(self.data, Images) else 1) as pool:
            waiting: deque[Future[torch.Tensor]] = deque()
            for rows in every:
                waiting.append(pool.submit(self._host_batch, rows))
                if len(waiting) > _READERS:
                    yield waiting.popleft().result().to(self.device, non_blocking=True)
            while waiting:
                yield waiting.popleft().result().to(self.device, non_blocking=True)

    def each(
        self, order: np.ndarray, count: int, members: Sequence[int]
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """`count` batches (member, case, ...) of the rows `order` (member or 1, case), with those
        rows.
        """
        rows = torch.as_tensor(order, device=self.device).tensor_split(count, dim=1)
        if self.held is None:
            batches: Any = self._ahead(np.array_split(order, count, axis=1))
        elif isinstance(self.held, dict):
            batches = (
                torch.stack([self.held[m][own[i % len(own)]] for i, m in enumerate(members)])
                for own in rows
            )
        else:
            batches = (
                self.held.index_select(0, own.reshape(-1)).unflatten(0, own.shape).float()
                for own in rows
            )
        for x, own in zip(batches, rows, strict=True):
            yield x.expand(len(members), *x.shape[1:]), own


def augment(x: torch.Tensor, kind: str) -> torch.Tensor:
    """Shift by up to a sixteenth, and mirror or turn, each of (member, case, 3, height, width)."""
    if kind == "none":
        return x
    if x.ndim != 5:
        raise InputError(
            "augment is for images of shape (channel, height, width). Use augment='none'."
        )
    images = x.flatten(0, 1)
    draws = torch.rand(len(images), 5, device=x.device)
    mirrors = {"shift": 0, "flip": 1, "dihedral": 2}[kind]
    signs = 1 - 2.0 * ((draws[:, :2] < 0.5) & (torch.arange(2, device=x.device) < mirrors))
    turn = torch.diag_embed(signs)
    if kind == "dihedral":
        turn = torch.where(draws[:, 2, None, None] < 0.5, turn.flip(1), turn)
    theta = torch.cat([turn, (draws[:, 3:, None] - 0.5) / 4], dim=2)
    grid = functional.affine_grid(theta, list(images.shape), align_corners=False)
    # Nearest, because interpolation would blur, and blur is a cause of disagreement.
    moved = functional.grid_sample(images, grid, "nearest", "reflection", align_corners=False)
    return moved.unflatten(0, x.shape[:2])
