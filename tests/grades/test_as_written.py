"""Tables as researchers and their tools write them. Each holds the same readings."""

import ast
import gzip
import json
import re
import shlex
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import ensunc
from ensunc.cli.messages import with_flags
from ensunc.cli.parser import parse
from ensunc.storage import limits

pytestmark = pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")
GRADES = [1, 2, 3, 1, 2, 2]
IDS = [f"img{i}.png" for i in range(6)]
WIDE = pd.DataFrame({"case": IDS, "rater_1": GRADES, "rater_2": GRADES})
LONG = WIDE.melt("case", var_name="rater", value_name="grade").sort_values(
    "case", ignore_index=True
)
ROW_IDS = [str(row) for row in range(6)]


def to_csv(frame, **options):
    return frame.to_csv(**{"index": False} | options)


def assert_expected_votes(grades, ids=IDS, raters=2):
    assert grades.case.values.tolist() == ids and grades.grade.values.tolist() == ["1", "2", "3"]
    assert (
        grades.votes.values.tolist()
        == (raters * np.eye(3, dtype=int)[np.array(GRADES) - 1]).tolist()
    )
    assert "reading_rater" not in grades or len(set(grades.reading_rater.values)) >= raters


def with_header(frame, *rows):
    return "\n".join([*rows, to_csv(frame, header=False)])


def label_studio_task(number, case, grades, upload=1):
    annotations = [
        {
            "id": 10 * number + rater,
            "completed_by": rater + 1,
            "was_cancelled": False,
            "result": [
                {"from_name": "severity", "type": "choices", "value": {"choices": [str(grade)]}}
            ],
        }
        for rater, grade in enumerate(grades)
    ]
    image = f"/data/upload/{upload}/{upload}a1b2c3{number}-{case}"
    return {"id": number, "annotations": annotations, "predictions": [], "data": {"image": image}}


def label_studio_csv(upload):
    images = [f"/data/upload/{upload}/{upload}a1b2c3{i}-{case}" for i, case in enumerate(IDS)]
    ratings = [json.dumps([{"rating": grade}]) for grade in GRADES]
    return to_csv(
        pd.DataFrame(
            {
                "annotation_id": range(6),
                "annotator": 1,
                "id": range(6),
                "image": images,
                "lead_time": range(6),
                "stars": ratings,
            }
        )
    )


