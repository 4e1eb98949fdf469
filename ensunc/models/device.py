"""Choose the device and the precision with which a network runs."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from ensunc.errors import InputError, format_count, warn
from ensunc.hints import Device

CPU = torch.device("cpu")


@cache
def _probe_device(device: torch.device) -> str | None:
    """Return the error from a small computation on a GPU, or None if it works.

    torch can list a GPU that it cannot use, such as one that is too old for this build.
    """
    try:
        torch.ones(2, device=device).add(1).sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def is_automatic(requested: Device | None) -> bool:
    return requested in (None, "auto")


def choose_device(requested: Device | None = None) -> torch.device:
    """Return the device asked for, or else the first of CUDA, MPS and the CPU that can compute."""
    if is_automatic(requested):
        return _first_working_device()
    try:
        device = torch.device(requested if isinstance(requested, int) else str(requested))
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"`device` is {requested!r}. Use auto, cpu, mps, cuda or cuda:N."
        ) from error
    if device.type == "cpu":
        return device
    if not _is_available(device):
        raise InputError(
            f"This machine's torch finds no device {requested}. Use `device='auto'` or "
            "`device='cpu'`."
        )
    if fault := _probe_device(device):
        raise InputError(f"{_describe_fault(device, fault)} Or use `device='cpu'`.")
    return device


def _first_working_device() -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    for name, is_present in present.items():
        if not is_present:
            continue
        device = torch.device(name)
        fault = _probe_device(device)
        if not fault:
            return device
        warn(f"{_describe_fault(device, fault)} Until then, the CPU is used.")
    return CPU


def _is_available(gpu: torch.device) -> bool:
    if gpu.type == "cuda":
        return torch.cuda.is_available() and (gpu.index or 0) < torch.cuda.device_count()
    return gpu.type == "mps" and torch.backends.mps.is_available()


def _describe_fault(device: torch.device, fault: str) -> str:
    return (
        f"torch {torch.__version__} cannot compute on {device} ({fault}). Free the GPU, or install "
        "a build of torch for it and its driver."
    )


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        return f"{device} ({properties.name}, {properties.total_memory / 2**30:.0f} GiB)"
    if device.type == "cpu":
        return f"cpu ({format_count(torch.get_num_threads(), 'thread')})"
    return str(device)


def image_layout(device: torch.device) -> torch.memory_format:
    """Use the faster channels-last layout, except on MPS: it breaks batch norm's gradients."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def autocast_dtype(device: torch.device, precision: str) -> torch.dtype | None:
    """Return the dtype for mixed precision, or None. It can slow a CPU, so "auto" needs CUDA."""
    if precision == "bfloat16":
        return torch.bfloat16
    if precision == "auto" and device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device)[0] >= 8
        return torch.bfloat16 if has_bfloat16 else torch.float16
    return None


def autocast(device: torch.device, half: torch.dtype | None) -> AbstractContextManager[object]:
    return torch.autocast(device.type, half) if half else nullcontext()


def fits_in_memory(device: torch.device, size: int) -> bool:
    """Whether `size` bytes of data leave most of the device free for training."""
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return size < free_bytes / 3
    return device.type == "cpu" or size < 1 << 30


def is_out_of_memory(error: BaseException) -> bool:
    message = str(error).lower()
    return (
        isinstance(error, torch.OutOfMemoryError)
        or "out of memory" in message
        or "can't allocate memory" in message
    )
