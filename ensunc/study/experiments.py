"""A study's experiments: the main one, and extra ones that train on other sets of cases.

Repeats use another seed and split. The learning curve uses a share of the training cases. The test
for out-of-distribution cases withholds one kind of case from training. The test of repeatability
changes only the seed.
"""

from dataclasses import dataclass, replace

import numpy as np

from ensunc import compat
from ensunc.errors import NothingToLearn
from ensunc.grades.shared_split import Findings
from ensunc.grades.votes import group_codes
from ensunc.inputs.base import Inputs
from ensunc.runs.plan import StudyPlan
from ensunc.storage.files import digest
from ensunc.study.splits import each_split, split_anew
from ensunc.study.withhold import WithheldCases, as_points, cases_meeting, outlying_cases
from ensunc.training.stages import MAIN

_CURVE_SHARES = {"eighth": 1 / 8, "quarter": 1 / 4, "half": 1 / 2}
# A point of the curve needs this many training cases. A smaller one takes about as long to train,
# and says little about what more cases would bring.
_FEWEST_FOR_CURVE = 64
_FEWEST_TRAINING_CASES = 16
# The evidence uses further folds until it has this many test cases.
_ENOUGH_TEST_CASES = 1500
# This is added to the study's seed, so that it is the seed of none of its repeats.
_OTHER_SEED = 1_000_000


@dataclass(frozen=True, eq=False)
class Experiment:
    """One ensemble of each method is trained for each finding and each of its `splits`."""

    name: str
    seed: int
    findings: Findings
    # For each fold, whether each case is "train", "validation", "test" or "unused".
    splits: list[np.ndarray]
    # Whether it needs only the method whose epistemic uncertainty the study reports.
    only_classifier: bool = False

    def rows(self, part: str) -> list[np.ndarray]:
        return [np.flatnonzero(parts == part) for parts in self.splits]

    @property
    def training_cases(self) -> int:
        return round(np.mean([len(rows) for rows in self.rows("train")]))

    def for_evidence(self) -> "Experiment":
        return replace(self, splits=evidence_splits(self.splits))

    def without(self, name: str, left_out: list[np.ndarray]) -> "Experiment":
        """Leave cases out of each fold's training and validation. The test cases stay."""
        splits = [
            np.where(cases & (parts != "test"), "unused", parts)
            for parts, cases in zip(self.splits, left_out, strict=True)
        ]
        return replace(self, name=name, splits=splits)


@dataclass(frozen=True)
class Experiments:
    main: Experiment
    repeats: list[Experiment]
    curve: list[Experiment]
    # These withhold `withheld_cases`: first from the main experiment, and then from its repeats.
    withheld: list[Experiment]
    withheld_cases: WithheldCases | None
    # The main experiment with another seed and the same split, or nothing.
    reseeded: list[Experiment]

    def all(self) -> list[Experiment]:
        return [self.main, *self.repeats, *self.curve, *self.withheld, *self.reseeded]


def design_experiments(plan: StudyPlan, findings: Findings, inputs: Inputs) -> Experiments:
    main, *repeats = (_repeat(plan, findings, number) for number in range(plan.repeats))
    fewest = compat.fewest_for_curve(_FEWEST_FOR_CURVE, plan.first_format)
    has_curve = plan.evidence and not plan.settings.on_masks
    curve = _learning_curve(main.for_evidence(), fewest) if has_curve else []
    withheld_cases = _choose_withheld(plan, main, inputs)
    withheld = _withhold(withheld_cases.cases, [main, *repeats]) if withheld_cases else []
    reseeded = []
    has_epistemic = plan.evidence and plan.settings.members > 1
    if has_epistemic and compat.checks_repeatability(plan.first_format):
        seed, splits = main.seed + _OTHER_SEED, main.for_evidence().splits
        reseeded.append(Experiment("reseeded", seed, main.findings, splits, only_classifier=True))
    return Experiments(main, repeats, curve, withheld, withheld_cases, reseeded)


def evidence_splits(splits: list[np.ndarray]) -> list[np.ndarray]:
    """Keep the first folds, as many as are needed to have enough test cases."""
    tested = np.cumsum([(parts == "test").sum() for parts in splits])
    return splits[: np.searchsorted(tested, _ENOUGH_TEST_CASES) + 1]


def _repeat(plan: StudyPlan, findings: Findings, number: int) -> Experiment:
    """Repeat 0 is the main experiment. Later ones are split anew, unless the split was given."""
    settings = replace(plan.settings, seed=plan.settings.seed + number)
    if number and not plan.split_given:
        findings = {
            name: split_anew(ds.drop_vars(["split", "fold"], errors="ignore"), plan.folds, settings)
            for name, ds in findings.items()
        }
    splits = each_split(next(iter(findings.values())), settings)
    return Experiment(f"repeat-{number}" if number else MAIN, settings.seed, findings, splits)


def _learning_curve(whole: Experiment, fewest: int) -> list[Experiment]:
    """The groups are in one random order, so that each larger share contains the smaller ones."""
    groups = group_codes(next(iter(whole.findings.values())))
    order = np.random.default_rng([whole.seed, 1]).permutation(groups.max() + 1)

    def beyond(share: float, parts: np.ndarray) -> np.ndarray:
        left_out = np.zeros(len(parts), dtype=bool)
        for part in ("train", "validation"):
            in_part = order[np.isin(order, groups[parts == part])]
            left_out |= np.isin(groups, in_part[int(np.ceil(share * len(in_part))) :])
        return left_out

    curve = [
        whole.without(name, [beyond(share, parts) for parts in whole.splits])
        for name, share in _CURVE_SHARES.items()
    ]
    return [each for each in curve if min(map(len, each.rows("train"))) >= fewest]


def _choose_withheld(plan: StudyPlan, main: Experiment, inputs: Inputs) -> WithheldCases | None:
    if not plan.evidence or plan.settings.members < 2:  # One member has no epistemic uncertainty.
        return None
    if plan.withhold is not None:
        withheld = cases_meeting(plan.withhold, main.findings, as_points(inputs))
    else:
        try:
            withheld = outlying_cases(as_points(inputs), main.rows("train")[0])
        except NothingToLearn:
            return None
    return None if why_not_withheld(withheld.cases, main.for_evidence().splits) else withheld


def _withhold(cases: np.ndarray, runs: list[Experiment]) -> list[Experiment]:
    experiments = []
    for run in map(Experiment.for_evidence, runs):
        if not why_not_withheld(cases, run.splits):
            name = f"withheld-{digest(cases)[:8]}-{run.name}".rstrip("-")
            experiments.append(run.without(name, [cases] * len(run.splits)))
    return experiments


def why_not_withheld(cases: np.ndarray, splits: list[np.ndarray]) -> str | None:
    """Give the reason if these cases cannot be withheld from these splits."""
    tested = np.any([parts == "test" for parts in splits], axis=0)
    if not cases[tested].any() or cases[tested].all():
        return f"{cases[tested].sum():,} of the {tested.sum():,} test cases are of that kind"
    for parts in splits:
        left = parts[~cases]
        if (left == "train").sum() < _FEWEST_TRAINING_CASES or "validation" not in left:
            return "too few training or validation cases would be left"
    return None
