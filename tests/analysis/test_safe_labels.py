"""Final labels are never worse than the readings, and the result says what overturned any."""

import numpy as np
import pandas as pd
import pytest
from designs import Design

import ensunc

pytestmark = pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")


@pytest.mark.parametrize("first_seed", range(5000, 5120, 30))
def test_labels_are_no_worse_than_a_majority_in_any_design(first_seed):
    gains = []
    for seed in range(first_seed, first_seed + 30):
        drawn = Design.random(seed).draw(seed)
        labels = ensunc.consensus(drawn.grades(), drawn.ds)
        assert drawn.excess_over_majority(labels.label) < 3, drawn.design
        gains.append(np.mean(drawn.majority_errors - drawn.errors(labels.label)))
        differing = drawn.table["grade"] != labels.label.values.astype(int)[drawn.table["case"]]
        assert labels.overturned.sum() == differing.sum()
    assert np.mean(gains) > 0.003


def test_a_raters_own_rereads_measure_their_consistency_and_not_their_accuracy(rng):
    truth, rater = rng.random(1000) < 0.3, rng.integers(5, size=1000)
    case = np.append(np.arange(1000), np.arange(200))
    grade = truth[case] ^ (rng.random(1200) < 0.08)
    table = pd.DataFrame({"case": case, "rater": rater[case], "grade": grade.astype(int)})
    with pytest.warns(ensunc.EnsuncWarning, match="confidence is assumed"):
        labels = ensunc.consensus(table)
    assert np.mean(labels.label.values.astype(int) != truth) == pytest.approx(0.08, abs=0.02)
    same = pd.Series(grade[:200] == grade[1000:]).groupby(rater[:200]).mean()
    assert labels.consistency.values == pytest.approx(same.to_numpy())
    assert labels.rules == "assumed accuracy, rereads"


def test_rereads_count_as_far_as_they_are_independent():
    drawn = Design(cases=4000, protocol="rereads", readings=3, accuracy=0.8).draw(0)
    labels = ensunc.consensus(drawn.grades())
    # The first two readings of three are by one rater.
    grades = drawn.table.pivot(index="case", columns="turn", values="grade").dropna()
    outvoted = grades.index[(grades[0] == grades[1]) & (grades[1] != grades[2])]
    is_right = 1 - drawn.errors(labels.label)[outvoted]
    assert labels.confidence[outvoted].mean() == pytest.approx(is_right.mean(), abs=0.06)


@pytest.mark.parametrize("errors", ["threshold", "unequal"])
def test_an_arbiters_grade_stands(errors):
    drawn = Design(protocol="tie-break", raters=None, errors=errors, prevalence=0.1).draw(0)
    labels = ensunc.consensus(drawn.grades())
    arbitrated = drawn.table.query("turn == 2")
    assert (labels.label.values[arbitrated["case"]].astype(int) == arbitrated["grade"]).all()
    assert "arbiter" in labels.rules and "shared errors" not in labels.rules


def test_counts_of_votes_give_the_labels_of_the_same_unnamed_readings():
    drawn = Design(cases=400, grades=3, readings=4).draw(0)
    table = drawn.table.drop(columns="rater")
    one_by_one = ensunc.consensus(ensunc.read_grades(table, order="turn"))
    counted = ensunc.consensus(drawn.grades().votes.values)
    assert counted.habits == "learnt" and counted.rules == one_by_one.rules
    assert counted.posterior.values == pytest.approx(one_by_one.posterior.values, abs=1e-6)


def test_a_tie_goes_to_the_commoner_grade_and_is_called_a_guess():
    labels = ensunc.consensus([[0, 1]] * 5 + [[1, 1]])
    assert labels.label[-1] == 1 and "readings of 1 case are tied" in labels.summary


def test_a_model_that_knows_nothing_overturns_no_single_reading(rng):
    votes = np.eye(3, dtype=int)[np.repeat([0, 1, 2], [900, 400, 200])]
    labels = ensunc.consensus(votes, ensunc.from_arrays(rng.dirichlet([300] * 3, (1, 1500))))
    assert (labels.label == votes.argmax(1)).all() and "No reading was overturned" in labels.summary


