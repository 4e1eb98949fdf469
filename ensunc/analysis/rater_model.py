"""Views of a dataset of predictions as a model of how raters grade, one for each method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.matching import (
    class_places,
    readings_of,
    warn_if_classes_swapped,
    with_classes,
)
from ensunc.analysis.next_reading import Mixture
from ensunc.analysis.record import TrainingRecord
from ensunc.data.marks import marked
from ensunc.errors import format_list, require_at_least, warn
from ensunc.grades.pairs import DisputeRates, dispute_rates, pair_table, sides, with_rater
from ensunc.grades.votes import names_raters
from ensunc.hints import Grade, Measure, Predictions
from ensunc.measures.decomposition import decompose_array
from ensunc.measures.mixture import chance_high, mean_spread
from ensunc.measures.spread import can_be_high, spread, threshold_for
from ensunc.predictions.dataset import as_predictions, class_values, components, mean_prediction
from ensunc.predictions.layout import Layout, layout_of

PARTS = ("total", "aleatoric", "epistemic")
# The measures for which two readings per case are enough to identify a panel's `hidden` part.
IDENTIFIED = ("disagree", "variance")


@dataclass(frozen=True)
class RaterModel(ABC):
    """Predictions with their training record. `rater_model` chooses the subclass."""

    layout: ClassVar[Layout]
    # Whether a first reading changes its score.
    uses_readings: ClassVar[bool] = False
    ds: xr.Dataset
    record: TrainingRecord

    @property
    def measure(self) -> Measure:
        return self.record.measure or "disagree"

    @cached_property
    def mean(self) -> np.ndarray:
        return mean_prediction(self.ds)

    @abstractmethod
    def score(self, measure: Measure | None = None, threshold: float | None = None) -> np.ndarray:
        """Score the cases by whether a measure, by default that of training, is high."""

    @abstractmethod
    def two_differ(self, cutoff: Grade | None = None) -> np.ndarray:
        """Score the cases by whether two raters differ."""

    def part_names(self, measure: Measure) -> tuple[str, ...]:
        return PARTS

    def parts(self, measure: Measure, exact: bool = False) -> dict[str, np.ndarray]:
        """Each case's uncertainty under a measure, by its sources."""
        ds = self.ds
        members = ds["member"].values if "member" in ds.coords else None
        cases = ds["case"].values if "case" in ds.coords else None
        rows = decompose_array(
            ds.probability.values, measure, class_values(ds), members, cases, exact
        )
        return dict(zip(PARTS, rows, strict=True))

    @cached_property
    def uncertainty(self) -> dict[str, np.ndarray]:
        """The three `PARTS` of the entropy or, for a measurement, of the variance, in float64."""
        parts = self.parts("entropy", exact=True)
        return {name: parts[name] for name in PARTS}

    @property
    def epistemic_bits(self) -> np.ndarray:
        return self.uncertainty["epistemic"]

    def without_rater_effects(self) -> "RaterModel":
        """Drop the raters' recorded dispute rates, to evaluate cases that contributed to them."""
        return replace(self, record=replace(self.record, rater_pairs=[None]))


class DirectModel(RaterModel):
    """Predicts only whether disagreement is high, so it has one score for every question."""

    layout = Layout.LOW_HIGH

    def score(self, measure: Measure | None = None, threshold: float | None = None) -> np.ndarray:
        return self.mean[:, 1]

    def two_differ(self, cutoff: Grade | None = None) -> np.ndarray:
        return self.score()


