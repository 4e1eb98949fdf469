"""Predicted maps as a model of the outlines that raters draw. It reads one case at a time."""

from functools import cached_property

import numpy as np
import xarray as xr

from ensunc.analysis.matching import no_shared_case
from ensunc.analysis.rater_model import PARTS, RaterModel, read_record
from ensunc.data.labels import as_text, normalise_text, positions
from ensunc.data.maps import read_case
from ensunc.errors import InputError, format_count, format_list, warn
from ensunc.hints import Grade, Measure
from ensunc.inputs.images.grid import Grid, affine_of
from ensunc.masks.classes import BACKGROUND
from ensunc.masks.dataset import masks_on
from ensunc.measures.decomposition import decompose_array
from ensunc.measures.overlap import iou_distances
from ensunc.predictions.dataset import expand_variables, same_cases
from ensunc.predictions.layout import Layout, extra_dims

SAMPLES = 16


class MaskModel(RaterModel):
    """Predicts each pixel's share of the votes. A rater marks the pixels above one threshold."""

    layout = Layout.GRADES
    uses_readings = True

    @cached_property
    def _ids(self) -> np.ndarray:
        return self.ds["case"].values

    def probability(self, row: int) -> np.ndarray:
        """Return one case's probabilities (member, class, z, y, x)."""
        return read_case(self.ds.variables["probability"], row, ["member", "class"])

    def draw(self, row: int, mean: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """Return a mask (z, y, x) for each quantile, from the most generous to the most sparing.

        `mean` is the members' mean probability. With several classes, a pixel gets the highest one
        for which the chance of that class or a higher one is above the quantile.
        """
        masks = np.zeros((len(quantiles), *mean.shape[1:]), np.int8)
        for at_least in mean[:0:-1].cumsum(0):
            masks += at_least > quantiles[:, None, None, None]
        return masks

    def typical_masks(self, row: int, mean: np.ndarray) -> np.ndarray:
        """Return equally likely masks, whose mean stands for an expectation over raters."""
        return self.draw(row, mean, (np.arange(SAMPLES) + 0.5) / SAMPLES)

    def sample(self, row: int, mean: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Draw masks by systematic sampling: each is a fair draw, and together they spread out."""
        rng = np.random.default_rng([seed, row])
        return self.draw(row, mean, (rng.permutation(count) + rng.random()) / count)

    def _expected_disagreement(self, row: int, mean: np.ndarray) -> float:
        masks = self.typical_masks(row, mean)
        return float(iou_distances(masks, masks).mean())

    @cached_property
    def summaries(self) -> dict[str, np.ndarray]:
        """Each case's score, `shape`, expected `size` in pixels, and summed entropy in parts."""
        rows, shapes = [], []
        for row, case in enumerate(self._ids):
            p = self.probability(row)
            by_pixel = p.reshape(*p.shape[:2], -1)
            by_pixel = by_pixel[..., (by_pixel[:, 0] != 1).any(0)].transpose(0, 2, 1)
            names = np.broadcast_to(np.array(case, dtype=object), by_pixel.shape[1])
            entropies = decompose_array(by_pixel, "entropy", cases=names).sum(1)
            mean = p.mean(0)
            shapes.append(mean.shape[1:])
            rows.append([self._expected_disagreement(row, mean), mean[1:].sum(), *entropies])
        columns = np.reshape(rows, (-1, 2 + len(PARTS))).T
        return dict(zip(("score", "size", *PARTS), columns, strict=True), shape=np.array(shapes))

    def score(self, measure: Measure | None = None, threshold: float | None = None) -> np.ndarray:
        return self.summaries["score"]

    def two_differ(self, cutoff: Grade | None = None) -> np.ndarray:
        return self.score()

    def parts(self, measure: Measure, exact: bool = False) -> dict[str, np.ndarray]:
        """Summed entropy mostly measures size, so it is divided by the expected size plus 1."""
        return {part: self.summaries[part] / (self.summaries["size"] + 1) for part in PARTS}

    def rater_masks(self, row: int, masks: xr.Dataset, of_row: int) -> np.ndarray:
        """Return the masks at `of_row` on the grid of this case, and in the model's classes."""
        affine = affine_of(self.ds, "affine", row)
        depth, *sides = self.summaries["shape"][row].tolist()
        shape = tuple(sides) if affine is None and depth == 1 else (depth, *sides)
        drawn = masks_on(masks, of_row, Grid(shape, affine), "its prediction")
        return self._class_numbers(masks["grade"].values)[drawn]

    def check_masks(self, masks: xr.Dataset) -> None:
        """Make sure that these masks, of the same cases, have the maps' grids and classes."""
        rows = range(len(self._ids))
        marked = sum((self.rater_masks(row, masks, row) > 0).mean(0).sum() for row in rows)
        predicted = self.summaries["size"].sum()
        if not self.record.trained_by_ensunc and not marked / 2 <= predicted <= marked * 2:
            warn(
                f"The maps mark {predicted / len(rows):,.0f} pixels of an average case, and the "
                f"raters {marked / len(rows):,.0f}. Check that class 0 is the background."
            )

    def _class_numbers(self, labels: np.ndarray) -> np.ndarray:
        """Classes are matched by name if both sides have the same names, and else by position."""
        own, theirs = (list(map(normalise_text, as_text(x))) for x in (self._classes, labels))
        if set(theirs) <= set(own):
            return np.array([own.index(name) for name in theirs], np.int8)
        is_displaced = any(a != b and a in theirs for a, b in zip(own, theirs, strict=False))
        if len(own) != len(theirs) or is_displaced:
            raise InputError(
                f"The predictions have the classes {format_list(self._classes)}, and the masks "
                f"have {format_list(labels)}. Give both the same `classes`."
            )
        return np.arange(len(own), dtype=np.int8)

    @cached_property
    def _classes(self) -> np.ndarray:
        return self.ds["class"].values

    def distances_to(self, row: int, masks: xr.Dataset, of_row: int) -> np.ndarray:
        """Return the expected 1 - IoU between a further rater and each of the case's masks."""
        mean = self.probability(row).mean(0)
        drawn = self.rater_masks(row, masks, of_row)
        return iou_distances(self.typical_masks(row, mean), drawn).mean(0)

    def next_differs(self, given: xr.Dataset) -> np.ndarray:
        """The expected 1 - IoU between a further rater and one of those who have drawn the case."""
        if "case" in self.ds.coords:
            rows = positions(self._ids, given["case"].values)
        else:
            rows = np.arange(same_cases(given, self.ds, "the masks", "the maps").sizes["case"])
        if (rows < 0).all():
            raise no_shared_case(self.ds, given)
        if len(undrawn := self._ids[rows < 0]):
            warn(
                f"There is no outline yet of {format_count(len(undrawn), 'case')} "
                f"({format_list(undrawn, 3)}). Such a case is scored by the expected difference "
                "between any two raters. That tends to be lower than the score with an outline, "
                "so rank the two kinds of case separately."
            )
        scores = self.score().copy()
        for row in np.flatnonzero(rows >= 0).tolist():
            scores[row] = self.distances_to(row, given, rows[row]).mean()
        return scores


class PanelMaskModel(MaskModel):
    """Predicts whole masks, and how much two raters of the same case differ.

    Two of its masks differ by more than that, since they also differ in what the image hides.
    """

    layout = Layout.MIXTURE

    def typical_masks(self, row: int, mean: np.ndarray) -> np.ndarray:
        masks = read_case(self.ds.variables["component_mask"], row, ["member", "component", "cut"])
        return masks.reshape(-1, *masks.shape[-3:])

    def draw(self, row: int, mean: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        masks = self.typical_masks(row, mean)
        by_size = np.argsort(-np.count_nonzero(masks, axis=(1, 2, 3)), kind="stable")
        return masks[by_size[(quantiles * len(masks)).astype(int)]]

    def _expected_disagreement(self, row: int, mean: np.ndarray) -> float:
        return float(self.ds.variables["disagreement"].isel(case=row).values.mean())


def mask_model(ds: xr.Dataset) -> MaskModel:
    if "member" not in ds["probability"].dims:  # Selecting one drops the dimension.
        predicted = ("probability", "component_mask", "disagreement")
        ds = expand_variables(ds, "member", [name for name in predicted if name in ds])
    if "case" not in ds["probability"].dims:
        ds = expand_variables(ds, "case", list(ds.data_vars))
    if len(dims := extra_dims(ds["probability"])) > 3:
        raise InputError(f"The maps are over {format_list(dims)}. Give at most z, y and x.")
    classes = list(map(normalise_text, as_text(ds["class"].values)))
    if BACKGROUND in classes[1:]:
        ds = ds.isel({"class": np.argsort([name != BACKGROUND for name in classes], kind="stable")})
    model_class = PanelMaskModel if "component_mask" in ds else MaskModel
    return model_class(ds, read_record(ds, model_class.layout))
