"""`Patches`: images with their masks, cut to one shape and kept on disk for training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch.nn import functional

from ensunc.data.maps import MapStore
from ensunc.errors import InputError
from ensunc.hints import Rows
from ensunc.inputs.base import SOLE_PART, Inputs, Parts
from ensunc.inputs.images.collection import Images
from ensunc.masks.dataset import masks_on, warn_if_unchecked
from ensunc.models.tensors import MASKS
from ensunc.models.tiles import as_channels, pad_to_tile, tile_boxes, with_channels
from ensunc.progress import bar
from ensunc.storage.files import digest

# Of a case's tiles that nobody marked, this many are kept for each marked one, or else this many.
_EMPTY_FOR_EACH_MARKED = 8
_FEWEST_EMPTY = 64


@dataclass(frozen=True)
class Patches(Inputs):
    """A batch has each patch's pixels and, as the part `MASKS`, its masks (rater, [z,] y, x).

    `table` has these along `patch`:

    - `case` is the position of its case, and `record` its position in the store.
    - `weight` is the number of tiles that it stands for, so that sampling them biases nothing.
    - `disagreement` and `disagreement_weight` are such that their weighted mean over a case's
      patches is the raters' mean 1 - IoU on the whole case. A single reading has no such weight.
    """

    store: MapStore = field(repr=False)
    table: xr.Dataset = field(repr=False)
    channels: int
    # A hash of all that the patches were made from.
    source: str
    ids: np.ndarray | None = None

    def __len__(self) -> int:
        return self.table.sizes["patch"]

    def take(self, rows: Rows) -> "Patches":
        return replace(self, table=self.table.isel(patch=rows))

    def batch(self, rows: np.ndarray) -> Parts:
        records = self.table.variables["record"].values[rows].tolist()
        images = [torch.tensor(self.store.read("image", record))[None] for record in records]
        drawn = [self.store.read("masks", record) for record in records]
        masks = np.full((len(drawn), max(map(len, drawn)), *drawn[0].shape[1:]), -1, np.int8)
        for padded, own in zip(masks, drawn, strict=True):
            padded[: len(own)] = own
        pixels = torch.cat([with_channels(image, self.channels) for image in images])
        return {SOLE_PART: pixels.numpy(), MASKS: masks}

    def digest(self) -> str:
        return digest(self.source, self.table["record"].values)

    @property
    def repeatable(self) -> bool:
        return True


def each_aligned_case(
    images: Images, masks: xr.Dataset, description: str, progress: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each case's brightness (z, y, x, 3), and its masks on the same grid."""
    if images.crop:
        raise InputError("`crop` would cut the images and not their masks. Leave it out.")
    has_warned = False
    with bar(len(images), description, "case", progress) as shown:
        for row in range(len(images)):
            pixels, grid = images.whole(row)
            yield pixels, masks_on(masks, row, grid, "its image")
            has_warned = has_warned or warn_if_unchecked(masks, row, grid)
            shown.update()


def cut_patches(
    images: Images,
    masks: xr.Dataset,
    size: int | None,
    shape: Sequence[int],
    progress: bool,
) -> Patches:
    """`shape` is that of a patch, with its channels first. Slices are first resized to `size`."""
    store, rows, (channels, *tile) = MapStore(), [], shape
    cases = each_aligned_case(images, masks, "cutting patches", progress)
    for case, (pixels, drawn) in enumerate(cases):
        labels = torch.tensor(drawn.astype(np.uint8))
        if size is not None:
            labels = functional.interpolate(labels, (size, size), mode="nearest-exact")
        image = pad_to_tile(as_channels(pixels, size), tile).numpy()
        drawn = pad_to_tile(labels, tile).numpy()
        boxes = tile_boxes(image.shape[1:], tile)
        differing, marked = _disagreement_by_pixel(drawn)
        sums = np.array([[differing[box].sum(), marked[box].sum()] for box in boxes]).T
        is_marked = np.array([drawn[box].any() for box in boxes])
        disagreement, share = _disagreement_by_tile(*sums)
        for number, weight in _choose_tiles(is_marked, seed=case).items():
            patch, of_patch = (x[boxes[number]].reshape(-1, *tile) for x in (image, drawn))
            store.append(image=patch, masks=of_patch)
            rows.append((case, weight, disagreement[number], share[number] * (len(drawn) > 1)))
    columns = ["case", "weight", "disagreement", "disagreement_weight"]
    frame = pd.DataFrame(rows, columns=columns).rename_axis("record").reset_index()
    source = digest(images.digest(), masks["mask_checksum"].values, size, list(shape))
    return Patches(store, frame.rename_axis("patch").to_xarray(), channels, source)


def _disagreement_by_pixel(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's part in the raters' mean 1 - IoU, and the share of pairs that mark it."""
    where = np.flatnonzero(masks.any(0))
    marked_pixels = masks.reshape(len(masks), -1)[:, where]
    pairs = list(combinations(marked_pixels, 2))
    differing, marked = np.zeros((2, len(where)))
    for first, second in pairs:
        marked += (first | second) > 0
        labels = np.setdiff1d([first, second], 0)
        for label in labels:
            a, b = first == label, second == label
            differing += (a ^ b) / (np.count_nonzero(a | b) * len(labels))
    maps = np.zeros((2, 1, *masks.shape[1:]), np.float32)
    maps.reshape(2, -1)[:, where] = np.array([differing, marked]) / max(len(pairs), 1)
    return maps[0], maps[1]


def _disagreement_by_tile(
    differing: np.ndarray, marked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take each tile's sums of those maps. The weights have a mean of 1 over the marked tiles."""
    if not marked.any():
        return np.zeros(len(marked)), np.ones(len(marked))
    share = marked / marked.sum()
    return differing / np.where(share > 0, share, 1), share * np.count_nonzero(share)


def _choose_tiles(is_marked: np.ndarray, seed: int) -> dict[int, float]:
    """Return the numbers of the tiles to keep, each with how many tiles it stands for."""
    marked, empty = np.flatnonzero(is_marked).tolist(), np.flatnonzero(~is_marked)
    most = max(_FEWEST_EMPTY, _EMPTY_FOR_EACH_MARKED * len(marked))
    kept = np.random.default_rng(seed).permutation(empty)[:most].tolist()
    return dict.fromkeys(marked, 1.0) | {number: len(empty) / len(kept) for number in kept}
