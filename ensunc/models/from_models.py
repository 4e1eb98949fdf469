"""Make a dataset of predictions from torch modules that were trained elsewhere."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from typing import get_args

import numpy as np
import torch
import xarray as xr
from torch import nn

from ensunc.data.labels import as_text
from ensunc.data.maps import MapStore, as_volume
from ensunc.errors import InputError, format_list, require_at_least, require_one_of, warn
from ensunc.hints import ArrayLike, Device, Outputs
from ensunc.losses.base import Loss, as_scale
from ensunc.models.calling import Arguments, arguments_for, device_of, outputs_of
from ensunc.models.device import CPU, choose_device
from ensunc.models.dropout import prediction_mode
from ensunc.models.seeds import seeded
from ensunc.models.user_batches import UserCases, batches_of, ids_in, require_order
from ensunc.predictions.arrays import from_arrays
from ensunc.predictions.dataset import build_coords, checked, merge_labels, to_numpy
from ensunc.predictions.layout import DIMS, predictions_dataset

_DROPOUT_TRIES = 20
_REGRESSION = ("mean_variance", "mean_log_variance")


def from_models(
    models: nn.Module | Sequence[nn.Module],
    x: UserCases,
    cases: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    dropout: int = 0,
    device: Device | None = None,
    *,
    findings: Sequence[str] | None = None,
    loss: Loss | None = None,
    outputs: Outputs | None = None,
    inputs: int | Sequence[str] | None = None,
    members: int | None = None,
) -> xr.Dataset | xr.DataTree:
    """Predict with trained torch modules, each of which is one member of an ensemble.

    The modules keep their weights, devices and training modes.

    Parameters
    ----------
    models : torch.nn.Module or sequence of them
        Each returns logits (case, class), or one logit per case for two classes. A segmentation
        network returns them with the further axes ([z,] y, x), and class 0 is the background.
    x : tensor, array, dict, Dataset or DataLoader
        The inputs, with cases along the first axis. Of a tuple, the module gets the first tensor.
        Of a dict, such as a tokenizer's, it gets `image`, `pixel_values` or `x`, and as keywords
        the parts that its `forward` names, except for labels. A dict's `case` is the id.
    cases : array_like, optional
        The ids of the cases. Without ids, cases are matched with grades by position.
    classes : array_like, optional
        The names of the classes. Without names, classes are matched by position.
    dropout : int, default 0
        Sample this many members from each module, with its dropout layers and its calls of
        `F.dropout` switched on. All else, such as batch normalisation, is in evaluation mode. The
        samples are the same in every call.
    device : str or torch.device, optional
        Where to run. By default, each module runs where it is.
    findings : sequence of str, optional
        The names of a multi-label module's outputs, each of which is for one finding.
    loss : torch.nn.Module, optional
        The loss from `ensunc.nn` that the modules were trained with. The result is then a dataset
        of that method, as `Ensemble` gives it.
    outputs : {"logits", "probabilities", "mean_variance", "mean_log_variance"}, optional
        What the modules return. By default, outputs are logits unless they sum to 1 or come from
        a final `nn.Sigmoid`, and there is a warning if they all lie between 0 and 1. The last two
        are for regression networks. These return a measurement's mean and then its variance, or
        the logarithm of that, as two columns or as a pair of tensors.
    inputs : int or list of str, optional
        The parts of a batch that the modules get: the number of leading parts of a tuple, such as
        2 for (x, mask, y), or the keys of a dict.
    members : int, optional
        The number of members in each module, if it returns them all together. They may be a list
        of tensors, be stacked before or after the cases, or be concatenated along the cases.
        Members that are concatenated along the classes must come one after the other.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        `probability` (member, case, class). With `findings`, a tree with one such dataset for each.
        Maps are kept in a temporary file, and read as they are needed. Regression networks give
        `mean` and `variance` (member, case).

    Examples
    --------
    >>> net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 3))
    >>> dict(from_models(net, torch.randn(10, 4), dropout=5).sizes)
    {'member': 5, 'case': 10, 'class': 3}
    """
    require_at_least("`dropout`, the number of samples from each module,", dropout, 0)
    require_one_of("outputs", outputs, (None, *get_args(Outputs)))
    if members is not None:
        require_at_least("members", members, 2)
    if loss is not None:
        _check_loss(loss, findings, outputs)
    modules = [_on_device(module, device) for module in _as_module_list(models)]
    maps = MapStore()
    by_member, ids, n_cases = _predict(modules, x, dropout, inputs, members, maps, outputs)
    if not ids:
        require_order(x, n_cases)
    elif cases is not None and list(as_text(to_numpy(cases))) != ids:
        raise InputError(
            "The inputs carry other ids than `cases`, or in another order. Leave `cases` out."
        )
    cases, member_ids = ids or cases, range(len(by_member))
    if not by_member:
        if loss is not None or findings is not None:
            raise InputError("These modules return maps. Leave out `loss` and `findings`.")
        return _dataset_of_maps(maps, cases, classes)
    if outputs in _REGRESSION:
        if classes is not None or findings is not None:
            raise InputError("A regression has no `classes` or `findings`. Leave them out.")
        return _dataset_of_regression([out for out, _ in by_member], outputs, cases)
    if findings is not None:
        positive = [
            out if _are_sigmoids(out, module, outputs) else out.sigmoid()
            for out, module in by_member
        ]
        return from_arrays(
            positive=positive, findings=findings, cases=cases, classes=classes, members=member_ids
        )
    if loss is None:
        logits = [_as_logits(out, module, outputs) for out, module in by_member]
        ds = from_arrays(logits=logits, cases=cases, classes=classes, members=member_ids)
    else:
        for out, module in by_member:
            if loss.scale.continuous is None:
                _require_raw_outputs(out, module, outputs)
        ds = _dataset_of_method(loss, [out for out, _ in by_member], cases, classes)
    if dropout:
        ds.attrs["dropout"] = dropout
    return ds


def _predict(
    modules: list[nn.Module],
    x: UserCases,
    dropout: int,
    inputs: int | Sequence[str] | None,
    members: int | None,
    maps: MapStore,
    outputs: Outputs | None,
) -> tuple[list[tuple[torch.Tensor, nn.Module]], list[str], int]:
    """Return each member's outputs (case, output) with its module, any ids, and how many cases.

    Outputs that are maps are not returned. Their probabilities are added to `maps`.
    """
    n_cases, are_paired = 0, outputs in _REGRESSION
    samples = [module for module in modules for _ in range(max(1, dropout))]
    pieces: list[list[torch.Tensor]] = []
    ids: list[str] = []
    arguments: dict[nn.Module, Arguments] = {}
    with ExitStack() as restore, torch.no_grad():
        for used_device in {CPU, *map(device_of, modules)}:
            restore.enter_context(seeded(0, used_device))
        for batch in batches_of(x):
            ids += ids_in(batch)
            arguments = {module: arguments_for(module, batch, inputs) for module in modules}
            with prediction_mode(modules, bool(dropout)):
                outs = [outputs_of(each, arguments[each], members, are_paired) for each in samples]
            n_cases += outs[0].shape[1]
            if outs[0].ndim > 3:
                _store_maps(maps, outs, samples, outputs)
            else:
                pieces.append(outs)
        if not arguments:
            raise InputError("The inputs hold no cases. Pass at least one.")
        if dropout:
            for module in modules:
                _require_dropout(module, arguments[module], members, are_paired)
    by_sample = [torch.cat(batches, dim=1) for batches in zip(*pieces, strict=True)]
    joined = zip(by_sample, samples, strict=False)
    return [(out, module) for of_module, module in joined for out in of_module], ids, n_cases


def _store_maps(
    maps: MapStore, outs: list[torch.Tensor], modules: list[nn.Module], outputs: Outputs | None
) -> None:
    by_member = []
    for (out,), module in zip(outs, modules, strict=True):
        by_pixel = out.movedim(1, -1)
        p = _as_logits(by_pixel.flatten(0, -2), module, outputs).softmax(-1)
        by_member.append(p.unflatten(0, by_pixel.shape[:-1]).movedim(-1, 1).float())
    for case in torch.stack(by_member, dim=1).numpy():
        maps.append(probability=as_volume(case, 2))


def _dataset_of_maps(
    maps: MapStore, cases: ArrayLike | None, classes: ArrayLike | None
) -> xr.Dataset:
    probability = maps.variable("probability", DIMS)
    labels = {"member": range(len(probability)), "case": cases, "class": classes}
    coords = build_coords(merge_labels(labels, []), probability.shape)
    return xr.Dataset({"probability": probability}, coords, {"method": "uvc"})


def _dataset_of_regression(
    by_member: list[torch.Tensor], outputs: Outputs | None, cases: ArrayLike | None
) -> xr.Dataset | xr.DataTree:
    if any(out.shape[1] != 2 for out in by_member):
        raise InputError(
            "A regression network must return a mean and a variance for each case. If it returns "
            "only a mean, give its predictions to from_arrays."
        )
    mean, second = torch.stack(by_member).unbind(-1)
    variance = second.exp() if outputs == "mean_log_variance" else second
    return from_arrays(mean=mean, variance=variance, cases=cases, members=range(len(mean)))


def _check_loss(loss: object, findings: Sequence[str] | None, outputs: Outputs | None) -> None:
    if not isinstance(loss, Loss):
        raise InputError(
            "`loss` must be the object from ensunc.nn, such as a PanelLoss, that the networks "
            "were trained with. For any other network, leave it out."
        )
    if findings is not None or outputs not in (None, "logits"):
        raise InputError(
            "A loss reads a network's raw outputs for one finding. With `loss`, leave out "
            "`findings` and `outputs`."
        )


def _require_raw_outputs(out: torch.Tensor, module: nn.Module, outputs: Outputs | None) -> None:
    if outputs is None and (_are_probabilities(out) or _are_sigmoids(out, module, outputs)):
        raise InputError(
            f"{type(module).__name__} ends in a softmax or a sigmoid, and the loss applies its "
            "own. Remove that layer, and train again if the network was trained with it."
        )


def _dataset_of_method(
    loss: Loss, outputs: list[torch.Tensor], cases: ArrayLike | None, classes: ArrayLike | None
) -> xr.Dataset:
    for out in outputs:
        loss.check_outputs(out)
    scale = loss.scale
    if classes is not None:
        named = as_scale(classes)
        if named.size != scale.size or scale.labels not in (None, named.labels):
            raise InputError(
                f"`classes` are not the loss's own ({format_list(scale.labels or [scale.size])}). "
                "Leave them out."
            )
        scale = scale if scale.labels else named
    predicted = {name: p.numpy() for name, p in loss.predict(torch.stack(outputs)).items()}
    shape = next(iter(predicted.values())).shape
    labels = {"member": np.arange(len(outputs))}
    if cases is not None:
        labels["case"] = to_numpy(cases)
    coords = build_coords(labels, shape)
    ds = predictions_dataset(predicted, loss.layout, scale)
    return checked(ds.assign_coords(coords)).assign_attrs(loss.attributes)


def _as_module_list(models: nn.Module | Sequence[nn.Module]) -> list[nn.Module]:
    modules = list(models) if isinstance(models, nn.ModuleList | list | tuple) else [models]
    checked = [module for module in modules if isinstance(module, nn.Module)]
    if not modules or len(checked) < len(modules):
        raise InputError("`models` must be a trained torch.nn.Module, or a list of them.")
    return checked


def _on_device(module: nn.Module, requested: Device | None) -> nn.Module:
    """Return the module on the device. Moving a module changes it, so a copy is moved."""
    if requested is None:
        return module
    # A tensor's device has an index, as the module's has: "cuda" becomes "cuda:0".
    device = torch.empty(0, device=choose_device(requested)).device
    return module if device == device_of(module) else copy.deepcopy(module).to(device)


def _require_dropout(
    module: nn.Module, arguments: Arguments, members: int | None, are_paired: bool
) -> None:
    with prediction_mode([module], dropout=True):
        # Two samples of a small batch can be equal by chance.
        first = outputs_of(module, arguments, members, are_paired)
        others = (outputs_of(module, arguments, members, are_paired) for _ in range(_DROPOUT_TRIES))
        if not all(torch.equal(first, other) for other in others):
            return
    raise InputError(
        f"The samples of {type(module).__name__} are all the same, since it uses no nn.Dropout "
        "layer and no F.dropout with p above 0. Pass it uncompiled, or leave `dropout` out and "
        "pass several modules."
    )


def _as_logits(out: torch.Tensor, module: nn.Module, outputs: Outputs | None) -> torch.Tensor:
    """Convert outputs (case, output) to logits (case, class), whether or not they are logits."""
    if out.shape[1] == 1:
        if _are_sigmoids(out, module, outputs):
            return torch.cat([1 - out, out], dim=1).log()
        return torch.cat([torch.zeros_like(out), out], dim=1)
    if outputs != "logits" and _are_probabilities(out):
        return out.log()
    if _are_sigmoids(out, module, outputs):
        raise InputError(
            f"{type(module).__name__} gives a sigmoid for each output, which a softmax would "
            "distort. Name them with `findings`."
        )
    return out


def _are_sigmoids(out: torch.Tensor, module: nn.Module, outputs: Outputs | None) -> bool:
    name = type(module).__name__
    if outputs == "probabilities" and not _in_unit_interval(out):
        raise InputError(
            f"Some outputs of {name} are not between 0 and 1, so they are no probabilities. If "
            "they are logits or log-probabilities, give `outputs='logits'`."
        )
    if outputs is not None or not _in_unit_interval(out):
        return outputs == "probabilities"
    if isinstance(list(module.modules())[-1], nn.Sigmoid):
        return True
    warn(
        f"Every output of {name} lies between 0 and 1, and they are taken for logits. If they are "
        "sigmoids, give `outputs='probabilities'`. Otherwise give `outputs='logits'`."
    )
    return False


def _are_probabilities(out: torch.Tensor) -> bool:
    return _in_unit_interval(out) and bool(((out.sum(1) - 1).abs() < 0.01).all())


def _in_unit_interval(out: torch.Tensor) -> bool:
    return bool(((out >= 0) & (out <= 1)).all())
