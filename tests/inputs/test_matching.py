"""Inputs that carry case ids are matched with the grades by id, and not by position."""

from collections import namedtuple
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import VOTES, X, grades_of, own_network

import ensunc

IDS = [f"c{i}" for i in range(len(X))]
GRADES = grades_of(VOTES).assign_coords(case=IDS)
ORDER = np.random.default_rng(0).permutation(len(X))
Item = namedtuple("Item", "x case")


def fit_and_predict(x, network=None, **options):
    model = ensunc.Ensemble(network=network, members=1, epochs=1).fit(x, GRADES, **options)
    return model.predict(x, **options)


@cache
def predicted_in_order(network):
    return fit_and_predict(X, network).probability


@pytest.mark.parametrize("network", [None, own_network])
@pytest.mark.parametrize(
    "item",
    [
        lambda x, case: {"x": x, "case": case},
        Item,
        lambda x, case: (x, 0, case),
        lambda x, case: {"x": x, "file": f"scans/{case}.png"},
    ],
)
def test_a_dataset_whose_items_carry_their_case(network, item):
    dataset = [item(torch.tensor(X[row]), IDS[row]) for row in ORDER]
    shuffled = fit_and_predict(dataset, network).probability.sel(case=IDS)
    np.testing.assert_allclose(shuffled, predicted_in_order(network), atol=1e-5)


def test_fit_takes_cases():
    shuffled = fit_and_predict(X[ORDER], cases=np.array(IDS)[ORDER]).probability.sel(case=IDS)
    np.testing.assert_allclose(shuffled, predicted_in_order(None), atol=1e-5)
    with pytest.raises(ensunc.InputError, match="positions 0 are blank"):
        fit_and_predict(X, cases=[None, *IDS[1:]])


def test_images_in_a_dataset_take_the_ids_that_they_carry(rng):
    dataset = [{"image": rng.random((3, 8, 8)), "case": torch.tensor(case)} for case in (7, 3)]
    assert list(ensunc.read_images(dataset).ids) == ["7", "3"]


def test_a_numeric_index_that_holds_the_ids_in_another_order_warns(recwarn):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = ensunc.Ensemble(members=1, epochs=1)
    grades = GRADES.assign_coords(case=np.arange(len(X)))
    model.fit(frame, grades)
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="name the index 'case'"):
        model.fit(frame.iloc[ORDER], grades)
    expected = model.fit(frame, grades).predict(X).probability
    by_id = model.fit(frame.iloc[ORDER].rename_axis("case"), grades).predict(X).probability
    np.testing.assert_allclose(by_id, expected, atol=1e-6)


@pytest.mark.parametrize("label", [lambda row: f"note {row}", int])
def test_items_that_carry_something_else_are_matched_by_position_with_a_warning(label):
    dataset = [(torch.tensor(X[row]), label(row)) for row in ORDER]
    with pytest.warns(ensunc.EnsuncWarning, match="by position"):
        ensunc.Ensemble(members=1, epochs=1).fit(dataset, GRADES.assign_coords(case=range(400)))
