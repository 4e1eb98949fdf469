"""`PooledLayers`: a frozen backbone's features, from several layers and at several scales.

Middle layers hold texture that the last one has discarded. A patch is often cut around the thing
that was graded, which an average over the whole patch would dilute, and a small lesion elsewhere
shows only in a maximum. So each layer is pooled in four ways, and each result is one block of
features. Training later weighs the blocks (see `encoders/blocks.py`).
"""

import math
from contextlib import ExitStack

import torch
from torch import nn
from torch.nn import functional

from ensunc.models.backbone import Embedder

# The first two blocks are the backbone's own output, and the middle ninth of its last layer.
LAST_LAYER_BLOCKS = 2
_LAYERS = 4


class PooledLayers(nn.Module):
    """Turns images (case, 3, height, width) into their blocks of features, side by side."""

    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat(self.blocks(images), dim=1)

    def blocks(self, images: torch.Tensor) -> list[torch.Tensor]:
        body = self.embedder.body
        earlier: list[torch.Tensor] = []

        def pool_output(_layer: nn.Module, _inputs: object, output: object) -> None:
            if not isinstance(output, torch.Tensor) or (grid := self._as_grid(output)) is None:
                return
            if output.ndim == 3:  # A few of a transformer's tokens are far larger than the others.
                grid = functional.layer_norm(grid, grid.shape[-1:], eps=1e-6)
            earlier.extend(pool(grid))

        with ExitStack() as hooks:
            for layer in self._earlier_layers():
                hooks.enter_context(layer.register_forward_hook(pool_output))
            output = body.forward_features(self.embedder.normalise(images))
        own = body.forward_head(output, pre_logits=True).float()
        grid = self._as_grid(output)
        assert grid is not None
        middle, *others = pool(grid)
        return [own, middle, *earlier, *others]

    def _earlier_layers(self) -> list[nn.Module]:
        """Choose three evenly spaced layers before the last, of those that timm lists."""
        body = self.embedder.body
        modules = dict(body.named_modules())
        listed = [modules.get(layer["module"]) for layer in getattr(body, "feature_info", ())]
        step = max(1, len(listed) // _LAYERS)
        chosen = listed[::-step][1:_LAYERS]
        return [layer for layer in reversed(chosen) if layer is not None]

    def _as_grid(self, output: torch.Tensor) -> torch.Tensor | None:
        """Arrange tokens or maps as (case, height, width, feature), if they form a square."""
        body = self.embedder.body
        if output.ndim == 3:
            tokens = output[:, getattr(body, "num_prefix_tokens", 0) :]
            side = math.isqrt(tokens.shape[1])
            is_square = side**2 == tokens.shape[1]
            return tokens.unflatten(1, (side, side)).float() if is_square else None
        if getattr(body, "output_fmt", "NCHW") != "NHWC":
            output = output.movedim(1, -1)
        return output.float()


def pool(grid: torch.Tensor) -> list[torch.Tensor]:
    """Return the means of a grid's middle ninth, its centre and its whole, and its maximum."""
    middle = _middle_ninth(grid)
    centre = _middle_ninth(middle)
    return [middle.mean((1, 2)), centre.mean((1, 2)), grid.mean((1, 2)), grid.amax((1, 2))]


def _middle_ninth(grid: torch.Tensor) -> torch.Tensor:
    middle = slice(grid.shape[1] // 3, grid.shape[1] - grid.shape[1] // 3)
    return grid[:, middle, middle]
