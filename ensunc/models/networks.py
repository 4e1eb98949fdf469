"""The torch modules that hold members. Each maps inputs (member, case, ...) to outputs.

`stacked` returns a network's state with `member` as the first axis of every tensor, and
`unstacked` undoes that.
"""

import inspect
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import torch
from torch import nn

from ensunc.errors import InputError, format_list
from ensunc.models.backbone import FrameStacks
from ensunc.models.tensors import FILLED, MASKS, Batch, State

DAMPING = 0.3


class BatchedMLP(nn.Module):
    """One multilayer perceptron for each member, all run at once as batched matrix products.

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
        self.bias_divisor = nn.Buffer(torch.where(gain > 0, gain, 1), persistent=False)
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]

        def uniform(rows: int, columns: int, bound: float) -> torch.Tensor:
            drawn = torch.empty(len(generators), rows, columns)
            for member_values, generator in zip(drawn, generators, strict=True):
                member_values.uniform_(-bound, bound, generator=generator)
            return drawn

        self.weights = nn.ParameterList(uniform(a, b, a**-0.5) for a, b in pairwise(widths))
        self.biases = nn.ParameterList(uniform(1, b, a**-0.5) for a, b in pairwise(widths))
        self.biases[-1].data *= self.bias_divisor
        linear = torch.zeros(len(seeds), widths[0], widths[-1])
        self.shortcut = nn.Parameter(linear) if shortcut and len(widths) > 2 else None
        self.scaled = scaled
        if scaled:
            self.centre = nn.Buffer(torch.zeros(len(seeds), 1, widths[0]))
            self.scale = nn.Buffer(torch.ones(len(seeds), 1, widths[0]))

    def forward(self, batch: Batch, prelogits: bool = False) -> torch.Tensor:
        (x,) = batch.values()
        if self.scaled:
            x = (x - self.centre) / self.scale
        activations = x
        *hidden, (weight, bias) = zip(self.weights, self.biases, strict=True)
        for hidden_weight, hidden_bias in hidden:
            activations = torch.baddbmm(hidden_bias, activations, hidden_weight).relu_()
        if prelogits:
            return activations
        out = torch.bmm(activations, weight)
        if self.shortcut is not None:
            out = torch.baddbmm(out, x, self.shortcut, beta=DAMPING)
        return torch.addcmul(bias / self.bias_divisor, out, self.gain)

    def standardise(self, row: int, x: torch.Tensor) -> None:
        """Scale one member's input by the statistics of `x` (case, feature)."""
        std, self.centre[row] = torch.std_mean(x, dim=0)
        # A unit that hardly fired in training must not be blown up when it does.
        self.scale[row] = std.clamp(min=0.1 * std.mean() + 1e-8)

    def stacked(self, state: State) -> State:
        return state

    def unstacked(self, state: State) -> State:
        return state


def gains_of(widths: Sequence[int]) -> list[float]:
    """Factors that give each part of an input as much variance as its widest has.

    Otherwise a table's one informative column would be swamped by a thousand features of an image.
    """
    return [(max(widths) / width) ** 0.5 for width in widths]


