"""Small data and ensembles that several test files use."""

import ast
import re

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn

import ensunc
from ensunc.objectives import objective_class
from ensunc.predictions.layout import GradeScale

MIXTURE = ensunc.GaussianMixture.random(3, 5)

X, VOTES = MIXTURE.sample(400, np.resize([1, 5, 5, 5], 400))

NEW = MIXTURE.sample(30, seed=1)[0]

TINY = {"network": "test_resnet", "weights": "none", "image_size": 32, "members": 2, "epochs": 2}

CPU = torch.device("cpu")


def votes_for(high, **columns):
    high = np.asarray(high, dtype=int)
    variables = {name: ("case", values) for name, values in columns.items()}
    return xr.Dataset({"votes": (("case", "grade"), np.stack([2 - high, high], 1))} | variables)


def own_network(outputs):
    return nn.Sequential(
        nn.Linear(3, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, outputs)
    )


def fitted(method="uvc", x=X, folder=None, **settings):
    return ensunc.Ensemble(method, **{"members": 3, "epochs": 4, "threshold": 0.5} | settings).fit(
        x, VOTES, folder=folder
    )


def grades_of(votes):
    return xr.Dataset({"votes": (("case", "grade"), votes)})


def objective_for(settings, grades, values):
    return objective_class(settings.method)(settings, GradeScale(grades, None, values))


def readings_of(grades):
    names = ("reading_case", "reading_rater", "reading_grade")
    return sorted(zip(*(grades[name].values for name in names), strict=True))


def follow(path, argument, which=0, **options):
    """Read the table again with the argument that its error or warning advises."""
    with pytest.raises((ensunc.InputError, ensunc.EnsuncWarning)) as complaint:
        ensunc.read_grades(path, **options)
    advice = re.findall(rf"`{argument}=([^`]*)`", str(complaint.value))[which]
    return ensunc.read_grades(path, **options | {argument: ast.literal_eval(advice)})


# PyTorch 2.16 removed TorchScript, without which MONAI 1.6 cannot be imported.
HAS_TORCHSCRIPT = hasattr(torch.jit, "trace")
needs_torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="needs PyTorch below 2.16")
