"""The optimiser and its schedule, whether built in or the user's own."""

import inspect
import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import torch
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ensunc.config.settings import Settings
from ensunc.errors import InputError
from ensunc.models.device import CPU
from ensunc.models.networks import Network
from ensunc.models.tensors import State
from ensunc.storage.files import to_json
from ensunc.training.task import Task


def rate_factor(settings: Settings, epochs_done: float) -> float:
    """What a built-in schedule multiplies the learning rate by."""
    assert settings.epochs
    if settings.schedule != "cosine":
        return 1.0
    return (1 + math.cos(math.pi * epochs_done / settings.epochs)) / 2


def weights_and_biases(net: Network) -> tuple[list[torch.nn.Parameter], list[torch.nn.Parameter]]:
    """Split the trainable parameters. Weight decay on a bias would spoil the calibration."""
    trainable = {name: p for name, p in net.named_parameters() if p.requires_grad}
    weights = [p for name, p in trainable.items() if "bias" not in name]
    return weights, [p for name, p in trainable.items() if "bias" in name]


class ScheduledOptimizer:
    """An optimiser whose learning rate follows the user's scheduler, or else a built-in schedule.

    A scheduler's state is not stored. Building it anew and replaying its steps restores it.
    """

    def __init__(self, task: Task, net: Network, device: torch.device) -> None:
        self.settings, self.steps_per_epoch = task.spec.settings, task.steps_per_epoch
        if task.code.optimizer:
            self.optimizer = _users_optimizer(task, net)
        else:
            self.optimizer = _built_in_optimizer(net, self.settings, device)
        self.initial_rates = [group.get("lr", 0.0) for group in self.optimizer.param_groups]
        self.scheduler = _users_scheduler(task, self.optimizer) if task.code.schedule else None

    def before_step(self, factor: float) -> None:
        if self.settings.schedule == "cosine":
            for group, rate in zip(self.optimizer.param_groups, self.initial_rates, strict=True):
                group["lr"] = rate * factor

    def after_step(self) -> None:
        if self.scheduler and not isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step()

    def after_epoch(self, validation_loss: SupportsFloat) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(validation_loss)

    def replay(self, validation_losses: Sequence[float]) -> list[list[float]]:
        """Take the scheduler through these epochs, and return the rates at the end of each."""
        rates = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            for loss in validation_losses if self.scheduler else ():
                for _ in range(self.steps_per_epoch):
                    self.after_step()
                self.after_epoch(loss)
                rates.append([float(group["lr"]) for group in self.optimizer.param_groups])
        return rates

    def whole_state(self) -> State:
        """The optimiser's state, whatever it holds: its tensors, and the rest as bytes of JSON."""
        tensors: State = {}
        text = to_json(_without_tensors(self.optimizer.state_dict(), tensors))
        return tensors | {"json": torch.tensor(list(text.encode()), dtype=torch.uint8)}

    def load_whole_state(self, state: State) -> None:
        stored = _with_tensors(json.loads(bytes(state["json"].tolist())), state)
        self.optimizer.load_state_dict(stored)
        for parameter, values in self.optimizer.state.items():
            for key, value in values.items():  # Fused optimisers need the parameter's layout.
                if torch.is_tensor(value) and value.ndim > 1 and value.shape == parameter.shape:
                    values[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def _built_in_optimizer(
    net: Network, settings: Settings, device: torch.device
) -> torch.optim.Optimizer:
    assert settings.learning_rate is not None
    rate = settings.learning_rate
    fused = device.type in ("cpu", "cuda")
    if settings.optimizer == "sgd":
        trainable = [p for p in net.parameters() if p.requires_grad]
        sgd = torch.optim.SGD(trainable, rate, momentum=0.9, fused=fused)
        for p in trainable:  # Fused SGD leaves these unwritten if a scaler skips the first step.
            sgd.state[p]["momentum_buffer"] = torch.zeros_like(p)
        return sgd
    weights, biases = weights_and_biases(net)
    groups: list[dict[str, object]] = [
        {"params": weights, "weight_decay": settings.weight_decay},
        {"params": biases, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, rate, fused=fused)


def _users_optimizer(task: Task, net: Network) -> torch.optim.Optimizer:
    build = task.code.optimizer
    assert build is not None
    module = getattr(net, "module", net)
    named = [(name, p) for name, p in module.named_parameters() if p.requires_grad]
    signature = _require_arguments(build, 1, "optimizer", "parameters: torch.optim.SGD(parameters)")
    wants_names = "named_parameters" in signature.parameters
    optimizer = build(named if wants_names else [p for _, p in named])
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise InputError(
            f"`optimizer` returned a {type(optimizer).__name__}. Return a torch.optim.Optimizer."
        )
    updated = {p for group in optimizer.param_groups for p in group["params"]}
    if not updated <= {p for _, p in named}:
        raise InputError(
            "`optimizer` returned an optimiser of another network's parameters. Build a new one "
            "from the parameters that the function is given."
        )
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise InputError(
            f"{type(optimizer).__name__} needs a closure for each step, which training does not "
            "give. Choose another `optimizer`, or write a loop with a loss from ensunc.nn."
        )
    return optimizer


def _users_scheduler(task: Task, optimizer: torch.optim.Optimizer) -> LRScheduler:
    build, epochs = task.code.schedule, task.spec.settings.epochs
    assert build is not None and epochs
    example = "optimizer, steps: CosineAnnealingLR(optimizer, steps)"
    _require_arguments(build, 2, "schedule", example)
    try:
        scheduler = build(optimizer, epochs * task.steps_per_epoch)
    except TypeError as error:
        raise InputError(
            f"`schedule` failed when it was given the optimiser and the number of steps ({error}). "
            f"Give a function such as lambda {example}."
        ) from error
    if not isinstance(scheduler, LRScheduler) or scheduler.optimizer is not optimizer:
        raise InputError(
            f"`schedule` returned a {type(scheduler).__name__}. Return a scheduler from "
            "torch.optim.lr_scheduler, such as LambdaLR, for the optimiser that it is given."
        )
    return scheduler


def _require_arguments(function: Any, count: int, name: str, example: str) -> inspect.Signature:
    signature = inspect.signature(function)
    try:
        signature.bind(*[None] * count)
    except TypeError as error:
        raise InputError(
            f"`{name}` cannot be called as it must be ({error}). Give a function such as "
            f"lambda {example}."
        ) from None
    return signature


def describe_optimizer(task: Task) -> list[object]:
    """Describe what the user's optimiser and schedule do, for a fingerprint.

    Their source would not do, since it hides the values of variables. Only arguments that differ
    from their defaults count, so that one which a later torch adds changes nothing.
    """
    scheduled = ScheduledOptimizer(task, task.spec.build([0], CPU), CPU)
    kind = type(scheduled.optimizer)
    arguments = inspect.signature(kind).parameters

    def changed(group: Mapping[str, Any]) -> Iterator[str]:
        yield f"{sum(p.numel() for p in group['params'])} parameters"
        for name in sorted(group.keys() & arguments.keys() - {"params", "fused", "foreach"}):
            if not callable(group[name]) and group[name] != arguments[name].default:
                yield f"{name}={group[name]}"

    groups = [list(changed(group)) for group in scheduled.optimizer.param_groups]
    rates = scheduled.replay([0.0] * (task.spec.settings.epochs or 0))
    return [kind.__name__, groups, [f"{rate:.5g}" for of_epoch in rates for rate in of_epoch]]


def _without_tensors(value: object, tensors: State) -> object:
    """Put a nested value in a form that JSON keeps exactly, and move its tensors to `tensors`."""
    if isinstance(value, torch.Tensor):
        name = str(len(tensors))
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, Mapping):
        return {"dict": [[key, _without_tensors(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_without_tensors(item, tensors) for item in value]
    return value


def _with_tensors(value: object, tensors: State) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": items}:
            return {key: _with_tensors(item, tensors) for key, item in items}
        case list():
            return [_with_tensors(item, tensors) for item in value]
    return value
