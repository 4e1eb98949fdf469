import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
import subprocess
import tomllib

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from matplotlib import pyplot
from sklearn.metrics import roc_auc_score

import ensunc
from ensunc import objectives
from ensunc.cli.parser import parse

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [module.name for module in pkgutil.walk_packages(ensunc.__path__, "ensunc.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    pyplot.close("all")
    assert sum(result.attempted for result in results) > 60
    assert not any(result.failed for result in results)


@pytest.mark.slow
def test_the_demo_and_the_examples_that_use_it(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    said = cli("demo", "--out", "demo")
    assert "rater = rater; group = patient" in said and "chance in training" in " ".join(
        said.split()
    )
    assert (
        "Is it the same as the model being unsure?\n  Not quite." in said
        and "dup_total" not in said
    )
    grades = ensunc.read_grades("demo/grades.csv")
    assert (ensunc.disagreement(grades) > 0).mean() == pytest.approx(0.2, abs=0.02)
    aucs = pd.read_csv("demo/comparison.csv", index_col=["target", "score"])
    assert aucs.low["disagree", "panel"] > 0.75
    assert aucs.auc["second", "first_grade_rater"] > aucs.auc["second", "first_grade"]

    shutil.copytree("demo", "run")  # The walkthrough's own run needs a download.
    examples = [block for page in PAGES for block in blocks(page, "python")]
    assert len(examples) >= 2
    for example in examples:
        exec(example, {})
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for config in blocks(page, "toml"):
        for folder in (".", "run"):
            write(config, f"{folder}/study.toml")
            for key in tomllib.loads(config).keys() & {"grades", "images", "features"}:
                write("", f"{folder}/{tomllib.loads(config)[key]}")
    for block in blocks(page, "sh"):
        for command in re.findall(r"^ensunc (.*)", block.replace("\\\n", " "), re.MULTILINE):
            words = shlex.split(command, comments=True)
            assert parse(words)["command"] == words[0]
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()


def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in ensunc.__all__ if f":: ensunc.{name}\n" not in reference] == [
        "__version__"
    ]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with ncdf4")
@pytest.mark.slow
def test_the_r_example(run):
    (script,) = blocks(ROOT / "docs/file-format.md", "r")
    said = subprocess.check_output(["Rscript", "-e", script], cwd=run.folder, text=True)
    mean = run.results["uvc"].probability.mean("member")[0]
    row = next(line.split() for line in said.splitlines() if line.split()[0] == mean.case.item())
    assert list(map(float, row[1:])) == pytest.approx(mean.values, rel=1e-4)


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_a_method_is_one_file(clinic, tmp_path, monkeypatch, cli):
    example, _ = blocks(ROOT / "docs/contributing.md", "python")
    (tmp_path / "majority.py").write_text(example)
    monkeypatch.setattr(objectives, "__path__", [*objectives.__path__, str(tmp_path)])
    run, features = tmp_path / "run", ("--features", clinic / "features.csv")
    flags = ("--methods", "majority", "--members", 2, "--epochs", 10, "--folds", 0)
    cli("study", clinic / "grades.csv", *features, *flags, "--out", run)
    table = pd.read_csv(run / "comparison.csv", index_col=["target", "score"])
    assert table.low["second", "majority"] > 0.6
    assert "by the method majority" in cli(
        "refer", run, *features, "--budget", 3, "--out", tmp_path / "l.csv"
    )


def test_a_kind_of_input_is_one_class(tmp_path):
    example = {}
    exec(blocks(ROOT / "docs/contributing.md", "python")[1], example)
    rng = np.random.default_rng(1)
    new = example["Recordings"](rng.normal(size=(50, 8)), rng.uniform(20, 90, 50))
    example["model"].save(tmp_path)
    loaded = ensunc.Ensemble.load(tmp_path, network=example["Reader"])
    heads = ensunc.Ensemble("dup", members=2).fit(example["recordings"], example["votes"])
    for model in (loaded, heads):
        assert roc_auc_score(new.ages > 55, ensunc.score(model.predict(new))) > 0.95
