"""The description from which any member's network is built or restored."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from ensunc.config.code import CUSTOM
from ensunc.config.settings import Settings
from ensunc.errors import InputError, warn
from ensunc.hints import NetworkFactory
from ensunc.models.backbone import Backbone
from ensunc.models.device import CPU, autocast_dtype, image_layout
from ensunc.models.networks import BatchedMLP, ConcatFeatures, Network, SingleMember, call_module
from ensunc.models.seeds import member_seed, seeded
from ensunc.models.tensors import State
from ensunc.models.unet import UNet

# The shape of one case in each part of a batch.
Shapes = dict[str, tuple[int, ...]]
# A class gets the number of outputs under one of these names, or else as its first argument.
_OUTPUT_ARGUMENTS = (
    "outputs",
    "num_classes",
    "n_classes",
    "num_outputs",
    "n_outputs",
    "out_features",
)


@dataclass(frozen=True)
class NetworkSpec:
    """How to build a member's network.

    `gains` has a factor for each output (see `BatchedMLP`). `source` is the backbone or the user's
    function, and None for a head or the U-Net. `integers` names the parts that a user's module
    needs as int64.
    """

    settings: Settings
    shapes: Shapes
    gains: Sequence[float]
    source: Backbone | NetworkFactory | None = None
    integers: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a case in the first part, which for a head is the only one."""
        return next(iter(self.shapes.values()))

    @property
    def is_custom(self) -> bool:
        return self.source is not None and not isinstance(self.source, Backbone)

    @property
    def outputs(self) -> int:
        return len(self.gains)

    @property
    def widths(self) -> tuple[int, ...]:
        """The widths of a head's layers, from its input to its outputs."""
        return (*self.shape, *(self.settings.hidden or ()), self.outputs)

    def half(self, device: torch.device) -> torch.dtype | None:
        """A user's network gets half precision only on request, since it rounds raw inputs."""
        if self.settings.is_head or (self.is_custom and self.settings.precision == "auto"):
            return None
        return autocast_dtype(device, self.settings.precision)

    def stacks(self, members: Sequence[int]) -> list[list[int]]:
        """Group the members into stacks, each of which runs as one network."""
        if self.settings.is_head and members:
            return [list(members)]
        return [[member] for member in members]

    def build(self, members: Sequence[int], device: torch.device) -> Network:
        settings = self.settings
        seeds = [member_seed(settings.seed, member) for member in members]
        if self.source is None and not settings.on_masks:
            gain = torch.tensor(self.gains, dtype=torch.float32)
            stack = BatchedMLP(
                self.widths, seeds, settings.reads_base, bool(settings.shortcut), gain
            )
            return stack.to(device)
        outputs = (self.outputs, *(settings.patch_size or ()))
        with seeded(seeds[0], CPU):
            module: nn.Module
            if self.source is None:
                module = UNet(self.shape[0], self.outputs, settings.hidden or ())
            elif isinstance(self.source, Backbone):
                module = self._initialise_lazy(self._on_backbone(self.source))
            else:
                module = self._initialise_lazy(build_from_factory(self.source, self.outputs))
                return SingleMember(module, outputs, self.integers).to(device)
        on_backbone = self.source is not None
        net = SingleMember(module, outputs, layout=image_layout(device), on_backbone=on_backbone)
        return net.to(device).to(memory_format=net.layout)

    def _on_backbone(self, backbone: Backbone) -> nn.Module:
        layers: list[nn.Module] = [backbone.module()]
        for width in self.settings.hidden or ():
            layers += [nn.LazyLinear(width), nn.ReLU()]
        layers.append(nn.LazyLinear(self.outputs))
        if len(self.shapes) > 1:
            return ConcatFeatures(layers[0], nn.Sequential(*layers[1:]))
        return nn.Sequential(*layers)

    def _initialise_lazy(self, module: nn.Module) -> nn.Module:
        if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
            example = {name: torch.zeros(2, *shape) for name, shape in self.shapes.items()}
            example |= {name: example[name].long() for name in self.integers}
            with torch.no_grad():
                call_module(module.eval(), example)
        return module

    def restore(self, states: dict[int, State], device: torch.device) -> Network:
        """A network of trained members, ready to predict."""
        net = self.build(list(states), device)
        names = next(iter(states.values()))
        try:
            stacked = {name: torch.stack([s[name] for s in states.values()]) for name in names}
            net.load_state_dict(net.unstacked(stacked))
        except RuntimeError as error:
            raise InputError(
                "The saved weights do not fit this network. Pass the function used in training. "
                f"{error}"
            ) from error
        return net.eval().requires_grad_(False)

    def layers(self) -> str:
        """A user's network as text. Fingerprints hold it, so its form never changes."""
        first, second = (self.build([member], CPU) for member in (0, 1))
        trainable = {id(p) for p in first.parameters() if p.requires_grad}
        if trainable & {id(p) for p in second.parameters()}:
            raise InputError(
                "network returns the same weights on every call, so members would share them. "
                "Build a new module each time."
            )
        if hasattr(first.module, "training_step"):
            warn(
                f"{type(first.module).__name__} is a LightningModule, and only its forward is "
                "used. Its training_step and configure_optimizers are ignored. Give `optimizer` "
                "and `schedule` here, or train it in Lightning with a loss from ensunc.nn and "
                "pass it to from_models."
            )
        last_layer = list(first.modules())[-1]
        if isinstance(last_layer, nn.Softmax | nn.Sigmoid):
            warn(
                f"The network seems to end in a {type(last_layer).__name__}, and its outputs are "
                "taken for logits. If that layer is applied to the outputs, remove it."
            )
        indented = repr(first.module).replace("\n", "\n  ")
        return f"Single(\n  (module): {indented}\n)"


def build_from_factory(factory: NetworkFactory, outputs: int) -> nn.Module:
    arguments = inspect.signature(factory).parameters
    named = [name for name in _OUTPUT_ARGUMENTS if name in arguments and isinstance(factory, type)]
    if named:
        module = factory(**{named[0]: outputs})
    elif arguments:
        module = factory(outputs)
    else:
        module = factory()
    if not isinstance(module, nn.Module):
        raise InputError(
            f"network returned a {type(module).__name__}. Return a new torch.nn.Module."
        )
    return module


def network_source(
    settings: Settings, factory: NetworkFactory | None, backbone: Backbone | None
) -> Backbone | NetworkFactory | None:
    if settings.is_head:
        return None
    if settings.network == CUSTOM and factory is None:
        raise InputError(
            "This ensemble has your own network, and code is never saved. Name its function again "
            "with `network`."
        )
    return factory if settings.network == CUSTOM else backbone
