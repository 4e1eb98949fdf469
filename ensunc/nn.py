"""The three methods' losses as torch modules, for a training loop of your own.

Each is called as ``loss(net(x), votes)``, where the network has ``loss.outputs`` outputs.
Those for measurements take the readings in place of the votes. `from_models` then
turns the trained networks into a dataset of predictions.

Examples
--------
>>> import ensunc
>>> loss = PanelLoss(3)
>>> nets = [torch.nn.Linear(4, loss.outputs) for member in range(2)]
>>> ensunc.from_models(nets, torch.randn(10, 4), loss=loss).attrs["method"]
'panel'
"""

import numpy as np
import torch

from ensunc.errors import InputError, require_at_least
from ensunc.grades.answers import as_answers
from ensunc.grades.votes import group_codes
from ensunc.hints import ArrayLike, Grades
from ensunc.losses.dup import DUPLoss
from ensunc.losses.measurements import MeasurementDUPLoss, MeasurementPanelLoss, MeasurementUVCLoss
from ensunc.losses.panel import PanelLoss
from ensunc.losses.uvc import UVCLoss
from ensunc.predictions.dataset import to_numpy
from ensunc.training.bootstrap import case_weights

__all__ = [
    "DUPLoss",
    "MeasurementDUPLoss",
    "MeasurementPanelLoss",
    "MeasurementUVCLoss",
    "PanelLoss",
    "UVCLoss",
    "bootstrap_weights",
]


def bootstrap_weights(
    grades: Grades, members: int = 5, *, groups: ArrayLike | None = None, seed: int = 0
) -> torch.Tensor:
    """Draw each member's weight for each case, as `Ensemble(diversity="bootstrap")` does.

    Networks that differ only in their seeds end up nearly alike, so their epistemic uncertainty is
    far too small. With these weights, each member learns from another resampling of the groups.
    Give a member's weights to the loss in training, and also in validation.

    Parameters
    ----------
    grades : xarray.Dataset, pandas.DataFrame, path or array-like
        The result of `read_grades` or `split_cases`, a table or its path, or votes (case, grade).
    members : int, default 5
        The number of members. A member's weights do not depend on how many others there are.
    groups : array-like, optional
        Each case's group, such as its patient. The default is any `group` that the grades have.
    seed : int, default 0
        The seed of the weights.

    Returns
    -------
    torch.Tensor
        Weights (member, case), in the order of the grades. The cases of a group share a weight.
        The mean is 1 over all the cases or, if the grades have a `split`, over each of its parts.

    References
    ----------
    Rubin (1981). The Bayesian bootstrap.

    Examples
    --------
    >>> weights = bootstrap_weights([[2, 0], [1, 1], [0, 2]], 4, groups=["a", "a", "b"])
    >>> weights.shape, bool((weights[:, 0] == weights[:, 1]).all())
    (torch.Size([4, 3]), True)
    """
    require_at_least("members", members, 1)
    require_at_least("seed", seed, 0)
    ds = as_answers(grades)
    cases = ds.sizes["case"]
    if groups is not None:
        groups = to_numpy(groups)
        if groups.shape != (cases,):
            raise InputError(
                f"There are {groups.size:,} groups for {cases:,} cases. Give one group each."
            )
        ds = ds.assign(group=("case", groups))
    split = ds["split"].values if "split" in ds else np.zeros(cases)
    parts = [np.flatnonzero(split == part) for part in np.unique(split)]
    codes = group_codes(ds)
    weights = [case_weights(codes, parts, seed, member) for member in range(members)]
    return torch.tensor(np.array(weights), dtype=torch.float32)
