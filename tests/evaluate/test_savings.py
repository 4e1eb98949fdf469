"""A replay plays only what the data allow, and claims only what they show."""

import numpy as np
import pytest
from designs import Design

import ensunc

TIE_BREAKS = Design(cases=6000, protocol="tie-break", prevalence=0.5, signal=0).draw(0)
RECALLS = Design(protocol="recall", signal=0).draw(0)


@pytest.mark.parametrize("drawn", [TIE_BREAKS, RECALLS])
@pytest.mark.parametrize("order", [None, "turn"])
def test_dependent_readings_are_no_reference(drawn, order):
    with pytest.raises(ensunc.InputError, match="no protocol can be judged"):
        ensunc.replay(drawn.ds, drawn.grades(order=order))


@pytest.mark.parametrize("given_as", ["ordered", "shuffled", "unnamed", "counts"])
def test_a_tie_break_is_played_last(given_as):
    table = TIE_BREAKS.table.assign(adjudicated=TIE_BREAKS.truth[TIE_BREAKS.table["case"]])
    table = table.sample(frac=1, random_state=0).drop(columns=["rater"] * (given_as == "unnamed"))
    if given_as in ("ordered", "unnamed"):
        grades = ensunc.read_grades(table, order="turn")
    else:
        grades = ensunc.read_grades(table.drop(columns="turn"))
    grades = grades.drop_dims("reading") if given_as == "counts" else grades
    played = ensunc.replay(TIE_BREAKS.ds, grades, [1])
    first = TIE_BREAKS.table.query("turn == 0")["grade"].to_numpy()
    tolerance = 0 if given_as in ("ordered", "unnamed") else 0.008
    assert played.once_error == pytest.approx(np.mean(first != TIE_BREAKS.truth), abs=tolerance)
    assert played.twice_readings == pytest.approx(len(table) / 6000)
    assert played.twice_error == pytest.approx(TIE_BREAKS.majority_errors.mean())


def test_other_dependent_readings_need_their_order():
    with pytest.raises(ensunc.InputError, match="Name its column with `order`"):
        ensunc.replay(RECALLS.ds, RECALLS.grades(reference=True))
    played = ensunc.replay(RECALLS.ds, RECALLS.grades(reference=True, order="turn"), [1])
    assert played.once_error == pytest.approx(0.15, abs=0.02) and np.isnan(played.twice_error)


def test_the_majority_of_rotating_raters_is_no_reference():
    drawn = Design(raters=6, signal=0).draw(0)
    grades = drawn.grades()
    grades["adjudicated"] = grades.votes.idxmax("grade")
    with pytest.warns(ensunc.EnsuncWarning, match="majority of all the readings"):
        assert "set aside" in ensunc.replay(drawn.ds, grades, [1]).reference


def test_a_reference_for_only_the_disputes_judges_nothing():
    drawn = Design(signal=0).draw(0)
    grades = drawn.grades(reference=True)
    grades["adjudicated"] = grades.adjudicated.where(grades.votes.max("grade") < 3, "")
    with pytest.raises(ensunc.InputError, match="only disputes are adjudicated"):
        ensunc.replay(drawn.ds, grades)


@pytest.mark.parametrize(("readings", "reference"), [(2, False), (3, False), (2, True)])
def test_no_claim_is_made_about_a_protocol_that_was_not_played(readings, reference):
    drawn = Design(cases=400, readings=readings, signal=3).draw(0)
    played = ensunc.replay(drawn.ds, drawn.grades(reference), [1, 2])
    assert played.error.sel(policy="twice").isnull().all() and played.over_twice.isnull().all()
    assert played.saving == 0 and "could not be judged" in played.summary
    assert "double reading" not in [
        text.get_text() for text in ensunc.plot.replay(played).legend_.texts
    ]


def test_a_strong_model_saves_readings_and_gets_the_credit():
    drawn = Design(signal=3, accuracy=0.8).draw(0)
    played = ensunc.replay(drawn.ds, drawn.grades(reference=True), [1, 1.5])
    assert played.saving == pytest.approx(1 - 1.5 / played.twice_readings) and played.model_helps
    assert played.summary.startswith("Judged against the adjudicated grade")
    assert f"a single reading gave the wrong label to {played.once_error:.1%}" in played.summary
    best = played.sel(policy=played.saving_policy, budget=1.5)
    assert best.over_twice_high < best.over_twice_bound <= 0.01
    assert "so the model helps" in played.summary


def test_the_margin_decides_and_few_cases_prove_nothing():
    drawn = Design(cases=60, accuracy=0.995, signal=0).draw(0)
    strict, lax = (
        ensunc.replay(drawn.ds, drawn.grades(True), [1], reference_raters=[], margin=margin)
        for margin in (0.01, 0.2)
    )
    assert strict.over_twice.sel(policy="random") <= 0.02
    assert strict.saving == 0 and "no saving is claimed" in strict.summary
    assert lax.saving > 0.4 and not lax.model_helps


@pytest.mark.slow
def test_a_useless_model_gets_no_credit():
    for seed in range(8):
        drawn = Design(cases=600, readings=4, signal=0, prevalence=0.1).draw(seed)
        played = ensunc.replay(drawn.ds, drawn.grades(True), [1, 1.5, 2], margin=0.05)
        assert played.saving > 0 and not played.model_helps and "model helps" not in played.summary
