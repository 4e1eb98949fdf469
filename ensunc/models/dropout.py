"""Put a module in evaluation mode for a while, except for its dropout if that is to be sampled."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules.dropout import _DropoutNd
from torch.overrides import TorchFunctionMode

_DROPOUT_FUNCTIONS = (
    functional.dropout,
    functional.dropout1d,
    functional.dropout2d,
    functional.dropout3d,
    functional.alpha_dropout,
    functional.feature_alpha_dropout,
)


class _DropoutOn(TorchFunctionMode):
    """Switches on every call of `F.dropout`, without putting the module that calls it in training.

    Training mode would also change batch normalisation, and whatever else a module does in it.
    """

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if func in _DROPOUT_FUNCTIONS:
            kwargs = kwargs | {"training": True}
        return func(*args, **kwargs)


@contextmanager
def prediction_mode(modules: Sequence[nn.Module], dropout: bool) -> Iterator[None]:
    modes = {layer: layer.training for module in modules for layer in module.modules()}
    # The fast path of torch's transformer layers would skip their dropout.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(fast_path and not dropout)
        for layer in modes:
            layer.training = dropout and isinstance(layer, _DropoutNd)
        with _DropoutOn() if dropout else nullcontext():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        for layer, training in modes.items():
            layer.training = training
