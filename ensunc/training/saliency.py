"""`saliency`: which pixels a score rests on."""

from collections.abc import Mapping

import numpy as np
import torch
import xarray as xr

from ensunc.errors import InputError, require_at_least
from ensunc.inputs.adapt import InputsLike, as_inputs
from ensunc.inputs.base import Inputs
from ensunc.models.predictor import Predictor
from ensunc.models.seeds import seeded
from ensunc.training.ensemble import Ensemble

_BATCH = 8


def saliency(
    ensembles: Mapping[str, Ensemble],
    images: InputsLike,
    *,
    samples: int = 32,
    noise: float = 0.1,
    seed: int = 0,
) -> xr.Dataset:
    """SmoothGrad and integrated gradients of each `uvc` or `dup` ensemble's score. Needs Captum.

    SmoothGrad averages the gradient's size over noisy copies of an image. Integrated gradients
    take steps from a black image, so they sum to the change in the score.

    Args:
        ensembles: Names to ensembles that were fitted on images of one size.
        images: A few images, as `Ensemble.predict` takes them.
        samples: How many copies, and how many steps.
        noise, seed: The standard deviation of the Gaussian noise on pixels from 0 to 1; its seed.

    Returns:
        `smoothgrad` and `integrated` (score, case, y, x), summed over colours, and `image`.

    >>> x = np.random.default_rng(0).random((40, 3, 4, 4))
    >>> def network(outputs):
    ...     return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, outputs))
    >>> model = Ensemble(network=network, members=2, epochs=1).fit(x, [[2, 0], [1, 1]] * 20)
    >>> saliency({"uvc": model}, x[:2], samples=4).smoothgrad.shape
    (1, 2, 4, 4)
    """
    require_at_least("samples", samples, 2)
    if not isinstance(ensembles, Mapping) or not ensembles:
        raise InputError("Give the ensembles as a dict, such as {'uvc': first, 'dup': second}.")
    inputs = as_inputs(images)
    shown = {name: _pixels(model._trained(), inputs) for name, model in ensembles.items()}
    if len({pixels.shape for pixels in shown.values()}) > 1:
        raise InputError("The ensembles read images of different sizes. Call saliency for each.")
    maps = []
    for name, ensemble in ensembles.items():
        pixels = torch.from_numpy(shown[name]).to(device := ensemble._workers.local_device())
        with seeded(seed, device):
            maps.append(_attributions(ensemble._trained(), pixels, samples, noise))
    both, dims = np.array(maps), ("score", "case", "y", "x")
    return xr.Dataset(
        {
            "smoothgrad": (dims, both[:, :, 0]),
            "integrated": (dims, both[:, :, 1]),
            "image": (("case", "y", "x", "colour"), np.moveaxis(shown[name], 1, -1)),
        },
        {"score": list(ensembles)} | ({} if inputs.ids is None else {"case": inputs.ids}),
    )


def _pixels(predictor: Predictor, inputs: Inputs) -> np.ndarray:
    inputs = predictor.preprocessing.accept(inputs).resized(predictor.preprocessing.image_size)
    pixels, *others = inputs.batch(np.arange(len(inputs))).values()
    if others or pixels.ndim != 4:
        raise InputError(
            "saliency is for ensembles that read images. Pass such ensembles, and images."
        )
    return np.ascontiguousarray(pixels, dtype=np.float32)


def _attributions(
    predictor: Predictor, pixels: torch.Tensor, samples: int, noise: float
) -> list[np.ndarray]:
    """Both maps of each image."""
    try:
        from captum.attr import IntegratedGradients, NoiseTunnel, Saliency
    except ImportError as error:
        raise InputError(
            "saliency needs Captum. Install ensunc with the extra [saliency]."
        ) from error
    outputs = predictor.on_pixels(sorted(predictor.members), pixels.device)

    def score(x: torch.Tensor) -> torch.Tensor:
        probability = predictor.probabilities(outputs(x))["probability"].mean(0)
        return predictor.objective.differentiable_score(probability)

    maps = []
    for image in pixels.split(1):
        x = image.clone().requires_grad_()
        smooth = NoiseTunnel(Saliency(score)).attribute(
            x, nt_samples=samples, nt_samples_batch_size=_BATCH, stdevs=noise
        )
        path = IntegratedGradients(score).attribute(x, n_steps=samples, internal_batch_size=_BATCH)
        maps.append(torch.cat([smooth, path]).detach().cpu().float().sum(1).numpy())
    return maps
