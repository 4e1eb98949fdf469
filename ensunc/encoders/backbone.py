"""`BackboneEncoder`: images through a frozen backbone, and its features standardised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ensunc.compat import decode_options_in
from ensunc.encoders.embedding import embed_images
from ensunc.encoders.identity import check_frames
from ensunc.encoders.table import FeatureEncoder, ScaledFeatures
from ensunc.errors import InputError
from ensunc.inputs.adapt import features_or_images
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.multimodal import require_one_part
from ensunc.models.backbone import Backbone
from ensunc.models.encoder import EncodedInputs, OnPixels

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
        return super().to_json() | {"embedding": self.embedding}

    def accept(self, inputs: Inputs) -> Inputs:
        require_one_part(inputs)
        inputs = features_or_images(inputs)
        if isinstance(inputs, Features):
            self._check_embedding(inputs.backbone)
            return self._pool_as_in_training(inputs)
        if self.backbone is None:
            raise InputError("This ensemble was trained on features. Give `features`, not images.")
        return inputs.read_as(decode_options_in(self.embedding))

    def encode(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> EncodedInputs:
        if self.backbone and isinstance(inputs, Images):
            features = embed_images(self.backbone, inputs, device, self.precision, progress)
            inputs = self._pool_as_in_training(features)
        assert isinstance(inputs, Features)
        return ScaledFeatures(inputs, self.scaler)

    def on_pixels(self, members: Sequence[int], device: torch.device) -> OnPixels:
        assert self.backbone is not None
        embedder = self.backbone.module(centre=True).eval().requires_grad_(False).to(device)
        centre = torch.tensor(self.scaler.centre, device=device)
        scale = torch.tensor(self.scaler.scale, device=device)
        return lambda pixels: (embedder(pixels)[None, :, self.scaler.numeric] - centre) / scale

    def _pool_as_in_training(self, features: Features) -> Features:
        if features.backbone is None:
            return features
        is_pooled = bool(features.backbone.get("pooled"))
        was_pooled = bool(self.embedding.get("pooled"))
        check_frames(len(features), is_pooled, was_pooled)
        if is_pooled == was_pooled:
            return features
        # The mean and the maximum over a single frame are both that frame.
        pooled = features.backbone | {"pooled": True}
        return replace(features, values=np.tile(features.values, 2), backbone=pooled)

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