class GradeModel(RaterModel):
    """Predicts grades. Raters are independent given the input: a mixture of one component."""

    layout = Layout.GRADES
    uses_readings = True

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture(np.ones((len(self.mean), 1)), self.mean[:, None])

    def score(self, measure: Measure | None = None, threshold: float | None = None) -> np.ndarray:
        return spread(self.mean, measure or self.measure, class_values(self.ds))

    def _sides(self, cutoff: Grade | None) -> np.ndarray:
        return sides(self.ds["class"].values, class_values(self.ds), cutoff)

    def two_differ(self, cutoff: Grade | None = None) -> np.ndarray:
        return self.mixture.two_differ(self._sides(cutoff))

    def in_classes(self, readings: pd.DataFrame, grades: xr.Dataset) -> pd.DataFrame:
        """Readings of these grades, with `grade` as a position among the dataset's classes."""
        return readings.assign(grade=class_places(self.ds, grades)[readings["grade"]])

    def check_classes(self, votes: np.ndarray) -> None:
        """Warn if votes (case, class) suggest that imported predictions have swapped classes."""
        if not self.record.trained_by_ensunc:
            warn_if_classes_swapped(self.mean, votes, self.ds["class"].values)

    def after_one_reading(
        self, first: pd.DataFrame, cutoff: Grade | None, rates: DisputeRates | None
    ) -> np.ndarray:
        """The chance of a dispute after each first reading: a `case`, `grade` and `rater`.

        It is adjusted for the rater's dispute rate, from the training record or else from `rates`.
        """
        side = self._sides(cutoff)
        chance = np.empty(len(first))
        case, grade = first["case"].to_numpy(), first["grade"].to_numpy()
        for block in self.mixture.blocks(len(first)):
            votes = (grade[block, None] == np.arange(len(side))).astype(float)
            chance[block] = self.mixture.next_differs(case[block], votes, side)
        if (first["rater"] == "").all():
            return chance
        tables = self.record.rater_pairs
        fold = self.ds.fold.values[case] if len(tables) > 1 else np.zeros(len(first), dtype=int)
        for number, table in enumerate(tables):
            rows = fold == number
            if table is not None:
                recorded = dispute_rates(table, self.ds["class"].values, side, first[rows])
                chance[rows] = with_rater(chance[rows], *recorded)
            elif rates is not None:
                chance[rows] = with_rater(chance[rows], rates.by_grade[rows], rates.by_rater[rows])
        return chance

    def training_rates(
        self, given: xr.Dataset, first: pd.DataFrame, cutoff: Grade | None
    ) -> DisputeRates | None:
        """Rates of dispute from the cases that these grades mark as not for testing."""
        training = marked(given, "train", "validation")
        if not names_raters(given) or not training.any() or None not in self.record.rater_pairs:
            return None
        table = pair_table(given.isel(case=training))
        return dispute_rates(table, self.ds["class"].values, self._sides(cutoff), first)

    def next_differs(self, given: xr.Dataset, cutoff: Grade | None) -> np.ndarray:
        """The chance that one more rater differs from the most frequent grade so far."""
        readings = self.in_classes(readings_of(self.ds, given), given)
        side = self._sides(cutoff)
        votes = np.zeros((self.ds.sizes["case"], len(side)))
        np.add.at(votes, (readings["case"], readings["grade"]), readings["count"])
        self.check_classes(votes)
        counts = votes.sum(1)
        chance = self.two_differ(cutoff)
        unread = self.ds["case"].values[counts == 0]
        if len(unread):
            warn(
                f"{len(unread):,} cases have no grade yet ({format_list(unread, 3)}); their score "
                "is the chance that any two raters differ."
            )
        read_again = np.flatnonzero(counts > 1)
        for block in self.mixture.blocks(len(read_again)):
            rows = read_again[block]
            chance[rows] = self.mixture.next_differs(rows, votes[rows], side)
        first = readings[counts[readings["case"]] == 1]
        rates = self.training_rates(given, first, cutoff)
        chance[first["case"]] = self.after_one_reading(first, cutoff, rates)
        return chance


