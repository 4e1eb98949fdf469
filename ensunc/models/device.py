"""Where, and in what precision, a network runs."""

from contextlib import AbstractContextManager, nullcontext

import torch

from ensunc.errors import InputError
from ensunc.hints import Device

CPU = torch.device("cpu")


def choose_device(asked: Device | None = None) -> torch.device:
    """The device asked for, or else CUDA, MPS or the CPU, in that order."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if asked in (None, "auto"):
        return torch.device(next(name for name, there in present.items() if there))
    try:
        device = torch.device(asked if isinstance(asked, int) else str(asked))
    except (RuntimeError, TypeError) as error:
        raise InputError(f"device is {asked!r}; use auto, cpu, mps, cuda or cuda:N.") from error
    if not present.get(device.type) or (
        device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    ):
        raise InputError(f"This machine's torch finds no device {asked}. Use --device auto or cpu.")
    return device


def half_type(device: torch.device, precision: str) -> torch.dtype | None:
    """The type for mixed precision.

    Not on a CPU unless asked: there it can be many times slower.
    """
    if precision == "bfloat16":
        return torch.bfloat16
    if precision == "auto" and device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return None


def autocast(device: torch.device, half: torch.dtype | None) -> AbstractContextManager[object]:
    return torch.autocast(device.type, half) if half else nullcontext()


def fits(device: torch.device, size: int) -> bool:
    """Whether `size` bytes of data leave most of the device free for training."""
    if device.type == "cuda":
        return size < torch.cuda.mem_get_info(device)[0] / 3
    return device.type == "cpu" or size < 1 << 30


def is_out_of_memory(error: BaseException) -> bool:
    said = str(error).lower()
    return (
        isinstance(error, torch.OutOfMemoryError)
        or "out of memory" in said
        or "can't allocate memory" in said
    )
