"""Saliency maps, which show the pixels that an ensemble's score depends on."""

from collections.abc import Mapping

import numpy as np
import torch
import xarray as xr

from ensunc.errors import InputError, require_at_least
from ensunc.inputs.adapt import InputsLike, as_inputs
from ensunc.inputs.base import SOLE_PART, Inputs
from ensunc.models.predictor import Predictor
from ensunc.models.seeds import seeded
from ensunc.training.ensemble import Ensemble

_BATCH_SIZE = 8


def saliency(
    ensembles: Mapping[str, Ensemble],
    images: InputsLike,
    *,
    samples: int = 32,
    noise: float = 0.1,
    seed: int = 0,
) -> xr.Dataset:
    """Compute SmoothGrad and integrated gradients of each `uvc` or `dup` ensemble's score.

    This needs Captum, which the extra `saliency` installs.

    Parameters
    ----------
    ensembles : mapping of str to Ensemble
        Ensembles that were fitted on images of one size, by name.
    images : array, path or Dataset
        A few images, in any form that `Ensemble.predict` takes.
    samples : int, default 32
        The number of noisy copies for SmoothGrad, and of steps for integrated gradients.
    noise : float, default 0.1
        The standard deviation of SmoothGrad's Gaussian noise, for pixels from 0 to 1.
    seed : int, default 0
        The seed of the noise.

    Returns
    -------
    xarray.Dataset
        `smoothgrad` and `integrated` (score, case, y, x), each summed over colours, and `image`
        (case, y, x, colour).

    Notes
    -----
    SmoothGrad is the mean absolute gradient over noisy copies of an image. Integrated gradients
    follow a straight path from a black image, so they sum to the change in the score.

    The maps explain what the networks predict. They leave out the extra doubt that
    ``diversity="laplace"`` gives to an image that is unlike the training data.

    Examples
    --------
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
    images_by_name = {
        name: _read_pixels(model._only_predictor(), inputs) for name, model in ensembles.items()
    }
    if len({pixels.shape for pixels in images_by_name.values()}) > 1:
        raise InputError("The ensembles read images of different sizes. Call saliency for each.")
    maps = []
    for name, ensemble in ensembles.items():
        device = ensemble._workers.local_device()
        pixels = torch.from_numpy(images_by_name[name]).to(device)
        with seeded(seed, device):
            maps.append(_attributions(ensemble._only_predictor(), pixels, samples, noise))
    stacked = np.array(maps)
    dims = ("score", "case", "y", "x")
    return xr.Dataset(
        {
            "smoothgrad": (dims, stacked[:, :, 0]),
            "integrated": (dims, stacked[:, :, 1]),
            "image": (("case", "y", "x", "colour"), np.moveaxis(images_by_name[name], 1, -1)),
        },
        {"score": list(ensembles)} | ({} if inputs.ids is None else {"case": inputs.ids}),
    )


def _read_pixels(predictor: Predictor, inputs: Inputs) -> np.ndarray:
    if predictor.settings.answers == "measurements":
        raise InputError("saliency explains ensembles of grades, and this one is of measurements.")
    inputs = predictor.encoder.accept(inputs).resized(predictor.encoder.image_size)
    pixels, *others = inputs.batch(np.arange(len(inputs))).values()
    if others or pixels.ndim != 4:
        raise InputError(
            "saliency is for ensembles that read images. Pass such ensembles, and images."
        )
    return np.ascontiguousarray(pixels, dtype=np.float32)


def _attributions(
    predictor: Predictor, pixels: torch.Tensor, samples: int, noise: float
) -> list[np.ndarray]:
    """For each image, its SmoothGrad and its integrated gradients (2, y, x)."""
    try:
        from captum.attr import IntegratedGradients, NoiseTunnel, Saliency
    except ImportError as error:
        raise InputError(
            "saliency needs Captum. Install ensunc with the extra [saliency]."
        ) from error
    outputs = predictor.module(sorted(predictor.members)).to(pixels.device)

    def score(x: torch.Tensor) -> torch.Tensor:
        probability = predictor.predictions(outputs({SOLE_PART: x}))["probability"].mean(0)
        return predictor.objective.differentiable_score(probability)

    maps = []
    for image in pixels.split(1):
        x = image.clone().requires_grad_()
        smooth = NoiseTunnel(Saliency(score)).attribute(
            x, nt_samples=samples, nt_samples_batch_size=_BATCH_SIZE, stdevs=noise
        )
        path = IntegratedGradients(score).attribute(
            x, n_steps=samples, internal_batch_size=_BATCH_SIZE
        )
        maps.append(torch.cat([smooth, path]).detach().cpu().float().sum(1).numpy())
    return maps
