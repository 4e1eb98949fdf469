"""Pictures of one case: its readers' contours, beside what the model predicted."""

from typing import NamedTuple

import matplotlib
import numpy as np
import xarray as xr

from ensunc.analysis.mask_model import MaskModel
from ensunc.errors import InputError
from ensunc.measures.decomposition import decompose_array
from ensunc.plot.style import BLUE, GREEN, ORANGE, PINK, RED
from ensunc.report.pictures import render_thumbnail

_SIDE = 256
# A picture shows at least this many pixels of the image and, of scattered structures, at most.
_NARROWEST, _WIDEST = 32, 128
_COLOURS = (ORANGE, "#56B4E9", GREEN, PINK, RED, "#F0E442", BLUE)


class CasePictures(NamedTuple):
    # Data URLs.
    contours: str
    probability: str
    epistemic: str
    # The slice that is shown, counted from 1, if the case has several.
    slice: int | None
    most_epistemic: float


def draw_case(pixels: np.ndarray, model: MaskModel, masks: xr.Dataset, row: int) -> CasePictures:
    """`pixels` are (z, y, x, 3). Only the part where most was marked or predicted is shown."""
    p = model.probability(row)
    mean = p.mean(0)
    if pixels.shape[:3] != mean.shape[1:]:
        raise InputError(
            f"The image of case {masks['case'].values[row]} has the shape {pixels.shape[:3]}, and "
            f"its prediction {mean.shape[1:]}. Give the images that were predicted."
        )
    drawn = model.rater_masks(row, masks, row)
    interest = (drawn > 0).mean(0) + 1 - mean[0]
    z = int(interest.sum((1, 2)).argmax())
    rows, columns = _busiest_part(interest[z])
    box, shown = (z, rows, columns), p[:, :, z, rows, columns]
    by_pixel = np.moveaxis(shown, 1, -1).reshape(len(p), -1, p.shape[1])
    epistemic = decompose_array(by_pixel, "entropy")[2].reshape(shown.shape[2:])
    picture = _enlarged(pixels[box].astype(np.float32))
    for number, mask in enumerate(drawn):
        colour = matplotlib.colors.to_rgb(_COLOURS[number % len(_COLOURS)])
        picture[_edges(_enlarged(mask[box]), number)] = colour
    colour_map, highest = matplotlib.colormaps["magma"], max(float(epistemic.max()), 0.01)
    maps = [colour_map(_enlarged(x))[..., :3] for x in (1 - mean[0][box], epistemic / highest)]
    contours, probability, unsure = (render_thumbnail(each, "PNG") for each in (picture, *maps))
    return CasePictures(contours, probability, unsure, z + 1 if len(pixels) > 1 else None, highest)


def _busiest_part(interest: np.ndarray) -> list[slice]:
    """Choose the rows and the columns of a square around what was marked."""
    is_marked = interest > 0.1
    extent = max(np.ptp(np.argwhere(is_marked), axis=0)) if is_marked.any() else _WIDEST
    # One structure is shown whole. Among many small ones, a part is enough.
    is_solid = is_marked.sum() > extent**2 / 5
    wanted = max(_NARROWEST, int(1.5 * extent) if is_solid else min(int(1.5 * extent), _WIDEST))
    ranges = []
    for profile in (interest.sum(1), interest.sum(0)):
        side = min(wanted, len(profile))
        start = int(np.convolve(profile, np.hanning(side + 2)[1:-1], "valid").argmax())
        ranges.append(slice(start, start + side))
    return ranges


def _enlarged(values: np.ndarray) -> np.ndarray:
    factor = max(1, round(_SIDE / max(values.shape[:2])))
    return values.repeat(factor, 0).repeat(factor, 1)


def _edges(mask: np.ndarray, number: int) -> np.ndarray:
    """Mark where the class changes. Readers' lines are a pixel apart, so that none is hidden."""
    shifted = np.roll(np.pad(mask, 2), (number % 2, number // 2 % 2), (0, 1))
    middle = shifted[2:-2, 2:-2]
    return (middle != shifted[1:-3, 2:-2]) | (middle != shifted[2:-2, 1:-3])
