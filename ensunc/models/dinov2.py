"""Translate a DINOv2 model from the format of transformers to that of timm."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional

from ensunc.errors import InputError
from ensunc.models.tensors import State

MODEL_TYPES = ("dinov2", "dinov2_with_registers")
# The name, depth and number of heads of each published size, by its width.
_SIZES = {384: ("small", 12, 6), 768: ("base", 12, 12), 1024: ("large", 24, 16)}


def timm_architecture(config: Mapping[str, Any]) -> tuple[str, dict[str, object]]:
    """Return the name of timm's architecture, and the arguments that differ from its defaults."""
    width = config.get("hidden_size", 768)
    ratio = config.get("mlp_ratio", 4)
    has_registers = config["model_type"] == "dinov2_with_registers"
    if config.get("hidden_act", "gelu") != "gelu" or config.get("layer_norm_eps", 1e-6) != 1e-6:
        raise InputError(
            "This DINOv2 has an unusual activation or normalisation. Wrap it in a function, and "
            "pass that as `network`."
        )
    name, depth, heads = _SIZES.get(width, ("small", 0, 0))
    wanted = {  # Each entry is this model's value and the architecture's default.
        "embed_dim": (width, width if width in _SIZES else 0),
        "depth": (config.get("num_hidden_layers", 12), depth),
        "num_heads": (config.get("num_attention_heads", 12), heads),
        "patch_size": (config.get("patch_size", 14), 14),
        "mlp_ratio": (ratio, 4),
        "qkv_bias": (config.get("qkv_bias", True), True),
        "in_chans": (config.get("num_channels", 3), 3),
        "reg_tokens": (config.get("num_register_tokens", 4) if has_registers else 0, 0),
    }
    arguments = {key: value for key, (value, default) in wanted.items() if value != default}
    if config.get("use_swiglu_ffn"):
        # transformers uses two thirds of the usual width, rounded up to a multiple of 8.
        swiglu_width = (int(int(width * ratio) * 2 / 3) + 7) // 8 * 8
        name = "giant"
        arguments = {key: value for key, (value, _) in wanted.items()}
        # timm counts both halves of the gated layer, and rounds down. The 0.5 keeps that exact.
        arguments["mlp_ratio"] = (2 * swiglu_width + 0.5) / width
    if has_registers:
        arguments["no_embed_class"] = True
    return f"vit_{name}_patch14_dinov2", arguments


def resample_positions(state: State, grid: int) -> State:
    """Resample the position embeddings to `grid` by `grid` patches, as transformers does."""
    class_position = state["pos_embed"][:, :1]
    patch_positions = state["pos_embed"][:, 1:]
    side = round(patch_positions.shape[1] ** 0.5)
    registers = "reg_token" in state
    if side != grid:
        plane = patch_positions.unflatten(1, (side, side)).permute(0, 3, 1, 2).float()
        plane = functional.interpolate(plane, (grid, grid), mode="bicubic", antialias=registers)
        patch_positions = plane.flatten(2).transpose(1, 2)
    if registers:  # timm then has no position for the class token, so it is added to the token.
        return state | {
            "cls_token": state["cls_token"] + class_position,
            "pos_embed": patch_positions,
        }
    return state | {"pos_embed": torch.cat([class_position, patch_positions], dim=1)}


def rename_for_timm(state: State) -> State:
    """Rename the weights, and join each attention layer's query, key and value into one."""
    replacements = {
        "embeddings.cls_token": "cls_token",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "embeddings.register_tokens": "reg_token",
        "mlp.weights_in": "mlp.fc1",
        "mlp.weights_out": "mlp.fc2",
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
        for old, new in replacements.items():
            name = re.sub(old, new, name)
        renamed[name] = tensor
    return renamed
