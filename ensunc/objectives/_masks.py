"""The three methods on masks.

Outputs are (member, patch, output, [z,] y, x). A patch's target is its row of `targets`, followed
by the pixels of all its masks. A mask that is missing has -1 for every pixel.
"""

from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from ensunc.objectives.base import Objective
from ensunc.predictions.layout import Layout

# Training starts from a background that is likely, since it nearly always is.
_BACKGROUND_LOGIT = 4.0
# A pixel that two raters are less likely than this to mark has no say in a case's disagreement.
_NEGLIGIBLE = 0.02
# The factor on a component's logits that makes it nearly a hard mask, and still differentiable.
_SHARPNESS = 3.0
# Probabilities are rounded to this many steps, so that maps compress well.
_STEPS = 4096
_COLUMNS = ("weight", "disagreement", "disagreement_weight")


class _Target(NamedTuple):
    # Each is (member, patch); see `Patches`.
    weight: Tensor
    disagreement: Tensor
    disagreement_weight: Tensor
    # Whether each rater gave each structure (member, patch, structure, rater, pixel).
    marks: Tensor
    # Each rater's share (member, patch, rater) of the votes, which is 0 for a missing one.
    rater_weight: Tensor


class MaskClassifier(Objective):
    """`uvc`: the cross-entropy with each pixel's share of the votes. Its outputs are logits."""

    @property
    def outputs(self) -> int:
        return self.scale.size

    def targets(self, grades: xr.Dataset, train: np.ndarray) -> np.ndarray:
        return np.column_stack([grades[name].values for name in _COLUMNS])

    def loss(self, out: Tensor, target: Tensor) -> Tensor:
        out = out.flatten(3)
        masks = target[..., len(_COLUMNS) :].unflatten(-1, (1, -1, out.shape[-1]))
        structures = torch.arange(1, self.scale.size, device=out.device)[:, None, None]
        is_present = (masks[:, :, 0, :, 0] >= 0).to(out.dtype)
        weight, disagreement, disagreement_weight = target[..., : len(_COLUMNS)].unbind(-1)
        marks = (masks == structures).to(out.dtype)
        rater_weight = is_present / is_present.sum(-1, keepdim=True)
        unpacked = _Target(weight, disagreement, disagreement_weight, marks, rater_weight)
        return weight * self._patch_loss(out, self._log_probability(out), unpacked)

    def _log_probability(self, out: Tensor) -> Tensor:
        background, structures = out[:, :, :1], out[:, :, 1 : self.scale.size]
        return torch.cat([background + _BACKGROUND_LOGIT, structures], 2).log_softmax(2)

    def _patch_loss(self, out: Tensor, log_p: Tensor, target: _Target) -> Tensor:
        shares = (target.marks * target.rater_weight[:, :, None, :, None]).sum(3)
        background = (1 - shares.sum(2)) * log_p[:, :, 0]
        return -(background + (shares * log_p[:, :, 1:]).sum(2)).mean(-1)

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        structures = (self._log_probability(out)[:, :, 1:].exp() * _STEPS).floor() / _STEPS
        background = 1 - structures.sum(2, keepdim=True)
        return {"probability": torch.cat([background, structures], 2)}


class DirectMaskPrediction(MaskClassifier):
    """`dup`: the raters' mean 1 - IoU, by squared error.

    One further output is a disagreement at each pixel. Its mean, weighted by the chance that either
    of two raters marks the pixel, is the score. So any number of tiles and slices give one score.
    """

    layout = Layout.LOW_HIGH
    # The weights of the losses were chosen on validation slices of LIDC-IDRI.
    cross_entropy_weight = 10.0
    disagreement_weight = 6.0

    @property
    def outputs(self) -> int:
        return self.scale.size + 1

    def _disagreement(self, out: Tensor, log_p: Tensor) -> Tensor:
        either = (1 - (2 * log_p[:, :, 0]).exp() - _NEGLIGIBLE).relu().flatten(2)
        at_pixel = out[:, :, self.scale.size].sigmoid().flatten(2)
        return (either * at_pixel).sum(-1) / (either.sum(-1) + 0.1)  # An empty map scores 0.

    def _patch_loss(self, out: Tensor, log_p: Tensor, target: _Target) -> Tensor:
        error = self._disagreement(out, log_p) - target.disagreement
        cross_entropy = super()._patch_loss(out, log_p, target)
        squared_error = target.disagreement_weight * error**2
        return self.cross_entropy_weight * cross_entropy + self.disagreement_weight * squared_error

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        high = self._disagreement(out, self._log_probability(out))
        return {"probability": torch.stack([1 - high, high], -1)}


