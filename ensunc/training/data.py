"""`TrainingData`: inputs with their grades and split."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text
from ensunc.errors import NothingToLearn, format_count, format_list, warn
from ensunc.grades.splits import check_groups, strata, with_validation
from ensunc.grades.votes import group_codes
from ensunc.inputs.adapt import LabelForm
from ensunc.inputs.base import Inputs
from ensunc.measures.spread import THRESHOLDS
from ensunc.models.seen import Contents, Seen
from ensunc.objectives.base import Objective


@dataclass(frozen=True)
class TrainingData:
    """The same cases in the same order in both. The grades have a `split`.

    `ids` are those by which the cases are remembered: not any that a study made up.
    """

    inputs: Inputs
    grades: xr.Dataset
    ids: np.ndarray | None
    label_form: LabelForm | None = None

    @classmethod
    def of(cls, inputs: Inputs, grades: xr.Dataset, seed: int) -> "TrainingData":
        """Every method gets the same validation cases, so a head has those of its base."""
        split = np.full(grades.sizes["case"], "train")
        if "split" in grades:
            check_groups(grades)
            split = as_text(grades.split.values)
        kinds = strata(grades, "disagree", THRESHOLDS["disagree"])
        split = with_validation(split, group_codes(grades), kinds, seed)
        ids = as_text(grades.case.values) if "case" in grades.coords else inputs.ids
        return cls(inputs, grades.assign(split=("case", split)), ids)

    def seen(self, contents: Contents) -> Seen:
        return Seen.of(contents, self.ids, self.grades, self.label_form)

    @cached_property
    def inputs_digest(self) -> str:
        return self.inputs.digest()

    def rows(self, part: str) -> np.ndarray:
        return np.flatnonzero(self.grades.split.values == part)


def usable_rows(objective: Objective, grades: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The training and the validation cases that this objective can use."""
    votes, split = grades.votes.values, grades.split.values
    train, validation = (
        np.flatnonzero(objective.usable(votes) & (split == part))
        for part in ("train", "validation")
    )
    objective.check(votes[train])
    if not len(validation):
        raise NothingToLearn(
            f"No validation case has enough raters for {objective.settings.method}, so training "
            "could not be stopped in time. Add cases with several raters, or use uvc."
        )
    return train, validation


def warn_of_untrained_grades(grades: xr.Dataset) -> None:
    votes = grades.votes.values
    untrained = votes.any(0) & ~votes[grades.split.values == "train"].any(0)
    if untrained.any():
        cases = format_count(int(votes[:, untrained].any(1).sum()), "held-out case")
        warn(
            f"No training case has the grade {format_list(grades.grade.values[untrained])}, so it "
            f"will hardly be predicted, though it was given to {cases}. Add such cases, or merge "
            "it with another grade."
        )
