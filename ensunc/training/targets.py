"""`Targets`: what the raters gave for each case, as far as training needs to know it.

Training reaches the raters' answers only through `Targets` and an `Objective`. Each kind of answer
is a subclass, with objectives of its own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from ensunc.config.settings import Settings
from ensunc.data.labels import grade_key
from ensunc.data.marks import seen_cases
from ensunc.errors import InputError, NothingToLearn, format_count, format_list, warn
from ensunc.grades.answers import count_readings
from ensunc.grades.pairs import pair_table
from ensunc.grades.votes import names_raters
from ensunc.measures.spread import is_high, pair_share, vote_spread
from ensunc.models.device import CPU
from ensunc.models.encoder import EncodedInputs
from ensunc.models.spec import Shapes
from ensunc.objectives import build_objective
from ensunc.objectives.base import Objective, shares
from ensunc.objectives.trunk import Trunk, concatenate_votes
from ensunc.objectives.uvc import Classifier
from ensunc.predictions.layout import LOW_HIGH, GradeScale, Layout
from ensunc.training.data import TrainingInputs


class Examples(NamedTuple):
    """What the steps of training run over: the cases themselves, or patches of them."""

    # The settings, with every default decided.
    settings: Settings
    shapes: Shapes
    inputs: EncodedInputs
    # What `Objective.targets` reads, and the position of each example's case.
    answers: xr.Dataset
    case: np.ndarray


class Targets(ABC):
    def __init__(self, cases: xr.Dataset) -> None:
        # The raters' answers, with each case's `split` and any `group`.
        self.cases = cases

    @cached_property
    def scale(self) -> GradeScale:
        return GradeScale.of(self.cases)

    def rows(self, part: str) -> np.ndarray:
        """Return the positions of the "train", "validation" or "test" cases."""
        return np.flatnonzero(self.cases["split"].values == part)

    def objective(self, settings: Settings) -> Objective:
        return build_objective(settings, self.scale)

    def examples(
        self, settings: Settings, data: TrainingInputs, encoded: EncodedInputs, progress: bool
    ) -> Examples:
        shapes = encoded.take(self.usable_rows(settings)[0][:1]).batches(CPU).shapes()
        settings = settings.with_network_defaults(math.prod(next(iter(shapes.values()))))
        return Examples(settings, shapes, encoded, self.cases, np.arange(self.cases.sizes["case"]))

    @abstractmethod
    def usable_rows(self, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
        """Return a method's usable training and validation cases, or raise `NothingToLearn`."""

    @abstractmethod
    def fingerprinted(self) -> Sequence[object]:
        """Return the arrays and values that a stored member depends on."""

    @abstractmethod
    def provenance(self, objective: Objective, train: np.ndarray) -> dict[str, object]:
        """Return what predictions record about the raters of the training cases."""

    @abstractmethod
    def as_numbers(self) -> np.ndarray:
        """Return numbers (case, answer) that useful features would predict, or NaN for none."""

    def observed(self, objective: Objective) -> np.ndarray:
        """Return what the `Posterior` of heads is fitted to (case, ...), with NaN if unknown."""
        raise NotImplementedError

    def require_validation(self, validation: np.ndarray, settings: Settings) -> None:
        if not len(validation):
            raise NothingToLearn(
                f"No validation case has enough raters for {settings.method}, so training could "
                "not be stopped in time. Add cases with several raters, or use uvc."
            )

    def panel_sizes(self, train: np.ndarray) -> dict[str, object]:
        sizes, cases = np.unique(count_readings(self.cases)[train], return_counts=True)
        return {"raters_per_case": dict(zip(map(str, sizes), cases.tolist(), strict=True))}

    def class_weights(self, objective: Objective, encoded: np.ndarray) -> np.ndarray | None:
        """Return the weight of each class, from the training cases' rows of `Objective.targets`."""
        return None

    def warn_of_gaps(self) -> None:
        """Warn of answers that occur in held-out cases and never in training."""
        return None

    def why_unusable(self, settings: Settings) -> NothingToLearn | None:
        try:
            self.usable_rows(settings)
        except NothingToLearn as error:
            return error
        return None


