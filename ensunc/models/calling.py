"""Call a module that was trained elsewhere on a batch, and find its outputs in what it returns."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn

from ensunc.errors import InputError, format_list, warn
from ensunc.inputs.items import ID_KEYS, INPUT_KEYS, is_label_key, is_text
from ensunc.models.device import CPU
from ensunc.predictions.dataset import to_numpy

# Which parts of a batch a module gets: a number of leading parts, or the keys of a dict.
InputParts = int | Sequence[str] | None
_Kind = inspect.Parameter


@dataclass(frozen=True)
class Arguments:
    positional: Sequence[object]
    keywords: Mapping[str, object]

    @property
    def cases(self) -> int:
        first = next(chain(self.positional, self.keywords.values()))
        return len(first if isinstance(first, Tensor) else to_numpy(first))

    def call(self, module: nn.Module, rows: slice = slice(None)) -> object:
        positional = [_as_input(part, module, rows) for part in self.positional]
        keywords = {name: _as_input(part, module, rows) for name, part in self.keywords.items()}
        return module(*positional, **keywords)


def device_of(module: nn.Module) -> torch.device:
    tensor = next(chain(module.parameters(), module.buffers()), None)
    return CPU if tensor is None else tensor.device


def _as_input(part: object, module: nn.Module, rows: slice) -> Tensor:
    x = part if isinstance(part, Tensor) else torch.tensor(to_numpy(part))
    dtype = x.dtype
    if x.is_floating_point():
        dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), dtype)
    return x[rows].to(device_of(module), dtype, copy=True)  # The module may change its input.


def arguments_for(module: nn.Module, batch: object, inputs: InputParts) -> Arguments:
    """Choose the parts of a batch that a module gets, and leave its labels and ids."""
    signature = _signature(module)
    parts = [batch]
    if isinstance(batch, tuple | list):
        parts = [part for part in batch if not is_text(part)]
    if isinstance(parts[0], Mapping):
        arguments, unused = _from_dict(parts[0], signature, inputs)
    else:
        arguments, unused = _from_tuple(parts, inputs)
    advice = (
        "Say which parts of a batch are inputs with `inputs`: the number of leading parts of a "
        "tuple, or a list of the keys of a dict."
    )
    try:
        bound = signature.bind(*arguments.positional, **arguments.keywords)
    except TypeError as error:
        raise InputError(
            f"The batch does not fit the forward of {type(module).__name__}: {error}. {advice}"
        ) from None
    if inputs is None and unused and signature.parameters.keys() - bound.arguments.keys():
        warn(
            f"{type(module).__name__} can take further arguments, and does not get part "
            f"{format_list(unused)} of each batch. {advice}"
        )
    return arguments


def _signature(module: nn.Module) -> inspect.Signature:
    """Return the signature of `forward`, looking through compiled and parallel wrappers."""
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _signature(module.module)
    if not isinstance(module, torch.jit.ScriptModule):
        return inspect.signature(module.forward)
    _self, *arguments = module.forward.schema.arguments  # type: ignore[attr-defined]
    return inspect.Signature(
        [
            _Kind(
                each.name,
                _Kind.POSITIONAL_OR_KEYWORD,
                default=None if each.has_default_value() else _Kind.empty,
            )
            for each in arguments
        ]
    )


def _from_tuple(parts: Sequence[object], inputs: InputParts) -> tuple[Arguments, list[object]]:
    """Return the arguments, and the positions of any other parts that could be inputs."""
    count = 1 if inputs is None else inputs
    if not isinstance(count, int) or not 1 <= count <= len(parts):
        raise InputError(
            f"`inputs` is {inputs!r}, and a batch is no dict. Give the number of its leading parts "
            f"that are inputs, from 1 to {len(parts)}."
        )
    # A last part with one number for each case is the label.
    end = len(parts) if _has_several_values(parts[-1]) and len(parts) == 2 else len(parts) - 1
    return Arguments(parts[:count], {}), list(range(count + 1, end + 1))


def _from_dict(
    batch: Mapping[str, object], signature: inspect.Signature, inputs: InputParts
) -> tuple[Arguments, list[object]]:
    """A key that `forward` names is passed by name. Otherwise the first input is positional."""
    names = [key for key in batch if key not in ID_KEYS and not is_label_key(key)]
    names = [key for key in names if not is_text(batch[key])]
    parameters = signature.parameters
    if inputs is not None:
        keys = [inputs] if isinstance(inputs, str) else inputs
        if isinstance(keys, int) or not keys or not set(keys) <= batch.keys():
            raise InputError(
                f"`inputs` is {inputs!r}, and a batch is a dict. Give a list of some of its keys, "
                f"which are {format_list(batch)}."
            )
        chosen = list(keys)
    elif first := next((key for key in INPUT_KEYS if key in batch), None):
        chosen = [first, *(key for key in names if key in parameters and key != first)]
    else:
        takes_any = any(each.kind is _Kind.VAR_KEYWORD for each in parameters.values())
        arrays = [key for key in names if takes_any and _has_several_values(batch[key])]
        chosen = [key for key in names if key in parameters or key in arrays]
    if not chosen:
        raise InputError(
            f"A batch has the keys {format_list(batch)}, and the module's forward takes "
            f"{format_list(parameters)}. List the keys that it is to get as `inputs`."
        )
    keywords = {key: batch[key] for key in chosen}
    unused: list[object] = [k for k in names if k not in chosen and _has_several_values(batch[k])]
    leading = next(iter(parameters.values()), None)
    is_by_name = leading is None or leading.name in keywords or leading.kind is _Kind.VAR_KEYWORD
    if is_by_name or (leading and leading.kind is _Kind.VAR_POSITIONAL and len(chosen) > 1):
        return Arguments([], keywords), unused
    return Arguments([keywords.pop(chosen[0])], keywords), unused


def _has_several_values(part: object) -> bool:
    return len(getattr(part, "shape", ())) > 1


def outputs_of(
    module: nn.Module, arguments: Arguments, members: int | None, are_paired: bool = False
) -> Tensor:
    """Return the outputs (member, case, output, ...) on the CPU. It may hold several `members`.

    Outputs that `are_paired` may come as two tensors, such as a mean and a variance.
    """
    cases, returned = arguments.cases, arguments.call(module)
    if are_paired and members is None and isinstance(returned, tuple | list):
        returned = torch.cat([part.reshape(len(part), -1) for part in returned], dim=1)
    out = _as_tensor(returned, module, members)
    if members is None and out.ndim in (4, 5) and len(out) == cases:  # They are maps.
        return out[None]
    if members is None:
        if out.ndim not in (1, 2) or len(out) != cases:
            raise InputError(
                f"{type(module).__name__} returned {out.shape} for {cases} cases. Wrap it so that "
                "it returns logits (case, class), or maps (case, class, [z,] y, x). If it returns "
                "all the members of an ensemble, give their number as `members`."
            )
        return out.reshape(1, cases, -1)
    if out.ndim == 3 and out.shape[:2] == (members, cases) == (cases, members):
        # The two axes are as long as each other, so only a smaller batch can tell them apart.
        if len(_as_tensor(arguments.call(module, slice(1)), module, members)) == members:
            return out
        return out.transpose(0, 1)
    if out.ndim == 3 and out.shape[:2] == (members, cases):
        return out
    if out.ndim == 3 and out.shape[:2] == (cases, members):
        return out.transpose(0, 1)
    if out.ndim in (1, 2) and len(out) == members * cases:
        return _split_rows(out.reshape(len(out), -1), module, arguments, members)
    if out.ndim == 2 and len(out) == cases and out.shape[1] % members == 0:
        return out.unflatten(1, (members, -1)).transpose(0, 1)
    raise InputError(
        f"{type(module).__name__} returned {out.shape} for {cases} cases, which does not hold "
        f"{members} members. Correct `members`, or have it return (member, case, class)."
    )


def _split_rows(out: Tensor, module: nn.Module, arguments: Arguments, members: int) -> Tensor:
    """Rows run member by member, or case by case. The first case alone shows which."""
    first = _as_tensor(arguments.call(module, slice(1)), module, members).reshape(members, -1)
    by_member = out.unflatten(0, (members, -1))
    by_case = out.unflatten(0, (-1, members)).transpose(0, 1)
    # Members that are random match neither way, and are then taken to run member by member.
    is_by_case = (by_case[:, 0] - first).norm() < 0.01 * (by_member[:, 0] - first).norm()
    return by_case if is_by_case else by_member


def _as_tensor(returned: object, module: nn.Module, members: int | None) -> Tensor:
    out = returned.get("logits") if isinstance(returned, Mapping) else returned
    if isinstance(out, tuple | list):
        shapes = {getattr(each, "shape", None) for each in out}
        are_alike = len(out) > 1 and len(shapes) == 1 and None not in shapes
        if are_alike and members is None:
            warn(
                f"{type(module).__name__} returns {len(out)} tensors of one shape, and only the "
                "first is used. If each is a member's, give their number as `members`."
            )
        is_members = are_alike and len(out) == members
        out = torch.stack([each.reshape(len(each), -1) for each in out]) if is_members else out[0]
    if not isinstance(out, Tensor):
        raise InputError(
            f"{type(module).__name__} returned a {type(returned).__name__} with no logits. Wrap it "
            "so that it returns logits (case, class)."
        )
    return out.cpu().double()
