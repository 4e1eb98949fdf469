import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ensunc
from ensunc.storage import limits

LONG = "case,rater,grade\na,r1,1\na,r2,2.5\nbé,r1,2.5\nbé,r2,2.5\nc,r2,1\n"


VOTES = {"a": [1, 1], "bé": [0, 2], "c": [1, 0]}


def votes(grades):
    return dict(zip(grades.case.values, grades.votes.values.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (LONG, "utf-8-sig"),
        (LONG, "cp1252"),
        (LONG, "utf-16-le"),
        (LONG.replace(",", "\t"), "utf-16"),
        (LONG.replace(",", ";").replace(".", ","), "utf-8"),
        ("sep=;\n" + LONG.replace(",", ";"), "utf-8"),
        (LONG.replace("\n", "\r"), "utf-8"),
        (LONG.replace("\n", ",,\r\n,,,,\r\n"), "utf-8"),
        (LONG.replace(",", " , "), "utf-8"),
        (f"```csv\n{LONG}```\n", "utf-8"),
        ("Reader study, May\nExported,2024-05-01,\n\n" + LONG + "\nChecked by the site\n", "utf-8"),
        (LONG.replace("case,rater,grade", "Image ID,READER,Label"), "utf-8"),
        (LONG.replace("c,r2", "case,rater,grade\nc,r2"), "utf-8"),
        (
            "case,rater_1,rater_2,comment,majority\na,1,2.5,hm,1\nbé,2.50,2.5,,2.5\nc,,1.0,,1\n",
            "utf-8",
        ),
        ("case,count_1,count_2.5\na,1,1\nbé,,2\nc,1,0\nTotal,2,3\n", "utf-8"),
    ],
)
def test_ordinary_files_read_like_a_clean_one(write, text, encoding):
    grades = ensunc.read_grades(write(text, encoding=encoding))
    assert votes(grades) == VOTES and grades.grade_value.values.tolist() == [1, 2.5]


def test_excel(tmp_path, write):
    import openpyxl

    book = openpyxl.Workbook()
    for row in (["Study"], [], ["case", "grade"], [7, 1], [7, 2.0], ["7", "2"]):
        book.active.append(row)
    book.active["A4"].number_format = book.active["A5"].number_format = "000"
    book.create_sheet("notes").append(["about this file"])
    book.save(path := tmp_path / "grades.xlsx")
    assert votes(ensunc.read_grades(path)) == {"007": [1, 1], "7": [0, 1]}
    book.copy_worksheet(book.active)
    book.save(path)
    with pytest.raises(ValueError, match="`sheet`"):
        ensunc.read_grades(path)
    assert ensunc.read_grades(path, sheet="Sheet").votes.sum() == 3


@given(
    st.lists(
        st.text("ab07 ,;\"'=é<-\n", min_size=1, max_size=5).map(str.strip).filter(bool),
        min_size=1,
        max_size=6,
        unique=True,
    ),
    st.integers(0, 99),
    st.sampled_from(["long", "wide", "counts"]),
)
def test_any_layout_gives_the_same_votes(tmp_path_factory, ids, seed, layout):
    cells = np.random.default_rng(seed).choice(["mild", "none", ""], (len(ids), 3))
    counts = np.stack([(cells == grade).sum(1) for grade in ("mild", "none")], 1)
    wide = pd.DataFrame(
        cells, pd.Index(ids, name="case"), ["reader1", "reader2", "reader3"]
    ).reset_index()
    table = {
        "wide": wide,
        "long": wide.melt("case", var_name="rater", value_name="grade"),
        "counts": pd.DataFrame({"case": ids, "mild": counts[:, 0], "none": counts[:, 1]}),
    }[layout]
    ensunc.write_csv(table, path := tmp_path_factory.mktemp("layout") / "table.csv")
    for source in (path, table) if not any(i.startswith("'") for i in ids) else (path,):
        assert votes(ensunc.read_grades(source, classes=["mild", "none"])) == dict(
            zip(ids, counts.tolist(), strict=True)
        )


def test_spellings_blanks_and_ids(write):
    grades = ensunc.read_grades(
        write("case,grade\n007,2\n07,2.0\n7, 2 \nNA,1\n7,\n7,NA\n7,n/a\n7,-\n")
    )
    assert votes(grades) == {"007": [0, 1], "07": [0, 1], "7": [0, 1], "NA": [1, 0]}
    assert grades.attrs["blank_grades"] == 4
    grades = ensunc.read_grades(write("case,grade\na,Mild\na,mild\nb,Mild\nb,None\n"))
    assert list(grades.grade.values) == ["Mild", "None"] and "grade_value" not in grades


def test_typing_errors_are_merged_or_reported(write):
    with pytest.warns(ensunc.EnsuncWarning, match='"sevree".*"severe"'):
        grades = ensunc.read_grades(
            write("case,grade\n" + "a,severe\n" * 60 + "a,Severe.\na,ｓevere\na,sevree\n")
        )
    assert votes(grades) == {"a": [62, 1]}


