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

_DAMPING = 0.3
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
    """Perceptrons side by side, as batched matrix products. Every tensor starts with `member`.

    With `shortcut`, a linear map of the input is added to a damped perceptron. Simple trends are
    then learnt before noise is, which matters when early stopping comes within a few epochs.

    An output with a `gain` under 1 depends that much less on the input, and its constant learns
    that much faster: on wide inputs, a panel's mixture would otherwise overfit before its grades
    are learnt.
    """

    def __init__(
        self,
        widths: Sequence[int],
        seeds: Sequence[int],
        scaled: bool,
        shortcut: bool,
        gain: torch.Tensor,
    ) -> None:
        super().__init__()
        self.gain = nn.Buffer(gain, persistent=False)
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]

        def uniform(rows: int, columns: int, bound: float) -> torch.Tensor:
            own = (
                torch.empty(rows, columns).uniform_(-bound, bound, generator=g) for g in generators
            )
            return torch.stack(list(own))

        self.weights = nn.ParameterList(uniform(a, b, a**-0.5) for a, b in pairwise(widths))
        self.biases = nn.ParameterList(uniform(1, b, a**-0.5) for a, b in pairwise(widths))
        self.biases[-1].data *= gain
        linear = torch.zeros(len(seeds), widths[0], widths[-1])
        self.shortcut = nn.Parameter(linear) if shortcut and len(widths) > 2 else None
        self.scaled = scaled
        if scaled:
            self.centre = nn.Buffer(torch.zeros(len(seeds), 1, widths[0]))
            self.scale = nn.Buffer(torch.ones(len(seeds), 1, widths[0]))

    def forward(self, x: torch.Tensor, prelogits: bool = False) -> torch.Tensor:
        inner = x = (x - self.centre) / self.scale if self.scaled else x
        *hidden, (weight, bias) = zip(self.weights, self.biases, strict=True)
        for inner_weight, inner_bias in hidden:
            inner = torch.baddbmm(inner_bias, inner, inner_weight).relu_()
        if prelogits:
            return inner
        out = torch.bmm(inner, weight)
        if self.shortcut is not None:
            out = torch.baddbmm(out, x, self.shortcut, beta=_DAMPING)
        return torch.addcmul(bias / self.gain, out, self.gain)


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
                f"({len(batch)}, {self.outputs}) were expected. Give its last layer as many "
                "outputs "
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
            gain = torch.ones(self.outputs)
            if settings.method == "panel":
                grades = (self.outputs - 1 - 2 * settings.components) // (1 + settings.components)
                gain[grades:] = settings.mixture_gain or 1.0
            return Stack(
                widths, seeds, settings.reads != "input", bool(settings.shortcut), gain
            ).to(device)
        with seeded(seeds[0], torch.device("cpu")):
            net = Single(self._module(), self.outputs).to(device)
        return net.to(memory_format=torch.channels_last) if net.channels_last else net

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
                "The saved weights do not fit this network. Pass the function used in training. "
                f"{error}"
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
