from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit
from simulated import add_shared_errors, simulate

import ensunc


def accuracy_of(labels, simulated):
    return np.mean(labels.label.values.astype(int) == simulated.truth)


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize(
    "design", [{}, {"readings": [1, 1, 2, 3]}, {"grades": 2, "accuracy": (0.6, 0.95)}]
)
def test_labels_are_nearly_the_exact_posteriors(design, with_model):
    simulated = simulate(5000, **design)
    labels, exact = (
        ensunc.consensus(simulated.grades, simulated.ds if with_model else None),
        simulated.exact(with_model),
    )
    expected = exact[np.arange(5000), labels.label.values.astype(int)].mean()
    assert expected > exact.max(1).mean() - 0.005
    assert float(labels.confidence.mean()) == pytest.approx(expected, abs=0.01)
    assert np.abs(labels.confusion.values - simulated.confusion).mean() < 0.03
    assert labels.model_voted.all() == labels.model_voted.any() == with_model


def test_thousands_of_sparse_raters_are_not_overconfident():
    simulated = simulate(4000, raters=2000, readings=3)
    labels = ensunc.consensus(simulated.grades)
    expected = simulated.exact(False)[np.arange(4000), labels.label.values.astype(int)].mean()
    assert float(labels.confidence.mean()) == pytest.approx(expected, abs=0.015)
    assert (
        accuracy_of(labels, simulated)
        > np.mean(simulated.grades.votes.values.argmax(1) == simulated.truth) - 0.003
    )


def test_errors_that_raters_share_are_named_and_independent_ones_are_not():
    simulated = simulate(4000, readings=5, grades=4, accuracy=(0.8, 0.95))
    assert "shared errors" not in ensunc.consensus(simulated.grades).rules
    labels = ensunc.consensus(add_shared_errors(simulated, 0.4).grades)
    assert "shared errors" in labels.rules and "confidence is too high" in labels.summary


def test_one_reading_a_case_stands_and_says_that_its_confidence_is_assumed():
    votes = np.eye(2, dtype=int)[[0] * 97 + [1] * 3]
    with pytest.warns(ensunc.EnsuncWarning, match="confidence is assumed"):
        labels = ensunc.consensus(np.vstack([votes, [0, 0]]))
    assert labels.label.values.tolist() == [0] * 97 + [1] * 3 + [""]
    assert labels.confidence[:100].values == pytest.approx(0.8) and np.isnan(labels.confidence[100])


def test_a_model_has_no_vote_on_cases_that_it_saw(rng):
    simulated = simulate(600, readings=2)
    seen = np.arange(600) < 300
    marks = {"split": ("case", np.where(seen, rng.choice(["train", "validation"], 600), "test"))}
    leaky = simulated.ds.copy(deep=True)
    leaky.probability.values[0, seen] = np.eye(3)[simulated.truth[seen]]
    labels = ensunc.consensus(simulated.grades, leaky.assign(marks))
    xr.testing.assert_allclose(
        labels, ensunc.consensus(simulated.grades, simulated.ds.isel(case=~seen))
    )
    assert (labels.model_voted == ~seen).all()
    with pytest.warns(ensunc.EnsuncWarning, match="count as held out"):
        assert ensunc.consensus(simulated.grades.assign(marks), simulated.ds).model_voted.all()


def test_the_order_of_rows_cases_and_classes_does_not_matter(rng):
    simulated = simulate(400, readings=[1, 2, 3])
    labels = ensunc.consensus(simulated.grades, simulated.ds)
    ds = simulated.ds.isel({"case": rng.permutation(400), "class": [2, 0, 1]})
    other = ensunc.consensus(simulated.table.sample(frac=1, random_state=0), ds)
    xr.testing.assert_allclose(labels.posterior, other.posterior.sel(case=labels.case), atol=1e-6)


def test_a_grade_that_nobody_gave_yet_can_be_the_label():
    ds = ensunc.from_arrays([[[0.9, 0.05, 0.05], [0, 0, 1]]], cases=["a", "b"], classes=list("xyz"))
    with pytest.warns(ensunc.EnsuncWarning, match="assumed"):
        labels = ensunc.consensus(pd.DataFrame({"case": ["a", "b"], "grade": ["y", ""]}), ds)
    assert labels.grade.values.tolist() == list("xyz") and labels.label[1] == "z"


def test_suspects_are_mostly_wrong_readings():
    simulated = simulate(1000, readings=5)
    top = ensunc.consensus(simulated.grades).isel(suspect=slice(200))
    cases, grades = (top[f"suspect_{key}"].values.astype(int) for key in ("case", "grade"))
    assert (
        np.mean(simulated.truth[cases] != grades) > 0.98
        and (np.diff(top.suspect_chance) <= 0).all()
    )
    listed = pd.DataFrame({"case": cases, "rater": top.suspect_rater, "grade": grades})
    assert len(listed.merge(simulated.table)) == 200


def test_lone_readings_are_not_mistaken_for_a_raters_bias():
    simulated = simulate(600, grades=2, accuracy=(0.85, 0.9), raters=4)
    referred = pd.DataFrame(
        {"case": range(600, 1600), "rater": "specialist", "grade": np.arange(1000) % 10 > 0}
    )
    labels = ensunc.consensus(pd.concat([simulated.table, referred.astype({"grade": int})]))
    assert np.diag(labels.confusion.sel(rater="specialist")).min() > 0.8
    assert (labels.label[600:][referred["grade"].values] == "1").all()


