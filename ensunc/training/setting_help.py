"""The settings that `Ensemble` and `run_study` share, described once for both docstrings."""

from collections.abc import Callable
from textwrap import indent
from typing import TypeVar

_Documented = TypeVar("_Documented", bound=Callable[..., object])
_HELP = """\
members, seed: How many members, and the seed from which each one's is derived.
diversity: With "bootstrap", the default, each member gives every group its own random
    weight, so members differ as much as the data leaves open. With "seeds" they differ
    only in their start and their batches, which understates epistemic uncertainty.
measure, threshold: Disagreement is high when this measure of the votes is above the
    threshold. By default "disagree", and 0.3, 2/9 or 0.7 for the three measures.
raters, components: For `panel`: the size of the panel that is scored (by default the
    commonest in training), and of the mixture (8).
network: By default a perceptron on features; on images, heads on frozen DINOv2, or
    ResNet-18 with `finetune`. Or a timm name, hub id or folder. Or a module's class, or
    a function, that takes the number of outputs and gives a new module.
weights: A local file of weights for that backbone, or "none" for random ones.
finetune: Train the backbone too, for each member. By default it is frozen.
image_size: Pixels a side. By default 128 if the first image is no larger, else 224.
hidden, shortcut: The widths of the hidden layers, and whether a linear path runs beside
    them. These and the next six have defaults that suit the network (docs/training.md).
mixture_gain: How far a panel's mixture follows the input, from 0 to 1.
epochs, patience: The most epochs, and how many may pass without a gain in validation.
batch_size, learning_rate, weight_decay: Of the optimiser.
optimizer: By default "adam", which is AdamW. "sgd" has momentum 0.9 and no decay.
schedule: "constant", the default, or "cosine": the rate falls to 0 over `epochs`.
class_weights: "balanced", or a weight for each class, in order or by name. Those of
    `dup` are "low" and "high". The loss allows for them, so probabilities stay true.
augment: Random moves of training images, by default "shift" with `finetune`. Or your
    function, from a batch (case, ...) on the device to another.
precision: By default "auto": mixed on CUDA, and float32 elsewhere.
scaling: Of features. "robust", the default, takes a value far from all the others,
    such as -999, for a blank. "plain" standardises every value as it is.
calibrate: Fit a temperature for each `uvc` and `dup` member, as by default.
min_raters: Train only on cases with this many raters (1).
reads: Members read the "input" (the default), or the "prelogits" or "logits" of a
    classifier that is trained first.
target: For `dup`: whether the measure is high ("binary", the default), the measure over
    its maximum ("soft"), or the measure itself, by squared error ("raw").
regression, second_head: For `dup`: the weight of a further loss on the measure (0), and
    whether a second head classifies the grades too (no).
device: "cpu", "mps", "cuda" or "cuda:N". By default CUDA, MPS or the CPU, if there.
jobs: Processes to train in. By default one for each GPU, or one.
scheduler: The address of a Dask scheduler to train on."""


def with_setting_help(documented: _Documented) -> _Documented:
    """Put the descriptions in the place of a docstring's line `{settings}`."""
    before, _, after = (documented.__doc__ or "").partition("{settings}")
    margin = before.rpartition("\n")[2]
    documented.__doc__ = before + indent(_HELP, margin).lstrip() + after
    return documented
