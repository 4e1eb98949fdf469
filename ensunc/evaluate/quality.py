"""`quality`: how well a classifier predicts the grade that a single rater gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import GradeModel
from ensunc.data.findings import each_finding
from ensunc.data.labels import as_text
from ensunc.errors import InputError, require_at_least
from ensunc.evaluate.align import HeldOut, align_held_out, votes_by_class
from ensunc.evaluate.auc import Ranking, bootstrap_auc
from ensunc.evaluate.targets import renumber
from ensunc.grades.votes import group_codes
from ensunc.hints import Grades, Predictions
from ensunc.measures.resample import RESAMPLES, Draws, bootstrap

METRICS = ("accuracy", "log_loss", "brier", "ece", "auc", "aurc")
_BINS = 10
# A probability of 0 for a grade that was given costs 52 bits, and not infinity.
_SMALLEST_PROBABILITY = np.finfo(float).eps


@each_finding
def quality(
    ds: Predictions, grades: Grades | None = None, *, resamples: int = RESAMPLES, seed: int = 0
) -> xr.Dataset | xr.DataTree:
    """Measure how well the members' mean prediction matches a single rater's grade.

    Each case has the same weight, however many readings it has. Cases that were seen in training
    are left out, as in `compare`.

    Parameters
    ----------
    ds : Dataset, DataTree or array
        A `uvc` or `panel` dataset, or probabilities (member, case, class).
    grades : Dataset, DataTree, DataFrame, path or array, optional
        The raters' grades. By default, the votes in `ds`.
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

    Notes
    -----
    Let ``p`` be a case's predicted probabilities and ``s`` the shares of its votes. The accuracy is
    the mean of ``s[argmax(p)]``, the log loss that of ``-sum(s * log2(p))``, and the Brier score
    that of ``sum(p**2 - 2 * p * s) + 1``. The expected calibration error, "ece", is the mean gap
    between confidence and accuracy in ten bins of equal width. The AUC is that of one grade against
    the rest, averaged over the grades that were given. The area under the risk-coverage curve,
    "aurc", is the mean error among the most confident cases as their share grows.

    Examples
    --------
    >>> table = quality([[[0.8, 0.2], [0.4, 0.6]]], [[2, 0], [1, 1]])
    >>> table.value.sel(metric="accuracy").item()
    0.75
    """
    require_at_least("resamples", resamples, 0)
    held_out = align_held_out({"ds": ds}, grades)
    return GradePredictions.from_held_out(held_out, "ds").metrics(resamples, seed)


def log_losses(p: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return -(shares * np.log2(np.maximum(p, _SMALLEST_PROBABILITY))).sum(1)


@dataclass(frozen=True)
class GradePredictions:
    """The mean prediction `p` and the `shares` of the votes (case, class), for cases with votes."""

    p: np.ndarray
    shares: np.ndarray
    group: np.ndarray
    classes: np.ndarray
    left_out: dict[str, int]

    @classmethod
    def from_held_out(cls, held_out: HeldOut, name: str) -> "GradePredictions":
        model = held_out.sources.get(name)
        if not isinstance(model, GradeModel):
            raise InputError(
                "This is about a prediction of the grades, which dup and plain scores do not "
                "give. Pass a uvc or panel dataset."
            )
        votes = votes_by_class(model, held_out.grades)
        has_votes = votes.any(1)
        if not has_votes.any():
            raise InputError("No held-out case has a reading. Check the grades.")
        return cls(
            model.mean[has_votes],
            votes[has_votes] / votes[has_votes].sum(1, keepdims=True),
            renumber(group_codes(held_out.grades)[has_votes]),
            as_text(model.ds["class"].values),
            held_out.left_out,
        )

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
        groups = int(self.group.max()) + 1
        brier = (self.p * (self.p - 2 * self.shares)).sum(1) + 1
        gap_by_bin = np.eye(_BINS)[self._bin] * (self.confidence - self.correct)[:, None]
        by_case = np.column_stack(
            [self.correct, log_losses(self.p, self.shares), brier, gap_by_bin]
        )

        def all_but_auc(counts: np.ndarray) -> np.ndarray:
            weights = counts[:, self.group].astype(float)
            means = weights @ by_case / weights.sum(1, keepdims=True)
            accuracy, log_loss, mean_brier = means[:, :3].T
            ece = abs(means[:, 3:]).sum(1)
            return np.stack([accuracy, log_loss, mean_brier, ece, self._aurc(counts)])

        draws = bootstrap(all_but_auc, groups, resamples, seed, 200_000 // len(self.p)).values
        auc = self._one_vs_rest_auc(groups, resamples, seed)
        estimate = Draws(np.insert(draws, METRICS.index("auc"), auc, axis=0), groups).estimate()
        return xr.Dataset(
            {name: ("metric", values) for name, values in estimate._asdict().items()},
            {"metric": list(METRICS)},
            {"cases": len(self.p), "groups": groups} | self.left_out,
        )

    def _one_vs_rest_auc(self, groups: int, resamples: int, seed: int) -> np.ndarray:
        rankings = [
            Ranking.from_scores(p, shares, 1 - shares, self.group)
            for p, shares in zip(self.p.T, self.shares.T, strict=True)
            if shares.any()
        ]
        aucs = bootstrap_auc(rankings, groups, resamples, seed).values[0]
        defined = np.isfinite(aucs)  # A resample may hold no reading of a rare grade.
        with np.errstate(invalid="ignore"):
            return np.where(defined, aucs, 0).sum(0) / defined.sum(0)

    def _aurc(self, counts: np.ndarray) -> np.ndarray:
        """Cases of equal confidence enter the risk-coverage curve together."""
        wrong, right = self._by_confidence.cumulative_weights(counts)
        covered = wrong + right
        risk = wrong[:, 1:] / np.maximum(covered[:, 1:], 1e-300)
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
