"""`Stage`: one ensemble to train. Whatever is asked for becomes a list of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import xarray as xr

from ensunc.config.routing import BASE, StageSettings
from ensunc.config.settings import Settings
from ensunc.data.findings import UNNAMED
from ensunc.grades.answers import kind_of
from ensunc.grades.shared_split import Findings
from ensunc.models.predictor import Predictor
from ensunc.objectives import TRUNK, without_other_methods_options
from ensunc.training.mask_targets import MaskTargets
from ensunc.training.measurement_targets import MeasurementTargets
from ensunc.training.targets import JointVotes, Targets, Votes

# The name of the experiment whose ensembles are kept for use. A study trains others for evidence.
MAIN = ""
_TARGETS: dict[str, Callable[[xr.Dataset], Targets]] = {
    "grades": Votes,
    "masks": MaskTargets,
    "measurements": MeasurementTargets,
}


@dataclass(frozen=True, eq=False)
class Stage:
    # The method's name, or `BASE`.
    name: str
    settings: Settings
    # The raters' answers, and which cases are for training, validation and testing.
    targets: Targets
    # Where its members and checkpoints are stored. None keeps them in memory.
    folder: Path | None
    # What its members read, if not the inputs: an earlier stage of the list, or a trained ensemble.
    parent: "Stage | Predictor | None" = None
    finding: str = UNNAMED
    # Its place in a study.
    experiment: str = MAIN
    fold: int | None = None

    @property
    def predicts_new_cases(self) -> bool:
        """Such a stage records its training cases and sets cut-offs on its validation cases."""
        return self.experiment == MAIN and self.settings.method != TRUNK


def targets_of(answers: xr.Dataset) -> Targets:
    return _TARGETS[kind_of(answers)](answers)


def build_stages(
    routed: StageSettings,
    findings: Findings,
    folder_for: Callable[[str, str], Path | None],
    parent: Stage | Predictor | None = None,
    experiment: str = MAIN,
    fold: int | None = None,
) -> list[Stage]:
    """List the stages for one split: any first stage, and then each method for each finding.

    `folder_for` gives a stage's folder from its finding and its name.
    """
    stages = []

    def add(name: str, settings: Settings, targets: Targets, finding: str) -> Stage:
        settings = without_other_methods_options(settings)
        folder = folder_for(finding, name)
        stages.append(Stage(name, settings, targets, folder, parent, finding, experiment, fold))
        return stages[-1]

    if routed.first_stage:
        parent = add(BASE, *_first_stage(routed.first_stage, findings), UNNAMED)
    for finding, grades in findings.items():
        targets = targets_of(grades)
        for method, settings in routed.by_method.items():
            add(method, settings, targets, finding)
    return stages


def _first_stage(settings: Settings, findings: Findings) -> tuple[Settings, Targets]:
    weights = settings.class_weights
    scale_sizes = {grades.sizes.get("grade") for grades in findings.values()}
    if isinstance(weights, list) and scale_sizes != {len(weights)}:
        settings = settings.reset("class_weights")  # They are the weights of dup's low and high.
    if UNNAMED in findings:
        return settings, targets_of(findings[UNNAMED])
    return replace(settings, method=TRUNK), JointVotes(list(findings.values()))
