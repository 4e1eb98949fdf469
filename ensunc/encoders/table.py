"""`TableEncoder`: features, standardised with the statistics of the training cases."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import nn

from ensunc.analysis.cutoffs import warn_if_unlike
from ensunc.encoders.identity import UnchangedInputs
from ensunc.encoders.modules import Scaling
from ensunc.errors import InputError, warn
from ensunc.inputs import drift
from ensunc.inputs.adapt import features_or_images
from ensunc.inputs.arrays import Arrays
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.multimodal import require_one_part
from ensunc.inputs.scaling import FeatureScaler
from ensunc.models.encoder import EncodedInputs, Encoder, ModuleInput
from ensunc.models.seen import Contents
from ensunc.models.spec import Shapes

_UNUSUAL_SHARE = 0.01
# New cases are shifted if the root mean square of their mean features is above this many training
# standard deviations, plus an allowance for sampling.
_SHIFT = 0.5


@dataclass(frozen=True)
class ScaledFeatures(UnchangedInputs):
    """Features are scaled only where they are used, so that all folds share one copy of them."""

    inputs: Features
    scaler: FeatureScaler
    # What the standardised features are multiplied by.
    gains: np.ndarray | float = 1.0

    def as_inputs(self) -> Inputs:
        scaled = self.scaler(self.inputs)
        scaled *= self.gains
        return Arrays(scaled)


@dataclass(frozen=True)
class FeatureEncoder(Encoder):
    """What the encoders of a table and of a frozen backbone's features have in common."""

    scaler: FeatureScaler
    # In all but a hundredth of the training cases, the scaled features' mean square is below this.
    typical: float

    def to_json(self) -> dict[str, object]:
        return {"encoder": asdict(self.scaler), "typical": self.typical, "embedding": None}

    def module(self, members: Sequence[int]) -> nn.Module:
        return Scaling(self.scaler)

    def module_inputs(self, shapes: Shapes) -> list[ModuleInput]:
        (name,), scaler = shapes, self.scaler
        description = "The columns of training, in order and not standardised. A blank is NaN."
        if scaler.columns:
            description += " A word is its position among the categories, from 0, or else -1."
        dtype = torch.float64 if scaler.precise else torch.float32
        return [
            ModuleInput(name, (scaler.width,), description, dtype, scaler.columns, scaler.levels)
        ]

    def case_hashes(self, inputs: Inputs) -> Contents:
        of_pixels = inputs.pixel_hashes()
        of_values = self.scaler.row_hashes(inputs) if isinstance(inputs, Features) else None
        return [hashes for hashes in (of_pixels, of_values) if hashes is not None]

    def warn_of_shift(self, encoded: EncodedInputs) -> bool:
        assert isinstance(encoded, ScaledFeatures)
        scaled = self.scaler(encoded.inputs)[:, : self.overview_width]
        if warn_if_unlike((scaled**2).mean(1) > self.typical, _UNUSUAL_SHARE, "extreme features"):
            return True
        means = scaled[:, : len(self.scaler.numeric)].mean(0)
        shift = float(np.sqrt((means**2).sum() / scaled.shape[1]))
        is_shifted = shift > _SHIFT + 3 / len(scaled) ** 0.5
        if is_shifted:
            warn(
                f"These cases look unlike the training data: their mean features are {shift:.1f} "
                "standard deviations away. Check their source, and trust their scores less."
            )
        return is_shifted


@dataclass(frozen=True)
class TableEncoder(FeatureEncoder):
    @classmethod
    def fit(cls, features: Features, train: np.ndarray, robust: bool) -> "TableEncoder":
        scaler = FeatureScaler.fit(features, train, robust)
        return cls(scaler, typical_mean_square(scaler(features.take(train))))

    def accept(self, inputs: Inputs) -> Features:
        require_one_part(inputs)
        features = features_or_images(inputs)
        if not isinstance(features, Features):
            raise InputError("This ensemble was trained on features. Give `features`, not images.")
        return features

    def encode(
        self, inputs: Inputs, members: Sequence[int], device: torch.device, progress: bool
    ) -> EncodedInputs:
        return ScaledFeatures(self.accept(inputs), self.scaler)

    @property
    def categorical_columns(self) -> Collection[str]:
        return self.scaler.levels

    def warn_of_outliers(self, inputs: Inputs) -> None:
        drift.warn_of_outliers(self.scaler, self.accept(inputs))

    def warn_of_changes(self, inputs: Inputs) -> None:
        drift.warn_of_changes(self.scaler, self.accept(inputs))

    def out_of_range(self, inputs: Inputs) -> np.ndarray:
        return np.asarray(self.scaler.outside_range(self.accept(inputs), drift.FAR).any(1))


def typical_mean_square(scaled: np.ndarray) -> float:
    """Return the `typical` of a `FeatureEncoder`, from the training cases' scaled features."""
    return float(np.quantile((scaled**2).mean(1), 1 - _UNUSUAL_SHARE))
