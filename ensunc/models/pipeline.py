"""Run a network over a stream of batches, so that decoding, transfer and computation overlap.

While the device computes one batch, a background thread decodes the next ones and copies them to
the device, and the calling thread receives the results of the batch before.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ensunc.errors import InputError
from ensunc.inputs.prefetch import read_ahead
from ensunc.models.device import is_out_of_memory

Network = Callable[[torch.Tensor], torch.Tensor]
_BATCHES_AHEAD = 3


@dataclass
class Pipeline:
    """`waited` counts the seconds in which the network had no batch to work on."""

    network: Network
    device: torch.device
    # A user's Dataset may not be thread-safe, so it is read in the calling thread.
    in_background: bool = True
    waited: float = 0.0

    def run(self, batches: Iterable[Sequence[np.ndarray]]) -> Iterator[np.ndarray]:
        """Yield the network's outputs for each batch, which is a list of arrays of one shape."""
        stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        loaded: Iterator[torch.Tensor] = (self._load(batch, stream) for batch in batches)
        if self.in_background:
            loaded = read_ahead(loaded, _BATCHES_AHEAD)
        fetch_previous = None
        for batch in self._timed(loaded):
            fetch = self._start(batch)
            if fetch_previous:
                yield fetch_previous()
            fetch_previous = fetch
        if fetch_previous:
            yield fetch_previous()

    def _timed(self, loaded: Iterator[torch.Tensor]) -> Iterator[torch.Tensor]:
        asked = time.perf_counter()
        for batch in loaded:
            self.waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def _load(self, arrays: Sequence[np.ndarray], stream: torch.cuda.Stream | None) -> torch.Tensor:
        if stream is None:
            return torch.from_numpy(np.stack(arrays, dtype=np.float32)).to(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(stream):
            pinned = torch.empty(len(arrays), *arrays[0].shape, pin_memory=True)
            np.stack(arrays, out=pinned.numpy())
            return pinned.to(self.device)  # This waits for its own stream, not for the network.

    def _start(self, batch: torch.Tensor) -> Callable[[], np.ndarray]:
        """Queue a batch on the device, and return a function that waits for its outputs."""
        if self.device.type != "cuda":
            return self._compute(batch).cpu().numpy
        stream = torch.cuda.current_stream(self.device)
        batch.record_stream(stream)  # Otherwise the loading stream could reuse its memory too soon.
        with torch.cuda.device(self.device):
            outputs = self._compute(batch).to("cpu", non_blocking=True)
        copied = stream.record_event()

        def fetch() -> np.ndarray:
            copied.synchronize()
            return outputs.numpy()

        return fetch

    def _compute(self, batch: torch.Tensor) -> torch.Tensor:
        """Run the network, on each half of the batch if memory runs out."""
        try:
            with torch.no_grad():
                return self.network(batch)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if len(batch) == 1:
            raise InputError(
                f"One image does not fit on {self.device}. Lower `image_size`, or use "
                "`device='cpu'`."
            )
        return torch.cat([self._compute(half) for half in batch.chunk(2)])
