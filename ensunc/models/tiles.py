"""Cut a case (channel, z, y, x) into tiles of one shape, and join a network's outputs for them.

A tile's shape is (y, x), for one slice at a time, or (z, y, x).
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ensunc.measures.spread import blocks

Box = tuple[slice, ...]
# In prediction, neighbouring tiles share at least this much of their side.
_OVERLAP = 0.25


def as_channels(pixels: np.ndarray, size: int | None) -> Tensor:
    """Turn brightness (z, y, x, 3) into (1 or 3, z, y, x), with each slice resized to `size`."""
    is_grey = not pixels.strides[-1] or not np.ptp(pixels, axis=-1).any()
    channels = np.moveaxis(pixels[..., :1] if is_grey else pixels, -1, 0)
    image = torch.tensor(channels, dtype=torch.float32)
    if size is None:
        return image
    return functional.interpolate(image, (size, size), mode="bilinear", antialias=True)


def with_channels(images: Tensor, count: int) -> Tensor:
    """Give images (image, 1 or 3, ...) as many channels as a network takes."""
    if count == 1:
        return images.mean(1, keepdim=True)
    return images.expand(-1, count, *images.shape[2:])


def pad_to_tile(values: Tensor, tile: Sequence[int]) -> Tensor:
    """Pad the ends with 0, which is black in an image and the background in a mask."""
    lacking = [
        max(0, side - size) for side, size in zip(tile, values.shape[-len(tile) :], strict=True)
    ]
    return functional.pad(values, [gap for side in reversed(lacking) for gap in (0, side)])


def tile_boxes(shape: Sequence[int], tile: Sequence[int], overlap: float = 0.0) -> list[Box]:
    """Cover a padded case of the shape (z, y, x) with tiles that are spread evenly."""
    by_axis = []
    for size, side in zip(shape, (1, *tile)[-3:], strict=True):
        step = max(1, int(side * (1 - overlap)))
        starts = np.linspace(0, size - side, math.ceil((size - side) / step) + 1).round()
        by_axis.append([slice(start, start + side) for start in starts.astype(int).tolist()])
    return [(slice(None), *box) for box in product(*by_axis)]


def predict_in_tiles(
    net: Callable[[Tensor], Tensor], image: Tensor, tile: Sequence[int], batch_size: int
) -> Tensor:
    """Return the outputs (output, z, y, x). Where tiles overlap, the nearer middle counts more."""
    padded = pad_to_tile(image, tile)
    boxes = tile_boxes(padded.shape[1:], tile, _OVERLAP)
    ramps = [torch.minimum(x, x.flip(0)) + 1.0 for x in map(torch.arange, (1, *tile)[-3:])]
    weight = reduce(lambda product, ramp: product[..., None] * ramp, ramps)
    weights, sums = torch.zeros(1, *padded.shape[1:]), None
    for rows in blocks(len(boxes), 1, batch_size):
        outputs = net(torch.stack([padded[box].reshape(-1, *tile) for box in boxes[rows]]))
        if sums is None:
            sums = torch.zeros(outputs.shape[1], *padded.shape[1:])
        for box, out in zip(boxes[rows], outputs, strict=True):
            sums[box] += out.reshape(-1, *weight.shape) * weight
            weights[box] += weight
    assert sums is not None
    return sums.div_(weights)[(slice(None), *map(slice, image.shape[1:]))]
