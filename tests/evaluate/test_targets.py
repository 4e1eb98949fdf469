import pandas as pd
import pytest
import xarray as xr

import ensunc
from ensunc.evaluate.targets import make_target


def test_thresholds_allow_for_rounding():
    grades = xr.Dataset(
        {
            "votes": (("case", "grade"), [[2, 1, 0], [3, 0, 0], [1, 0, 2]]),
            "grade_value": ("grade", [1, 2, 3]),
        }
    )
    assert make_target(grades, "variance", None, None).positive.tolist() == [0, 0, 1]
    assert make_target(grades, "disagree", None, None).positive.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("target", "cases", "differs"),
    [
        ("majority", [0, 1, 2, 3], [0, 1, 1, 0]),
        ("median", [0, 1, 2, 3], [0, 1, 0, 0]),
        ("majority_lowest", [0, 1, 2], [0, 1, 1]),
        ("median_lowest", [0, 1], [0, 1]),
        ("referable", [0, 1, 2, 3], [0, 1, 0, 0]),
    ],
)
def test_adjudicated_targets_and_their_ties(target, cases, differs):
    given = {
        "a": ([1, 1, 2], 1),
        "b": ([1, 3], 3),
        "c": ([1, 1, 2, 3, 4], 2),
        "d": ([4], 4),
        "e": ([1, 2], None),
    }
    table = pd.DataFrame(
        [(c, g, truth) for c, (readings, truth) in given.items() for g in readings],
        columns=["case", "grade", "adjudicated"],
    )
    result = make_target(
        ensunc.read_grades(table), target, None, 3 if target == "referable" else None
    )
    assert (result.case.tolist(), result.positive.tolist()) == (cases, differs)


def test_tie_breaks_warn_and_first_two_ignores_them(rng):
    rows = []
    for case, (a, b) in enumerate(rng.integers(2, size=(100, 2))):
        rows += [(case, 3, a)] * int(a != b) + [(case, 2, b), (case, 1, a)]
    grades = ensunc.read_grades(pd.DataFrame(rows, columns=["case", "order", "grade"]))
    with pytest.warns(ensunc.EnsuncWarning, match="read again to break ties"):
        ensunc.compare({"s": rng.random(100)}, grades)
    assert set(make_target(grades, "first_two", None, None).positive) == {0, 1}
