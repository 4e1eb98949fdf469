"""Load what an ensemble's folder holds of its members and their posterior, and fit the rest."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch

from ensunc.errors import InputError
from ensunc.hints import Callback, Epoch
from ensunc.models.device import CPU
from ensunc.models.posterior import Posterior
from ensunc.models.predictor import Predictor
from ensunc.models.spec import NetworkSpec
from ensunc.models.store import Member, MemberStore
from ensunc.progress import bar
from ensunc.training.laplace import MOST_CASES, Cases, MeasuredCases, fit_posterior
from ensunc.training.loop import require_unchanged
from ensunc.training.setup import Setup
from ensunc.training.stages import Stage
from ensunc.training.workers import Job, Workers


def load_or_train(
    job: Job, wanted: list[int], workers: Workers, callback: Callback | None, may_train: bool
) -> dict[int, Member]:
    store = job.store
    members = {}
    with store.lock(wanted) if store else nullcontext():
        if store:
            members = {index: store.get(index) for index in wanted if store.has(index)}
            _require_same_network(job.task.spec, store)
        missing = [index for index in wanted if index not in members]
        if missing and store and not may_train:
            raise InputError(
                f"Member {missing[0]} in {store.folder} is not trained yet. Run `ensunc train "
                f"RUN --member {missing[0]}`."
            )
        if missing:
            members |= {each.index: each for each in _train(job, missing, workers, callback)}
    return dict(sorted(members.items()))


def load_or_fit_posterior(
    predictor: Predictor, setup: Setup, stage: Stage, store: MemberStore | None
) -> Posterior:
    """It is stored only for an ensemble that is to predict new cases."""
    members = sorted(predictor.members)
    path = store.posterior(len(members)) if store and stage.predicts_new_cases else None
    if path and path.exists():
        return Posterior.load(path)
    task, observed = setup.task, stage.targets.observed(predictor.objective)
    assert task.groups is not None
    usable = task.train[~np.isnan(observed[task.train]).any(1)]
    rows = np.sort(np.random.default_rng(0).permutation(usable)[:MOST_CASES])
    batches = setup.encoded.take(rows).batches(CPU)
    predicted = predictor.predictions(predictor.outputs(batches, len(rows), members).double())
    answers, groups = torch.from_numpy(observed[rows]), torch.from_numpy(task.groups[rows])
    cases = _cases_for_posterior(batches.features(0), predicted, answers, groups)
    width, seed = predictor.encoder.overview_width, predictor.settings.seed
    posterior = fit_posterior(cases, len(usable), width, len(members), seed)
    if path:
        posterior.save(path)
    return posterior


def _cases_for_posterior(
    x: torch.Tensor,
    predicted: dict[str, torch.Tensor],
    observed: torch.Tensor,
    groups: torch.Tensor,
) -> Cases | MeasuredCases:
    means = {name: by_member.mean(0) for name, by_member in predicted.items()}
    if "probability" in means:
        return Cases(x, means["probability"], observed, groups)
    mean_reading, readings = observed.T
    of_mean = means["variance"] - means.get("rater_variance", 0) * (1 - 1 / readings)
    return MeasuredCases(x, means["mean"], of_mean, mean_reading, groups)


def _train(
    job: Job, missing: list[int], workers: Workers, callback: Callback | None
) -> Iterator[Member]:
    description = f"training {job.task.spec.settings.name}"
    with bar(len(missing), description, "member", workers.progress) as progress:

        def after_epoch(epoch: Epoch) -> None:
            if not progress.disable:
                progress.set_postfix(epoch=epoch["epoch"], refresh=False)
                progress.update(0)
            if callback:
                callback(epoch)

        for member in workers.run(job, missing, after_epoch):
            if job.store and not job.store.has(member.index):  # Its worker cannot see the folder.
                job.store.put(member)
            if member.index in missing:  # A checkpoint may also hold members that are finished.
                progress.update()
                yield member


def _require_same_network(spec: NetworkSpec, store: MemberStore) -> None:
    """Check the user's own network against any stored member, even one that is not wanted."""
    if not spec.is_custom:
        return
    for member in map(store.get, filter(store.has, range(spec.settings.members))):
        if member.probe_outputs:
            require_unchanged(spec, member.state, member.probe_outputs, store.folder)
            return
