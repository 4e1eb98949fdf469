"""`quality`: how well a model predicts the answer that a single rater gives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ensunc.analysis.mask_model import MaskModel
from ensunc.analysis.matching import class_places
from ensunc.analysis.rater_model import GradeModel
from ensunc.analysis.regression_model import RegressionModel
from ensunc.data.findings import each_finding
from ensunc.data.labels import as_text
from ensunc.errors import InputError, require_at_least
from ensunc.evaluate.align import HeldOut, align_held_out, votes_by_class
from ensunc.evaluate.auc import Ranking, bootstrap_auc
from ensunc.evaluate.diagnosis import (
    Calls,
    Reference,
    positive_classes,
    rater_table,
)
from ensunc.evaluate.mask_quality import MaskPredictions
from ensunc.evaluate.regression_quality import RegressionPredictions
from ensunc.evaluate.subgroups import Subgroups
from ensunc.evaluate.targets import renumber
from ensunc.grades.answers import MaskFiles, count_readings, kind_of
from ensunc.grades.votes import group_codes
from ensunc.hints import Grade, Grades, Predictions
from ensunc.measures.resample import (
    RESAMPLES,
    Draws,
    Estimate,
    bootstrap,
    calibration_interval,
    mean_draws,
)
from ensunc.predictions.dataset import class_values
from ensunc.wording.names import DIAGNOSTIC_METRICS

METRICS = ("accuracy", "log_loss", "brier", "ece", "auc", "aurc")
_BINS = 10
# A probability of 0 for a grade that was given costs 52 bits, and not infinity.
_SMALLEST_PROBABILITY = np.finfo(float).eps


@each_finding
def quality(
    ds: Predictions,
    grades: Grades | MaskFiles | None = None,
    *,
    cutoff: Grade | Mapping[str, Grade] | None = None,
    by: str | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> xr.Dataset | xr.DataTree:
    """Measure how well the members' mean prediction matches a single rater's answer.

    Each case has the same weight, however many readings it has. Cases that were seen in training
    are left out, as in `compare`.

    Parameters
    ----------
    ds : Dataset, DataTree or array
        A `uvc` or `panel` dataset, or probabilities (member, case, class).
    grades : Dataset, DataTree, DataFrame, path, array or Masks, optional
        The raters' grades, or their masks if `ds` holds maps. By default, the votes in `ds`.
    cutoff : grade or dict by finding, optional
        Also give the sensitivity, the specificity and the predictive values for "this grade or
        higher". The model calls a case positive if that has a probability of at least 0.5. Among
        unordered grades, only this grade is positive.
    by : str, optional
        A column of the grades, such as "site", to give the results for each subgroup.
    resamples : int, default 1000
        The number of bootstrap resamples of whole groups. With 0 there are no intervals.
    seed : int, default 0
        The seed of the bootstrap.

    Returns
    -------
    Dataset or DataTree
        `value`, with the ends `low` and `high` of its 95% interval, for each `metric`: "accuracy",
        "log_loss" (in bits), "brier", "ece", "auc" and "aurc". Several findings give a tree with
        one such dataset for each.

        Maps have the metrics "ged", "soft_dice" and "ece" instead. Measurements have "mae",
        "rmse", "r2", "crps", "coverage_50", "coverage_90" and "coverage_95".

        A `cutoff` adds the metrics "sensitivity", "specificity", "ppv" and "npv". Without `by`,
        named raters get the same four in `rater_value`, `rater_low` and `rater_high`, by (`rater`,
        `metric`).

        With `by`, the variables also have a dimension with that column's name. The differences
        between subgroups are `difference`, `difference_low` and `difference_high`, by (column,
        `versus_` column, `metric`).

    Notes
    -----
    Let ``p`` be a case's predicted probabilities and ``s`` the shares of its votes. The accuracy is
    the mean of ``s[argmax(p)]``, the log loss that of ``-sum(s * log2(p))``, and the Brier score
    that of ``sum(p**2 - 2 * p * s) + 1``. The expected calibration error, "ece", is the mean gap
    between confidence and accuracy in ten bins of equal width. The AUC is that of one grade against
    the rest, averaged over the grades that were given. The area under the risk-coverage curve,
    "aurc", is the mean error among the most confident cases as their share grows.

    For maps, let ``d`` be 1 - IoU, which is 0 for two empty masks. The generalised energy distance,
    "ged", is ``2 E d(sample, rater) - E d(sample, sample') - E d(rater, rater')`` over 16
    `sample_masks`, and includes each mask's pair with itself. "soft_dice" is the mean Dice between
    ``p`` and ``s`` when both are cut at 0.1, 0.3, 0.5, 0.7 and 0.9. "ece" is the mean gap between
    ``p`` and ``s`` in ten bins, over the pixels with a ``p`` of at least 0.05 for a structure.

    For measurements, "mae" and "rmse" are the mean absolute and the root mean squared error, and
    "r2" is the share of the readings' variance that is explained. "crps" is the continuous ranked
    probability score of the members' mixture of normal distributions. It and the two errors are in
    the readings' unit. A coverage is the share of readings in that mixture's central interval.

    For the four metrics of a `cutoff`, the reference is a case's adjudicated grade if it has one.
    Otherwise it is each reading in turn, and a rater is compared only with the other raters.
    `attrs["reference"]` says which was used.

    Examples
    --------
    >>> table = quality([[[0.8, 0.2], [0.4, 0.6]]], [[2, 0], [1, 1]])
    >>> table.value.sel(metric="accuracy").item()
    0.75
    """
    require_at_least("resamples", resamples, 0)
    held_out = align_held_out({"ds": ds}, grades)
    if isinstance(cutoff, Mapping):
        raise InputError("`cutoff` names findings, and there is only one. Give a single grade.")
    return quality_table(held_out, "ds", cutoff, by, resamples, seed)


def quality_table(
    held_out: HeldOut,
    name: str,
    cutoff: Grade | None = None,
    by: str | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> xr.Dataset:
    predictions = held_out_predictions(held_out, name, cutoff, seed)
    if by is not None:
        return _by_subgroup(predictions, held_out.grades, by, resamples, seed)
    table = predictions.metrics(resamples, seed)
    reference = predictions.reference if isinstance(predictions, GradePredictions) else None
    if reference and (calls := reference.of_raters(group_codes(held_out.grades))):
        raters = rater_table(calls, resamples, seed).reindex(metric=table["metric"].values)
        table = table.assign(raters.data_vars)
    return table


def held_out_predictions(
    held_out: HeldOut, name: str, cutoff: Grade | None = None, seed: int = 0
) -> "HeldOutPredictions":
    model = held_out.sources.get(name)
    if not isinstance(model, MaskModel | RegressionModel):
        return GradePredictions.from_held_out(held_out, name, cutoff)
    if cutoff is not None:
        raise InputError(f"`cutoff` is for grades, not {kind_of(held_out.grades)}. Leave it out.")
    if isinstance(model, RegressionModel):
        return RegressionPredictions.from_held_out(held_out, model)
    return MaskPredictions.from_held_out(held_out, model, seed)


def _by_subgroup(
    predictions: "HeldOutPredictions",
    grades: xr.Dataset,
    by: str,
    resamples: int,
    seed: int,
) -> xr.Dataset:
    read = np.flatnonzero(count_readings(grades))
    subgroups = Subgroups.of(grades, by, read)
    parts = [predictions.select(subgroups.of_case[read] == level) for level in subgroups.levels]
    draws = [part.draws(resamples, seed) for part in parts]
    tables = [part.summarise(each, seed) for part, each in zip(parts, draws, strict=True)]
    table = subgroups.stack(tables, ["cases", "groups"])
    differences = subgroups.differences("difference", "metric", draws)
    for end in ("difference_low", "difference_high"):  # A resampled "ece" is too biased for these.
        differences[end][..., table["metric"].values == "ece"] = np.nan
    return table.merge(differences).assign_attrs(predictions.attributes, by=subgroups.dim)


def log_losses(p: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return -(shares * np.log2(np.maximum(p, _SMALLEST_PROBABILITY))).sum(1)


@dataclass(frozen=True)
class GradePredictions:
    """The mean prediction `p` and the `shares` of the votes (case, class), for cases with votes."""

    metric_names: ClassVar[tuple[str, ...]] = METRICS

    p: np.ndarray
    shares: np.ndarray
    group: np.ndarray
    classes: np.ndarray
    left_out: dict[str, int]
    # The number of groups that are resampled. A subgroup keeps that of all the cases.
    groups: int
    # With a cutoff: the model's calls, and what they and the raters' are compared with.
    calls: Calls | None = None
    reference: Reference | None = None

    @classmethod
    def from_held_out(
        cls, held_out: HeldOut, name: str, cutoff: Grade | None = None
    ) -> "GradePredictions":
        model = held_out.sources.get(name)
        if isinstance(model, MaskModel | RegressionModel):
            raise InputError(
                f"This works only on grades, and these are {kind_of(held_out.grades)}."
            )
        if not isinstance(model, GradeModel):
            raise InputError(
                "This is about a prediction of the raters' answers, which dup and plain scores do "
                "not give. Pass a uvc or panel dataset."
            )
        votes = votes_by_class(model, held_out.grades)
        has_votes = votes.any(1)
        if not has_votes.any():
            raise InputError("No held-out case has a reading. Check the grades.")
        group = renumber(group_codes(held_out.grades)[has_votes])
        p, classes = model.mean[has_votes], as_text(model.ds["class"].values)
        calls = reference = None
        if cutoff is not None:
            is_positive = positive_classes(classes, class_values(model.ds), cutoff)
            places = class_places(model.ds, held_out.grades)
            reference = Reference(held_out.grades, is_positive[places])
            called = (p[:, is_positive].sum(1) >= 0.5).astype(float)
            calls = Calls(called, reference.for_model()[has_votes], group)
        shares = votes[has_votes] / votes[has_votes].sum(1, keepdims=True)
        groups = int(group.max()) + 1
        return cls(p, shares, group, classes, held_out.left_out, groups, calls, reference)

    def select(self, rows: np.ndarray) -> "GradePredictions":
        calls = self.calls and self.calls.select(rows)
        return replace(
            self, p=self.p[rows], shares=self.shares[rows], group=self.group[rows], calls=calls
        )

    @property
    def attributes(self) -> dict[str, object]:
        attrs: dict[str, object] = {"cases": len(self.p), "groups": len(np.unique(self.group))}
        if self.reference:
            positive = as_text(self.reference.grades["grade"].values[self.reference.is_positive])
            attrs |= {"positive": positive.tolist(), "reference": self.reference.description}
        return attrs | self.left_out

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.p.max(1)

    @cached_property
    def correct(self) -> np.ndarray:
        """The share of each case's raters who gave the predicted grade."""
        return self.shares[np.arange(len(self.p)), self.p.argmax(1)]

    @cached_property
    def _bin(self) -> np.ndarray:
        return np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], self.confidence)

    @cached_property
    def _by_confidence(self) -> Ranking:
        return Ranking.from_scores(self.confidence, 1 - self.correct, self.correct, self.group)

    def metrics(self, resamples: int = RESAMPLES, seed: int = 0) -> xr.Dataset:
        """Compute the table that `quality` returns."""
        return self.summarise(self.draws(resamples, seed), seed)

    def draws(self, resamples: int, seed: int) -> Draws:
        """Bootstrap the `METRICS`, followed by the `DIAGNOSTIC_METRICS` if there is a cutoff."""
        brier = (self.p * (self.p - 2 * self.shares)).sum(1) + 1
        by_case = np.array([self.correct, log_losses(self.p, self.shares), brier])
        block = 200_000 // len(self.p)
        rows: list[ArrayLike] = [
            mean_draws(by_case, self.group, self.groups, None, resamples, seed).values,
            [abs(self._calibration_gaps(resamples, seed)).sum(0)],
            [self._one_vs_rest_auc(resamples, seed)],
            [bootstrap(self._aurc, self.groups, resamples, seed, block).values],
        ]
        if self.calls:
            rows.append(self.calls.draws(self.groups, resamples, seed).values)
        return Draws(np.concatenate(rows), len(np.unique(self.group)))

    def summarise(self, draws: Draws, seed: int) -> xr.Dataset:
        estimate = np.array(draws.estimate())
        if resamples := draws.values.shape[-1] - 1:
            row = METRICS.index("ece")
            gaps = self._calibration_gaps(resamples, seed)
            estimate[1:, row] = calibration_interval(gaps, draws.groups)
        if self.calls:
            diagnostic = Draws(draws.values[len(METRICS) :], draws.groups)
            estimate[:, len(METRICS) :] = self.calls.estimate(diagnostic)
        return xr.Dataset(
            {name: ("metric", row) for name, row in zip(Estimate._fields, estimate, strict=True)},
            {"metric": [*METRICS, *(DIAGNOSTIC_METRICS if self.calls else ())]},
            self.attributes,
        )

    def _calibration_gaps(self, resamples: int, seed: int) -> np.ndarray:
        """Return each bin's signed part (bin, resample) in the calibration error."""
        by_bin = np.eye(_BINS)[self._bin].T * (self.confidence - self.correct)
        return mean_draws(by_bin, self.group, self.groups, None, resamples, seed).values

    def _one_vs_rest_auc(self, resamples: int, seed: int) -> np.ndarray:
        rankings = [
            Ranking.from_scores(p, shares, 1 - shares, self.group)
            for p, shares in zip(self.p.T, self.shares.T, strict=True)
            if shares.any()
        ]
        aucs = bootstrap_auc(rankings, self.groups, resamples, seed).values[0]
        defined = np.isfinite(aucs)  # A resample may hold no reading of a rare grade.
        with np.errstate(invalid="ignore"):
            return np.where(defined, aucs, 0).sum(0) / defined.sum(0)

    def _aurc(self, counts: np.ndarray) -> np.ndarray:
        """Cases of equal confidence enter the risk-coverage curve together."""
        wrong, right = self._by_confidence.cumulative_weights(counts)
        covered = wrong + right
        risk = wrong[:, 1:] / np.maximum(covered[:, 1:], 1e-300)
        with np.errstate(invalid="ignore"):  # A resample may hold no case of a small subgroup.
            return (np.diff(covered) * risk).sum(1) / covered[:, -1]

    def risk_coverage(self) -> pd.DataFrame:
        (wrong,), (right,) = self._by_confidence.cumulative_weights()
        covered = (wrong + right)[1:]
        return pd.DataFrame({"coverage": covered / covered[-1], "risk": wrong[1:] / covered})

    def reliability(self) -> pd.DataFrame:
        cases = pd.DataFrame({"confidence": self.confidence, "accuracy": self.correct})
        by_bin = cases.groupby(self._bin)
        return by_bin.mean().assign(cases=by_bin.size())

    def confusion(self) -> pd.DataFrame:
        """Count cases by the grade that a rater gave (rows) and the predicted grade (columns)."""
        counts = self.shares.T @ np.eye(len(self.classes))[self.p.argmax(1)]
        return pd.DataFrame(counts, self.classes, self.classes)


HeldOutPredictions = GradePredictions | MaskPredictions | RegressionPredictions
