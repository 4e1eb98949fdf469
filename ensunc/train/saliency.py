"""`saliency`: which pixels a score rests on."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import xarray as xr

from ensunc.errors import InputError, at_least
from ensunc.inputs.features import Features
from ensunc.measures.spread import need_order
from ensunc.train.adapt import Raw
from ensunc.train.batches import Batches
from ensunc.train.ensemble import Ensemble
from ensunc.train.model import Model
from ensunc.train.networks import seeded

Function = Callable[[torch.Tensor], torch.Tensor]
_BATCH = 8


def saliency(
    ensembles: Mapping[str, Ensemble],
    images: Any,
    *,
    samples: int = 32,
    noise: float = 0.1,
    seed: int = 0,
) -> xr.Dataset:
    """SmoothGrad and integrated gradients of each `uvc` or `dup` ensemble's score. Needs Captum.

    SmoothGrad averages the gradient's size over `samples` copies with Gaussian `noise`. Integrated
    gradients take `samples` steps from a black image, so they sum to the change in the score.

    Returns:
        `smoothgrad` and `integrated` (score, case, y, x), summed over colours, and `image`.
    """
    try:
        from captum.attr import IntegratedGradients, NoiseTunnel, Saliency
    except ImportError as error:
        raise InputError(
            "saliency needs Captum. Install ensunc with the extra [saliency]."
        ) from error
    at_least("samples", samples, 2)
    maps, shown = [], None
    for ensemble in ensembles.values():
        model, inputs, device = (
            ensemble._trained(),
            ensemble._adapt(images),
            ensemble._workers.local_device(),
        )
        root = model.base or model
        batches = (
            None
            if isinstance(inputs, Features)
            else Batches(inputs.data if isinstance(inputs, Raw) else inputs, device, root.size)
        )
        if batches is None or len(batches.shape()) != 3 or not (root.backbone or root.factory):
            raise InputError(
                "saliency is for ensembles that read images. Pass such ensembles, and images."
            )
        if shown is not None and shown.shape[1:] != batches.shape():
            raise InputError(
                "The ensembles read images of different sizes. Call saliency for each."
            )
        shown = next(batches.each(np.arange(len(inputs))[None], 1, [0]))[0][0]
        score, own = _score(model, device), []
        with seeded(seed, device):
            for image in shown.split(1):
                x = image.clone().requires_grad_()
                smooth = NoiseTunnel(Saliency(score)).attribute(
                    x, nt_samples=samples, nt_samples_batch_size=_BATCH, stdevs=noise
                )
                path = IntegratedGradients(score).attribute(
                    x, n_steps=samples, internal_batch_size=_BATCH
                )
                own.append(torch.cat([smooth, path]).detach().cpu().float().sum(1).numpy())
        maps.append(own)
    if shown is None:
        raise InputError("Give the ensembles as a dict, such as {'uvc': first, 'dup': second}.")
    both, dims = np.array(maps), ("score", "case", "y", "x")
    return xr.Dataset(
        {
            "smoothgrad": (dims, both[:, :, 0]),
            "integrated": (dims, both[:, :, 1]),
            "image": (("case", "y", "x", "colour"), shown.movedim(1, -1).cpu().numpy()),
        },
        {"score": list(ensembles)} | ({} if inputs.ids is None else {"case": inputs.ids}),
    )


def _outputs(
    model: Model, members: list[int], device: torch.device, prelogits: bool = False
) -> Function:
    """The differentiable twin of `Model.prepared` and `Model.outputs`."""
    stacks = model.blueprint.stacks(members)
    nets = [
        model.blueprint.restore({m: model.members[m].state for m in stack}, device)
        for stack in stacks
    ]
    base = model.base and _outputs(model.base, members, device, model.settings.reads == "prelogits")
    body = (
        model.backbone.module(centre=True).eval().requires_grad_(False).to(device)
        if model.backbone and model.encoder
        else None
    )

    def forward(x: torch.Tensor) -> torch.Tensor:
        if base:
            return nets[0](base(x), prelogits)
        if body and (encoder := model.encoder):
            x = (body(x)[:, encoder.numeric] - x.new_tensor(encoder.centre)) / x.new_tensor(
                encoder.scale
            )
        return torch.cat(
            [
                net(x.expand(len(stack), *x.shape), prelogits)
                for net, stack in zip(nets, stacks, strict=True)
            ]
        )

    return forward


def _score(model: Model, device: torch.device) -> Function:
    method, measure = model.settings.method, model.settings.measure
    if method == "panel":
        raise InputError("saliency explains uvc and dup scores. Leave the panel ensemble out.")
    outputs = _outputs(model, sorted(model.members), device)

    def score(x: torch.Tensor) -> torch.Tensor:
        p = model.probabilities(outputs(x))["probability"].mean(0)
        if method == "dup":
            return p[:, 1]
        if measure == "variance":
            values = p.new_tensor(need_order(model.objective.values, "variance"))
            return p @ values**2 - (p @ values) ** 2
        return (
            1 - (p**2).sum(1) if measure == "disagree" else -(p * p.clamp(min=1e-30).log2()).sum(1)
        )

    return score
