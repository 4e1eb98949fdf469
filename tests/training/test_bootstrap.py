import numpy as np
import pytest
from benchmarks.honesty import epistemic_and_excess
from helpers import NEW, TINY, fitted, own_network

import ensunc
from ensunc.training.bootstrap import case_weights


@pytest.mark.slow
@pytest.mark.parametrize("cases", [300, 1000])
def test_epistemic_entropy_is_near_the_true_excess_loss(cases):
    plain = epistemic_and_excess(cases, "seeds")
    assert plain[0] / plain[1] < 0.3
    for diversity in ("laplace", "bootstrap"):
        epistemic, excess = epistemic_and_excess(cases, diversity)
        assert 0.5 < epistemic / excess < 2 and excess < 1.25 * plain[1]


def test_weights_go_by_group_and_member():
    groups, parts = np.arange(3000) // 3, (np.arange(2400), np.arange(2400, 2700))
    first, second, third = (case_weights(groups, parts, 0, member) for member in range(3))
    assert (np.ptp(first.reshape(-1, 3), axis=1) == 0).all() and not first[2700:].any()
    assert [first[rows].mean() for rows in parts] == pytest.approx([1, 1])
    assert np.corrcoef(first[:2400], second[:2400])[0, 1] < -0.4
    assert abs(np.corrcoef(first[:2400], third[:2400])[0, 1]) < 0.12


@pytest.mark.parametrize("method", ["uvc", "dup", "panel"])
def test_members_of_every_method_differ_more_than_their_seeds_make_them(method):
    bootstrapped, plain = (
        ensunc.decompose(fitted(method, members=4, epochs=15, diversity=d).predict(NEW)).epistemic
        for d in ("bootstrap", "seeds")
    )
    assert bootstrapped.mean() > 3 * plain.mean()


@pytest.mark.parametrize("finetune", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_whole_networks_train_with_the_weights(pictures, count_epochs, finetune):
    if finetune:
        ensunc.Ensemble(**TINY, finetune=True).fit(pictures / "images", pictures / "grades.csv")
    else:
        fitted(network=own_network, members=2, epochs=1)
    first, last = count_epochs[0].stepper.weights, count_epochs[-1].stepper.weights
    assert first.std() > 0.8 and (first != last).any()


def test_the_papers_variants_are_plain():
    assert fitted("Disagree-P", members=1, epochs=1).settings["diversity"] == "seeds"


def test_a_small_head_is_not_kept_before_it_has_taken_enough_steps():
    noise = np.random.default_rng(0).normal(size=(400, 30))
    bootstrapped, default, plain = (
        fitted(x=noise, epochs=40, patience=1, diversity=d).history.best_epoch
        for d in ("bootstrap", None, "seeds")
    )
    assert bootstrapped.min() >= 100 // 6 > default.max()
    assert default.min() >= 30 // 6 > plain.min()
