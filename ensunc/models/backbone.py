"""Pretrained image networks, from a model hub or a local path."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ensunc.errors import InputError
from ensunc.files import existing
from ensunc.hints import PathLike
from ensunc.inputs.images import Images
from ensunc.models.tensors import State, checksum, read_state, write_state
from ensunc.settings import Settings

FROZEN_BACKBONE = "facebook/dinov2-small"
TUNED_BACKBONE = "resnet18.a1_in1k"
RANDOM = "none"
_DINOV2 = {384: "small", 768: "base", 1024: "large"}
_SMALL_IMAGES, _USUAL_IMAGES = 128, 224


class Embedder(nn.Module):
    """Images from 0 to 1 in, features out.

    With `centre`, the mean feature of the middle ninth is appended to the global one. A patch is
    usually cut around the thing that was graded, which global pooling dilutes.
    """

    def __init__(self, body: Any, centre: bool) -> None:
        super().__init__()
        self.body, self.centre = body, centre
        for name in ("mean", "std"):
            self.register_buffer(
                name, torch.tensor(body.pretrained_cfg[name]).view(3, 1, 1), persistent=False
            )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        grid = self.body.forward_features(
            (images - self.get_buffer("mean")) / self.get_buffer("std")
        )
        pooled = self.body.forward_head(grid, pre_logits=True)
        if not self.centre:
            return pooled
        if grid.ndim == 3:
            tokens = grid[:, getattr(self.body, "num_prefix_tokens", 0) :]
            grid = tokens.unflatten(1, (round(tokens.shape[1] ** 0.5), -1))
        elif getattr(self.body, "output_fmt", "NCHW") != "NHWC":
            grid = grid.movedim(1, -1)
        middle = slice(grid.shape[1] // 3, grid.shape[1] - grid.shape[1] // 3)
        return torch.cat([pooled.float(), grid[:, middle, middle].float().mean((1, 2))], dim=1)


@dataclass(frozen=True)
class Backbone:
    """A timm architecture and its weights. Without weights, it starts from torch's random state."""

    architecture: str
    size: int
    state: State = field(repr=False)

    @cached_property
    def about(self) -> dict[str, object]:
        return {
            "architecture": self.architecture,
            "size": self.size,
            "weights": checksum(self.state),
        }

    def module(self, centre: bool) -> Embedder:
        body = _create(self.architecture, self.size)
        if self.state:
            body.load_state_dict(self.state)
        return Embedder(body, centre)

    def save(self, path: PathLike) -> None:
        write_state(path, self.state, {"architecture": self.architecture, "size": self.size})

    @classmethod
    def load(cls, path: PathLike) -> "Backbone":
        state, about = read_state(path)
        return cls(about.get("architecture", ""), about.get("size", 0), state)


def _create(architecture: str, size: int, pretrained: bool = False) -> Any:
    import timm

    # The name may come from someone else's run folder: allow timm's own models and nothing else.
    if not re.fullmatch(r"[\w.]+", architecture) or not timm.is_model(architecture):
        raise InputError(
            f"network {architecture!r} is neither a timm model, a hub id nor a folder. Try "
            f"{TUNED_BACKBONE} or {FROZEN_BACKBONE}."
        )
    fixed = timm.get_pretrained_cfg_value(architecture, "fixed_input_size")
    sized: dict[str, Any] = {"img_size": size} if fixed else {}
    return timm.create_model(architecture, pretrained=pretrained, num_classes=0, **sized)


def fetch(settings: Settings, images: Images) -> Backbone:
    name = settings.network or (TUNED_BACKBONE if settings.finetune else FROZEN_BACKBONE)
    small = not settings.image_size and images.longest_side() <= _SMALL_IMAGES
    size = settings.image_size or (_SMALL_IMAGES if small else _USUAL_IMAGES)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            return _fetch(name, settings, size)
    except InputError:
        raise
    except Exception as error:  # The hub's client has many kinds of error.
        raise InputError(
            f"The weights of {name} could not be loaded ({str(error).splitlines()[0][:200]}). "
            "Check "
            "the name and the connection, or give a downloaded folder as --network or a "
            "safetensors file as --weights."
        ) from error


def _fetch(name: str, settings: Settings, size: int) -> Backbone:
    from huggingface_hub import hf_hub_download

    architecture, weights = name.removeprefix("hf-hub:"), settings.weights
    folder = Path(name).expanduser()
    if "/" in architecture or (folder / "config.json").exists():

        def file(part: str) -> Path:
            local = folder.exists() or name[0] in "./~"
            return (
                existing(folder / part)
                if local
                else Path(hf_hub_download(name.removeprefix("hf-hub:"), part))
            )

        config = json.loads(file("config.json").read_text())
        if config.get("model_type") == "dinov2" and config["hidden_size"] in _DINOV2:
            architecture = f"vit_{_DINOV2[config['hidden_size']]}_patch14_dinov2"
        elif "architecture" in config:
            tag = config.get("pretrained_cfg", {}).get("tag")
            architecture = config["architecture"] + (f".{tag}" if tag else "")
        else:
            raise InputError(
                f"{name} is not a timm or DINOv2 model. Wrap it in a function and pass that as "
                "network=."
            )
        weights = weights or str(file("model.safetensors"))
    if "patch14" in architecture:
        size = max(14, size // 14 * 14)
    if weights == RANDOM and settings.finetune:
        _create(architecture, size)
        return Backbone(architecture, size, {})
    body = _create(architecture, size, pretrained=weights is None)
    if weights not in (None, RANDOM):
        _load_weights(body, existing(str(weights)))
    return Backbone(architecture, size, body.state_dict())


def _load_weights(body: Any, path: Path) -> None:
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

    state = (
        read_state(path)[0]
        if path.suffix == ".safetensors"
        else torch.load(path, "cpu", weights_only=True)
    )
    if "embeddings.cls_token" in state:
        state = _from_transformers(state)
    if isinstance(body, VisionTransformer):
        state = checkpoint_filter_fn(state, body)  # Resizes the position embeddings.
    if missing := body.load_state_dict(state, strict=False).missing_keys:
        raise InputError(
            f"{path.name} lacks {missing[0]}, so it is not for this architecture. Check --network."
        )


def _from_transformers(state: State) -> State:
    """DINOv2's weights under timm's names."""
    names = {
        "embeddings.cls_token": "cls_token",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        r"^layernorm": "norm",
        r"encoder\.layer": "blocks",
        "attention.output.dense": "attn.proj",
        r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
        "attention.attention.query": "attn.qkv",
    }
    renamed = {}
    for name, tensor in state.items():
        if ".query." in name:
            tensor = torch.cat(
                [state[name.replace("query", part)] for part in ("query", "key", "value")]
            )
        elif ".key." in name or ".value." in name or "mask_token" in name:
            continue
        for old, new in names.items():
            name = re.sub(old, new, name)
        renamed[name] = tensor
    return renamed
