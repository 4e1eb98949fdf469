"""What happens to inputs before members read them, in training and prediction alike."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch

from ensunc.config.settings import Settings
from ensunc.errors import InputError, warn
from ensunc.inputs.adapt import features_or_images
from ensunc.inputs.arrays import Arrays
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images, Stacking
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.multimodal import require_one_part
from ensunc.inputs.scaling import FeatureScaler
from ensunc.models.backbone import Backbone
from ensunc.models.batches import Batches, SharedBatches
from ensunc.models.seen import Contents, Seen

# Pixels (case, 3, height, width) to what members read, (member or 1, case, ...), with gradients.
OnPixels = Callable[[torch.Tensor], torch.Tensor]


SEVERAL_FRAMES = (
    "These cases have several slices or views, and those of training had one. Give a single image "
    "a case; if each file is one, add --case-level 0."
)


def warn_of_single_frames(cases: int) -> None:
    if cases > 1:
        warn(
            f"Training cases had several slices or views, and each of these {cases:,} has one. If "
            "a folder of them is one case, add --case-level 1 (case_level=)."
        )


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
    encoder: FeatureScaler | None = None

    def take(self, rows: np.ndarray) -> "SharedInputs":
        return replace(self, inputs=self.inputs.take(rows))

    def encoded(self) -> Inputs:
        if self.encoder is None:
            return self.inputs
        assert isinstance(self.inputs, Features)
        return Arrays(self.encoder(self.inputs))

    def batches(self, device: torch.device, reread: bool = False) -> Batches:
        return SharedBatches(self.encoded(), device, reread)

    def serves(self, members: Sequence[int]) -> bool:
        return True

    def through(self, send: Callable[[Inputs], Inputs]) -> "SharedInputs":
        return replace(self, inputs=send(self.inputs))


class Encoder(Protocol):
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

    def contents(self, inputs: Inputs) -> Contents:
        """What tells each accepted case from the others."""
        return [inputs.row_hashes()]

    @property
    def seen_before(self) -> list[Seen]:
        """What the ensembles that it relies on were fitted on."""
        return []

    @property
    def words(self) -> Collection[str]:
        """The columns of a table that held categories in training."""
        return ()

    def warn_of_outliers(self, inputs: Inputs) -> None:
        """Warn of the values among a fit's cases that are taken for blanks."""
        return None

    def warn_of_changes(self, inputs: Inputs) -> None:
        """Warn of single values that training gives no meaning to."""
        return None

    def out_of_range(self, inputs: Inputs) -> np.ndarray:
        """Which cases have a value far outside those of training."""
        return np.zeros(len(inputs), dtype=bool)

    def warn_if_unlike(self, prepared: Prepared) -> bool:
        """Warn if these cases as a whole are unlike those of training, and say whether they are."""
        return False


@dataclass(frozen=True)
class IdentityEncoder(Encoder):
    """Inputs as they are, for a user's module or a backbone that is trained too."""

    size: int | None
    needs_images: bool
    reading: DecodeOptions
    stacking: Stacking | None = None

    @classmethod
    def of(
        cls, settings: Settings, backbone: Backbone | None, reading: DecodeOptions
    ) -> "IdentityEncoder":
        return cls(
            backbone.size if backbone else settings.image_size, backbone is not None, reading
        )

    @property
    def image_size(self) -> int | None:
        return self.size

    def accept(self, inputs: Inputs) -> Inputs:
        require_one_part(inputs)
        if self.needs_images:
            inputs = features_or_images(inputs)
        if isinstance(inputs, Images):
            images = inputs.resized(self.size).read_as(self.reading)
            return replace(images, stacking=self.stacking)
        if self.needs_images:
            raise InputError(
                "This ensemble was trained end to end on images. Give images (--images)."
            )
        return inputs

    def prepare(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> Prepared:
        if isinstance(inputs, Images) and self.stacking is None and inputs.most_frames() > 1:
            raise InputError(SEVERAL_FRAMES)
        if isinstance(inputs, Images) and self.stacking and inputs.most_frames() == 1:
            warn_of_single_frames(len(inputs))
        return SharedInputs(inputs)

    def on_pixels(self, members: Sequence[int], device: torch.device) -> OnPixels:
        return lambda pixels: pixels[None]
