"""`BackboneEncoder`: images through a frozen backbone, and its features standardised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from ensunc.compat import decode_options_in
from ensunc.encoders.blocks import Block
from ensunc.encoders.embedding import FrozenBackbone, embed_images, pool_frames
from ensunc.encoders.identity import check_frames
from ensunc.encoders.modules import Embedding, Scaling
from ensunc.encoders.table import FeatureEncoder, ScaledFeatures, typical_mean_square
from ensunc.errors import InputError
from ensunc.inputs.adapt import features_or_images
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import LAYOUT_KEYS, Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.multimodal import require_one_part
from ensunc.inputs.scaling import FeatureScaler
from ensunc.models.backbone import Backbone
from ensunc.models.device import CPU
from ensunc.models.encoder import EncodedInputs, ModuleInput
from ensunc.models.pooling import PooledLayers
from ensunc.models.spec import Shapes

# What an embedding records, and the argument of `embed` that decides it.
_ARGUMENTS = {
    "architecture": "network",
    "size": "image_size",
    "weights": "weights",
    "crop": "crop",
    "arguments": "network",
    "statistics": "network",
}


@dataclass(frozen=True)
class BackboneEncoder(FeatureEncoder):
    # How the training features were made from images.
    embedding: dict[str, object]
    # None if the ensemble was given finished features, in which case new cases need them too.
    backbone: Backbone | None
    precision: str
    # The blocks of features that the members read. Without any, they read the last layer's alike.
    blocks: Sequence[Block] = ()

    @classmethod
    def fit(
        cls,
        features: Features,
        train: np.ndarray,
        blocks: Sequence[Block],
        backbone: Backbone | None,
        precision: str,
    ) -> "BackboneEncoder":
        assert features.backbone is not None
        width = features.values.shape[1]
        ranges = [np.arange(block.start, block.stop) for block in blocks]
        columns = np.concatenate(ranges) if blocks else np.arange(width)
        training = Features(features.values[train].take(columns, axis=1))
        scaler = FeatureScaler.fit(training, np.arange(len(train)))
        scaled = scaler(training)
        # From here on the scaler picks its columns out of all the features.
        numeric, blank = columns[scaler.numeric].tolist(), columns[scaler.blank].tolist()
        scaler = replace(scaler, width=width, numeric=numeric, blank=blank)
        encoder = cls(scaler, 0.0, features.backbone, backbone, precision, blocks)
        return replace(encoder, typical=typical_mean_square(scaled[:, : encoder.overview_width]))

    @property
    def overview_width(self) -> int | None:
        """The first block describes the whole image, whereas the others may only see its middle."""
        if not self.blocks:
            return None
        return int(np.searchsorted(self.scaler.numeric, self.blocks[0].stop)) or None

    @property
    def fingerprinted(self) -> list[object]:
        return list(self.blocks)

    @cached_property
    def _gains(self) -> np.ndarray:
        """Factors that give each block its share of the variance, and have a mean square of 1."""
        variances = np.ones(self.scaler.width, np.float32)
        for start, stop, weight in self.blocks:
            variances[start:stop] = weight / (stop - start)
        variances = variances[self.scaler.numeric + self.scaler.blank]
        return np.sqrt(variances / variances.mean())

    @property
    def image_size(self) -> int | None:
        return self.backbone.size if self.backbone else None

    @property
    def frozen_backbone(self) -> Backbone | None:
        return self.backbone

    @property
    def provenance(self) -> dict[str, object]:
        return {"shared_backbone": True, "backbone": self.embedding}

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"embedding": self.embedding, "blocks": self.blocks}

    def accept(self, inputs: Inputs) -> Inputs:
        require_one_part(inputs)
        inputs = features_or_images(inputs)
        if isinstance(inputs, Features):
            self._check_embedding(inputs.backbone)
            return self._as_in_training(inputs)
        if self.backbone is None:
            raise InputError("This ensemble was trained on features. Give `features`, not images.")
        return inputs.read_as(decode_options_in(self.embedding))

    def encode(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> EncodedInputs:
        if self.backbone and isinstance(inputs, Images):
            features = embed_images(self.backbone, inputs, device, self.precision, progress)
            inputs = self._as_in_training(features)
        assert isinstance(inputs, Features)
        return ScaledFeatures(inputs, self.scaler, self._gains)

    def module(self, members: Sequence[int]) -> nn.Module:
        scaling = Scaling(self.scaler, self._gains)
        if self.backbone is None:
            return scaling
        last_layer = FrozenBackbone(self.backbone, CPU, self.precision).last_layer
        return Embedding(PooledLayers(self.backbone.module()), last_layer, scaling)

    def module_inputs(self, shapes: Shapes) -> list[ModuleInput]:
        (name,) = shapes
        if self.backbone is None:
            description = "The images' features, as `embed` made them for training."
            return [ModuleInput(name, (self.scaler.width,), description)]
        frames = "frame" if self.embedding.get("pooled") else None
        options = decode_options_in(self.embedding)
        return [ModuleInput.of_images(name, self.backbone.size, options, frames)]

    def _as_in_training(self, features: Features) -> Features:
        """Give features the layers, and the pooling over frames, that those of training had."""
        if not self.blocks:
            features = features.last_layer()
        if features.backbone is None:
            return features
        if self.blocks and not features.block_widths:
            raise InputError(
                "These features are of the backbone's last layer alone, and those of training were "
                "of several layers. Embed them again, with `layers='several'`."
            )
        is_pooled = bool(features.backbone.get("pooled"))
        was_pooled = bool(self.embedding.get("pooled"))
        check_frames(len(features), is_pooled, was_pooled)
        if is_pooled == was_pooled:
            return features
        values = pool_frames(features.values[:, None], features.last_layer().values.shape[1])
        layout = {key: self.embedding[key] for key in LAYOUT_KEYS if key in self.embedding}
        pooled = features.backbone | layout | {"pooled": True}
        return replace(features, values=values, backbone=pooled)

    def _check_embedding(self, embedding: dict[str, object] | None) -> None:
        if embedding is None:
            return
        for key, argument in _ARGUMENTS.items():
            given, trained = embedding.get(key), self.embedding.get(key)
            if given != trained:
                raise InputError(
                    f"These features were embedded with {key} {given or 'none'}, and those of "
                    f"training with {trained or 'none'}. Embed them again with the same "
                    f"`{argument}`."
                )
        decode_options_in(embedding).require_like(
            decode_options_in(self.embedding),
            "These features were embedded with",
            "Embed them again",
        )
