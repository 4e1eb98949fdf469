import pandas as pd
import pytest

import ensunc

pytestmark = pytest.mark.filterwarnings("ignore:There are no validation cases")
DS = ensunc.from_arrays(
    positive=[[0.5, 0.1, 0.3, 0.0], [0.5, 0.1, 0.4, 0.6]], cases=list("abcd"), classes=["no", "yes"]
)


@pytest.mark.parametrize(
    ("budget", "referred"),
    [("50%", "ac"), (0.25, "a"), (3, "acd"), ("1", "a"), ("0%", ""), (99, "acdb")],
)
def test_budget(budget, referred):
    listed = ensunc.refer(DS, budget=budget)
    assert "".join(listed.case[listed.refer]) == referred and listed.score.is_monotonic_decreasing
    assert list(listed.columns[:3]) == ["case", "score", "refer"]
    assert list(listed.case[listed.doubtful]) == ["d"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"budget": "110%"},
        {"budget": 2.5},
        {"rate": 10},
        {"rate": 0.1},
        {"budget": 1, "rate": 0.1},
    ],
)
def test_unclear_amounts(options):
    with pytest.raises(ensunc.InputError, match="budget|rate"):
        ensunc.refer(DS, **options)


def test_grades_so_far_and_enough():
    table = pd.DataFrame(
        {"case": list("aabcd"), "rater": list("xyxxy"), "grade": ["no", "no", "yes", "no", "no"]}
    )
    listed = ensunc.refer(DS, budget=1, given=ensunc.read_grades(table), enough=2)
    assert listed.iloc[0, :4].tolist() == ["b", pytest.approx(0.9), True, "yes (x)"]
    assert "a" not in set(listed.case)


def test_doubtful_without_validation_cases_says_so(recwarn):
    ensunc.refer(DS, budget=1, validation=ensunc.from_arrays(positive=[[0.9], [0.1]]))
    assert not recwarn
    with pytest.warns(ensunc.EnsuncWarning, match="no validation cases, so doubtful marks"):
        ensunc.refer(DS, budget=1)