@pytest.mark.parametrize("signal", [0.75, 3])
def test_without_evidence_a_single_reading_stands_and_a_model_only_casts_doubt(signal):
    drawn = Design(readings=1, accuracy=0.95, signal=signal, calibration="sharp").draw(0)
    labels = ensunc.consensus(drawn.grades(), drawn.ds)
    assert (labels.label.values.astype(int) == drawn.table["grade"]).all()
    is_wrong = drawn.errors(labels.label) > 0
    assert labels.confidence[is_wrong].mean() < labels.confidence[~is_wrong].mean()


@pytest.mark.parametrize(("accuracy", "signal", "helps"), [(0.75, 3, True), (0.95, 0.75, False)])
def test_a_model_overturns_readings_once_it_is_shown_to_be_better(accuracy, signal, helps):
    drawn = Design(protocol="some", readings=2, accuracy=accuracy, signal=signal).draw(0)
    labels = ensunc.consensus(drawn.grades(), drawn.ds)
    by_model = labels.suspect_case[labels.suspect_cause == "model"].values.astype(int)
    assert labels.overturned.sel(cause="model") == len(by_model)
    if helps:
        assert len(by_model) > 200 and drawn.errors(labels.label)[by_model].mean() < 0.2
        assert f"{len(by_model)} outweighed by the model" in labels.summary
    else:
        assert len(by_model) < 10


def test_raters_who_roll_dice_get_no_confidence(rng):
    table = pd.DataFrame({"case": np.arange(1500) // 3, "rater": np.arange(1500) % 3})
    table["grade"] = rng.integers(5, size=1500)
    with pytest.warns(ensunc.EnsuncWarning, match="not agree significantly more than by chance"):
        assert ensunc.consensus(table).confidence.mean() < 0.35
    assert "by chance" in ensunc.agreement(table).attrs["no_habits"]


@pytest.mark.parametrize("calibration", ["sharp", "flat", "shifted"])
def test_a_real_finding_that_raters_miss_is_not_suppressed(calibration):
    design = Design(errors="misses", accuracy=0.75, readings=4, signal=1.5, calibration=calibration)
    drawn = design.draw(0)
    labels = ensunc.consensus(drawn.grades(), drawn.ds)
    assert "held shares" not in labels.rules and "discounted" not in labels.rules
    assert drawn.errors(labels.label).mean() < 0.7 * drawn.majority_errors.mean()


def partly_adjudicated(drawn, cases):
    grades = drawn.grades(reference=True)
    return grades.assign(adjudicated=grades.adjudicated.where(np.arange(2000) < cases, ""))


def test_adjudicated_cases_get_their_grade_and_show_who_is_reliable():
    drawn = Design(readings=1, accuracy=0.8, errors="unequal", signal=3).draw(1)
    grades = partly_adjudicated(drawn, 400)
    with pytest.warns(ensunc.EnsuncWarning, match="use_adjudicated"):
        unused = ensunc.consensus(grades, drawn.ds)
    labels = ensunc.consensus(grades, drawn.ds, use_adjudicated=True)
    errors = drawn.errors(labels.label)
    assert not errors[:400].any() and labels.confidence[:400].values == pytest.approx(1)
    assert labels.is_adjudicated.sum() == 400 and not labels.model_voted[:400].any()
    assert labels.overturned.sel(cause="adjudication") == drawn.errors(unused.label)[:400].sum()
    assert errors[400:].mean() < 0.5 * drawn.errors(unused.label)[400:].mean()
    is_right = drawn.table["grade"] == drawn.truth
    true = is_right.groupby(drawn.table["rater"]).mean().to_numpy()
    learnt = np.einsum("rtt,t->r", labels.confusion.values, drawn.design.shares)
    assert learnt == pytest.approx(true, abs=0.06)


def test_the_command_uses_the_adjudicated_grades_that_it_is_given(cli, write, tmp_path):
    grades = write("case,r1,r2,r3\n" + "".join(f"c{i}{f',{i % 2}' * 3}\n" for i in range(60)))
    flags = ["--adjudicated", write("case,grade\nc0,1\n", "truth.csv"), "--out", tmp_path / "l.csv"]
    assert "3 replaced by the adjudicated grade" in cli("consensus", grades, *flags)
    assert pd.read_csv(tmp_path / "l.csv").label[0] == 1
    assert "give --use-adjudicated" in cli("consensus", grades, *flags, "--no-use-adjudicated")
    assert pd.read_csv(tmp_path / "l.csv").label[0] == 0
