"""Load a published backbone from a model hub, from a folder or from timm."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ensunc.config.settings import Settings
from ensunc.errors import InputError, format_list
from ensunc.inputs.images.collection import Images
from ensunc.models import dinov2
from ensunc.models.backbone import FROZEN_BACKBONE, TUNED_BACKBONE, Backbone, TimmModel
from ensunc.models.tensors import State, read_state
from ensunc.storage.files import existing

_RANDOM_WEIGHTS = "none"
_SMALL_IMAGE_SIZE = 128
_USUAL_IMAGE_SIZE = 224
# Training scripts nest weights under these keys, and add these prefixes to their names.
_WRAPPER_KEYS = (
    "state_dict_ema",
    "model_ema",
    "state_dict",
    "model_state_dict",
    "model",
    "teacher",
)
_PREFIXES = (
    "module.",
    "_orig_mod.",
    "model.",
    "backbone.",
    "encoder.",
    "dinov2.",
    "dinov2_with_registers.",
)
# These weights play no part in features: classifiers, and the mask token of pretraining.
_UNUSED = re.compile(r"(head|head_dist|fc|classifier|last_linear|dino_head|ibot_head)\.|mask_token")


def load_backbone(settings: Settings, images: Images) -> Backbone:
    """Load the backbone that the settings ask for, and download it if necessary."""
    from huggingface_hub.errors import GatedRepoError

    name = settings.network or (TUNED_BACKBONE if settings.finetune else FROZEN_BACKBONE)
    size = settings.image_size or _default_size(images)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            return _load_backbone(name, settings, size)
    except InputError:
        raise
    except Exception as error:  # The hub's client has many kinds of error.
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise InputError(
                f"{name} is gated. Accept its terms on its page of the hub, and log in with `hf "
                "auth login` or HF_TOKEN."
            ) from error
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"The weights of {name} could not be loaded ({cause}). "
            "Check the name and the connection, or give a downloaded folder as `network` or a "
            "safetensors file as `weights`."
        ) from error


def _default_size(images: Images) -> int:
    return _SMALL_IMAGE_SIZE if images.longest_side() <= _SMALL_IMAGE_SIZE else _USUAL_IMAGE_SIZE


def _find_file(name: str, *filenames: str) -> Path | None:
    """Return the first of these files that the model's folder or hub repository has."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    folder = Path(name).expanduser()
    if folder.exists() or name[0] in "./~":
        paths = [existing(folder) / filename for filename in filenames]
        return next((path for path in paths if path.exists()), None)
    for filename in filenames:
        try:
            return Path(hf_hub_download(name, filename))
        except LocalEntryNotFoundError:
            # Offline, the default model can do without this file, which repeats timm's defaults.
            if name != FROZEN_BACKBONE or filename != "preprocessor_config.json":
                raise
        except EntryNotFoundError:
            continue
    return None


def _read_json(name: str, filename: str) -> dict[str, Any]:
    file = _find_file(name, filename)
    return json.loads(file.read_text(encoding="utf-8")) if file else {}


def _backbone_from_config(name: str, size: int) -> Backbone:
    """Describe a backbone, without its weights, from a folder's or a hub model's configuration."""
    import timm

    config = _read_json(name, "config.json")
    if config.get("model_type") in dinov2.MODEL_TYPES:
        architecture, arguments = dinov2.timm_architecture(config)
        processor = _read_json(name, "preprocessor_config.json")
        preprocessing = {"mean": processor.get("image_mean"), "std": processor.get("image_std")}
        if not processor.get("do_normalize", True):
            preprocessing = {"mean": [0.0] * 3, "std": [1.0] * 3}
    elif "architecture" in config:
        preprocessing = config.get("pretrained_cfg", config)
        architecture = config["architecture"]
        arguments = dict(config.get("model_args", {}))
        tagged = f"{architecture}.{preprocessing.get('tag')}"
        if tagged in timm.list_pretrained(architecture):
            architecture = tagged
    else:
        raise InputError(
            f"{name} is not a timm or DINOv2 model with a config.json. Wrap it in a function and "
            "pass that as `network`."
        )
    return Backbone(
        architecture, size, {}, arguments, _pixel_statistics(architecture, preprocessing)
    )


