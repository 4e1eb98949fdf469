"""`MaskPredictor`: an ensemble that was trained on masks, and predicts one whole case at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NoReturn

import numpy as np
import torch
import xarray as xr
from torch.nn import functional

from ensunc.config.settings import Settings
from ensunc.data.maps import MapStore
from ensunc.errors import InputError
from ensunc.inputs.base import SOLE_PART
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.grid import affines_of
from ensunc.models.device import autocast
from ensunc.models.encoder import EncodedInputs
from ensunc.models.infer import cases_per_batch
from ensunc.models.networks import Network
from ensunc.models.predictor import Predictor
from ensunc.models.tiles import as_channels, predict_in_tiles, with_channels
from ensunc.predictions.layout import DIMS, Layout, predictions_dataset

_DIMS = {
    "probability": DIMS,
    "component_mask": ("member", "case", "component", "cut"),
    "disagreement": ("member", "case"),
}


class MaskPredictor(Predictor):
    def predicted(self, encoded: EncodedInputs, cases: int, device: torch.device) -> xr.Dataset:
        """Maps go into a temporary file, so that only one case is in memory."""
        images = getattr(encoded, "inputs", None)
        assert isinstance(images, Images)
        nets = [self._network([member], device) for member in sorted(self.members)]
        store, grids = MapStore(), []
        numbers: dict[str, list[np.ndarray]] = {}
        for row in range(cases):
            pixels, grid = images.whole(row)
            grids.append(grid)
            by_member = list(self._predict_case(nets, pixels, device, images.grouping.names[row]))
            for name in by_member[0]:
                values = np.stack([predicted[name] for predicted in by_member])
                if values.ndim > 3:
                    store.append(**{name: values})
                else:
                    numbers.setdefault(name, []).append(values.astype(float))
        arrays = {name: np.stack(values, axis=1) for name, values in numbers.items()}
        if self.objective.layout is Layout.LOW_HIGH:
            return predictions_dataset(arrays, Layout.LOW_HIGH, self.objective.scale)
        ds = xr.Dataset(coords={"class": np.array(self.objective.scale.labels, dtype=object)})
        for name in by_member[0]:
            dims = _DIMS[name]
            ds[name] = (dims, arrays[name]) if name in arrays else store.variable(name, dims)
        if any(grid.affine is not None for grid in grids):
            ds["affine"] = affines_of(grids)
        return ds

    def _predict_case(
        self, nets: list[Network], pixels: np.ndarray, device: torch.device, name: str
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield each member's prediction, on the grid of the pixels."""
        channels, *tile = self.spec.shape
        size, half = self.settings.image_size, self.spec.half(device)
        image = as_channels(pixels, size)
        batch_size = cases_per_batch(math.prod(tile) * (channels + self.spec.outputs), device)

        def forward(net: Network, tiles: torch.Tensor) -> torch.Tensor:
            with torch.no_grad(), autocast(device, half):
                return net({SOLE_PART: with_channels(tiles.to(device), channels)[None]})[0].cpu()

        for net in nets:
            out = predict_in_tiles(partial(forward, net), image, tile, batch_size)
            if not out.isfinite().all():
                raise InputError(f"The prediction of {name} is NaN or infinite. Check that image.")
            if size is not None:
                out = functional.interpolate(out, pixels.shape[1:3], mode="bilinear")
            predicted = self.objective.predict(out[None, None])
            yield {key: values[0, 0].numpy() for key, values in predicted.items()}

    def module(self, members: Sequence[int], prelogits: bool = False) -> NoReturn:
        raise InputError(
            "An ensemble that was trained on masks has no single module, so it cannot be exported "
            "or explained by saliency. Use predict."
        )


def predictor_class(settings: Settings) -> type[Predictor]:
    return MaskPredictor if settings.on_masks else Predictor
