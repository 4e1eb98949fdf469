from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import simulate

from ensunc.analysis.consensus_inputs import consensus_inputs
from ensunc.analysis.rater_model import rater_model
from ensunc.latent_class.confusion import ConfusionMatrices
from ensunc.latent_class.fit import log_likelihood
from ensunc.latent_class.gain import LOOKAHEAD, label_gain
from ensunc.latent_class.rater_effects import rater_effects
from ensunc.latent_class.safeguards import defer_to_readings


def small_study(seed, **design):
    simulated = simulate(**{"cases": 30, "raters": 4, "readings": [1, 2, 4], "seed": seed} | design)
    return simulated, consensus_inputs(
        simulated.grades, rater_model(simulated.ds.isel(case=slice(15)))
    ).readings


@given(st.integers(0, 99))
def test_the_likelihood_is_the_product_over_a_cases_readings(seed):
    simulated, readings = small_study(seed)
    logs = log_likelihood(readings, np.concatenate([simulated.confusion, simulated.confusion[:1]]))
    for case, rows in simulated.table.groupby("case"):
        naive = simulated.confusion[rows["rater"].str[1:].astype(int), :, rows["grade"]].prod(0)
        assert np.exp(logs[case]) == pytest.approx(naive)


@given(st.integers(0, 99), st.sampled_from([0, 0.3, 1]))
def test_deferring_to_the_readings(seed, trust):
    _, readings = small_study(seed)
    posterior = np.random.default_rng(seed).dirichlet(np.full(3, 0.3), 30)
    deferred = defer_to_readings(posterior, readings, trust)
    best = np.where(readings.leading, posterior, 0).max(1)
    is_overturned = ~readings.leading[np.arange(30), deferred.argmax(1)]
    assert (is_overturned == (trust * posterior.max(1) > best)).all()
    assert trust < 1 or deferred == pytest.approx(posterior, abs=1e-6)


def test_a_reading_is_left_out_of_its_own_likelihood(rng):
    _, readings = small_study(0, cases=400, readings=3)
    contributions = rng.dirichlet(np.ones(3), len(readings.case))
    sums = np.zeros((readings.raters * 3, 3))
    np.add.at(sums, readings.rater * 3 + readings.grade, contributions)
    matrices = ConfusionMatrices.estimate(readings, sums)
    likelihood = matrices.leave_one_out(readings, contributions)
    for entry in range(5):
        rater, grade, counts = readings.rater[entry], readings.grade[entry], matrices.counts.copy()
        counts[rater, :, grade] -= contributions[entry]
        naive = ConfusionMatrices(counts, matrices.pooled, matrices.confounded_readings).confusion[
            rater, :, grade
        ]
        assert likelihood[entry] == pytest.approx(naive, abs=1e-5)
        assert likelihood[entry] != pytest.approx(matrices.confusion[rater, :, grade], abs=1e-4)


def naive_gain(posterior, confusion):
    rises = []
    for count in range(1, LOOKAHEAD + 1):
        outcomes = product(range(len(posterior)), repeat=count)
        right = sum((posterior * confusion[:, list(grades)].prod(1)).max() for grades in outcomes)
        rises.append((right - posterior.max()) / count)
    return max(rises)


@given(st.integers(0, 99), st.integers(2, 4))
def test_gain_is_exact_for_four_grades(seed, grades):
    rng = np.random.default_rng(seed)
    posterior = rng.dirichlet(np.full(grades, 0.5), 2)
    confusion = 0.5 * np.eye(grades) + 0.5 * rng.dirichlet(np.ones(grades), grades)
    naive = [naive_gain(row, confusion) for row in posterior]
    assert label_gain(posterior, confusion) == pytest.approx(naive, abs=2e-6)


def test_gain_is_close_for_more_and_looks_past_one_reading(rng):
    posterior, confusion = rng.dirichlet(np.full(6, 0.2), 4), 0.7 * np.eye(6) + 0.05
    naive = [naive_gain(row, confusion) for row in posterior]
    assert label_gain(posterior, confusion) == pytest.approx(naive, rel=0.1, abs=1e-5)
    # One reading of odds 3 cannot overturn odds of 4.
    assert label_gain(np.array([[0.8, 0.2]]), np.array([[0.75, 0.25], [0.25, 0.75]])) > 0.02


def test_rater_effects_are_those_of_least_squares(rng):
    _, readings = small_study(1, readings=[2, 3])
    values = rng.normal(size=len(readings.case))
    design = np.hstack([np.eye(4)[readings.rater], np.eye(30)[readings.case]])
    naive = np.linalg.lstsq(design, values, rcond=None)[0][:4]
    naive -= naive[readings.rater].mean()
    assert rater_effects(readings)(values)[:4] == pytest.approx(naive, abs=1e-3)
