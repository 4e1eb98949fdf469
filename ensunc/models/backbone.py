"""A pretrained image network with its weights, and the module that turns images into features."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import nn

from ensunc.errors import InputError
from ensunc.hints import PathLike
from ensunc.models.tensors import State, checksum, read_state, write_state

FROZEN_BACKBONE = "facebook/dinov2-small"
TUNED_BACKBONE = "resnet18.a1_in1k"
# These arguments of timm read files or download, so a run folder or hub model may not set them.
_FORBIDDEN_ARGUMENTS = re.compile(r"pretrained.*|checkpoint_path|cache_dir|num_classes")
# timm's models share methods such as `forward_features`, but no base class declares them.
TimmModel: TypeAlias = Any


class Embedder(nn.Module):
    """Turns images with pixels from 0 to 1 into features.

    With `centre`, the features averaged over the middle ninth of the image are appended to those of
    the whole image. A patch is usually cut around the thing that was graded, and an average over
    the whole patch would dilute it.
    """

    def __init__(self, body: TimmModel, centre: bool) -> None:
        super().__init__()
        self.body = body
        self.centre = centre
        for name in ("mean", "std"):
            values = torch.tensor(body.pretrained_cfg[name], dtype=torch.float32)
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.ndim == 4:
            return self._embed(images)
        # Stacks of frames (case, 3, frame, height, width) are max-pooled, leaving out padding.
        frames = images.transpose(1, 2)
        is_first = torch.arange(frames.shape[1], device=images.device) == 0
        is_frame = frames.flatten(2).any(2) | is_first
        features = self._embed(frames[is_frame])
        pooled = features.new_full((*is_frame.shape, features.shape[1]), -torch.inf)
        return pooled.index_put((is_frame,), features).amax(1)

    def _embed(self, images: torch.Tensor) -> torch.Tensor:
        if getattr(self.body, "in_chans", 3) == 1:
            images = images.mean(1, keepdim=True)
        normalised = (images - self.get_buffer("mean")) / self.get_buffer("std")
        grid = self.body.forward_features(normalised)
        pooled = self.body.forward_head(grid, pre_logits=True)
        if not self.centre:
            return pooled
        # Arrange a transformer's tokens or a CNN's maps as (case, height, width, feature).
        if grid.ndim == 3:
            tokens = grid[:, getattr(self.body, "num_prefix_tokens", 0) :]
            grid = tokens.unflatten(1, (round(tokens.shape[1] ** 0.5), -1))
        elif getattr(self.body, "output_fmt", "NCHW") != "NHWC":
            grid = grid.movedim(1, -1)
        middle = slice(grid.shape[1] // 3, grid.shape[1] - grid.shape[1] // 3)
        central = grid[:, middle, middle].float().mean((1, 2))
        return torch.cat([pooled.float(), central], dim=1)


@dataclass(frozen=True)
class Backbone:
    """A timm architecture and its weights. Without weights, it starts from torch's random state.

    `arguments` and `statistics` (the mean and std of pixels) override timm's defaults.
    """

    architecture: str
    size: int
    state: State = field(repr=False)
    arguments: Mapping[str, object] = field(default_factory=dict)
    statistics: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @property
    def _description(self) -> dict[str, object]:
        overrides = {"arguments": self.arguments, "statistics": self.statistics}
        given = {name: values for name, values in overrides.items() if values}
        return {"architecture": self.architecture, "size": self.size} | given

    @cached_property
    def identity(self) -> dict[str, object]:
        """What identifies this backbone: its description and the checksum of its weights."""
        return self._description | {"weights": checksum(self.state)}

    def timm_model(self, pretrained: bool = False) -> TimmModel:
        """Build the network without its classifier, and without this backbone's weights."""
        import timm

        # The name may come from someone else's run folder: allow only timm's own models.
        if not re.fullmatch(r"[\w.]+", self.architecture) or not timm.is_model(self.architecture):
            raise InputError(
                f"`network` is {self.architecture!r}, which is neither a timm model, a hub id nor "
                f"a folder. Try {TUNED_BACKBONE} or {FROZEN_BACKBONE}."
            )
        arguments: dict[str, Any] = {
            name: value
            for name, value in self.arguments.items()
            if not _FORBIDDEN_ARGUMENTS.fullmatch(name)
        }
        fixed_size = timm.get_pretrained_cfg_value(self.architecture, "fixed_input_size")
        if (fixed_size or "img_size" in arguments) and not arguments.get("dynamic_img_size"):
            arguments["img_size"] = self.size
        body: TimmModel = timm.create_model(
            self.architecture, pretrained=pretrained, num_classes=0, **arguments
        )
        body.pretrained_cfg = {**body.pretrained_cfg, **self.statistics}
        return body

    def module(self, centre: bool) -> Embedder:
        body = self.timm_model()
        if self.state:
            body.load_state_dict(self.state)
        return Embedder(body, centre)

    def save(self, path: PathLike) -> None:
        write_state(path, self.state, self._description)

    @classmethod
    def load(cls, path: PathLike) -> "Backbone":
        state, description = read_state(path)
        return cls(
            architecture=description.get("architecture", ""),
            size=description.get("size", 0),
            state=state,
            arguments=description.get("arguments", {}),
            statistics=description.get("statistics", {}),
        )
