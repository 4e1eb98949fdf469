"""Random moves of training images, a whole batch at a time on the device."""

import torch
from torch.nn import functional

from ensunc.errors import InputError
from ensunc.models.tensors import Batch


def augmented(batch: Batch, kind: str | None) -> Batch:
    if kind == "none" or kind is None:
        return batch
    images = {name: augment(part.float(), kind) for name, part in batch.items() if part.ndim == 5}
    if not images:
        raise InputError(
            "augment is for images of shape (channel, height, width). Use augment='none'."
        )
    return batch | images


def augment(x: torch.Tensor, kind: str) -> torch.Tensor:
    """Shift by up to a sixteenth, and mirror or turn, each of (member, case, 3, height, width)."""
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
