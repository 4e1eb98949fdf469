"""`TrainingInputs`: the inputs and the user's code, which all the stages of a list share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ensunc.compat import RUN_FORMAT
from ensunc.config.code import UserCode
from ensunc.inputs.adapt import LabelForm
from ensunc.inputs.base import Inputs
from ensunc.models.backbone import Backbone
from ensunc.training.patches import Patches


@dataclass(frozen=True)
class TrainingInputs:
    """The inputs are in the order of the targets."""

    inputs: Inputs
    # The ids by which the cases are recognised later. None if the user gave none.
    ids: np.ndarray | None
    backbone: Backbone | None = None
    code: UserCode = field(default_factory=UserCode)
    # How the ids were taken from text that came with the inputs, if they were.
    label_form: LabelForm | None = None
    # The format that a resumed study was begun in.
    first_format: int = RUN_FORMAT
    # For masks, the patches that have been cut so far, by their shape.
    patches: dict[tuple[int, ...], Patches] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        return self.inputs.digest()
