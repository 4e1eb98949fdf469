"""Go through the cases that `from_models` is given in batches, and make sure of their order."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from ensunc.data.labels import as_text
from ensunc.errors import InputError
from ensunc.hints import Array, ArrayLike, Indexable
from ensunc.inputs.items import ID_KEYS, fields_of
from ensunc.predictions.dataset import to_numpy

UserCases = Array | Indexable | DataLoader | Mapping[str, ArrayLike]
_BATCH_SIZE = 64
_SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


def batches_of(x: UserCases) -> Iterable[object]:
    if isinstance(x, DataLoader):
        return x
    if isinstance(x, Mapping) and all(isinstance(key, str) for key in x):
        return _batches_of_dict(x)
    if hasattr(x, "shape"):
        values = x if isinstance(x, torch.Tensor) else np.asarray(x)
        return (values[start : start + _BATCH_SIZE] for start in range(0, len(values), _BATCH_SIZE))
    return DataLoader(x, _BATCH_SIZE)  # type: ignore[arg-type]


def _batches_of_dict(x: Mapping[str, ArrayLike]) -> list[dict[str, object]]:
    try:
        parts = {key: to_numpy(part) for key, part in x.items()}
        (cases,) = {len(part) for part in parts.values()}
    except (ValueError, TypeError):
        raise InputError(
            "Each part of a dict must be an array with a row for each case. For a tokenizer's "
            "dict, call it with padding=True."
        ) from None
    starts = range(0, cases, _BATCH_SIZE)
    return [{key: part[i : i + _BATCH_SIZE] for key, part in parts.items()} for i in starts]


def ids_in(batch: object) -> list[str]:
    fields = fields_of(batch)
    for key in ID_KEYS:
        if key in fields:
            return list(as_text(to_numpy(fields[key])))
    return []


def require_order(x: object, n_cases: int) -> None:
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
