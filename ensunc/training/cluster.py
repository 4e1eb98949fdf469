"""A Dask cluster, to whose workers each large thing is sent once."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar, cast

from ensunc.errors import InputError

_Value = TypeVar("_Value")


def _on_this_worker(name: str) -> object:
    from distributed import get_worker

    return vars(get_worker().plugins[name])["value"]


@dataclass(frozen=True)
class Sent:
    """Stands for something that every worker already holds."""

    name: str


def received(value: _Value) -> _Value:
    """On a worker, the thing that `Cluster.send` stood in for."""
    return cast(_Value, _on_this_worker(value.name)) if isinstance(value, Sent) else value


class Cluster:
    """Close it to take its data off the workers."""

    def __init__(self, scheduler: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError(
                "--scheduler needs Dask. Install ensunc with the extra [cluster]."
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
        """A stand-in for the value, which goes as a plugin.

        Unlike scattered data, a plugin reaches workers that join later, and survives deaths.
        """
        if key not in self._sent:
            from distributed import WorkerPlugin

            class Held(WorkerPlugin):
                value: object

            held, name = Held(), f"ensunc-{key}-{self._client.id[-12:]}"
            held.value = value
            self._client.register_plugin(held, name=name)
            self._open.callback(self._client.unregister_worker_plugin, name)
            self._sent[key] = Sent(name)
        return cast(_Value, self._sent[key])