def test_reading_only_the_first_positives_again_does_not_bias_the_confusion_matrices():
    simulated = simulate(4000, grades=2, accuracy=(0.85, 0.85), raters=5)
    table = simulated.table
    first = table.groupby("case")["grade"].transform("first")
    simulated.table = table[(first == 1) | ~table["case"].duplicated()]
    labels = ensunc.consensus(simulated.grades)
    assert float(labels.confidence.mean()) == pytest.approx(
        accuracy_of(labels, simulated), abs=0.025
    )


def test_findings_without_a_prediction_use_the_readings_alone(tmp_path):
    simulated = simulate(200)
    table = pd.concat([simulated.table.assign(finding=name) for name in "ab"])
    tree = ensunc.consensus(
        ensunc.read_grades(table, finding="finding"), xr.DataTree.from_dict({"a": simulated.ds})
    )
    assert tree["a"].model_voted.all() and not tree["b"].model_voted.any()
    ensunc.save(tree, tmp_path / "labels.nc")
    xr.testing.assert_equal(
        ensunc.load(tmp_path / "labels.nc")["b"].to_dataset(), tree["b"].to_dataset()
    )
    with pytest.raises(ensunc.InputError, match="Use a uvc or panel"):
        ensunc.consensus([[1, 1]], ensunc.from_arrays(positive=[[0.5]], method="dup"))


def test_rounds_by_label_beat_rounds_at_random():
    simulated = simulate(3000, readings=6)
    table = simulated.table.assign(turn=simulated.table.groupby("case").cumcount())
    taken = np.ones(3000, dtype=int)
    for _ in range(3):
        given = table[table["turn"] < taken[table["case"]]].drop(columns="turn")
        with pytest.warns(ensunc.EnsuncWarning) if taken.max() == 1 else nullcontext():
            listed = ensunc.refer(simulated.ds, given=given, goal="label", budget=500)
        assert (listed.set_index("case")["readings"].sort_index() == taken).all()
        taken[listed["case"][listed["refer"]]] += 1
    by_label, evenly = (
        ensunc.consensus(
            table[table["turn"] < limit[table["case"]]].drop(columns="turn"), simulated.ds
        )
        for limit in (taken, 1 + np.arange(3000) % 2)
    )
    assert (
        taken.sum() == 4500
        and accuracy_of(by_label, simulated) > accuracy_of(evenly, simulated) + 0.025
    )


@pytest.mark.parametrize("options", [{"rate": 0.1}, {"miss": 0.1}, {"budget": 1, "cutoff": 1}])
def test_the_goal_label_takes_a_budget_alone(options):
    with pytest.raises(ensunc.InputError, match="is about disagreement"):
        ensunc.refer(None, given=[[1, 1]], goal="label", **options)


@pytest.mark.parametrize("seed", range(4))
def test_two_raters_alone_get_equal_accuracies(seed):
    simulated = simulate(400, raters=2, readings=2, accuracy=(0.65, 0.95), seed=seed)
    labels = ensunc.consensus(simulated.grades)
    assert np.ptp(np.einsum("rtt->r", labels.confusion.values)) / 3 < 0.1
    assert float(labels.confidence.mean()) == pytest.approx(accuracy_of(labels, simulated), abs=0.1)
    assert "accuracy" not in ensunc.agreement(simulated.grades, resamples=0)


def test_a_sheet_that_is_given_twice_adds_no_confidence():
    table = simulate(200).table
    with pytest.warns(ensunc.EnsuncWarning, match="more than once"):
        twice = ensunc.consensus([table, table])
    xr.testing.assert_allclose(twice.posterior, ensunc.consensus(table).posterior)


def test_a_continuum_is_not_made_commoner_than_raters_call_it(rng):
    severity = rng.normal(size=1500)
    votes = (severity[:, None] + 0.7 * rng.normal(size=(1500, 3)) > 1.2).sum(1)
    ds = ensunc.from_arrays(positive=expit(severity + 0.3 * rng.normal(size=(1, 1500))))
    labels = ensunc.consensus(np.stack([3 - votes, votes], 1), ds)
    assert float(labels.posterior[:, 1].mean()) == pytest.approx(votes.mean() / 3, abs=0.02)
    assert labels.rules.startswith("held shares") and "discounted readings" in labels.rules
    assert "held to its share" in labels.summary


def test_raters_who_miss_a_plain_finding_are_allowed_to(rng):
    truth = rng.random(3000) < 0.25
    votes = rng.binomial(4, np.where(truth, 0.6, 0.02))
    odds = 1.5 * (rng.normal(size=3000) + 1.5 * truth - 0.75) - np.log(3)
    labels = ensunc.consensus(
        np.stack([4 - votes, votes], 1),
        ensunc.from_arrays(positive=0.02 + 0.58 * expit(odds)[None]),
    )
    assert float(labels.posterior[:, 1].mean()) == pytest.approx(0.25, abs=0.025)
