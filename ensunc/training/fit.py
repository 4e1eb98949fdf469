"""What `Ensemble.fit` does: set validation cases aside, list one or two stages, and run them."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from ensunc import compat
from ensunc.config.routing import BASE, needs_two_stages, route_settings
from ensunc.config.settings import Settings
from ensunc.continuous.suspects import LIMITED_EFFECT, warn_of_suspects
from ensunc.data.findings import UNNAMED
from ensunc.data.labels import as_text
from ensunc.errors import NothingToLearn, prefix_messages, warn
from ensunc.grades.shared_split import Findings, split_together
from ensunc.grades.splits import check_groups, strata, with_validation
from ensunc.grades.votes import group_codes
from ensunc.hints import Callback
from ensunc.inputs.images.pixel_cache import PIXELS
from ensunc.inputs.multimodal import images_in, with_images
from ensunc.inputs.validation import warn_if_random
from ensunc.measures.spread import THRESHOLDS
from ensunc.models.predictor import Predictor
from ensunc.training.data import TrainingInputs
from ensunc.training.images import fetch_backbone, prepare_images
from ensunc.training.measurement_targets import with_tolerance
from ensunc.training.run import run_stages
from ensunc.training.saved import finding_folder
from ensunc.training.setup import set_up
from ensunc.training.stages import Stage, build_stages
from ensunc.training.workers import Workers
from ensunc.wording.measurements import describe_tolerance


def fit_ensembles(
    settings: Settings,
    findings: Findings,
    data: TrainingInputs,
    base: Predictor | None,
    folder: Path | None,
    workers: Workers,
    callback: Callback | None,
) -> dict[str, Predictor]:
    """Return a trained ensemble for each finding that has something to learn."""
    findings = split_together(findings, partial(_add_validation, seed=settings.seed))
    is_validation = next(iter(findings.values()))["split"].values == "validation"
    warn_if_random(
        data.inputs,
        np.flatnonzero(is_validation),
        "The validation cases are then transformed too, which disturbs early stopping and "
        "calibration. Give a set without random transforms as `validation`.",
    )
    several = UNNAMED not in findings
    if settings.answers == "measurements":
        warn_of_suspects(findings[UNNAMED], LIMITED_EFFECT)
        settings, findings[UNNAMED] = with_tolerance(settings, findings[UNNAMED])
        if workers.progress and findings[UNNAMED].attrs["tolerance_was_chosen"]:
            print(describe_tolerance(findings[UNNAMED]))
    on_images = images_in(data.inputs) is not None
    two_stage = base is None and needs_two_stages(settings, several and on_images)
    routed = route_settings(settings, [settings.method], two_stage=two_stage, on_images=on_images)

    def folder_for(finding: str, name: str) -> Path | None:
        if folder is None:
            return None
        return folder / BASE if name == BASE else finding_folder(folder, list(findings), finding)

    with _with_images_ready(data, routed.first_stage or settings, folder, workers) as data:
        stages = build_stages(routed, findings, folder_for, base)
        if two_stage and _was_begun_otherwise(stages[0], data, workers):
            routed = compat.earlier_ensemble_stages(settings, several, on_images)
            stages = build_stages(routed, findings, folder_for)
        trained = run_stages(
            _trainable(stages),
            data,
            workers,
            keep=lambda trained: (trained.stage, trained.predictor),
            callback=callback,
        )
    return {stage.finding: predictor for stage, predictor in trained if stage.name != BASE}


def _add_validation(grades: xr.Dataset, seed: int) -> xr.Dataset:
    """The split ignores the method and the measure, so that heads share it with their base."""
    split = np.full(grades.sizes["case"], "train")
    if "split" in grades:
        check_groups(grades)
        split = as_text(grades.split.values)
    case_strata = strata(grades, "disagree", THRESHOLDS["disagree"])
    split = with_validation(split, group_codes(grades), case_strata, seed)
    return grades.assign(split=("case", split))


@contextmanager
def _with_images_ready(
    data: TrainingInputs, settings: Settings, folder: Path | None, workers: Workers
) -> Iterator[TrainingInputs]:
    """Fetch the backbone and prepare the images. Any cache of pixels lasts only for this fit."""
    given = images_in(data.inputs)
    if given is None:
        yield data
        return
    with ExitStack() as cleanup:
        if settings.reads_base:  # The base that was given has sized and decoded them.
            backbone, images = None, given.with_fitted_window(workers.progress)
        else:
            backbone = fetch_backbone(given, settings, workers.progress)
            scratch = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            images = prepare_images(given, settings, backbone, scratch / PIXELS, workers.progress)
            cleanup.callback(images.remove_cache)
        if workers.progress and images.decode_options.window != given.decode_options.window:
            print(*images.decode_options_used().describe())
        yield replace(data, inputs=with_images(data.inputs, images), backbone=backbone)


def _was_begun_otherwise(first_stage: Stage, data: TrainingInputs, workers: Workers) -> bool:
    if first_stage.folder is None or not first_stage.folder.exists():
        return False
    return not set_up(first_stage, data, None, [0], workers).matches_folder


def _trainable(stages: list[Stage]) -> list[Stage]:
    """Leave out, with a warning, each of several findings that has nothing to learn."""
    trainable = []
    for stage in stages:
        if stage.finding != UNNAMED and (reason := stage.targets.why_unusable(stage.settings)):
            with prefix_messages(stage.finding):
                warn(f"{reason} It is left out.")
        else:
            trainable.append(stage)
    if all(stage.name == BASE for stage in trainable):
        raise NothingToLearn("No finding has anything to learn. Check the grades.")
    return trainable
