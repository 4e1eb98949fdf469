"""`quality`: how good a classifier is, against single readings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.matching import class_places
from ensunc.analysis.rater_model import GradeModel
from ensunc.data.findings import each_finding
from ensunc.data.labels import as_text
from ensunc.errors import InputError, require_at_least
from ensunc.evaluate.align import HeldOut, align_held_out
from ensunc.evaluate.auc import Ranked, resampled
from ensunc.grades.votes import group_codes
from ensunc.hints import Grades, Predictions
from ensunc.measures.resample import RESAMPLES, Draws, bootstrap

METRICS = ("accuracy", "log_loss", "brier", "ece", "auc", "aurc")
_BINS = 10
# A probability of 0 for a grade that was given costs 52 bits, and not infinity.
_LEAST = np.finfo(float).eps


@each_finding
def quality(
    ds: Predictions, grades: Grades | None = None, *, resamples: int = RESAMPLES, seed: int = 0
) -> xr.Dataset:
    """How well the members' mean predicts one reading, with 95% intervals over whole groups.

    Each case weighs the same, however many readings it has. Cases are left out as by `compare`.

    Args:
        ds: A `uvc` or `panel` dataset, or probabilities (member, case, class).
        grades: By default the votes in the dataset.
        resamples, seed: Of the bootstrap. With no resamples there are no intervals.

    Returns:
        `value`, `low` and `high` for each `metric`: `accuracy`; `log_loss` in bits; `brier`, summed
        over grades; `ece`, the mean gap between confidence and accuracy in ten bins of equal
        width; `auc` of one grade against the rest, averaged over the grades that were given; and
        `aurc`, the mean error among the most confident cases as their share grows.

    >>> table = quality([[[0.8, 0.2], [0.4, 0.6]]], [[2, 0], [1, 1]])
    >>> table.value.sel(metric="accuracy").item()
    0.75
    """
    require_at_least("resamples", resamples, 0)
    return Classified.of(align_held_out({"ds": ds}, grades), "ds").table(resamples, seed)


def log_losses(p: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return -(shares * np.log2(np.maximum(p, _LEAST))).sum(1)


@dataclass(frozen=True)
class Classified:
    """The mean prediction `p` and the `shares` of the votes (case, class), for graded cases."""

    p: np.ndarray
    shares: np.ndarray
    group: np.ndarray
    classes: np.ndarray
    left_out: dict[str, int]

    @classmethod
    def of(cls, held_out: HeldOut, name: str) -> "Classified":
        model, grades = held_out.sources.get(name), held_out.grades
        if not isinstance(model, GradeModel):
            raise InputError(
                "This is about a prediction of the grades, which dup and plain scores do not "
                "give. Pass a uvc or panel dataset."
            )
        votes = np.zeros(model.mean.shape)
        votes[:, class_places(model.ds, grades)] = grades.votes.values
        read = votes.any(1)
        if not read.any():
            raise InputError("No held-out case has a reading. Check the grades.")
        return cls(
            model.mean[read],
            votes[read] / votes[read].sum(1, keepdims=True),
            np.unique(group_codes(grades)[read], return_inverse=True)[1],
            as_text(model.ds["class"].values),
            held_out.left_out,
        )

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.p.max(1)

    @cached_property
    def correct(self) -> np.ndarray:
        return self.shares[np.arange(len(self.p)), self.p.argmax(1)]

    @cached_property
    def _bin(self) -> np.ndarray:
        return np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], self.confidence)

    @cached_property
    def _by_confidence(self) -> Ranked:
        return Ranked.of(self.confidence, 1 - self.correct, self.correct, self.group)

    def table(self, resamples: int = RESAMPLES, seed: int = 0) -> xr.Dataset:
        groups, losses = int(self.group.max()) + 1, log_losses(self.p, self.shares)
        brier = (self.p * (self.p - 2 * self.shares)).sum(1) + 1
        gaps = np.eye(_BINS)[self._bin] * (self.confidence - self.correct)[:, None]
        per_case = np.column_stack([self.correct, losses, brier, gaps])

        def metrics(counts: np.ndarray) -> np.ndarray:
            weights = counts[:, self.group].astype(float)
            means = weights @ per_case / weights.sum(1, keepdims=True)
            return np.stack([*means[:, :3].T, abs(means[:, 3:]).sum(1), self._aurc(counts)])

        draws = bootstrap(metrics, groups, resamples, seed, 200_000 // len(self.p)).values
        draws = np.insert(draws, METRICS.index("auc"), self._auc(groups, resamples, seed), axis=0)
        estimate = Draws(draws, groups).estimate()
        return xr.Dataset(
            {name: ("metric", values) for name, values in estimate._asdict().items()},
            {"metric": list(METRICS)},
            {"cases": len(self.p), "groups": groups} | self.left_out,
        )

    def _auc(self, groups: int, resamples: int, seed: int) -> np.ndarray:
        given = np.flatnonzero(self.shares.any(0))
        rankings = [
            Ranked.of(
                self.p[:, grade], self.shares[:, grade], 1 - self.shares[:, grade], self.group
            )
            for grade in given
        ]
        areas = resampled(rankings, groups, resamples, seed).values[0]
        defined = np.isfinite(areas)
        with np.errstate(invalid="ignore"):
            return np.where(defined, areas, 0).sum(0) / defined.sum(0)

    def _aurc(self, counts: np.ndarray) -> np.ndarray:
        """Cases of equal confidence are taken together."""
        wrong, right = self._by_confidence.curve(counts)
        covered = wrong + right
        risk = wrong[:, 1:] / np.maximum(covered[:, 1:], 1e-300)
        return (np.diff(covered) * risk).sum(1) / covered[:, -1]

    def risk_coverage(self) -> pd.DataFrame:
        (wrong,), (right,) = self._by_confidence.curve()
        covered = (wrong + right)[1:]
        return pd.DataFrame({"coverage": covered / covered[-1], "risk": wrong[1:] / covered})

    def reliability(self) -> pd.DataFrame:
        cases = pd.DataFrame({"confidence": self.confidence, "accuracy": self.correct})
        by_bin = cases.groupby(self._bin)
        return by_bin.mean().assign(cases=by_bin.size())

    def confusion(self) -> pd.DataFrame:
        """Cases by the grade that a reader gave (rows) and the one that was predicted."""
        counts = self.shares.T @ np.eye(len(self.classes))[self.p.argmax(1)]
        return pd.DataFrame(counts, self.classes, self.classes)
