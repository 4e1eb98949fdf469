"""The types of public arguments. Each list of choices is stated here, once."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Literal,
    NotRequired,
    Protocol,
    TypeAlias,
    TypedDict,
    runtime_checkable,
)

import numpy as np
import pandas as pd
import xarray as xr

if TYPE_CHECKING:
    import torch


class Array(Protocol):
    """A NumPy array, a tensor, a Series or a DataArray."""

    def __array__(self) -> np.ndarray: ...

    def __len__(self) -> int: ...


@runtime_checkable
class Indexable(Protocol):
    """A torch Dataset, or anything else that gives one case for each position."""

    def __getitem__(self, index: int, /) -> object: ...

    def __len__(self) -> int: ...


class TorchDevice(Protocol):
    """A `torch.device`, named without importing torch."""

    @property
    def type(self) -> str: ...


class Epoch(TypedDict):
    """What a callback is told of one member after one epoch, which is counted from 1."""

    method: str
    member: int
    epoch: int
    train_loss: float
    validation_loss: float
    fold: NotRequired[int]
    finding: NotRequired[str]


Callback: TypeAlias = Callable[[Epoch], object]
NetworkFactory: TypeAlias = Callable[..., "torch.nn.Module"]
AugmentFunction: TypeAlias = Callable[..., "torch.Tensor | Sequence[torch.Tensor]"]
OptimizerFactory: TypeAlias = Callable[..., "torch.optim.Optimizer"]
ScheduleFactory: TypeAlias = Callable[..., "torch.optim.lr_scheduler.LRScheduler"]
PathLike: TypeAlias = str | os.PathLike[str]
ArrayLike: TypeAlias = Array | Sequence[object]
Rows: TypeAlias = np.ndarray | slice | list[int]
Grade: TypeAlias = str | int | float
Device: TypeAlias = str | int | TorchDevice
# A dataset with `probability`, or an array (member, case, class). Here and below, a DataTree holds
# one dataset for each of several findings.
Predictions: TypeAlias = xr.Dataset | xr.DataTree | ArrayLike
# A dataset with `votes`, a table or its path, or integer votes (case, grade).
Grades: TypeAlias = xr.Dataset | xr.DataTree | pd.DataFrame | PathLike | ArrayLike
# Names to predictions or to one number a case; or one dataset, under its method's name.
Scores: TypeAlias = Mapping[str, Predictions] | xr.Dataset | xr.DataArray | xr.DataTree

# These are also the methods that a study trains by default.
Method: TypeAlias = Literal["uvc", "dup", "panel"]
Variant: TypeAlias = Literal[
    "Histogram-E2E", "Histogram-PC", "Variance-E2E", "Variance-E2E-2H", "Variance-P", "Variance-PR",
    "Variance-PRC", "Variance-LR", "Variance-Raw", "Disagree-P", "Disagree-PC", "Disagree-LR",
    "Disagree-Soft", "Disagree-Raw", "Entropy-P",
]  # fmt: skip
Measure: TypeAlias = Literal["disagree", "variance", "entropy"]
MeasureOrPairs: TypeAlias = Literal[Measure, "pairs"]
PairedTarget: TypeAlias = Literal["pairs", "first_two", "second"]
AdjudicatedTarget: TypeAlias = Literal[
    "majority", "median", "majority_lowest", "median_lowest", "referable"
]
TargetName: TypeAlias = Literal[Measure, PairedTarget, AdjudicatedTarget, "overlap"]
Goal: TypeAlias = Literal["disagreement", "label"]
Distance: TypeAlias = Literal["absolute", "wasserstein2", "binary"]
TableLayout: TypeAlias = Literal["long", "wide", "counts", "transposed"]
Crop: TypeAlias = Literal["fundus", "centre"]
Decoding: TypeAlias = Literal["fast", "full"]
Plane: TypeAlias = Literal["axial", "acquired"]
DicomObjects: TypeAlias = Literal["source", "all"]
# A name such as "lung", a centre and width as "40,400" or (40, 400), or up to three of these.
Window: TypeAlias = str | Sequence[float] | Sequence[str | Sequence[float]]
Augment: TypeAlias = Literal["none", "shift", "flip", "dihedral"]
Precision: TypeAlias = Literal["auto", "float32", "bfloat16"]
Layers: TypeAlias = Literal["several", "last"]
Scaling: TypeAlias = Literal["robust", "plain"]
Diversity: TypeAlias = Literal["laplace", "bootstrap", "seeds"]
Schedule: TypeAlias = Literal["constant", "cosine"]
ClassWeights: TypeAlias = Literal["balanced"] | Mapping[Grade, float] | Sequence[float]
Optimizer: TypeAlias = Literal["adam", "sgd"]
Reads: TypeAlias = Literal["input", "prelogits", "logits"]
Outputs: TypeAlias = Literal["logits", "probabilities", "mean_variance", "mean_log_variance"]
AnswerKind: TypeAlias = Literal["grades", "masks", "measurements"]
DupTarget: TypeAlias = Literal["binary", "soft", "raw"]
