"""Every row and column of a table is either used, or skipped for a reason that is printed."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import follow, readings_of

import ensunc

pytestmark = pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")
IDS = ["007", "7", "1e3", "NA", "median_2", "total 3", "a,b", 'say "x"', "é;ü", "final.png", "=1+1"]
NAMES = ["O'Neil", "Müller, J", "Max", "Dr. A|B", "010", "user@site.org"]
SCALES = [["0", "1"], ["-1", "0.5", "2"], ["no", "très mild", "not sure, ask"]]


def as_layout(long, layout):
    """Return the tables that hold these readings, by name, and the options to read them with."""
    wide = long.pivot(index="case", columns="rater", values="grade").fillna("")
    by_case = long.groupby("case").agg(list).reset_index()
    if layout == "long":
        return {"table": long}, {}
    if layout == "wide":
        return {"table": wide.reset_index()}, {"raters": list(wide.columns)}
    if layout == "transposed":
        return {"table": wide.T.reset_index()}, {"layout": "transposed"}
    if layout == "counts":
        counts = pd.crosstab(long["case"], long["grade"]).add_prefix("count_")
        return {"table": counts.reset_index()}, {}
    if layout == "tallies":
        return {"table": long.value_counts(["case", "grade"]).reset_index()}, {}
    if layout == "pairs":
        turns = long.assign(turn=long.groupby("case").cumcount() + 1)
        pairs = turns.pivot(index="case", columns="turn").fillna("")
        return {"table": pairs.set_axis([f"{a}_{b}" for a, b in pairs], axis=1).reset_index()}, {}
    if layout == "lists":
        return {"table": by_case.set_axis(["case", "raters", "grades"], axis=1)}, {}
    if layout == "records":
        records = [rows[["rater", "grade"]].to_dict("records") for _, rows in long.groupby("case")]
        return {"table": by_case[["case"]].assign(annotations=records)}, {}
    return {name: rows[["case", "grade"]] for name, rows in long.groupby("rater")}, {}


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "txt": lambda table, path: table.to_csv(path, index=False, sep=";", encoding="cp1252"),
    "csv.gz": lambda table, path: table.to_csv(path, index=False, encoding="utf-8-sig"),
    "json": lambda table, path: table.to_json(path, orient="records"),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path, index=False),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
}
LAYOUTS = ["long", "wide", "transposed", "counts", "tallies", "pairs", "lists", "records", "files"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(3))
def test_the_same_readings_come_back_from_every_layout_and_format(tmp_path, layout, seed):
    rng = np.random.default_rng([seed, LAYOUTS.index(layout)])
    for suffix, write in WRITERS.items():
        scale = SCALES[rng.integers(len(SCALES))]
        ids = IDS[:-1] if suffix == "xlsx" else IDS  # A spreadsheet would take it for a formula.
        rows = [
            (case, rater, rng.choice(scale))
            for case in rng.permutation(ids)
            for rater in rng.choice(NAMES, rng.integers(2, 6), replace=False)
        ]
        long = pd.DataFrame(rows, columns=["case", "rater", "grade"]).map(str)
        tables, options = as_layout(long, layout)
        paths = [tmp_path / f"{name}.{suffix}" for name in tables]
        for table, path in zip(tables.values(), paths, strict=True):
            write(table, path)
        grades = ensunc.read_grades(paths, **options)
        votes = grades.votes.to_series()
        assert votes[votes > 0].to_dict() == long.value_counts(["case", "grade"]).to_dict()
        if layout not in ("counts", "tallies"):
            assert readings_of(grades) == sorted(map(tuple, long.values))


def test_the_command_accounts_for_every_row_and_column(write, cli):
    rows = "Reader study\n\ncase,rater,grade,site,seconds,\na,ann,1,north,3,\na,bo,2,north,4,hm\n"
    rows += "case,rater,grade,site,seconds,\nb,ann,1,south,5,\n,,,north,,\n\nChecked by the site\n"
    said = cli("grades", write(rows), "--where", "site=north")
    for expected in (
        "as facts about cases: site",
        "row 1 is skipped, because the table begins below",
        "row 6 is skipped, because the header is repeated",
        "row 7 is skipped, because site is not north",
        "row 8 is skipped, because there is no case id",
        "row 10 is skipped, because that is a note",
        "seconds is skipped, because the value differs",
        "unnamed 6 is skipped, because there is no header",
    ):
        assert expected in said


def test_nothing_is_dropped_for_its_name_alone(write):
    table = "rater,ulnar_1,median_2,radial_3,mean,comment\nann,1,3,2,2,hm\nbo,1,3,1,1.67,\n"
    grades = ensunc.read_grades(write(table), layout="transposed")
    assert list(grades.case.values) == ["ulnar_1", "median_2", "radial_3"]
    assert "mean, comment are skipped" in grades.skipped[0]
    table = "case,rater_1,rater_2\nulnar,no,no\nradial,yes,no\nmedian,yes,yes\n"
    assert ensunc.read_grades(write(table)).sizes["case"] == 3
    table = "case,rater_1,rater_2,Final\na,1,1,1\nb,1,1,2\nc,2,2,2\n"
    assert follow(write(table), "raters").votes.sum() == 9
    assert follow(write(table), "raters", 1).votes.sum() == 6


def test_two_questions_are_not_two_raters(write):
    path = write("case,annotator,label_1,label_2\na,ann,0,1\nb,bo,1,1\n")
    assert readings_of(follow(path, "findings")["label_2"]) == [("a", "ann", "1"), ("b", "bo", "1")]
    assert follow(path, "raters").votes.sum() == 4


def test_files_without_ids_are_joined_by_row_and_an_empty_one_is_skipped(write):
    write("AF,ST\n1,0\n0,0\n1,1\n", "all/ann.csv")
    folder = write("AF,ST\n1,0\n1,0\n1,0\n", "all/bo.csv").parent
    with pytest.raises(ensunc.InputError, match="`grade` one of AF, ST, or `findings`"):
        ensunc.read_grades(folder)
    expected = [[0, 2], [1, 1], [0, 2]]
    assert ensunc.read_grades(folder, grade="AF").votes.values.tolist() == expected
    write("AF,ST\n", "all/cy.csv")
    with pytest.warns(ensunc.EnsuncWarning, match="cy.csv is skipped"):
        assert ensunc.read_grades(folder, findings="AF,ST")["AF"].votes.values.tolist() == expected


@pytest.mark.parametrize(("header", "options"), [("r1,r2", {}), ("ann,bo", {"layout": "wide"})])
def test_notes_under_blank_headers(write, header, options):
    path = write(f"case,{header},,\na,1,2,hm,see\nb,2,2,why,not\nc,1,1,so,on\n")
    assert ensunc.read_grades(path, **options).votes.values.tolist() == [[1, 1], [0, 2], [2, 0]]


def test_counts_with_a_blank_id_are_skipped(write):
    with pytest.warns(ensunc.EnsuncWarning, match="row 3 is skipped, because the case id is blank"):
        grades = ensunc.read_grades(write("case,n_no,n_yes\na,1,2\n,3,0\nb,0,3\n"))
    assert grades.votes.values.tolist() == [[1, 2], [0, 3]]


def test_a_reference_is_matched_by_its_values_and_a_respelt_finding_is_named(write):
    table = pd.DataFrame({"image": list("ab"), "rater": "ann", "edema": [0, 1], "mass": [1, 0]})
    reference = pd.DataFrame({"Accession": list("ba"), "id": [7, 8], "truth": [0, 1]})
    grades = ensunc.read_grades(table, grade="mass", adjudicated=reference, case_table=reference)
    assert grades.adjudicated.values.tolist() == ["1", "0"]
    reference = pd.DataFrame({"image": list("ab"), "oedema": [0, 1], "Mass": [1, 1]})
    with pytest.warns(ensunc.EnsuncWarning, match="no reference grades for edema, and its oedema"):
        tree = ensunc.read_grades(table, findings="edema,mass", adjudicated=reference)
    assert tree["mass"].adjudicated.values.tolist() == ["1", "1"]
    with pytest.warns(ensunc.EnsuncWarning, match="no reference grades for edema, and its oedema"):
        ensunc.read_grades(
            table.melt(["image", "rater"], value_name="grade"),
            finding="variable",
            adjudicated=reference.melt("image", value_name="truth"),
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["°C", "ÿ", "Ã", "€"])
def test_short_files_are_decoded_exactly(write, encoding, text):
    grades = ensunc.read_grades(write(f"case,grade\n{text}0,{text}\n", encoding=encoding))
    assert (grades.case.item(), grades.grade.item()) == (f"{text}0", text)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_inputs_past_a_limit_are_refused_within_a_cap_on_memory(tmp_path, write):
    import nibabel
    from scans import write_deflated

    names = [f"f{i}" for i in range(600)]
    write(f"case,{','.join(names)}\na{',1' * 600}\n", "findings.csv")
    task = {"id": 1, "data.image": "a.png", "result": "[" * 5000 + "]" * 5000}
    write(pd.DataFrame([task]).to_csv(index=False), "deep.csv")
    write(json.dumps(dict.fromkeys(names, 1) | {"case": "a", "grades": [1] * 99_999}), "long.json")
    bomb = zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with bomb, bomb.open("a.csv", "w") as file:
        for _ in range(65):
            file.write(bytes(1 << 24))
    write_deflated(tmp_path / "declared.dcm", Rows=1024, Columns=1024, NumberOfFrames=2000)
    write_deflated(tmp_path / "hidden.dcm")
    nibabel.Nifti1Image(np.zeros((0, 8, 8), np.int16), np.eye(4)).to_filename(tmp_path / "a.nii")
    script = f"""
