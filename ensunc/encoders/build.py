"""Choose and fit the encoder that suits an ensemble's inputs, or restore one that was stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ensunc.compat import decode_options_in
from ensunc.config.settings import Settings
from ensunc.encoders.backbone import BackboneEncoder
from ensunc.encoders.blocks import Answers, Block, choose_blocks
from ensunc.encoders.identity import IdentityEncoder, WholeImageEncoder
from ensunc.encoders.multimodal import MultimodalEncoder
from ensunc.encoders.parent import ParentEncoder
from ensunc.encoders.table import TableEncoder
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images, Stacking
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.multimodal import MultimodalInputs
from ensunc.inputs.scaling import FeatureScaler
from ensunc.models.backbone import Backbone
from ensunc.models.encoder import Encoder
from ensunc.models.predictor import Predictor


def fit_encoder(
    settings: Settings,
    inputs: Inputs,
    train: np.ndarray,
    answers: Answers,
    backbone: Backbone | None,
    parent: Predictor | None,
) -> Encoder:
    """Fit on the rows `train`. Images for a frozen backbone have been embedded already."""
    if parent:
        return ParentEncoder(parent, settings.reads == "prelogits")
    if isinstance(inputs, MultimodalInputs):
        encoders = {
            name: fit_encoder(settings, part, train, answers, backbone, None)
            for name, part in inputs.parts.items()
        }
        return MultimodalEncoder(encoders, concatenate=settings.is_head)
    if isinstance(inputs, Images):
        stacking = None
        # A backbone pools over the frames, whatever their spacing.
        if inputs.most_frames() > 1 and not settings.on_masks:
            stacking = inputs.stacked(evenly=settings.is_custom).stacking
        return _identity(settings, backbone, inputs.decode_options_used(), stacking)
    # The user's own network gets a plain array as it is, and only a table with names is scaled.
    if not isinstance(inputs, Features) or (settings.is_custom and not inputs.columns):
        return _identity(settings, backbone, DecodeOptions(), None)
    if inputs.backbone:
        blocks = choose_blocks(inputs, answers) if inputs.block_widths else []
        return BackboneEncoder.fit(inputs, train, blocks, backbone, settings.precision)
    return TableEncoder.fit(inputs, train, robust=settings.scaling != "plain")


def restore_encoder(
    stored: Mapping[str, Any],
    settings: Settings,
    backbone: Backbone | None,
    parent: Predictor | None,
) -> Encoder:
    """Undo `Encoder.to_json`."""
    if parent:
        return ParentEncoder(parent, settings.reads == "prelogits")
    if stored.get("joint"):
        encoders = {
            name: restore_encoder(part, settings, backbone, None)
            for name, part in stored["joint"].items()
        }
        return MultimodalEncoder(encoders, concatenate=settings.is_head)
    if not stored.get("encoder"):
        stacking = Stacking(*stored["stacking"]) if stored.get("stacking") else None
        return _identity(settings, backbone, decode_options_in(stored), stacking)
    scaler, typical = FeatureScaler(**stored["encoder"]), float(stored["typical"])
    if not stored["embedding"]:
        return TableEncoder(scaler, typical)
    frozen = backbone if settings.is_head else None
    blocks = [Block(*block) for block in stored.get("blocks", ())]
    return BackboneEncoder(scaler, typical, stored["embedding"], frozen, settings.precision, blocks)


def _identity(
    settings: Settings, backbone: Backbone | None, options: DecodeOptions, stacking: Stacking | None
) -> IdentityEncoder:
    if settings.on_masks:
        return WholeImageEncoder(None, True, options, None)
    size = backbone.size if backbone else settings.image_size
    return IdentityEncoder(size, backbone is not None, options, stacking)
