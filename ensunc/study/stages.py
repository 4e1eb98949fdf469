"""Turn a study's experiments into the list of stages that `run_stages` trains."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ensunc import compat
from ensunc.config.routing import BASE, StageSettings, route_settings
from ensunc.evaluate.align import choose_classifier
from ensunc.objectives import objective_class
from ensunc.runs.folder import RunFolder
from ensunc.runs.plan import StudyPlan
from ensunc.study.experiments import Experiments
from ensunc.study.prepared import PreparedStudy
from ensunc.training.stages import Stage, build_stages


def list_stages(study: PreparedStudy, experiments: Experiments) -> list[Stage]:
    """There is a stage for each experiment, fold, finding and method, after any first stage."""
    folder, stages = study.folder, []
    for experiment in experiments.all():
        routed = stage_settings(folder.plan, experiment.seed, on_images=not study.has_features)
        if experiment.only_classifier:
            layouts = {method: objective_class(method).layout for method in folder.plan.methods}
            classifier = str(choose_classifier(layouts))
            routed = replace(routed, by_method={classifier: routed.by_method[classifier]})
        for fold, parts in enumerate(experiment.splits):
            findings = {
                name: grades.assign(split=("case", parts))
                for name, grades in experiment.findings.items()
            }
            folder_for = partial(_stage_folder, folder, experiment.name, fold)
            stages += build_stages(routed, findings, folder_for, None, experiment.name, fold)
    return [
        stage
        for stage in stages
        if stage.name == BASE or stage.name in folder.findings[stage.finding].plan.methods
    ]


def stage_settings(plan: StudyPlan, seed: int, on_images: bool) -> StageSettings:
    settings = replace(plan.settings, seed=seed)
    if not on_images and not settings.is_custom:
        # Any images have been embedded already, so the members need no backbone.
        settings = settings.reset("network", "weights")
    routed = route_settings(settings, plan.methods, two_stage=plan.two_stage, on_images=on_images)
    return compat.stages_for_resuming(
        routed, plan.first_format, several_findings=bool(plan.findings)
    )


def _stage_folder(run: RunFolder, experiment: str, fold: int, finding: str, name: str) -> Path:
    folder = run if name == BASE else run.findings[finding]
    return folder.ensemble(name, fold, experiment)
