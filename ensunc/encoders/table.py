"""The preprocessing of heads: a frozen backbone if there are images, then an `FeatureScaler`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ensunc.analysis.cutoffs import warn_if_unlike
from ensunc.config.settings import Settings
from ensunc.encoders.backbone import embedded
from ensunc.errors import InputError, warn
from ensunc.inputs import drift as changes
from ensunc.inputs.adapt import features_or_images
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.multimodal import require_one_part
from ensunc.inputs.scaling import FeatureScaler
from ensunc.models.backbone import Backbone
from ensunc.models.encoder import (
    SEVERAL_FRAMES,
    Encoder,
    OnPixels,
    Prepared,
    SharedInputs,
    warn_of_single_frames,
)
from ensunc.models.seen import Contents

_UNUSUAL_SHARE = 0.01
# The root mean square of the features' means, in training standard deviations.
_SHIFT = 0.5
_EMBEDDING_FLAGS = {
    "architecture": "--network",
    "size": "--image-size",
    "weights": "--weights",
    "crop": "--crop",
    "arguments": "--network",
    "statistics": "--network",
}


@dataclass(frozen=True)
class TableEncoder(Encoder):
    """Features through an `FeatureScaler`; images go through a frozen `backbone` first.

    `embedding` says how the training features were made from images. All but a hundredth of the
    training cases have a mean square of their encoded features under `typical`.
    """

    encoder: FeatureScaler
    typical: float
    embedding: dict[str, object] | None = None
    backbone: Backbone | None = None
    precision: str = "auto"

    @classmethod
    def fit(
        cls, features: Features, train: np.ndarray, backbone: Backbone | None, settings: Settings
    ) -> "TableEncoder":
        robust = settings.scaling != "plain" and not features.backbone
        encoder = FeatureScaler.fit(features, train, robust)
        squares = (encoder(features.take(train)) ** 2).mean(1)
        typical = float(np.quantile(squares, 1 - _UNUSUAL_SHARE))
        return cls(encoder, typical, features.backbone, backbone, settings.precision)

    @property
    def image_size(self) -> int | None:
        return self.backbone.size if self.backbone else None

    def accept(self, inputs: Inputs) -> Inputs:
        require_one_part(inputs)
        inputs = features_or_images(inputs)
        if isinstance(inputs, Features):
            self._check_embedding(inputs.backbone)
            return self._pooled_alike(inputs)
        if self.backbone is None or self.embedding is None:
            raise InputError(
                "This ensemble was trained on features. Give features (--features), not images."
            )
        return inputs.read_as(DecodeOptions.stored_in(self.embedding))

    def _pooled_alike(self, features: Features) -> Features:
        if features.backbone is None or self.embedding is None:
            return features
        given, trained = (bool(each.get("pooled")) for each in (features.backbone, self.embedding))
        if given and not trained:
            raise InputError(SEVERAL_FRAMES)
        if trained and not given:  # The mean and the highest of one frame are that frame.
            warn_of_single_frames(len(features))
            about = features.backbone | {"pooled": True}
            return replace(features, values=np.tile(features.values, 2), backbone=about)
        return features

    def _check_embedding(self, embedding: dict[str, object] | None) -> None:
        if embedding is None or self.embedding is None:
            return
        for key, flag in _EMBEDDING_FLAGS.items():
            made, trained = embedding.get(key), self.embedding.get(key)
            if made != trained:
                raise InputError(
                    f"These features were embedded with {key} {made or 'none'}, and those of "
                    f"training with {trained or 'none'}. Embed them again with the same {flag}."
                )
        DecodeOptions.stored_in(embedding).require_like(
            DecodeOptions.stored_in(self.embedding),
            "These features were embedded with",
            "Embed them again",
        )

    def prepare(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> Prepared:
        if self.backbone and isinstance(inputs, Images):
            inputs = self._pooled_alike(
                embedded(self.backbone, inputs, device, self.precision, progress)
            )
        return SharedInputs(inputs, self.encoder)

    def on_pixels(self, members: Sequence[int], device: torch.device) -> OnPixels:
        assert self.backbone is not None
        embedder = self.backbone.module(centre=True).eval().requires_grad_(False).to(device)
        centre, scale = (
            torch.tensor(values, device=device)
            for values in (self.encoder.centre, self.encoder.scale)
        )
        return lambda pixels: (embedder(pixels)[None, :, self.encoder.numeric] - centre) / scale

    def contents(self, inputs: Inputs) -> Contents:
        pixels = inputs.pixel_hashes()
        values = self.encoder.row_hashes(inputs) if isinstance(inputs, Features) else None
        return [hashes for hashes in (pixels, values) if hashes is not None]

    @property
    def words(self) -> Collection[str]:
        return self.encoder.levels

    def _measured(self, inputs: Inputs) -> Features | None:
        """Features whose single values mean something, which an embedding's do not."""
        return inputs if isinstance(inputs, Features) and not self.embedding else None

    def warn_of_outliers(self, inputs: Inputs) -> None:
        if features := self._measured(inputs):
            changes.warn_of_outliers(self.encoder, features)

    def warn_of_changes(self, inputs: Inputs) -> None:
        if features := self._measured(inputs):
            changes.warn_of_changes(self.encoder, features)

    def out_of_range(self, inputs: Inputs) -> np.ndarray:
        if features := self._measured(inputs):
            return np.asarray(self.encoder.beyond(features, changes.FAR).any(1))
        return np.zeros(len(inputs), dtype=bool)

    def warn_if_unlike(self, prepared: Prepared) -> bool:
        assert isinstance(prepared, SharedInputs) and isinstance(prepared.inputs, Features)
        encoded = self.encoder(prepared.inputs)
        if warn_if_unlike((encoded**2).mean(1) > self.typical, _UNUSUAL_SHARE, "extreme features"):
            return True
        means = encoded[:, : len(self.encoder.numeric)].mean(0)
        shift = float(np.sqrt((means**2).sum() / encoded.shape[1]))
        shifted = shift > _SHIFT + 3 / len(encoded) ** 0.5
        if shifted:
            warn(
                f"These cases look unlike the training data: their mean features are {shift:.1f} "
                "standard deviations away. Check their source, and trust their scores less."
            )
        return shifted
