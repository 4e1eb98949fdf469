"""Crop and resize images in torch as Pillow does, for any size of image, in a form that exports."""

import torch
from torch import Tensor


def prepare_pixels(pixels: Tensor, size: int | None, crop_centre: bool) -> Tensor:
    """Take (..., height, width) in uint8 or from 0 to 1, and return squares of `size`."""
    pixels = pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()
    if size is None:
        height, width = pixels.shape[-2:]
        rows, columns = (slice(side // 4, side - side // 4) for side in (height, width))
        return pixels[..., rows, columns] if crop_centre else pixels
    # Pillow rounds an 8-bit image to whole levels after each of its two passes.
    levels = pixels * 255
    is_8_bit = (levels - levels.round()).abs().amax((-2, -1), keepdim=True) < 1e-3
    for _ in range(2):
        weights = _bicubic_weights(pixels.shape[-1], size, crop_centre, pixels.device)
        pixels = (pixels @ weights).transpose(-1, -2)
        pixels = torch.where(is_8_bit, (pixels * 255 + 0.5).floor().clamp(0, 255) / 255, pixels)
    return pixels.clamp(0, 1)


def _bicubic_weights(side: int, size: int, crop_centre: bool, device: torch.device) -> Tensor:
    """Return each old pixel's weight in each new one (side, size), with antialiasing.

    The side is only used in tensors, so that an exported graph does not depend on its value.
    """
    old = torch.arange(side, dtype=torch.float32, device=device)[:, None] + 0.5
    new = torch.arange(size, dtype=torch.float32, device=device) + 0.5
    length = old[-1] + 0.5
    margin = (length / 4).floor() * float(crop_centre)
    step = (length - 2 * margin) / size
    d = ((old - margin - new * step) / step.clamp(min=1)).abs()
    # Keys's cubic kernel, with a = -0.5.
    near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    is_used = (d < 2) & (old > margin) & (old < length - margin)
    weights = torch.where(d < 1, near, far) * is_used
    return weights / weights.sum(0)
