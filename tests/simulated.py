"""Simulated raters whose true grades, confusion matrices and exact posterior are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, softmax

import ensunc


@dataclass
class Simulated:
    table: pd.DataFrame
    truth: np.ndarray
    confusion: np.ndarray
    prior: np.ndarray
    shares: np.ndarray

    @property
    def grades(self):
        return ensunc.read_grades(self.table, classes=list(range(len(self.shares))))

    @property
    def ds(self):
        """A perfect prediction of what an average rater says."""
        predicted = self.prior @ self.confusion.mean(0)
        return ensunc.from_arrays(
            predicted[None], cases=range(len(predicted)), classes=range(predicted.shape[1])
        )

    def exact(self, with_model):
        logs = np.log(self.prior if with_model else np.tile(self.shares, (len(self.truth), 1)))
        raters = self.table["rater"].str[1:].astype(int)
        np.add.at(logs, self.table["case"], np.log(self.confusion[raters, :, self.table["grade"]]))
        return softmax(logs, axis=1)

    def adjudicated(self):
        truth = xr.DataArray(self.truth.astype(str).astype(object), dims="case")
        return self.grades.assign(adjudicated=truth)


def simulate(cases=3000, raters=8, readings=3, grades=3, accuracy=(0.55, 0.95), signal=1.5, seed=0):
    """`readings` is a number, or numbers to draw from. Each rater has errors of their own."""
    rng = np.random.default_rng(seed)
    shares = softmax(-0.4 * np.arange(grades))
    truth = rng.choice(grades, cases, p=shares)
    seen = rng.normal(size=(cases, grades)) + signal * np.eye(grades)[truth]
    prior = softmax(signal * seen + np.log(shares), axis=1)
    skill = np.linspace(*accuracy, raters)[:, None, None]
    errors = rng.gamma(3, size=(raters, grades, grades)) * (1 - np.eye(grades))
    confusion = skill * np.eye(grades) + (1 - skill) * errors / errors.sum(2, keepdims=True)
    count = rng.choice(np.atleast_1d(readings), cases)
    case = np.arange(cases).repeat(count)
    turn = np.arange(len(case)) - (count.cumsum() - count)[case]
    if raters > 50:
        rater = (
            rng.integers(raters, size=cases)[case]
            + turn * rng.integers(1, raters // count.max(), cases)[case]
        ) % raters
    else:
        rater = rng.random((cases, raters)).argsort(1)[case, turn]
    grade = (confusion[rater, truth[case]].cumsum(1) < rng.random((len(case), 1))).sum(1)
    table = pd.DataFrame(
        {"case": case, "rater": [f"r{index:04}" for index in rater], "grade": grade}
    )
    return Simulated(table, truth, confusion, prior, shares)


def add_shared_errors(simulated, shared_error, seed=0):
    """Make this share of the readings copy their case's shared grade, which is often wrong."""
    rng, case = np.random.default_rng(seed), simulated.table["case"]
    other = rng.integers(len(simulated.shares), size=len(simulated.truth))
    shared_grade = np.where(rng.random(len(other)) < 0.6, simulated.truth, other)
    simulated.table.loc[rng.random(len(case)) < shared_error, "grade"] = pd.Series(
        shared_grade[case]
    )
    return simulated


def clustered(groups, seed):
    """A fair prediction and three votes for groups of 1 to 8 cases, whose errors go together."""
    rng = np.random.default_rng(seed)
    group = np.arange(groups).repeat(rng.integers(1, 9, groups))
    known = rng.normal(size=groups)[group] + rng.normal(size=len(group))
    hidden = rng.normal(size=groups)[group]
    chance, predicted = expit(2 * known + 1.5 * hidden), expit(1.5 * known)
    ds = ensunc.from_arrays(
        positive=predicted[None], cases=[f"{seed}-{i}" for i in range(len(group))]
    )
    high = rng.binomial(3, chance)
    return ds.assign(
        votes=(("case", "grade"), np.stack([3 - high, high], 1)),
        group=("case", group + 10**6 * seed),
    )
