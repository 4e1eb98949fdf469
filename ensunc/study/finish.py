"""The steps of a study after it has been prepared: train, evaluate and report."""

from functools import partial

from ensunc.hints import Callback
from ensunc.report.study import find_gallery, warn_of_unreliable, write_study_page
from ensunc.runs.results import write_results
from ensunc.storage.manifests import write_json
from ensunc.study.evaluate import evaluate
from ensunc.study.experiments import design_experiments
from ensunc.study.held_out import predict_held_out
from ensunc.study.prepared import PreparedStudy
from ensunc.study.stages import list_stages
from ensunc.training.run import TrainedStage, run_stages
from ensunc.training.saved import MANIFEST, build_manifest
from ensunc.training.stages import MAIN
from ensunc.training.workers import Workers


def finish_study(
    study: PreparedStudy,
    workers: Workers,
    *,
    thumbnails: bool,
    callback: Callback | None = None,
    may_train: bool = True,
) -> None:
    """Train, evaluate and report. The folder must be locked."""
    folder = study.folder
    experiments = design_experiments(folder.plan, study.findings, study.inputs)
    stages = list_stages(study, experiments)
    outputs = run_stages(
        stages,
        study.training_inputs,
        workers,
        keep=partial(predict_held_out, inputs=study.inputs),
        callback=callback,
        may_train=may_train,
    )
    results = evaluate(folder, experiments, outputs)

    # Up to here only members were added, so a study that is stopped keeps its earlier results.
    folder.mark_unfinished()
    for output in outputs:
        if output.manifest and output.stage.folder:
            write_json(output.manifest, output.stage.folder / MANIFEST)
    write_results(folder, results)

    gallery = find_gallery(folder.plan, study.images) if thumbnails else None
    closing_lines = write_study_page(
        folder.report_file, folder.plan, results, gallery, names_cases=thumbnails
    )
    if study.images:
        study.images.remove_cache()  # A finished run holds no pixels.
    warn_of_unreliable(results)
    if workers.progress:
        print("", *closing_lines, f"The full report is in {folder.report_file}.", sep="\n")


def train_members(study: PreparedStudy, workers: Workers, only_member: int | None) -> None:
    """Train without evaluating, as each job of a job array does. No lock on the run is needed."""
    folder = study.folder

    def write_manifest(trained: TrainedStage) -> None:
        # The ensembles of a finished study change only together with its cut-offs.
        stage, is_finished = trained.stage, folder.choice_file.exists()
        if stage.folder and stage.experiment == MAIN and only_member is None and not is_finished:
            write_json(build_manifest(trained.predictor), stage.folder / MANIFEST)

    stages = list_stages(study, design_experiments(folder.plan, study.findings, study.inputs))
    run_stages(stages, study.training_inputs, workers, write_manifest, only_member=only_member)
