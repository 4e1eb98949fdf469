import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment

import ensunc


@pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
@pytest.mark.parametrize("seed", range(25))
def test_the_best_cases_are_given_out_within_the_rules(seed):
    rng = np.random.default_rng(seed)
    cases, names = [f"c{i}" for i in range(14)], np.array(list("ABCD"))
    capacity = dict(zip(names.tolist(), rng.integers(6, size=4).tolist(), strict=True))
    has_read = rng.random((14, 4)) < 0.55
    has_read[0, 0] = True
    rows = [(cases[case], names[reader], 1) for case, reader in np.argwhere(has_read)]
    given = pd.DataFrame(rows, columns=["case", "rater", "grade"])
    listed = pd.DataFrame({"case": cases, "score": rng.random(14), "refer": np.arange(14) < 12})

    table = ensunc.worklists(listed, capacity, given=given)
    assert list(table) == ["case", "rater"] and table.case.is_unique
    assert table.merge(given).empty
    assert all(count <= capacity[name] for name, count in table.rater.value_counts().items())
    assert sorted([*table.case, *table.attrs["unassigned"]]) == sorted(cases[:12])
    gain = np.repeat(~has_read[:12] * listed.score.values[:12, None], list(capacity.values()), 1)
    best = gain[linear_sum_assignment(gain, maximize=True)].sum()
    assert listed.set_index("case").score[table.case].sum() == pytest.approx(best)


def test_work_follows_the_capacities_and_its_order_hides_the_scores():
    listed = pd.DataFrame({"case": range(60), "score": -np.arange(60), "refer": True})
    table = ensunc.worklists(listed, {"Ann": 100, "Bo": 50})
    assert table.rater.value_counts().to_dict() == {"Ann": 40, "Bo": 20}
    assert not table.case[:40].is_monotonic_increasing


def test_unknown_or_respelt_readers_are_pointed_out():
    listed = pd.DataFrame({"case": ["a"], "refer": True, "grades": ["1"]})
    with pytest.raises(ensunc.InputError, match="not known who has read a"):
        ensunc.worklists(listed, {"Ann": 1})
    given = pd.DataFrame({"case": ["a"], "rater": ["Anne"], "grade": [1]})
    with pytest.raises(ensunc.InputError, match="list Anne too, with a capacity of 0"):
        ensunc.worklists(listed, {"Ann": 1}, given=given)
    assert len(ensunc.worklists(listed, {"Ann": 1, "Anne": 0}, given=given)) == 1
    with pytest.warns(ensunc.EnsuncWarning, match="Bo has no reading so far.*Anne"):
        ensunc.worklists(listed, {"Bo": 1}, given=given)
    with pytest.warns(ensunc.EnsuncWarning, match=r"could take 1 referred case.*Add a reader\."):
        assert ensunc.worklists(listed, {" ANNE": 1}, given=given).empty


def test_the_files_are_blind_can_be_read_back_and_are_never_replaced(run, cli, tmp_path):
    flags = ("--readers", "r2=30,r3=30,new=5", "--worklists", tmp_path / "lists")
    words = ("refer", run.folder, "--budget", 30, "--out", tmp_path / "list.csv", *flags)
    cli(*words)
    files = sorted((tmp_path / "lists").iterdir())
    table = pd.concat(pd.read_csv(file, dtype=str) for file in files)
    assert list(table) == ["case", "rater", "grade"] and table.grade.isna().all()
    earlier = set(zip(run.grades.reading_case.values, run.grades.reading_rater.values, strict=True))
    assert len(table) > 5 and not earlier & set(zip(table.case, table.rater, strict=True))
    for file in files:
        pd.read_csv(file, dtype=str).assign(grade="low").to_csv(file, index=False)
    assert ensunc.read_grades(tmp_path / "lists").votes.sum() == len(table)
    assert "may hold a reader's grades" in cli(*words, fails=True)


def test_a_worklist_is_read_beside_a_table_with_other_headers(write):
    first = write("Image ID,Reader,Grade,Site\n007,Ann,1,north\n008,Ann,2,south\n", "first.csv")
    filled = write("case,rater,grade\n007,Bo,2\n", "Bo.csv")
    for files in ([first, filled], [filled, first]):
        grades = ensunc.read_grades(files).sel(case="007")
        assert grades.votes.values.tolist() == [1, 1] and grades.Site == "north"
    with pytest.raises(ensunc.InputError, match="Bo.csv has the columns"):
        ensunc.read_grades([first, filled], where="site=north")
    with pytest.warns(ensunc.EnsuncWarning, match="The ids 007, 7 count as different"):
        ensunc.read_grades([first, write("case,rater,grade\n7,Bo,2\n", "Bo.csv")])
    with pytest.warns(ensunc.EnsuncWarning, match="Bo.csv holds no grades"):
        ensunc.read_grades([first, write("case,rater,grade\n007,Bo,\n", "Bo.csv")])