def _pixel_statistics(
    architecture: str, preprocessing: Mapping[str, object]
) -> dict[str, list[float]]:
    """Return the mean and the std of pixels, where they differ from timm's defaults."""
    import timm

    statistics = {}
    for key in ("mean", "std"):
        if not preprocessing.get(key):
            continue
        values = torch.tensor(preprocessing[key], dtype=torch.float64).ravel().tolist()
        default = timm.is_model(architecture) and timm.get_pretrained_cfg_value(architecture, key)
        if values != list(default or ()):
            statistics[key] = values
    return statistics


def _load_backbone(name: str, settings: Settings, size: int) -> Backbone:
    name = re.sub("^(hf[-_]hub|local-dir):", "", name)
    weights = settings.weights
    backbone = Backbone(name, size, {})
    if "/" in name or (Path(name).expanduser() / "config.json").exists():
        backbone = _backbone_from_config(name, size)
        file = weights or _find_file(name, "model.safetensors", "pytorch_model.bin")
        if file is None:
            raise InputError(f"{name} has no model.safetensors. Give its weights as `weights`.")
        weights = str(file)
    patch = backbone.arguments.get("patch_size", 14 if "patch14" in backbone.architecture else 1)
    if isinstance(patch, int):  # A transformer needs a whole number of patches.
        backbone = replace(backbone, size=max(patch, size // patch * patch))
    body = backbone.timm_model(pretrained=weights is None)
    if weights == _RANDOM_WEIGHTS:
        if settings.finetune:
            return backbone  # Each member draws its starting weights itself.
        _reset_layer_scale(body)
    elif weights is not None:
        _load_weights(body, existing(str(weights)), is_standard_size=not backbone.arguments)
    return replace(backbone, state=body.state_dict())


def _reset_layer_scale(body: torch.nn.Module) -> None:
    """Set LayerScale to 1. It starts near 0, which would give all images the same features."""
    for name, parameter in body.named_parameters():
        if re.search(r"\.ls\d\.gamma$", name):
            torch.nn.init.ones_(parameter)


def _unwrap_state(stored: Mapping[str, Any], expected: State) -> State:
    """Remove the nesting and the prefixes of a checkpoint, until it has an expected name."""
    while wrappers := [key for key in _WRAPPER_KEYS if isinstance(stored.get(key), Mapping)]:
        stored = stored[wrappers[0]]
    state = {name: value for name, value in stored.items() if isinstance(value, torch.Tensor)}
    for prefix in _PREFIXES * 2:  # Twice, since they can be stacked in any order.
        recognised = state.keys() & {*expected, "embeddings.cls_token"}
        if not recognised:
            state = {name.removeprefix(prefix): value for name, value in state.items()}
    return state


def _load_weights(body: TimmModel, path: Path, is_standard_size: bool) -> None:
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

    if path.suffix == ".safetensors":
        stored, _ = read_state(path)
    else:
        stored = torch.load(path, "cpu", weights_only=True)
    state = _unwrap_state(stored, body.state_dict())
    if "embeddings.cls_token" in state:
        state = dinov2.rename_for_timm(state)
        # The published sizes use timm's resampling, so that they match stored features.
        if not is_standard_size:
            state = dinov2.resample_positions(state, body.patch_embed.grid_size[0])
    if isinstance(body, VisionTransformer):
        state = checkpoint_filter_fn(state, body)  # Resizes the position embeddings.
    outcome = body.load_state_dict(state, strict=False)
    if outcome.missing_keys:
        raise InputError(
            f"{path.name} lacks {outcome.missing_keys[0]}, so it is not for this architecture. "
            "Check `network`."
        )
    classifiers = body.pretrained_cfg.get("classifier") or ()
    if not isinstance(classifiers, str):
        classifiers = tuple(classifiers)
    unexpected = [
        name
        for name in outcome.unexpected_keys
        if not _UNUSED.match(name) and not name.startswith(classifiers)
    ]
    if unexpected:
        raise InputError(
            f"{path.name} has weights that this architecture lacks ({format_list(unexpected, 3)}), "
            "so it would be another network. Give `network` the model's folder or hub id."
        )
