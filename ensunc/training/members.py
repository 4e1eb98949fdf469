"""Load those of an ensemble's members that its folder holds, and train the others."""

from collections.abc import Iterator
from contextlib import nullcontext

from ensunc.errors import InputError
from ensunc.hints import Callback, Epoch
from ensunc.models.spec import NetworkSpec
from ensunc.models.store import Member, MemberStore
from ensunc.progress import bar
from ensunc.training.loop import require_unchanged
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
