"""Reading and scaling tables of features."""

import numpy as np
import pandas as pd
import pytest

import ensunc
from ensunc.inputs.leaks import drop_leaking_columns
from ensunc.inputs.scaling import FeatureScaler


def test_features_are_encoded_by_training_cases_alone(write):
    features = ensunc.read_features(
        write("id;size;flat;kind\na;1,0;5;CT\nb;3,0;5;mr\nc;;5;ct\nd;1.002,0;9;PET\n")
    )
    scaler = FeatureScaler.fit(features, np.arange(3))
    expected = [[-1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [1000, 0, 0, 0]]
    assert scaler(features).tolist() == expected
    assert scaler(ensunc.read_features(write("KIND,id,size\nMR,z,3\n"))).tolist() == [expected[1]]
    with pytest.raises(ValueError, match="lack size"):
        scaler(ensunc.read_features(write("id,kind\nz,mr\n")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x\na,1\nb,2\nc,<3\n", 'row 4: "<3"'),
        ("id,x\na,1\nb,2\nc,inf\n", "finite"),
        ('id,x\na,"1,234"\nb,5\n', "decimals or thousands"),
        ("id,x\na,1\na,2\n", "a is on rows 2, 3"),
    ],
)
def test_bad_features(write, text, message):
    with pytest.raises(ValueError, match=message):
        ensunc.read_features(write(text))


def test_ids_and_grades_are_never_features(rng):
    given = rng.integers(1, 4, (40, 2))
    table = pd.DataFrame(
        {"case": range(40), "ann": given[:, 0], "bo": given[:, 1], "ward": np.arange(40) // 2}
    )
    grades = ensunc.read_grades(table, raters=["ann", "bo"], group="ward")
    table = table.assign(
        size=rng.random(40),
        r2=rng.random(40),
        row=range(40),
        average=given.mean(1),
        study_id=5,
        label=1,
    )
    assert drop_leaking_columns(ensunc.read_features(table), grades).columns == ["size", "r2"]
