"""A separate validation set must act exactly as the same cases do when a split marks them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import NEW, TINY, VOTES, X, own_network
from torch import randn, tensor

import ensunc
from ensunc.grades.votes import readings


def marked(grades, training):
    split = np.where(np.arange(grades.sizes["case"]) < training, "train", "validation")
    return grades.assign(split=("case", split))


def assert_same_members(model, x, grades, halves, training, new):
    expected = model.fit(x, marked(grades, training)).predict(new)
    parts = [grades.isel(case=rows) for rows in (slice(training), slice(training, None))]
    model.fit(halves[0], parts[0], validation=(halves[1], parts[1]))
    xr.testing.assert_allclose(model.predict(new), expected, atol=1e-6)


@pytest.mark.parametrize("network", [None, own_network])
def test_arrays(network):
    grades = xr.Dataset({"votes": (("case", "grade"), VOTES)})
    model = ensunc.Ensemble("panel", members=2, epochs=2, network=network)
    assert_same_members(model, X, grades, (X[:300], X[300:]), 300, NEW)


def test_tables_with_other_orders_of_rows_columns_and_categories():
    ids = [f"c{i:03}" for i in range(400)]
    table = pd.DataFrame(X, columns=list("abc")).assign(case=ids)
    table["ward"] = np.where(X[:, 0] > 0.8, "north", "south")
    table.loc[:299:7, "ward"] = "east"
    table.loc[::9, ["b", "ward"]] = None
    grades = xr.Dataset({"votes": (("case", "grade"), VOTES)}, {"case": ids})
    halves = (table[:300], table.iloc[:299:-1, ::-1])
    assert_same_members(ensunc.Ensemble(members=2, epochs=2), table, grades, halves, 300, table)


@pytest.mark.slow
@pytest.mark.parametrize("finetune", [False, True])
def test_images(pictures, finetune):
    grades, folder = ensunc.read_grades(pictures / "grades.csv"), pictures / "images"
    model = ensunc.Ensemble(**TINY, finetune=finetune)
    assert_same_members(model, folder, grades, (folder, folder), 90, folder)


def long_table(cases, grades, patient):
    rows = [(case, patient, rater, grade) for case in cases for rater, grade in grades.items()]
    return pd.DataFrame(rows, columns=["case", "patient", "rater", "grade"])


def test_grades_that_were_read_apart_are_joined_by_name():
    from ensunc.grades.joined import join_findings

    first = ensunc.read_grades(long_table("ab", {"p": 1, "q": 2, "r": 3}, "x"))
    second = ensunc.read_grades(long_table("cd", {"p": 3, "s": 2}, "y").drop(columns="patient"))
    joined = join_findings({"": first}, {"": second})[""]
    assert joined.votes.values.tolist() == [[1, 1, 1]] * 2 + [[0, 1, 1]] * 2
    assert len(set(joined.group.values)) == 3
    assert readings(joined).query("case == 3")[["grade", "rater"]].values.tolist() == [
        [2, "p"],
        [1, "s"],
    ]


TRAINING = long_table("abcd", {"p": 1, "q": 2}, "x")


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        (X[:2], "must be a pair"),
        ((X[:2], long_table("de", {"p": 1, "q": 2}, "y")), "Cases d are both in training"),
        ((X[:2], long_table("ef", {"p": 1, "q": 2}, "x")), "Groups x have cases in more than one"),
        ((X[:2], long_table("ef", {"p": 1, "q": 7}, "y")), "Grade 7 is not in the training"),
        ((X[:2, :2], long_table("ef", {"p": 1, "q": 2}, "y")), "in the same form"),
        ((X[:3], long_table("ef", {"p": 1, "q": 2}, "y")), "`validation`: There are 3 inputs"),
        ((X[:2], [[1, 1], [2, 0]]), "in the same form"),
    ],
)
def test_mistakes(validation, message):
    with pytest.raises(ensunc.InputError, match=message):
        ensunc.Ensemble().fit(X[:4], TRAINING, validation=validation)


class Jittered:
    def __len__(self):
        return 300

    def __getitem__(self, row):
        return tensor(X[row]).float() + randn(3)


@pytest.mark.filterwarnings("error:The Dataset gives other values")
def test_random_transforms_of_held_out_cases_are_pointed_out():
    model = ensunc.Ensemble(network=own_network, members=1, epochs=1)
    with pytest.warns(ensunc.EnsuncWarning, match="without random transforms as `validation`"):
        model.fit(Jittered(), VOTES[:300])
    model.fit(Jittered(), VOTES[:300], validation=(X[300:], VOTES[300:]))
    assert set(model.predict(X[300:]).split.values) == {"validation"}
    with pytest.warns(ensunc.EnsuncWarning, match="Predict from one without"):
        model.predict(Jittered())


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_a_study(clinic, tmp_path, cli):
    grades, features = ensunc.read_grades(clinic / "grades.csv"), clinic / "features.csv"
    apart = grades.group.isin(np.unique(grades.group)[::4]).values
    training, held_out = grades.isel(case=~apart), grades.isel(case=apart)
    options = {"features": features, "members": 2, "epochs": 2, "evidence": False, "quiet": True}
    study = ensunc.run_study(training, tmp_path / "a", validation=(features, held_out), **options)
    split = study.grades.split
    assert set(split.case[split == "validation"].values) == set(held_out.case.values)
    assert 0.15 < (split == "test").sum() / (~apart).sum() < 0.25
    assert len(readings(study.grades)) == grades.votes.sum()
    assert "validation from Python" in cli(
        "study", "--config", tmp_path / "a/study.toml", fails=True
    )

    is_test = held_out.group.isin(np.unique(held_out.group)[::2]).values
    held_out = held_out.assign(split=("case", np.where(is_test, "test", "validation")))
    study = ensunc.run_study(training, tmp_path / "b", validation=(features, held_out), **options)
    assert set(study.results["uvc"].case.values) == set(held_out.case.values[is_test])
    with pytest.raises(ensunc.InputError, match="either `folds` or"):
        ensunc.run_study(training, tmp_path / "c", validation=(features, held_out), folds=3)


def test_without_ids_shared_cases_are_found_by_their_content():
    model = ensunc.Ensemble(members=1, epochs=1)
    with pytest.raises(ensunc.InputError, match="50 of the 150 cases of `validation`"):
        model.fit(X[:300], VOTES[:300], validation=(X[250:], VOTES[250:]))
    few_values = X.round()
    model.fit(few_values[:300], VOTES[:300], validation=(few_values[300:], VOTES[300:]))
