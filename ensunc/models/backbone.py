"""A pretrained image network with its weights, and the module that turns images into features."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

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


class FrameStacks(NamedTuple):
    """Stacks of frames (case, 3, frame, height, width), and which of their frames are no padding.

    `filled` holds positions among all the cases' frames. It is worked out on the host, because
    finding them on a GPU would make every step wait.
    """

    pixels: torch.Tensor
    filled: torch.Tensor


class Embedder(nn.Module):
    """Turns images with pixels from 0 to 1 into the backbone's own features."""

    def __init__(self, body: TimmModel) -> None:
        super().__init__()
        self.body = body
        for name in ("mean", "std"):
            values = torch.tensor(body.pretrained_cfg[name], dtype=torch.float32)
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)

    def forward(self, images: torch.Tensor | FrameStacks) -> torch.Tensor:
        if isinstance(images, FrameStacks):
            return self._embed_stacks(*images)
        if images.ndim == 5:
            return self._embed_stacks(images, filled_positions(is_filled(images))[0])
        return self._embed(images)

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        if getattr(self.body, "in_chans", 3) == 1:
            images = images.mean(1, keepdim=True)
        return (images - self.get_buffer("mean")) / self.get_buffer("std")

    def _embed(self, images: torch.Tensor) -> torch.Tensor:
        output = self.body.forward_features(self.normalise(images))
        return self.body.forward_head(output, pre_logits=True)

    def _embed_stacks(self, pixels: torch.Tensor, filled: torch.Tensor) -> torch.Tensor:
        """Take each feature's maximum over a case's frames."""
        frames = pixels.transpose(1, 2).flatten(0, 1)
        features = self._embed(frames.index_select(0, filled))
        padded = features.new_full((len(frames), features.shape[1]), -torch.inf)
        return padded.index_copy(0, filled, features).unflatten(0, (len(pixels), -1)).amax(1)


def is_filled(stacks: torch.Tensor) -> torch.Tensor:
    """Mark the frames (case, frame) that are not all black, and each case's first frame."""
    is_first = torch.arange(stacks.shape[2], device=stacks.device) == 0
    return stacks.any(dim=(1, 3, 4)) | is_first


def filled_positions(filled: torch.Tensor) -> torch.Tensor:
    """Turn the marks (case, frame) into positions (1, position) among all the frames."""
    return filled.flatten().nonzero().T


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
                f"a folder. Try {TUNED_BACKBONE} or {FROZEN_BACKBONE}. Name a function of your "
                "own with a colon, as in nets:build."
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

    def module(self) -> Embedder:
        body = self.timm_model()
        if self.state:
            body.load_state_dict(self.state)
        return Embedder(body)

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
