"""The options of training, which `Ensemble`, `run_study`, the flags and TOML files all share.

To add a setting, declare it in `TrainingOptions`, and read it from `Settings` where it is needed.
Stored members are recognised by the settings that differ from the defaults here. So a name or a
default never changes, and the default of a new setting must do what was done without it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from ensunc.config.options import ByNetwork, Option
from ensunc.config.values import CLASS_WEIGHTS, INTS, NAME_OR_PATH, TEXT, ValueType
from ensunc.hints import (
    Augment,
    AugmentFunction,
    ClassWeights,
    Device,
    Diversity,
    DupTarget,
    Measure,
    NetworkFactory,
    Optimizer,
    OptimizerFactory,
    PathLike,
    Precision,
    Reads,
    Scaling,
    Schedule,
    ScheduleFactory,
)

_BY_NETWORK = " The default depends on the network (see Networks and training in the manual)."


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """Everything that decides what an ensemble learns, as the user gives it."""

    members: Annotated[int, Option("The number of networks in an ensemble.", lowest=1)] = 5
    seed: Annotated[int, Option("The seed of every random choice.", lowest=0)] = 0
    diversity: Annotated[
        Diversity | None,
        Option(
            'How the members are made to differ. With "laplace", the default for heads, each adds '
            'a random draw of what the training data leave open. With "bootstrap", the default '
            "for other networks and for two stages, each gives every group of cases its own random "
            'weight. With "seeds", they differ only in their initial weights and the order of '
            "their batches, which understates epistemic uncertainty. That is the "
            "default for masks.",
            defaults=ByNetwork("laplace", "laplace", "bootstrap", "bootstrap"),
        ),
    ] = None
    measure: Annotated[
        Measure, Option("How the disagreement among a case's raters is measured.")
    ] = "disagree"
    threshold: Annotated[
        float | None,
        Option(
            "Disagreement counts as high when the measure is above this. The default is 0.3 for "
            "disagree, 2/9 for variance and 0.7 for entropy."
        ),
    ] = None
    tolerance: Annotated[
        float | None,
        Option(
            "Two measurements agree if they differ by no more than this, in their own unit. By "
            "default, three quarters of the pairs of readings of the training cases agree.",
            lowest=0,
        ),
    ] = None
    raters: Annotated[
        int | None,
        Option(
            "The number of raters in the panel whose disagreement the panel method predicts. The "
            "default is the commonest number in training.",
            lowest=2,
            key="panel_size",
        ),
    ] = None
    components: Annotated[
        int, Option("The number of components in the panel method's mixture.", lowest=1)
    ] = 8

    network: Annotated[
        PathLike | NetworkFactory | None,
        Option(
            "The backbone for images: a timm name, a model hub id or a folder. The default is "
            "DINOv2-small, or ResNet-18 if it is fine-tuned. Masks get a U-Net. "
            "It may also be your own class or "
            "function, which takes the number of outputs and returns a new module. Name that as "
            "package.module:function, or pass it itself in Python.",
            NAME_OR_PATH,
            python_type="str, path or callable",
            stage="first",
        ),
    ] = None
    weights: Annotated[
        PathLike | None,
        Option(
            'A local file of weights for the backbone, or "none" for random weights.',
            NAME_OR_PATH,
            stage="first",
        ),
    ] = None
    finetune: Annotated[
        bool,
        Option("Train a copy of the backbone in each member, and do not freeze it.", stage="first"),
    ] = False
    image_size: Annotated[
        int | None,
        Option(
            "The side, in pixels, of the squares that images are resized to. The default is 128 "
            "if the first image is no larger, and otherwise 224. With masks, "
            "images are not resized by default.",
            lowest=8,
            stage="first",
        ),
    ] = None
    patch_size: Annotated[
        int | Sequence[int] | None,
        Option(
            "For masks, the size of the patches in training, and of the tiles in prediction. Give "
            "one side, or height and width, or for a 3-D network depth, height and width. The "
            "default is the size of the images, up to 128.",
            INTS,
        ),
    ] = None
    hidden: Annotated[
        int | Sequence[int] | None,
        Option(
            "The widths of the hidden layers, or of the U-Net's levels." + _BY_NETWORK,
            INTS,
            defaults=ByNetwork((64, 64), (64,), (), ()),
            stage="second",
        ),
    ] = None
    shortcut: Annotated[
        bool | None,
        Option(
            "Add a linear path beside the hidden layers." + _BY_NETWORK,
            defaults=ByNetwork(True, False, False, False),
        ),
    ] = None
    mixture_gain: Annotated[
        float | None,
        Option(
            "How strongly the panel method's mixture, or a measurement's variances, depend on the "
            "input, from 0 (not at all) to 1." + _BY_NETWORK,
            lowest=0,
            defaults=ByNetwork(1.0, 0.1, 1.0, 1.0),
        ),
    ] = None

    epochs: Annotated[
        int | None,
        Option(
            "The largest number of epochs." + _BY_NETWORK,
            lowest=1,
            defaults=ByNetwork(200, 100, 30, 100),
            stage="first",
        ),
    ] = None
    patience: Annotated[
        int | None,
        Option(
            "A member stops after this many epochs without a lower validation loss." + _BY_NETWORK,
            lowest=1,
            defaults=ByNetwork(10, 5, 3, 5),
            stage="first",
        ),
    ] = None
    batch_size: Annotated[
        int | None,
        Option(
            "The largest number of cases in a training step." + _BY_NETWORK,
            lowest=1,
            defaults=ByNetwork(64, 128, 32, 64),
            stage="first",
        ),
    ] = None
    learning_rate: Annotated[
        float | None,
        Option(
            "The optimiser's learning rate." + _BY_NETWORK,
            lowest=0,
            defaults=ByNetwork(3e-3, 5e-4, 5e-4, 1e-3),
            stage="first",
        ),
    ] = None
    weight_decay: Annotated[
        float | None,
        Option(
            "AdamW's weight decay." + _BY_NETWORK,
            lowest=0,
            defaults=ByNetwork(0.7, 2.0, 0.01, 0.01),
            stage="first",
        ),
    ] = None
    optimizer: Annotated[
        Optimizer | OptimizerFactory,
        Option(
            '"adam" is AdamW, and "sgd" has a momentum of 0.9 and no decay. In Python it may also '
            "be a function from a list of one member's parameters to a torch optimiser.",
            python_type='{"adam", "sgd"} or callable',
            stage="first",
        ),
    ] = "adam"
    schedule: Annotated[
        Schedule | ScheduleFactory,
        Option(
            'With "cosine", the learning rate falls to 0 by the last epoch. In Python it may also '
            "be a function from the optimiser and the number of steps in all the epochs to a torch "
            "scheduler, which is then advanced after every step.",
            python_type='{"constant", "cosine"} or callable',
            stage="first",
        ),
    ] = "constant"
    class_weights: Annotated[
        ClassWeights | None,
        Option(
            '"balanced", or a weight for each class, by name or in order. The classes of dup are '
            '"low" and "high". The loss corrects for the weights, so probabilities stay unbiased.',
            CLASS_WEIGHTS,
        ),
    ] = None
    augment: Annotated[
        Augment | AugmentFunction | None,
        Option(
            'How training images are moved at random. The default is "shift" when fine-tuning. '
            "In Python it may also be a function from a batch (case, ...) to a changed batch, or "
            "for masks from (images, masks) to both.",
            python_type='{"none", "shift", "flip", "dihedral"} or callable',
            defaults=ByNetwork("none", "none", "shift", "none"),
            stage="first",
        ),
    ] = None
    precision: Annotated[
        Precision,
        Option(
            '"auto" is mixed precision for a backbone on CUDA, and float32 elsewhere and for a '
            "network of your own.",
            stage="first",
        ),
    ] = "auto"
    scaling: Annotated[
        Scaling | None,
        Option(
            'How features are standardised. "robust", the default, treats a value that is far '
            'from all the others, such as -999, as missing. "plain" uses every value as it is.',
            defaults=ByNetwork("robust", "robust", "robust", "robust"),
            stage="first",
        ),
    ] = None
    calibrate: Annotated[
        bool, Option("Fit a temperature to each uvc and dup member on the validation cases.")
    ] = True
    min_raters: Annotated[
        int, Option("Train only on cases that have at least this many readings.", lowest=1)
    ] = 1
    reads: Annotated[
        Reads,
        Option(
            'What the members read. With "prelogits" or "logits", a classifier is trained first, '
            "and the members are heads on its last hidden layer or on its outputs.",
            stage="second",
        ),
    ] = "input"

    target: Annotated[
        DupTarget,
        Option(
            'What dup learns: whether the measure is high ("binary"), the measure divided by its '
            'maximum ("soft"), or the measure itself, by squared error ("raw").'
        ),
    ] = "binary"
    regression: Annotated[
        float,
        Option("For dup, the weight of an added squared-error loss on the measure.", lowest=0),
    ] = 0.0
    second_head: Annotated[
        bool, Option("For dup, add a second head that classifies the grades.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class HardwareOptions:
    """Where training runs, which does not change what is learnt."""

    device: Annotated[
        Device | None,
        Option(
            '"cpu", "mps", "cuda" or "cuda:N". The default, "auto", is a GPU if there is one.',
            TEXT,
            python_type="str or torch.device",
            recorded=False,
        ),
    ] = None
    jobs: Annotated[
        int | None,
        Option(
            "The number of processes to train in. The default is one for each GPU, or else one.",
            recorded=False,
        ),
    ] = None
    scheduler: Annotated[
        str | None, Option("The address of a Dask scheduler to train on.", recorded=False)
    ] = None
    loader: Annotated[
        Mapping[str, object] | None,
        Option(
            "The options of the DataLoader that reads a torch Dataset in training, such as "
            '{"num_workers": 4}. Without them, the Dataset is read in the training process.',
            ValueType("dict"),
            recorded=False,
        ),
    ] = None
