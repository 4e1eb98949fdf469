"""Move the members' mixtures of a panel apart, without changing how much its raters disagree."""

import torch
from torch import Tensor

# The epistemic part may always take this share of the total, even if less than that was hidden.
_LEAST_ROOM = 0.25


def above_zero(x: Tensor) -> Tensor:
    return x.clamp(min=1e-300 if x.dtype == torch.float64 else 1e-30)


def safe_log(p: Tensor) -> Tensor:
    return above_zero(p).log()


def disagreement_of(p: Tensor) -> Tensor:
    """Return the chance that two draws from these probabilities (..., class) differ."""
    return 1 - p.square().sum(-1)


def between_raters(mixture: dict[str, Tensor]) -> Tensor:
    """Return each case's chance that two raters differ, as the mean over the members."""
    of_components = disagreement_of(mixture["component_probability"])
    return (mixture["component_weight"] * of_components).sum(-1).mean(0)


def move_mixture(mixture: dict[str, Tensor], probability: Tensor) -> dict[str, Tensor]:
    """Give the members new means (member, case, class), and keep the raters' disagreement.

    What the members now differ by was counted as hidden from the input before. So they may differ
    by little more than was hidden, and each member's components move towards its mean by as much
    as keeps that from being counted twice.
    """
    disagreement, mean = between_raters(mixture), probability.mean(0)
    total = disagreement_of(mean)
    room = torch.maximum(total - disagreement, _LEAST_ROOM * total)
    epistemic = (probability - mean).square().sum(-1).mean(0)
    moved = _tilt(mixture, mean.lerp(probability, _share_to_keep(room, epistemic)[:, None]))

    aleatoric = disagreement_of(moved["probability"]).mean(0)
    hidden = aleatoric - between_raters(moved)
    kept = _share_to_keep(aleatoric - disagreement, hidden)[:, None, None]
    components = moved["probability"][..., None, :].lerp(moved["component_probability"], kept)
    return moved | {"component_probability": components}


def _tilt(mixture: dict[str, Tensor], probability: Tensor) -> dict[str, Tensor]:
    """Reweigh the classes in every component alike, so that the mixture's mean is `probability`."""
    log_factors = safe_log(probability) - safe_log(mixture["probability"])
    joint = safe_log(mixture["component_probability"]) + log_factors[..., None, :]
    joint = joint + safe_log(mixture["component_weight"])[..., None]
    weight, components = joint.logsumexp(-1).softmax(-1), joint.softmax(-1)
    return {
        "probability": (weight[..., None] * components).sum(-2),
        "component_weight": weight,
        "component_probability": components,
    }


def _share_to_keep(allowed: Tensor, variance: Tensor) -> Tensor:
    """Return the factor on deviations, at most 1, that brings their variance within the allowed."""
    return (allowed / above_zero(variance)).clamp(0, 1).sqrt()
