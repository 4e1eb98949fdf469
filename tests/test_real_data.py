"""Public data sets as published. They are not in the repository: see docs/contributing.md."""

import csv
from collections import Counter

import pytest

import ensunc

pytestmark = pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")


def rows(path):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines()))


def totals(grades):
    return dict(zip(grades.grade.values, grades.votes.sum("case").values.tolist(), strict=True))


@pytest.mark.parametrize(
    ("name", "options", "kappa"),
    [
        ("classic/diagnoses.csv", {}, 0.4302),
        ("classic/anaesthesia.csv", {}, 0.5844),
        ("classic/caries.csv", {}, 0.2770),
        ("amibr/grades.csv", {}, 0.5776),
        ("chexpert/grades.csv", {"where": "finding=Edema"}, 0.4154),
    ],
)
def test_published_kappas(data, name, options, kappa):
    agreement = ensunc.agreement(ensunc.read_grades(data / name, **options), resamples=0)
    assert round(float(agreement.kappa), 4) == kappa


def test_a_column_per_rater(data):
    path = data / "wild/AMI-BR.csv"
    grades = ensunc.read_grades(
        path, case="dataset,uid", raters=[f"expert{i}_atypical" for i in (1, 2, 3)]
    )
    assert totals(grades) == Counter(cell for row in rows(path)[1:] for cell in row[8:11])
    assert (grades.sizes["case"], (ensunc.disagreement(grades) > 0).sum()) == (3720, 812)

    grades = ensunc.read_grades(path := data / "wild/y_abide.csv", group="site")
    assert totals(grades) == Counter(cell for row in rows(path)[1:] for cell in row[2:] if cell)
    assert (grades.sizes["case"], (grades.votes.sum("grade") == 3).sum()) == (1103, 100)

    grades = ensunc.read_grades(
        path := data / "wild/dfClassify20180627.csv", where="modalityID=scanner.A"
    )
    assert totals(grades) == Counter(
        cell for row in rows(path) if row[-1] == "scanner.A" for cell in row[7:12]
    )
    assert grades.sizes["case"] == 155 and "adjudicated" in grades


def test_a_file_per_rater(data):
    grades = ensunc.read_grades(folder := data / "wild/blastocyst", grade="3", missing=[3])
    cells = Counter(row[2] for path in folder.glob("*.csv") for row in rows(path))
    assert totals(grades) == {grade: cells[grade] for grade in "012"}
    assert (grades.sizes["case"], len(set(grades.reading_rater.values))) == (300, 12)


def test_scores_to_bin(data):
    path = data / "wild/CardioCTstudy_3mod_12obs_210cases_rawdata.csv"
    grades = ensunc.read_grades(
        path, case="case number,Modality (color scale)", grade="Confidence score", bins=[50]
    )
    above = Counter(float(row[3]) >= 50 for row in rows(path)[1:])
    assert list(totals(grades).values()) == [above[False], above[True]] and above.total() == 1921


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("wild/AMI-BR.csv", "--raters"),
        ("wild/dfClassify20180627.csv", "--where modalityID"),
        ("wild/blastocyst", "--grade"),
        ("wild/CardioCTstudy_3mod_12obs_210cases_rawdata.csv", "--grade one of"),
        ("cifar10h/counts.csv", "--layout counts"),
        ("chexpert/grades.csv", "--where finding"),
    ],
)
def test_without_flags_they_ask(data, cli, name, flag):
    assert flag in cli("grades", data / name, fails=True)


def test_other_peoples_predictions(data, cli):
    said = cli(
        "compare",
        data / "cifar10_predictions/probs.npz",
        "--grades",
        data / "cifar10h/counts.csv",
        "--layout",
        "counts",
    )
    assert "probs_epistemic" in said and "warning" not in said
    models = data / "chexpert/models.csv"
    said = cli(
        "compare", models, "--grades", data / "chexpert/grades.csv", "--where", "finding=Edema"
    )
    assert "models_desmond" in said and "not split" in said
    assert "copies" in cli("decompose", models, "--where", "finding=Consolidation")


def test_chexperts_panel_is_found_and_not_played(data):
    by_finding = {"finding": "finding", "where": ["finding=Consolidation", "finding=Edema"]}
    grades = ensunc.read_grades(
        data / "chexpert/grades.csv", adjudicated=data / "chexpert/reference.csv", **by_finding
    )
    ds = ensunc.read_predictions(
        data / "chexpert/models.csv", members=["drnet", "jfaboy"], **by_finding
    )
    with pytest.warns(ensunc.EnsuncWarning, match="majority of bc1, bc2, bc3, bc5, bc7, whose"):
        assert ensunc.replay(ds, grades, [8])["Edema"].readings.max() == 3


def test_the_agreement_of_measurements(data):
    """These figures come from the ANOVA formula, which holds since the tables are complete."""
    counts = ensunc.read_grades(data / "cfos/tile-counts.csv", continuous=True)
    agreement = ensunc.agreement(counts, resamples=0)
    assert round(float(agreement["icc"]), 3) == 0.822
    assert agreement["offset"].idxmin() == "expert1"
    ratings = ensunc.read_grades(
        data / "usts/grades.csv",
        case_table=data / "usts/texts.csv",
        where="subset=C",
        continuous=True,
    )
    agreement = ensunc.agreement(ratings, resamples=0)
    assert round(float(agreement["icc"]), 3) == 0.673
    assert agreement["offset"].round(2).quantile([0, 1]).values.tolist() == [-0.19, 0.44]
