"""Each member's losses by epoch, as records for callbacks and as a dataset."""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from ensunc.hints import Epoch
from ensunc.models.store import Member

LOSSES = ("train_loss", "validation_loss")


def epoch_records(
    method: str, member: int, losses: list[list[float]], start: int = 0
) -> Iterator[Epoch]:
    for epoch, (train, validation) in enumerate(losses[start:], start + 1):
        yield {
            "method": method,
            "member": member,
            "epoch": epoch,
            "train_loss": train,
            "validation_loss": validation,
        }


def history_of(members: Mapping[int, Member]) -> xr.Dataset:
    epochs = max(len(member.history) for member in members.values())
    losses = np.full((len(members), epochs, len(LOSSES)), np.nan)
    for row, member in enumerate(members.values()):
        losses[row, : len(member.history)] = np.reshape(member.history, (-1, len(LOSSES)))
    best = ("member", [member.epochs for member in members.values()])
    return xr.Dataset(
        {name: (("member", "epoch"), losses[..., i]) for i, name in enumerate(LOSSES)},
        {"member": list(members), "epoch": np.arange(1, epochs + 1), "best_epoch": best},
    )
