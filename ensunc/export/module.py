"""`EnsembleModule`: preprocessing, members, temperatures and posterior in one torch module."""

import torch
from torch import Tensor, nn

from ensunc.errors import InputError, format_list, warn
from ensunc.export.pixels import prepare_pixels
from ensunc.export.score import Score
from ensunc.hints import MeasureOrPairs
from ensunc.models.encoder import ModuleInput
from ensunc.models.posterior import Posterior
from ensunc.models.predictor import Predictor


class EnsembleModule(nn.Module):
    """With `score`, which names a measure, it returns each case's score beside the probability."""

    def __init__(self, predictor: Predictor, score: MeasureOrPairs | None = None) -> None:
        super().__init__()
        if predictor.settings.answers == "measurements":
            raise InputError(
                "An ensemble that was trained on measurements cannot be exported. Use predict."
            )
        members = sorted(predictor.members)
        self.inputs = predictor.module_inputs()
        self.members = predictor.module(members)
        temperatures = [predictor.members[member].temperature for member in members]
        self.temperatures = nn.Buffer(torch.tensor(temperatures)[:, None, None])
        self.objective = predictor.objective
        self.posterior = _PosteriorModule(predictor.posterior) if predictor.posterior else None
        self.score = Score(predictor, score) if score else None
        self.eval().requires_grad_(False)
        for each in self.inputs:
            _warn_of_steps_left_out(each)

    def forward(self, *tensors: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if len(tensors) != len(self.inputs):
            names = format_list(each.name for each in self.inputs)
            raise InputError(f"This module takes {names}. Give each as one tensor, in that order.")
        parts = {each.name: _prepare(x, each) for each, x in zip(self.inputs, tensors, strict=True)}
        batch = self.members.encoder(parts)
        predicted = self.objective.predict(self.members.read(batch) / self.temperatures)
        if self.posterior:
            (features,) = batch.values()
            predicted = self.posterior(predicted, features[0])
        if self.score:
            return predicted["probability"], self.score(predicted)
        return predicted["probability"]


def _warn_of_steps_left_out(expected: ModuleInput) -> None:
    options = expected.decode_options
    if options and options.crop == "fundus":
        warn(
            "The module does not cut out the retina's disc, as training did. Give it images that "
            "are cropped to the square around the disc."
        )
    if options and (lines := options.describe()):
        warn(
            "The module takes brightness from 0 to 1, and not a scan's stored values. Apply the "
            f"window of training first. {lines[0]}"
        )


def _prepare(x: Tensor, expected: ModuleInput) -> Tensor:
    if not isinstance(x, Tensor) or not expected.accepts(x.shape[1:]):
        given = f"has the shape {tuple(x.shape)}" if isinstance(x, Tensor) else "is no tensor"
        raise InputError(
            f"The input {given}. Give a tensor of the shape (case, {format_list(expected.shape)})."
        )
    if expected.decode_options is None:
        return x
    return prepare_pixels(x, expected.image_size, expected.decode_options.crop == "centre")


class _PosteriorModule(nn.Module):
    """Holds a posterior's tensors as buffers, so that they move and are exported with it."""

    def __init__(self, posterior: Posterior) -> None:
        super().__init__()
        self.width = posterior.distance.width
        for name, tensor in posterior.tensors().items():
            self.register_buffer(name, tensor.float() if tensor.is_floating_point() else tensor)

    def forward(self, predicted: dict[str, Tensor], x: Tensor) -> dict[str, Tensor]:
        posterior = Posterior.from_tensors(dict(self.named_buffers()), self.width)
        return posterior.spread_block(predicted, x)