class MaskPanel(DirectMaskPrediction):
    """`panel`: as `dup`, and also `components` whole masks that are equally likely.

    Each component starts as the map of probabilities cut at a threshold of its own, and learns a
    correction at each pixel. The corrections minimise the energy distance to the raters' masks,
    which is a proper scoring rule.
    """

    layout = Layout.MIXTURE
    cross_entropy_weight = 30.0
    energy_weight = 2.0

    @property
    def outputs(self) -> int:
        return super().outputs + (self.scale.size - 1) * self.settings.components

    def _component_logits(self, out: Tensor, log_p: Tensor) -> Tensor:
        """Whether a pixel has each class or a higher one (..., structure, component, pixel)."""
        count, p = self.settings.components, log_p.detach().exp().flatten(3)
        at_least = (1 - p.cumsum(2)[:, :, :-1]).logit(eps=1e-6)
        thresholds = ((torch.arange(count, device=out.device) + 0.5) / count).logit()
        corrections = out[:, :, self.scale.size + 1 :].flatten(3).unflatten(2, (-1, count))
        return at_least[:, :, :, None] - thresholds[:, None] + corrections

    def _patch_loss(self, out: Tensor, log_p: Tensor, target: _Target) -> Tensor:
        masks = (_SHARPNESS * self._component_logits(out, log_p)).sigmoid()
        if self.scale.size > 2:
            at_least = masks.cummin(2).values
            masks = torch.cat([-at_least.diff(dim=2), at_least[:, :, -1:]], 2)
        components, raters = _SoftMasks.of(masks), _SoftMasks.of(target.marks)
        to_raters = components.similarity(raters).mean((2, 3))
        to_each_other = components.similarity(components).mean((2, 3, 4))
        energy = 1 + to_each_other - 2 * (to_raters * target.rater_weight).sum(-1)
        return super()._patch_loss(out, log_p, target) + self.energy_weight * energy

    def predict(self, out: Tensor) -> dict[str, Tensor]:
        log_p = self._log_probability(out)
        # A component is soft where it is unsure, so it is cut at each of its quartiles.
        cuts = torch.tensor([[0.25], [0.75]], device=out.device).logit() / _SHARPNESS
        is_above = self._component_logits(out, log_p)[..., None, :] > cuts
        masks = is_above.cumprod(2, dtype=torch.int8).sum(2, dtype=torch.int8)
        return MaskClassifier.predict(self, out) | {
            "component_mask": masks.unflatten(-1, out.shape[3:]),
            "disagreement": self._disagreement(out, log_p),
        }


class _SoftMasks(NamedTuple):
    """Masks (..., mask, pixel) from 0 to 1, as a chance of not being empty and a shape.

    IoU jumps when the last pixel of a mask goes, and this form gives that jump a gradient.
    """

    is_drawn: Tensor
    shape: Tensor

    @classmethod
    def of(cls, masks: Tensor) -> "_SoftMasks":
        is_drawn = masks.max(-1, keepdim=True).values
        return cls(is_drawn, masks / (is_drawn + 1e-6))

    def similarity(self, other: "_SoftMasks") -> Tensor:
        """Return a smooth IoU (..., mask, other mask), which is exact for hard masks."""
        both = self.shape @ other.shape.mT
        sizes = [masks.shape.square().sum(-1, keepdim=True) for masks in (self, other)]
        iou = (both + 1e-3) / (sizes[0] + sizes[1].mT - both + 1e-3)
        are_empty = (1 - self.is_drawn) * (1 - other.is_drawn.mT)
        return are_empty + self.is_drawn * other.is_drawn.mT * iou


OBJECTIVES = {"uvc": MaskClassifier, "dup": DirectMaskPrediction, "panel": MaskPanel}
