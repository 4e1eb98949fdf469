"""A study's arms: its own ensembles, and the extra ones for its evidence and its repeats."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from ensunc.errors import NothingToLearn
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.runs.plan import StudyPlan
from ensunc.storage.files import digest
from ensunc.study import subsets
from ensunc.study.withhold import Kind, coordinates, named_kind, outer_region

MAIN = ""


@dataclass(frozen=True, eq=False)
class Arm:
    """An ensemble of each method for each of the `splits`, which are folds of the `grades`."""

    name: str
    plan: StudyPlan
    grades: xr.Dataset
    splits: list[xr.Dataset]

    def rows(self, part: str) -> list[np.ndarray]:
        return [np.flatnonzero(split.split.values == part) for split in self.splits]

    @property
    def training_cases(self) -> int:
        return round(np.mean([len(rows) for rows in self.rows("train")]))


@dataclass(frozen=True)
class Arms:
    plan: StudyPlan
    grades: xr.Dataset
    inputs: Inputs

    @property
    def every(self) -> list[Arm]:
        return [*self.runs, *self.curve, *self.withheld]

    @property
    def main(self) -> Arm:
        return self.runs[0]

    @cached_property
    def runs(self) -> list[Arm]:
        """The study's own arm, and then its repeats."""
        arms = []
        for number in range(self.plan.repeats):
            plan, grades = self.plan.repeat(number, self.grades)
            name = f"repeat-{number}" if number else MAIN
            arms.append(Arm(name, plan, grades, list(plan.splits(grades))))
        return arms

    @cached_property
    def judged(self) -> Arm:
        """That part of the study's own arm which the evidence is set beside."""
        return Arm(MAIN, self.plan, self.grades, subsets.judged_splits(self.main.splits))

    @cached_property
    def curve(self) -> list[Arm]:
        arms = []
        for name, share in subsets.SHARES.items() if self.plan.evidence else ():
            splits = [
                subsets.share_of(split, share, self.plan.seed) for split in self.judged.splits
            ]
            arms.append(Arm(name, self.plan, self.grades, splits))
        return [
            arm for arm in arms if min(map(len, arm.rows("train"))) >= subsets.FEWEST_TRAINING_CASES
        ]

    @cached_property
    def points(self) -> Features:
        return coordinates(self.inputs)

    @cached_property
    def kind(self) -> Kind | None:
        if self.plan.withhold is not None:
            return named_kind(self.plan.withhold, self.grades, self.points)
        try:
            return (
                outer_region(self.points, self.main.rows("train")[0])
                if self.plan.evidence
                else None
            )
        except NothingToLearn:
            return None

    @cached_property
    def withheld(self) -> list[Arm]:
        """One for each run that allows it, unless the study's own does not."""
        if self.plan.members < 2:  # One member has no epistemic uncertainty to test.
            return []
        if self.kind is None or subsets.unusable(self.kind.cases, self.judged.splits):
            return []
        arms = []
        for run in self.runs:
            splits = subsets.judged_splits(run.splits)
            if not subsets.unusable(self.kind.cases, splits):
                name = f"withheld-{digest(self.kind.cases)[:8]}-{run.name}".rstrip("-")
                left = [subsets.without(split, self.kind.cases) for split in splits]
                arms.append(Arm(name, run.plan, run.grades, left))
        return arms
