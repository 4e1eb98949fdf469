"""The encoders as torch modules, for saliency maps and for export.

Each maps named parts (case, ...) to the members' batch, whose parts are (member or 1, case, ...).
They repeat in torch what the encoders do in NumPy, and tests hold the two together.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ensunc.inputs.base import SOLE_PART
from ensunc.inputs.outliers import NEGATIVE_CODES, OUTLIER_MARGIN
from ensunc.inputs.scaling import FeatureScaler
from ensunc.models.networks import gains_of
from ensunc.models.pooling import PooledLayers
from ensunc.models.tensors import Batch


class Unchanged(nn.Module):
    def forward(self, parts: Batch) -> Batch:
        return {name: part[None] for name, part in parts.items()}


class Scaling(nn.Module):
    """Applies a `FeatureScaler` to rows in which a blank is NaN and a category is its index."""

    def __init__(self, scaler: FeatureScaler, gains: np.ndarray | float = 1.0) -> None:
        super().__init__()
        dtype = torch.float64 if scaler.precise else torch.float32
        self.numeric = nn.Buffer(torch.tensor(scaler.numeric, dtype=torch.int64))
        self.centre = nn.Buffer(torch.tensor(scaler.centre, dtype=dtype))
        self.scale = nn.Buffer(torch.tensor(scaler.scale, dtype=dtype))
        self.gains = nn.Buffer(torch.tensor(gains, dtype=torch.float32))
        self.blank = nn.Buffer(torch.tensor(scaler.blank, dtype=torch.int64))
        # For each one-hot column, the column that it comes from and the category that it marks.
        one_hot = [
            (scaler.column_index(name), code)
            for name, levels in scaler.levels.items()
            for code in range(len(levels))
        ]
        self.one_hot = nn.Buffer(torch.tensor(one_hot, dtype=torch.int64).reshape(-1, 2))

        # For each column, the values that are taken for blanks.
        limits = np.tile([[-np.inf], [np.inf]], scaler.width)
        has_codes = np.zeros(scaler.width, dtype=bool)
        if scaler.robust:
            lowest, highest, has_codes[scaler.numeric] = scaler.limits(OUTLIER_MARGIN)
            limits[:, scaler.numeric] = lowest, highest
        self.limits = nn.Buffer(torch.tensor(limits, dtype=dtype))
        self.has_codes = nn.Buffer(torch.tensor(has_codes))
        self.codes = nn.Buffer(torch.tensor(NEGATIVE_CODES, dtype=dtype))
        self.robust = scaler.robust

    def forward(self, parts: Batch) -> Batch:
        (x,) = parts.values()
        x = x.to(self.centre.dtype)
        is_blank = x.isnan()
        if self.robust:
            is_code = (x[..., None] == self.codes).any(-1) & self.has_codes
            is_blank = is_blank | is_code | (x < self.limits[0]) | (x > self.limits[1])
        columns = []
        if len(self.numeric):
            numbers = (x[:, self.numeric] - self.centre) / self.scale
            columns.append(torch.where(is_blank[:, self.numeric], 0, numbers).float())
        if len(self.blank):
            columns.append(is_blank.float()[:, self.blank])
        if len(self.one_hot):
            columns.append((x[:, self.one_hot[:, 0]] == self.one_hot[:, 1].to(x)).float())
        return {SOLE_PART: (torch.cat(columns, dim=1) * self.gains)[None]}


class Embedding(nn.Module):
    """Embeds images (case, 3, height, width), or stacks (case, 3, frame, height, width).

    `last_layer` is how many of a frame's features come from the backbone's last layer.
    """

    def __init__(self, layers: PooledLayers, last_layer: int, scaling: Scaling) -> None:
        super().__init__()
        self.layers, self.last_layer, self.scaling = layers, last_layer, scaling

    def forward(self, parts: Batch) -> Batch:
        (pixels,) = parts.values()
        if pixels.ndim == 4:
            first, further = self.layers(pixels).tensor_split([self.last_layer], dim=-1)
        else:
            frames = self.layers(pixels.transpose(1, 2).flatten(0, 1))
            by_case = frames.unflatten(0, (pixels.shape[0], pixels.shape[2]))
            first, further = map(_pool_frames, by_case.tensor_split([self.last_layer], dim=-1))
        # Training read these in 16 bits. Gradients pass as if they were not rounded.
        largest = torch.finfo(torch.float16).max
        further = further + (further.clamp(-largest, largest).half().float() - further).detach()
        return self.scaling({SOLE_PART: torch.cat([first, further], dim=1)})


def _pool_frames(features: Tensor) -> Tensor:
    return torch.cat([features.mean(1), features.amax(1)], dim=-1)


class EachPart(nn.Module):
    def __init__(self, encoders: Mapping[str, nn.Module], concatenate: bool) -> None:
        super().__init__()
        self.names, self.encoders = list(encoders), nn.ModuleList(encoders.values())
        self.concatenate = concatenate

    def forward(self, parts: Batch) -> Batch:
        encoded = {
            name: encoder({SOLE_PART: parts[name]})[SOLE_PART]
            for name, encoder in zip(self.names, self.encoders, strict=True)
        }
        if not self.concatenate:
            return encoded
        gains = gains_of([x.shape[-1] for x in encoded.values()])
        scaled = [x * gain for x, gain in zip(encoded.values(), gains, strict=True)]
        return {SOLE_PART: torch.cat(scaled, dim=-1)}


class AsOnePart(nn.Module):
    """Passes on the outputs of an earlier stage."""

    def __init__(self, parent: nn.Module) -> None:
        super().__init__()
        self.parent = parent

    def forward(self, parts: Batch) -> Batch:
        return {SOLE_PART: self.parent(parts)}
