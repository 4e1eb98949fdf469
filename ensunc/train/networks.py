"""Members as one module from (member, case, ...) to (member, case, output)."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from ensunc.errors import InputError
from ensunc.train.backbone import Backbone, Embedder
from ensunc.train.settings import Settings
from ensunc.train.tensors import State

Factory = Callable[..., nn.Module]
# Threads share torch's random state, and a Dask worker may run members in several.
_RANDOM_STATE = threading.RLock()


def member_seed(seed: int, member: int, *more: int) -> int:
    """A function of the member's index alone, so it is the same wherever the member runs."""
    return int(np.random.SeedSequence(seed, spawn_key=(member, *more)).generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a while, and give the user's own random state back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with _RANDOM_STATE, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield


class Stack(nn.Module):
    """Perceptrons side by side, as batched matrix products. Every tensor starts with `member`."""

    def __init__(self, widths: Sequence[int], seeds: Sequence[int], scaled: bool) -> None:
        super().__init__()
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]

        def uniform(rows: int, columns: int, bound: float) -> torch.Tensor:
            return torch.stack(
                [
                    torch.empty(rows, columns).uniform_(-bound, bound, generator=g)
                    for g in generators
                ]
            )

        self.weights = nn.ParameterList(uniform(a, b, a**-0.5) for a, b in pairwise(widths))
        self.biases = nn.ParameterList(uniform(1, b, a**-0.5) for a, b in pairwise(widths))
        self.scaled = scaled
        if scaled:
            self.centre = nn.Buffer(torch.zeros(len(seeds), 1, widths[0]))
            self.scale = nn.Buffer(torch.ones(len(seeds), 1, widths[0]))

    def forward(self, x: torch.Tensor, prelogits: bool = False) -> torch.Tensor:
        if self.scaled:
            x = (x - self.centre) / self.scale
        *hidden, (weight, bias) = zip(self.weights, self.biases, strict=True)
        for inner_weight, inner_bias in hidden:
            x = torch.baddbmm(inner_bias, x, inner_weight).relu_()
        return x if prelogits else torch.baddbmm(bias, x, weight)


class Single(nn.Module):
    """One member of any architecture, with batch statistics of its own."""

    def __init__(self, module: nn.Module, outputs: int) -> None:
        super().__init__()
        self.module, self.outputs = module, outputs

    def forward(self, x: torch.Tensor, prelogits: bool = False) -> torch.Tensor:
        batch = (
            x[0].contiguous(memory_format=torch.channels_last)
            if x.ndim == 5 and self.channels_last
            else x[0]
        )
        if prelogits:
            return self._prelogits(batch)[None].float()
        out = self.module(batch)
        if not isinstance(out, torch.Tensor) or out.shape != (len(batch), self.outputs):
            raise InputError(
                f"The network returned {getattr(out, 'shape', type(out))} where logits of shape "
                f"({len(batch)}, {self.outputs}) were expected. Give its last layer as many outputs "
                "as the function is called with."
            )
        return out[None].float()

    @property
    def channels_last(self) -> bool:
        # A user's module may call .view(), which fails on channels-last tensors.
        return isinstance(self.module, nn.Sequential) and isinstance(self.module[0], Embedder)

    def _prelogits(self, batch: torch.Tensor) -> torch.Tensor:
        seen: list[torch.Tensor] = []
        layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        if not layers:
            raise InputError(
                "Prelogits are the input of the last nn.Linear, and this network has none. Add one."
            )
        with layers[-1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self.module(batch)
        return seen[-1]


Network = Stack | Single


@dataclass(frozen=True)
class Blueprint:
    """How to build any member. `shape` is that of one input."""

    settings: Settings
    shape: tuple[int, ...]
    outputs: int
    source: Backbone | Factory | None = None

    def build(self, members: Sequence[int], device: torch.device) -> Network:
        settings = self.settings
        seeds = [member_seed(settings.seed, member) for member in members]
        if settings.is_head:
            widths = (*self.shape, *(settings.hidden or ()), self.outputs)
            return Stack(widths, seeds, scaled=settings.reads != "input").to(device)
        with seeded(seeds[0], torch.device("cpu")):
            net = Single(self._module(), self.outputs).to(device)
        return net.to(memory_format=torch.channels_last) if net.channels_last else net  # type: ignore[call-overload]

    def _module(self) -> nn.Module:
        example = torch.zeros(2, *self.shape)
        if isinstance(self.source, Backbone):
            layers: list[nn.Module] = [self.source.module(centre=False)]
            for width in self.settings.hidden or ():
                layers += [nn.LazyLinear(width), nn.ReLU()]
            module: nn.Module = nn.Sequential(*layers, nn.LazyLinear(self.outputs))
        else:
            assert self.source is not None
            takes_size = len(inspect.signature(self.source).parameters) > 0
            module = self.source(self.outputs) if takes_size else self.source()
            if not isinstance(module, nn.Module):
                raise InputError(
                    f"network returned a {type(module).__name__}. Return a new torch.nn.Module."
                )
        if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
            with torch.no_grad():
                module.eval()(example)
        return module

    def restore(self, states: dict[int, State], device: torch.device) -> Network:
        """A network of trained members, ready to predict."""
        net = self.build(list(states), device)
        first = next(iter(states.values()))
        try:
            load_stacked(
                net, {name: torch.stack([s[name] for s in states.values()]) for name in first}
            )
        except RuntimeError as error:
            raise InputError(
                f"The saved weights do not fit this network. Pass the function used in training. {error}"
            ) from error
        return net.eval().requires_grad_(False)

    def stacks(self, members: Sequence[int]) -> list[list[int]]:
        return (
            [list(members)]
            if self.settings.is_head and members
            else [[member] for member in members]
        )


def stacked(net: Network, state: State) -> State:
    """A state whose tensors all start with `member`, for either kind of network."""
    return (
        state if isinstance(net, Stack) else {name: tensor[None] for name, tensor in state.items()}
    )


def unstacked(net: Network, state: State) -> State:
    return state if isinstance(net, Stack) else {name: tensor[0] for name, tensor in state.items()}


def load_stacked(net: Network, state: State) -> None:
    net.load_state_dict(unstacked(net, state))