import ensunc, nibabel, pydicom, resource
ensunc.read_grades, ensunc.read_images
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (600 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name in "findings.csv deep.csv long.json bomb.zip declared.dcm hidden.dcm a.nii".split():
    try:
        if name.endswith(("dcm", "nii")):
            ensunc.read_images(name).check()
        ensunc.read_grades(name, findings={names} if name == "findings.csv" else None)
    except ensunc.InputError as error:
        print(str(error).replace(chr(10), " "))
"""
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    expected = ["500 findings", "30 levels", "cells", "1 GiB", "voxels", "inflates", "no pixels"]
    for cause, line in zip(expected, said.splitlines(), strict=True):
        assert cause in line


def test_columns_and_rows_that_are_not_what_their_names_say(rng, write):
    photo, answer = np.arange(24).repeat(2), rng.integers(2, size=48)
    long = pd.DataFrame({"case": photo, "rater": ["ann", "bo"] * 24, "label": answer})
    expected = ensunc.read_grades(long).votes.values.tolist()
    question = long.assign(label=photo % 2, response=answer)
    assert follow(question, "grade").votes.values.tolist() == expected
    numbered = long.rename(columns={"case": "photo"}).assign(id=range(48))
    assert follow(numbered, "case").votes.values.tolist() == expected
    assert (
        len(set(follow(long.assign(group=photo % 2, patient=photo // 2), "group").group.values))
        == 12
    )
    wide = long.pivot(index="case", columns="rater", values="label").to_csv()
    with pytest.warns(ensunc.EnsuncWarning, match="Positives is a summary"):
        assert (
            ensunc.read_grades(write(f"{wide}Positives,11,13\n"), layout="wide").votes.sum() == 48
        )
    assert ensunc.read_grades(write("case,grade\na,-\na,++\n")).votes.sum() == 2
    with pytest.warns(ensunc.EnsuncWarning, match="If it means negative"):
        ensunc.read_grades(write("case,grade\na,-\na,2+\n"))