class ConcatFeatures(nn.Module):
    """Joins a backbone's image features with tabular features, and passes them to a head."""

    def __init__(self, embedder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.embedder, self.head = embedder, head

    def forward(self, *parts: torch.Tensor | FrameStacks) -> torch.Tensor:
        rows = [self._as_rows(part) for part in parts]
        gains = gains_of([row.shape[1] for row in rows])
        return self.head(torch.cat([x * gain for x, gain in zip(rows, gains, strict=True)], dim=1))

    def _as_rows(self, part: torch.Tensor | FrameStacks) -> torch.Tensor:
        if isinstance(part, torch.Tensor) and part.ndim <= 2:
            return part
        return self.embedder(part).float()


class SingleMember(nn.Module):
    """One member of any architecture, with batch statistics of its own.

    `outputs` is the shape of one case's outputs. Its module gets the parts `integers` as int64, and
    the others as float32. A module that is `on_backbone` gets stacks of frames as `FrameStacks`.
    """

    def __init__(
        self,
        module: nn.Module,
        outputs: tuple[int, ...],
        integers: Collection[str] = (),
        layout: torch.memory_format = torch.contiguous_format,
        on_backbone: bool = False,
    ) -> None:
        super().__init__()
        self.on_backbone = on_backbone
        self.module, self.outputs, self.integers = module, outputs, integers
        # A user's module may call .view(), which needs the usual order in memory.
        self.layout = layout

    def forward(self, batch: Batch, prelogits: bool = False) -> torch.Tensor:
        parts = {name: self._argument(name, batch) for name in batch if name not in (FILLED, MASKS)}
        cases = next(iter(batch.values())).shape[1]
        out = self._prelogits(parts) if prelogits else self._logits(parts, cases)
        return out[None].float()

    def _argument(self, name: str, batch: Batch) -> torch.Tensor | FrameStacks:
        typed = batch[name][0].long() if name in self.integers else batch[name][0].float()
        layout = self.layout if typed.ndim == 4 else torch.contiguous_format
        typed = typed.contiguous(memory_format=layout)
        if self.on_backbone and typed.ndim == 5 and FILLED in batch:
            return FrameStacks(typed, batch[FILLED][0])
        return typed

    def _logits(self, parts: Mapping[str, object], cases: int) -> torch.Tensor:
        out = call_module(self.module, parts)
        if isinstance(out, Mapping):  # As Hugging Face models return them.
            out = out.get("logits", out)
        expected = (cases, *self.outputs)
        if not isinstance(out, torch.Tensor) or out.shape != expected:
            raise InputError(
                f"The network returned {getattr(out, 'shape', type(out))} where logits of shape "
                f"{expected} were expected. Give its last layer as many outputs as the function "
                "is called with."
            )
        return out

    def _prelogits(self, parts: Mapping[str, object]) -> torch.Tensor:
        received: list[torch.Tensor] = []
        layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        if not layers:
            raise InputError(
                "Prelogits are the input of the last nn.Linear, and this network has none. Add one."
            )
        with layers[-1].register_forward_pre_hook(lambda _, inputs: received.append(inputs[0])):
            call_module(self.module, parts)
        return received[-1]

    def stacked(self, state: State) -> State:
        return {name: tensor[None] for name, tensor in state.items()}

    def unstacked(self, state: State) -> State:
        return {name: tensor[0] for name, tensor in state.items()}


Network = BatchedMLP | SingleMember


class MemberOutputs(nn.Module):
    """An encoder's module and the members behind it. Network i holds `sizes[i]` members."""

    def __init__(
        self, encoder: nn.Module, nets: Sequence[Network], sizes: list[int], prelogits: bool
    ) -> None:
        super().__init__()
        self.encoder, self.nets = encoder, nn.ModuleList(nets)
        self.sizes, self.prelogits = sizes, prelogits

    def forward(self, parts: Batch) -> torch.Tensor:
        return self.read(self.encoder(parts))

    def read(self, batch: Batch) -> torch.Tensor:
        """Return the outputs (member, case, output) for a batch that is encoded already."""
        members = sum(self.sizes)
        shares = {
            name: x.expand(members, *x.shape[1:]).split(self.sizes) for name, x in batch.items()
        }
        # Each gets a copy, since a user's network may change its input in place.
        outputs = [
            net({name: x[i].clone() for name, x in shares.items()}, self.prelogits)
            for i, net in enumerate(self.nets)
        ]
        return torch.cat(outputs)


def call_module(module: nn.Module, parts: Mapping[str, object]) -> object:
    """Several parts go by name if the module knows their names, and otherwise in order."""
    if len(parts) > 1:
        arguments = inspect.signature(module.forward).parameters
        kinds = {argument.kind for argument in arguments.values()}
        if inspect.Parameter.VAR_KEYWORD in kinds or parts.keys() <= arguments.keys():
            return module(**parts)
        if len(arguments) < len(parts) and inspect.Parameter.VAR_POSITIONAL not in kinds:
            raise InputError(
                f"The inputs have the parts {format_list(parts)}, and the network's forward takes "
                f"{format_list(arguments)}. Give it an argument for each."
            )
    return module(*parts.values())
