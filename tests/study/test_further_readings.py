"""A reading programme on a finished study, through the command line."""

from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest

import ensunc
from ensunc.runs.folder import RunFolder


def read(path):
    return pd.read_csv(path, dtype={"case": str}, keep_default_na=False)


def test_labels_of_the_studys_own_cases(run, clinic, cli, tmp_path):
    out, suspects = tmp_path / "labels.csv", tmp_path / "suspects.csv"
    said = cli(
        "consensus",
        clinic / "grades.csv",
        "--run",
        run.folder,
        "--out",
        out,
        "--suspects",
        suspects,
    )
    labels, tested = read(out), run.grades.split.values == "test"
    assert (labels["model_voted"] == tested).all() and f"vote in {tested.sum()}" in said
    expected = ensunc.consensus(run.grades, run.results[run.chosen["read"]])
    assert labels["confidence"].values == pytest.approx(expected.confidence.values)
    assert "'=mid" in set(labels["label"]) and len(read(suspects)) == expected.sizes["suspect"]
    assert "People alone" in cli("consensus", clinic / "grades.csv", "--out", out)
    assert "also an input" in cli(
        "consensus", out, "--out", tmp_path / "x.csv", "--suspects", out, fails=True
    )
    # Given as new cases, those that it was trained on are still recognised.
    again = run.consensus(features=clinic / "features.csv")
    assert (again.model_voted == tested).all()


def test_two_rounds_on_new_cases_use_the_studys_habits(run, cli, tmp_path, rng):
    cases = [f"new{i}" for i in range(50)]
    features = pd.DataFrame(rng.normal(size=(50, 3)), columns=list("abc")).assign(case=cases)
    features.to_csv(tmp_path / "new.csv", index=False)
    pd.DataFrame({"case": cases, "rater": "r2", "grade": "=mid"}).to_csv(
        tmp_path / "1.csv", index=False
    )
    common = [
        "--features",
        tmp_path / "new.csv",
        "--goal",
        "label",
        "--budget",
        10,
        "--out",
        tmp_path / "list.csv",
    ]
    assert "assumed" not in cli("refer", run.folder, "--grades", tmp_path / "1.csv", *common)
    first = read(tmp_path / "list.csv")
    chosen = first[first["refer"]]
    assert chosen["confidence"].mean() < first["confidence"].mean() - 0.1
    chosen[["case"]].assign(rater="r3", grade="=mid").to_csv(tmp_path / "2.csv", index=False)
    cli("refer", run.folder, "--grades", tmp_path / "1.csv", tmp_path / "2.csv", *common)
    second = read(tmp_path / "list.csv").set_index("case")
    assert (second["readings"][chosen["case"]] == 2).all() and second["readings"].sum() == 60
    rounds = [tmp_path / "1.csv", tmp_path / "2.csv"]
    cli("consensus", *rounds, "--run", run.folder, *common[:2], "--out", tmp_path / "labels.csv")
    labels = read(tmp_path / "labels.csv").set_index("case")
    assert labels["confidence"].values == pytest.approx(second["confidence"][cases].values)
    assert "Refer 10 of the 50" in cli("refer", "--grades", *rounds, *common[2:])


def test_a_promise_is_set_on_test_cases(run, cli, tmp_path):
    said = cli("refer", run.folder, "--miss", "25%", "--out", tmp_path / "list.csv")
    assert "at most 25% of disagreements" in said and "does not test it" in said
    held_out = run.results[run.chosen["unread"]]
    with pytest.warns(ensunc.EnsuncWarning, match="does not test it"):
        expected = ensunc.refer(held_out, miss=0.25, measure="pairs", validation=held_out)
    assert read(tmp_path / "list.csv")["refer"].sum() == expected["refer"].sum() < len(expected)


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_with_folds_a_promise_uses_the_first_folds_members_and_no_choice(clinic, tmp_path):
    options = {"members": 2, "epochs": 5, "folds": 2, "evidence": False, "quiet": True}
    study = ensunc.run_study(
        clinic / "grades.csv", tmp_path, features=clinic / "features.csv", **options
    )
    folder = RunFolder(tmp_path)
    folder.write_choice(replace(folder.choice(), scores={"unread": "dup", "read": "uvc"}))
    new = pd.DataFrame(np.eye(3), columns=list("abc")).assign(case=list("uvw"))
    listed, first = study.refer(features=new, miss=0.2), study.results["panel"]
    with pytest.warns(ensunc.EnsuncWarning, match="does not test it"):
        expected = ensunc.refer(
            first, miss=0.2, measure="pairs", validation=first.isel(case=first.fold == 0)
        )
    assert listed.attrs["method"] == "panel" and listed.attrs["cutoff"] == expected.attrs["cutoff"]


def test_replay_and_raters_on_the_command_line_and_in_the_report(run, clinic, cli, tmp_path):
    said = cli("replay", run.folder, "--budgets", "1,1.25,1.5,2", "--out", tmp_path / "replay.csv")
    assert len(pd.read_csv(tmp_path / "replay.csv")) == 28
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    assert next(
        line for line in said.splitlines() if line.startswith("Judged against")
    ) in unescape(page)
    assert "confusion matrix" in page and "<i>r1" not in page
    scale = ["--classes", "<b>low</b>,=mid,$high^$", "--ordered"]
    said = cli("grades", clinic / "grades.csv", *scale, "--by-rater", tmp_path / "raters.csv")
    assert "r3 (grades high)" in said and "Ordinal alpha" in said
    assert pd.read_csv(tmp_path / "raters.csv")["lean"].is_monotonic_increasing
