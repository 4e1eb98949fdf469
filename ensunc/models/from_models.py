"""Make a dataset of predictions from torch modules that were trained elsewhere."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain

import numpy as np
import torch
import xarray as xr
from torch import nn
from torch.nn.modules.dropout import _DropoutNd
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from ensunc.data.labels import as_text
from ensunc.errors import InputError, require_at_least, warn
from ensunc.hints import Array, ArrayLike, Device, Indexable
from ensunc.inputs.items import ID_KEYS, fields_of, input_of
from ensunc.models.device import CPU, choose_device
from ensunc.models.seeds import seeded
from ensunc.predictions.arrays import from_arrays
from ensunc.predictions.dataset import to_numpy

_BATCH_SIZE = 64
_SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


def from_models(
    models: nn.Module | Sequence[nn.Module],
    x: Array | Indexable | DataLoader,
    cases: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    dropout: int = 0,
    device: Device | None = None,
    *,
    findings: Sequence[str] | None = None,
) -> xr.Dataset | xr.DataTree:
    """Predict with trained torch modules, each of which is one member of an ensemble.

    The modules keep their weights, devices and training modes.

    Parameters
    ----------
    models : torch.nn.Module or sequence of them
        Each returns logits (case, class), or one logit per case for two classes. Outputs that are
        already distributions, or that come from a final `nn.Sigmoid`, are used as they are.
    x : tensor, array, Dataset or DataLoader
        The inputs, with cases along the first axis. If an item is a tuple, its first tensor is the
        input. If it is a dict, `image`, `pixel_values` or `x` is the input and `case` is its id.
    cases : array_like, optional
        The ids of the cases. Without ids, cases are matched with grades by position.
    classes : array_like, optional
        The names of the classes. Without names, classes are matched by position.
    dropout : int, default 0
        Sample this many members from each module, with only its dropout layers in training mode.
        The samples are the same in every call.
    device : str or torch.device, optional
        Where to run. By default, each module runs where it is.
    findings : sequence of str, optional
        The names of a multi-label module's outputs, each a logit or from a final `nn.Sigmoid`.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        `probability` (member, case, class). With `findings`, a tree with one such dataset for each.

    Examples
    --------
    >>> net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 3))
    >>> dict(from_models(net, torch.randn(10, 4), dropout=5).sizes)
    {'member': 5, 'case': 10, 'class': 3}
    """
    require_at_least("`dropout`, the number of samples from each module,", dropout, 0)
    modules = [_on_device(module, device) for module in _as_module_list(models)]
    members = [module for module in modules for _ in range(max(1, dropout))]
    outputs: list[list[torch.Tensor]] = [[] for _ in members]
    ids: list[str] = []
    with ExitStack() as restore, torch.no_grad():
        for module in modules:
            restore.enter_context(_prediction_mode(module, bool(dropout)))
        for used_device in {CPU, *map(_device_of, modules)}:
            restore.enter_context(seeded(0, used_device))
        for batch in _batches(x):
            ids += _ids_in(batch)
            for member_outputs, module in zip(outputs, members, strict=True):
                member_outputs.append(_forward(module, input_of(batch)))
    if not outputs[0]:
        raise InputError("The inputs hold no cases. Pass at least one.")
    if dropout > 1:
        _require_variation(modules, outputs[::dropout], outputs[1::dropout])
    if not ids:
        _require_order(x, n_cases=sum(map(len, outputs[0])))
    elif cases is not None and list(as_text(to_numpy(cases))) != ids:
        raise InputError(
            "The inputs carry other ids than `cases`, or in another order. Leave `cases` out."
        )
    cases = ids or cases
    member_ids = range(len(members))
    by_member = list(zip(map(torch.cat, outputs), members, strict=True))
    if findings is not None:
        positive = [out if _ends_in_sigmoid(module) else out.sigmoid() for out, module in by_member]
        return from_arrays(
            positive=positive, findings=findings, cases=cases, classes=classes, members=member_ids
        )
    logits = [_as_logits(out, module) for out, module in by_member]
    ds = from_arrays(logits=logits, cases=cases, classes=classes, members=member_ids)
    if dropout:
        ds.attrs["dropout"] = dropout
    return ds


def _as_module_list(models: nn.Module | Sequence[nn.Module]) -> list[nn.Module]:
    modules = list(models) if isinstance(models, nn.ModuleList | list | tuple) else [models]
    checked = [module for module in modules if isinstance(module, nn.Module)]
    if not modules or len(checked) < len(modules):
        raise InputError("`models` must be a trained torch.nn.Module, or a list of them.")
    return checked


def _device_of(module: nn.Module) -> torch.device:
    tensor = next(chain(module.parameters(), module.buffers()), None)
    return CPU if tensor is None else tensor.device


def _on_device(module: nn.Module, requested: Device | None) -> nn.Module:
    """Return the module on the device. Moving a module changes it, so a copy is moved."""
    if requested is None:
        return module
    # A tensor's device has an index, as the module's has: "cuda" becomes "cuda:0".
    device = torch.empty(0, device=choose_device(requested)).device
    return module if device == _device_of(module) else copy.deepcopy(module).to(device)


@contextmanager
def _prediction_mode(module: nn.Module, dropout: bool) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    dropout_layers = [layer for layer in modes if isinstance(layer, _DropoutNd) and layer.p > 0]
    if dropout and not dropout_layers:
        raise InputError(
            f"{type(module).__name__} has no nn.Dropout layer with p above 0 that can be switched "
            "on. Pass it uncompiled, or leave `dropout` out and pass several modules."
        )
    # The fast path of torch's transformer layers would skip their dropout.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(fast_path and not dropout)
        for layer in modes:
            layer.training = dropout and layer in dropout_layers
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        for layer, training in modes.items():
            layer.training = training


def _batches(x: Array | Indexable | DataLoader) -> Iterable[object]:
    if isinstance(x, DataLoader):
        return x
    if hasattr(x, "shape"):
        values = x if isinstance(x, torch.Tensor) else np.asarray(x)
        return (values[start : start + _BATCH_SIZE] for start in range(0, len(values), _BATCH_SIZE))
    return DataLoader(x, _BATCH_SIZE)  # type: ignore[arg-type]


def _ids_in(batch: object) -> list[str]:
    fields = fields_of(batch)
    for key in ID_KEYS:
        if key in fields:
            return list(as_text(to_numpy(fields[key])))
    return []


def _require_order(x: object, n_cases: int) -> None:
    """Refuse a DataLoader that shuffles or drops cases, since they are matched by position."""
    if not isinstance(x, DataLoader):
        return
    sampler = getattr(x.batch_sampler, "sampler", x.batch_sampler or x.sampler)
    if isinstance(sampler, _SHUFFLING) or not _is_in_order(x, sampler):
        raise InputError(
            "The DataLoader shuffles, so its cases cannot be matched with their grades. Pass "
            "shuffle=False, or its dataset."
        )
    if x.drop_last and n_cases < len(x.sampler):  # type: ignore[arg-type]
        raise InputError("The DataLoader drops its last cases. Pass drop_last=False.")


def _is_in_order(loader: DataLoader, sampler: Iterable[ArrayLike]) -> bool:
    if isinstance(loader.dataset, IterableDataset):
        return True
    order = np.hstack([np.asarray(rows) for rows in sampler])
    return bool((np.diff(order) > 0).all())


def _require_variation(
    modules: list[nn.Module], firsts: list[list[torch.Tensor]], seconds: list[list[torch.Tensor]]
) -> None:
    for module, first, second in zip(modules, firsts, seconds, strict=True):
        if all(map(torch.equal, first, second)):
            raise InputError(
                f"The samples of {type(module).__name__} are all the same, so none of its "
                "nn.Dropout layers is in use. Replace any F.dropout by such a layer."
            )


def _forward(module: nn.Module, batch: object) -> torch.Tensor:
    x = batch if isinstance(batch, torch.Tensor) else torch.tensor(to_numpy(batch))
    dtype = x.dtype
    if x.is_floating_point():
        dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), dtype)
    out = module(x.to(_device_of(module), dtype, copy=True))  # The module may change its input.
    if isinstance(out, Mapping):
        out = out.get("logits")
    if isinstance(out, tuple | list):
        out = out[0]
    if not isinstance(out, torch.Tensor) or out.ndim not in (1, 2) or len(out) != len(x):
        raise InputError(
            f"{type(module).__name__} returned {getattr(out, 'shape', type(out))} for {len(x)} "
            "cases. Wrap it so that it returns logits (case, class)."
        )
    return out.reshape(len(x), -1).cpu().double()


def _as_logits(out: torch.Tensor, module: nn.Module) -> torch.Tensor:
    """Convert outputs (case, output) to logits (case, class), whether or not they are logits."""
    in_unit_interval = bool(((out >= 0) & (out <= 1)).all())
    is_sigmoid = in_unit_interval and _ends_in_sigmoid(module)
    # The logits of a few cases may all lie between 0 and 1 by chance.
    is_suspicious = in_unit_interval and len(out) >= 20
    if out.shape[1] > 1:
        if in_unit_interval and bool(((out.sum(1) - 1).abs() < 0.01).all()):
            return out.log()
        if is_sigmoid:
            raise InputError(
                f"{type(module).__name__} gives a sigmoid for each output, which a softmax would "
                "distort. Name them with `findings`."
            )
        if is_suspicious:
            warn(
                f"Every output of {type(module).__name__} lies between 0 and 1, and they are "
                "taken for logits. If they are sigmoids, end it in nn.Sigmoid and give `findings`."
            )
        return out
    if is_sigmoid:
        return torch.cat([1 - out, out], dim=1).log()
    if is_suspicious:
        warn(
            f"Every output of {type(module).__name__} lies between 0 and 1, and is taken for a "
            "logit. If it is a probability, end the module with nn.Sigmoid, or return the logit."
        )
    return torch.cat([torch.zeros_like(out), out], dim=1)


def _ends_in_sigmoid(module: nn.Module) -> bool:
    return isinstance(list(module.modules())[-1], nn.Sigmoid)
