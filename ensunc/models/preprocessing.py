"""What happens to inputs before members read them, in training and prediction alike."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch

from ensunc.analysis.cutoffs import warn_if_unlike
from ensunc.errors import InputError, warn
from ensunc.inputs.adapt import features_or_images
from ensunc.inputs.arrays import Arrays
from ensunc.inputs.base import Inputs
from ensunc.inputs.encoding import Encoder
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images
from ensunc.models.backbone import Backbone
from ensunc.models.batches import Batches, SharedBatches
from ensunc.models.embedding import embedded
from ensunc.settings import Settings

# Pixels (case, 3, height, width) to what members read, (member or 1, case, ...), with gradients.
OnPixels = Callable[[torch.Tensor], torch.Tensor]
_UNUSUAL_SHARE = 0.01
# The root mean square of the features' means, in training standard deviations.
_SHIFT = 0.5


class Prepared(Protocol):
    """Inputs after the costly part of their preprocessing, in a form that can go to a worker."""

    def take(self, rows: np.ndarray) -> "Prepared": ...

    def batches(self, device: torch.device, reread: bool = False) -> Batches: ...

    def serves(self, members: Sequence[int]) -> bool: ...

    def through(self, send: Callable[[Inputs], Inputs]) -> "Prepared":
        """The same, with what other ensembles read too passed through `send`."""


@dataclass(frozen=True)
class SharedInputs:
    """Features are encoded where they are used, so that all folds share one copy."""

    inputs: Inputs
    encoder: Encoder | None = None

    def take(self, rows: np.ndarray) -> "SharedInputs":
        return replace(self, inputs=self.inputs.take(rows))

    def batches(self, device: torch.device, reread: bool = False) -> Batches:
        if self.encoder is None:
            return SharedBatches(self.inputs, device, reread)
        assert isinstance(self.inputs, Features)
        return SharedBatches(Arrays(self.encoder(self.inputs)), device)

    def serves(self, members: Sequence[int]) -> bool:
        return True

    def through(self, send: Callable[[Inputs], Inputs]) -> "SharedInputs":
        return replace(self, inputs=send(self.inputs))


class Preprocessing(Protocol):
    @abstractmethod
    def accept(self, inputs: Inputs) -> Inputs:
        """The inputs in the form that training had them, or an error."""

    @abstractmethod
    def prepare(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> Prepared:
        """From inputs that were accepted."""

    @abstractmethod
    def on_pixels(self, members: Sequence[int], device: torch.device) -> OnPixels: ...

    @property
    @abstractmethod
    def image_size(self) -> int | None: ...

    def identified(self, inputs: Inputs) -> Inputs:
        """Accepted inputs, without what training did not read."""
        return inputs

    def warn_if_unlike(self, prepared: Prepared) -> bool:
        """Warn if these cases as a whole are unlike those of training, and say whether they are."""
        return False


@dataclass(frozen=True)
class EndToEnd(Preprocessing):
    """Inputs as they are, for a user's module or a backbone that is trained too."""

    size: int | None
    needs_images: bool

    @classmethod
    def of(cls, settings: Settings, backbone: Backbone | None) -> "EndToEnd":
        return cls(backbone.size if backbone else settings.image_size, backbone is not None)

    @property
    def image_size(self) -> int | None:
        return self.size

    def accept(self, inputs: Inputs) -> Inputs:
        if self.needs_images:
            inputs = features_or_images(inputs)
        if isinstance(inputs, Images):
            return replace(inputs, size=self.size)
        if self.needs_images:
            raise InputError(
                "This ensemble was trained end to end on images. Give images (--images)."
            )
        return inputs

    def prepare(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> Prepared:
        return SharedInputs(inputs)

    def on_pixels(self, members: Sequence[int], device: torch.device) -> OnPixels:
        return lambda pixels: pixels[None]


@dataclass(frozen=True)
class Encoded(Preprocessing):
    """Features through an `Encoder`; images go through a frozen `backbone` first.

    `embedding` says how the training features were made from images. All but a hundredth of the
    training cases have a mean square of their encoded features under `typical`.
    """

    encoder: Encoder
    typical: float
    embedding: dict[str, object] | None = None
    backbone: Backbone | None = None
    precision: str = "auto"

    @classmethod
    def fit(
        cls, features: Features, train: np.ndarray, backbone: Backbone | None, precision: str
    ) -> "Encoded":
        encoder = Encoder.fit(features, train)
        squares = (encoder(features.take(train)) ** 2).mean(1)
        typical = float(np.quantile(squares, 1 - _UNUSUAL_SHARE))
        return cls(encoder, typical, features.backbone, backbone, precision)

    @property
    def image_size(self) -> int | None:
        return self.backbone.size if self.backbone else None

    def accept(self, inputs: Inputs) -> Inputs:
        inputs = features_or_images(inputs)
        if isinstance(inputs, Features):
            self._check_embedding(inputs.backbone)
        elif self.backbone is None:
            raise InputError(
                "This ensemble was trained on features. Give features (--features), not images."
            )
        return inputs

    def _check_embedding(self, embedding: dict[str, object] | None) -> None:
        if embedding is None or self.embedding is None:
            return
        made, trained = (
            {key: about[key] for key in ("architecture", "size", "weights")}
            for about in (embedding, self.embedding)
        )
        if made != trained:
            raise InputError(
                f"These features come from {made}, and those of training from {trained}. Embed "
                "them the same way."
            )

    def prepare(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> Prepared:
        if self.backbone and isinstance(inputs, Images):
            inputs = embedded(self.backbone, inputs, device, self.precision, progress)
        return SharedInputs(inputs, self.encoder)

    def on_pixels(self, members: Sequence[int], device: torch.device) -> OnPixels:
        assert self.backbone is not None
        embedder = self.backbone.module(centre=True).eval().requires_grad_(False).to(device)
        centre, scale = (
            torch.tensor(values, device=device)
            for values in (self.encoder.centre, self.encoder.scale)
        )
        return lambda pixels: (embedder(pixels)[None, :, self.encoder.numeric] - centre) / scale

    def identified(self, inputs: Inputs) -> Inputs:
        if isinstance(inputs, Features) and self.encoder.columns:
            return inputs.without(set(inputs.columns or ()) - set(self.encoder.columns))
        return inputs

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
