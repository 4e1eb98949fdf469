"""Simulated measurements whose mean and two spreads are known functions of the inputs."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import ensunc


class Measured(NamedTuple):
    x: np.ndarray
    # The readings (case, rater), and what the inputs say of them.
    values: np.ndarray
    mean: np.ndarray
    hidden: np.ndarray
    between: np.ndarray


def simulate(cases, raters=3, seed=0, features=5, single=0.0):
    """`single` is the share of the cases that have only one reading."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(cases, features))
    mean = 50 + 8 * x[:, 0] + 4 * np.sin(1.5 * x[:, 1]) + 2 * x[:, 2] * x[:, 3]
    hidden = (3 * np.exp(0.35 * x[:, 2])) ** 2
    between = (2 * np.exp(0.7 * np.tanh(x[:, 1]) + 0.2 * x[:, 0])) ** 2
    truth = rng.normal(mean, np.sqrt(hidden))
    values = rng.normal(truth[:, None], np.sqrt(between)[:, None], (cases, raters))
    values[rng.random(cases) < single, 1:] = np.nan
    return Measured(x, values, mean, hidden, between)


def as_table(values, **columns):
    """Make a table with a column for each rater."""
    table = pd.DataFrame(values).rename(columns=lambda rater: f"reader_{rater + 1}")
    return table.assign(case=[f"c{row}" for row in range(len(table))], **columns)


def read(values, **columns):
    return ensunc.read_grades(as_table(values, **columns), continuous=True)