class PanelModel(GradeModel):
    """Predicts several raters' votes together, so one reading is informative about the next."""

    layout = Layout.MIXTURE

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture(*components(self.ds))

    @cached_property
    def _score_cache(self) -> dict[tuple[object, ...], np.ndarray]:
        return {}

    def score(
        self,
        measure: Measure | None = None,
        threshold: float | None = None,
        panel_size: int | None = None,
        seed: int = 0,
    ) -> np.ndarray:
        measure = measure or self.measure
        if threshold is None and measure == self.measure:
            threshold = self.record.threshold
        options = (self._panel_size(panel_size), measure, threshold_for(measure, threshold))
        if (*options, seed) not in self._score_cache:
            self._warn_if_never_high(*options)
            self._score_cache[*options, seed] = chance_high(
                self.mixture.weight, self.mixture.p, *options, class_values(self.ds), seed
            )
        return self._score_cache[*options, seed]

    def _warn_if_never_high(self, panel_size: int, measure: Measure, threshold: float) -> None:
        grades, values = self.ds.sizes["class"], class_values(self.ds)
        if not can_be_high(panel_size, grades, measure, threshold, values):
            warn(
                f"On this scale, the {measure} of {panel_size} raters' grades can never be above "
                f"{threshold:.3g}, so every case scores 0. Lower `threshold`."
            )

    def chance_high_with(
        self, cases: np.ndarray, panel_size: np.ndarray, measure: Measure, threshold: float
    ) -> np.ndarray:
        """The chance of a high measure for these cases, each with its own number of raters."""
        chance = np.empty(len(cases))
        values = class_values(self.ds)
        for size in np.unique(panel_size).tolist():
            rows = cases[panel_size == size]
            weight, p = self.mixture.weight[rows], self.mixture.p[rows]
            chance[panel_size == size] = chance_high(weight, p, size, measure, threshold, values)
        return chance

    def _panel_size(self, requested: int | None) -> int:
        size = self.record.panel_size if requested is None else requested
        if size is None:
            size = 2
            warn("This panel dataset records no size, so two raters are scored. Pass `raters`.")
        require_at_least("raters", size, 2)
        largest = self.record.max_panel_size
        if largest is not None and size > largest:
            warn(
                f"No training case had more than {largest} raters, so the data does not determine "
                f"how a panel of {size} votes. Treat the score as an extrapolation."
            )
        return int(size)

    def part_names(self, measure: Measure) -> tuple[str, ...]:
        return (*PARTS, "between_raters", "hidden") if measure in IDENTIFIED else PARTS

    def parts(self, measure: Measure, exact: bool = False) -> dict[str, np.ndarray]:
        parts = super().parts(measure, exact)
        if measure in IDENTIFIED:
            mixture, aleatoric = self.mixture, parts["aleatoric"]
            between = mean_spread(mixture.weight, mixture.p, measure, class_values(self.ds))
            parts["between_raters"] = np.minimum(between, aleatoric)
            parts["hidden"] = aleatoric - parts["between_raters"]
        return parts


def rater_model(predictions: Predictions, grades: xr.Dataset | None = None) -> RaterModel:
    """Choose the model for a dataset's layout. Unnamed classes get the names of the `grades`."""
    ds = as_predictions(predictions)
    layout = layout_of(ds)
    if layout is Layout.LOW_HIGH:
        return DirectModel(ds, read_record(ds, layout))
    if grades is not None:
        ds = with_classes(ds, grades)
    model_class = PanelModel if layout is Layout.MIXTURE else GradeModel
    return model_class(ds, read_record(ds, layout))


def read_record(ds: xr.Dataset, layout: Layout) -> TrainingRecord:
    attrs = ds.attrs
    folds = attrs["folds"] if isinstance(attrs.get("folds"), list) else [attrs]
    saved = [fold["validation"] for fold in folds if isinstance(fold.get("validation"), dict)]
    # Quantiles describe only the members that they were saved with.
    usable = [quantiles for quantiles in saved if quantiles.get("members") == ds.sizes["member"]]
    settings = attrs["settings"] if isinstance(attrs.get("settings"), dict) else {}
    best_epochs = [epoch for fold in folds for epoch in np.ravel(fold.get("epochs_trained", []))]
    ran_all_epochs = np.equal(best_epochs, settings.get("epochs", 0))
    return TrainingRecord(
        method=attrs.get("method", layout.value) if "data_digest" in attrs else layout.value,
        measure=attrs.get("measure"),
        threshold=attrs.get("threshold"),
        tolerance=attrs.get("tolerance"),
        panel_size=attrs.get("raters"),
        max_panel_size=max(map(int, attrs.get("raters_per_case", {})), default=None),
        rater_pairs=[fold.get("rater_pairs") for fold in (folds if "fold" in ds else [attrs])],
        validation=usable,
        cut_short=bool(best_epochs) and ran_all_epochs.mean().item() > 0.5,
        shared_backbone=bool(attrs.get("shared_backbone")),
        diversity=settings.get("diversity"),
        data_digests=[fold.get("data_digest") for fold in folds],
    )
