"""From training data to a `Predictor`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import xarray as xr

from ensunc.analysis.cutoffs import quantiles_to_save
from ensunc.config.settings import Settings
from ensunc.errors import InputError
from ensunc.models.encoder import Prepared
from ensunc.models.predictor import Predictor
from ensunc.models.spec import NetworkSpec
from ensunc.models.store import Member, MemberStore
from ensunc.progress import bar
from ensunc.training.data import TrainingData
from ensunc.training.history import Callback, Epoch
from ensunc.training.loop import require_unchanged
from ensunc.training.untrained import Foundation, untrained, warn_of_data
from ensunc.training.workers import Job, Workers


@dataclass(frozen=True)
class Fitted:
    """A predictor, with the training data as its members read it."""

    predictor: Predictor
    prepared: Prepared
    validation: xr.Dataset | None = None


@dataclass(frozen=True)
class Fitter:
    """Trains the members, or `only` some, that a folder does not hold yet.

    With `resume_only`, a missing member is an error. Ensembles that are not `kept` predict their
    test cases and no others, so they need no cut-offs and no record of what they saw.
    """

    workers: Workers
    only: Sequence[int] | None = None
    resume_only: bool = False
    callback: Callback | None = None
    kept: bool = True

    def fit_stages(
        self,
        stages: Iterable[tuple[Settings, Path | None]],
        data: TrainingData,
        foundation: Foundation,
    ) -> Iterator[Fitted]:
        """Fit ensembles in turn, each in its folder. Without a base, heads read the first."""
        for settings, folder in stages:
            fitted = self._fit(settings, folder, data, foundation)
            foundation = replace(foundation, base=foundation.base or fitted.predictor)
            yield fitted

    def _fit(
        self, settings: Settings, folder: Path | None, data: TrainingData, foundation: Foundation
    ) -> Fitted:
        wanted = list(range(settings.members) if self.only is None else self.only)
        for attempt in _ways_of_beginning(settings, data, foundation):
            predictor, prepared, task = untrained(*attempt, wanted, self.workers, self.kept)
            data = attempt[1]
            if not folder or not MemberStore(folder, predictor.fingerprint).strangers():
                break
        store = None if folder is None else MemberStore(folder, predictor.fingerprint)
        if self.kept:
            warn_of_data(predictor, data)
        predictor = replace(predictor, members=self._members(Job(task, prepared, store), wanted))
        if self.only is not None:
            return Fitted(predictor, prepared)
        if store:
            store.sweep()
        if not self.kept:
            return Fitted(predictor, prepared)
        rows = data.rows("validation")
        device = self.workers.local_device()
        validation = predictor.dataset(prepared.take(rows), len(rows), None, device)
        saved = {"validation": quantiles_to_save(validation)}
        predictor = replace(predictor, provenance={**predictor.provenance, **saved})
        return Fitted(predictor, prepared, validation.assign_attrs(saved))

    def _members(self, job: Job, wanted: list[int]) -> dict[int, Member]:
        store, name = job.store, job.task.spec.settings.name
        with store.claimed(wanted) if store else nullcontext():
            members = {index: store.get(index) for index in wanted if store and store.has(index)}
            missing = [index for index in wanted if index not in members]
            if store:
                _require_same_network(job.task.spec, store)
            if not missing:
                return members
            if store and self.resume_only:
                raise InputError(
                    f"Member {missing[0]} in {store.folder} is not trained yet. Run `ensunc train "
                    f"RUN --member {missing[0]}`."
                )
            with bar(len(missing), f"training {name}", "member", self.workers.progress) as shown:

                def after(epoch: Epoch) -> None:
                    if not shown.disable:
                        shown.set_postfix(epoch=epoch["epoch"], refresh=False)
                        shown.update(0)
                    if self.callback:
                        self.callback(epoch)

                for member in self.workers.run(job, missing, after):
                    if store and not store.has(member.index):
                        store.put(member)
                    if member.index in missing:
                        members[member.index] = member
                        shown.update()
        return dict(sorted(members.items()))


def _require_same_network(spec: NetworkSpec, store: MemberStore) -> None:
    """Any stored member will do, even one that this job does not want."""
    stored = filter(store.has, range(spec.settings.members)) if spec.is_users else ()
    for member in map(store.get, stored):
        if member.behaviour:
            require_unchanged(spec, member.state, member.behaviour, store.folder)
            return


def _ways_of_beginning(
    settings: Settings, data: TrainingData, foundation: Foundation
) -> Iterator[tuple[Settings, TrainingData, Foundation]]:
    """Today's first. Members in a folder may be the first release's, or another torch's."""
    foundations = [foundation] + [replace(foundation, other_torch=True)] * bool(foundation.factory)
    yield from ((settings, data, each) for each in foundations)
    then = replace(data, inputs=data.inputs.as_first_release())
    yield from ((settings.as_first_release(), then, each) for each in foundations)
