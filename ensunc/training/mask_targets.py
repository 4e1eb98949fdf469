"""`MaskTargets`: raters' masks as what an ensemble learns, and the settings that suit them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from torch import nn

from ensunc.config.settings import Settings
from ensunc.encoders.identity import UnchangedInputs
from ensunc.errors import InputError, NothingToLearn
from ensunc.grades.answers import count_readings, pair_disagreement
from ensunc.inputs.base import SOLE_PART
from ensunc.inputs.images.collection import Images
from ensunc.models.encoder import EncodedInputs
from ensunc.models.spec import build_from_factory
from ensunc.objectives.base import Objective
from ensunc.training.data import TrainingInputs
from ensunc.training.patches import cut_patches
from ensunc.training.targets import Examples, Targets

_UNET_WIDTHS = (16, 32, 48, 64)
_UNET_LEARNING_RATE = 3e-3
# A patch's sides are a multiple of this, so that a network can halve them five times.
_MULTIPLE = 32
_LONGEST_SIDE = 128
# By default, a step takes this many pixels, and a member's training this many.
_PIXELS_IN_BATCH = 1 << 16
_PIXELS_IN_TRAINING = 360_000_000


class MaskTargets(Targets):
    def usable_rows(self, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
        fewest = max(settings.min_raters, 2 if settings.method == "dup" else 1)
        usable = count_readings(self.cases) >= fewest
        train, validation = (rows[usable[rows]] for rows in map(self.rows, ("train", "validation")))
        if settings.method != "uvc" and not (pair_disagreement(self.cases)[train] > 0).any():
            raise NothingToLearn(
                f"No training case has two masks that differ, so {settings.method} has nothing to "
                "learn from. Add such cases, or use uvc."
            )
        if not (self.cases["mask_size"].values[train] > 0).any():
            raise NothingToLearn("Every training mask is empty. Check the masks and `classes`.")
        self.require_validation(validation, settings)
        return train, validation

    def fingerprinted(self) -> Sequence[object]:
        return self.cases["mask_checksum"].values, self.scale.labels, self.cases["split"].values

    def provenance(self, objective: Objective, train: np.ndarray) -> dict[str, object]:
        return self.panel_sizes(train)

    def as_numbers(self) -> np.ndarray:
        return pair_disagreement(self.cases)[:, None]

    def examples(
        self, settings: Settings, data: TrainingInputs, encoded: EncodedInputs, progress: bool
    ) -> Examples:
        """The examples are patches, and how many there are decides the number of epochs."""
        assert isinstance(encoded, UnchangedInputs) and isinstance(encoded.inputs, Images)
        channels, axes = 3, 2
        if data.code.network:
            module = build_from_factory(data.code.network, self.objective(settings).outputs)
            channels, axes = _inputs_of(module, len(settings.patch_size or "yx"))
        tile = settings.patch_size or _default_patch(self.cases, settings.image_size, axes)
        if len(tile) != axes:
            raise InputError(
                f"`patch_size` has {len(tile)} sides, and the network is {axes}-D. Give {axes} "
                "sides. Only a `network` of your own can be 3-D."
            )
        shape = (channels, *tile)
        if shape not in data.patches:
            size = settings.image_size
            data.patches[shape] = cut_patches(encoded.inputs, self.cases, size, shape, progress)
        patches = data.patches[shape]
        case = patches.table["case"].values
        train, _ = self.usable_rows(settings)
        settings = _with_defaults(settings, tile, np.isin(case, train).sum(), self.scale.size)
        return Examples(settings, {SOLE_PART: shape}, UnchangedInputs(patches), patches.table, case)


def _inputs_of(module: nn.Module, axes: int) -> tuple[int, int]:
    """Return the channels and the spatial axes that the user's first convolution takes."""
    first = next((x for x in module.modules() if isinstance(x, nn.Conv2d | nn.Conv3d)), None)
    if first is None:
        return 3, axes
    if first.in_channels not in (1, 3):
        raise InputError(
            f"The network's first convolution takes {first.in_channels} channels. Give it 1, for "
            "grey images, or 3."
        )
    return first.in_channels, len(first.kernel_size)


def _default_patch(masks: xr.Dataset, size: int | None, axes: int) -> tuple[int, ...]:
    longest = size or max(masks.sizes["y"], masks.sizes["x"])
    side = min(_LONGEST_SIDE, _MULTIPLE * math.ceil(longest / _MULTIPLE))
    return (side, side) if axes == 2 else (_MULTIPLE, side, side)


def _with_defaults(
    settings: Settings, tile: tuple[int, ...], patches: int, classes: int
) -> Settings:
    pixels = math.prod(tile)
    epochs = settings.epochs or int(
        np.clip(round(_PIXELS_IN_TRAINING / (pixels * patches)), 5, 100)
    )
    defaults: dict[str, Any] = {
        "patch_size": tile,
        "epochs": epochs,
        "patience": max(3, epochs // 5),
        "batch_size": int(np.clip(_PIXELS_IN_BATCH // pixels, 2, 16)),
        "diversity": "seeds",
        # Mirroring would confuse two structures that differ by their side.
        "augment": "dihedral" if classes == 2 and tile[-1] == tile[-2] else "shift",
    }
    if not settings.is_custom:
        defaults |= {"hidden": _UNET_WIDTHS, "learning_rate": _UNET_LEARNING_RATE}
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **unset, calibrate=False).with_network_defaults(pixels)
