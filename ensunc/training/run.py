"""`run_stages`: the one function that trains, for an `Ensemble` and for a study alike."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
import xarray as xr

from ensunc.analysis.cutoffs import quantiles_to_save
from ensunc.errors import NothingToLearn, prefix_messages, suppress_warnings, warn
from ensunc.hints import Callback, Epoch
from ensunc.measures.threads import threads
from ensunc.models.encoder import EncodedInputs
from ensunc.models.predictor import Predictor
from ensunc.models.seen import USES
from ensunc.models.store import MemberStore
from ensunc.objectives import TRUNK
from ensunc.training.data import TrainingInputs
from ensunc.training.members import load_or_fit_posterior, load_or_train
from ensunc.training.setup import set_up
from ensunc.training.stages import MAIN, Stage
from ensunc.training.task import Task
from ensunc.training.workers import Job, Workers

_Kept = TypeVar("_Kept")
# Python runs in one thread at a time, so further threads would only wait for each other.
_MOST_BACKGROUND_THREADS = 2


@dataclass(frozen=True)
class TrainedStage:
    stage: Stage
    predictor: Predictor
    # Every case's inputs, as the members read them.
    encoded: EncodedInputs
    device: torch.device
    # The predictions that set its cut-offs, if it is to predict new cases.
    validation: xr.Dataset | None = None

    def predict(self, part: str) -> xr.Dataset:
        """Predict the stage's own "validation" or "test" cases."""
        rows = self.stage.targets.rows(part)
        return self.predictor.dataset(self.encoded.take(rows), len(rows), None, self.device)


def run_stages(
    stages: Sequence[Stage],
    data: TrainingInputs,
    workers: Workers,
    keep: Callable[[TrainedStage], _Kept],
    *,
    callback: Callback | None = None,
    only_member: int | None = None,
    may_train: bool = True,
) -> list[_Kept]:
    """Train the members that each stage's folder does not hold yet, and return what `keep` keeps.

    `keep` is called as each stage finishes, so that the weights of all the stages need not be in
    memory together. Stages outside the main experiment give no warnings, do not call the
    `callback`, and are skipped if they have nothing to learn. Without `may_train`, a missing
    member is an error.
    """
    parents: dict[Stage, Predictor] = {}
    is_parent = {stage.parent for stage in stages if isinstance(stage.parent, Stage)}
    stopping = threading.Event()

    def stop_if_asked(epoch: Epoch) -> None:
        if stopping.is_set():
            raise CancelledError

    def run(stage: Stage, workers: Workers, callback: Callback | None) -> _Kept:
        parent = parents[stage.parent] if isinstance(stage.parent, Stage) else stage.parent
        with prefix_messages(stage.finding):
            trained = _train_stage(stage, data, parent, workers, callback, only_member, may_train)
            if stage in is_parent:
                parents.clear()  # A stage's children follow it, so no earlier parent is needed.
                parents[stage] = trained.predictor
            return keep(trained)

    def run_extra(stage: Stage, workers: Workers) -> list[_Kept]:
        if not isinstance(stage.parent, Stage) or stage.parent in parents:
            with suppress_warnings(), suppress(NothingToLearn):
                return [run(stage, workers, stop_if_asked)]
        return []

    main = [stage for stage in stages if stage.experiment == MAIN]
    extra = [stage for stage in stages if stage.experiment != MAIN]
    # Compiled steps release Python's lock, so small extra ensembles can train beside the main ones.
    are_small = not is_parent and all(stage.settings.is_head for stage in extra)
    in_background = are_small and threads() > 1 and workers.is_one_process
    pool = ThreadPoolExecutor(min(max(1, threads() - 1), _MOST_BACKGROUND_THREADS))
    with closing(workers):
        try:
            quiet = workers.without_progress()
            queued = {
                stage: pool.submit(run_extra, stage, quiet) for stage in extra if in_background
            }
            kept = [run(stage, workers, _labelled_callback(callback, stage)) for stage in main]
            # This thread now takes each extra stage that no other thread has begun.
            taken = {
                stage: run_extra(stage, workers)
                for stage in extra
                if stage not in queued or queued[stage].cancel()
            }
            for stage in extra:
                kept += taken[stage] if stage in taken else queued[stage].result()
            return kept
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)


def _train_stage(
    stage: Stage,
    data: TrainingInputs,
    parent: Predictor | None,
    workers: Workers,
    callback: Callback | None,
    only_member: int | None,
    may_train: bool,
) -> TrainedStage:
    wanted = list(range(stage.settings.members)) if only_member is None else [only_member]
    setup = set_up(stage, data, parent, wanted, workers)
    if stage.predicts_new_cases:
        stage.targets.warn_of_gaps()
        setup.predictor.encoder.warn_of_outliers(data.inputs)
        if parent:
            _warn_if_parent_saw_validation(stage, data, parent)
        elif data.code.loader and not _reads_a_dataset(setup.task, data):
            warn(
                "`loader` has no effect, since it is for a torch Dataset that is read in every "
                "epoch. Arrays, features and image files need none. Leave it out."
            )
    store = MemberStore(stage.folder, setup.predictor.fingerprint) if stage.folder else None
    job = Job(setup.task, setup.examples, store)
    members = load_or_train(job, wanted, workers, callback, may_train)
    predictor = replace(setup.predictor, members=members)
    if predictor.needs_posterior:
        posterior = load_or_fit_posterior(predictor, setup, stage, store)
        predictor = replace(predictor, posterior=posterior)
    trained = TrainedStage(stage, predictor, setup.encoded, workers.local_device())
    if only_member is not None:
        return trained
    if store:
        store.remove_checkpoints()
    return _with_cutoffs(trained) if stage.predicts_new_cases else trained


def _reads_a_dataset(task: Task, data: TrainingInputs) -> bool:
    return not (task.spec.settings.is_head or data.inputs.repeatable or data.inputs.in_memory())


def _with_cutoffs(trained: TrainedStage) -> TrainedStage:
    validation = trained.predict("validation")
    cutoffs = {"validation": quantiles_to_save(validation)}
    predictor = replace(trained.predictor, provenance={**trained.predictor.provenance, **cutoffs})
    return replace(trained, predictor=predictor, validation=validation.assign_attrs(cutoffs))


def _warn_if_parent_saw_validation(stage: Stage, data: TrainingInputs, parent: Predictor) -> None:
    validation = data.inputs.take(stage.targets.rows("validation"))
    uses = parent.uses(parent.encoder.accept(validation))
    if trained_on := int((uses == USES.index("train")).sum()):
        warn(
            f"The base was trained on {trained_on:,} of this ensemble's {len(validation):,} "
            "validation cases, so its stopping, temperatures and cut-offs are too hopeful. "
            "Fit both on the grades from one call of split_cases."
        )


def _labelled_callback(callback: Callback | None, stage: Stage) -> Callback | None:
    """Tell the user's callback which fold and which finding each epoch belongs to."""
    if callback is None:
        return None

    def labelled(epoch: Epoch) -> object:
        if stage.fold is not None:
            epoch = {**epoch, "fold": stage.fold}
        if stage.finding or stage.settings.method == TRUNK:
            epoch = {**epoch, "finding": stage.finding}
        return callback(epoch)

    return labelled