class Votes(Targets):
    """One finding's votes (case, grade)."""

    def __init__(self, cases: xr.Dataset) -> None:
        super().__init__(cases)
        self.votes = cases["votes"].values

    def usable_rows(self, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
        objective = self.objective(settings)
        usable = objective.usable(self.votes)
        train, validation = (rows[usable[rows]] for rows in map(self.rows, ("train", "validation")))
        objective.check(self.votes[train])
        self.require_validation(validation, settings)
        return train, validation

    def fingerprinted(self) -> Sequence[object]:
        return self.votes, self.scale.labels, self.scale.values, self.cases["split"].values

    def provenance(self, objective: Objective, train: np.ndarray) -> dict[str, object]:
        provenance = self.panel_sizes(train)
        if names_raters(self.cases) and objective.layout is not Layout.LOW_HIGH:
            provenance["rater_pairs"] = pair_table(self.cases.isel(case=seen_cases(self.cases)))
        return provenance | objective.attributes(self.votes[train])

    def as_numbers(self) -> np.ndarray:
        """These are the shares of the votes, and the share of pairs of raters who differ."""
        graded_shares = np.where(self.votes.any(1, keepdims=True), shares(self.votes), np.nan)
        return np.column_stack([graded_shares, pair_share(self.votes)])

    def observed(self, objective: Objective) -> np.ndarray:
        """Return each case's share in each class that a method predicts, or NaN if unknown."""
        if objective.layout is not Layout.LOW_HIGH:
            return self.as_numbers()[:, :-1]
        spread = vote_spread(self.votes, objective.settings.measure, self.scale.value_array)
        high = is_high(spread, objective.settings.high_threshold)
        return np.where(np.isnan(spread)[:, None], np.nan, np.column_stack([~high, high]))

    def class_weights(self, objective: Objective, encoded: np.ndarray) -> np.ndarray | None:
        if objective.settings.class_weights is None:
            return None
        return _class_weights(objective, encoded)

    def warn_of_gaps(self) -> None:
        untrained = self.votes.any(0) & ~self.votes[self.rows("train")].any(0)
        if untrained.any():
            grades = format_list(self.cases["grade"].values[untrained])
            cases = format_count(int(self.votes[:, untrained].any(1).sum()), "held-out case")
            warn(
                f"No training case has the grade {grades}, so it will hardly be predicted, though "
                f"it was given to {cases}. Add such cases, or merge it with another grade."
            )


class JointVotes(Votes):
    """The votes of several findings side by side, for the first stage that they share."""

    def __init__(self, findings: Sequence[xr.Dataset]) -> None:
        super().__init__(concatenate_votes(findings))
        self.scales = [GradeScale.of(grades) for grades in findings]

    def class_weights(self, objective: Objective, encoded: np.ndarray) -> np.ndarray | None:
        assert isinstance(objective, Trunk)
        if objective.settings.class_weights is None:
            return None
        weights = [
            _class_weights(Classifier(objective.settings, scale), columns)
            for scale, columns in zip(self.scales, objective.split_by_finding(encoded), strict=True)
        ]
        return np.concatenate(weights)


def _class_weights(objective: Objective, encoded: np.ndarray) -> np.ndarray:
    """Turn the setting into a weight for each class, so that cases weigh 1 on average."""
    asked = objective.settings.class_weights
    assert asked is not None
    totals = objective.class_shares(encoded).sum(0)
    if not totals.any():  # One of several findings may have no training readings.
        return np.ones(len(totals))
    shares = totals / totals.sum()
    grades = objective.scale.labels or [str(grade) for grade in range(objective.scale.size)]
    classes = list(LOW_HIGH) if objective.layout is Layout.LOW_HIGH else grades
    if isinstance(asked, str):
        weights = 1 / np.where(shares > 0, shares, shares.max())
    elif isinstance(asked, Mapping):
        # One dict serves a whole study, so it may also name the classes of another method.
        by_key = {grade_key(name): weight for name, weight in asked.items()}
        if unknown := by_key.keys() - {*map(grade_key, grades), *LOW_HIGH}:
            raise InputError(
                f"class_weights names {format_list(sorted(unknown))}. Use the grades "
                f"({format_list(grades)}), or for dup low and high."
            )
        weights = np.array([by_key.get(grade_key(name), 1.0) for name in classes])
    elif len(asked) == len(classes):
        weights = np.array(asked)
    else:
        raise InputError(
            f"There are {len(asked)} class_weights, and {objective.settings.method} has the "
            f"classes {format_list(classes)}. Give one each, or give them by name."
        )
    return weights / (shares @ weights)