def test_stated_order_bins_and_missing(write):
    path = write("case,grade\na,severe\na,mild\na,ungradable\n")
    grades = ensunc.read_grades(
        path, classes=["mild", "moderate", "severe"], ordered=True, missing=["ungradable"]
    )
    assert ensunc.disagreement(grades, measure="variance").item() == 1
    assert votes(ensunc.read_grades(write("case,score\na,10\na,50\na,49.5\n"), bins=[25, 50])) == {
        "a": [1, 1, 1]
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,x,y\na,1,2\nb,3,0\n", "`layout='counts'` or `layout='wide'`"),
        ("case,1,2,3\na,1,2,0\nb,3,0,0\n", "`layout='counts'` or `layout='wide'`"),
        ("case,grade\na,1\na,2\nb,3a\n", 'row 4: grade "3a" is not one of 1, 2'),
        ("case,eye,rater1,rater2\na,L,1,2\na,R,1,1\nb,L,2,2\n", r"`case=\['case', 'eye'\]`"),
        ("case,finding,rater,grade\na,x,r,1\na,y,r,0\na,x,s,1\na,y,s,1\n", "`where='finding=x'`"),
        ("case,patient,grade\na,p1,1\na,p2,1\n", "row 3: case a has patient p2"),
        ("case,grade\na,1\n,2\n", "row 3: the case id"),
        ("case,grade\na,1\nA,2\n", "letter case"),
        ("case,grade\na,1\nb,1\nb,2,5\n", "row 4 has 3 cells"),
        ('case,grade\na,"1\nb,2\n', "quote"),
        ("case,grade,Grade\na,1,2\n", "two columns"),
        ("case,rater1,rater2,ann\na,1,2,1\nb,2,2,2\n", "`raters="),
        ("case,ann,bo,label\na,x,y,x\nb,y,y,y\n", "`grade='label'`, or with `raters`"),
        ("case,grade,split\na,1,x\n", "train, validation or test"),
        ("thing,grade\na,1\n", "`case`"),
        ("case,grade\n", "no rows"),
        ("", "no rows"),
        ("\x01\x02\x03", "not text"),
    ],
)
def test_unclear_tables_name_the_cause(write, text, message):
    with pytest.raises(ensunc.InputError, match=message):
        ensunc.read_grades(write(text))


def test_options_settle_unclear_tables(write):
    path = write("case,x,y\na,1,2\n")
    assert ensunc.read_grades(path, layout="counts").votes.sum() == 3
    assert ensunc.read_grades(path, layout="wide").votes.sum() == 2
    path = write("case,eye,rater1,rater2\na,L,1,2\na,R,1,1\n")
    assert votes(ensunc.read_grades(path, case=["case", "eye"])) == {"a_L": [1, 1], "a_R": [2, 0]}
    assert votes(ensunc.read_grades(path, where="EYE=r")) == {"a": [2]}


def test_a_repeated_reading_is_kept(write):
    with pytest.warns(ensunc.EnsuncWarning, match="rows 2, 4"):
        assert ensunc.read_grades(write("case,rater,grade\na,r,1\na,s,1\na,R,2\n")).votes.sum() == 3


@pytest.mark.parametrize("header", ["", "image,label\n"])
def test_a_file_per_rater(write, header):
    write(header + "a.png,1\nb.png,2\n", "all/ann.csv")
    grades = ensunc.read_grades(write(header + "b.png,1\na.png,\n", "all/bo.csv").parent)
    assert votes(grades) == {"a.png": [1, 0], "b.png": [1, 1]}
    assert list(grades.reading_rater.values) == ["ann", "ann", "bo"]


@pytest.mark.parametrize("limit", ["GRADES", "TABLE_BYTES", "TABLE_CELLS", "VOTE_CELLS"])
def test_limits(write, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(ValueError, match="limit"):
        ensunc.read_grades(write(LONG))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
def test_blanks_in_a_data_frame_are_blanks(tmp_path, dtype, blank):
    rows = [
        ["a", "benign", "benign", blank, blank, "north"],
        ["b", "malignant", "malignant", "malignant", "malignant", blank],
        ["c", "benign", blank, blank, "benign", "south"],
    ]
    columns = ["case", "reader1", "reader2", "reader3", "reference", "site"]
    frame = pd.DataFrame(rows, columns=columns).astype(dtype)
    frame.to_csv(tmp_path / "grades.csv", index=False)
    grades = ensunc.read_grades(frame)
    assert grades.equals(ensunc.read_grades(tmp_path / "grades.csv"))
    assert grades.votes.values.tolist() == [[2, 0], [0, 3], [1, 0]]
    assert ensunc.agreement(grades).kappa == 1 and grades.adjudicated[0] == grades.site[1] == ""
    ensunc.save(grades.assign(site=("case", frame.site.to_numpy())), tmp_path / "grades.nc")
    assert list(ensunc.load(tmp_path / "grades.nc").site.values) == ["north", "", "south"]
    assert np.isnan(ensunc.read_features(frame[["case", "site"]]).values[1, 0])
    for column, cells in {"case": ["a", blank, "c"], "split": ["train", blank, "test"]}.items():
        with pytest.raises(ensunc.InputError, match="is blank|Mark every case"):
            ensunc.read_grades(frame.assign(**{column: pd.Series(cells).astype(dtype)}))


@pytest.mark.parametrize("case", ["case,finding", "finding,case"])
def test_cases_that_share_part_of_their_id_stay_in_one_split(rng, case):
    rows = [(f"p{i}", finding) for i in range(50) for finding in "abc" for _ in range(2)]
    table = pd.DataFrame(rows, columns=["case", "finding"]).assign(grade=rng.integers(2, size=300))
    grades = ensunc.split_cases(ensunc.read_grades(table, case=case))
    assert grades.sizes["case"] == 150 and set(grades.group.values) == set(table.case)
    assert grades.split.to_series().groupby(grades.column_case.values).nunique().max() == 1