PAIRS = pd.DataFrame(
    {
        "case": IDS,
        "reader_1": list("ABCABC"),
        "grade_1": GRADES,
        "reader_2": list("BCABCA"),
        "grade_2": GRADES,
    }
)
BY_CASE = [{"id": case, "labels": [grade, grade]} for case, grade in zip(IDS, GRADES, strict=True)]
READABLE = {
    "pairs.csv": to_csv(PAIRS),
    "named pairs.csv": with_header(
        PAIRS, "case,First reader,First grade,Second reader,Second grade"
    ),
    "toloka.csv": with_header(LONG, "task,worker,label"),
    "crowdflower.csv": to_csv(
        LONG.set_axis(["_unit_id", "_worker_id", "how_bad"], axis=1).assign(
            _id=range(12), _trust=0.9, url="x"
        )
    ),
    "mturk.csv": to_csv(
        LONG.set_axis(["HITId", "WorkerId", "Answer.category.label"], axis=1).assign(
            AssignmentId=range(12), AssignmentStatus="Approved"
        )
    ),
    "toloka.tsv": to_csv(
        LONG.set_axis(["INPUT:image", "ASSIGNMENT:worker_id", "OUTPUT:result"], axis=1), sep="\t"
    ),
    "tallies.csv": to_csv(
        pd.crosstab(LONG["case"], LONG["grade"]).stack().reset_index(name="count")
    ),
    "total.csv": to_csv(
        pd.crosstab(LONG["case"], LONG["grade"]).add_prefix("n_").assign(n_total=2), index=True
    ),
    "agree.csv": to_csv(WIDE.assign(agree=1)),
    "dots.csv": to_csv(WIDE.assign(rater_3=".")),
    "unnamed.csv": with_header(WIDE, ",rater_1,rater_2"),
    "unnamed long.csv": with_header(LONG, ",rater,grade"),
    "two rows.csv": with_header(WIDE, ",Reader,", "case,1,2"),
    "spanning.csv": with_header(WIDE, "case,Reader,", ",1,2"),
    "repeated.csv": with_header(WIDE.assign(a="x", b="y"), "case,rater_1,rater_2,comment,comment"),
    "long cell.csv": to_csv(WIDE.assign(comment=["x" * 200_000, *"yyyyy"])),
    "zeros.csv": "case,n_1,n_2,n_3\n"
    + to_csv(
        pd.DataFrame(2 * np.eye(3, dtype=int)[np.array(GRADES) - 1], IDS), index=True, header=False
    )
    + ",0,0,0\n",
    "records.json": LONG.to_json(orient="records", indent=1),
    "columns.json": WIDE.to_json(),
    "split.json": LONG.to_json(orient="split"),
    "table.json": LONG.to_json(orient="table"),
    "by case.json": json.dumps({record["id"]: record["labels"] for record in BY_CASE}),
    "lines.jsonl": LONG.to_json(orient="records", lines=True),
    "lists.jsonl": "\n".join(map(json.dumps, BY_CASE)),
    "named lists.txt": "\n".join(
        json.dumps(record | {"raters": ["a", "b"], "box": [1, 2, 3]}) for record in BY_CASE
    ),
    "nested.json": json.dumps(
        [
            {"case": case, "annotations": rows[["rater", "grade"]].to_dict("records")}
            for case, rows in LONG.groupby("case")
        ]
    ),
    "label studio.json": json.dumps(
        [label_studio_task(i, case, [GRADES[i]] * 2) for i, case in enumerate(IDS)]
    ),
}


@pytest.mark.parametrize("name", READABLE)
def test_read_without_flags_or_warnings(write, name):
    assert_expected_votes(ensunc.read_grades(write(READABLE[name], name)))


SKIPPED = {
    "rows 2, 3 are skipped, because that is a further header": with_header(
        WIDE,
        "case,rater_1,rater_2",
        "Which?,How bad?,And now?",
        ",".join(['"{""ImportId"":""QID1""}"'] * 3),
    ),
    "a further header": with_header(WIDE, "case,rater_1,rater_2", "Image,Dr Simulated,Dr Other"),
    "Mean, SD is a summary": to_csv(WIDE) + "Mean,1.8,1.8\nSD,0.75,0.75\n",
    "Mean score, % agreement is": to_csv(WIDE)
    + "Mean score,2,2\n% agreement,100,100\nChecked by the site,,\n",
    "error #REF!": to_csv(WIDE.assign(rater_3="#REF!")),
    "cancelled": json.dumps(
        [label_studio_task(i, c, [GRADES[i]] * 3) for i, c in enumerate(IDS)]
    ).replace('3, "was_cancelled": false', '3, "was_cancelled": true'),
}


@pytest.mark.parametrize("message", SKIPPED)
def test_skipped_rows_are_reported(write, message):
    with pytest.warns(ensunc.EnsuncWarning, match=message):
        assert_expected_votes(ensunc.read_grades(write(SKIPPED[message])))


def test_cases_and_raters_that_look_like_summaries_stay(write):
    assert ensunc.read_grades(write("case,rater1,rater2\nL,1,1\nM,2,2\nN,1,1\n")).sizes["case"] == 3
    assert ensunc.read_grades(write("rater,case,grade\nMax,a,1\nSD,a,1\n")).votes.sum() == 2


def complaint_about(path):
    with pytest.raises((ensunc.InputError, ensunc.EnsuncWarning)) as complaint:
        ensunc.read_grades(path)
    return str(complaint.value)


def parse_flags(path, flags):
    options = parse(["grades", str(path), *shlex.split(flags)])
    return {name: value for name, value in options.items() if name not in ("command", "grades")}


