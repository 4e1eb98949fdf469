"""Save and load an ensemble's trained members and checkpoints in a folder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ensunc.errors import InputError
from ensunc.models.probe import ProbeOutputs
from ensunc.models.tensors import State, read_state, write_state
from ensunc.storage.files import damaged, digest
from ensunc.storage.writing import TEMPORARY, locked

_NUMBERS = ("temperature", "epochs", "loss")


@dataclass(frozen=True)
class Member:
    """A trained member. `epochs` and `loss` are those of its best validation epoch."""

    index: int
    state: State
    temperature: float
    epochs: int
    loss: float
    probe_outputs: ProbeOutputs | None = None
    # The training and the validation loss of each epoch. The first release kept none.
    history: list[list[float]] = field(default_factory=list)


@dataclass(frozen=True)
class MemberStore:
    """A folder of members. Each file's name has the fingerprint of its data and settings."""

    folder: Path
    fingerprint: str

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.{self.fingerprint}.safetensors"

    def mismatched_files(self) -> list[Path]:
        """List the files that were made from other data or settings."""
        patterns = (
            "member-*.*.safetensors",
            "checkpoint-*.*.safetensors",
            "backbone.*.safetensors",
            "posterior-*.*.safetensors",
        )
        stored = [path for pattern in patterns for path in self.folder.glob(pattern)]
        return [path for path in stored if self.fingerprint not in path.name]

    def has(self, member: int) -> bool:
        return self.path(f"member-{member}").exists()

    def put(self, member: Member) -> None:
        metadata = {name: getattr(member, name) for name in (*_NUMBERS, "history")}
        metadata["behaviour"] = member.probe_outputs
        write_state(self.path(f"member-{member.index}"), member.state, metadata)

    def get(self, member: int) -> Member:
        path = self.path(f"member-{member}")
        state, metadata = read_state(path)
        for name in _NUMBERS:
            if not isinstance(metadata.get(name), int | float):
                raise damaged(path, f"it has no {name}")
        return Member(
            index=member,
            state=state,
            temperature=metadata["temperature"],
            epochs=metadata["epochs"],
            loss=metadata["loss"],
            probe_outputs=metadata.get("behaviour"),
            history=metadata.get("history", []),
        )

    def posterior(self, members: int) -> Path:
        return self.path(f"posterior-{members}")

    def checkpoint(self, members: Sequence[int]) -> Path:
        return self.path(f"checkpoint-{digest(list(members))[:8]}")

    def checkpoints(self) -> dict[Path, list[int]]:
        """Map each checkpoint to the members that were still training in it."""
        training = {}
        for path in sorted(self.folder.glob(self.path("checkpoint-*").name)):
            try:
                training[path] = read_state(path, tensors=False)[1]["members"]
            except InputError:
                if path.exists():  # Otherwise another job has just finished and removed it.
                    raise
        return training

    def remove_checkpoints(self) -> None:
        """Remove what killed jobs left behind, once no member is in training."""
        checkpoints = self.checkpoints()
        if all(self.has(member) for members in checkpoints.values() for member in members):
            for path in (*checkpoints, *self.folder.glob(f".checkpoint-*{TEMPORARY}")):
                path.unlink(missing_ok=True)

    @contextmanager
    def lock(self, members: Sequence[int]) -> Iterator[None]:
        """Lock the members that are not yet trained, so that no other job trains them too."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.mismatched_files():
            raise InputError(
                f"{self.folder} holds members trained on other data or settings. Use another "
                "folder, or delete this one to start again."
            )
        with ExitStack() as locks:
            for member in members:
                if not self.has(member):
                    lock = self.folder / f".member-{member}.lock"
                    locks.enter_context(locked(lock, f"training member {member} in {self.folder}"))
            yield
