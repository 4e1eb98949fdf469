import numpy as np
import pytest
import xarray as xr
from simulated import simulate

import ensunc
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.replay import prepare_replay

SIMULATED = simulate(500, raters=6, readings=6)
PANEL = ["r0003", "r0004", "r0005"]


def two_members(ds):
    p = ds.probability.values[0]
    return ensunc.from_arrays([p, 0.8 * p + 0.2 / 3], cases=ds.case.values, classes=range(3))


def majority_of(names):
    votes = ensunc.read_grades(SIMULATED.table[SIMULATED.table["rater"].isin(names)]).votes
    return SIMULATED.grades.assign(adjudicated=("case", votes.idxmax("grade").values))


@pytest.fixture(scope="module")
def played():
    return ensunc.replay(two_members(SIMULATED.ds), SIMULATED.adjudicated(), [0.5, 1, 1.5, 6])


def test_each_policy_spends_its_budget_and_is_judged_by_the_truth(played):
    spent = played.readings.to_pandas()
    assert (spent.drop(["model", "twice"]) == [0.5, 1, 1.5, 6]).all(axis=None)
    assert (
        spent.loc["twice", 6] == played.attrs["twice_readings"] < 2.6
        and not spent.loc["model"].any()
    )
    alone = np.mean(SIMULATED.ds.probability.values[0].argmax(1) != SIMULATED.truth)
    assert played.error.sel(policy="model").values == pytest.approx(alone)
    labels = ensunc.consensus(SIMULATED.grades, two_members(SIMULATED.ds))
    in_full = np.mean(labels.label.values.astype(int) != SIMULATED.truth)
    assert played.error.sel(policy="random", budget=6) == pytest.approx(in_full, abs=0.003)
    at = played.sel(budget=1.5)
    assert (
        at.error.sel(policy="label")
        < at.error.sel(policy="random")
        < at.majority_error.sel(policy="random")
    )
    assert (played.low <= played.error).all() and (played.error <= played.high).all()
    assert played.finding == played.summary


def test_nothing_is_fitted_to_the_reference(played, rng):
    grades = SIMULATED.adjudicated()
    scrambled = grades.assign(adjudicated=("case", rng.permutation(grades.adjudicated.values)))
    other = ensunc.replay(two_members(SIMULATED.ds), scrambled, [0.5, 1, 1.5, 6])
    xr.testing.assert_equal(other[["stated", "readings"]], played[["stated", "readings"]])
    assert other.error.min() > 0.5


def test_raters_who_voted_in_the_reference_are_never_played(rng):
    table = SIMULATED.table.copy()
    voted = table["rater"].isin(PANEL)
    table.loc[voted, "grade"] = rng.integers(3, size=voted.sum())
    first, second = (
        ensunc.replay(SIMULATED.ds, grades, [1.5, 5], reference_raters=PANEL)
        for grades in (SIMULATED.table, table)
    )
    xr.testing.assert_equal(first.stated, second.stated)
    assert first.readings.max() == 3 and first.error.max() < 0.45 < second.error.min()
    with pytest.raises(ensunc.InputError, match="No rater is named ann"):
        ensunc.replay(SIMULATED.ds, SIMULATED.grades, reference_raters=["ann"])


def test_a_reference_that_is_a_majority_is_noticed(recwarn):
    ensunc.replay(SIMULATED.ds, SIMULATED.adjudicated(), [1])
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="majority of r0003, r0004, r0005, whose"):
        assert ensunc.replay(SIMULATED.ds, majority_of(PANEL), [5]).readings.max() == 3
    with pytest.warns(ensunc.EnsuncWarning, match="majority of all"):
        assert (
            "set aside"
            in ensunc.replay(SIMULATED.ds, majority_of(SIMULATED.table["rater"]), [1]).reference
        )


@pytest.mark.filterwarnings("ignore:The predictions of model match")
def test_readings_that_are_set_aside_are_not_played(rng):
    votes = rng.multinomial(rng.integers(1, 9, 2000), [0.5, 0.5])
    ds = ensunc.from_arrays(positive=np.full((1, 2000), 0.5))
    pool, *_ = prepare_replay(align_held_out({"model": ds}, votes), "model", [], 0)
    assert dict(zip(votes.sum(1), pool.readings.per_case, strict=True)) == dict(
        enumerate([0, 1, 2, 3, 3, 3, 4, 4], 1)
    )
    errors = ensunc.replay(ds, votes, [1, 8]).drop_sel(policy=["model", "twice"])
    assert errors.majority_error.values == pytest.approx(0.5, abs=0.04)


def test_training_cases_improve_the_labels_and_are_not_judged():
    grades = SIMULATED.adjudicated().assign(split=("case", np.repeat(["train", "test"], 250)))
    played = ensunc.replay(SIMULATED.ds, grades, [1]).sel(policy="random", budget=1)
    without = ensunc.replay(
        SIMULATED.ds.isel(case=slice(250, None)),
        grades.isel(case=slice(250, None)),
        [1],
        reference_raters=[],
    )
    assert played.cases == 250 and "took 1,500 readings" in played.training
    assert (
        played.error < without.error.sel(policy="random", budget=1)
        and "not counted" in without.training
    )


@pytest.mark.parametrize("budgets", [[], [0], ["10%"], [np.inf]])
def test_unclear_budgets(budgets):
    with pytest.raises(ensunc.InputError, match="readings a case"):
        ensunc.replay(SIMULATED.ds, SIMULATED.grades, budgets)
