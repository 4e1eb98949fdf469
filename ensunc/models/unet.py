"""The default network for masks: a small U-Net (Ronneberger et al., 2015) for a CPU."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """Each of the `widths` is a level at half the resolution of the one before.

    No layer works at full resolution, where most of the time would go. Instead, each position of
    the first level gives the outputs of its four pixels.
    """

    def __init__(self, channels: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(a, b, 3 if level else 4, stride=2), _convolution(b, b))
            for level, (a, b) in enumerate(pairwise((channels, *widths)))
        )
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_convolution(width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 4 * outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        x = functional.pad(x, (0, width % 2, 0, height % 2))
        skips = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        for skip, narrow, up in reversed(list(zip(skips, self.narrow, self.up, strict=False))):
            x = up(skip + functional.interpolate(narrow(x), size=skip.shape[-2:]))
        return functional.pixel_shuffle(self.head(x).contiguous(), 2)[..., :height, :width]
