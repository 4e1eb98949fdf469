"""A connection to a Dask cluster, which sends large inputs to each worker only once."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar, cast

from ensunc.errors import InputError

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Sent:
    """A placeholder for a value that every worker already holds."""

    name: str


def resolve_sent(value: _Value) -> _Value:
    """On a worker, replace a placeholder from `Cluster.send` by its value."""
    if not isinstance(value, Sent):
        return value
    from distributed import get_worker

    return vars(get_worker().plugins[value.name])["value"]


class Cluster:
    """Closing it removes the values that it sent from the workers."""

    def __init__(self, scheduler: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError(
                "`scheduler` needs Dask. Install ensunc with the extra [cluster]."
            ) from error
        self._open = ExitStack()
        self._sent: dict[str, Sent] = {}
        try:
            self._client = self._open.enter_context(Client(scheduler, timeout=20))
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {scheduler}. Check the address."
            ) from error

    def close(self) -> None:
        self._open.close()

    def workers(self) -> int:
        return max(1, len(self._client.nthreads()))

    def send(self, value: _Value, key: str) -> _Value:
        """Send the value to every worker as a plugin, and return a placeholder for it.

        Unlike scattered data, a plugin reaches workers that join later, and survives their loss.
        """
        if key not in self._sent:
            from distributed import WorkerPlugin

            class Held(WorkerPlugin):
                value: object

            held = Held()
            name = f"ensunc-{key}-{self._client.id[-12:]}"
            held.value = value
            self._client.register_plugin(held, name=name)
            self._open.callback(self._client.unregister_worker_plugin, name)
            self._sent[key] = Sent(name)
        return cast(_Value, self._sent[key])
