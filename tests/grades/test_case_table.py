import pandas as pd
import pytest

import ensunc

GRADES = "case,rater,grade\n007,a,1\n007,b,2\n7,a,1\n7,b,1\nx,a,2\nx,b,2\n"
CASES = "case,patient,site,split,truth\nx,p2,north,test,2\nunread,p3,west,train,\n7,p1,south,train,1\n007,p1,north,train,\n"  # noqa: E501


def test_columns_are_joined_by_id_and_get_their_roles(write):
    grades = ensunc.read_grades(write(GRADES), case_table=write(CASES, "cases.csv"))
    table = grades[["group", "site", "split", "adjudicated"]].to_dataframe()
    assert table.loc["007"].tolist() == ["p1", "north", "train", ""]
    assert table.loc["x"].tolist() == ["p2", "north", "test", "2"]
    assert len(table) == 3


def test_roles_and_conditions_may_name_its_columns(write):
    cases = write(CASES.replace("patient", "mrn"), "cases.csv")
    grades = ensunc.read_grades(write(GRADES), case_table=cases, group="mrn", where="site=north")
    assert grades.group.to_series().to_dict() == {"007": "p1", "x": "p2"}
    assert set(grades.reading_case.values) == {"007", "x"}


def test_its_patients_replace_slides_as_the_groups(write):
    slides = "case,slide,a,b\n007,s1,1,2\n7,s2,1,1\nx,s3,2,2\n"
    grades = ensunc.read_grades(
        write(slides), raters=["a", "b"], case_table=write(CASES, "cases.csv")
    )
    assert grades.group.values.tolist() == ["p1", "p1", "p2"]
    assert grades.slide.values.tolist() == ["s1", "s2", "s3"]


def test_every_finding_gets_the_columns(write):
    table = write("case,rater,u,v\n7,a,0,1\n7,b,1,1\nx,a,0,0\nx,b,1,0\n")
    cases = write("case,site\nx,north\n7,south\n", "cases.csv")
    tree = ensunc.read_grades(table, findings=["u", "v"], case_table=cases)
    assert [tree[name].site.sel(case="7").item() for name in "uv"] == ["south", "south"]


@pytest.mark.parametrize(
    ("grades", "cases", "message"),
    [
        (GRADES, "case,site\n007,a\n7,a\n", "no row for 1 of the graded cases: x"),
        ("case,grade\n007,1\n008,2\n", "case,site\n7,a\n8,b\n", "leading zeros"),
        (GRADES, "case,site\n007,a\n7,a\nx,a\nx,b\n", "x"),
        ("case,grade,site\nx,1,a\ny,2,b\n", "case,site\nx,a\ny,c\n", "Case y has the site c"),
        (GRADES, CASES.replace("south,train", "south,test"), "p1"),
    ],
)
def test_tables_that_do_not_fit_are_refused(write, grades, cases, message):
    with pytest.raises(ensunc.InputError, match=message):
        ensunc.split_cases(ensunc.read_grades(write(grades), case_table=write(cases, "cases.csv")))


def test_a_study_keeps_its_patients_together_and_its_table_safe(clinic, cli, tmp_path):
    table = pd.read_csv(clinic / "grades.csv", dtype=str, keep_default_na=False)
    table[["case", "rater", "grade"]].to_csv(tmp_path / "grades.csv", index=False)
    cases = tmp_path / "cases.csv"
    table[["case", "patient", "site"]].drop_duplicates().to_csv(cases, index=False)
    given = (tmp_path / "grades.csv", "--case-table", cases, "--features", clinic / "features.csv")
    assert "stay together" in cli("study", *given, "--out", tmp_path / "run", "--prepare")
    assert "cases.csv" in (tmp_path / "run/study.toml").read_text()
    assert "site" in ensunc.Study(tmp_path / "run").grades
    cli("consensus", *given[:3], "--out", cases, fails=True)