def advised_options(path, which):
    """Return one piece of a message's advice twice: as Python and as the command line read it."""
    message = complaint_about(path)
    advice = list(re.finditer(r"`(layout|raters|case|where|missing)=([^`]*)`", message))[which]
    in_python = {advice[1]: ast.literal_eval(advice[2])}
    return in_python, parse_flags(path, with_flags(advice[0], "grades"))


TRANSPOSED = WIDE.set_index("case").T
MATRIX = WIDE.drop(columns="case")
LESIONS = LONG.assign(patient_id="p", lesion_id=LONG["case"])[["patient_id", "lesion_id", "grade"]]
# Each has a table, the piece of advice to follow, and the ids and panel size that result.
AMBIGUOUS = {
    "transposed": (to_csv(TRANSPOSED, index=True, index_label="rater"), 0, IDS, 2),
    "transposed, with ids": (
        to_csv(TRANSPOSED.set_axis(["ann", "bo"]), index=True, index_label="id"),
        -1,
        IDS,
        2,
    ),
    "qualtrics": (
        to_csv(TRANSPOSED.assign(ResponseId=["R_1", "R_2"], Progress=100, Finished=1)),
        0,
        IDS,
        2,
    ),
    "bare": (to_csv(MATRIX, header=False), 0, ROW_IDS, 2),
    "no ids": (with_header(MATRIX, "ann,bo"), -1, ROW_IDS, 2),
    "lesions": (to_csv(LESIONS), 0, [f"p_{case}" for case in IDS], 2),
    "third rater": (to_csv(WIDE.assign(**{"Dr Who": GRADES})), 0, IDS, 3),
    "a comma in a name": (to_csv(WIDE.assign(**{"Who, MD": GRADES})), 0, IDS, 3),
    "not a third rater": (to_csv(WIDE.assign(visit=GRADES)), 1, IDS, 2),
    "an expert": (to_csv(WIDE.assign(expert=GRADES)), 0, IDS, 3),
    "two more raters": (to_csv(WIDE.assign(resident_a=GRADES, resident_b=GRADES)), 0, IDS, 4),
    "numbered readings": (
        to_csv(LONG.rename(columns={"case": "image_url"}).assign(id=range(12))),
        0,
        IDS,
        2,
    ),
    "far codes": (to_csv(WIDE.assign(rater_3=[-99, -98] * 3)), 0, IDS, 2),
    "rejected": (
        to_csv(
            pd.concat(
                [LONG.assign(s="Approved"), LONG[:1].assign(rater="x", s="Rejected")]
            ).set_axis(["HITId", "WorkerId", "Answer.x", "AssignmentStatus"], axis=1)
        ),
        0,
        IDS,
        2,
    ),
    "two questions": (
        to_csv(
            pd.concat(
                [LONG.assign(label_studio_task="a b"), LONG.assign(label_studio_task="c", grade=1)]
            )
        ),
        1,
        IDS,
        2,
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_tables_get_advice_that_works(write, name):
    text, which, ids, raters = AMBIGUOUS[name]
    path = write(text)
    for options in advised_options(path, which):
        assert_expected_votes(ensunc.read_grades(path, **options), ids, raters)


def test_advice_to_keep_several_values_works(write):
    status = ["Approved", "Submitted"] * 6
    table = pd.concat([LONG.assign(s=status), LONG[:1].assign(rater="x", s="Rejected")])
    path = write(
        to_csv(table.set_axis(["HITId", "WorkerId", "Answer.x", "AssignmentStatus"], axis=1))
    )
    conditions = ast.literal_eval(re.search("`where` each of (.*)\\.", complaint_about(path))[1])
    assert_expected_votes(ensunc.read_grades(path, where=conditions))


def test_a_rater_with_a_grade_of_their_own_is_not_dropped_silently(write):
    for consultant in ([1, 2, 4, 1, 2, 2], [2] * 6, ["", "", 4, "", "", ""]):
        path = write(to_csv(WIDE.assign(consultant=consultant)))
        for options in advised_options(path, 0):
            assert "consultant" in ensunc.read_grades(path, **options).reading_rater


def test_tables_without_ids(write):
    for frame in (MATRIX, MATRIX.set_axis([0, 1], axis=1), MATRIX.set_axis(["ann", "bo"], axis=1)):
        assert_expected_votes(ensunc.read_grades(frame, layout="wide"), ROW_IDS)
        assert_expected_votes(
            ensunc.read_grades(write(to_csv(frame, index=True)), layout="wide"), ROW_IDS
        )
    assert_expected_votes(ensunc.read_grades(MATRIX), ROW_IDS)
    assert_expected_votes(ensunc.read_grades(MATRIX.set_axis(IDS)))
    assert_expected_votes(ensunc.read_grades(write(to_csv(WIDE, header=False)), layout="wide"))
    assert_expected_votes(
        ensunc.read_grades(write(to_csv(MATRIX.T, header=False)), layout="transposed"), ROW_IDS
    )
    for header in ("", "{}\n"):
        files = [
            write(header.format(name) + "1\n2\n3\n1\n2\n2\n", f"{name}.txt")
            for name in ("ann", "bo")
        ]
        assert_expected_votes(ensunc.read_grades(files), ROW_IDS)
    gap = ensunc.read_grades([files[0], write("1\n\n3\n1\n2\n2\n", "gap.txt")])
    assert gap.votes.max("grade").values.tolist() == [2, 1, 2, 2, 2, 2]
    with pytest.raises(ensunc.InputError, match="joined by row"):
        ensunc.read_grades([files[0], write("1\n2\n", "short.txt")])
    with pytest.raises(ensunc.InputError, match="`case`"):
        ensunc.read_grades(WIDE.rename(columns={"case": "thing"}))


def test_label_studio_files_that_all_say_annotator_1(write):
    for text in (
        label_studio_csv,
        lambda n: json.dumps([label_studio_task(i, c, [GRADES[i]], n) for i, c in enumerate(IDS)]),
    ):
        grades = ensunc.read_grades([write(text(1), "ann.txt"), write(text(2), "bo.txt")])
        assert_expected_votes(grades)
        assert set(grades.reading_rater.values) == {"ann", "bo"}


def test_packed_and_binary_files(tmp_path):
    for name in ("a.csv.gz", "a.csv.zip", "a.csv.bz2", "a.csv.xz"):
        LONG.to_csv(tmp_path / name, index=False)
        assert_expected_votes(ensunc.read_grades(tmp_path / name))
    WIDE.set_index("case").to_parquet(tmp_path / "a.parquet")
    pd.DataFrame(BY_CASE).to_parquet(tmp_path / "lists.parquet")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in ("x/ann.csv", "x/bo.csv", "__MACOSX/x/._ann.csv", "README.txt"):
            archive.writestr(
                name, to_csv(WIDE[["case", "rater_1"]].set_axis(["case", "grade"], axis=1))
            )
    ensunc.save(ensunc.read_grades(LONG), tmp_path / "a.nc")
    for name in ("a.parquet", "lists.parquet", "all.zip", "a.nc"):
        assert_expected_votes(ensunc.read_grades(tmp_path / name))
    for name in ("a.parquet", "a.csv.gz", "all.zip"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
        with pytest.raises(ensunc.InputError, match="damaged"):
            ensunc.read_grades(tmp_path / name)


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    LONG.set_index(["case", "rater"]).to_excel(path)  # Merges each case's cells.
    assert_expected_votes(ensunc.read_grades(path))
    book = openpyxl.load_workbook(path)
    for cell in ("XFD3", "XFD4", "A1048576"):
        book.active[cell].number_format = "0.00"
    book.save(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "TABLE_CELLS", 100)
        assert_expected_votes(ensunc.read_grades(path))
    WIDE.assign(rater_3=[f"=B{row}" for row in range(2, 8)]).to_excel(path, index=False)
    with pytest.warns(ensunc.EnsuncWarning, match="no results for the formulas in D2"):
        ensunc.read_grades(path)


def test_an_ordered_categorical_keeps_its_order(tmp_path):
    scale = pd.CategoricalDtype(["none", "mild", "unused", "severe"], ordered=True)
    labels = {1: "none", 2: "mild", 3: "severe"}
    long = LONG.assign(grade=LONG["grade"].map(labels).astype(scale))
    long.to_parquet(tmp_path / "a.parquet")
    for table in (
        long,
        tmp_path / "a.parquet",
        long.pivot(index="case", columns="rater", values="grade"),
    ):
        grades = ensunc.read_grades(table)
        assert list(grades.grade.values) == list(scale.categories) and grades.grade_value[3] == 4
    assert "grade_value" not in ensunc.read_grades(long, ordered=False)


def test_the_limits_cover_every_format(tmp_path, write, monkeypatch):
    for text in (
        '[{"case": "a", "grade": 1, "x": ' + "[" * depth + "]" * depth + "}]"
        for depth in (40, 100_000)
    ):
        with pytest.raises(ensunc.InputError, match="nested past the limit"):
            ensunc.read_grades(write(text, "deep.json"))
    (tmp_path / "twice.gz").write_bytes(gzip.compress(gzip.compress(to_csv(LONG).encode())))
    with pytest.raises(ensunc.InputError, match="packed twice"):
        ensunc.read_grades(tmp_path / "twice.gz")
    large = LONG.assign(note="x" * 5000)
    large.to_csv(tmp_path / "a.gz")
    large.to_csv(tmp_path / "a.zip")
    large.to_parquet(tmp_path / "a.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "TABLE_BYTES", 20_000)
        for name in ("a.gz", "a.zip", "a.parquet"):
            with pytest.raises(ensunc.InputError, match="past the limit"):
                ensunc.read_grades(tmp_path / name)
    monkeypatch.setattr(limits, "TABLE_CELLS", 40)
    many_cells = json.dumps([dict.fromkeys("abcdefg", 1) | {"case": "a", "grades": [1] * 9}])
    for table in (tmp_path / "a.parquet", write(many_cells, "a.json")):
        with pytest.raises(ensunc.InputError, match="past the limit"):
            ensunc.read_grades(table)


COLUMNS = {
    "int": lambda values: pd.Series(values).astype("Int64"),
    "float": lambda values: pd.Series(values, dtype=float),
    "float32": lambda values: pd.Series(values, dtype="float32") / 10,
    "Float64": lambda values: pd.Series(values).astype("Float64") / 2,
    "bool": lambda values: pd.Series(values).astype("Int64") > 1,
    "object": lambda values: pd.Series(values).map({1: "a", 2: "b", 3: "c"}).astype(object),
    "string": lambda values: pd.Series(values).map({1: "a", 2: "b", 3: "c"}).astype("string"),
    "category": lambda values: pd.Series(values).astype("Int64").astype("category"),
    "date": lambda values: pd.to_datetime(pd.Series(values, dtype=float), unit="D"),
    "time": lambda values: pd.to_datetime(pd.Series(values, dtype=float), unit="h", utc=True),
}
COLUMN_TYPES = st.sampled_from(list(COLUMNS))


@given(
    COLUMN_TYPES,
    COLUMN_TYPES,
    COLUMN_TYPES,
    st.sampled_from(["none", "named", "unnamed", "shuffled", "two"]),
    st.booleans(),
    st.integers(0, 999),
)
@settings(max_examples=50)
def test_a_data_frame_and_its_file_give_the_same_dataset(
    tmp_path_factory, grade, group, site, index, wide, seed
):
    rng = np.random.default_rng(seed)
    path = tmp_path_factory.mktemp("frame") / "table"

    def column(column_type):
        return COLUMNS[column_type]([1, 2, *rng.choice([1, 2, 3, np.nan], 6)])

    cases = pd.Series(rng.permutation(8) + 10).map(str if seed % 2 else "c{}".format)
    frame = pd.DataFrame(
        {
            "case": cases,
            "patient": column(group),
            "note": column(site),
            "r1": column(grade),
            "r2": column(grade),
        }
    )
    if not wide:
        frame = frame.melt(["case", "patient", "note"], var_name="rater", value_name="grade")
    frame = {
        "none": frame,
        "named": frame.set_index("case"),
        "unnamed": frame.drop(columns="patient").set_index("case").rename_axis(None),
        "shuffled": frame.sample(frac=1, random_state=seed),
        "two": frame.set_index(["patient", "case"]),
    }[index]
    frame.to_csv(path, index=index != "none")
    frame.to_parquet(path.with_suffix(".parquet"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = ensunc.read_grades(path)
        for table in (
            frame,
            pd.read_csv(path, float_precision="round_trip"),
            path.with_suffix(".parquet"),
        ):
            xr.testing.assert_equal(ensunc.read_grades(table), expected)
    assert expected.sizes["case"] == 8


def test_tables_of_predictions(write):
    logits = ensunc.read_predictions(write("case,logit_0,logit_1,target\na,0,0,1\nb,-9,9,1\n"))
    assert logits.probability.values[0] == pytest.approx(np.array([[0.5, 0.5], [0, 1]]), abs=1e-6)
    ds = ensunc.read_predictions(write("case,prob_1,prob_0,label\na,0.5,0.5,0\nb,0.9,0.1,1\n"))
    assert ensunc.score(
        ds, given=pd.DataFrame({"case": ["a", "b"], "grade": [1, 0]})
    ).values == pytest.approx([0.5, 0.9])
    top = write("case,label,score\na,cat,0.6\nb,dog,0.9\n")
    with pytest.raises(ensunc.InputError, match="confidence in each row's label.*variable.*score"):
        ensunc.read_predictions(top)
    for ds in (
        ensunc.read_predictions(top, variable="score"),
        ensunc.read_predictions(write("case,label,score\na,0,0.1\nb,1,0.9\n")),
    ):
        assert ds.probability[0, 1, 1] == pytest.approx(0.9)


def test_a_minus_beside_a_plus_is_a_grade(write):
    grades = ensunc.read_grades(write("case,reader_1,reader_2\na,+,-\nb,-,-\nc,+,\n"))
    assert grades.votes.values.tolist() == [[1, 1], [0, 2], [1, 0]]


def test_counts_of_patterns_and_their_margins(write):
    patterns = ensunc.read_grades(write("rater1,rater2,Freq\nyes,yes,20\nyes,no,5\nno,no,15\n"))
    assert patterns.sizes["case"] == 40 and patterns.votes.sum("case").values.tolist() == [35, 45]
    with pytest.warns(ensunc.EnsuncWarning, match="All is a summary"):
        assert_expected_votes(
            ensunc.read_grades(
                pd.crosstab(LONG["case"], LONG["grade"], margins=True), layout="counts"
            )
        )


def test_columns_about_the_raters_are_not_cases(write):
    survey = TRANSPOSED.assign(StartDate="today", ResponseId=["R_1", "R_2"], SC0=11, Q1_DO="1|2")
    for options in ({}, {"raters": IDS}):
        assert_expected_votes(
            ensunc.read_grades(write(to_csv(survey)), layout="transposed", **options)
        )
    with pytest.warns(ensunc.EnsuncWarning, match="specialty counts as a case"):
        ensunc.read_grades(
            TRANSPOSED.replace({1: "a", 2: "b", 3: "c"}).assign(specialty="surgery"),
            layout="transposed",
        )
    with pytest.warns(ensunc.EnsuncWarning, match="rows of Consensus count"):
        ensunc.read_grades(LONG.replace("rater_2", "Consensus"))


def test_a_folder_for_each_rater(write):
    for name in ("ann", "bo"):
        path = write(to_csv(pd.DataFrame({"case": IDS, "grade": GRADES})), f"all/{name}/grades.csv")
    assert set(ensunc.read_grades(path.parents[1]).reading_rater.values) == {"ann", "bo"}
