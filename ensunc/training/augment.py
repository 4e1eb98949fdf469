"""Data augmentation: random shifts, flips and rotations of a whole batch on the device."""

import inspect
import re
import textwrap
from collections.abc import Sequence

import torch
from torch.nn import functional

from ensunc.errors import InputError
from ensunc.hints import AugmentFunction
from ensunc.inputs.base import SOLE_PART
from ensunc.models.tensors import FILLED, MASKS, Batch


def augmented(batch: Batch, transform: str | AugmentFunction | None) -> Batch:
    """Augment the images of a batch. A user's function gets only the batch's first part."""
    if MASKS in batch:
        return _augmented_with_masks(batch, transform)
    if callable(transform):
        name, part = next(iter(batch.items()))
        # The function may move or drop frames, so their positions no longer hold.
        others = {key: each for key, each in batch.items() if key != FILLED}
        return others | {name: _apply_function(transform, part)}
    if transform == "none" or transform is None:
        return batch
    images = {
        # The frames of a case move together, as if they were channels.
        name: augment_images(part.float().flatten(2, -3), transform).reshape(part.shape)
        for name, part in batch.items()
        if part.ndim in (5, 6)
    }
    if not images:
        raise InputError(
            "`augment` is for images of shape (channel, height, width). Use `augment='none'`."
        )
    return batch | images


def _augmented_with_masks(batch: Batch, transform: str | AugmentFunction | None) -> Batch:
    images, masks = batch[SOLE_PART], batch[MASKS]
    if callable(transform):
        changed = _apply_to_pair(transform, images[0].clone(), masks[0].clone())
        return {name: part[None] for name, part in zip((SOLE_PART, MASKS), changed, strict=True)}
    # The masks move with their image, as if they were further channels.
    moved = augmented({SOLE_PART: torch.cat([images, masks], dim=2)}, transform)[SOLE_PART]
    return {SOLE_PART: moved[:, :, : images.shape[2]], MASKS: moved[:, :, images.shape[2] :]}


def _apply_to_pair(
    function: AugmentFunction, images: torch.Tensor, masks: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    advice = (
        "With masks, `augment` must take (images, masks) and return both in the shapes that they "
        "had, so that they stay aligned."
    )
    try:
        inspect.signature(function).bind(images, masks)
    except TypeError:
        raise InputError(advice) from None
    # The function sees a missing mask as an empty one, and cannot change which ones are missing.
    is_missing = masks < 0
    changed = function(images, masks.clamp(min=0))
    shapes = [getattr(x, "shape", None) for x in changed] if isinstance(changed, Sequence) else []
    if shapes != [images.shape, masks.shape]:
        raise InputError(advice)
    return changed[0].float(), changed[1].float().round().masked_fill(is_missing, -1)


def _apply_function(function: AugmentFunction, part: torch.Tensor) -> torch.Tensor:
    # A copy, since the function may work in place and the part may be the training data itself.
    cases = part.flatten(0, 1).clone()
    changed = function(cases)
    if not isinstance(changed, torch.Tensor):
        raise InputError(f"augment returned a {type(changed).__name__}. Return a tensor.")
    if changed.shape[:1] != cases.shape[:1]:
        raise InputError(
            f"augment returned the shape {tuple(changed.shape)} for a batch of "
            f"{tuple(cases.shape)}. Return the same cases."
        )
    if changed.is_floating_point():
        changed = changed.float()
    return changed.unflatten(0, part.shape[:2])


def augment_identity(function: AugmentFunction) -> str:
    """A user's function as text, for fingerprints: its source, or else how it prints."""
    try:
        return textwrap.dedent(inspect.getsource(function))
    except (OSError, TypeError):
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(function))


def augment_images(x: torch.Tensor, transform: str) -> torch.Tensor:
    """Shift images (member, case, 3, height, width) by up to 1/16, and flip or rotate them."""
    images = x.flatten(0, 1)
    draws = torch.rand(len(images), 5, device=x.device)
    mirrored_axes = {"shift": 0, "flip": 1, "dihedral": 2}[transform]
    signs = 1 - 2.0 * ((draws[:, :2] < 0.5) & (torch.arange(2, device=x.device) < mirrored_axes))
    linear = torch.diag_embed(signs)
    if transform == "dihedral":
        linear = torch.where(draws[:, 2, None, None] < 0.5, linear.flip(1), linear)
    theta = torch.cat([linear, (draws[:, 3:, None] - 0.5) / 4], dim=2)
    grid = functional.affine_grid(theta, list(images.shape), align_corners=False)
    # Nearest, because interpolation would blur, and blur is a cause of disagreement.
    moved = functional.grid_sample(images, grid, "nearest", "reflection", align_corners=False)
    return moved.unflatten(0, x.shape[:2])
